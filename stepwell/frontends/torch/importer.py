"""Building a module from a program: its inputs, its weights, the state among them, and its outputs."""

from __future__ import annotations

import importlib.util
from collections.abc import Iterator, Mapping, Sequence, Set
from pathlib import Path
from typing import Any

import numpy as np

from stepwell.dialects import arith, nn
from stepwell.errors import OptionError, UnsupportedError, quoted
from stepwell.frontends import provenance
from stepwell.frontends.converters import UnsupportedOps
from stepwell.frontends.graph import Graph, Input
from stepwell.frontends.options import ImportOptions
from stepwell.frontends.torch import formulas, scalars
from stepwell.frontends.torch.aliasing import Tensor
from stepwell.frontends.torch.complex_parts import is_complex, with_real_parts
from stepwell.frontends.torch.node import objection
from stepwell.frontends.torch.program import Call, Program, Size, Subgraph, Variable
from stepwell.frontends.torch.reader import read_program
from stepwell.frontends.torch.scope import WRAPPERS, Scope, constant
from stepwell.ir import Location, Module, Value, located
from stepwell.ir.location import Source
from stepwell.ir.types import U64


def import_model(source: Any, options: ImportOptions) -> Module:
    if options.example is not None and not hasattr(source, "forward"):
        raise OptionError("an exported program states its own inputs, so it takes no example")
    if isinstance(source, Path | bytes):
        program = read_program(source)
    else:
        from stepwell.frontends.torch.tracing.exported import program_of

        program = program_of(source, options)
    require_support(program.graph)
    outputs = _chosen_outputs(program, options.outputs)
    program = with_real_parts(program)
    module, written = build(program, outputs, options)
    # Which weights are state shows only once the ops have been followed through their views.
    if state := written & program.weights.keys():
        module, _ = build(program, outputs, options, state)
    for name, variable in program.inputs.items():
        if variable in written:
            provenance.warn(
                f"the model writes to its input {quoted(name)}; the caller's array is left as it is"
            )
    return module


def require_support(graph: Subgraph) -> None:
    """Have PyTorch decompose the ops that no converter takes, and refuse in one message all that remain."""
    if not (pending := list(_unconverted(graph))):
        return
    has_torch = importlib.util.find_spec("torch") is not None
    if has_torch:
        from stepwell.frontends.torch.tracing.decompositions import decompose

        pending = [call for call in pending if not decompose(call, _unconverted)]
    if pending:
        error = UnsupportedOps([Source(c.name, f"torch {c.kind} {objection(c)}".strip()) for c in pending])
        if not has_torch:
            error.args = (f"{error}\nPyTorch can reduce most ops to supported ones, but it is not installed",)
        raise error


def _unconverted(graph: Subgraph) -> Iterator[Call]:
    calls = (call for call in graph.walk() if call.body is None and call.kind not in WRAPPERS)
    return (call for call in calls if objection(call) is not None)


def _chosen_outputs(program: Program, names: Sequence[str] | None) -> Sequence[tuple[str, Any]]:
    if names is None:
        return list(program.outputs.items())
    results = {result.name: result for call in program.graph.calls for result in call.results if result}
    known = {**results, **program.inputs, **program.outputs}
    if unknown := [name for name in names if name not in known]:
        listing = ", ".join(map(quoted, program.outputs))
        raise OptionError(f"the model has no tensor {quoted(unknown[0])}; its outputs are {listing}")
    return [(name, known[name]) for name in names]


def build(
    program: Program,
    outputs: Sequence[tuple[str, Any]],
    options: ImportOptions,
    state: Set[Variable] = frozenset(),
    may_draw: bool = True,
) -> tuple[Module, set[Variable]]:
    """The module in which these weights are state, and the inputs and weights that the program writes."""
    with Graph(options, output_names=[name for name, _ in outputs], metadata=program.metadata) as graph:
        scope = Scope(program.graph, _Draws(graph).next_key) if may_draw else Scope(program.graph)
        _bind_inputs(program, scope, graph)
        starts = _bind_weights(program, scope, graph, state)
        scope.run_calls()
        for variable, last in program.updates.items():
            scope.find(variable).write(scope.read(last))
        for name, output in outputs:
            with located(Location.of(name, "output")):
                if is_complex(output):
                    raise UnsupportedError("it holds complex numbers; return torch.view_as_real of them")
                value = scope.read(output)
                graph.output(name, scalars.as_tensor(value, scalars.dtype_of(value)))
        for start, held in starts.items():
            graph.update(start, held.read())
    given = {variable: scope.held[variable] for variable in (*program.inputs.values(), *program.weights)}
    return graph.module, {v for v, held in given.items() if isinstance(held, Tensor) and held.is_written}


class _Draws:
    """Counts a model's random draws, in state that only a model which makes any has."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.earlier: Value | None = None
        self.count = 0

    def next_key(self) -> Value:
        if self.earlier is None:
            self.earlier = self.graph.state(np.zeros((), U64), "random draws")
        self.count += 1
        self.graph.update(self.earlier, self.earlier + self.count)
        return nn.random_key(arith.scalar(0, U64), self.earlier + self.count)


def _bind_inputs(program: Program, scope: Scope, graph: Graph) -> None:
    declared = [_as_input(name, variable, program.inputs) for name, variable in program.inputs.items()]
    for (name, variable), value in zip(program.inputs.items(), graph.inputs(declared), strict=True):
        with located(Location.of(name, "input")):
            scope.bind(variable, value)
    values = {name: scope.read(variable) for name, variable in program.inputs.items()}
    with located(Location.of("inputs", "torch guard")):
        scope.sizes.require(program.graph.guards, values)


def _as_input(name: str, variable: Variable, taken: Mapping[str, Variable]) -> Input:
    def size(declared: Size) -> int | str | None:
        return declared if isinstance(declared, int) else formulas.symbol_in(declared.text)

    aliases = [] if variable.name in taken else [variable.name]
    if variable.tensor is None:
        return Input(name, np.dtype(variable.number), (), aliases=aliases)
    return Input(name, variable.tensor.dtype, [size(n) for n in variable.tensor.shape], aliases=aliases)


def _bind_weights(program: Program, scope: Scope, graph: Graph, state: Set[Variable]) -> dict[Value, Tensor]:
    """Gives the tensors that are state, by their values at the start of a call."""
    starts: dict[Value, Tensor] = {}
    tied: dict[object, Tensor] = {}
    for variable, array in program.weights.items():
        key = (array.ctypes.data, array.dtype, array.shape, array.strides)
        if key not in tied:
            with located(Location.of(variable.name, "torch weight")):
                tied[key] = Tensor(
                    graph.state(array.copy(), variable.name) if variable in state else constant(array)
                )
            if variable in state:
                starts[tied[key].read()] = tied[key]
        scope.bind(variable, tied[key])
    for variable in state:
        for other, array in program.weights.items():
            is_apart = scope.held[other] is not scope.held[variable]
            if is_apart and np.shares_memory(array, program.weights[variable]):
                names = f"{quoted(variable.name)}, which overlaps {quoted(other.name)}"
                raise UnsupportedError(f"the model writes to {names}")
    return starts

"""Building a module from a model: its signature, its state, and each subgraph's operators in turn."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path

import numpy as np

from stepwell.dialects import nn, shapes, tensor
from stepwell.dialects.define import check
from stepwell.errors import ModelError, OptionError, UnsupportedError, quoted
from stepwell.frontends.control import Item
from stepwell.frontends.graph import Graph, Input
from stepwell.frontends.options import ImportOptions
from stepwell.frontends.tflite import flex, weights
from stepwell.frontends.tflite.model import Model, Operator, Signature, Subgraph, Tensor
from stepwell.frontends.tflite.node import CONVERTERS, Node
from stepwell.frontends.tflite.plan import Plan
from stepwell.frontends.tflite.reader import read_model
from stepwell.frontends.tflite.variables import check_variables_unshared
from stepwell.ir import Location, Module, Value, located
from stepwell.ir.types import U64
from stepwell.runtime.spec import TensorSpec

_TAKING_COMPLEX = {
    *("COMPLEX_ABS", "REAL", "IMAG", "SHAPE", "RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE"),
    *("SLICE", "STRIDED_SLICE", "SPLIT", "SPLIT_V", "CONCATENATION", "PACK", "UNPACK", "GATHER"),
}


def import_model(source: Path | bytes, options: ImportOptions) -> Module:
    model = read_model(source)
    signature = _chosen_signature(model, options.signature)
    check_variables_unshared(model, signature)
    outputs = _chosen_outputs(signature, options.outputs)
    wanted = [declared for _, declared in outputs]
    plan = Plan(model, signature.subgraph, wanted)
    CONVERTERS.require_support(
        (operator.name, operator.kind) for operator in plan if not flex.converts(operator)
    )
    for declared in (*signature.subgraph.inputs, *wanted):
        if declared.type in ("COMPLEX64", "RESOURCE", "VARIANT"):
            raise UnsupportedError(f"{quoted(declared.name)} holds {declared.type}, so cannot pass in or out")
    names = [name for name, _ in outputs]
    specs = (
        TensorSpec(name, t.dtype, tuple(n if n >= 0 else "?" for n in t.signature)) for name, t in outputs
    )
    with Graph(options, output_names=names, declared_outputs=specs, metadata=model.metadata) as graph:
        inputs = graph.inputs(_declared_inputs(signature))
        importer = Importer(plan)
        state = importer.declare_state(graph)
        results = importer.run(signature.subgraph, inputs, wanted)
        for (name, declared), value in zip(outputs, results, strict=True):
            check(isinstance(value, Value), f"the output {quoted(name)} is not a tensor")
            graph.output(name, value, declared.scale_and_zero_point())
        for key, start in state.items():
            graph.update(start, importer.variables[key])
    return graph.module


def _chosen_signature(model: Model, key: str | None) -> Signature:
    found = model.signatures
    if key is None and len(found) <= 1:
        return next(iter(found.values()), Signature(model.subgraphs[0], {}, {}))
    key = "serving_default" if key is None else key
    if key not in found:
        listing = "choose one of " + ", ".join(map(quoted, found)) if found else "it has none"
        raise OptionError(f"the model has no signature {quoted(key)}; {listing}")
    return found[key]


def _chosen_outputs(signature: Signature, names: Sequence[str] | None) -> list[tuple[str, Tensor]]:
    graph = signature.subgraph
    if names is None:
        return [(declared.name, declared) for declared in graph.outputs]
    known = {t.name: t for t in graph.tensors} | dict(signature.outputs) | {t.name: t for t in graph.outputs}
    if unknown := [name for name in names if name not in known]:
        listing = ", ".join(quoted(declared.name) for declared in graph.outputs)
        raise OptionError(f"the model has no tensor {quoted(unknown[0])}; its outputs are {listing}")
    return [(name, known[name]) for name in names]


def _declared_inputs(signature: Signature) -> list[Input]:
    graph = signature.subgraph
    uses = Counter(declared.name for declared in graph.inputs)
    # Older files never state a rank, and in those an empty shape is a scalar's.
    states_ranks = any(declared.states_rank for declared in graph.tensors)

    def as_input(position: int, declared: Tensor) -> Input:
        name = declared.name if uses[declared.name] == 1 else f"{declared.name}_{position}"
        has_rank = declared.shape or declared.states_rank or not states_ranks
        shape = declared.signature if has_rank else None
        keys = [key for key, target in signature.inputs.items() if target is declared and key not in uses]
        return Input(name, declared.dtype, shape, declared.scale_and_zero_point(), aliases=keys)

    return [as_input(position, declared) for position, declared in enumerate(graph.inputs)]


def _is_held_by(item: Item, declared: Tensor) -> bool:
    """Only TensorFlow's ops give anything but tensors: lists, and the handles of arrays."""
    if not isinstance(item, Value) or declared.type == "VARIANT":
        return not isinstance(item, Value)
    return item.dtype == declared.dtype


class Importer:
    """Converts subgraphs, each as often as it is called, and follows what they do to the model's state."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.variables: dict[Hashable, Value] = {}
        """The current value of each variable tensor, and of each resource variable by its number."""
        self.resources: dict[tuple[bytes, bytes], int] = {}
        """The number of each resource variable, by its container and name."""

    def declare_state(self, graph: Graph) -> Mapping[Hashable, Value]:
        """Give each variable its first value. Those that nothing changes are constants."""
        once = [operator for operator in self.plan if operator.kind == "CALL_ONCE"]
        initializers = [callee for operator in once for callee in self.plan.callees(operator)]
        for initializer in dict.fromkeys(initializers):
            self.run(initializer, ())
        state: dict[Hashable, Value] = {}
        if self.plan.assigns_variables:
            for key, value in self.variables.items():
                state[key] = graph.state(shapes.static(value, "the first value of a variable"))
        for declared in self.plan.variable_tensors():
            state[declared] = graph.state(weights.initial_state(declared))
        for operator in filter(flex.draws, self.plan):
            state[operator] = graph.state(np.zeros((), U64))
        self.variables.update(state)
        return state

    def run(
        self, subgraph: Subgraph, arguments: Sequence[Value], wanted: Sequence[Tensor] = ()
    ) -> list[Value]:
        """Emit a subgraph's operators, and give its outputs or the `wanted` tensors."""
        check(
            len(arguments) == len(subgraph.inputs) and all(map(_is_held_by, arguments, subgraph.inputs)),
            f"subgraph {quoted(subgraph.name)} is not given the inputs that it declares",
        )
        values = dict(zip(subgraph.inputs, arguments, strict=True))
        for operator in self.plan.operators[subgraph]:
            with CONVERTERS.at_node(operator.name, operator.kind):
                for declared, value in zip(operator.outputs, self._convert(operator, values), strict=True):
                    values[declared] = value
                    self.update(declared, value)
        return [self._value(declared, values) for declared in wanted or subgraph.outputs]

    def update(self, declared: Tensor, value: Value) -> None:
        """Leave a value in a tensor for later operators and calls, if it is one that carries state."""
        if declared in self.variables:
            self.variables[declared] = nn.reshape(value, shape=self.variables[declared].shape)

    def _convert(self, operator: Operator, values: dict[Tensor, Value]) -> Sequence[Value]:
        operands = [None if t is None else self._value(t, values) for t in operator.inputs]
        converted: Sequence[Item]
        if flex.converts(operator):
            converted, drawn = flex.convert(operator, operands, self.variables.get(operator))
            if drawn is not None:
                self.variables[operator] = drawn
        elif operator.kind not in _TAKING_COMPLEX and any(
            t and t.type == "COMPLEX64" for t in operator.inputs
        ):
            raise UnsupportedError("complex numbers are not supported here")
        else:
            node = Node.of(operator, operands, self)
            converted = CONVERTERS.convert(operator.name, operator.kind, node, node.stated)
        results, count = [value for value in converted if value is not None], len(operator.outputs)
        check(len(results) == count, f"it has {len(results)} results, but the file lists {count}")
        for declared, value in zip(operator.outputs, results, strict=True):
            if not _is_held_by(value, declared):
                raise ModelError(f"it gives {value.dtype}, but the file says {declared.type.lower()}")
        return results

    def _value(self, declared: Tensor, values: dict[Tensor, Value]) -> Value:
        if declared in self.variables:
            return self.variables[declared]
        if declared not in values:
            is_constant = declared.data is not None or declared.sparsity or 0 in declared.shape
            check(is_constant, f"tensor {quoted(declared.name)} is used before anything gives it a value")
            with located(Location.of(declared.name, "tflite constant")):
                values[declared] = tensor.constant(weights.contents(declared))
        return values[declared]

"""Writing a graph that has complex tensors in terms of their real and imaginary parts.

An op that only moves elements runs once on each part, so its views and writes work as for real tensors.
Any other becomes "complex.NAME", which takes a pair for each complex argument and gives both parts.
"""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np

from stepwell.frontends.torch.program import Call, Program, Subgraph, Variable, leaves, mapped
from stepwell.ir import Array

_MOVING = {
    *(
        "alias",
        "detach",
        "lift_fresh",
        "lift_fresh_copy",
        "resolve_conj",
        "resolve_neg",
        "contiguous",
        "clone",
    ),
    *(
        "view",
        "_unsafe_view",
        "reshape",
        "view_as",
        "reshape_as",
        "flatten",
        "unflatten",
        "squeeze",
        "unsqueeze",
    ),
    *(
        "permute",
        "transpose",
        "t",
        "mT",
        "movedim",
        "expand",
        "expand_as",
        "select",
        "slice",
        "narrow",
        "split",
    ),
    *(
        "split_with_sizes",
        "chunk",
        "unbind",
        "diagonal",
        "unfold",
        "as_strided",
        "cat",
        "stack",
        "flip",
        "roll",
    ),
    *("repeat", "pad", "constant_pad_nd", "index", "index_select", "gather", "index_put", "slice_scatter"),
    *("select_scatter", "neg", "sum", "mean", "cumsum", "to", "type_as", "_to_copy"),
    *("zeros", "new_zeros", "zeros_like", "zero", "empty", "new_empty", "empty_like"),
    *("sym_size", "sym_numel", "sym_stride", "_assert_tensor_metadata"),
}

_parts: weakref.WeakKeyDictionary[Variable, tuple[Variable, ...]] = weakref.WeakKeyDictionary()


def is_complex(argument: Any) -> bool:
    if isinstance(argument, Variable):
        return argument.tensor is not None and argument.tensor.dtype.kind == "c"
    return isinstance(argument, complex)


def parts(argument: Any) -> Any:
    """A pair for a complex variable or number. Anything else stays as it is."""
    if isinstance(argument, complex):
        return argument.real, argument.imag
    if not is_complex(argument):
        return argument
    if argument not in _parts:
        real = dataclasses.replace(argument.tensor, dtype=np.finfo(argument.tensor.dtype).dtype)
        _parts[argument] = tuple(Variable(f"{argument.name}.{part}", real) for part in ("real", "imag"))
    return _parts[argument]


def _expanded(arguments: Any) -> tuple[Any, ...]:
    return tuple(leaves(mapped(parts, tuple(arguments))))


def _only_moves(call: Call, name: str) -> bool:
    """Whether it treats both parts alike: it mixes in no real numbers, and gives none."""
    tensors = [v for v in (*call.variables, *call.results) if v is not None and v.tensor is not None]
    has_reals = any(v.tensor is not None and v.tensor.dtype.kind in "fV" for v in tensors)
    is_from_integers = bool(call.variables) and not is_complex(call.variables[0])
    is_blank = "zero" in name or "empty" in name
    return name in _MOVING and (is_blank or not (has_reals or is_from_integers or call.named.get("value")))


def _on_part(call: Call, part: int) -> Call:
    def chosen(argument: Any) -> Any:
        if isinstance(argument, np.dtype) and argument.kind == "c":
            return np.finfo(argument).dtype
        return parts(argument)[part] if is_complex(argument) else argument

    named = {name: mapped(chosen, argument) for name, argument in call.named.items()}
    return dataclasses.replace(call, named=named, results=mapped(chosen, call.results))


def real_calls(call: Call) -> list[Call]:
    """The calls on real tensors that stand for one."""
    if call.body is not None or any(isinstance(argument, Subgraph) for argument in call.positional):
        return [_with_real_graphs(call)]
    if not any(map(is_complex, leaves((call.arguments, call.results)))):
        return [call]
    name = call.functional_kind.removeprefix("aten.")
    if name in ("real", "imag"):
        return [dataclasses.replace(_on_part(call, name == "imag"), kind="aten.alias")]
    if name == "view_as_complex":
        selects = [dataclasses.replace(call, named={**call.named, "dim": -1, "index": k}) for k in range(2)]
        return [
            dataclasses.replace(_on_part(select, k), kind="aten.select") for k, select in enumerate(selects)
        ]
    if _only_moves(call, name):
        return [_on_part(call, part) for part in range(2 if any(map(is_complex, call.results)) else 1)]
    named = {key: mapped(parts, argument) for key, argument in call.named.items()}
    kind = "complex." + call.kind.removeprefix("aten.")
    return [dataclasses.replace(call, kind=kind, named=named, results=_expanded(call.results))]


def _with_real_graphs(call: Call) -> Call:
    positional: list[Any] = []
    for argument in call.positional:
        if isinstance(argument, Subgraph):
            positional.append(real_graph(argument))
        else:
            positional += [_expanded(argument)] if type(argument) is tuple else _expanded([argument])
    named = {key: mapped(parts, argument) for key, argument in call.named.items()}
    body = call.body and real_graph(call.body)
    return Call(call.name, call.kind, call.overload, tuple(positional), named, _expanded(call.results), body)


def _real_arrays(arrays: Mapping[Variable, Array]) -> dict[Variable, Array]:
    found = {variable: array for variable, array in arrays.items() if not is_complex(variable)}
    for variable in filter(is_complex, arrays):
        found.update(zip(parts(variable), (arrays[variable].real, arrays[variable].imag), strict=True))
    return found


def real_graph(graph: Subgraph) -> Subgraph:
    calls = [real for call in graph.calls for real in real_calls(call)]
    constants = _real_arrays(graph.constants)
    return Subgraph(_expanded(graph.inputs), calls, _expanded(graph.outputs), constants, graph.guards)


def with_real_parts(program: Program) -> Program:
    """Its own inputs and outputs stay as they are."""
    updates = dict(zip(_expanded(program.updates), _expanded(program.updates.values()), strict=True))
    weights = _real_arrays(program.weights)
    return dataclasses.replace(program, graph=real_graph(program.graph), weights=weights, updates=updates)

"""Having PyTorch write one op in terms of others, until converters take them all.

Only the ops that need it are traced again, which is much quicker than decomposing a whole program.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.source import ConstantSource
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.utils._sympy.printers import PythonPrinter

from stepwell.frontends.torch.node import without_out
from stepwell.frontends.torch.program import Call, Guard, Size, Subgraph, Variable, mapped
from stepwell.frontends.torch.tracing.graphs import GraphReader
from stepwell.frontends.torch.tracing.tensors import torch_dtype

_DEEPEST = 12
_MOST_REMEMBERED = 1024
_bodies: dict[Hashable, Subgraph] = {}


def decompose(call: Call, unconverted: Callable[[Subgraph], Iterable[Call]], depth: int = 0) -> bool:
    """Give a call a body of ops that can be converted, if there is one."""
    key = _signature(call)
    if key not in _bodies:
        body = _traced(call) if depth < _DEEPEST else None
        if body is None or not all(decompose(inner, unconverted, depth + 1) for inner in unconverted(body)):
            return False
        if len(_bodies) >= _MOST_REMEMBERED:
            _bodies.clear()
        _bodies[key] = body
    call.body = _bodies[key]
    return True


def _signature(call: Call) -> Hashable:
    """Equal for calls that decompose alike, as those of a model's repeated layers do."""

    def described(leaf: Any) -> Hashable:
        return (leaf.tensor, leaf.number, leaf.size) if isinstance(leaf, Variable) else repr(leaf)

    arguments = mapped(described, (call.positional, tuple(call.named.items())))
    return call.kind, call.overload, arguments, torch.get_default_dtype()


def _overload(call: Call) -> Any:
    """PyTorch's op for a call, in the form that returns its results instead of writing them."""
    namespace, _, name = call.functional_kind.partition(".")
    packet = getattr(getattr(torch.ops, namespace, None), name, None)
    if not isinstance(packet, torch._ops.OpOverloadPacket):
        return None
    overloads = {overload: getattr(packet, overload) for overload in packet.overloads()}
    if not call.is_in_place and "out" not in call.named:
        return overloads.get(call.overload)
    return next((op for op in overloads.values() if _takes(op, without_out(call.named))), None)


def _takes(op: Any, arguments: Mapping[str, Any]) -> bool:
    parameters = {parameter.name: parameter for parameter in op._schema.arguments}
    needed = {name for name, parameter in parameters.items() if not parameter.has_default_value()}
    tensors = {name for name, parameter in parameters.items() if str(parameter.type) == "Tensor"}
    given = {name for name, x in arguments.items() if isinstance(x, Variable) and x.tensor is not None}
    may_be_tensors = {name for name, parameter in parameters.items() if "Tensor" in str(parameter.type)}
    return needed <= arguments.keys() <= parameters.keys() and tensors <= given <= may_be_tensors


def _decomposition(op: Any) -> Callable[..., Any] | None:
    if op._can_decompose():  # it has no kernel of its own, so this is what eager mode does
        return op.decompose  # type: ignore[no-any-return]
    function: Callable[..., Any] | None = torch._decomp.decomposition_table.get(op)
    return function


def _traced(call: Call) -> Subgraph | None:
    op = _overload(call)
    if op is None or (function := _decomposition(op)) is None:
        return None
    shapes = ShapeEnv(duck_shape=False)

    @functools.cache
    def symbolic(size: Size) -> Any:
        if isinstance(size, int):
            return size
        example = size.example if size.example < 0 else max(size.example, 2)  # 0 and 1 would be fixed
        source = ConstantSource(f"size{len(shapes.var_to_range)}")
        symbol = shapes.create_symbol(example, source, DimDynamic.DYNAMIC, positive=example > 0 or None)
        return shapes.create_symintnode(symbol, hint=example, source=source)

    def example(variable: Variable) -> Any:
        if variable.tensor is not None:
            shape = [symbolic(size) for size in variable.tensor.shape]
            return torch.empty(shape, dtype=torch_dtype(variable.tensor.dtype))
        return shapes.create_unbacked_symfloat() if variable.size is None else symbolic(variable.size)

    def apply(*values: Any) -> list[Any]:
        pending = iter(values)

        def given(argument: Any) -> Any:
            if type(argument) is tuple:
                return [given(item) for item in argument]
            if isinstance(argument, np.dtype):
                return torch_dtype(argument)
            return next(pending) if isinstance(argument, Variable) else argument

        named = {name: given(argument) for name, argument in call.named.items()}
        args, kwargs = _as_schema_orders(op, without_out(named))
        results = function(*args, **kwargs)
        return list(results) if isinstance(results, list | tuple) else [results]

    try:
        with (
            torch._guards.tracing(None),
            FakeTensorMode(shape_env=shapes),
            enable_python_dispatcher(),
            torch.no_grad(),
            torch.autocast("cpu", enabled=False),
        ):
            module = make_fx(apply)(*map(example, call.variables))
        body = GraphReader(module).subgraph()
    except Exception:  # a decomposition may give up in any way
        return None
    body.guards = [Guard(PythonPrinter().doprint(shapes.simplify(guard.expr))) for guard in shapes.guards]
    return body


def _as_schema_orders(op: Any, named: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """Decompositions name their parameters as they please, so all that can go by position do."""
    parameters = [parameter for parameter in op._schema.arguments if not parameter.kwarg_only]
    count = max((k + 1 for k, parameter in enumerate(parameters) if parameter.name in named), default=0)
    args = [named.pop(parameter.name, parameter.default_value) for parameter in parameters[:count]]
    return args, {name: argument for name, argument in named.items() if argument is not None}

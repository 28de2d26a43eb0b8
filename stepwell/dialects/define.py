"""Declaring ops. An op is one decorated function.

Its positional parameters are the operands and its keyword-only parameters are the attributes. The body
of a primitive is its type rule. The body of a composite builds it from other ops, and tracing that gives
its types, its decomposition and its evaluation.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np

from stepwell.dialects import contents
from stepwell.errors import ModelError, OptionError, StepwellError
from stepwell.ir import attributes, builder, dims
from stepwell.ir.builder import Builder
from stepwell.ir.core import DEFINITIONS, Op, OpDef, Region, Trait, Value, beside_built_in, is_users
from stepwell.ir.dims.polynomial import Dim, Symbol, symbols_of
from stepwell.ir.types import MAX_BYTES, MAX_RANK, Array, TensorType, Type

P = ParamSpec("P")
R = TypeVar("R")

BUILDING_BLOCKS: set[str] = set()
"""The composites that the `decompose` pass leaves for `to-primitives`."""


def check(holds: object, message: str) -> None:
    """Refuse the op being built unless something known at compile time holds."""
    if not holds:
        raise ModelError(message)


class _Schema:
    """Converts between a Python call and an op's operands and attributes."""

    def __init__(self, function: Callable[..., Any]) -> None:
        parameters = inspect.signature(function).parameters.values()
        self.function = function
        self.operands = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        self.defaults = {
            p.name: attributes.normalize(p.default) for p in parameters if p.kind is p.KEYWORD_ONLY
        }
        self.required = {name for name, value in self.defaults.items() if value is inspect.Parameter.empty}

    def split(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[list[Value], dict[str, Any]]:
        given = list(args)
        for name in self.operands[len(args) :]:
            given.append(kwargs.pop(name, None))
        while given and given[-1] is None:
            given.pop()
        found = self.defaults.copy()
        for name, value in kwargs.items():
            found[name] = attributes.normalize(value)
        for name in self.required.difference(kwargs):
            del found[name]
        operands = []
        for position, value in enumerate(given):
            if value is None:
                found["absent"] = (*found.get("absent", ()), position)
            elif isinstance(value, Value):
                operands.append(value)
            else:
                raise TypeError(f"the positional arguments of {self.function.__name__} must be Values")
        return operands, found

    def call(self, operands: Sequence[Value], found: dict[str, Any]) -> Any:
        given: list[Value | None] = list(operands)
        if "absent" in found:
            found = dict(found)
            for position in found.pop("absent"):
                given.insert(position, None)
        try:
            return self.function(*given, **found)
        except StepwellError as error:
            # An outer composite is nearer to what the user wrote, so its operands replace an inner one's.
            message = vars(error).setdefault("bare_message", str(error))
            names = [*self.operands, *map(str, range(len(self.operands), len(given)))]
            notes = [f"  input {n} is {v.type}" for n, v in zip(names, given, strict=False) if v is not None]
            error.args = ("\n".join([message, *notes[:8]]),)
            raise


def register(definition: OpDef) -> None:
    known = DEFINITIONS.get(definition.name)
    if known is not None and known.build.__module__ != definition.build.__module__:
        raise OptionError(f"the op {definition.name} is already defined by {known.build.__module__}")
    DEFINITIONS[definition.name] = definition


def within_limits(type: Type) -> Type:
    if len(type.shape) > MAX_RANK:
        raise ModelError(f"a tensor has {len(type.shape)} axes; the limit is {MAX_RANK}")
    fixed = type.dtype.itemsize
    for size in type.shape:
        if isinstance(size, int):
            fixed *= size or 1
            if size < 0 or fixed > MAX_BYTES:
                raise ModelError(f"{type} has a negative size" if size < 0 else f"{type} is too large")
    return type


def primitive(
    name: str,
    *,
    evaluate: Callable[..., Any] | None = None,
    propagate: Callable[[Op], None] | None = None,
    is_pure: bool = True,
    traits: Collection[Trait] = (),
    binds: Callable[[Op], Iterable[Dim]] | None = None,
) -> Callable[[Callable[P, Type]], Callable[P, Value]]:
    """Declare an op with one result, from its type rule."""

    def declare(type_rule: Callable[P, Type]) -> Callable[P, Value]:
        schema = _Schema(type_rule)

        @functools.wraps(type_rule)
        def build(*args: P.args, **kwargs: P.kwargs) -> Value:
            return builder.emit(name, *schema.split(args, kwargs))[0]

        def infer(op: Op) -> list[Type]:
            if op.dialect == "tensor":
                check(all(isinstance(v.type, TensorType) for v in op.operands), f"{name} takes tensors")
            return [within_limits(schema.call(op.operands, op.attributes))]

        register(OpDef(name, build, infer, evaluate, propagate, is_pure=is_pure, traits=traits, binds=binds))
        return build

    return declare


def statement(
    name: str, *, evaluate: Callable[..., None] | None = None
) -> Callable[[Callable[P, None]], Callable[P, None]]:
    """Declare an op that has an effect and no result, from the checks on its operands."""

    def declare(checks: Callable[P, None]) -> Callable[P, None]:
        schema = _Schema(checks)

        @functools.wraps(checks)
        def build(*args: P.args, **kwargs: P.kwargs) -> None:
            builder.emit(name, *schema.split(args, kwargs))

        def infer(op: Op) -> list[Type]:
            schema.call(op.operands, op.attributes)
            return []

        register(OpDef(name, build, infer, evaluate, is_pure=False))
        return build

    return declare


class _Trace(NamedTuple):
    types: list[Type]
    known: list[Array | None]
    is_single: bool


_traces: dict[Hashable, _Trace] = {}
_MOST_TRACES = 4096


def composite(body: Callable[P, R]) -> Callable[P, R]:
    """Declare the op `nn.NAME` from a function that builds it out of other ops.

    Operands are Values or None. The function returns a Value, a tuple of them, or None.
    """
    schema = _Schema(body)
    name = "nn." + body.__name__.rstrip("_")
    if is_users(body) and name in DEFINITIONS and not DEFINITIONS[name].is_users:
        name = beside_built_in(name)

    def trace(op: Op) -> _Trace:
        operands = tuple([(value.type, contents.fingerprint(value)) for value in op.operands])
        key = (schema, operands, attributes.fingerprint(op.attributes))
        if (found := _traces.get(key)) is None:
            if len(_traces) > _MOST_TRACES:
                _traces.clear()
            found = _traces[key] = _trace(schema, op)
        return found

    def type_results(op: Op, traced: _Trace) -> list[Type]:
        # A size that the body found at run time is, from outside, just an unknown size.
        visible, unknown = _visible_symbols(op), dict[Dim, Dim]()
        for size in (size for type in traced.types for size in type.shape):
            if size not in unknown and not symbols_of(size) <= visible:
                unknown[size] = builder.current().new_symbol()
        if not unknown:
            return traced.types
        return [TensorType(t.dtype, tuple(unknown.get(size, size) for size in t.shape)) for t in traced.types]

    def propagate(op: Op) -> None:
        for result, known in zip(op.results, trace(op).known, strict=True):
            result.known = known

    @functools.wraps(body)
    def build(*args: P.args, **kwargs: P.kwargs) -> Any:
        writer = builder.current()
        op = Op(name, *schema.split(args, kwargs), writer.location)
        if name in writer.expands:
            return schema.call(op.operands, op.attributes)
        traced = trace(op)
        types = type_results(op, traced)
        op.results = tuple([Value(type, op, known) for type, known in zip(types, traced.known, strict=True)])
        results = writer.insert(op)
        return results[0] if traced.is_single else tuple(results)

    def expand(op: Op) -> Sequence[Value]:
        return _as_values(schema.call(op.operands, op.attributes))

    register(OpDef(name, build, lambda op: type_results(op, trace(op)), None, propagate, expand))
    return build


def building_block(body: Callable[P, R]) -> Callable[P, R]:
    """Declare a composite that is plain enough for others to be decomposed into."""
    BUILDING_BLOCKS.add("nn." + body.__name__.rstrip("_"))
    return composite(body)


def _trace(schema: _Schema, op: Op) -> _Trace:
    check(all(isinstance(value.type, TensorType) for value in op.operands), f"{op.name} takes tensors")
    arguments = [Value(value.type, known=contents.if_small(value)) for value in op.operands]
    with Builder(None, Region(), op.location).active():
        returned = schema.call(arguments, op.attributes)
    results, visible = _as_values(returned), _visible_symbols(op)
    known = [contents.restricted(contents.if_small(value), visible) for value in results]
    return _Trace([value.type for value in results], known, isinstance(returned, Value))


def _as_values(returned: Value | Sequence[Value] | None) -> Sequence[Value]:
    return [returned] if isinstance(returned, Value) else returned or ()


def _visible_symbols(op: Op) -> set[Symbol]:
    visible = attributes.free_symbols(op.attributes)
    for value in op.operands:
        visible |= symbols_of(*value.shape)
        if value.known is not None and value.known.dtype == np.object_:
            visible |= symbols_of(*value.known.flat)
    return visible


def normalize_axis(axis: int, rank: int) -> int:
    """An axis counted from the front. Negative ones count from the back."""
    check(-rank <= axis < rank, f"axis {axis} does not exist in a tensor of rank {rank}")
    return axis % rank


def normalize_axes(axes: Sequence[int] | None, rank: int) -> tuple[int, ...]:
    """Sorted axes counted from the front. None stands for all of them."""
    found = sorted(range(rank) if axes is None else (normalize_axis(axis, rank) for axis in axes))
    check(len(set(found)) == len(found), f"the axes {list(axes or ())} name one axis twice")
    return tuple(found)


def replaced(shape: Sequence[Dim], axis: int, *sizes: Dim) -> dims.Shape:
    """The shape with one axis replaced by any number of others."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])

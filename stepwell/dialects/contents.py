"""What compile time knows of a small tensor's contents.

Exporters compute shapes with tensor ops. Each op works out its result as it is built, in numbers where it
can and in dims where it must, so that such arithmetic is known by the time that a converter needs it.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Set
from typing import Any

import numpy as np

from stepwell.ir import attributes, dims
from stepwell.ir.core import Op, Value
from stepwell.ir.dims.polynomial import Dim, Expr, Symbol, extent_of, symbols_of
from stepwell.ir.types import BOOL, I32, I64, Array, DType, RegisterType, value_range

MOST_ELEMENTS = 64
"""Larger tensors are left to the `simplify` pass."""

DIM_DTYPES = (BOOL, I32, I64)
"""The dtypes whose contents may be dims."""

_MOST_INTRICATE = 300


def is_small(value: Value) -> bool:
    size = 1
    for dim in value.shape:
        if type(dim) is not int:
            return False
        size *= dim or 1
    return size <= MOST_ELEMENTS


def if_small(value: Value) -> Array | None:
    return value.known if value.known is not None and value.known.size <= MOST_ELEMENTS else None


def fingerprint(value: Value) -> Hashable:
    known = if_small(value)
    return None if known is None else tuple(known.flat) if known.dtype == object else known.tobytes()


def as_dims(value: Value) -> Array:
    """The contents as an object array of dims, with None for each element that is not known."""
    if value.known is None:
        return np.full(np.array(value.shape, I64), None)
    return value.known if value.known.dtype == object else value.known.astype(I64).astype(object)


def tidied(elements: Array, dtype: DType) -> Array | None:
    """An object array as contents: numbers if it holds no dim or gap, and None if it holds only gaps."""
    if all(element is not None and not isinstance(element, Expr) for element in elements.flat):
        wrapped = np.array([int(n) % 2**64 for n in elements.flat], np.uint64)
        return wrapped.astype(dtype).reshape(elements.shape)
    return None if all(element is None for element in elements.flat) else elements


def restricted(known: Array | None, visible: Set[Symbol]) -> Array | None:
    """The contents without the dims that use other symbols than these."""
    if known is None or known.dtype != object:
        return known
    return tidied(each(lambda dim: dim if symbols_of(dim) <= visible else None, known), I64)


def each(function: Callable[..., Dim | None], *arrays: Array) -> Array:
    """Apply a function of dims to each element, leaving gaps where an operand has one."""
    operands = np.broadcast(*arrays)
    result = np.full(operands.shape, None)
    for position, elements in enumerate(operands):
        if all(element is not None for element in elements):
            result.flat[position] = function(*elements)
    return result


def propagator(on_dims: Callable[[Op], Any] | None = None) -> Callable[[Op], None]:
    """How a primitive finds its contents: by evaluation, or else by `on_dims` giving an object array."""

    def propagate(op: Op) -> None:
        operands, (result,) = op.operands, op.results
        if type(result.type) is RegisterType or not is_small(result):
            return
        if operands and all(value.known is None for value in operands):
            return
        has_numbers = all(value.constant is not None for value in operands)
        if has_numbers and not attributes.free_symbols(op.attributes):
            assert op.definition.evaluate is not None
            with np.errstate(all="ignore"):
                array = op.definition.evaluate(*(value.known for value in operands), **op.attributes)
            result.known = np.asarray(array, result.dtype)
        elif on_dims and all(value.dtype in DIM_DTYPES and is_small(value) for value in (result, *operands)):
            elements = on_dims(op)
            if elements is not None:
                elements = each(lambda dim: _if_plausible(dim, result.dtype), np.asarray(elements, object))
            result.known = None if elements is None else tidied(elements, result.dtype)

    return propagate


def _if_plausible(dim: Dim, dtype: DType) -> Dim | None:
    """The dim, unless it is no size. Dims never wrap around as a hash does, and must stay short."""
    if not isinstance(dim, Expr):
        return dim
    least, most = value_range(dtype)
    return dim if extent_of(dim) <= _MOST_INTRICATE and least <= dims.estimate(dim, 2) <= most else None


def moved(op: Op) -> Any:
    """The contents of an op that only moves its operands' elements."""
    assert op.definition.evaluate is not None
    if attributes.free_symbols(op.attributes):
        return None
    return op.definition.evaluate(*map(as_dims, op.operands), **op.attributes)

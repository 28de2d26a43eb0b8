"""Reductions, running totals and sorting. Where `axes` is None, all axes are reduced."""

from __future__ import annotations

import math
from collections.abc import Sequence

from stepwell.dialects import arith, flow, tensor
from stepwell.dialects.define import (
    building_block,
    check,
    composite,
    normalize_axes,
    normalize_axis,
    replaced,
)
from stepwell.dialects.nn.creation import positions
from stepwell.dialects.nn.elementwise import is_nan, widened
from stepwell.dialects.nn.movement import flip, move_axis, slice_axis, unsqueeze
from stepwell.dialects.shapes import as_size
from stepwell.dialects.tensor_numpy import identity
from stepwell.ir import Dim, Value, dims
from stepwell.ir.types import I64, is_float

__all__ = ["arg_reduce", "cumulate", "mean", "reduce", "top_k", "var"]


@building_block
def reduce(x: Value, *, combine: str, axes: Sequence[int] | None = None, keep_dims: bool = False) -> Value:
    """Combine elements by add, mul, max or min. On bools, max is "any" and min is "all"."""
    axes = normalize_axes(axes, x.rank)
    result = tensor.reduce(x, axes=axes, combine=combine)
    return unsqueeze(result, axes=axes) if keep_dims else result


@building_block
def mean(x: Value, *, axes: Sequence[int] | None = None, keep_dims: bool = False) -> Value:
    """The average. That of integers rounds towards zero."""
    count = dims.product(x.shape[axis] for axis in normalize_axes(axes, x.rank))
    wide = widened(x) if is_float(x.dtype) or x.dtype.itemsize == 8 else arith.cast(x, I64)
    return arith.cast(reduce(wide, combine="add", axes=axes, keep_dims=keep_dims) / count, x.dtype)


@building_block
def var(x: Value, *, axes: Sequence[int] | None = None, keep_dims: bool = False) -> Value:
    """The biased variance. It is taken about the mean, so it stays accurate when the mean is large."""
    deviation = x - mean(x, axes=axes, keep_dims=True)
    return mean(deviation * deviation, axes=axes, keep_dims=keep_dims)


@composite
def arg_reduce(x: Value, *, combine: str, axis: int, keep_dims: bool = False, last: bool = False) -> Value:
    """The int64 position of the max or min along an axis: the first such, or the `last`. NaN wins."""
    check(combine in ("max", "min"), f"there is no position of the {combine}")
    axis = normalize_axis(axis, x.rank)
    flow.require(x.shape[axis] >= 1, f"an empty axis has no {combine}")
    is_best = arith.equal(x, reduce(x, combine=combine, axes=[axis], keep_dims=True))
    is_best = is_best | is_nan(x) if is_float(x.dtype) else is_best
    candidates = arith.where(is_best, positions(x.shape, axis), -1 if last else dims.MAX_SIGNED)
    return reduce(candidates, combine="max" if last else "min", axes=[axis], keep_dims=keep_dims)


@composite
def cumulate(x: Value, *, combine: str, axis: int, exclusive: bool = False, reverse: bool = False) -> Value:
    """A running sum, product, max or min. An `exclusive` one leaves out each element itself."""
    axis = normalize_axis(axis, x.rank)
    result = tensor.scan(flip(x, axes=[axis]) if reverse else x, axis=axis, combine=combine)
    if exclusive:
        zeros = [0] * x.rank
        first = identity(combine, x.dtype)
        shifted = tensor.pad(result, low=replaced(zeros, axis, 1), high=zeros, fill=first)
        result = slice_axis(shifted, axis, 0, x.shape[axis])
    return flip(result, axes=[axis]) if reverse else result


@composite
def top_k(x: Value, *, k: Dim, axis: int = -1, largest: bool = True) -> tuple[Value, Value]:
    """The k largest or smallest elements along an axis, in order, and their int64 positions."""
    rows, k = move_axis(x, axis, -1), as_size(k, "k")
    flow.require(k <= rows.shape[-1], "k is {}, but the axis has only {} elements", k, rows.shape[-1])
    order = _first_in_order(rows, largest) if k == 1 else tensor.argsort(rows, descending=largest, count=k)
    values = tensor.gather(rows, order, axes=[*range(x.rank - 1), None])
    return move_axis(values, -1, axis), move_axis(order, -1, axis)


def _first_in_order(rows: Value, descending: bool) -> Value:
    """The first position that `tensor.argsort` would give for each row, where NaN is the largest value."""
    if descending or not is_float(rows.dtype):
        return arg_reduce(rows, combine="max" if descending else "min", axis=-1, keep_dims=True)
    least = reduce(arith.where(is_nan(rows), math.inf, rows), combine="min", axes=[-1], keep_dims=True)
    return arg_reduce(arith.equal(rows, least), combine="max", axis=-1, keep_dims=True)

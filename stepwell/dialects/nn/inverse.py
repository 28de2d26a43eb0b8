"""Inverting matrices."""

from __future__ import annotations

from stepwell.dialects import arith, flow, tensor
from stepwell.dialects.arith import equal, where
from stepwell.dialects.define import check, composite
from stepwell.dialects.nn.creation import positions
from stepwell.dialects.nn.diagonal import eye
from stepwell.dialects.nn.elementwise import require_all, widened
from stepwell.dialects.nn.movement import concat, slice_axis
from stepwell.dialects.nn.reduction import arg_reduce
from stepwell.ir import Value
from stepwell.ir.types import I64, is_float

__all__ = ["inverse"]


@composite
def inverse(x: Value) -> Value:
    """The inverse of each matrix, by Gauss-Jordan elimination with pivoting. A singular one is an error."""
    check(x.rank >= 2 and is_float(x.dtype), "expected matrices of floats")
    size, batch = x.shape[-1], range(x.rank - 2)
    wide = tensor.conform(widened(x), (*x.shape[:-2], size, size), "a matrix of {} x {} is not square")
    identity = tensor.broadcast_to(eye(rows=size, columns=size, dtype=wide.dtype), wide.shape)

    def eliminate(step: Value, both: Value) -> list[Value]:
        k, rows = tensor.to_dim(step), positions((size, 1), 0)
        candidates = where(rows >= step, abs(slice_axis(both, -1, k, 1)), -1)
        best = arg_reduce(candidates, combine="max", axis=-2, keep_dims=True)
        swapped = where(equal(rows, step), best, where(equal(rows, best), step, rows))
        both = tensor.gather(both, tensor.broadcast_to(swapped, both.shape), axes=[*batch, None, x.rank - 1])
        column = slice_axis(both, -1, k, 1)
        pivot = slice_axis(column, -2, k, 1)
        require_all(arith.not_equal(pivot, 0), "a matrix is singular")
        row = slice_axis(both, -2, k, 1) / pivot
        return [step + 1 < size, step + 1, where(equal(rows, step), row, both - column * row)]

    start = arith.scalar(0, I64)
    _, both = flow.while_(start < size, [start, concat(wide, identity, axis=-1)], eliminate)
    return arith.cast(slice_axis(both, -1, size, size), x.dtype)

"""Determinants."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import arith, flow, tensor
from stepwell.dialects.arith import equal, where
from stepwell.dialects.define import check, composite
from stepwell.dialects.nn.creation import full, positions
from stepwell.dialects.nn.elementwise import widened
from stepwell.dialects.nn.movement import slice_axis
from stepwell.dialects.nn.reduction import arg_reduce
from stepwell.ir import Value
from stepwell.ir.types import I64

__all__ = ["determinant"]


@composite
def determinant(x: Value) -> Value:
    """The determinant of each matrix in the last two axes, by elimination with partial pivoting."""
    check(x.rank >= 2, "a determinant needs a matrix")
    *batch, size, _ = x.shape
    matrices = widened(
        tensor.conform(x, [*batch, size, size], "a matrix of {} columns and {} rows is not square")
    )
    row_axes = [*range(len(batch)), None, x.rank - 1]

    def eliminate(step: Value, matrices: Value, product: Value) -> Sequence[Value]:
        k, rows = tensor.to_dim(step), positions([size, 1], 0)
        candidates = where(rows >= step, abs(slice_axis(matrices, -1, k, 1)), -1)
        best = arg_reduce(candidates, combine="max", axis=-2, keep_dims=True)
        exchange = where(equal(rows, step), best, where(equal(rows, best), step, rows))
        matrices = tensor.gather(matrices, tensor.broadcast_to(exchange, matrices.shape), axes=row_axes)
        row, column = slice_axis(matrices, -2, k, 1), slice_axis(matrices, -1, k, 1)
        pivot = slice_axis(row, -1, k, 1)
        factors = where((rows > step) & arith.not_equal(pivot, 0), column / pivot, 0)
        return [
            step + 1 < size,
            step + 1,
            matrices - factors * row,
            product * where(equal(best, step), pivot, -pivot),
        ]

    start, ones = arith.scalar(0, I64), full(arith.scalar(1, matrices.dtype), shape=[*batch, 1, 1])
    product = flow.while_(start < size, [start, matrices, ones], eliminate)[2]
    return arith.cast(tensor.reshape(product, shape=batch), x.dtype)

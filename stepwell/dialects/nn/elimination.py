"""Determinants and inverses of the matrices in the last two axes, by elimination with partial pivoting."""

from __future__ import annotations

from stepwell.dialects import arith, flow, tensor
from stepwell.dialects.arith import equal, where
from stepwell.dialects.define import check, composite
from stepwell.dialects.nn.creation import full, positions
from stepwell.dialects.nn.diagonal import eye
from stepwell.dialects.nn.elementwise import require_all, widened
from stepwell.dialects.nn.movement import concat, slice_axis
from stepwell.dialects.nn.reduction import arg_reduce
from stepwell.ir import Value
from stepwell.ir.types import I64, is_float

__all__ = ["determinant", "matrix_inverse"]


def _square_matrices(x: Value) -> Value:
    check(x.rank >= 2 and is_float(x.dtype), "expected matrices of floats")
    message = "a matrix of {} columns and {} rows is not square"
    return tensor.conform(widened(x), (*x.shape[:-1], x.shape[-2]), message)


def _pivoted(x: Value, step: Value) -> tuple[Value, Value]:
    """x with the largest remaining element of column `step` on the diagonal, and whether rows swapped."""
    rows = positions((x.shape[-2], 1), 0)
    candidates = where(rows >= step, abs(slice_axis(x, -1, tensor.to_dim(step), 1)), -1)
    best = arg_reduce(candidates, combine="max", axis=-2, keep_dims=True)
    swapped = where(equal(rows, step), best, where(equal(rows, best), step, rows))
    sources = tensor.broadcast_to(swapped, x.shape)
    return tensor.gather(x, sources, axes=[*range(x.rank - 2), None, x.rank - 1]), arith.not_equal(best, step)


def _cross(x: Value, step: Value) -> tuple[Value, Value, Value]:
    """The row and the column numbered `step`, and the element that they share."""
    k = tensor.to_dim(step)
    row = slice_axis(x, -2, k, 1)
    return row, slice_axis(x, -1, k, 1), slice_axis(row, -1, k, 1)


@composite
def determinant(x: Value) -> Value:
    """The determinant of each matrix in the last two axes."""
    matrices = _square_matrices(x)
    *batch, size, _ = matrices.shape

    def eliminate(step: Value, matrices: Value, product: Value) -> list[Value]:
        matrices, is_swapped = _pivoted(matrices, step)
        row, column, pivot = _cross(matrices, step)
        factors = where((positions((size, 1), 0) > step) & arith.not_equal(pivot, 0), column / pivot, 0)
        product = product * where(is_swapped, -pivot, pivot)
        return [step + 1 < size, step + 1, matrices - factors * row, product]

    start, ones = arith.scalar(0, I64), full(arith.scalar(1, matrices.dtype), shape=[*batch, 1, 1])
    product = flow.while_(start < size, [start, matrices, ones], eliminate)[2]
    return arith.cast(tensor.reshape(product, shape=batch), x.dtype)


@composite
def matrix_inverse(x: Value) -> Value:
    """The inverse of each matrix in the last two axes. A singular one is an error."""
    matrices = _square_matrices(x)
    size = matrices.shape[-1]
    identity = tensor.broadcast_to(eye(rows=size, columns=size, dtype=matrices.dtype), matrices.shape)

    def eliminate(step: Value, both: Value) -> list[Value]:
        both, _ = _pivoted(both, step)
        row, column, pivot = _cross(both, step)
        require_all(arith.not_equal(pivot, 0), "a matrix is singular")
        row, is_pivot_row = row / pivot, equal(positions((size, 1), 0), step)
        return [step + 1 < size, step + 1, where(is_pivot_row, row, both - column * row)]

    start = arith.scalar(0, I64)
    _, both = flow.while_(start < size, [start, concat(matrices, identity, axis=-1)], eliminate)
    return arith.cast(slice_axis(both, -1, size, size), x.dtype)

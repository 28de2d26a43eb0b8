"""Factorising and solving with the matrices in the last two axes, one row or column at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from stepwell.dialects import arith, flow, nn, tensor
from stepwell.dialects.arith import equal, where
from stepwell.frontends.stablehlo.node import Node, converts
from stepwell.ir import Dim, Value, dims
from stepwell.ir.types import I32, I64


def _transposed(x: Value, condition: bool = True) -> Value:
    return nn.move_axis(x, -1, -2) if condition else x


def _square(x: Value) -> Value:
    return tensor.conform(x, (*x.shape[:-1], x.shape[-2]), "a matrix of {} columns and {} rows is not square")


def _for_each(
    count: Dim, initial: Sequence[Value], advance: Callable[..., Sequence[Value]]
) -> Sequence[Value]:
    """`advance` is given the step, both as a tensor and as a dim, and then the carried values."""

    def body(step: Value, *carried: Value) -> list[Value]:
        return [step + 1 < count, step + 1, *advance(step, tensor.to_dim(step), *carried)]

    first = arith.scalar(0, I64)
    return flow.while_(first < count, [first, *initial], body)[1:]


def _cholesky(x: Value, *, lower: bool) -> Value:
    x = _square(_transposed(x, not lower))
    size = x.shape[-1]
    rows, columns = nn.positions([size, 1], 0), nn.positions([size], 0)

    def eliminate(step: Value, k: Dim, x: Value) -> list[Value]:
        column = nn.slice_axis(x, -1, k, 1)
        column = where(rows >= step, column / arith.sqrt(nn.slice_axis(column, -2, k, 1)), 0)
        return [
            where(equal(columns, step), column, where(columns > step, x - column * _transposed(column), x))
        ]

    return _transposed(_for_each(size, [x], eliminate)[0], not lower)


def _solved(a: Value, b: Value, *, left: bool, lower: bool, transposed: bool, unit_diagonal: bool) -> Value:
    """Every form is turned into `a @ x = b` with a lower triangle."""
    is_turned = left == transposed
    a, b = _square(_transposed(a, is_turned)), _transposed(b, not left)
    b = tensor.conform(b, (*a.shape[:-1], b.shape[-1]))
    is_upper = lower == is_turned
    if is_upper:
        a, b = nn.flip(a, axes=[-2, -1]), nn.flip(b, axes=[-2])
    rows = nn.positions([a.shape[-1], 1], 0)

    def substitute(step: Value, k: Dim, x: Value) -> list[Value]:
        column, row = nn.slice_axis(a, -1, k, 1), nn.slice_axis(x, -2, k, 1)
        row = row if unit_diagonal else row / nn.slice_axis(column, -2, k, 1)
        return [where(equal(rows, step), row, where(rows > step, x - column * row, x))]

    (x,) = _for_each(a.shape[-1], [b], substitute)
    return _transposed(nn.flip(x, axes=[-2]) if is_upper else x, not left)


@converts("stablehlo.cholesky")
def cholesky(node: Node) -> Value:
    return _cholesky(node.x, lower=node.get("lower", False))


@converts("stablehlo.triangular_solve")
def triangular_solve(node: Node) -> Value:
    a, b = node.operands
    form = {"left": node["left_side"], "lower": node["lower"], "unit_diagonal": node["unit_diagonal"]}
    return _solved(a, b, transposed=node["transpose_a"] != "NO_TRANSPOSE", **form)


# For the CPU, JAX writes calls of LAPACK in place of those ops.


def _lapack(routine: str) -> list[str]:
    return [f"custom_call.lapack_{precision}{routine}_ffi" for precision in "sd"]


def _letter(node: Node, name: str) -> str:
    return chr(node["mhlo.backend_config"][name])


def _status(has_failed: Value) -> Value:
    """LAPACK's `info`: for each matrix, the first step that failed, counted from 1, or else 0."""
    steps = where(has_failed, nn.positions(has_failed.shape, -1, I32) + 1, dims.MAX_SIZE)
    first = nn.reduce(steps, combine="min", axes=[-1])
    return where(equal(first, dims.MAX_SIZE), 0, first)


def _diagonal(x: Value) -> Value:
    *batch, step = dims.indices(x.rank - 1)
    return tensor.view(x, shape=[*x.shape[:-2], dims.minimum(*x.shape[-2:])], index=[*batch, step, step])


@converts(*_lapack("potrf"))
def lapack_cholesky(node: Node) -> list[Value]:
    factor = _cholesky(node.x, lower=_letter(node, "uplo") == "L")
    return [factor, _status(~(_diagonal(factor) > 0))]


@converts(*_lapack("trsm"))
def lapack_triangular_solve(node: Node) -> Value:
    a, b = node.operands
    return _solved(
        a,
        b,
        left=_letter(node, "side") == "L",
        lower=_letter(node, "uplo") == "L",
        transposed=_letter(node, "trans_x") != "N",
        unit_diagonal=_letter(node, "diag") == "U",
    )


@converts(*_lapack("getrf"))
def lapack_lu(node: Node) -> list[Value]:
    """Both triangles in one matrix, and the row, counted from 1, that each step swapped with its own."""
    *batch, height, width = node.x.shape
    count = dims.minimum(height, width)
    rows, columns = nn.positions([height, 1], 0), nn.positions([width], 0)

    def eliminate(step: Value, k: Dim, x: Value, swaps: Value) -> list[Value]:
        candidates = where(rows >= step, abs(nn.slice_axis(x, -1, k, 1)), -1)
        best = nn.arg_reduce(candidates, combine="max", axis=-2, keep_dims=True)
        sources = where(equal(rows, step), best, where(equal(rows, best), step, rows))
        x = nn.take_along_axis(x, tensor.broadcast_to(sources, x.shape), axis=-2)
        row, column = nn.slice_axis(x, -2, k, 1), nn.slice_axis(x, -1, k, 1)
        pivot = nn.slice_axis(row, -1, k, 1)
        factors = column / where(equal(pivot, 0), 1, pivot)
        below = where(equal(columns, step), factors, x - factors * row)
        swaps = where(equal(nn.positions([count], 0), step), nn.squeeze(best, axes=[-1]) + 1, swaps)
        return [where((rows > step) & (columns >= step), below, x), swaps]

    factors, swaps = _for_each(count, [node.x, nn.positions([*batch, count], -1)], eliminate)
    return [factors, arith.cast(swaps, I32), _status(equal(_diagonal(factors), 0))]

"""Factorising and solving with the matrices in the last two axes, one row or column at a time."""

from __future__ import annotations

from collections.abc import Callable

from stepwell.dialects import arith, flow, nn, tensor
from stepwell.dialects.arith import equal, where
from stepwell.frontends.stablehlo.node import Node, converts
from stepwell.ir import Dim, Value
from stepwell.ir.types import I64


def _transposed(x: Value, condition: bool = True) -> Value:
    return nn.move_axis(x, -1, -2) if condition else x


def _square(x: Value) -> Value:
    return tensor.conform(x, (*x.shape[:-1], x.shape[-2]), "a matrix of {} columns and {} rows is not square")


def _for_each(count: Dim, start: Value, advance: Callable[[Value, Dim, Value], Value]) -> Value:
    """`advance` is given the step both as a tensor and as a dim."""

    def body(step: Value, x: Value) -> list[Value]:
        return [step + 1 < count, step + 1, advance(step, tensor.to_dim(step), x)]

    first = arith.scalar(0, I64)
    return flow.while_(first < count, [first, start], body)[1]


@converts("stablehlo.cholesky")
def cholesky(node: Node) -> Value:
    is_upper = not node.get("lower")
    x = _square(_transposed(node.x, is_upper))
    size = x.shape[-1]
    rows, columns = nn.positions([size, 1], 0), nn.positions([size], 0)

    def eliminate(step: Value, k: Dim, x: Value) -> Value:
        column = nn.slice_axis(x, -1, k, 1)
        column = where(rows >= step, column / arith.sqrt(nn.slice_axis(column, -2, k, 1)), 0)
        return where(equal(columns, step), column, where(columns > step, x - column * _transposed(column), x))

    return _transposed(_for_each(size, x, eliminate), is_upper)


@converts("stablehlo.triangular_solve")
def triangular_solve(node: Node) -> Value:
    """Every form is turned into `a @ x = b` with a lower triangle."""
    a, b = node.operands
    is_right = not node["left_side"]
    is_turned = is_right != (node["transpose_a"] != "NO_TRANSPOSE")
    a, b = _square(_transposed(a, is_turned)), _transposed(b, is_right)
    b = tensor.conform(b, (*a.shape[:-1], b.shape[-1]))
    is_upper = node["lower"] == is_turned
    if is_upper:
        a, b = nn.flip(a, axes=[-2, -1]), nn.flip(b, axes=[-2])
    rows = nn.positions([a.shape[-1], 1], 0)

    def substitute(step: Value, k: Dim, x: Value) -> Value:
        column, row = nn.slice_axis(a, -1, k, 1), nn.slice_axis(x, -2, k, 1)
        row = row if node["unit_diagonal"] else row / nn.slice_axis(column, -2, k, 1)
        return where(equal(rows, step), row, where(rows > step, x - column * row, x))

    x = _for_each(a.shape[-1], b, substitute)
    return _transposed(nn.flip(x, axes=[-2]) if is_upper else x, is_right)

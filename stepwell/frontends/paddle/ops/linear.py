"""Products of matrices and vectors, and inverses."""

from __future__ import annotations

import functools

from stepwell.dialects import nn, tensor
from stepwell.dialects.define import check
from stepwell.dialects.shapes import static_dims
from stepwell.frontends import idioms
from stepwell.frontends.paddle.op import PaddleOp, converts
from stepwell.ir import Value, dims

_FIRST_OF_THREE = 9
"""What `cross` has for an axis when it is to take the first of size 3."""

converts("einsum")(lambda op: nn.einsum(*op.inputs(0, "Operands"), equation=op.text("equation")))
converts("inverse")(lambda op: nn.matrix_inverse(op.x))
converts("det", "determinant")(lambda op: nn.determinant(op.x))
converts("multi_dot")(lambda op: functools.reduce(nn.matmul, op.inputs(0, "X")))
converts("dot")(lambda op: nn.reduce(op.x * op.y, combine="add", axes=[-1]))


def transposed(x: Value, wanted: bool) -> Value:
    return nn.move_axis(x, -1, -2) if wanted and x.rank > 1 else x


def scaled(x: Value, factor: float) -> Value:
    return x if factor == 1 else x * factor


@converts("matmul", "matmul_v2", "legacy_matmul", "bmm", "mv")
def matmul(op: PaddleOp) -> Value:
    x = transposed(op.x, op.flag("transpose_x", "trans_x", "transpose_X"))
    y = transposed(op.input(1, "Vec", "Y"), op.flag("transpose_y", "trans_y", "transpose_Y"))
    return scaled(nn.matmul(x, y), op.number("alpha", default=1))


@converts("linear_v2")
def linear(op: PaddleOp) -> Value:
    return nn.matmul(op.x, transposed(op.y, op.flag("transpose_weight"))) + op.input(2)


@converts("matmul_with_flatten", "mul")
def matmul_with_flatten(op: PaddleOp) -> Value:
    x, y = op.x, op.y
    rows, inner = op.integer("x_num_col_dims", default=1), op.integer("y_num_col_dims", default=1)
    product = nn.matmul(idioms.as_matrix(x, rows), idioms.as_matrix(y, inner))
    return nn.reshape(product, shape=(*x.shape[:rows], *y.shape[inner:]))


@converts("addmm", "baddbmm")
def addmm(op: PaddleOp) -> Value:
    product = scaled(nn.matmul(op.input(1, "X"), op.input(2, "Y")), op.number("alpha", "Alpha", default=1))
    return product + scaled(op.input(0, "Input"), op.number("beta", "Beta", default=1))


@converts("bilinear", "bilinear_tensor_product")
def bilinear(op: PaddleOp) -> Value:
    product = nn.einsum(op.x, op.input(2, "Weight"), op.y, equation="ni,oij,nj->no")
    bias = op.optional(3, "Bias")
    return product if bias is None else product + bias


@converts("matrix_power")
def matrix_power(op: PaddleOp) -> Value:
    x, exponent = op.x, op.integer("n")
    if exponent == 0:
        return tensor.broadcast_to(nn.eye(rows=x.shape[-2], columns=x.shape[-1], dtype=x.dtype), x.shape)
    result = base = x if exponent > 0 else nn.matrix_inverse(x)
    for digit in f"{abs(exponent):b}"[1:]:
        result = nn.matmul(result, result)
        if digit == "1":
            result = nn.matmul(result, base)
    return result


@converts("kron")
def kron(op: PaddleOp) -> Value:
    rank = max(op.x.rank, op.y.rank)
    x, y = (nn.unsqueeze(value, axes=range(rank - value.rank)) for value in (op.x, op.y))
    outer = nn.unsqueeze(x, axes=range(1, 2 * rank, 2)) * nn.unsqueeze(y, axes=range(0, 2 * rank, 2))
    return nn.reshape(outer, shape=[a * b for a, b in zip(x.shape, y.shape, strict=True)])


@converts("cross")
def cross(op: PaddleOp) -> Value:
    axis = op.integer("axis", "dim", default=_FIRST_OF_THREE)
    if axis == _FIRST_OF_THREE:
        sizes = static_dims([dims.select(dims.equal(size, 3), 3, 0) for size in op.x.shape], "its axis")
        check(3 in sizes, f"{op.x.type} has no axis of size 3")
        axis = sizes.index(3)
    a, b = (nn.unstack(value, axis=axis, count=3) for value in (op.x, op.y))
    return nn.stack(*(a[k - 2] * b[k - 1] - a[k - 1] * b[k - 2] for k in range(3)), axis=axis)

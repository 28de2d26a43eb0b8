"""Matrix products."""

from __future__ import annotations

from stepwell.dialects import nn
from stepwell.frontends import idioms
from stepwell.frontends.paddle.op import PaddleOp, converts
from stepwell.ir import Value

converts("einsum")(lambda op: nn.einsum(*op.inputs(0, "Operands"), equation=op.text("equation")))
converts("inverse")(lambda op: nn.matrix_inverse(op.x))
converts("dot")(lambda op: nn.reduce(op.x * op.y, combine="add", axes=[-1]))


def _transposed(x: Value, wanted: bool) -> Value:
    return nn.move_axis(x, -1, -2) if wanted and x.rank > 1 else x


def _scaled(x: Value, factor: float) -> Value:
    return x if factor == 1 else x * factor


@converts("matmul", "matmul_v2", "legacy_matmul", "bmm", "mv")
def matmul(op: PaddleOp) -> Value:
    x = _transposed(op.x, op.flag("transpose_x", "trans_x", "transpose_X"))
    y = _transposed(op.input(1, "Vec", "Y"), op.flag("transpose_y", "trans_y", "transpose_Y"))
    return _scaled(nn.matmul(x, y), op.number("alpha", default=1))


@converts("linear_v2")
def linear(op: PaddleOp) -> Value:
    return nn.matmul(op.x, _transposed(op.y, op.flag("transpose_weight"))) + op.input(2)


@converts("matmul_with_flatten", "mul")
def matmul_with_flatten(op: PaddleOp) -> Value:
    x, y = op.x, op.y
    rows, inner = op.integer("x_num_col_dims", default=1), op.integer("y_num_col_dims", default=1)
    product = nn.matmul(idioms.as_matrix(x, rows), idioms.as_matrix(y, inner))
    return nn.reshape(product, shape=(*x.shape[:rows], *y.shape[inner:]))


@converts("addmm", "baddbmm")
def addmm(op: PaddleOp) -> Value:
    product = _scaled(nn.matmul(op.input(1, "X"), op.input(2, "Y")), op.number("alpha", "Alpha", default=1))
    return product + _scaled(op.input(0, "Input"), op.number("beta", "Beta", default=1))


@converts("bilinear", "bilinear_tensor_product")
def bilinear(op: PaddleOp) -> Value:
    product, bias = (
        nn.einsum(op.x, op.input(2, "Weight"), op.y, equation="ni,oij,nj->no"),
        op.optional(3, "Bias"),
    )
    return product if bias is None else product + bias

"""Matrix products and linear algebra."""

from __future__ import annotations

from stepwell.dialects import arith, nn
from stepwell.dialects.define import check
from stepwell.frontends.tensorflow.translation import TfOp, converts
from stepwell.ir import Value
from stepwell.ir.types import F64


def _transposed_if(op: TfOp, flag: str, x: Value) -> Value:
    return nn.move_axis(x, -1, -2) if op.attr(flag, False) else x


@converts("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def matmul(op: TfOp) -> Value:
    flags = ("transpose_a", "transpose_b") if op.kind == "MatMul" else ("adj_x", "adj_y")
    dtype, operands = op.dtype("Tout", op.input(0).dtype), []
    for x, flag in zip(op.inputs, flags, strict=True):
        check(x.rank == 2 or (x.rank > 2 and op.kind != "MatMul"), f"{x.type} is not a matrix")
        operands.append(arith.cast(_transposed_if(op, flag, x), dtype))
    return arith.cast(nn.matmul(*operands), dtype)


@converts("Einsum")
def einsum(op: TfOp) -> Value:
    return nn.einsum(*op.inputs, equation=op.attr("equation"))


@converts("MatrixDeterminant")
def determinant(op: TfOp) -> Value:
    return nn.determinant(op.input(0))


@converts("MatrixInverse")
def inverse(op: TfOp) -> Value:
    return nn.matrix_inverse(_transposed_if(op, "adjoint", op.input(0)))


@converts("MatrixSolve", "MatrixTriangularSolve")
def solve(op: TfOp) -> Value:
    """Going by way of the inverse loses digits, so it is done in float64."""
    matrix, sides = (arith.cast(x, F64) for x in op.inputs)
    if op.kind == "MatrixTriangularSolve":
        matrix = nn.band_part(matrix, high=0) if op.attr("lower", True) else nn.band_part(matrix, low=0)
    solutions = nn.matmul(nn.matrix_inverse(_transposed_if(op, "adjoint", matrix)), sides)
    return arith.cast(solutions, op.input(0).dtype)


@converts("Cross")
def cross(op: TfOp) -> Value:
    (a0, a1, a2), (b0, b1, b2) = (nn.unstack(x, axis=-1, count=3) for x in op.inputs)
    return nn.stack(a1 * b2 - a2 * b1, a2 * b0 - a0 * b2, a0 * b1 - a1 * b0, axis=-1)

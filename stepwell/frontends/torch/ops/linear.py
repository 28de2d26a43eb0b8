"""Matrix products and distances. Operands take the result's dtype first, which is all that autocast does."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import arith, nn, tensor
from stepwell.frontends import idioms
from stepwell.frontends.torch.node import Node, converts, declared, views
from stepwell.frontends.torch.ops.elementwise import scaled
from stepwell.frontends.torch.program import Call
from stepwell.frontends.torch.scalars import Scalar
from stepwell.ir import Value


def factor(node: Node, x: Value) -> Value:
    return nn.widened(arith.cast(x, node.dtype))


def _product(node: Node, a: Value, b: Value) -> Value:
    return nn.matmul(factor(node, a), factor(node, b))


def _plus(node: Node, x: Value, product: Value, beta: Scalar, alpha: Scalar) -> Value:
    """With a beta of 0, x is not read at all, even if it holds NaN."""
    product = scaled(node.operand(product), alpha)
    return product if beta == 0 else product + scaled(factor(node, x), beta)


converts("matmul", "linalg_matmul")(lambda node, x, other: _product(node, x, other))
converts("mm", "bmm", "_int_mm")(lambda node, x, mat2: _product(node, x, mat2))
converts("mv")(lambda node, x, vec: _product(node, x, vec))
converts("dot")(lambda node, x, tensor: _product(node, x, tensor))
converts("vdot")(lambda node, x, other: _product(node, x, other))


@converts("linear")
def linear(node: Node, x: Value, weight: Value, bias: Value | None = None) -> Value:
    product = node.operand(_product(node, x, nn.move_axis(weight, 0, -1)))
    return product if bias is None else product + factor(node, bias)


@converts("addmm")
def addmm(node: Node, x: Value, mat1: Value, mat2: Value, beta: Scalar = 1, alpha: Scalar = 1) -> Value:
    return _plus(node, x, _product(node, mat1, mat2), beta, alpha)


@converts("addmv")
def addmv(node: Node, x: Value, mat: Value, vec: Value, beta: Scalar = 1, alpha: Scalar = 1) -> Value:
    return addmm(node, x, mat, vec, beta, alpha)


@converts("baddbmm")
def baddbmm(node: Node, x: Value, batch1: Value, batch2: Value, beta: Scalar = 1, alpha: Scalar = 1) -> Value:
    return addmm(node, x, batch1, batch2, beta, alpha)


@converts("addbmm")
def addbmm(node: Node, x: Value, batch1: Value, batch2: Value, beta: Scalar = 1, alpha: Scalar = 1) -> Value:
    return _plus(node, x, einsum(node, "bmk,bkn->mn", [batch1, batch2]), beta, alpha)


@converts("bilinear")
def bilinear(node: Node, input1: Value, input2: Value, weight: Value, bias: Value | None = None) -> Value:
    product = einsum(node, "...i,oij,...j->...o", [input1, weight, input2])
    return product if bias is None else product + factor(node, bias)


def _only_rearranges(call: Call) -> bool:
    """One operand, of which nothing is summed, gives a view."""
    inputs, arrow, output = call.named["equation"].replace(" ", "").partition("->")
    is_kept = set(inputs) == set(output) if arrow else len(set(inputs.strip("."))) == len(inputs.strip("."))
    return (
        len(call.variables) == 1
        and is_kept
        and declared(call.variables[0]).dtype == declared(call.results[0]).dtype
    )


@views("einsum", only_if=_only_rearranges)
def einsum(node: Node, equation: str, tensors: Sequence[Value], path: Sequence[int] | None = None) -> Value:
    """`path` only suggests an order for the products."""
    operands = tensors if len(tensors) == 1 else [factor(node, x) for x in tensors]
    return nn.einsum(*operands, equation=equation)


@converts("cdist", "_cdist_forward", "_euclidean_dist")
def cdist(x1: Value, x2: Value, p: float = 2, compute_mode: int | None = None) -> Value:
    """`compute_mode` may allow a less accurate way."""
    return nn.p_norm(nn.unsqueeze(x1, axes=[-2]) - nn.unsqueeze(x2, axes=[-3]), p=p, axes=[-1])


@converts("pdist", "_pdist_forward")
def pdist(x: Value, p: float = 2) -> Value:
    count = x.shape[0]
    rows, columns = (idioms.flattened(nn.positions([count, count], axis)) for axis in range(2))
    places = arith.where(rows < columns, rows * (2 * count - 1 - rows) / 2 + columns - rows - 1, -1)
    pairs = nn.full(arith.scalar(0, x.dtype), shape=[count * (count - 1) // 2])
    return tensor.scatter(pairs, idioms.flattened(cdist(x, x, p)), places, axes=[None])


@converts("linalg_matrix_power", "matrix_power")
def matrix_power(x: Value, n: int) -> Value:
    if n == 0:
        return tensor.broadcast_to(nn.eye(rows=x.shape[-1], columns=x.shape[-1], dtype=x.dtype), x.shape)
    result = base = nn.matrix_inverse(x) if n < 0 else x
    for bit in f"{abs(n):b}"[1:]:
        result = nn.matmul(result, result)
        result = nn.matmul(result, base) if bit == "1" else result
    return result


converts("linalg_det", "det")(lambda x=None, A=None: nn.determinant(x if A is None else A))
converts("linalg_inv", "inverse")(lambda x=None, A=None: nn.matrix_inverse(x if A is None else A))

"""Tensors made from sizes and numbers. A `dtype` argument shows in the declared result."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import arith, nn, shapes, tensor
from stepwell.frontends.torch.node import Node, converts
from stepwell.frontends.torch.scalars import FUNCTIONS, Scalar, as_int, as_tensor, dtype_of
from stepwell.ir import Dim, DType, Value, dims
from stepwell.ir.types import F64, I64


@converts("full", "new_full")
def full(
    node: Node, size: Sequence[Dim], fill_value: Scalar, x: Value | None = None, dtype: DType | None = None
) -> Value:
    return nn.full(as_tensor(fill_value, node.dtype), shape=size)


@converts("full_like")
def full_like(node: Node, x: Value, fill_value: Scalar, dtype: DType | None = None) -> Value:
    return full(node, x.shape, fill_value)


def _filled(name: str, number: int) -> None:
    converts(name, f"new_{name}")(lambda node, size, x=None, dtype=None: full(node, size, number))
    converts(f"{name}_like")(lambda node, x, dtype=None: full(node, x.shape, number))


_filled("zeros", 0)
_filled("ones", 1)
_filled("empty", 0)
converts("empty_strided", "new_empty_strided")(
    lambda node, size, stride, x=None, dtype=None: full(node, size, 0)
)
converts("empty_permuted")(lambda node, size, physical_layout, dtype=None: full(node, size, 0))
converts("scalar_tensor")(lambda node, s, dtype=None: full(node, (), s))
converts("fill")(lambda node, x, value: full(node, x.shape, value))
converts("zero")(lambda x: nn.zeros_like(x))


@converts("arange")
def arange(node: Node, end: Scalar, start: Scalar = 0, step: Scalar = 1, dtype: DType | None = None) -> Value:
    span = FUNCTIONS["sub"](end, start)
    if F64 in (dtype_of(span), dtype_of(step)):
        count = as_int(FUNCTIONS["ceil"](FUNCTIONS["truediv"](span, step)))
    else:
        count = -dims.floordiv(-as_int(span), as_int(step))
    # A range of integers takes a whole start and step, whatever it is given.
    wide = I64 if node.dtype.kind in "iu" else F64
    steps = nn.positions([shapes.as_size(count, "the length of a range")], 0, wide)
    return steps * as_tensor(step, wide) + as_tensor(start, wide)


@converts("linspace")
def linspace(node: Node, start: Scalar, end: Scalar, steps: Dim, dtype: DType | None = None) -> Value:
    """Each half counts from its own end, so that both ends are exact."""
    first, last = (arith.cast(node.operand(edge), F64) for edge in (start, end))
    position = nn.positions([shapes.as_size(steps)], 0, F64)
    step = (last - first) / dims.maximum(steps - 1, 1)
    from_last = last - step * (arith.scalar(steps - 1, F64) - position)
    return arith.where(position < dims.maximum(steps // 2, 1), first + step * position, from_last)


@converts("eye")
def eye(node: Node, n: Dim, m: Dim | None = None, dtype: DType | None = None) -> Value:
    return nn.eye(rows=n, columns=n if m is None else m, dtype=node.dtype)


@converts("one_hot")
def one_hot(x: Value, num_classes: Dim = -1) -> Value:
    if num_classes == -1:
        num_classes = tensor.to_dim(nn.reduce(x, combine="max") + 1)
    classes = nn.checked_indices(x, num_classes, wrap=False, what="class")
    return arith.equal(nn.unsqueeze(classes, axes=[-1]), tensor.iota(size=shapes.as_size(num_classes)))

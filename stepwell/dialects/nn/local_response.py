"""Local response normalisation."""

from __future__ import annotations

from stepwell.dialects import arith, tensor
from stepwell.dialects.define import check, composite, normalize_axis, replaced
from stepwell.dialects.nn.elementwise import widened
from stepwell.ir import Value, dims

__all__ = ["lrn"]


@composite
def lrn(x: Value, *, axis: int, before: int, after: int, bias: float, alpha: float, beta: float) -> Value:
    """x / (bias + alpha * s) ^ beta, where s sums the squares from `before` places back to `after` on."""
    check(min(before, after) >= 0, "the window's reach is negative")
    axis, wide, zeros = normalize_axis(axis, x.rank), widened(x), [0] * x.rank
    squares = tensor.pad(wide * wide, low=replaced(zeros, axis, before), high=replaced(zeros, axis, after))
    tap, *position = dims.indices(x.rank + 1)
    windows = tensor.view(
        squares, shape=(before + 1 + after, *x.shape), index=replaced(position, axis, position[axis] + tap)
    )
    total = tensor.reduce(windows, axes=[0], combine="add")
    return arith.cast(wide * arith.pow_(total * alpha + bias, -beta), x.dtype)

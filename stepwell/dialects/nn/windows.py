"""Sliding windows, which convolution and pooling share."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import flow, tensor
from stepwell.dialects.define import check
from stepwell.dialects.nn.movement import pad
from stepwell.ir import Dim, Value, dims

Padding = Sequence[tuple[Dim, Dim]] | str
"""The amounts before and after each spatial axis, or "valid", "same_upper" or "same_lower"."""


def per_axis(values: Sequence[int] | None, count: int, what: str) -> Sequence[int]:
    values = [1] * count if values is None else values
    is_valid = len(values) == count and all(v >= 1 for v in values)
    check(is_valid, f"expected {count} positive {what}, found {list(values)}")
    return values


def explicit_padding(
    padding: Padding, sizes: Sequence[Dim], extents: Sequence[Dim], strides: Sequence[int]
) -> list[tuple[Dim, Dim]]:
    """The amounts to pad by, for windows that span `extents`. "same" gives ceil(size / stride) windows."""
    if not isinstance(padding, str):
        check(len(padding) == len(sizes), f"expected padding for {len(sizes)} axes, found {len(padding)}")
        return list(padding)
    check(padding in ("valid", "same_upper", "same_lower"), f"there is no padding {padding!r}")
    amounts: list[tuple[Dim, Dim]] = []
    for size, extent, stride in zip(sizes, extents, strides, strict=True):
        needed = (dims.ceildiv(size, stride) - 1) * stride + extent - size
        total = 0 if padding == "valid" else dims.maximum(needed, 0)
        before = total // 2 if padding == "same_upper" else total - total // 2
        amounts.append((before, total - before))
    return amounts


def spans(kernel: Sequence[Dim], dilations: Sequence[int]) -> list[Dim]:
    return [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]


def sliding_windows(
    x: Value,
    kernel: Sequence[Dim],
    strides: Sequence[int],
    dilations: Sequence[int],
    amounts: Sequence[tuple[Dim, Dim]],
    fill: float = 0,
) -> Value:
    """View [batch, *space, channels] as [batch, *windows, *kernel, channels]."""
    x = pad(x, low=[0, *(a for a, _ in amounts), 0], high=[0, *(b for _, b in amounts), 0], fill=fill)
    rank, counts, index = len(kernel), [], []
    for axis, (size, extent) in enumerate(zip(x.shape[1:-1], spans(kernel, dilations), strict=True)):
        counts.append((size - extent) // strides[axis] + 1)
        message = "a window of {} does not fit an axis of {}, padding included"
        flow.require(counts[-1] >= 0, message, extent, size)
        index.append(dims.index(1 + axis) * strides[axis] + dims.index(1 + rank + axis) * dilations[axis])
    shape = [x.shape[0], *counts, *kernel, x.shape[-1]]
    return tensor.view(x, shape=shape, index=[dims.index(0), *index, dims.index(1 + 2 * rank)])

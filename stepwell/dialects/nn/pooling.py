"""Pooling over windows of any number of spatial axes."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import arith, tensor
from stepwell.dialects.define import check, composite
from stepwell.dialects.nn.creation import positions
from stepwell.dialects.nn.elementwise import widened
from stepwell.dialects.nn.movement import move_axis
from stepwell.dialects.nn.windows import Padding, explicit_padding, per_axis, sliding_windows, spans
from stepwell.dialects.tensor_numpy import identity
from stepwell.ir import Dim, Value, dims

__all__ = ["pool"]


@composite
def pool(
    x: Value,
    *,
    combine: str,
    kernel: Sequence[Dim],
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    padding: Padding = "valid",
    ceil_mode: bool = False,
    count_padding: bool = False,
    channels_last: bool = False,
) -> Value:
    """Combine each window by max, min, add or mean. Padding never wins a max or a min.

    `ceil_mode` adds a last window that overhangs the padding, if it starts before the input's end. A mean
    divides by the elements inside the input, and by the padding too if `count_padding`.
    """
    rank = x.rank - 2
    check(0 < rank == len(kernel), f"a window of {len(kernel)} axes needs an input of rank {len(kernel) + 2}")
    check(not any(dims.refuted(size >= 1) for size in kernel), f"the window {list(kernel)} is empty")
    strides, dilations = per_axis(strides, rank, "strides"), per_axis(dilations, rank, "dilations")
    image = widened(x if channels_last else move_axis(x, 1, -1))
    sizes, extents = image.shape[1:-1], spans(kernel, dilations)
    amounts = explicit_padding(padding, sizes, extents, strides)
    reach = list(map(_with_overhang, amounts, sizes, extents, strides)) if ceil_mode else amounts
    how = "add" if combine == "mean" else combine
    check(how in tensor.COMBINERS, f"there is no {combine} pooling")
    windows = sliding_windows(image, kernel, strides, dilations, reach, identity(how, image.dtype))
    result = tensor.reduce(windows, axes=range(1 + rank, 1 + 2 * rank), combine=how)
    if combine == "mean":
        divisor = arith.scalar(1, image.dtype)
        for axis, ((before, after), size) in enumerate(zip(amounts, sizes, strict=True)):
            counted = (0, before + size + after) if count_padding else (before, before + size)
            if counted == (0, size + reach[axis][0] + reach[axis][1]):
                divisor = divisor * kernel[axis]
            else:
                grid = (result.shape[1 + axis], kernel[axis])
                taps = positions(grid, 0) * strides[axis] + positions(grid, 1) * dilations[axis]
                inside = arith.cast((taps >= counted[0]) & (taps < counted[1]), image.dtype)
                counts = tensor.reduce(inside, axes=[1], combine="add")
                divisor = divisor * tensor.reshape(counts, shape=[grid[0]] + [1] * (rank - axis))
        result = result / divisor
    return arith.cast(result if channels_last else move_axis(result, -1, 1), x.dtype)


def _with_overhang(amount: tuple[Dim, Dim], size: Dim, extent: Dim, stride: int) -> tuple[Dim, Dim]:
    before, after = amount
    last = dims.minimum(dims.ceildiv(before + size + after - extent, stride), (before + size - 1) // stride)
    return before, dims.maximum(last * stride + extent - before - size, after)

"""Reading an image between its pixels, at coordinates that are data.

Coordinates run from -1 to 1 and name the last spatial axis first. With `align_corners` those ends are the
centres of the outermost pixels, and otherwise their outer edges.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

from stepwell.dialects import arith, tensor
from stepwell.dialects.arith import minimum, where
from stepwell.dialects.define import check, composite
from stepwell.dialects.nn.creation import positions
from stepwell.dialects.nn.elementwise import widened
from stepwell.dialects.nn.movement import unstack
from stepwell.dialects.nn.resize import cubic_weight
from stepwell.dialects.shapes import as_size
from stepwell.ir import Dim, Value, dims
from stepwell.ir.types import I64, is_float

__all__ = ["affine_grid", "grid_sample"]

_CUBIC_SLOPE = -0.75


@composite
def grid_sample(
    x: Value, grid: Value, *, mode: str = "linear", padding: str = "zeros", align_corners: bool = False
) -> Value:
    """Sample x [n, c, *space] at the points of a grid [n, *points, spatial rank], giving [n, c, *points].

    The mode is nearest (ties to even), linear or cubic. Outside x lie zeros, its border or its reflection.
    """
    rank = x.rank - 2
    check(rank >= 1 and grid.rank >= 2 and is_float(grid.dtype), "expected images and a grid of floats")
    check(mode in ("nearest", "linear", "cubic"), f"there is no sampling mode {mode!r}")
    check(padding in ("zeros", "border", "reflection"), f"there is no padding mode {padding!r}")
    batch, points = x.shape[0], grid.shape[1:-1]
    grid = tensor.conform(widened(grid), (batch, *points, rank), "the grid has size {} where {} is needed")
    shape = (*x.shape[:2], *points)
    image = x
    if mode != "nearest":
        image = widened(x) if is_float(x.dtype) else arith.cast(x, grid.dtype)

    def for_each_channel(value: Value) -> Value:
        return tensor.spread(value, shape, [0, *range(2, len(shape))])

    taps = []
    for coordinate, size in zip(reversed(unstack(grid, axis=-1, count=rank)), x.shape[2:], strict=True):
        at = (coordinate + 1) / 2 * (size - 1) if align_corners else ((coordinate + 1) * size - 1) / 2
        nearby = _taps(at, mode)
        taps.append([(*_padded(pixel, size, padding, align_corners), weight) for pixel, weight in nearby])
    terms = []
    for corner in itertools.product(*taps):
        pixels, insides, weights = zip(*corner, strict=True)
        term = tensor.gather(image, *map(for_each_channel, pixels), axes=[0, 1, *[None] * rank])
        if padding == "zeros":
            term = where(for_each_channel(functools.reduce(arith.and_, insides)), term, 0)
        if mode != "nearest":
            term = term * for_each_channel(arith.cast(functools.reduce(arith.mul, weights), term.dtype))
        terms.append(term)
    return arith.cast(functools.reduce(arith.add, terms), x.dtype)


def _taps(at: Value, mode: str) -> list[tuple[Value, Value | None]]:
    """The pixels that a position reads along one axis, with their weights."""
    if mode == "nearest":
        return [(arith.round_(at), None)]
    low = arith.floor(at)
    t = at - low
    if mode == "linear":
        return [(low, 1 - t), (low + 1, t)]
    return [(low + k, cubic_weight(abs(t - k), _CUBIC_SLOPE)) for k in range(-1, 3)]


def _padded(pixel: Value, size: Dim, padding: str, align_corners: bool) -> tuple[Value, Value]:
    """The index of the pixel that stands for one that may lie outside, and whether it lies inside."""
    is_inside = (pixel >= 0) & (pixel < size)
    if padding == "reflection":
        period = dims.maximum(2 * size - 2, 1) if align_corners else 2 * size
        phase = pixel - arith.floor(pixel / period) * period
        pixel = minimum(phase, -phase + (period if align_corners else period - 1))
    return arith.cast(where(pixel > 0, minimum(pixel, size - 1), 0), I64), is_inside


@composite
def affine_grid(theta: Value, *, size: Sequence[Dim], align_corners: bool = False) -> Value:
    """The grid [n, *size, rank] to which matrices [n, rank, rank + 1] map the pixels of an image."""
    rank, size = len(size), [as_size(length) for length in size]
    check(theta.rank == 3, "expected a batch of matrices")
    wanted = (theta.shape[0], rank, rank + 1)
    wide = tensor.conform(widened(theta), wanted, "the matrices have size {} where {} is needed")
    shape = (theta.shape[0], *size, rank)
    columns = unstack(wide, axis=-1, count=rank + 1)
    *slopes, result = (tensor.spread(column, shape, [0, rank + 1]) for column in columns)
    for axis, (slope, length) in enumerate(zip(reversed(slopes), size, strict=True), 1):
        pixel = positions([length], 0, wide.dtype)
        across = pixel * 2 / dims.maximum(length - 1, 1) if align_corners else (pixel * 2 + 1) / length
        result = result + slope * tensor.spread(across - 1, shape, [axis])
    return arith.cast(result, theta.dtype)

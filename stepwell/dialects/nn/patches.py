"""Windows that no view can describe: those that are added up, and those that data places."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from stepwell.dialects import arith, flow, tensor
from stepwell.dialects.define import check, composite
from stepwell.dialects.nn.creation import full, positions
from stepwell.dialects.nn.elementwise import sign, widened
from stepwell.dialects.nn.indexing import checked_indices
from stepwell.dialects.nn.linear import einsum
from stepwell.dialects.nn.movement import move_axis, reshape, split, unstack
from stepwell.dialects.nn.normalization import along_axis
from stepwell.dialects.nn.windows import Padding, explicit_padding, per_axis, spans
from stepwell.dialects.shapes import as_size
from stepwell.ir import Dim, Value, dims
from stepwell.ir.types import I64

__all__ = ["deformable_conv", "fold_windows", "roi_pool"]


def _tap_positions(
    size: Sequence[Dim],
    kernel: Sequence[Dim],
    strides: Sequence[int] | None,
    dilations: Sequence[int] | None,
    padding: Padding,
) -> list[Value]:
    """For each spatial axis, where each tap of each window lies on it, as [*kernel, *windows]."""
    rank = len(size)
    check(len(kernel) == rank, f"a window of {len(kernel)} axes does not fit an image of {rank}")
    strides, dilations = per_axis(strides, rank, "strides"), per_axis(dilations, rank, "dilations")
    extents = spans(kernel, dilations)
    amounts = explicit_padding(padding, size, extents, strides)
    counts = [(size[k] + dims.total(amounts[k]) - extents[k]) // strides[k] + 1 for k in range(rank)]
    grid = [*kernel, *(as_size(count, "the number of windows") for count in counts)]
    return [
        positions(grid, k) * dilations[k] + positions(grid, rank + k) * strides[k] - amounts[k][0]
        for k in range(rank)
    ]


@composite
def fold_windows(
    x: Value,
    *,
    size: Sequence[Dim],
    kernel: Sequence[Dim],
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    padding: Padding = "valid",
) -> Value:
    """Add windows [batch, channels * taps, windows] into the images [batch, channels, *size] they cover."""
    check(x.rank == 3, "the windows must have rank 3")
    size, kernel = [as_size(n) for n in size], [as_size(n) for n in kernel]
    places = _tap_positions(size, kernel, strides, dilations, padding)
    batch, channels = x.shape[0], dims.floordiv(x.shape[1], dims.product(kernel))
    # With the channels last, one position serves a whole vector of them.
    updates = move_axis(reshape(x, shape=[batch, channels, *places[0].shape]), 1, -1)
    indices = [tensor.spread(place, updates.shape, range(1, updates.rank - 1)) for place in places]
    images = full(arith.scalar(0, x.dtype), shape=[batch, *size, channels])
    axes = [0, *[None] * len(size), updates.rank - 1]
    return move_axis(tensor.scatter(images, updates, *indices, axes=axes, combine="add"), -1, 1)


@composite
def deformable_conv(
    x: Value,
    weights: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    padding: Padding = "valid",
    groups: int = 1,
    offset_groups: int = 1,
) -> Value:
    """`conv` whose taps are moved by `offsets`, read by linear interpolation and scaled by `mask`.

    The offsets are [batch, offset groups * taps * spatial rank, *windows]. The mask lacks the spatial rank.
    """
    check(3 <= x.rank == weights.rank, "the input and the weights must have one rank, of 3 or more")
    check(min(groups, offset_groups) >= 1, "there must be at least one group")
    batch, channels, *size = x.shape
    filters, depth, *kernel = weights.shape
    rank = len(size)
    message = "the input has {} channels, but the weights need {}"
    flow.require(dims.equal(channels, depth * groups), message, channels, depth * groups)
    places = _tap_positions(size, kernel, strides, dilations, padding)
    windows, outer = places[0].shape[rank:], [batch, offset_groups, 1, *kernel]
    shifts = unstack(reshape(widened(offsets), shape=[*outer, rank, *windows]), axis=len(outer), count=rank)
    image = reshape(widened(x), shape=[batch, offset_groups, channels // offset_groups, *size])
    shape = [*image.shape[:3], *kernel, *windows]

    def neighbours(axis: int) -> list[tuple[Value, Value]]:
        place = shifts[axis] + arith.cast(places[axis], image.dtype)
        below = arith.floor(place)
        found = []
        for at, share in ((below, 1 - (place - below)), (below + 1, place - below)):
            is_inside = (at >= 0) & (at < size[axis])
            found.append((tensor.broadcast_to(arith.cast(at, I64), shape), arith.where(is_inside, share, 0)))
        return found

    samples = arith.scalar(0, image.dtype)
    for corner in itertools.product(*map(neighbours, range(rank))):
        term = tensor.gather(image, *(at for at, _ in corner), axes=[0, 1, 2, *[None] * rank])
        for _, share in corner:
            term = term * share
        samples = samples + term
    samples = samples if mask is None else samples * reshape(widened(mask), shape=[*outer, *windows])
    taps = depth * dims.product(kernel)
    columns = tensor.reshape(samples, shape=[batch, groups, taps, dims.product(windows)])
    rows = reshape(widened(weights), shape=[groups, filters // groups, taps])
    products = einsum(columns, rows, equation="ngtw,gft->ngfw")
    result = tensor.reshape(products, shape=[batch, filters, *windows])
    return arith.cast(result if bias is None else result + along_axis(widened(bias), result, 1), x.dtype)


@composite
def roi_pool(x: Value, boxes: Value, images: Value, *, size: Sequence[int], scale: float = 1.0) -> Value:
    """The max of each bin of boxes (x1, y1, x2, y2) in x [n, c, h, w], as [boxes, c, *size].

    Boxes are rounded to whole pixels, and `images` places each one. A bin outside the image gives 0.
    """
    check(x.rank == 4 and boxes.rank == 2 and len(size) == 2, "expected images of rank 4 and a list of boxes")
    scaled = widened(boxes) * scale
    corners = split(arith.trunc(scaled + sign(scaled) * 0.5), axis=1, sizes=[1] * 4)

    def bins(axis: int) -> tuple[Value, Value]:
        """The pixels of each bin as [boxes, bins, taps], repeating its last, and whether it has any."""
        first, last = corners[1 - axis], corners[3 - axis]
        step, cells = arith.maximum(last - first + 1, 1) / size[axis], positions([size[axis]], 0, first.dtype)
        edges = arith.floor(cells * step) + first, arith.ceil((cells + 1) * step) + first
        start, end = (arith.cast(arith.minimum(arith.maximum(e, 0), x.shape[2 + axis]), I64) for e in edges)
        grid = [*start.shape, tensor.to_dim(tensor.reduce(end - start, axes=[0, 1], combine="max"))]
        pixels = tensor.spread(start, grid, [0, 1]) + positions(grid, 2)
        return arith.minimum(pixels, tensor.spread(end - 1, grid, [0, 1])), start < end

    (rows, has_rows), (columns, has_columns) = bins(0), bins(1)
    images = tensor.conform(images, boxes.shape[:1], "there are {} image indices for {} boxes")
    images = checked_indices(images, x.shape[0], wrap=False, what="image")
    grid = [boxes.shape[0], x.shape[1], *size, rows.shape[2], columns.shape[2]]
    rows, columns = tensor.spread(rows, grid, [0, 2, 4]), tensor.spread(columns, grid, [0, 3, 5])
    pixels = tensor.gather(x, tensor.spread(images, grid, [0]), rows, columns, axes=[None, 1, None, None])
    largest = tensor.reduce(pixels, axes=[4, 5], combine="max")
    is_filled = tensor.spread(has_rows, grid[:4], [0, 2]) & tensor.spread(has_columns, grid[:4], [0, 3])
    return arith.where(is_filled, largest, 0)

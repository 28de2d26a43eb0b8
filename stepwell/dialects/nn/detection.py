"""Choosing boxes, and reading the features inside them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from stepwell.dialects import arith, flow, tensor
from stepwell.dialects.arith import maximum, minimum, where
from stepwell.dialects.define import check, composite
from stepwell.dialects.nn.creation import positions
from stepwell.dialects.nn.elementwise import widened
from stepwell.dialects.nn.indexing import checked_indices, nonzero
from stepwell.dialects.nn.movement import move_axis, slice_axis, squeeze, unstack
from stepwell.dialects.nn.reduction import reduce
from stepwell.ir import Dim, DType, Value, dims
from stepwell.ir.types import F64, I64, is_float

__all__ = ["box_overlap", "non_max_suppression", "roi_align"]


@composite
def box_overlap(a: Value, b: Value, *, inclusive: bool = False) -> Value:
    """The intersection over union of boxes, which broadcast. The last axis holds two opposite corners.

    The corners of `inclusive` boxes are pixels inside them, so that each side is longer by 1.
    """

    def sides(boxes: Value) -> list[tuple[Value, Value]]:
        corners = unstack(boxes, axis=-1, count=4)
        return [(minimum(p, q), maximum(p, q)) for p, q in (corners[0::2], corners[1::2])]

    def area(ranges: Sequence[tuple[Value, Value]]) -> Value:
        width, height = (high - low for low, high in ranges)
        inside = (width + 1) * (height + 1) if inclusive else width * height
        return where((width < 0) | (height < 0), 0, inside)

    first, second = sides(a), sides(b)
    shared = area([(maximum(p[0], q[0]), minimum(p[1], q[1])) for p, q in zip(first, second, strict=True)])
    return where(shared > 0, shared / (area(first) + area(second) - shared), 0)


def box_width(boxes: Value) -> int:
    """How many numbers make up each box: two corners, or all those of a polygon."""
    width = boxes.shape[-1]
    return width if isinstance(width, int) and width in (8, 16, 24, 32) else 4


def polygon_overlap(polygons: Value, other: Value) -> Value:
    """The intersection over union of polygons [n, 2 * corners] with one more. Corners are (x, y), in order.

    A polygon is a signed sum of the strips under its edges. So the area that two share is a signed sum, over
    pairs of edges, of the strip under the lower; and as the signs cancel, of half the gap between the two.
    """
    count, corners = polygons.shape[0], polygons.shape[1] // 2
    grid = (count, corners, corners)

    def edges(points: Value, outer: Sequence[Dim], axis: int) -> list[Value]:
        """x and y where each edge starts, and x and y where it ends."""
        wide, corner = arith.cast(points, F64), dims.index(axis)
        ends = (corner, dims.mod(corner + 1, corners))
        return [tensor.view(wide, shape=grid, index=[*outer, 2 * k + part]) for k in ends for part in (0, 1)]

    def height(edge: Sequence[Value], x: Value) -> Value:
        x0, y0, x1, y1 = edge
        return y0 + (y1 - y0) * (x - x0) / (x1 - x0)

    def area(edge: Sequence[Value]) -> Value:
        x0, y0, x1, y1 = edge
        return abs(reduce(x0 * y1 - x1 * y0, combine="add", axes=[1, 2])) / (2 * corners)

    a, b = edges(polygons, [dims.index(0)], 1), edges(other, [], 2)
    left = maximum(minimum(a[0], a[2]), minimum(b[0], b[2]))
    right = minimum(maximum(a[0], a[2]), maximum(b[0], b[2]))
    first, last = (height(a, x) - height(b, x) for x in (left, right))
    spread = abs(first) + abs(last)
    gap = where(first * last < 0, (first * first + last * last) / spread, spread) * (right - left) / 2
    signed = where((a[2] > a[0]) ^ (b[2] > b[0]), gap, -gap)
    shared = abs(reduce(where(left < right, signed, 0), combine="add", axes=[1, 2])) / 2
    both = area(a) + area(b)
    # What is left of terms that cancel is no overlap.
    is_overlap = (shared > both * 1e-9) & (area(a) > 0) & (area(b) > 0)
    return arith.cast(where(is_overlap, shared / (both - shared), 0), polygons.dtype)


@composite
def non_max_suppression(
    boxes: Value,
    scores: Value,
    overlap_threshold: Value,
    score_threshold: Value | None = None,
    max_count: Value | None = None,
    sigma: Value | None = None,
    *,
    inclusive: bool = False,
    decay: float = 1.0,
) -> tuple[Value, Value]:
    """Pick boxes [n, 4] greedily by their scores [n]; give the picks' int64 positions and their scores.

    A box needs a score above `score_threshold`, and no `box_overlap` above `overlap_threshold` with an
    earlier pick. Of equal scores the first wins. With a positive `sigma`, each pick also scales the other
    scores by exp(-overlap^2 / (2 sigma)). Each pick scales a threshold that is above 1/2 by `decay`.
    Rows of 8, 16, 24 or 32 numbers are the corners of polygons, such as rotated boxes.
    """
    check(boxes.rank == 2 and scores.rank == 1, "expected a matrix of boxes and a vector of scores")
    width = box_width(boxes)
    check(is_float(boxes.dtype) and is_float(scores.dtype), "boxes and scores must be floats")
    boxes = tensor.conform(widened(boxes), (scores.size, width), "the boxes have size {} where {} is needed")
    wide = widened(scores)
    least = -math.inf if score_threshold is None else _one(score_threshold, wide.dtype)
    candidates = squeeze(nonzero(wide > least), axes=[1])
    (size,) = candidates.shape
    boxes = tensor.gather(boxes, tensor.spread(candidates, (size, width), [0]), axes=[None, 1])
    limit = arith.scalar(size, I64) if max_count is None else minimum(_one(max_count, I64), size)

    def pick(*state: Value) -> list[Value]:
        count, picks, live, final, closest, threshold = state
        places = tensor.iota(size=size)
        score = reduce(live, combine="max")
        best = reduce(where(arith.equal(live, score), places, dims.MAX_SIZE), combine="min")
        box = tensor.gather(boxes, tensor.broadcast_to(best, [width]), axes=[None, 0])
        overlap = box_overlap(boxes, box, inclusive=inclusive) if width == 4 else polygon_overlap(boxes, box)
        closest = maximum(closest, overlap)
        if sigma is not None:
            spread = _one(sigma, wide.dtype)
            exponent = arith.cast(overlap * overlap, wide.dtype) * where(spread > 0, -0.5 / spread, 0)
            live = live * arith.exp(exponent)
        if decay < 1:
            threshold = where(threshold > 0.5, threshold * decay, threshold)
        survives = (live > least) & (closest <= threshold) & arith.not_equal(places, best)
        is_next = arith.equal(places, count)
        return [
            (count + 1 < limit) & reduce(survives, combine="max"),
            count + 1,
            where(is_next, best, picks),
            where(survives, live, -math.inf),
            where(is_next, score, final),
            closest,
            threshold,
        ]

    start = tensor.gather(wide, candidates, axes=[None])
    apart = tensor.broadcast_to(arith.scalar(0, boxes.dtype), [size])
    state = [arith.scalar(0, I64), candidates, start, start, apart, _one(overlap_threshold, boxes.dtype)]
    count, picks, _, final, *_ = flow.while_(limit > 0, state, pick)
    picked = tensor.to_dim(count)
    chosen = tensor.gather(candidates, slice_axis(picks, 0, 0, picked), axes=[None])
    return chosen, arith.cast(slice_axis(final, 0, 0, picked), scores.dtype)


def _one(x: Value, dtype: DType) -> Value:
    flow.require(dims.equal(x.size, 1), "expected one number, found {}", x.size)
    return arith.cast(tensor.reshape(x, shape=()), dtype)


@composite
def roi_align(
    x: Value,
    boxes: Value,
    images: Value,
    *,
    size: Sequence[Dim],
    scale: float = 1.0,
    samples: int = 0,
    aligned: bool = True,
    combine: str = "mean",
) -> Value:
    """Resample boxes (x1, y1, x2, y2) of x [n, c, h, w] to [boxes, c, *size]. `images` places each box.

    A bin is the mean of `samples` x `samples` bilinear samples; 0 takes about one for each pixel. With max,
    it is their largest weighted corner, as in ONNX. `aligned` boxes have pixel centres at halves; the others
    have them at integers, and are at least one pixel wide.
    """
    check(x.rank == 4 and boxes.rank == 2 and len(size) == 2, "expected images of rank 4 and a list of boxes")
    check(combine in ("mean", "max"), f"samples cannot be combined by {combine}")
    image = widened(move_axis(x, 1, -1))
    real, count = image.dtype, boxes.shape[0]
    shape = (count, *size, x.shape[1])
    images = tensor.conform(images, [count], "there are {} image indices for {} boxes")
    images = tensor.spread(checked_indices(images, x.shape[0], wrap=False, what="image"), shape, [0])
    corners = arith.cast(boxes, real) * scale - 0.5 * aligned
    left, top, right, bottom = unstack(tensor.reshape(corners, shape=(count, 1, 1, 1, 4)), axis=-1, count=4)
    starts, extents = (top, left), [bottom - top, right - left]
    bins = [(e if aligned else maximum(e, 1)) / n for e, n in zip(extents, size, strict=True)]
    grids = [arith.scalar(samples, real) if samples > 0 else _sample_count(extent) for extent in bins]
    rows, columns = (arith.cast(maximum(reduce(grid, combine="max"), 0), I64) for grid in grids)

    def taps(axis: int, sample: Value) -> tuple[Value, list[tuple[Value, Value]]]:
        length, sample = image.shape[1 + axis], arith.cast(sample, real)
        cells = positions((1, size[0], 1, 1) if axis == 0 else (1, 1, size[1], 1), 1 + axis, real)
        at = starts[axis] + cells * bins[axis] + (sample + 0.5) * bins[axis] / grids[axis]
        is_used = sample < grids[axis]
        is_inside = is_used & (at >= -1) & (at <= length)
        at = where(is_inside, minimum(maximum(at, 0), length - 1), 0)
        low = arith.floor(at)
        weights = [where(is_inside, weight, 0) for weight in (1 - (at - low), at - low)]
        return is_used, [(tensor.broadcast_to(arith.cast(low, I64) + k, shape), weights[k]) for k in range(2)]

    # One step takes the same sample of every bin, so memory stays that of the result whatever the boxes.
    def add_sample(step: Value, total: Value) -> list[Value]:
        (row_used, ys), (column_used, xs) = taps(0, step / columns), taps(1, arith.rem(step, columns))
        a, b, c, d = (
            tensor.gather(image, images, row, column, axes=[None, None, None, 3]) * (down * across)
            for (row, down), (column, across) in itertools.product(ys, xs)
        )
        if combine == "mean":
            total = total + (a + b + c + d)
        else:
            largest = maximum(maximum(a, b), maximum(c, d))
            total = where(row_used & column_used, where(step > 0, maximum(total, largest), largest), total)
        return [step + 1 < rows * columns, step + 1, total]

    zeros = tensor.broadcast_to(arith.scalar(0, real), shape)
    _, total = flow.while_(rows * columns > 0, [arith.scalar(0, I64), zeros], add_sample)
    result = total / maximum(grids[0] * grids[1], 1) if combine == "mean" else total
    return arith.cast(move_axis(result, -1, 1), x.dtype)


def _sample_count(extent: Value) -> Value:
    """The samples across a bin: none where its box is inside out or not finite."""
    return where((extent > 0) & (extent <= dims.MAX_SIZE), arith.ceil(extent), 0)

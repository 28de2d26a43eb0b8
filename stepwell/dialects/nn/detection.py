"""Choosing boxes, and reading the features inside them."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence

from stepwell.dialects import arith, flow, tensor
from stepwell.dialects.arith import maximum, minimum, where
from stepwell.dialects.define import check, composite
from stepwell.dialects.nn.creation import positions
from stepwell.dialects.nn.elementwise import widened
from stepwell.dialects.nn.indexing import checked_indices, nonzero
from stepwell.dialects.nn.movement import move_axis, slice_axis, squeeze, unsqueeze, unstack
from stepwell.dialects.nn.reduction import reduce
from stepwell.ir import Dim, DType, Value, dims
from stepwell.ir.types import F64, I32, I64, is_float

__all__ = ["box_overlap", "non_max_suppression", "roi_align"]

_BLOCK = 64
"""How many boxes are compared with each other, and decided together."""

_RUN = 32
"""A detector's threshold leaves few scores. Vectors drop the others in runs this long, ahead of the sort."""

_Overlap = Callable[[Value, Value], Value]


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
    least = (
        arith.scalar(-math.inf, wide.dtype) if score_threshold is None else _one(score_threshold, wide.dtype)
    )
    threshold = _one(overlap_threshold, boxes.dtype)
    limit = _count(wide > least)
    limit = limit if max_count is None else minimum(_one(max_count, I64), limit)
    if sigma is not None and sigma.constant is not None and _one(sigma, F64).constant == 0:
        sigma = None
    overlap_of = functools.partial(box_overlap, inclusive=inclusive) if width == 4 else polygon_overlap
    if width == 4 and sigma is None and decay >= 1:
        picks = _pick_in_blocks(boxes, wide, overlap_of, threshold, least, limit)
        return picks, tensor.gather(scores, picks, axes=[None])
    picks, final = _pick_singly(boxes, wide, overlap_of, threshold, least, limit, sigma, decay)
    return picks, arith.cast(final, scores.dtype)


def _pick_in_blocks(
    boxes: Value, scores: Value, overlap_of: _Overlap, threshold: Value, least: Value, limit: Value
) -> Value:
    """Go through the boxes from the best, and compare each with the picks so far.

    Often a few of the best fill the limit, so only those are sorted, and more whenever they run out.
    """
    runs, keys = _runs_that_pass(scores, least)
    total = _count(keys > -math.inf)

    def boxes_at(places: Value) -> Value:
        # Each coordinate gets a row, so that vectors run across boxes.
        rows = tensor.gather(boxes, tensor.spread(places, [4, places.size], [1]), axes=[None, 0])
        return move_axis(rows, 0, 1)

    def suppresses(earlier: Value, later: Value) -> Value:
        return ~(overlap_of(unsqueeze(earlier, axes=[1]), later) <= threshold)

    def take_best(start: Value, count: Value, picks: Value) -> list[Value]:
        end = minimum(maximum(start * 8, limit * 2 + _BLOCK), total)
        order = tensor.argsort(keys, descending=True, count=tensor.to_dim(end))

        def take_block(first: Value, count: Value, picks: Value) -> list[Value]:
            ranks = first + tensor.iota(size=tensor.to_dim(minimum(end - first, _BLOCK)))
            offsets = tensor.gather(order, ranks, axes=[None])
            places = tensor.gather(runs, offsets / _RUN, axes=[None]) * _RUN + arith.rem(offsets, _RUN)
            block = boxes_at(places)
            picked = boxes_at(slice_axis(picks, 0, 0, tensor.to_dim(count)))
            is_free = ~reduce(suppresses(picked, block), combine="max", axes=[0])
            is_kept = _survivors(is_free, suppresses(block, block))
            ones = arith.cast(is_kept, I64)
            slots = where(is_kept, count + tensor.scan(ones, axis=0, combine="add") - 1, -1)
            count = minimum(count + reduce(ones, combine="add"), limit)
            picks = tensor.scatter(picks, places, slots, axes=[None])
            return [(first + _BLOCK < end) & (count < limit), first + _BLOCK, count, picks]

        _, count, picks = flow.while_(start < end, [start, count, picks], take_block)
        return [(end < total) & (count < limit), end, count, picks]

    zero = arith.scalar(0, I64)
    room = tensor.broadcast_to(zero, [tensor.to_dim(limit)])
    _, count, picks = flow.while_(limit > 0, [zero, zero, room], take_best)
    return slice_axis(picks, 0, 0, tensor.to_dim(count))


def _count(holds: Value) -> Value:
    """No axis is too long for int32, which has as many lanes as the scores."""
    return arith.cast(reduce(arith.cast(holds, I32), combine="add"), I64)


def _runs_that_pass(scores: Value, least: Value) -> tuple[Value, Value]:
    """Which runs of scores hold one above `least`, and those runs joined, with -inf for each that is not."""
    count = dims.ceildiv(scores.size, _RUN)
    keys = where(scores > least, scores, -math.inf)
    keys = tensor.pad(keys, low=[0], high=[count * _RUN - scores.size], fill=-math.inf)
    keys = tensor.reshape(keys, shape=[count, _RUN])
    runs = squeeze(nonzero(reduce(keys, combine="max", axes=[1]) > -math.inf), axes=[1])
    kept = tensor.gather(keys, tensor.spread(runs, [runs.size, _RUN], [0]), axes=[None, 1])
    return runs, tensor.reshape(kept, shape=[kept.size])


def _survivors(is_free: Value, suppresses: Value) -> Value:
    """The free boxes that no earlier survivor suppresses. Each round settles one more at least."""
    suppresses = suppresses & (positions(suppresses.shape, 0) < positions(suppresses.shape, 1))

    def revise(is_kept: Value) -> list[Value]:
        revised = is_free & ~reduce(suppresses & unsqueeze(is_kept, axes=[1]), combine="max", axes=[0])
        return [reduce(revised ^ is_kept, combine="max"), revised]

    return flow.while_(reduce(is_free, combine="max"), [is_free], revise)[0]


def _pick_singly(
    boxes: Value,
    scores: Value,
    overlap_of: _Overlap,
    threshold: Value,
    least: Value,
    limit: Value,
    sigma: Value | None,
    decay: float,
) -> tuple[Value, Value]:
    """Compare each pick with all the other boxes, which lets it change their scores and the threshold."""
    candidates = squeeze(nonzero(scores > least), axes=[1])
    size, width = candidates.size, boxes.shape[1]
    boxes = tensor.gather(boxes, tensor.spread(candidates, (size, width), [0]), axes=[None, 1])

    def pick(*state: Value) -> list[Value]:
        count, picks, live, final, closest, threshold = state
        places = tensor.iota(size=size)
        score = reduce(live, combine="max")
        best = reduce(where(arith.equal(live, score), places, dims.MAX_SIZE), combine="min")
        box = tensor.gather(boxes, tensor.broadcast_to(best, [width]), axes=[None, 0])
        overlap = overlap_of(boxes, box)
        closest = maximum(closest, overlap)
        if sigma is not None:
            spread = _one(sigma, scores.dtype)
            exponent = arith.cast(overlap * overlap, scores.dtype) * where(spread > 0, -0.5 / spread, 0)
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

    start = tensor.gather(scores, candidates, axes=[None])
    apart = tensor.broadcast_to(arith.scalar(0, boxes.dtype), [size])
    state = [arith.scalar(0, I64), candidates, start, start, apart, threshold]
    count, picks, _, final, *_ = flow.while_(limit > 0, state, pick)
    picked = tensor.to_dim(count)
    chosen = tensor.gather(candidates, slice_axis(picks, 0, 0, picked), axes=[None])
    return chosen, slice_axis(final, 0, 0, picked)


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
    images = tensor.conform(images, [count], "there are {} image indices for {} boxes")
    images = checked_indices(images, x.shape[0], wrap=False, what="image")
    corners = tensor.reshape(arith.cast(boxes, real) * scale - 0.5 * aligned, shape=(count, 4))
    left, top, right, bottom = unstack(corners, axis=-1, count=4)
    extents = [extent if aligned else maximum(extent, 1) for extent in (bottom - top, right - left)]
    starts, bins = [top, left], [extent / n for extent, n in zip(extents, size, strict=True)]

    # Without `samples`, each box has its own number of them, so the boxes take turns.
    def add_box(number: Value, result: Value) -> list[Value]:
        def own(values: Value) -> Value:
            return tensor.gather(values, tensor.reshape(number, shape=[1]), axes=[None])

        grid = [tensor.to_dim(arith.cast(tensor.reshape(_sample_count(own(b)), shape=()), I64)) for b in bins]
        box = _sampled_bins(
            image, own(images), list(map(own, starts)), list(map(own, bins)), size, grid, combine
        )
        result = tensor.scatter(result, box, tensor.broadcast_to(number, box.shape), axes=[None, 1, 2, 3])
        return [number + 1 < count, number + 1, result]

    if samples > 0:
        result = _sampled_bins(image, images, starts, bins, size, [samples, samples], combine)
    else:
        first = arith.scalar(0, I64)
        zeros = tensor.broadcast_to(arith.scalar(0, real), (count, *size, x.shape[1]))
        _, result = flow.while_(first < count, [first, zeros], add_box)
    return arith.cast(move_axis(result, -1, 1), x.dtype)


def _sampled_bins(
    image: Value,
    images: Value,
    starts: Sequence[Value],
    bins: Sequence[Value],
    size: Sequence[Dim],
    grid: Sequence[Dim],
    combine: str,
) -> Value:
    """[boxes, *size, channels], from a `grid` of samples in each bin. `bins` has their heights and widths."""
    real, count = image.dtype, images.shape[0]
    shape = (count, *size, *grid, image.shape[-1])

    def taps(axis: int) -> list[tuple[Value, Value]]:
        length, line = image.shape[1 + axis], (count, size[axis], grid[axis])
        start, step = (tensor.spread(values[axis], line, [0]) for values in (starts, bins))
        at = start + positions(line, 1, real) * step + (positions(line, 2, real) + 0.5) * step / grid[axis]
        is_inside = (at >= -1) & (at <= length)
        at = where(is_inside, minimum(maximum(at, 0), length - 1), 0)
        low = arith.floor(at)
        weights = [where(is_inside, weight, 0) for weight in (1 - (at - low), at - low)]
        axes = [0, 1 + axis, 3 + axis]
        pixel = arith.cast(low, I64)
        return [
            (tensor.spread(pixel + k, shape, axes), tensor.spread(weights[k], shape, axes)) for k in (0, 1)
        ]

    which = tensor.spread(images, shape, [0])
    corners = [
        tensor.gather(image, which, row, column, axes=[None, None, None, 5]) * (down * across)
        for (row, down), (column, across) in itertools.product(taps(0), taps(1))
    ]
    sample_count = arith.scalar(dims.product(grid), real)
    if combine == "mean":
        return reduce(functools.reduce(arith.add, corners), combine="add", axes=[3, 4]) / maximum(
            sample_count, 1
        )
    return where(sample_count > 0, reduce(functools.reduce(maximum, corners), combine="max", axes=[3, 4]), 0)


def _sample_count(extent: Value) -> Value:
    """The samples across a bin: none where its box is inside out or not finite."""
    return where((extent > 0) & (extent <= dims.MAX_SIZE), arith.ceil(extent), 0)

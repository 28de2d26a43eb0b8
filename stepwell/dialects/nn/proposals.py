"""The stages of a detector that keep a different number of boxes for each image.

The boxes of all images lie in one list, beside an int32 vector that says how many each image has.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from stepwell.dialects import arith, flow, tensor
from stepwell.dialects.arith import maximum, minimum, where
from stepwell.dialects.define import check, composite
from stepwell.dialects.nn.anchors import decode_boxes, halves, upright
from stepwell.dialects.nn.creation import full, positions
from stepwell.dialects.nn.detection import box_overlap, box_width, non_max_suppression
from stepwell.dialects.nn.indexing import nonzero, row_of
from stepwell.dialects.nn.movement import concat, flip, move_axis, reshape, slice_axis, squeeze, unsqueeze
from stepwell.dialects.nn.reduction import reduce
from stepwell.dialects.nn.searching import repeated_positions
from stepwell.dialects.nn.segment import unsorted_segment_reduce
from stepwell.ir import Dim, DType, Value, dims
from stepwell.ir.types import I32, I64

__all__ = ["distribute_proposals", "generate_proposals", "matrix_nms", "multiclass_nms"]

_RowType = tuple[DType, Sequence[int]]

_MOST_GROWTH = math.log(1000 / 16)


def _joined(count: Dim, kinds: Sequence[_RowType], body: Callable[[Dim], Sequence[Value]]) -> Sequence[Value]:
    """Call `body` on each index below `count`, and join its results, whose rows have these types."""

    def step(index: Value, *joined: Value) -> list[Value]:
        parts = zip(joined, body(tensor.to_dim(index)), strict=True)
        return [index + 1 < count, index + 1, *(concat(*pair, axis=0) for pair in parts)]

    start = arith.scalar(0, I64)
    empty = [full(arith.scalar(0, dtype), shape=(0, *shape)) for dtype, shape in kinds]
    return flow.while_(start < count, [start, *empty], step)[1:]


def _rows(x: Value, indices: Value) -> Value:
    everywhere = tensor.spread(indices, (*indices.shape, *x.shape[1:]), [0])
    return tensor.gather(x, everywhere, axes=[None, *range(1, x.rank)])


def _where_true(mask: Value) -> Value:
    return squeeze(nonzero(mask), axes=[1])


def _best(scores: Value, limit: int | None) -> Value:
    """The positions of the highest scores, in falling order."""
    order = tensor.argsort(scores, descending=True)
    return order if limit is None else slice_axis(order, 0, 0, dims.minimum(order.size, limit))


def _ascending(indices: Value) -> Value:
    return _rows(indices, tensor.argsort(indices))


def _length(x: Value) -> Value:
    return tensor.from_dims(values=x.shape[:1], shape=[1], dtype=I32)


def _detections(
    boxes: Value,
    scores: Value,
    counts: Value | None,
    suppress: Callable[[Value, Value], Sequence[Value]],
    score_threshold: float,
    candidates: int | None,
    keep: int | None,
    background: int,
    by_score: bool,
) -> tuple[Value, Value, Value]:
    """Call `suppress` on the candidates of each class in each image, for the picks' positions and scores."""
    check(boxes.rank == 3 and scores.rank == 3 - (counts is not None), "the boxes and scores do not match")
    width = box_width(boxes)
    if counts is None:
        images, classes, length = scores.shape
        boxes = tensor.conform(boxes, (images, length, width), "the boxes have size {} where {} is needed")
    else:
        (images,) = counts.shape
        total, classes = scores.shape
        counts = arith.cast(counts, I64)
        boxes = tensor.conform(boxes, (*scores.shape, width), "the boxes have size {} where {} is needed")
        ends = tensor.scan(counts, axis=0, combine="add")
    listed = reshape(boxes, shape=(boxes.shape[0] * boxes.shape[1], width))

    def of_class(image: Dim, label: Dim) -> list[Value]:
        if counts is None:
            places = tensor.iota(size=length) + image * length
            own = row_of(row_of(scores, image), label)
        else:
            size, end = (tensor.to_dim(row_of(x, image)) for x in (counts, ends))
            flow.require(end <= total, "the counts add up to more than the {} boxes", total)
            places = (tensor.iota(size=size) + (end - size)) * classes + label
            own = _rows(reshape(scores, shape=[scores.size]), places)
        passing = _where_true((own > score_threshold) & arith.not_equal(arith.scalar(label, I64), background))
        best = _rows(passing, _best(_rows(own, passing), candidates))
        chosen = _rows(listed, _rows(places, best))
        picks, final = suppress(upright(chosen) if width == 4 else chosen, _rows(own, best))
        picks = _rows(places, _rows(best, picks))
        if counts is not None:
            order = tensor.argsort(picks)
            picks, final = _rows(picks, order), _rows(final, order)
        return [picks, full(arith.scalar(label, scores.dtype), shape=picks.shape), final]

    kinds: list[_RowType] = [(I64, ()), (scores.dtype, ()), (scores.dtype, ())]

    def of_image(image: Dim) -> list[Value]:
        found = _joined(classes, kinds, lambda label: of_class(image, label))
        kept = _best(found[2], keep)
        kept = kept if by_score else _ascending(kept)
        return [*(_rows(x, kept) for x in found), _length(kept)]

    picks, labels, final, totals = _joined(images, [*kinds, (I32, ())], of_image)
    columns = [*(unsqueeze(x, axes=[1]) for x in (labels, final)), _rows(listed, picks)]
    indices = arith.cast(unsqueeze(picks, axes=[1]), I32)
    return concat(*columns, axis=1), indices, tensor.conform(totals, [images])


@composite
def multiclass_nms(
    boxes: Value,
    scores: Value,
    counts: Value | None = None,
    *,
    score_threshold: float,
    overlap_threshold: float,
    candidates: int | None = None,
    keep: int | None = None,
    background: int = -1,
    inclusive: bool = False,
    decay: float = 1.0,
) -> tuple[Value, Value, Value]:
    """`non_max_suppression` of the best `candidates` of each class, of which each image may `keep` the best.

    Boxes are [images, m, 4] and scores [images, classes, m]; or, with `counts`, [m, classes, 4] and
    [m, classes]. The results are rows of (class, score, box) by class, each box's flat index, and the counts.
    A box may also be a polygon.
    """

    def suppress(boxes: Value, scores: Value) -> Sequence[Value]:
        threshold = arith.scalar(overlap_threshold, boxes.dtype)
        return non_max_suppression(boxes, scores, threshold, inclusive=inclusive, decay=decay)

    return _detections(boxes, scores, counts, suppress, score_threshold, candidates, keep, background, False)


@composite
def matrix_nms(
    boxes: Value,
    scores: Value,
    *,
    score_threshold: float,
    final_threshold: float = 0.0,
    candidates: int | None = None,
    keep: int | None = None,
    background: int = -1,
    inclusive: bool = False,
    sharpness: float | None = None,
) -> tuple[Value, Value, Value]:
    """Like `multiclass_nms`, but overlaps with better boxes lower a score, and rows come by score.

    The decay is linear in the overlap, or Gaussian with this `sharpness`.
    """

    def suppress(boxes: Value, scores: Value) -> Sequence[Value]:
        pairs = (scores.size, scores.size)
        is_better = positions(pairs, 1) < positions(pairs, 0)
        overlap = where(is_better, box_overlap(unsqueeze(boxes, axes=[1]), boxes, inclusive=inclusive), 0)
        worst = reduce(overlap, combine="max", axes=[1])
        if sharpness is None:
            decay = (1 - overlap) / (1 - worst)
        else:
            decay = arith.exp((worst * worst - overlap * overlap) * sharpness)
        final = reduce(where(is_better & (decay < 1), decay, 1), combine="min", axes=[1]) * scores
        picks = _where_true(final > final_threshold)
        return picks, _rows(final, picks)

    return _detections(boxes, scores, None, suppress, score_threshold, candidates, keep, background, True)


@composite
def generate_proposals(
    scores: Value,
    deltas: Value,
    image_sizes: Value,
    anchors: Value,
    variances: Value,
    *,
    overlap_threshold: float,
    least_side: float = 1.0,
    candidates: int | None = None,
    keep: int | None = None,
    inclusive: bool = False,
    decay: float = 1.0,
) -> tuple[Value, Value, Value]:
    """The boxes, scores and counts that a region proposal network gives for images of (height, width).

    Scores are [images, a, h, w], deltas [images, 4a, h, w], and anchors and variances [h, w, a, 4]. An image
    in which no box is large enough gets one of zeros.
    """
    check(scores.rank == deltas.rank == 4, "the scores and deltas must have rank 4")
    images, count = scores.shape[0], dims.product(scores.shape[1:])
    scores = reshape(move_axis(scores, 1, -1), shape=(images, count))
    deltas = reshape(move_axis(deltas, 1, -1), shape=(images, count, 4))
    anchors, variances = (reshape(x, shape=(count, 4)) for x in (anchors, variances))
    limits = flip(tensor.conform(image_sizes, (images, 2)), axes=[1]) - int(inclusive)

    def of_image(image: Dim) -> list[Value]:
        best = _best(row_of(scores, image), candidates)
        shift, growth = halves(_rows(row_of(deltas, image), best) * _rows(variances, best))
        limited = concat(shift, minimum(growth, _MOST_GROWTH), axis=1)
        corners = halves(decode_boxes(_rows(anchors, best), limited, inclusive=inclusive))
        low, high = (maximum(minimum(corner, row_of(limits, image)), 0) for corner in corners)
        large = _where_true(reduce(high - low + int(inclusive) >= least_side, combine="min", axes=[1]))
        boxes, own = _rows(concat(low, high, axis=1), large), _rows(row_of(scores, image), _rows(best, large))
        if overlap_threshold > 0:
            limit, most = arith.scalar(overlap_threshold, boxes.dtype), arith.scalar(keep or count, I64)
            picks, own = non_max_suppression(boxes, own, limit, None, most, inclusive=inclusive, decay=decay)
            boxes = _rows(boxes, picks)
        spare = dims.maximum(1 - own.size, 0)
        boxes = tensor.pad(boxes, low=[0, 0], high=[spare, 0])
        return [boxes, tensor.pad(own, low=[0], high=[spare]), _length(boxes)]

    boxes, kept, totals = _joined(images, [(deltas.dtype, (4,)), (scores.dtype, ()), (I32, ())], of_image)
    return boxes, unsqueeze(kept, axes=[1]), tensor.conform(totals, [images])


@composite
def distribute_proposals(
    boxes: Value, counts: Value, *, levels: int, home: int, home_side: float, inclusive: bool = False
) -> tuple[Value, ...]:
    """Send boxes to the levels of a feature pyramid: those of `home_side` to `home`, and up one per doubling.

    The results are each level's boxes, each level's counts, and where each box is among all of them.
    """
    check(boxes.rank == 2 and 0 < levels <= 64, "expected a list of boxes, and from 1 to 64 levels")
    images = tensor.conform(repeated_positions(counts), boxes.shape[:1], "the counts add up to {}, not {}")
    low, high = halves(boxes)
    area = reduce(where(high < low, 0, high - low + int(inclusive)), combine="mul", axes=[1])
    ideal = arith.floor(arith.log(arith.sqrt(area) / home_side + 1e-6) / math.log(2) + home)
    level = arith.cast(where(ideal > 0, minimum(ideal, levels - 1), 0), I64)
    masks = [arith.equal(level, k) for k in range(levels)]
    parts = [_rows(boxes, _where_true(mask)) for mask in masks]
    tallies = [arith.cast(mask, I32) for mask in masks]
    totals = [unsorted_segment_reduce(tally, images, combine="add", count=counts.size) for tally in tallies]
    places = tensor.argsort(tensor.argsort(level))
    return (*parts, *totals, arith.cast(unsqueeze(places, axes=[1]), I32))

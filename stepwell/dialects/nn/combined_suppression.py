"""Choosing the best boxes of a batch of images, over all classes."""

from __future__ import annotations

import math

from stepwell.dialects import arith, flow, tensor
from stepwell.dialects.define import check, composite
from stepwell.dialects.nn.creation import full, positions
from stepwell.dialects.nn.detection import non_max_suppression
from stepwell.dialects.nn.indexing import take
from stepwell.dialects.nn.movement import concat, pad, slice_axis, unsqueeze, unstack
from stepwell.dialects.nn.reduction import reduce, top_k
from stepwell.dialects.shapes import as_size
from stepwell.ir import Dim, Value, dims
from stepwell.ir.types import I64

__all__ = ["combined_nms"]


@composite
def combined_nms(
    boxes: Value,
    scores: Value,
    overlap_threshold: Value,
    score_threshold: Value,
    *,
    per_class: Dim,
    keep: Dim,
) -> tuple[Value, Value, Value, Value]:
    """`non_max_suppression` of each class of each image, which then gets `keep` places for its best boxes.

    Scores are [images, m, classes], and boxes [images, m, classes or 1, 4]. The results are the boxes, their
    scores and their int64 classes, with zeros in the places left over, and each image's count.
    """
    check(scores.rank == 3 and boxes.rank == 4, "expected scores of rank 3 and boxes of rank 4")
    images, count, classes = scores.shape
    boxes = tensor.broadcast_to(boxes, (images, count, classes, 4))
    width = as_size(dims.minimum(per_class, count), "the number of boxes in a class")

    # The table has `width` rows of (box, score) for each class of each image.
    def suppress(step: Value, table: Value) -> list[Value]:
        image, label = dims.delinearize(tensor.to_dim(step), (images, classes))
        own_boxes = tensor.view(boxes, shape=(count, 4), index=[image, dims.index(0), label, dims.index(1)])
        own_scores = tensor.view(scores, shape=[count], index=[image, dims.index(0), label])
        limit = arith.scalar(width, I64)
        picks, kept = non_max_suppression(own_boxes, own_scores, overlap_threshold, score_threshold, limit)
        rows = concat(take(own_boxes, picks), unsqueeze(kept, axes=[1]), axis=1)
        places = positions(rows.shape, 0) + step * width
        return [step + 1 < images * classes, step + 1, tensor.scatter(table, rows, places, axes=[None, 1])]

    first = arith.scalar(0, I64)
    empty = full(arith.scalar(-math.inf, scores.dtype), shape=(images * classes * width, 5))
    _, table = flow.while_(first < images * classes, [first, empty], suppress)
    table = tensor.reshape(table, shape=(images, classes * width, 5))
    table = pad(table, low=[0, 0, 0], high=[0, dims.maximum(keep - classes * width, 0), 0], fill=-math.inf)
    best, order = top_k(unstack(table, axis=2, count=5)[4], k=keep)
    corners = take(slice_axis(table, 2, 0, 4), order, axis=1, batch_dims=1)
    is_found = best > -math.inf
    return (
        arith.where(unsqueeze(is_found, axes=[2]), corners, 0),
        arith.where(is_found, best, 0),
        arith.where(is_found, order / width, 0),
        reduce(arith.cast(is_found, I64), combine="add", axes=[1]),
    )

"""Boxes that a detector predicts relative to anchors. A box is (x1, y1, x2, y2) along the last axis.

The corners of `inclusive` boxes are pixels inside them, so that each side is longer by 1.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from stepwell.dialects import arith, tensor
from stepwell.dialects.arith import maximum, minimum, where
from stepwell.dialects.define import check, composite
from stepwell.dialects.nn.activation import sigmoid
from stepwell.dialects.nn.creation import positions
from stepwell.dialects.nn.movement import concat, flip, move_axis, reshape, split, stack
from stepwell.dialects.nn.reduction import reduce
from stepwell.ir import Dim, Value

__all__ = ["anchor_grid", "decode_boxes", "encode_boxes", "halves", "yolo_box"]


def halves(boxes: Value) -> tuple[Value, ...]:
    """The two corners of boxes."""
    return split(boxes, axis=-1, sizes=[2, 2])


def upright(boxes: Value) -> Value:
    """The boxes, with NaN for each that is inside out, so that it overlaps nothing."""
    low, high = halves(boxes)
    return where(reduce(high < low, combine="max", axes=[-1], keep_dims=True), math.nan, boxes)


def _centres_and_sides(boxes: Value, inclusive: bool) -> tuple[Value, Value]:
    low, high = halves(boxes)
    sides = high - low + int(inclusive)
    return low + sides / 2, sides


def _cells(rows: Dim, columns: Dim, like: Value) -> Value:
    """The (x, y) of each cell of a grid."""
    return stack(*(positions((rows, columns), axis, like.dtype) for axis in (1, 0)), axis=-1)


@composite
def decode_boxes(anchors: Value, deltas: Value, *, inclusive: bool = False) -> Value:
    """Move anchors by deltas: the centre's shift in anchor sides, then the logarithm of the sides' growth."""
    centres, sides = _centres_and_sides(anchors, inclusive)
    shift, growth = halves(deltas)
    centres, reach = shift * sides + centres, arith.exp(growth) * sides / 2
    return concat(centres - reach, centres + reach - int(inclusive), axis=-1)


@composite
def encode_boxes(anchors: Value, boxes: Value, *, inclusive: bool = False) -> Value:
    """The deltas that take anchors to boxes."""
    centres, sides = _centres_and_sides(anchors, inclusive)
    low, high = halves(boxes)
    growth = arith.log(abs((high - low + int(inclusive)) / sides))
    return concat(((low + high) / 2 - centres) / sides, growth, axis=-1)


@composite
def anchor_grid(sides: Value, steps: Value, *, rows: Dim, columns: Dim, offset: float = 0.5) -> Value:
    """Boxes [rows, columns, n, 4] with each of n (width, height) around each cell, `steps` (x, y) apart."""
    centres = reshape((_cells(rows, columns, sides) + offset) * steps, shape=(rows, columns, 1, 2))
    return concat(centres - sides / 2, centres + sides / 2, axis=-1)


@composite
def yolo_box(
    x: Value,
    image_sizes: Value,
    *,
    anchors: Sequence[float],
    stride: int,
    threshold: float = 0.0,
    clip: bool = True,
    stretch: float = 1.0,
    overlap_weight: float | None = None,
) -> tuple[Value, Value]:
    """Boxes [n, m, 4] and class scores [n, m, classes] from a YOLOv3 head, for images of (height, width).

    Each of the `anchors`, a flat list of widths and heights, has channels for its box, its confidence and the
    classes. With `overlap_weight`, a predicted overlap for each anchor comes before all those. A box whose
    confidence is below `threshold` is all zeros.
    """
    check(x.rank == 4 and anchors and len(anchors) % 2 == 0, "expected features of rank 4 and pairs of sides")
    batch, channels, rows, columns = x.shape
    count = len(anchors) // 2
    extra = 0 if overlap_weight is None else count
    overlaps, x = split(x, axis=1, sizes=[extra, channels - extra])
    fields = move_axis(reshape(x, shape=(batch, count, -1, rows, columns)), 2, -1)
    shift, growth, confidence, classes = split(fields, axis=-1, sizes=[2, 2, 1, fields.shape[-1] - 5])
    confidence = sigmoid(confidence)
    if overlap_weight is not None:
        overlap = sigmoid(reshape(overlaps, shape=confidence.shape))
        confidence = arith.pow_(confidence, 1 - overlap_weight) * arith.pow_(overlap, overlap_weight)

    image = reshape(flip(arith.cast(image_sizes, x.dtype), axes=[-1]), shape=(batch, 1, 1, 1, 2))
    grid = arith.cast(tensor.from_dims(values=[columns, rows], shape=[2]), x.dtype)
    centres = (_cells(rows, columns, x) + sigmoid(shift) * stretch - (stretch - 1) / 2) * image / grid
    sides = reshape(tensor.constant(anchors, x.dtype), shape=(count, 1, 1, 2))
    reach = arith.exp(growth) * sides * image / (grid * stride) / 2
    low, high = centres - reach, centres + reach
    boxes = concat(maximum(low, 0), minimum(high, image - 1), axis=-1) if clip else concat(low, high, axis=-1)

    def listed(part: Value) -> Value:
        kept = where(confidence < threshold, 0, part)
        return reshape(kept, shape=(batch, count * rows * columns, part.shape[-1]))

    return listed(boxes), listed(confidence * sigmoid(classes))

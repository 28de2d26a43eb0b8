"""Choosing among boxes. The results have fixed sizes, and hold zeros past the boxes that were found."""

from __future__ import annotations

import math
import struct
from typing import Any

from flatbuffers import flexbuffers

from stepwell.dialects import arith, flow, nn, shapes, tensor
from stepwell.dialects.define import check
from stepwell.errors import ModelError
from stepwell.frontends.idioms import extended, two_cornered
from stepwell.frontends.stated import Stated
from stepwell.frontends.tflite.node import CONVERTERS, Node, converts
from stepwell.ir import Dim, Value, dims
from stepwell.ir.types import F32, I32, I64


@converts("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def non_max_suppression(node: Node) -> list[Value]:
    boxes, scores, limit, threshold, least = map(node.input, range(5))
    size = shapes.as_size(node.dim(2), "the number of boxes")
    sigma = node.input(5) if node.kind.endswith("V5") else None
    # LiteRT also drops a box whose overlap equals the threshold, so take the float just below it.
    overlap = threshold * (1 - 2**-24) - 2**-126
    picks, kept = nn.non_max_suppression(two_cornered(boxes), scores, overlap, least, limit, sigma)
    indices, count = extended(arith.cast(picks, I32), size), arith.scalar(picks.size, I32)
    return [indices, count] if sigma is None else [indices, extended(kept, size), count]


_REQUIRED = (
    *("max_detections", "max_classes_per_detection", "num_classes", "nms_score_threshold"),
    *("nms_iou_threshold", "y_scale", "x_scale", "h_scale", "w_scale"),
)
_DEFAULTS = {"detections_per_class": 100.0, "use_regular_nms": 0.0}


def _number(found: Any) -> float:
    return float(found.AsBool if found.IsBool else found.AsFloat)


def _options(node: Node) -> dict[str, float]:
    try:
        entries = flexbuffers.GetRoot(node.operator.custom_options.tobytes()).AsMap
        given = Stated("option", {key.AsKey: entries[key.AsKey] for key in entries.Keys})
        numbers = {name: _number(given[name]) for name in (*_REQUIRED, *_DEFAULTS) if name in given}
    except (struct.error, AssertionError):
        raise ModelError("its options are damaged") from None
    options = _DEFAULTS | numbers
    for name in _REQUIRED:
        check(name in options, f"its options lack {name}")
    CONVERTERS.require_read(node.kind, [given])
    return options


def _decoded_boxes(encodings: Value, anchors: Value, options: dict[str, float]) -> Value:
    """Corners (top, left, bottom, right), from offsets to anchors that are given by centre and size."""
    scales = tensor.constant([options[f"{side}_scale"] for side in "yxhw"], F32)
    offsets = nn.slice_(encodings, axes=[1], starts=[0], stops=[4]) / scales
    shift, growth = nn.split(offsets, axis=1, sizes=[2, 2])
    anchors = tensor.conform(anchors, (encodings.shape[0], 4), "the anchors have size {} where {} is needed")
    centre, size = nn.split(anchors, axis=1, sizes=[2, 2])
    centre, half = shift * size + centre, arith.exp(growth) * size * 0.5
    return nn.concat(centre - half, centre + half, axis=1)


def _picks(boxes: Value, scores: Value, limit: int, options: dict[str, float]) -> tuple[Value, Value]:
    eligible = arith.where(scores >= options["nms_score_threshold"], scores, -math.inf)
    overlap = arith.scalar(options["nms_iou_threshold"], F32)
    return nn.non_max_suppression(boxes, eligible, overlap, max_count=arith.scalar(limit, I64))


def _by_best_class(boxes: Value, scores: Value, options: dict[str, float]) -> tuple[Value, Value, Value, Dim]:
    """Suppress all boxes together, by their best scores. A pick has a row for each of its top classes."""
    limit, listed = int(options["max_detections"]), int(options["max_classes_per_detection"])
    picks, _ = _picks(boxes, nn.reduce(scores, combine="max", axes=[1]), limit, options)
    best, classes = nn.top_k(nn.take(scores, picks, wrap=False), k=min(listed, int(options["num_classes"])))
    chosen = tensor.spread(nn.take(boxes, picks, wrap=False), (*best.shape, 4), [0, 2])
    chosen, classes, best = (
        nn.reshape(extended(x, limit, listed), shape=(limit * listed, *x.shape[2:]))
        for x in (chosen, classes, best)
    )
    return chosen, classes, best, picks.size


def _by_each_class(boxes: Value, scores: Value, options: dict[str, float]) -> tuple[Value, Value, Value, Dim]:
    """Suppress each class's boxes apart from the others', and keep the best of all the picks."""
    limit, count = int(options["max_detections"]), scores.shape[1]
    each = min(int(options["detections_per_class"]), limit)
    by_class = nn.transpose(scores, order=(1, 0))

    def add_class(number: Value, all_picks: Value, all_scores: Value) -> list[Value]:
        picks, found = _picks(boxes, nn.row_of(by_class, tensor.to_dim(number)), each, options)
        all_picks = nn.with_row(all_picks, number, extended(picks, each))
        all_scores = nn.with_row(all_scores, number, extended(found, each, fill=-math.inf))
        return [number + 1 < count, number + 1, all_picks, all_scores]

    start = arith.scalar(0, I64)
    blanks = [nn.full(arith.scalar(0, dtype), shape=(count, each)) for dtype in (I64, F32)]
    _, picks, found = flow.while_(start < count, [start, *blanks], add_class)
    best, places = nn.top_k(nn.reshape(found, shape=[-1]), k=dims.minimum(limit, found.size))
    total = tensor.to_dim(nn.reduce(arith.cast(best > -math.inf, I64), combine="add"))
    best, places = (nn.slice_axis(x, 0, 0, total) for x in (best, places))
    chosen = nn.take(boxes, nn.take(nn.reshape(picks, shape=[-1]), places, wrap=False), wrap=False)
    size = limit * int(options["max_classes_per_detection"])
    return extended(chosen, size), extended(places / each, size), extended(best, size), total


@converts("TFLite_Detection_PostProcess")
def detection_post_process(node: Node) -> list[Value]:
    """The end of an SSD detector: its boxes, their classes, their scores, and how many there are."""
    options = _options(node)
    for name in ("max_detections", "max_classes_per_detection", "num_classes", "detections_per_class"):
        check(1 <= options[name] <= dims.MAX_SIZE, f"{name} cannot be {options[name]:g}")
    check(node.input(0).rank == node.input(1).rank == 3, "the boxes and scores must have rank 3")
    encodings, scores = (nn.squeeze(node.real(position), axes=[0]) for position in range(2))
    boxes, classes = _decoded_boxes(encodings, node.real(2), options), int(options["num_classes"])
    # A column more than there are classes is the background's.
    background = scores.shape[1] - classes
    fits = dims.all_of(background >= 0, background <= 1)
    flow.require(fits, f"there are {{}} scores for {classes} classes", scores.shape[1])
    choose = _by_each_class if options["use_regular_nms"] else _by_best_class
    *results, count = choose(boxes, nn.slice_axis(scores, 1, background, classes), options)
    return [nn.unsqueeze(arith.cast(x, F32), axes=[0]) for x in (*results, arith.scalar(count, F32))]

"""The ops of object detectors."""

from __future__ import annotations

import math
from collections.abc import Sequence

from stepwell.dialects import arith, flow, nn, tensor
from stepwell.dialects.nn.anchors import upright
from stepwell.frontends.paddle.op import PaddleOp, converts
from stepwell.ir import Value, dims
from stepwell.ir.types import I32


def _limit(op: PaddleOp, *keys: str, least: int = 0) -> int | None:
    """The most boxes to take. A number below `least` stands for all of them."""
    limit = op.integer(*keys, default=-1)
    return limit if limit >= least else None


def _counts(op: PaddleOp, position: int, boxes: Value) -> Value:
    """How many of the boxes each image has. Without that input, there is one image."""
    counts = op.optional(position, "RoisNum")
    return tensor.from_dims(values=boxes.shape[:1], shape=[1], dtype=I32) if counts is None else counts


def _regions(op: PaddleOp) -> tuple[Value, Value]:
    """The boxes, and the image that each is in."""
    boxes = op.input(1, "ROIs")
    counts = _counts(op, 2, boxes)
    message = "boxes are counted for {} images, but there are {}"
    flow.require(dims.equal(counts.size, op.x.shape[0]), message, counts.size, op.x.shape[0])
    return boxes, nn.repeated_positions(counts)


def _pooled_size(op: PaddleOp) -> list[int]:
    return [op.integer(key, default=1) for key in ("pooled_height", "pooled_width")]


@converts("roi_pool")
def roi_pool(op: PaddleOp) -> Value:
    scale = op.number("spatial_scale", default=1)
    return nn.roi_pool(op.x, *_regions(op), size=_pooled_size(op), scale=scale)


@converts("roi_align")
def roi_align(op: PaddleOp) -> Value:
    return nn.roi_align(
        op.x,
        *_regions(op),
        size=_pooled_size(op),
        scale=op.number("spatial_scale", default=1),
        samples=max(op.integer("sampling_ratio", default=-1), 0),
        aligned=op.flag("aligned"),
    )


@converts("yolo_box", results=("Boxes", "Scores"))
def yolo_box(op: PaddleOp) -> Sequence[Value]:
    return nn.yolo_box(
        op.x,
        op.input(1, "ImgSize"),
        anchors=op.numbers("anchors"),
        stride=op.integer("downsample_ratio", default=32),
        threshold=op.number("conf_thresh", default=0.01),
        clip=op.flag("clip_bbox", default=True),
        stretch=op.number("scale_x_y", default=1),
        overlap_weight=op.number("iou_aware_factor", default=0.5) if op.flag("iou_aware") else None,
    )


@converts("nms", results=("KeepBoxesIdxs",))
def nms(op: PaddleOp) -> Value:
    """The boxes are already in the order of their scores, and of equal scores the first wins."""
    boxes = upright(op.input(0, "Boxes"))
    scores = nn.full(arith.scalar(0, boxes.dtype), shape=boxes.shape[:1])
    return nn.non_max_suppression(boxes, scores, op.scalar(boxes.dtype, "threshold", "iou_threshold"))[0]


@converts("multiclass_nms", "multiclass_nms2", "multiclass_nms3", results=("Out", "Index", "NmsRoisNum"))
def multiclass_nms(op: PaddleOp) -> Sequence[Value]:
    boxes, scores = op.input(0, "BBoxes"), op.input(1, "Scores")
    return nn.multiclass_nms(
        boxes,
        scores,
        _counts(op, 2, boxes) if scores.rank == 2 else None,
        score_threshold=op.number("score_threshold"),
        overlap_threshold=op.number("nms_threshold", default=0.3),
        candidates=_limit(op, "nms_top_k"),
        keep=_limit(op, "keep_top_k"),
        background=op.integer("background_label", default=0),
        inclusive=not op.flag("normalized", default=True),
        decay=op.number("nms_eta", default=1),
    )


@converts("matrix_nms", results=("Out", "Index", "RoisNum"))
def matrix_nms(op: PaddleOp) -> Sequence[Value]:
    return nn.matrix_nms(
        op.input(0, "BBoxes"),
        op.input(1, "Scores"),
        score_threshold=op.number("score_threshold"),
        final_threshold=op.number("post_threshold", default=0),
        candidates=_limit(op, "nms_top_k"),
        keep=_limit(op, "keep_top_k"),
        background=op.integer("background_label", default=0),
        inclusive=not op.flag("normalized", default=True),
        sharpness=op.number("gaussian_sigma", default=2) if op.flag("use_gaussian") else None,
    )


@converts("generate_proposals", "generate_proposals_v2", results=("RpnRois", "RpnRoiProbs", "RpnRoisNum"))
def generate_proposals(op: PaddleOp) -> Sequence[Value]:
    slots = ("Scores", "BboxDeltas", "ImShape", "Anchors", "Variances")
    return nn.generate_proposals(
        *(op.input(position, slot) for position, slot in enumerate(slots)),
        overlap_threshold=op.number("nms_thresh"),
        least_side=max(op.number("min_size"), 1.0),
        candidates=_limit(op, "pre_nms_top_n", "pre_nms_topN", least=1),
        keep=_limit(op, "post_nms_top_n", "post_nms_topN", least=1),
        inclusive=op.flag("pixel_offset", default=True),
        decay=op.number("eta", default=1),
    )


@converts("distribute_fpn_proposals", results=("MultiFpnRois", "MultiLevelRoIsNum", "RestoreIndex"))
def distribute_fpn_proposals(op: PaddleOp) -> Sequence[Value]:
    boxes, lowest = op.input(0, "FpnRois"), op.integer("min_level")
    levels = op.integer("max_level") - lowest + 1
    *results, places = nn.distribute_proposals(
        boxes,
        _counts(op, 1, boxes),
        levels=levels,
        home=op.integer("refer_level") - lowest,
        home_side=op.number("refer_scale"),
        inclusive=op.flag("pixel_offset", default=True),
    )
    # The counts are left out of an op that was given none.
    return [*results[: len(op.results) - 1], places]


@converts("box_coder", results=("OutputBox",))
def box_coder(op: PaddleOp) -> Value:
    anchors, given = op.input(0, "PriorBox"), op.input(2, "TargetBox")
    variances, inclusive = op.optional(1, "PriorBoxVar"), not op.flag("box_normalized", default=True)
    if variances is None:
        variances = tensor.constant([op.numbers("variance", default=()) or [1] * 4], anchors.dtype)
    directions = {"encode_center_size": "encode", "decode_center_size": "decode"}
    if op.choice("code_type", directions, "encode_center_size") == "encode":
        return nn.encode_boxes(anchors, nn.unsqueeze(given, axes=[1]), inclusive=inclusive) / variances
    anchors, variances = (nn.unsqueeze(x, axes=[op.integer("axis", default=0)]) for x in (anchors, variances))
    return nn.decode_boxes(anchors, given * variances, inclusive=inclusive)


def _prior_sides(op: PaddleOp) -> list[tuple[float, float]]:
    ratios = [1.0]
    for ratio in op.numbers("aspect_ratios", default=()):
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if op.flag("flip", default=True) else [ratio]
    sides, largest = [], op.numbers("max_sizes", default=())
    for k, least in enumerate(op.numbers("min_sizes")):
        own = [(least * math.sqrt(ratio), least / math.sqrt(ratio)) for ratio in ratios]
        if largest:
            side = math.sqrt(least * largest[k])
            own.insert(1 if op.flag("min_max_aspect_ratios_order") else len(own), (side, side))
        sides += own
    return sides


@converts("prior_box", results=("Boxes", "Variances"))
def prior_box(op: PaddleOp) -> list[Value]:
    dtype = op.x.dtype
    rows, columns = op.x.shape[2:]
    height, width = op.input(1, "Image").shape[2:]
    image = arith.cast(tensor.from_dims(values=[width, height], shape=[2]), dtype)
    grid = arith.cast(tensor.from_dims(values=[columns, rows], shape=[2]), dtype)
    given = [op.number(key, default=0) for key in ("step_w", "step_h")]
    steps = tensor.constant(given, dtype) if all(given) else image / grid
    sides, offset = tensor.constant(_prior_sides(op), dtype), op.number("offset", default=0.5)
    in_pixels = nn.anchor_grid(sides, steps, rows=rows, columns=columns, offset=offset)
    boxes = in_pixels / nn.tile(image, repeats=[2])
    if op.flag("clip", default=True):
        boxes = arith.minimum(arith.maximum(boxes, 0), 1)
    return [boxes, tensor.broadcast_to(tensor.constant(op.numbers("variances"), dtype), boxes.shape)]

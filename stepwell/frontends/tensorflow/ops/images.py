"""Resizing images, and the ops of object detectors."""

from __future__ import annotations

from stepwell.dialects import arith, nn
from stepwell.frontends.tensorflow.translation import TfOp, converts
from stepwell.ir import Value, dims
from stepwell.ir.types import F32, I32


def _coordinates(op: TfOp, centred: str) -> str:
    if op.attr("half_pixel_centers", False):
        return centred
    return "align_corners" if op.attr("align_corners", False) else "asymmetric"


@converts("ResizeNearestNeighbor")
def resize_nearest(op: TfOp) -> Value:
    coordinates = _coordinates(op, "tf_half_pixel_for_nn")
    rounding = "round_prefer_ceil" if coordinates == "align_corners" else "floor"
    return nn.resize(op.input(0), axes=(1, 2), sizes=op.dims(1), coordinates=coordinates, rounding=rounding)


@converts("ResizeBilinear")
def resize_bilinear(op: TfOp) -> Value:
    x, coordinates = arith.cast(op.input(0), F32), _coordinates(op, "half_pixel")
    return nn.resize(x, axes=(1, 2), sizes=op.dims(1), mode="linear", coordinates=coordinates)


@converts("ResizeBicubic")
def resize_bicubic(op: TfOp) -> Value:
    coordinates = _coordinates(op, "half_pixel")
    return nn.resize(
        arith.cast(op.input(0), F32),
        axes=(1, 2),
        sizes=op.dims(1),
        mode="cubic",
        coordinates=coordinates,
        cubic_coefficient=-0.5 if coordinates == "half_pixel" else -0.75,
        exclude_outside=coordinates == "half_pixel",
    )


@converts("CropAndResize")
def crop_and_resize(op: TfOp) -> Value:
    return nn.crop_and_resize(
        arith.cast(op.input(0), F32),
        op.input(1),
        op.input(2),
        size=op.dims(3),
        mode="nearest" if op.attr("method", "bilinear") == "nearest" else "linear",
        fill=op.attr("extrapolation_value", 0.0),
    )


@converts("NonMaxSuppression", *(f"NonMaxSuppressionV{version}" for version in range(2, 6)))
def non_max_suppression(op: TfOp) -> list[Value]:
    """Each version adds an input or a result: the overlap, the least score, the count, and soft decay."""
    boxes, scores, limit, *thresholds = op.inputs
    overlap, least, sigma = [*thresholds, None, None, None][:3]
    overlap = arith.scalar(op.attr("iou_threshold", 0.5), F32) if overlap is None else overlap
    if sigma is not None:
        # Soft suppression ignores the threshold: no overlap exceeds 1.
        overlap = arith.where(sigma > 0, 1, overlap)
    picks, kept = nn.non_max_suppression(boxes, scores, overlap, least, limit, sigma)
    results = [arith.cast(picks, I32), kept][: 1 if sigma is None else 2]
    if op.attr("pad_to_max_output_size", False):
        results = [nn.pad(vector, low=[0], high=[op.dim(2) - picks.size]) for vector in results]
    return [*results, arith.scalar(picks.size, I32)]


@converts("CombinedNonMaxSuppression")
def combined_non_max_suppression(op: TfOp) -> list[Value]:
    boxes, scores, _, _, overlap, least = op.inputs
    per_class, keep = op.dim(2), op.dim(3)
    keep = dims.minimum(keep, per_class * scores.shape[-1]) if op.attr("pad_per_class", False) else keep
    corners, best, classes, counts = nn.combined_nms(
        boxes, scores, overlap, least, per_class=per_class, keep=keep
    )
    corners = arith.minimum(arith.maximum(corners, 0), 1) if op.attr("clip_boxes", True) else corners
    return [corners, best, arith.cast(classes, F32), arith.cast(counts, I32)]

"""Choosing among an object detector's boxes."""

from __future__ import annotations

from stepwell.dialects import arith, nn
from stepwell.frontends import idioms
from stepwell.frontends.tensorflow.translation import TfOp, converts
from stepwell.ir import Value, dims
from stepwell.ir.types import F32, I32


@converts("NonMaxSuppression", *(f"NonMaxSuppressionV{version}" for version in range(2, 6)))
def non_max_suppression(op: TfOp) -> list[Value]:
    """Each version adds an input or a result: the overlap, the least score, the count, and soft decay."""
    boxes, scores, limit, *thresholds = op.inputs
    boxes = idioms.two_cornered(boxes)
    overlap, least, sigma = [*thresholds, None, None, None][:3]
    overlap = arith.scalar(op.attr("iou_threshold", 0.5), F32) if overlap is None else overlap
    if sigma is not None:
        # Soft suppression ignores the threshold: no overlap exceeds 1.
        overlap = arith.where(sigma > 0, 1, overlap)
    picks, kept = nn.non_max_suppression(boxes, scores, overlap, least, limit, sigma)
    results = [arith.cast(picks, I32), kept][: 1 if sigma is None else 2]
    if op.attr("pad_to_max_output_size", False):
        results = [idioms.extended(vector, op.dim(2)) for vector in results]
    return [*results, arith.scalar(picks.size, I32)]


@converts("CombinedNonMaxSuppression")
def combined_non_max_suppression(op: TfOp) -> list[Value]:
    boxes, scores, _, _, overlap, least = op.inputs
    per_class, keep = op.dim(2), op.dim(3)
    keep = dims.minimum(keep, per_class * scores.shape[-1]) if op.attr("pad_per_class", False) else keep
    found = nn.combined_nms(boxes, scores, overlap, least, per_class=per_class, keep=keep)
    corners, best, classes, counts = found
    corners = arith.minimum(arith.maximum(corners, 0), 1) if op.attr("clip_boxes", True) else corners
    return [corners, best, arith.cast(classes, F32), arith.cast(counts, I32)]

"""Resampling and object detection."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from stepwell.dialects import arith, flow, nn, shapes, tensor
from stepwell.dialects.define import check, normalize_axis
from stepwell.frontends.onnx.node import Node, converts
from stepwell.ir import Dim, Value, dims
from stepwell.ir.types import F32, I64

_MODES = {
    "nearest": "nearest",
    "linear": "linear",
    "bilinear": "linear",
    "cubic": "cubic",
    "bicubic": "cubic",
}


def _unless_empty(x: Value | None) -> Value | None:
    """Opset 11 has no way to leave an input of Resize out but to make it empty."""
    return None if x is None or x.size == 0 else x


def _upsample(node: Node) -> Value:
    x = node.x
    scales = tensor.constant(node["scales"], F32) if node.opset < 9 else node.input(1)
    return nn.resize(
        x,
        scales,
        axes=range(x.rank),
        sizes=nn.scaled_sizes(x.shape, scales),
        mode=node.choice("mode", _MODES),
        coordinates="asymmetric",
        rounding="ceil_if_shrinking",
        divide_by_scale=True,
    )


@converts("Resize", "Upsample")
def resize(node: Node) -> Value:
    if node.kind == "Upsample" or node.opset < 11:
        return _upsample(node)
    x = node.x
    region, scales, target = (_unless_empty(node.optional(position)) for position in (1, 2, 3))
    axes = [normalize_axis(axis, x.rank) for axis in node.get("axes") or range(x.rank)]
    old = [x.shape[axis] for axis in axes]
    if target is not None:
        sizes, scales = _fitted_sizes(node, old, shapes.dims_of(target))
    else:
        scales = node.input(2)
        sizes = nn.scaled_sizes(old, scales)
    return nn.resize(
        x,
        scales,
        region,
        axes=axes,
        sizes=sizes,
        mode=node.choice("mode", _MODES),
        coordinates=node["coordinate_transformation_mode"],
        rounding=node["nearest_mode"],
        divide_by_scale=True,
        cubic_coefficient=node["cubic_coeff_a"],
        exclude_outside=node.flag("exclude_outside"),
        antialias=node.flag("antialias"),
        fill=node["extrapolation_value"],
    )


def _fitted_sizes(node: Node, old: Sequence[Dim], new: list[Dim]) -> tuple[list[Dim], Value | None]:
    """The result's sizes, and the scales if the policy on aspect ratios makes them differ from new / old."""
    check(len(new) == len(old), f"there are {len(new)} sizes for {len(old)} axes")
    policies = {"stretch": None, "not_larger": arith.minimum, "not_smaller": arith.maximum}
    if (pick := node.choice("keep_aspect_ratio_policy", policies, "stretch")) is None:
        return new, None
    scale = functools.reduce(pick, (arith.scalar(b, F32) / a for a, b in zip(old, new, strict=True)))
    return [shapes.dim_of(scale * size + 0.5) for size in old], nn.full(scale, shape=[len(old)])


@converts("GridSample")
def grid_sample(node: Node) -> Value:
    return nn.grid_sample(
        *node.operands,
        mode=node.choice("mode", _MODES),
        padding=node["padding_mode"],
        align_corners=node.flag("align_corners"),
    )


@converts("AffineGrid")
def affine_grid(node: Node) -> Value:
    size = shapes.dims_of(node.input(1))[2:]
    return nn.affine_grid(node.x, size=size, align_corners=node.flag("align_corners"))


@converts("RoiAlign")
def roi_align(node: Node) -> Value:
    alignments = {"half_pixel": True, "output_half_pixel": False}
    return nn.roi_align(
        *node.operands,
        size=[node["output_height"], node["output_width"]],
        scale=node["spatial_scale"],
        samples=node["sampling_ratio"],
        aligned=node.choice("coordinate_transformation_mode", alignments, "output_half_pixel"),
        combine=node.choice("mode", {"avg": "mean", "max": "max"}),
    )


@converts("MaxRoiPool")
def max_roi_pool(node: Node) -> Value:
    images, boxes = nn.split(node.input(1), axis=1, sizes=[1, 4])
    images = arith.cast(nn.squeeze(images, axes=[1]), I64)
    return nn.roi_pool(node.x, boxes, images, size=node["pooled_shape"], scale=node["spatial_scale"])


@converts("NonMaxSuppression")
def non_max_suppression(node: Node) -> Value:
    boxes, scores = node.input(0), node.input(1)
    check(boxes.rank == scores.rank == 3, "the boxes and the scores must have rank 3")
    images, classes, count = scores.shape
    boxes = tensor.conform(boxes, [images, count, 4], "the boxes have size {} where {} is needed")
    if node.flag("center_point_box"):
        centres, sides = nn.split(boxes, axis=2, sizes=[2, 2])
        boxes = nn.concat(centres - sides / 2, centres + sides / 2, axis=2)
    most, overlap, least = map(node.optional_scalar, (2, 3, 4))
    start = arith.scalar(0, I64)
    most = start if most is None else most

    # The picks are listed by their offsets in the scores, and written in place.
    def add_picks(pair: Value, total: Value, found: Value) -> Sequence[Value]:
        image, label = pair / classes, arith.rem(pair, classes)
        picks, _ = nn.non_max_suppression(
            nn.row_of(boxes, tensor.to_dim(image)),
            nn.row_of(nn.row_of(scores, tensor.to_dim(image)), tensor.to_dim(label)),
            arith.scalar(0, boxes.dtype) if overlap is None else overlap,
            least,
            most,
        )
        found = tensor.scatter(found, pair * count + picks, total + tensor.iota(size=picks.size), axes=[None])
        return [pair + 1 < images * classes, pair + 1, total + picks.size, found]

    room = nn.full(start, shape=[images * classes * dims.clamp(shapes.dim_of(most), 0, count)])
    _, total, found = flow.while_(start < images * classes, [start, start, room], add_picks)
    offsets = nn.slice_axis(found, 0, 0, tensor.to_dim(total))
    pairs = offsets / count
    return nn.stack(pairs / classes, arith.rem(pairs, classes), arith.rem(offsets, count), axis=1)

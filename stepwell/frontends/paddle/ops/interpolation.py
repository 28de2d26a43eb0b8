"""Resizing images."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from stepwell.dialects import arith, nn, tensor
from stepwell.dialects.shapes import as_size, dim_of
from stepwell.errors import UnsupportedError
from stepwell.frontends import idioms
from stepwell.frontends.paddle.op import PaddleOp, converts
from stepwell.ir import Dim, Value, dims
from stepwell.ir.types import F32, F64, I64, is_float

_MODES = {
    "nearest": "nearest",
    "linear": "linear",
    "bilinear": "linear",
    "trilinear": "linear",
    "bicubic": "cubic",
}


def _scales(op: PaddleOp) -> Value | None:
    """The scale of each spatial axis, if the op has them. Paddle 3.3 writes float64, and others float32."""
    if (given := op.optional(3, "Scale")) is not None:
        scales = arith.cast(idioms.flattened(given), F32)
    else:
        factors = op.numbers("scale", default=())
        if min(factors, default=0) <= 0:
            return None
        scales = tensor.constant(factors, F32 if np.array(factors, F32).tolist() == factors else F64)
    return tensor.broadcast_to(scales, [len(op.spatial_axes)])


def _target(op: PaddleOp) -> tuple[Sequence[Dim], Value | None]:
    """The sizes to resample to, and the scales if they decide where the samples lie."""
    old, scales = op.spatial_sizes, _scales(op)
    if sizes := op.sizes(2, "SizeTensor", 1, "OutSize", default=()):
        return sizes, None
    if scales is None:
        return [op.size(key) for key in ("out_d", "out_h", "out_w")[-len(old) :]], None
    if scales.dtype == F64:
        sizes = [dim_of(nn.row_of(scales, k) * size) for k, size in enumerate(old)]
    else:
        sizes = nn.scaled_sizes(old, scales)
    if op.is_first_version:
        return sizes, None
    # Paddle copies an image whose size stays the same, as it may with scales a little above 1.
    if not op.names(3, "Scale") and not any(1 < factor < 2 for factor in op.numbers("scale")):
        return sizes, scales
    is_copy = dims.all_of(*map(dims.equal, old, sizes))
    return sizes, arith.where(arith.scalar(dims.select(is_copy, 1, 0), I64) > 0, 1, scales)


def _coordinates(op: PaddleOp, mode: str) -> str:
    if op.flag("align_corners", default=True):
        return "align_corners"
    if mode == "nearest" or (mode == "linear" and op.integer("align_mode", default=1) == 1):
        return "asymmetric"
    # An axis of one sample has it at pixel 0, but Paddle 3 has mended that for one and three axes.
    has_lone_sample_at_zero = mode == "linear" and (op.is_legacy or op.x.rank == 4)
    return "pytorch_half_pixel" if has_lone_sample_at_zero else "half_pixel"


def _with_lone_samples_at_edge(old: Sequence[Dim], new: Sequence[Dim], scales: Value | None) -> Value | None:
    """Scales with which an axis of one sample has it at the image's edge, as bicubic resizing does."""
    if all(dims.proven(size > 1) for size in new):
        return scales
    before, after = (arith.cast(tensor.from_dims(values=s, shape=[len(s)]), F32) for s in (old, new))
    return arith.where(after > 1, after / before if scales is None else scales, math.inf)


def _nearest(op: PaddleOp, sizes: Sequence[Dim], scales: Value) -> Value:
    """Paddle inverts float64 scales before it narrows them, which can move a sample to another pixel."""
    x, steps = op.x, arith.cast(1 / scales, F32)
    for k, (axis, size) in enumerate(zip(op.spatial_axes, sizes, strict=True)):
        places = nn.positions([as_size(size)], 0, F32) * nn.row_of(steps, k)
        x = nn.take(x, arith.cast(places, I64), axis=axis)
    return x


@converts(*(f"{name}_interp{version}" for name in _MODES for version in ("", "_v2")))
def interpolate(op: PaddleOp) -> Value:
    mode = _MODES[op.kind.partition("_")[0]]
    coordinates = _coordinates(op, mode)
    sizes, scales = _target(op)
    if mode == "nearest" and coordinates == "asymmetric" and scales is not None and scales.dtype == F64:
        return _nearest(op, sizes, scales)
    if mode == "cubic" and coordinates == "half_pixel":
        scales = _with_lone_samples_at_edge(op.spatial_sizes, sizes, scales)
    # Interpolated integers are truncated.
    x = op.x if mode == "nearest" or is_float(op.x.dtype) else arith.cast(op.x, F32)
    rounding = "round_prefer_ceil" if coordinates == "align_corners" else "floor"
    resized = nn.resize(
        x, scales, axes=op.spatial_axes, sizes=sizes, mode=mode, coordinates=coordinates, rounding=rounding
    )
    return arith.cast(resized, op.x.dtype)


@converts("interp_antialias")
def interpolate_antialiased(op: PaddleOp) -> Value:
    if op.flag("align_corners"):
        raise UnsupportedError("antialiasing with aligned corners is not supported")
    sizes, scales = _target(op)
    return nn.resize(
        op.x,
        scales,
        axes=op.spatial_axes,
        sizes=sizes,
        mode=op.choice("interp_method", {"bilinear": "linear", "bicubic": "cubic"}),
        cubic_coefficient=-0.5,
        exclude_outside=True,
        antialias=True,
    )

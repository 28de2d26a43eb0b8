"""Resampling and shuffling images."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import arith, nn, tensor
from stepwell.dialects.define import replaced
from stepwell.dialects.shapes import static_dims
from stepwell.frontends import idioms
from stepwell.frontends.paddle.op import PaddleOp, converts
from stepwell.frontends.paddle.ops.convolution import spatial_sizes
from stepwell.ir import Dim, Value
from stepwell.ir.types import F32

_INTERPOLATIONS = {
    "nearest": "nearest",
    "linear": "linear",
    "bilinear": "linear",
    "trilinear": "linear",
    "bicubic": "cubic",
}


def _target(op: PaddleOp) -> tuple[Sequence[Dim], Value | None]:
    """The sizes to resample to, and the scales if they decide the sizes."""
    old = spatial_sizes(op)
    if sizes := op.sizes(2, "SizeTensor", 1, "OutSize", default=()):
        return sizes, None
    scales = op.optional(3, "Scale")
    if scales is None:
        factors = op.numbers("scale", default=())
        if min(factors, default=0) <= 0:
            return [op.size(key) for key in ("out_d", "out_h", "out_w")[-len(old) :]], None
        scales = tensor.constant(factors, F32)
    scales = tensor.broadcast_to(arith.cast(idioms.flattened(scales), F32), [len(old)])
    # The first version of each legacy op finds positions from the sizes alone.
    return nn.scaled_sizes(old, scales), None if op.is_legacy and not op.kind.endswith("_v2") else scales


@converts(*(f"{name}_interp{version}" for name in _INTERPOLATIONS for version in ("", "_v2")))
def interpolate(op: PaddleOp) -> Value:
    mode, (sizes, scales) = _INTERPOLATIONS[op.kind.partition("_")[0]], _target(op)
    if op.flag("align_corners", default=True):
        coordinates = "align_corners"
    elif mode == "nearest" or (mode == "linear" and op.integer("align_mode", default=1) == 1):
        coordinates = "asymmetric"
    else:
        coordinates = "pytorch_half_pixel"
    first = 1 if op.channels_last else 2
    return nn.resize(
        op.x,
        scales,
        axes=range(first, first + op.x.rank - 2),
        sizes=sizes,
        mode=mode,
        coordinates=coordinates,
        rounding="round_prefer_ceil" if coordinates == "align_corners" else "floor",
    )


@converts("grid_sample", "grid_sampler")
def grid_sample(op: PaddleOp) -> Value:
    return nn.grid_sample(
        op.x,
        op.input(1, "Grid"),
        mode=op.choice("mode", {"bilinear": "linear", "nearest": "nearest"}, "bilinear"),
        padding=op.text("padding_mode", default="zeros"),
        align_corners=op.flag("align_corners", default=True),
    )


@converts("affine_grid")
def affine_grid(op: PaddleOp) -> Value:
    size = op.sizes(1, "OutputShape", "output_shape")[2:]
    return nn.affine_grid(
        op.input(0, "Theta"), size=size, align_corners=op.flag("align_corners", default=True)
    )


@converts("pixel_shuffle")
def pixel_shuffle(op: PaddleOp) -> Value:
    block = op.integer("upscale_factor", default=1)
    return nn.depth_to_space(op.x, block=block, channels_last=op.channels_last, channel_major=True)


@converts("pixel_unshuffle")
def pixel_unshuffle(op: PaddleOp) -> Value:
    block = op.integer("downscale_factor", default=1)
    return nn.space_to_depth(op.x, block=block, channels_last=op.channels_last, channel_major=True)


@converts("channel_shuffle", "shuffle_channel")
def channel_shuffle(op: PaddleOp) -> Value:
    x = op.x
    axis = x.rank - 1 if op.channels_last else 1
    grouped = nn.reshape(x, shape=replaced(x.shape, axis, op.integer("groups", "group"), -1))
    return nn.reshape(nn.move_axis(grouped, axis, axis + 1), shape=x.shape)


@converts("temporal_shift")
def temporal_shift(op: PaddleOp) -> Value:
    x, frames, share = op.x, op.integer("seg_num"), op.number("shift_ratio", default=0.25)
    clips, axis = nn.reshape(x, shape=(-1, frames, *x.shape[1:])), x.rank if op.channels_last else 2
    (channels,) = static_dims([clips.shape[axis]], "the number of channels")
    first, second = int(channels * share), int(channels * 2 * share)
    parts = nn.split(clips, axis=axis, sizes=[first, second - first, channels - second])
    zeros = [0] * clips.rank
    shifted = [
        nn.pad(part, low=replaced(zeros, 1, delay), high=replaced(zeros, 1, -delay))
        for part, delay in zip(parts, (1, -1, 0), strict=True)
    ]
    return nn.reshape(nn.concat(*shifted, axis=axis), shape=x.shape)

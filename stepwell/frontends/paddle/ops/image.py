"""Sampling and shuffling images."""

from __future__ import annotations

from stepwell.dialects import arith, nn, tensor
from stepwell.dialects.define import replaced
from stepwell.dialects.shapes import static_dims
from stepwell.frontends.paddle.op import PaddleOp, converts
from stepwell.frontends.paddle.ops.elementwise import round_half_away
from stepwell.ir import Shape, Value


@converts("grid_sample", "grid_sampler")
def grid_sample(op: PaddleOp) -> Value:
    x, grid = op.x, op.input(1, "Grid")
    mode = op.choice("mode", {"bilinear": "linear", "nearest": "nearest"}, "bilinear")
    padding = op.text("padding_mode", default="zeros")
    align_corners = op.flag("align_corners", default=True)
    if mode == "nearest" and padding == "reflection":
        # Reflecting before rounding, rather than after, decides the ties.
        grid, padding = _reflected(grid), "border"
    if mode == "nearest" and op.is_legacy:
        grid = _snapped(grid, x.shape[2:], align_corners)
    return nn.grid_sample(x, grid, mode=mode, padding=padding, align_corners=align_corners)


def _reflected(grid: Value) -> Value:
    folded = 1 - abs(nn.floor_mod(grid + 1, arith.scalar(4, grid.dtype)) - 2)
    return arith.where(abs(grid) <= 1, grid, folded)


def _snapped(grid: Value, sizes: Shape, align_corners: bool) -> Value:
    """Each point moved to its nearest pixel. Paddle 2 breaks ties away from pixel 0, rather than to even."""
    spans = [size - 1 if align_corners else size for size in reversed(sizes)]
    pitch = arith.cast(tensor.from_dims(values=spans, shape=[len(spans)]), grid.dtype) / 2
    offset = 0 if align_corners else 0.5
    pixels = round_half_away((grid + 1) * pitch - offset)
    return (pixels + offset) / arith.maximum(pitch, 0.5) - 1


@converts("affine_grid")
def affine_grid(op: PaddleOp) -> Value:
    theta, size = op.input(0, "Theta"), op.sizes(1, "OutputShape", "output_shape")[2:]
    return nn.affine_grid(theta, size=size, align_corners=op.flag("align_corners", default=True))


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
    clips = nn.reshape(x, shape=(-1, frames, *x.shape[1:]))
    axis = x.rank if op.channels_last else 2
    (channels,) = static_dims([clips.shape[axis]], "the number of channels")
    first, second = int(channels * share), int(channels * 2 * share)
    parts = nn.split(clips, axis=axis, sizes=[first, second - first, channels - second])
    zeros = [0] * clips.rank
    shifted = [
        nn.pad(part, low=replaced(zeros, 1, delay), high=replaced(zeros, 1, -delay))
        for part, delay in zip(parts, (1, -1, 0), strict=True)
    ]
    return nn.reshape(nn.concat(*shifted, axis=axis), shape=x.shape)

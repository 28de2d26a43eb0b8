"""Convolutions."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import nn
from stepwell.dialects.define import check
from stepwell.dialects.nn.windows import Padding, explicit_padding, per_axis, sliding_windows, spans
from stepwell.frontends.paddle.op import PaddleOp, converts
from stepwell.frontends.paddle.windows import Sweep, padding, sweeps_of
from stepwell.ir import Dim, Value


def _strides_and_dilations(op: PaddleOp) -> tuple[Sequence[int], Sequence[int]]:
    ones = [1] * (op.x.rank - 2)
    # Paddle ignores the dilations of an op with SAME padding.
    dilations = ones if padding(op) == "same_upper" else op.integers("dilations", default=ones)
    return op.integers("strides", default=ones), dilations


def _with_overhang(sweeps: Sequence[Sweep]) -> list[tuple[Dim, Dim]]:
    """The padding, with zeros for whatever a window reads beyond it."""
    return [(s.before, s.after + s.overhang()) for s in sweeps]


def _patch_sides(op: PaddleOp) -> Padding:
    """`fold` and `unfold` list their padding as top, left, bottom, right."""
    amounts = op.integers("paddings")
    return list(zip(amounts[:2], amounts[2:], strict=True))


converts("conv2d", "conv3d", "depthwise_conv2d")(lambda op: conv(op, op.optional("Bias")))


def conv(op: PaddleOp, bias: Value | None) -> Value:
    strides, dilations = _strides_and_dilations(op)
    weights, sides = op.input(1, "Filter"), padding(op)
    if sides != "same_upper":
        sides = _with_overhang(sweeps_of(op, spans(weights.shape[2:], dilations)))
    return nn.conv(
        op.x,
        weights,
        bias,
        strides=strides,
        dilations=dilations,
        padding=sides,
        groups=op.integer("groups", default=1),
        channels_last=op.channels_last,
    )


@converts("conv2d_transpose", "conv3d_transpose", "depthwise_conv2d_transpose", "conv2d_transpose_bias")
def conv_transpose(op: PaddleOp) -> Value:
    weights, sizes = op.input(1, "Filter"), op.spatial_sizes
    strides, dilations = _strides_and_dilations(op)
    extents = spans(weights.shape[2:], dilations)
    crop = explicit_padding(padding(op), sizes, extents, strides)
    has_bias = op.kind.endswith("_bias")
    wanted = op.sizes(2 + has_bias, "output_size", default=())
    extra = op.integers("output_padding", default=()) or [0] * len(sizes)
    for axis, (before, after) in enumerate(crop):
        uncropped = (sizes[axis] - 1) * strides[axis] + extents[axis]
        after = uncropped - before - wanted[axis] if wanted else after - extra[axis]
        crop[axis] = before, after
    return nn.conv_transpose(
        op.x,
        weights,
        op.optional(2, "Bias") if has_bias else op.optional("Bias"),
        strides=strides,
        dilations=dilations,
        crop=crop,
        groups=op.integer("groups", default=1),
        channels_last=op.channels_last,
    )


@converts("deformable_conv", "deformable_conv_v1")
def deformable_conv(op: PaddleOp) -> Value:
    strides, dilations = _strides_and_dilations(op)
    return nn.deformable_conv(
        op.x,
        op.input(2, "Filter"),
        op.input(1, "Offset"),
        None,
        op.optional(3, "Mask"),
        strides=strides,
        dilations=dilations,
        padding=padding(op),
        groups=op.integer("groups", default=1),
        offset_groups=op.integer("deformable_groups", default=1),
    )


@converts("unfold")
def unfold(op: PaddleOp) -> Value:
    x, kernel = op.x, op.integers("kernel_sizes")
    check(x.rank == 4 and len(kernel) == 2, "it needs images of rank 4 and a window of two axes")
    strides, dilations = (per_axis(values, 2, "steps") for values in _strides_and_dilations(op))
    sides = _with_overhang(sweeps_of(op, spans(kernel, dilations), _patch_sides(op)))
    windows = sliding_windows(nn.move_axis(x, 1, -1), kernel, strides, dilations, sides)
    batch, rows, columns, height, width, channels = windows.shape
    patches = nn.transpose(windows, order=[0, 5, 3, 4, 1, 2])
    return nn.reshape(patches, shape=[batch, channels * height * width, rows * columns])


@converts("fold")
def fold(op: PaddleOp) -> Value:
    return nn.fold_windows(
        op.x,
        size=op.sizes("output_sizes"),
        kernel=op.sizes("kernel_sizes"),
        strides=op.integers("strides"),
        dilations=op.integers("dilations"),
        padding=_patch_sides(op),
    )

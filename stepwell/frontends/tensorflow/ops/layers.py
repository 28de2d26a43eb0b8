"""Convolutions, pooling and normalisation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from stepwell.dialects import arith, flow, nn, shapes
from stepwell.dialects.define import check
from stepwell.dialects.nn.windows import Padding, explicit_padding, per_axis, sliding_windows, spans
from stepwell.errors import UnsupportedError, quoted
from stepwell.frontends.tensorflow.translation import TfOp, converts
from stepwell.ir import Dim, Value, dims
from stepwell.ir.types import float_info, is_float, value_range

T = TypeVar("T")


@converts("BiasAdd", "BiasAddV1")
def bias_add(op: TfOp) -> Value:
    x = op.input(0)
    return x + nn.along_axis(op.input(1), x, -1 if op.channels_last else 1)


def _spatial(op: TfOp, values: Sequence[T]) -> Sequence[T]:
    """The entries of a list with one for each axis, without those for the batch and the channels."""
    return values[1:-1] if op.channels_last else values[2:]


def _steps(op: TfOp, values: Sequence[int], what: str) -> Sequence[int] | None:
    if values and (values[0], values[-1 if op.channels_last else 1]) != (1, 1):
        raise UnsupportedError(f"{what} across the batch or the channels are not supported: {list(values)}")
    return _spatial(op, values) or None


def _strides(op: TfOp) -> Sequence[int] | None:
    return _steps(op, op.attr("strides"), "strides")


def _dilations(op: TfOp) -> Sequence[int] | None:
    return _steps(op, op.attr("dilations", []), "dilations")


def _padding(op: TfOp) -> Padding:
    name = op.attr("padding")
    check(name in ("VALID", "SAME", "EXPLICIT"), f"there is no padding {quoted(name)}")
    if name != "EXPLICIT":
        return "valid" if name == "VALID" else "same_upper"
    amounts = op.attr("explicit_paddings")
    return _spatial(op, list(zip(amounts[::2], amounts[1::2], strict=True)))


def _channels_first(weights: Value) -> Value:
    """Weights [*kernel, inputs, outputs] as [outputs, inputs, *kernel]."""
    return nn.transpose(weights, order=(-1, -2, *range(weights.rank - 2)))


def _groups(channels: Dim, weights: Value) -> int:
    """TensorFlow tells the groups from the sizes. Channels that are not fixed are taken as one group."""
    inputs = weights.shape[-2]
    return max(channels // inputs, 1) if isinstance(channels, int) and isinstance(inputs, int) else 1


def _conv(op: TfOp, weights: Value, groups: int) -> Value:
    return nn.conv(
        op.input(0),
        _channels_first(weights),
        strides=_strides(op),
        dilations=_dilations(op),
        padding=_padding(op),
        groups=groups,
        channels_last=op.channels_last,
    )


@converts("Conv", "Conv2D", "Conv3D")
def conv(op: TfOp) -> Value:
    x, weights = op.inputs
    if op.attr("batch_dims", 1) != 1:
        raise UnsupportedError("its batch_dims must be 1")
    stated = op.attr("groups", 1)
    return _conv(
        op, weights, stated if stated > 1 else _groups(x.shape[-1 if op.channels_last else 1], weights)
    )


@converts("DepthwiseConv2dNative")
def depthwise_conv(op: TfOp) -> Value:
    *kernel, channels, multiplier = op.input(1).shape
    weights = nn.reshape(op.input(1), shape=(*kernel, 1, channels * multiplier))
    return _conv(op, weights, *shapes.static_dims([channels], "the number of channels"))


@converts("Conv2DBackpropInput", "Conv3DBackpropInputV2")
def conv_transpose(op: TfOp) -> Value:
    """The gradient of a convolution whose input had the shape in the first operand."""
    shape, weights, x = op.dims(0), op.input(1), op.input(2)
    rank, is_whole = x.rank - 2, len(shape) == x.rank
    sizes = [shapes.as_size(size) for size in (_spatial(op, shape) if is_whole else shape)]
    strides, dilations = per_axis(_strides(op), rank, "strides"), per_axis(_dilations(op), rank, "dilations")
    extents = spans(weights.shape[:-2], dilations)
    amounts = explicit_padding(_padding(op), sizes, extents, strides)
    axes = zip(sizes, _spatial(op, x.shape), extents, strides, amounts, strict=True)
    crop = []
    for size, count, extent, stride, (before, after) in axes:
        fits = dims.equal((before + size + after - extent) // stride + 1, count)
        flow.require(fits, "an axis of {} cannot grow to {} with this stride and padding", count, size)
        crop.append((before, (count - 1) * stride + extent - before - size))
    return nn.conv_transpose(
        x,
        _channels_first(weights),
        strides=strides,
        dilations=dilations,
        crop=crop,
        groups=_groups(shape[-1 if op.channels_last else 1], weights) if is_whole else 1,
        channels_last=op.channels_last,
    )


@converts("MaxPool", "MaxPoolV2", "MaxPool3D", "AvgPool", "AvgPool3D")
def pool(op: TfOp) -> Value:
    if op.kind == "MaxPoolV2":
        kernel, strides = op.ints(1, "the window"), op.ints(2, "the strides")
    else:
        kernel, strides = op.attr("ksize"), op.attr("strides")
    if op.kind.startswith("Max") and op.channels_last and kernel == strides == [1, 1, 1, kernel[-1]]:
        *pixels, channels = op.input(0).shape
        groups = nn.reshape(op.input(0), shape=(*pixels, channels // kernel[-1], kernel[-1]))
        return nn.reduce(groups, combine="max", axes=[-1])
    pooled = nn.pool(
        op.input(0),
        combine="max" if op.kind.startswith("Max") else "mean",
        kernel=_steps(op, kernel, "windows") or (),
        strides=_steps(op, strides, "strides"),
        padding=_padding(op),
        channels_last=op.channels_last,
    )
    # TensorFlow starts a maximum from the least finite float, so a window that is all masked stays finite.
    is_floored = op.kind.startswith("Max") and is_float(pooled.dtype)
    return arith.maximum(pooled, float(float_info(pooled.dtype).min)) if is_floored else pooled


@converts("MaxPoolWithArgmax")
def max_pool_with_argmax(op: TfOp) -> list[Value]:
    """A position is an offset into one image, channels included, or else into the whole batch."""
    x, kernel = op.input(0), _steps(op, op.attr("ksize"), "windows") or ()
    found = nn.max_pool_with_indices(
        nn.move_axis(x, -1, 1), kernel=kernel, strides=_strides(op), padding=_padding(op)
    )
    largest, pixels = (nn.move_axis(result, 1, -1) for result in found)
    offsets = pixels * x.shape[-1] + nn.positions(pixels.shape, -1)
    if op.attr("include_batch_in_index", False):
        offsets = offsets + nn.positions(pixels.shape, 0) * dims.product(x.shape[1:])
    return [largest, arith.cast(offsets, op.dtype("Targmax", offsets.dtype))]


@converts("Dilation2D")
def dilation(op: TfOp) -> Value:
    x, weights = op.inputs
    kernel, strides = weights.shape[:2], per_axis(_strides(op), 2, "strides")
    rates = per_axis(_steps(op, op.attr("rates"), "rates"), 2, "rates")
    amounts = explicit_padding(_padding(op), x.shape[1:-1], spans(kernel, rates), strides)
    sums = sliding_windows(x, kernel, strides, rates, amounts) + weights
    is_inside = sliding_windows(nn.full_like(x, 1), kernel, strides, rates, amounts) > 0
    return nn.reduce(arith.where(is_inside, sums, value_range(x.dtype)[0]), combine="max", axes=(3, 4))


@converts("ExtractImagePatches", "ExtractVolumePatches")
def extract_patches(op: TfOp) -> Value:
    x = op.input(0)
    kernel, strides, rates = (
        per_axis(_steps(op, op.attr(name, []), name), x.rank - 2, name)
        for name in ("ksizes", "strides", "rates")
    )
    amounts = explicit_padding(_padding(op), x.shape[1:-1], spans(kernel, rates), strides)
    windows = sliding_windows(x, kernel, strides, rates, amounts)
    return nn.reshape(windows, shape=(*windows.shape[: x.rank - 1], dims.product(kernel) * x.shape[-1]))


@converts("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def fused_batch_norm(op: TfOp) -> list[Value]:
    """The other results are the running statistics. Graphs that were frozen while training read them."""
    x, scale, bias, mean, variance = op.inputs
    axis, running = x.rank - 1 if op.channels_last else 1, [mean, variance]
    if op.attr("is_training", True):
        others = [k for k in range(x.rank) if k != axis]
        mean, variance = nn.mean(nn.widened(x), axes=others), nn.var(nn.widened(x), axes=others)
        count = dims.product(x.shape[k] for k in others)
        earlier, running = running, [mean, variance * count / dims.maximum(count - 1, 1)]
        if (share := op.attr("exponential_avg_factor", 1.0)) != 1:
            running = [old + (new - old) * share for old, new in zip(earlier, running, strict=True)]
    epsilon = op.attr("epsilon", 1e-4)
    return [nn.batch_norm(x, mean, variance, scale, bias, axis=axis, epsilon=epsilon), *running]


@converts("BatchNormWithGlobalNormalization")
def global_batch_norm(op: TfOp) -> Value:
    x, mean, variance, bias, scale = op.inputs
    used = scale if op.attr("scale_after_normalization") else None
    return nn.batch_norm(x, mean, variance, used, bias, axis=-1, epsilon=op.attr("variance_epsilon"))


@converts("LRN")
def lrn(op: TfOp) -> Value:
    radius = op.attr("depth_radius", 5)
    bias, alpha, beta = op.attr("bias", 1.0), op.attr("alpha", 1.0), op.attr("beta", 0.5)
    return nn.local_response_norm(
        op.input(0), axis=-1, before=radius, after=radius, bias=bias, alpha=alpha, beta=beta
    )


@converts("Softmax")
def softmax(op: TfOp) -> Value:
    return nn.softmax(op.input(0))


@converts("LogSoftmax")
def log_softmax(op: TfOp) -> Value:
    return nn.log_softmax(op.input(0))


@converts("SoftmaxCrossEntropyWithLogits")
def cross_entropy(op: TfOp) -> Value:
    return -nn.reduce(op.input(1) * nn.log_softmax(op.input(0)), combine="add", axes=[-1])


@converts("SparseSoftmaxCrossEntropyWithLogits")
def sparse_cross_entropy(op: TfOp) -> Value:
    return -nn.take(nn.log_softmax(op.input(0)), op.input(1), axis=1, batch_dims=1, wrap=False)

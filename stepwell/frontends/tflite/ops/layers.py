"""Convolutions and matrix products. Quantised ones sum exactly in integers, and are scaled once."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence

from stepwell.dialects import arith, nn, tensor
from stepwell.dialects.define import check
from stepwell.dialects.nn.windows import explicit_padding, per_axis, spans
from stepwell.dialects.shapes import as_size
from stepwell.errors import UnsupportedError
from stepwell.frontends.tflite.model import Tensor
from stepwell.frontends.tflite.node import Node, activated, converts, grid_of, stored, stored_range
from stepwell.ir import Array, Dim, Value, dims
from stepwell.ir.types import F32, F64, I8, I16, I32, I64, is_float

Product = Callable[[Value, Value], Value]
"""A layer without its bias, from its input and weights. The result's last axis is its channels."""

_MOST_INT16_TERMS = 2**31 // (2**15 * 2**7) - 1
"""How many products of an int16 and an int8 are sure to fit int32."""


def centered(x: Value, declared: Tensor) -> Value:
    return nn.centered(x, grid_of(declared)[1])


def _layer(node: Node, product: Product, terms: Dim, positions: Sequence[int] = (0, 1, 2)) -> Value:
    """A product that sums `terms` terms, its bias and its activation. `positions` are of the three inputs."""
    at_x, at_weights, at_bias = positions
    x, weights = node.input(at_x), node.input(at_weights)
    bias = node.input(at_bias) if node.has(at_bias) else None
    if is_float(x.dtype):
        result = product(nn.widened(x), node.weights(at_weights))
        result = _biased(result, None if bias is None else node.real(at_bias))
        return stored(activated(result, node.activation), node.output)
    if not node.declared(at_x).quantization:
        return activated(_biased(product(x, weights), bias), node.activation)

    x_scale, x_zero = node.declared(at_x).grid()
    scales, zeros = node.declared(at_weights).grid()
    check(x_scale.ndim == 0, "the input must have one scale")
    check(bias is None or bias.dtype in (I32, I64), "the bias of a quantised layer must be int32 or int64")
    a, b = centered(x, node.declared(at_x)), centered(weights, node.declared(at_weights))
    is_symmetric = (x.dtype, weights.dtype) == (I16, I8) and not (x_zero.any() or zeros.any())
    if I32 not in (a.dtype, b.dtype):
        sums = product(a, b)
    elif is_symmetric and dims.proven(terms <= _MOST_INT16_TERMS):
        sums = arith.cast(product(x, b), I64)
    else:
        sums = product(arith.cast(a, I64), arith.cast(b, I64))
    return _rescaled(node, _biased(sums, bias), scales.astype(F64).squeeze() * float(x_scale))


def _biased(sums: Value, bias: Value | None) -> Value:
    return sums if bias is None else sums + nn.along_axis(arith.cast(bias, sums.dtype), sums, -1)


def _rescaled(node: Node, sums: Value, scales: Array) -> Value:
    """Integer sums with one scale, or one for each channel, as the node's activated output."""
    output = node.output
    if output.dtype == I32 and not output.quantization:
        return arith.cast(sums, I32)

    def multipliers(output_scale: float) -> Value:
        factors = tensor.constant(scales / output_scale, F32)
        return nn.along_axis(factors, sums, -1) if factors.rank else factors

    if is_float(output.dtype):
        return stored(activated(arith.cast(sums, F32) * multipliers(1), node.activation), output)
    low, high = stored_range(node.activation, output)
    scale, zero_point = output.grid()
    factors = multipliers(float(scale))
    return nn.requantize(sums, factors, tensor.constant(zero_point), dtype=output.dtype, low=low, high=high)


@converts("FULLY_CONNECTED")
def fully_connected(node: Node) -> Value:
    if node.option("WeightsFormat"):
        raise UnsupportedError("shuffled weights are not supported")
    check(node.input(1).rank == 2, f"the weights must be a matrix, not {node.input(1).type}")
    depth = node.input(1).shape[1]

    def product(x: Value, weights: Value) -> Value:
        if not node.option("KeepNumDims"):
            is_rows = x.rank > 0 and x.shape[-1] == depth
            x = nn.reshape(x, shape=[dims.product(x.shape[:-1]) if is_rows else -1, depth])
        return nn.matmul(x, nn.transpose(weights, order=(1, 0)))

    return _layer(node, product, depth)


@converts("BATCH_MATMUL")
def batch_matmul(node: Node) -> Value:
    def product(a: Value, b: Value) -> Value:
        a = nn.move_axis(a, -1, -2) if node.option("AdjX") else a
        return nn.matmul(a, nn.move_axis(b, -1, -2) if node.option("AdjY") else b)

    check(min(node.input(0).rank, node.input(1).rank) >= 2, "both operands must be matrices")
    return _layer(node, product, node.input(0).shape[-2 if node.option("AdjX") else -1])


def _window_options(node: Node) -> tuple[list[int], list[int]]:
    """The strides and the dilations."""
    axes, options = "DHW" if "3D" in node.kind else "HW", node.options
    return [node.option(f"Stride{a}") for a in axes], [options.get(f"Dilation{a}Factor", 1) for a in axes]


def _weight_shape(node: Node, order: Sequence[int]) -> dims.Shape:
    """The shape that the weights take in this order."""
    weights = node.input(1)
    check(weights.rank == len(order), f"the weights must have rank {len(order)}, but are {weights.type}")
    return tuple(weights.shape[axis] for axis in order)


# The axes of the stored weights, in the order that `nn.conv` and `nn.conv_transpose` take them.
_WEIGHT_ORDERS = {
    "CONV_2D": (0, 3, 1, 2),
    "DEPTHWISE_CONV_2D": (3, 0, 1, 2),
    "CONV_3D": (4, 3, 0, 1, 2),
    "TRANSPOSE_CONV": (3, 0, 1, 2),
    "Convolution2DTransposeBias": (3, 0, 1, 2),
    "CONV_3D_TRANSPOSE": (4, 3, 0, 1, 2),
}


@converts("CONV_2D", "DEPTHWISE_CONV_2D", "CONV_3D")
def conv(node: Node) -> Value:
    order = _WEIGHT_ORDERS[node.kind]
    strides, dilations = _window_options(node)
    shape = _weight_shape(node, order)
    # No option states the groups. Sizes that only run time knows are taken from the file, and checked then.
    channels, group = node.input(0).shape[-1], shape[1]
    channels = channels if isinstance(channels, int) else node.declared(0).shape[-1]
    groups = max(channels // group, 1) if isinstance(group, int) else 1

    def product(x: Value, weights: Value) -> Value:
        weights = nn.transpose(weights, order=order)
        return nn.conv(
            x,
            weights,
            strides=strides,
            dilations=dilations,
            padding=node.padding,
            groups=groups,
            channels_last=True,
        )

    return _layer(node, product, dims.product(shape[1:]))


def _transposed_conv(
    node: Node,
    positions: Sequence[int],
    sizes: Sequence[Dim],
    strides: Sequence[int],
    dilations: Sequence[int],
    padding: str,
) -> Value:
    """The transpose of the convolution that has an input of these `sizes`."""
    order, rank = _WEIGHT_ORDERS[node.kind], len(strides)
    inputs, _, *kernel = _weight_shape(node, order)
    check(len(sizes) == rank, f"the output's shape must have {rank + 2} sizes")
    extents = spans(kernel, per_axis(dilations, rank, "dilations"))
    amounts = explicit_padding(padding, sizes, extents, per_axis(strides, rank, "strides"))

    def product(x: Value, weights: Value) -> Value:
        check(x.rank == rank + 2, f"the input must have rank {rank + 2}, but is {x.type}")
        full = [(n - 1) * stride + e for n, stride, e in zip(x.shape[1:-1], strides, extents, strict=True)]
        axes = zip(amounts, full, sizes, strict=True)
        crop = [(before, length - before - size) for (before, _), length, size in axes]
        weights = nn.transpose(weights, order=order)
        return nn.conv_transpose(
            x, weights, strides=strides, dilations=dilations, crop=crop, channels_last=True
        )

    return _layer(node, product, inputs * dims.product(kernel), positions)


@converts("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE")
def transpose_conv(node: Node) -> Value:
    sizes = [as_size(size) for size in node.dims(0)[1:-1]]
    return _transposed_conv(node, (2, 1, 3), sizes, *_window_options(node), node.padding)


def c_struct(node: Node, count: int) -> tuple[int, ...]:
    """MediaPipe's ops store their options as the bytes of a struct of ints."""
    options = node.operator.custom_options
    check(options.size >= 4 * count, f"its options have {options.size} bytes, but need {4 * count}")
    return struct.unpack_from(f"<{count}i", options.data)


def c_padding(code: int) -> str:
    check(code in (1, 2), f"there is no padding {code}")
    return "same_upper" if code == 1 else "valid"


@converts("Convolution2DTransposeBias")
def transpose_conv_with_bias(node: Node) -> Value:
    code, across, down = c_struct(node, 3)
    padding, strides = c_padding(code), (down, across)
    axes = zip(node.input(0).shape[1:3], node.input(1).shape[1:3], strides, strict=True)
    sizes = [(size - 1) * stride + (taps if padding == "valid" else stride) for size, taps, stride in axes]
    return _transposed_conv(node, (0, 1, 2), sizes, strides, (1, 1), padding)

"""Quantisation, and the layers that compute on quantised tensors."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import arith, nn
from stepwell.frontends import idioms
from stepwell.frontends.onnx.node import Node, converts
from stepwell.frontends.onnx.ops.windows import window_attributes
from stepwell.frontends.onnx.reader import PACKED_RANGES
from stepwell.ir import Value
from stepwell.ir.types import F32, I8, U8


def fitted(parameter: Value, x: Value, axis: int, block: int = 0) -> Value:
    """A scale or a zero point for all of x, for each position on an axis or for each block along it."""
    if parameter.size == 1:
        return idioms.as_scalar(parameter)
    if not block:
        return nn.along_axis(parameter, x, axis) if parameter.rank == 1 else parameter
    return idioms.by_blocks(parameter, x.shape, axis, block)


def _optional(parameter: Value | None, x: Value, axis: int, block: int = 0) -> Value | None:
    return None if parameter is None else fitted(parameter, x, axis, block)


def _scale_and_zero_point(node: Node) -> tuple[Value, Value | None]:
    layout = node.x, node.get("axis", 1), node.get("block_size", 0)
    return fitted(node.input(1), *layout), _optional(node.optional(2), *layout)


@converts("QuantizeLinear", "com.microsoft.QuantizeLinear")
def quantize_linear(node: Node) -> Value:
    scale, zero_point = _scale_and_zero_point(node)
    x = arith.cast(node.x, node.dtype("precision", scale.dtype))
    if packed := node.packed_range(2) or PACKED_RANGES.get(node.get("output_dtype")):
        low, high = node.scope.packed[node.proto.output[0]] = packed
        return nn.quantize(x, scale, zero_point, dtype=I8 if low else U8, low=low, high=high)
    dtype = node.dtype("output_dtype", U8) if zero_point is None else zero_point.dtype
    return nn.quantize(x, scale, zero_point, dtype=dtype)


@converts("DequantizeLinear", "com.microsoft.DequantizeLinear")
def dequantize_linear(node: Node) -> Value:
    scale, zero_point = _scale_and_zero_point(node)
    return nn.dequantize(node.x, arith.cast(scale, node.dtype("output_dtype", scale.dtype)), zero_point)


@converts("DynamicQuantizeLinear")
def dynamic_quantize_linear(node: Node) -> Sequence[Value]:
    low = arith.minimum(nn.reduce(node.x, combine="min"), 0)
    high = arith.maximum(nn.reduce(node.x, combine="max"), 0)
    scale = arith.where(arith.equal(high, low), 1, (high - low) / 255)
    zero_point = nn.quantize(-low, scale, dtype=U8)
    return [nn.quantize(node.x, scale, zero_point, dtype=U8), scale, zero_point]


def integer_product(a: Value, a_zero: Value | None, b: Value, b_zero: Value | None) -> Value:
    return nn.matmul(nn.centered(a, _optional(a_zero, a, -2)), nn.centered(b, _optional(b_zero, b, -1)))


def _conv(node: Node, x_zero: Value | None, weights: Value, zero: Value | None, bias: Value | None) -> Value:
    x = nn.centered(node.x, _optional(x_zero, node.x, 1))
    weights = nn.centered(weights, _optional(zero, weights, 0))
    return nn.conv(x, weights, bias, groups=node["group"], **window_attributes(node))


def _requantized(sums: Value, scales: Sequence[Value], zero_point: Value) -> Value:
    left, right, result = (arith.cast(scale, F32) for scale in scales)
    return nn.requantize(sums, left * right / result, fitted(zero_point, sums, -2), dtype=zero_point.dtype)


@converts("MatMulInteger")
def matmul_integer(node: Node) -> Value:
    return integer_product(node.input(0), node.optional(2), node.input(1), node.optional(3))


@converts("ConvInteger")
def conv_integer(node: Node) -> Value:
    return _conv(node, node.optional(2), node.input(1), node.optional(3), None)


@converts("QLinearMatMul")
def qlinear_matmul(node: Node) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero_point = node.operands
    sums = integer_product(a, a_zero, b, b_zero)
    scales = [fitted(a_scale, sums, -2), fitted(b_scale, sums, -1), fitted(scale, sums, -2)]
    return _requantized(sums, scales, zero_point)


@converts("QLinearConv")
def qlinear_conv(node: Node) -> Value:
    x_scale, x_zero, weights, weight_scale, weight_zero, scale, zero_point = map(node.input, range(1, 8))
    sums = _conv(node, x_zero, weights, weight_zero, node.optional(8))
    return _requantized(sums, [fitted(v, sums, 1) for v in (x_scale, weight_scale, scale)], zero_point)

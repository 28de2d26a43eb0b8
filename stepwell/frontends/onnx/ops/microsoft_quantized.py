"""The ops that ONNX Runtime's quantiser writes, in the domain `com.microsoft`.

A quantised operand is three inputs in a row: its stored values, its scale and an optional zero point.
"""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import arith, nn
from stepwell.dialects.define import check
from stepwell.frontends import idioms
from stepwell.frontends.onnx.node import Node, converts
from stepwell.frontends.onnx.ops.layers import transposed_if
from stepwell.frontends.onnx.ops.microsoft import plus
from stepwell.frontends.onnx.ops.microsoft_attention import self_attention
from stepwell.frontends.onnx.ops.quantization import fitted, integer_product
from stepwell.ir import DType, Value
from stepwell.ir.types import F32


def _grid(node: Node, position: int) -> tuple[Value, Value | None]:
    """The one scale at this input, and the zero point after it."""
    return idioms.as_scalar(node.input(position)), node.optional_scalar(position + 1)


def _real(node: Node, position: int) -> Value:
    return nn.dequantize(node.input(position), *_grid(node, position + 1))


def _stored(x: Value, node: Node, position: int, dtype: DType) -> Value:
    return nn.quantize(x, *_grid(node, position), dtype=dtype)


def _in_floats(node: Node, *operands: Value) -> Value:
    """The standard op that a QLinear op is named after."""
    return node.as_standard(node.kind.removeprefix("QLinear"), operands, node.get("opset"))[0]


@converts("com.microsoft.QLinearAdd", "com.microsoft.QLinearMul")
def binary(node: Node) -> Value:
    return _stored(_in_floats(node, _real(node, 0), _real(node, 3)), node, 6, node.x.dtype)


@converts("com.microsoft.QLinearSigmoid", "com.microsoft.QLinearLeakyRelu", "com.microsoft.QLinearSoftmax")
@converts("com.microsoft.QLinearAveragePool", "com.microsoft.QLinearGlobalAveragePool")
def unary(node: Node) -> Value:
    if node.flag("channels_last"):
        result = nn.move_axis(_in_floats(node, nn.move_axis(_real(node, 0), -1, 1)), 1, -1)
    else:
        result = _in_floats(node, _real(node, 0))
    return _stored(result, node, 3, node.x.dtype)


@converts("com.microsoft.QLinearWhere")
def where(node: Node) -> Value:
    return _stored(arith.where(node.x, _real(node, 1), _real(node, 4)), node, 7, node.input(1).dtype)


@converts("com.microsoft.QLinearConcat")
def concat(node: Node) -> Value:
    parts = [_real(node, position) for position in range(2, len(node.inputs), 3)]
    return _stored(_in_floats(node, *parts), node, 0, node.input(1).dtype)


def _factors(sums: Value, left: Value, right: Value) -> Value:
    """What a product's sums stand for. The scales come in either order, and a list is one for each column."""
    return arith.cast(fitted(left, sums, -1), F32) * arith.cast(fitted(right, sums, -1), F32)


@converts("com.microsoft.QGemm")
def gemm(node: Node) -> Value:
    a, b = transposed_if(node.flag("transA"), node.x), transposed_if(node.flag("transB"), node.input(3))
    sums = plus(integer_product(a, node.optional(2), b, node.optional(5)), node.optional(6))
    factors = _factors(sums, node.input(1), node.input(4)) * float(node.get("alpha", 1))
    if node.optional(7) is None:
        return arith.cast(sums, F32) * factors
    scale, zero_point = _grid(node, 7)
    return nn.requantize(sums, factors / scale, zero_point, dtype=node.input(8).dtype)


def _real_product(
    a: Value, a_scale: Value, a_zero: Value | None, b: Value, b_scale: Value, b_zero: Value | None
) -> Value:
    sums = integer_product(a, a_zero, b, b_zero)
    return arith.cast(arith.cast(sums, F32) * _factors(sums, a_scale, b_scale), b_scale.dtype)


@converts("com.microsoft.MatMulIntegerToFloat")
def matmul_integer_to_float(node: Node) -> Value:
    a, b, a_scale, b_scale = map(node.input, range(4))
    return plus(_real_product(a, a_scale, node.optional(4), b, b_scale, node.optional(5)), node.optional(6))


@converts("com.microsoft.DynamicQuantizeMatMul")
def dynamic_quantize_matmul(node: Node) -> Value:
    a, scale, zero_point = node.as_standard("DynamicQuantizeLinear", [node.x])
    product = _real_product(a, scale, zero_point, node.input(1), node.input(2), node.optional(3))
    return plus(product, node.optional(4))


@converts("com.microsoft.QAttention")
def attention(node: Node) -> Sequence[Value | None]:
    x, weights, bias, x_scale, weight_scale = map(node.input, range(5))
    projected = _real_product(x, x_scale, node.optional(6), weights, weight_scale, node.optional(7)) + bias
    return self_attention(node, projected, node.optional(5), node.optional(8))


@converts("com.microsoft.DynamicQuantizeLSTM")
def dynamic_quantize_lstm(node: Node) -> Sequence[Value]:
    """The weights are [directions, inputs, 4 * units], with scales by direction and perhaps by column."""

    def weights(position: int, first: int) -> Value:
        stored, grid = node.input(position), [node.input(first), node.input(first + 1)]
        check(stored.rank == 3, f"the weights must have rank 3, but are {stored.type}")
        scale, zero_point = (nn.reshape(v, shape=[v.shape[0], 1, -1]) for v in grid)
        return nn.move_axis(nn.dequantize(stored, scale, zero_point), 1, 2)

    return node.as_standard("LSTM", [node.x, weights(1, 8), weights(2, 10), *node.inputs[3:8]])

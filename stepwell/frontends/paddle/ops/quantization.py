"""Quantisation. It is symmetric, and Paddle's "scale" is the real value of the largest stored one."""

from __future__ import annotations

import numpy as np

from stepwell.dialects import arith, nn, tensor
from stepwell.dialects.define import check
from stepwell.frontends import idioms
from stepwell.frontends.paddle.op import PaddleOp, converts
from stepwell.frontends.paddle.ops.elementwise import round_half_away
from stepwell.ir import DType, Value
from stepwell.ir.types import I8, I16, is_integer


def _largest(op: PaddleOp) -> int:
    bits = op.integer("bit_length", default=8)
    check(2 <= bits <= 16, f"values cannot be quantised to {bits} bits")
    largest = op.integer("qmax", default=2 ** (bits - 1) - 1)
    check(0 < largest < 2**15 and largest & (largest + 1) == 0, "only integer quantisation is supported")
    return largest


def _storage(op: PaddleOp) -> DType:
    return I8 if _largest(op) <= 127 else I16


def _step(op: PaddleOp, scale: Value) -> Value:
    """The real distance between neighbouring stored values, shaped to broadcast against the input."""
    axis = op.integer("quant_axis", default=0)
    shaped = nn.reshape(scale, shape=()) if axis < 0 or scale.size == 1 else nn.along_axis(scale, op.x, axis)
    return shaped / _largest(op)


def _quantized(op: PaddleOp, step: Value, default_rounding: int) -> Value:
    largest = _largest(op)
    if op.integer("round_type", default=default_rounding) == 0:
        return nn.quantize(op.x, step, dtype=_storage(op), low=-largest - 1, high=largest)
    steps = arith.minimum(arith.maximum(op.x / step, -largest), largest)
    return arith.cast(round_half_away(steps), _storage(op))


@converts("quantize_linear")
def quantize_linear(op: PaddleOp) -> Value:
    if op.flag("only_observer"):
        return op.x
    return arith.cast(_quantized(op, _step(op, op.input(1, "Scale")), 0), op.x.dtype)


@converts("dequantize_linear")
def dequantize_linear(op: PaddleOp) -> Value:
    if op.flag("only_observer"):
        return op.x
    x, step = _as_stored(op.x, _storage(op)), _step(op, op.input(1, "Scale"))
    return nn.dequantize(x, step) if is_integer(x.dtype) else arith.cast(x, step.dtype) * step


def _as_stored(x: Value, dtype: DType) -> Value:
    """Paddle keeps stored values in float tensors. This gives the integers, where they are known to be."""
    if x.op is not None and x.op.name == "arith.cast" and x.op.operands[0].dtype == dtype:
        return x.op.operands[0]
    if x.constant is not None:
        with np.errstate(invalid="ignore"):
            stored = x.constant.astype(dtype)
        if np.array_equal(stored, x.constant):
            return tensor.constant(stored)
    return x


def _scale(op: PaddleOp) -> Value:
    """The scale that calibration has found, or else that of the input itself."""
    if (given := op.optional(1, "InScale")) is not None:
        return given
    kept = op.integer("quant_axis", default=0) if "channel" in op.kind else None
    return nn.reduce(abs(op.x), combine="max", axes=[axis for axis in range(op.x.rank) if axis != kept])


@converts(
    "fake_quantize_dequantize_abs_max",
    "fake_quantize_dequantize_moving_average_abs_max",
    "fake_channel_wise_quantize_dequantize_abs_max",
)
def fake_quantize(op: PaddleOp) -> Value:
    step = _step(op, _scale(op))
    return nn.dequantize(_quantized(op, step, 1), step)


@converts("fake_quantize_range_abs_max", "fake_quantize_moving_average_abs_max")
def quantize_by_known_scale(op: PaddleOp) -> Value:
    return arith.cast(_quantized(op, _step(op, _scale(op)), 1), op.x.dtype)


@converts("fake_quantize_abs_max", "fake_channel_wise_quantize_abs_max")
def quantize_by_own_scale(op: PaddleOp) -> list[Value]:
    """A legacy op's scale may go to a parameter. That is no state, since each call finds it anew."""
    names = op.node.outputs.get("OutScale", [])
    stored = op.scope.get(names[0]) if names and "channel" in op.kind else None
    scale = stored if isinstance(stored, Value) else idioms.flattened(_scale(op))
    op.scope.update(dict.fromkeys(names, scale))
    return [arith.cast(_quantized(op, _step(op, scale), 1), op.x.dtype), scale]


@converts("fake_dequantize_max_abs", "dequantize_abs_max")
def dequantize_layer(op: PaddleOp) -> Value:
    scale = idioms.as_scalar(op.input(1, "Scale"))
    return arith.cast(op.x, scale.dtype) * (scale / op.number("max_range"))


@converts("fake_channel_wise_dequantize_max_abs")
def dequantize_channels(op: PaddleOp) -> Value:
    """One scale is that of weights. With that of a layer's input too, x is the layer's result."""
    by_channel, *overall = op.inputs(1, "Scales")
    largest = [2 ** (bits - 1) - 1 for bits in op.integers("quant_bits", default=[8])]
    of_weights, of_result = op.integer("quant_axis", default=0), op.integer("x_num_col_dims", default=1)
    factors = by_channel / largest[0]
    if overall:
        factors = factors * (idioms.as_scalar(overall[0]) / largest[1])
    return op.x * nn.along_axis(factors, op.x, of_result if overall else of_weights)


converts("moving_average_abs_max_scale")(lambda op: op.x)

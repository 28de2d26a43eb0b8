"""Quantisation. It is symmetric, and Paddle's "scale" is the real value of the largest stored one."""

from __future__ import annotations

import numpy as np

from stepwell.dialects import arith, nn, tensor
from stepwell.dialects.define import check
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


@converts(
    "fake_quantize_dequantize_abs_max",
    "fake_quantize_dequantize_moving_average_abs_max",
    "fake_channel_wise_quantize_dequantize_abs_max",
)
def fake_quantize(op: PaddleOp) -> Value:
    x, scale = op.x, op.optional(1, "InScale")
    if scale is None:
        kept = op.integer("quant_axis", default=0) if "channel" in op.kind else None
        scale = nn.reduce(abs(x), combine="max", axes=[axis for axis in range(x.rank) if axis != kept])
    step = _step(op, scale)
    return nn.dequantize(_quantized(op, step, 1), step)


converts("moving_average_abs_max_scale")(lambda op: op.x)

"""Arithmetic, comparisons, logic and activations."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from stepwell.dialects import arith, nn
from stepwell.dialects.arith import where
from stepwell.frontends import idioms
from stepwell.frontends.tensorflow.translation import TfOp, converts
from stepwell.ir import Value
from stepwell.ir.types import float_info, is_float, is_integer


def _unless_zero(x: Value, result: Value) -> Value:
    return where(arith.equal(x, 0), 0, result)


_AS_IN_C = (
    *("Ceil", "Floor", "Sqrt", "Erf", "Erfc", "Exp", "Expm1", "Log", "Log1p"),
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh"),
)
_ACTIVATIONS = ("Relu", "Elu", "Selu", "Sigmoid", "Softplus", "Softsign")

_UNARY: dict[str, arith.Unary] = {
    **{name: getattr(arith, name.lower()) for name in _AS_IN_C},
    **{name: getattr(nn, name.lower()) for name in _ACTIVATIONS},
    "Abs": arith.abs_,
    "Inv": lambda x: 1 / x,
    "Invert": arith.not_,
    "IsFinite": nn.is_finite,
    "IsInf": nn.is_inf,
    "IsNan": nn.is_nan,
    "LogicalNot": arith.not_,
    "Neg": arith.neg,
    "Reciprocal": lambda x: 1 / x,
    "Relu6": lambda x: nn.clip(x, arith.scalar(0, x.dtype), arith.scalar(6, x.dtype)),
    "Rint": arith.round_,
    "Round": lambda x: arith.round_(x) if is_float(x.dtype) else x,
    "Rsqrt": lambda x: 1 / arith.sqrt(x),
    "Sign": nn.sign,
    "Square": lambda x: x * x,
}

_BINARY: dict[str, Callable[[Value, Value], Value]] = {
    "Add": arith.add,
    "AddV2": arith.add,
    "Atan2": arith.atan2,
    "BitwiseAnd": arith.and_,
    "BitwiseOr": arith.or_,
    "BitwiseXor": arith.xor,
    "Div": nn.divide,
    "DivNoNan": lambda a, b: _unless_zero(b, a / b),
    "Equal": arith.equal,
    "FloorDiv": lambda a, b: arith.floor(a / b) if is_float(a.dtype) else nn.floor_divide(a, b),
    "FloorMod": nn.floor_mod,
    "Greater": lambda a, b: a > b,
    "GreaterEqual": lambda a, b: a >= b,
    "LeftShift": lambda a, b: a << idioms.shift_amount(b),
    "Less": arith.less,
    "LessEqual": arith.less_equal,
    "LogicalAnd": arith.and_,
    "LogicalOr": arith.or_,
    "Maximum": arith.maximum,
    "Minimum": arith.minimum,
    "Mod": nn.remainder,
    "Mul": arith.mul,
    "MulNoNan": lambda a, b: _unless_zero(b, a * b),
    "NotEqual": arith.not_equal,
    "Pow": arith.pow_,
    "RealDiv": nn.divide,
    "RightShift": lambda a, b: a >> idioms.shift_amount(b),
    "SquaredDifference": lambda a, b: _UNARY["Square"](a - b),
    "Sub": arith.sub,
    "TruncateDiv": lambda a, b: arith.trunc(a / b) if is_float(a.dtype) else nn.divide(a, b),
    "TruncateMod": nn.remainder,
    "Xdivy": lambda a, b: _unless_zero(a, a / b),
    "Xlog1py": lambda a, b: _unless_zero(a, a * arith.log1p(b)),
    "Xlogy": lambda a, b: _unless_zero(a, a * arith.log(b)),
}


@converts(*_UNARY)
def unary(op: TfOp) -> Value:
    return _UNARY[op.kind](op.input(0))


@converts(*_BINARY)
def binary(op: TfOp) -> Value:
    return _BINARY[op.kind](op.input(0), op.input(1))


@converts("AddN", "AccumulateNV2")
def add_n(op: TfOp) -> Value:
    return functools.reduce(arith.add, op.inputs)


@converts("ApproximateEqual")
def approximate_equal(op: TfOp) -> Value:
    return arith.less(abs(op.input(0) - op.input(1)), op.attr("tolerance", 1e-5))


@converts("LeakyRelu")
def leaky_relu(op: TfOp) -> Value:
    return nn.leaky_relu(op.input(0), slope=op.attr("alpha", 0.2))


@converts("ClipByValue")
def clip_by_value(op: TfOp) -> Value:
    return arith.maximum(arith.minimum(op.input(0), op.input(2)), op.input(1))


@converts("Cast")
def cast(op: TfOp) -> Value:
    x, dtype = op.input(0), op.dtype("DstT")
    if op.attr("Truncate", False) and is_float(x.dtype) and is_float(dtype):
        x = _truncated(x, int(float_info(dtype).nmant))
    if is_float(x.dtype) and is_integer(dtype) and dtype.itemsize < 4:
        # TensorFlow saturates from int32, whose least value is what NaN and the floats beyond it become.
        x = nn.widened(x)
        return idioms.saturated(where(x < 2.0**31, x, -math.inf), dtype)
    return arith.cast(x, dtype)


def _truncated(x: Value, digits: int) -> Value:
    """x with no more than this many binary digits after its first."""
    dropped = max(int(float_info(x.dtype).nmant) - digits, 0)
    bits = arith.bitcast(x, np.dtype(f"u{x.dtype.itemsize}"))
    return where(nn.is_nan(x), x, arith.bitcast(bits >> dropped << dropped, x.dtype))


@converts("Bitcast")
def bitcast(op: TfOp) -> Value:
    return idioms.reinterpreted(op.input(0), op.dtype("type"))


@converts("Select")
def select(op: TfOp) -> Value:
    return idioms.selected_rows(*op.inputs)


@converts("SelectV2")
def select_v2(op: TfOp) -> Value:
    return where(op.input(0), op.input(1), op.input(2))


@converts("FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def fake_quant(op: TfOp) -> Value:
    x, *bounds = op.inputs
    low, high = bounds or [arith.scalar(bound, x.dtype) for bound in (op.attr("min", -6), op.attr("max", 6))]
    bits, narrow_range = op.attr("num_bits", 8), op.attr("narrow_range", False)
    return nn.fake_quantize(x, low, high, bits=bits, narrow_range=narrow_range)

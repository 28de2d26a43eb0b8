"""Arithmetic, comparisons, casts and activations."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from stepwell.dialects import arith, nn, tensor
from stepwell.dialects.arith import where
from stepwell.frontends.control import Item
from stepwell.frontends.onnx.node import Node, converts
from stepwell.ir import Value
from stepwell.ir.types import F64, is_float

_PLAIN: dict[str, Callable[..., Value]] = {
    "Abs": arith.abs_,
    "Acos": arith.acos,
    "Acosh": arith.acosh,
    "Add": arith.add,
    "And": arith.and_,
    "Asin": arith.asin,
    "Asinh": arith.asinh,
    "Atan": arith.atan,
    "Atanh": arith.atanh,
    "BitwiseAnd": arith.and_,
    "BitwiseNot": arith.not_,
    "BitwiseOr": arith.or_,
    "BitwiseXor": arith.xor,
    "Ceil": arith.ceil,
    "Cos": arith.cos,
    "Cosh": arith.cosh,
    "Equal": arith.equal,
    "Exp": arith.exp,
    "Expm1": arith.expm1,
    "Floor": arith.floor,
    "Greater": lambda a, b: a > b,
    "GreaterOrEqual": lambda a, b: a >= b,
    "HardSwish": nn.hard_swish,
    "IsNaN": nn.is_nan,
    "Less": arith.less,
    "LessOrEqual": arith.less_equal,
    "Log": arith.log,
    "Log1p": arith.log1p,
    "Max": lambda *operands: functools.reduce(arith.maximum, operands),
    "Min": lambda *operands: functools.reduce(arith.minimum, operands),
    "Mish": nn.mish,
    "Mul": arith.mul,
    "Neg": arith.neg,
    "Not": arith.not_,
    "Or": arith.or_,
    "PRelu": nn.prelu,
    "Reciprocal": lambda x: 1 / x,
    "Relu": nn.relu,
    "Round": arith.round_,
    "Sigmoid": nn.sigmoid,
    "Sign": nn.sign,
    "Sin": arith.sin,
    "Sinh": arith.sinh,
    "Softplus": nn.softplus,
    "Softsign": nn.softsign,
    "Sqrt": arith.sqrt,
    "Sub": arith.sub,
    "Sum": lambda *operands: functools.reduce(arith.add, operands),
    "Tan": arith.tan,
    "Tanh": arith.tanh,
    "Where": where,
    "Xor": arith.xor,
}


@converts(*_PLAIN)
def plain(node: Node) -> Value:
    return _PLAIN[node.kind](*node.operands)


@converts("Identity")
def identity(node: Node) -> list[Item]:
    return [node.inputs[0]]


def as_real(x: Value) -> Value:
    """x in a float type that is wide enough to compute in."""
    return nn.widened(x) if is_float(x.dtype) else arith.cast(x, F64)


@converts("Div")
def div(node: Node) -> Value:
    a, b = node.operands
    return a / b if is_float(a.dtype) else nn.divide(a, b)


@converts("Mod")
def mod(node: Node) -> Value:
    a, b = node.operands
    if node.flag("fmod"):
        return nn.remainder(a, b)
    rest = nn.floor_mod(a, b)
    # Even a zero takes the divisor's sign.
    return where(arith.equal(rest, 0), nn.sign(b) * 0, rest) if is_float(a.dtype) else rest


@converts("Pow")
def pow_(node: Node) -> Value:
    base, exponent = node.operands
    is_mixed = base.dtype != exponent.dtype and (is_float(base.dtype) or is_float(exponent.dtype))
    wide = as_real(base) if is_mixed else base
    return arith.cast(arith.pow_(wide, arith.cast(exponent, wide.dtype)), base.dtype)


@converts("Mean")
def mean(node: Node) -> Value:
    total = functools.reduce(arith.add, map(nn.widened, node.operands))
    return arith.cast(total / len(node.inputs), node.x.dtype)


@converts("Erf")
def erf(node: Node) -> Value:
    return arith.cast(arith.erf(as_real(node.x)), node.x.dtype)


@converts("BitShift")
def bit_shift(node: Node) -> Value:
    shifts = {"LEFT": arith.shift_left, "RIGHT": arith.shift_right}
    shift: arith.Binary = node.choice("direction", shifts)
    return shift(*node.operands)


@converts("IsInf")
def is_inf(node: Node) -> Value:
    x = node.x
    is_negative = arith.equal(x, -math.inf) & node.flag("detect_negative")
    is_positive = arith.equal(x, math.inf) & node.flag("detect_positive")
    return is_negative | is_positive


@converts("Clip")
def clip(node: Node) -> Value:
    if node.opset >= 11:
        return nn.clip(node.x, node.optional_scalar(1), node.optional_scalar(2))
    return nn.clip(node.x, *(tensor.constant(node[name], node.x.dtype) for name in ("min", "max")))


@converts("Cast")
def cast(node: Node) -> Value:
    return arith.cast(node.x, node.dtype("to"))


@converts("CastLike")
def cast_like(node: Node) -> Value:
    return arith.cast(node.x, node.input(1).dtype)


@converts("BitCast")
def bit_cast(node: Node) -> Value:
    dtype = node.dtype("to")
    # A bool is stored as the byte 0 or 1.
    is_bool = "b" in (node.x.dtype.kind, dtype.kind) and node.x.dtype.itemsize == dtype.itemsize
    return (arith.cast if is_bool else arith.bitcast)(node.x, dtype)


@converts("LeakyRelu")
def leaky_relu(node: Node) -> Value:
    return nn.leaky_relu(node.x, slope=node["alpha"])


@converts("ThresholdedRelu")
def thresholded_relu(node: Node) -> Value:
    return nn.thresholded_relu(node.x, threshold=node["alpha"])


@converts("Elu")
def elu(node: Node) -> Value:
    return nn.elu(node.x, alpha=node["alpha"])


@converts("Celu")
def celu(node: Node) -> Value:
    return nn.celu(node.x, alpha=node["alpha"])


@converts("Selu")
def selu(node: Node) -> Value:
    return nn.selu(node.x, alpha=node["alpha"], scale=node["gamma"])


@converts("HardSigmoid")
def hard_sigmoid(node: Node) -> Value:
    return nn.hard_sigmoid(node.x, slope=node["alpha"], offset=node["beta"])


@converts("Gelu")
def gelu(node: Node) -> Value:
    return nn.gelu(node.x, approximate=node.choice("approximate", {"none": False, "tanh": True}))


@converts("Shrink")
def shrink(node: Node) -> Value:
    x, bias, threshold = as_real(node.x), node["bias"], node["lambd"]
    return arith.cast(where(x < -threshold, x + bias, where(x > threshold, x - bias, 0)), node.x.dtype)

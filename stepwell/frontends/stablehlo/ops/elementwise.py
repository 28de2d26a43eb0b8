"""Element ops of StableHLO and of CHLO, the dialect of the functions that it lacks."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

from stepwell.dialects import arith, nn, tensor
from stepwell.dialects.arith import where
from stepwell.frontends import idioms
from stepwell.frontends.stablehlo.node import Node, converts
from stepwell.ir import DType, Value
from stepwell.ir.types import BOOL, F64, is_float, is_integer, value_range


def alike(values: Sequence[Value]) -> list[Value]:
    """Operands of one shape, or scalars, with their sizes all spelled the same way."""
    shape = next((value.shape for value in values if value.rank), ())
    return [tensor.conform(value, shape) if value.rank else value for value in values]


def _or_if_zero(divisor: Value, result: Value, special: Value | int) -> Value:
    """Integers divided by zero give what they give in XLA."""
    if is_float(divisor.dtype) or (divisor.constant is not None and divisor.constant.all()):
        return result
    return where(arith.equal(divisor, 0), special, result)


def _divide(a: Value, b: Value) -> Value:
    return _or_if_zero(b, a / b, int(value_range(a.dtype)[1]) if a.dtype.kind == "u" else -1)


def _round_away(x: Value) -> Value:
    whole = arith.trunc(x)
    return where(abs(x - whole) >= 0.5, whole + nn.sign(x), whole)


def _cube_root(x: Value) -> Value:
    return nn.sign(x) * arith.cast(arith.pow_(abs(arith.cast(x, F64)), 1 / 3), x.dtype)


_STABLEHLO: dict[str, Callable[..., Value]] = {
    "abs": abs,
    "add": lambda a, b: a | b if a.dtype == BOOL else a + b,
    "and": operator.and_,
    "atan2": arith.atan2,
    "cbrt": _cube_root,
    "ceil": arith.ceil,
    "clamp": lambda low, x, high: nn.clip(x, low, high),
    "cosine": arith.cos,
    "divide": _divide,
    "exponential": arith.exp,
    "exponential_minus_one": arith.expm1,
    "floor": arith.floor,
    "imag": nn.zeros_like,
    "is_finite": nn.is_finite,
    "log": arith.log,
    "log_plus_one": arith.log1p,
    "logistic": nn.sigmoid,
    "maximum": arith.maximum,
    "minimum": arith.minimum,
    "multiply": lambda a, b: a & b if a.dtype == BOOL else a * b,
    "negate": operator.neg,
    "not": operator.invert,
    "or": operator.or_,
    "power": arith.pow_,
    "real": lambda x: x,
    "remainder": lambda a, b: _or_if_zero(b, arith.rem(a, b), a),
    "round_nearest_afz": _round_away,
    "round_nearest_even": arith.round_,
    "rsqrt": lambda x: arith.cast(1 / arith.sqrt(nn.widened(x)), x.dtype),
    "select": where,
    "sign": nn.sign,
    "sine": arith.sin,
    "sqrt": arith.sqrt,
    "subtract": operator.sub,
    "tan": arith.tan,
    "tanh": arith.tanh,
    "xor": operator.xor,
}
_IN_ARITH = ("acos", "acosh", "asin", "asinh", "atan", "atanh", "cosh", "erf", "erfc", "sinh", "tan")
_CHLO: dict[str, Callable[..., Value]] = {
    **{name: getattr(arith, name) for name in _IN_ARITH},
    "erf_inv": nn.erf_inv,
    "is_inf": nn.is_inf,
    "is_neg_inf": lambda x: arith.equal(x, -math.inf),
    "is_pos_inf": lambda x: arith.equal(x, math.inf),
    "square": lambda x: x * x,
}
FUNCTIONS = {
    **{f"stablehlo.{name}": function for name, function in _STABLEHLO.items()},
    **{f"chlo.{name}": function for name, function in _CHLO.items()},
    # Older releases of JAX wrote some of CHLO as custom calls.
    **{f"custom_call.mhlo.{name}": _CHLO[name] for name in _IN_ARITH},
}


@converts(*FUNCTIONS)
def elementwise(node: Node) -> Value:
    return FUNCTIONS[node.kind](*alike(node.operands))


def in_total_order(x: Value) -> Value:
    """Integers that are ordered as IEEE 754 orders these floats, from -NaN through -0 and +0 to +NaN."""
    if not is_float(x.dtype):
        return x
    bits = arith.bitcast(x, np.dtype(f"i{x.dtype.itemsize}"))
    return where(bits < 0, bits ^ value_range(bits.dtype)[1], bits)


_DIRECTIONS: dict[str, Callable[[Value, Value], Value]] = {
    "EQ": arith.equal,
    "NE": arith.not_equal,
    "LT": operator.lt,
    "LE": operator.le,
    "GT": operator.gt,
    "GE": operator.ge,
}


@converts("stablehlo.compare")
def compare(node: Node) -> Value:
    operands = alike(node.operands)
    if node.get("compare_type") == "TOTALORDER":
        operands = list(map(in_total_order, operands))
    return _DIRECTIONS[node["comparison_direction"]](*operands)


def converted(x: Value, dtype: DType) -> Value:
    """A float that does not fit an integer saturates, and NaN gives 0, as in XLA."""
    if not (is_float(x.dtype) and is_integer(dtype)):
        return arith.cast(x, dtype)
    return where(nn.is_nan(x), 0, idioms.saturated(x, dtype))


@converts("stablehlo.convert")
def convert(node: Node) -> Value:
    return converted(node.x, node.dtype)


@converts("stablehlo.map")
def map_(node: Node) -> Value:
    operands = alike(node.operands)
    (result,) = node.on_elements(node.op.regions[0])(*operands)
    return tensor.broadcast_to(result, operands[0].shape)

"""Arithmetic, comparisons, logic and conversions."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

import numpy as np

from stepwell.dialects import arith, nn, tensor
from stepwell.dialects.arith import where
from stepwell.dialects.define import check
from stepwell.frontends.torch.node import Node, converts, declared
from stepwell.frontends.torch.program import Variable
from stepwell.frontends.torch.scalars import Scalar, as_tensor, dtype_of
from stepwell.ir import DType, Value
from stepwell.ir.types import BOOL, F32, U8, float_info, is_float, is_integer


def _number(node: Node, x: Scalar) -> Value:
    """`node.operand`, with bools as 0 and 1."""
    return as_tensor(node.operand(x), U8) if node.dtype == BOOL else node.operand(x)


def _unary(function: Callable[[Value], Value], *kinds: str) -> None:
    converts(*kinds)(lambda node, x: function(_number(node, x)))


def _binary(function: Callable[[Value, Value], Value], *kinds: str) -> None:
    converts(*kinds)(lambda node, x, other: function(_number(node, x), _number(node, other)))


def _if_float(function: Callable[[Value], Value]) -> Callable[[Value], Value]:
    return lambda x: function(x) if is_float(x.dtype) else x


def is_negative(x: Value) -> Value:
    """Whether the sign bit is set, as it is in -0.0."""
    return (arith.bitcast(x, np.dtype(f"i{x.dtype.itemsize}")) if is_float(x.dtype) else x) < 0


def hypot(a: Value, b: Value) -> Value:
    large, small = arith.maximum(abs(a), abs(b)), arith.minimum(abs(a), abs(b))
    ratio = where(large > 0, small / large, 0)
    return where(nn.is_inf(a) | nn.is_inf(b), math.inf, large * arith.sqrt(ratio * ratio + 1))


for _name in ("sqrt", "exp", "expm1", "log", "log1p", "erf", "erfc", "neg"):
    _unary(getattr(arith, _name), _name)
for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    _unary(getattr(arith, _name), _name)
    _unary(getattr(arith, f"a{_name}"), f"a{_name}", f"arc{_name}")
for _name in ("floor", "ceil", "trunc"):
    _unary(_if_float(getattr(arith, _name)), _name)

_unary(arith.abs_, "abs", "absolute")
_unary(lambda x: x * x, "square")
_unary(lambda x: 1 / x, "reciprocal")
_unary(lambda x: 1 / arith.sqrt(x), "rsqrt")
_unary(lambda x: arith.pow_(2, x), "exp2")
_unary(lambda x: arith.log(x) / math.log(2), "log2")
_unary(lambda x: arith.log(x) / math.log(10), "log10")
_unary(lambda x: where(nn.is_nan(x), 0, nn.sign(x)), "sign", "sgn")
_unary(lambda x: where(nn.is_nan(x), x, arith.cast(x < 0, x.dtype) * math.pi), "angle")

_binary(arith.mul, "mul", "multiply")
_binary(arith.div, "true_divide")
_binary(arith.atan2, "atan2", "arctan2")
_binary(arith.maximum, "maximum")
_binary(arith.minimum, "minimum")
_binary(nn.floor_divide, "floor_divide")
_binary(nn.floor_mod, "remainder")
_binary(nn.remainder, "fmod")
_binary(hypot, "hypot")
_binary(lambda a, b: where(nn.is_nan(a) | (b > a), b, a), "fmax")
_binary(lambda a, b: where(nn.is_nan(a) | (b < a), b, a), "fmin")
_binary(lambda a, b: where(is_negative(b), -abs(a), abs(a)), "copysign")
_binary(arith.shift_left, "bitwise_left_shift", "__lshift__")
_binary(arith.shift_right, "bitwise_right_shift", "__rshift__")


def _logic(function: arith.Binary, name: str) -> None:
    converts(f"bitwise_{name}", f"__{name}__")(
        lambda node, x, other: function(*map(node.operand, (x, other)))
    )
    converts(f"logical_{name}")(lambda x, other: function(arith.cast(x, BOOL), arith.cast(other, BOOL)))


_logic(arith.and_, "and")
_logic(arith.or_, "or")
_logic(arith.xor, "xor")
converts("bitwise_not")(lambda x: ~x)
converts("logical_not")(lambda x: ~arith.cast(x, BOOL))
converts("isnan")(lambda x: nn.is_nan(x))
converts("isinf")(lambda x: nn.is_inf(x))
converts("isfinite")(lambda x: nn.is_finite(x))
converts("signbit")(lambda x: is_negative(arith.cast(x, U8) if x.dtype == BOOL else x))


def scaled(x: Value, factor: Scalar) -> Value:
    return x if isinstance(factor, int | float) and factor == 1 else x * as_tensor(factor, x.dtype)


@converts("add")
def add(node: Node, x: Scalar, other: Scalar, alpha: Scalar = 1) -> Value:
    return _number(node, x) + scaled(_number(node, other), alpha)


@converts("sub", "subtract")
def sub(node: Node, x: Scalar, other: Scalar, alpha: Scalar = 1) -> Value:
    return node.operand(x) - scaled(node.operand(other), alpha)


@converts("rsub")
def rsub(node: Node, x: Scalar, other: Scalar, alpha: Scalar = 1) -> Value:
    return sub(node, other, x, alpha)


@converts("div", "divide")
def div(node: Node, x: Scalar, other: Scalar, rounding_mode: str | None = None) -> Value:
    a, b = node.operand(x), node.operand(other)
    if rounding_mode is None:
        return a / b
    check(rounding_mode in ("floor", "trunc"), "it rounds neither down nor towards zero")
    return nn.floor_divide(a, b) if rounding_mode == "floor" else _if_float(arith.trunc)(nn.divide(a, b))


# PyTorch takes these powers another way, which shows at -0.0 and at negative infinity.
_POWERS: dict[float, Callable[[Value], Value]] = {0.5: arith.sqrt, -0.5: lambda x: 1 / arith.sqrt(x)}


@converts("pow")
def pow_(node: Node, x: Scalar, exponent: Scalar) -> Value:
    if isinstance(exponent, float) and exponent in _POWERS:
        return _POWERS[exponent](node.operand(x))
    return arith.pow_(_number(node, x), _number(node, exponent))


@converts("round")
def round_(node: Node, x: Value, decimals: int = 0) -> Value:
    x, unit = node.operand(x), 10.0 ** abs(decimals)
    if not is_float(x.dtype) or decimals == 0:
        return _if_float(arith.round_)(x)
    return arith.round_(x * unit) / unit if decimals > 0 else arith.round_(x / unit) * unit


@converts("clamp", "clip", "clamp_min", "clamp_max")
def clamp(node: Node, x: Value, min: Scalar | None = None, max: Scalar | None = None) -> Value:
    def bound(limit: Scalar | None) -> Value | None:
        if isinstance(limit, int) and is_integer(node.dtype):
            limit = int(np.clip(limit, np.iinfo(node.dtype).min, np.iinfo(node.dtype).max))
        return None if limit is None else node.operand(limit)

    return nn.clip(node.operand(x), bound(min), bound(max))


@converts("where", when=lambda call: "other" in call.named)
def where_(node: Node, condition: Value, x: Scalar, other: Scalar) -> Value:
    return where(arith.cast(condition, BOOL), as_tensor(x, node.dtype), as_tensor(other, node.dtype))


@converts("masked_fill")
def masked_fill(x: Value, mask: Value, value: Scalar) -> Value:
    return where(mask, as_tensor(value, x.dtype), x)


@converts("nan_to_num")
def nan_to_num(
    x: Value, nan: float | None = None, posinf: float | None = None, neginf: float | None = None
) -> Value:
    if not is_float(x.dtype):
        return x
    largest = float(float_info(x.dtype).max)
    result = where(arith.equal(x, math.inf), largest if posinf is None else posinf, x)
    result = where(arith.equal(x, -math.inf), -largest if neginf is None else neginf, result)
    return where(nn.is_nan(x), nan or 0, result)


@converts("nextafter")
def nextafter(node: Node, x: Value, other: Value) -> Value:
    x, other = arith.cast(x, node.dtype), arith.cast(other, node.dtype)
    bits = arith.bitcast(x, np.dtype(f"i{x.dtype.itemsize}"))
    stepped = arith.bitcast(where((other > x) ^ (x > 0), bits - 1, bits + 1), x.dtype)
    least = arith.scalar(float(float_info(x.dtype).smallest_subnormal), x.dtype)
    stepped = where(arith.equal(x, 0), where(other > 0, least, -least), stepped)
    return where(nn.is_nan(x) | nn.is_nan(other), math.nan, where(arith.equal(x, other), other, stepped))


@converts("frexp")
def frexp(x: Value) -> list[Value]:
    # Every narrower float is a normal float64, and a subnormal float64 is scaled to become one.
    wide = arith.cast(x, np.dtype("f8"))
    is_tiny = abs(wide) < 2.0**-1022
    bits = arith.bitcast(where(is_tiny, wide * 2.0**54, wide), np.dtype("i8"))
    exponent = ((bits >> 52) & 0x7FF) - 1022
    fraction = arith.bitcast((bits & ~(0x7FF << 52)) | (1022 << 52), wide.dtype)
    is_ordinary = nn.is_finite(x) & arith.not_equal(x, 0)
    return [
        where(is_ordinary, fraction, wide),
        where(is_ordinary, where(is_tiny, exponent - 54, exponent), 0),
    ]


def _category(dtype: DType) -> int:
    return 2 if is_float(dtype) else int(is_integer(dtype))


def promoted(a: DType, b: DType) -> DType:
    """`torch.promote_types`."""
    if _category(a) != _category(b):
        return max(a, b, key=_category)
    return F32 if a != b and is_float(a) and a.itemsize == b.itemsize else np.promote_types(a, b)


def common_dtype(node: Node) -> DType:
    """`torch.result_type` of the first two arguments.

    Among floats, or among integers, a tensor with axes overrules one without, and that overrules a number.
    """
    ranked = []
    for name, value in list(node.named.items())[:2]:
        argument = node.call.named[name]
        if isinstance(argument, Variable) and argument.tensor is not None:
            ranked.append((1 + bool(declared(argument).shape), value.dtype))
        else:
            ranked.append((0, F32 if is_float(dtype_of(value)) else dtype_of(value)))
    (weak_rank, weak), (strong_rank, strong) = sorted(ranked, key=operator.itemgetter(0))
    is_decided = weak_rank < strong_rank and _category(weak) <= _category(strong)
    return strong if is_decided else promoted(weak, strong)


def _comparison(function: Callable[[Value, Value], Value], *kinds: str) -> None:
    @converts(*kinds)
    def compare(node: Node, x: Scalar, other: Scalar) -> Value:
        dtype = common_dtype(node)
        return function(as_tensor(x, dtype), as_tensor(other, dtype))


_comparison(arith.equal, "eq")
_comparison(arith.not_equal, "ne", "not_equal")
_comparison(operator.lt, "lt", "less")
_comparison(operator.le, "le", "less_equal")
_comparison(operator.gt, "gt", "greater")
_comparison(operator.ge, "ge", "greater_equal")


@converts("clone", "lift_fresh_copy", "_lazy_clone")
def clone(x: Value) -> Value:
    return x


@converts("_to_copy")
def to_copy(x: Value, dtype: DType | None = None) -> Value:
    return arith.cast(x, dtype or x.dtype)


@converts("copy")
def copy(x: Value, src: Scalar) -> Value:
    source = as_tensor(src, x.dtype)
    return tensor.broadcast_to(nn.squeeze(source, axes=range(source.rank - x.rank)), x.shape)

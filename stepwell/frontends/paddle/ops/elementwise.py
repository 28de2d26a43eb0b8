"""Arithmetic, comparisons and logic."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

from stepwell.dialects import arith, nn, tensor
from stepwell.dialects.arith import where
from stepwell.dialects.define import check
from stepwell.frontends.paddle.op import PaddleOp, converts
from stepwell.ir import DType, Value, dims
from stepwell.ir.types import BOOL, F32, F64, is_float, value_range

# Paddle's notes do not say when `floor_divide` stopped truncating. Its docs changed with this release.
_FIRST_THAT_FLOORS = 2005000


def _real(x: Value, dtype: DType = F32) -> Value:
    return x if is_float(x.dtype) else arith.cast(x, dtype)


def _truth(x: Value) -> Value:
    return arith.cast(x, BOOL)


def _rounding(function: arith.Unary) -> arith.Unary:
    return lambda x: function(x) if is_float(x.dtype) else x


_OF_REALS: dict[str, arith.Unary] = {
    **{name: getattr(arith, name) for name in ("sqrt", "exp", "expm1", "log", "log1p", "erf")},
    **{name: getattr(arith, name) for name in ("sin", "cos", "tan", "asin", "acos", "atan")},
    **{name: getattr(arith, name) for name in ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh")},
    "log2": lambda x: arith.log(x) / math.log(2),
    "log10": lambda x: arith.log(x) / math.log(10),
    "rsqrt": lambda x: 1 / arith.sqrt(x),
    "reciprocal": lambda x: 1 / x,
}

_UNARY: dict[str, arith.Unary] = {
    "abs": arith.abs_,
    "sign": nn.sign,
    "conj": lambda x: x,
    "square": lambda x: x * x,
    "floor": _rounding(arith.floor),
    "ceil": _rounding(arith.ceil),
    "trunc": _rounding(arith.trunc),
    "rint": _rounding(arith.round_),
    "isnan isnan_v2": nn.is_nan,
    "isinf isinf_v2": nn.is_inf,
    "isfinite isfinite_v2": nn.is_finite,
    "logical_not": lambda x: ~_truth(x),
    "bitwise_not": arith.not_,
}


def _on_bools_too(on_numbers: arith.Binary, on_bools: arith.Binary) -> Callable[[Value, Value], Value]:
    return lambda a, b: (on_bools if a.dtype == BOOL else on_numbers)(a, b)


def _ignoring_nan(pick: arith.Binary) -> Callable[[Value, Value], Value]:
    return lambda a, b: where(nn.is_nan(a), b, where(nn.is_nan(b), a, pick(a, b)))


def _bits(x: Value, kind: str) -> Value:
    """The bits of x as signed ("i") or unsigned ("u") integers."""
    return arith.bitcast(x, np.dtype(f"{kind}{x.dtype.itemsize}"))


def _copysign(a: Value, b: Value) -> Value:
    return where(_bits(b, "i") < 0, -abs(a), abs(a)) if b.dtype.kind in "if" else a


def _power(a: Value, b: Value) -> Value:
    """Paddle raises integers in float64, and a result that does not fit becomes the least integer."""
    if is_float(a.dtype):
        return arith.pow_(a, b)
    real = arith.pow_(arith.cast(a, F64), arith.cast(b, F64))
    least, most = value_range(a.dtype)
    fits = abs(real) < float(most + 1)
    return where(fits, arith.cast(where(fits, real, 0), a.dtype), least)


_BINARY: dict[str, Callable[[Value, Value], Value]] = {
    "add elementwise_add": _on_bools_too(arith.add, arith.or_),
    "subtract elementwise_sub": arith.sub,
    "multiply elementwise_mul": _on_bools_too(arith.mul, arith.and_),
    "divide elementwise_div": nn.divide,
    "trunc_divide": lambda a, b: _rounding(arith.trunc)(nn.divide(a, b)),
    "remainder elementwise_mod": nn.floor_mod,
    "elementwise_pow": _power,
    "maximum elementwise_max": arith.maximum,
    "minimum elementwise_min": arith.minimum,
    "fmax elementwise_fmax": _ignoring_nan(arith.maximum),
    "fmin elementwise_fmin": _ignoring_nan(arith.minimum),
    "heaviside elementwise_heaviside": lambda a, b: where(arith.equal(a, 0), b, arith.cast(a > 0, a.dtype)),
    "copysign": _copysign,
    "equal": arith.equal,
    "not_equal": arith.not_equal,
    "less_than": operator.lt,
    "less_equal": operator.le,
    "greater_than": operator.gt,
    "greater_equal": operator.ge,
    "logical_and": lambda a, b: _truth(a) & _truth(b),
    "logical_or": lambda a, b: _truth(a) | _truth(b),
    "logical_xor": lambda a, b: _truth(a) ^ _truth(b),
    "bitwise_and": arith.and_,
    "bitwise_or": arith.or_,
    "bitwise_xor": arith.xor,
    "bitwise_left_shift": arith.shift_left,
}


def paired(op: PaddleOp) -> tuple[Value, Value]:
    """x and y in one dtype. The legacy `axis` says where in the longer shape the shorter one starts."""
    x, y, axis = op.x, op.y, op.integer("axis", default=-1)
    dtype = max(x.dtype, y.dtype, key=lambda dtype: (is_float(dtype), dtype != BOOL, dtype.itemsize))
    rank = max(x.rank, y.rank)

    def aligned(value: Value) -> Value:
        if axis != -1 and 0 < value.rank < rank:
            check(0 <= axis < rank, f"axis {axis} does not exist in a tensor of rank {rank}")
            # Trailing 1s that reach past the longer shape are dropped.
            value = nn.reshape(value, shape=(*value.shape, *[1] * rank)[: rank - axis])
        return arith.cast(value, dtype)

    return aligned(x), aligned(y)


_Operands = Callable[[PaddleOp], Sequence[Value]]


def _register(kinds: str, function: Callable[..., Value], operands: _Operands) -> None:
    converts(*kinds.split())(lambda op: function(*operands(op)))


for _kinds, _function in _OF_REALS.items():
    _register(_kinds, _function, lambda op: (_real(op.x),))
for _kinds, _function in _UNARY.items():
    _register(_kinds, _function, lambda op: (op.x,))
for _kinds, _combine in _BINARY.items():
    _register(_kinds, _combine, paired)


@converts("floor_divide", "elementwise_floordiv")
def floor_divide(op: PaddleOp) -> Value:
    if 0 < (op.program.legacy_version or 0) < _FIRST_THAT_FLOORS:
        return _rounding(arith.trunc)(nn.divide(*paired(op)))
    return nn.floor_divide(*paired(op))


@converts("bitwise_right_shift")
def shift_right(op: PaddleOp) -> Value:
    x, y = paired(op)
    if op.flag("is_arithmetic", default=True):
        return x >> y
    return arith.bitcast(_bits(x, "u") >> _bits(y, "u"), x.dtype)


@converts("scale")
def scale(op: PaddleOp) -> Value:
    x = op.x
    factor = op.scalar(x.dtype, 1, "ScaleTensor", "scale", default=1)
    bias = op.scalar(x.dtype, "bias", default=0)
    steps = [(arith.mul, factor, 1), (arith.add, bias, 0)]
    # Paddle spells x * c, x + c and a plain copy with this one op.
    for apply, operand, neutral in steps if op.flag("bias_after_scale", default=True) else reversed(steps):
        x = x if operand.constant == neutral else apply(x, operand)
    return x


@converts("increment")
def increment(op: PaddleOp) -> Value:
    return op.x + op.scalar(op.x.dtype, "value", "step", default=1)


@converts("pow")
def power(op: PaddleOp) -> Value:
    return arith.pow_(op.x, op.scalar(op.x.dtype, 1, "FactorTensor", "y", "factor", default=1))


@converts("round")
def round_(op: PaddleOp) -> Value:
    x, factor = op.x, 10.0 ** op.integer("decimals", default=0)
    if not is_float(x.dtype):
        return x
    if op.is_legacy:
        return round_half_away(x)
    return arith.round_(x) if factor == 1 else arith.round_(x * factor) / factor


def round_half_away(x: Value) -> Value:
    whole = arith.trunc(x)
    return where(abs(x - whole) >= 0.5, whole + nn.sign(x), whole)


@converts("clip")
def clip(op: PaddleOp) -> Value:
    x = op.x
    return nn.clip(x, op.scalar(x.dtype, 1, "Min", "min"), op.scalar(x.dtype, 2, "Max", "max"))


@converts("cast")
def cast(op: PaddleOp) -> Value:
    return arith.cast(op.x, op.dtype("out_dtype", "dtype"))


@converts("where")
def where_(op: PaddleOp) -> Value:
    return where(op.input(0, "Condition"), op.input(1, "X"), op.input(2, "Y"))


@converts("masked_fill")
def masked_fill(op: PaddleOp) -> Value:
    return where(_truth(op.input(1)), arith.cast(op.input(2), op.x.dtype), op.x)


@converts("add_n")
def add_n(op: PaddleOp) -> Value:
    return functools.reduce(arith.add, op.inputs(0, "X"))


@converts("atan2")
def atan2(op: PaddleOp) -> Value:
    return arith.atan2(_real(op.input(0, "X1"), F64), _real(op.input(1, "X2"), F64))


@converts("lerp")
def lerp(op: PaddleOp) -> Value:
    return op.x + op.input(2, "Weight") * (op.y - op.x)


@converts("isclose", "allclose")
def isclose(op: PaddleOp) -> Value:
    x, y = _real(op.x), _real(op.input(1, "Other"))
    relative, absolute = op.scalar(x.dtype, 2, "Rtol", "rtol"), op.scalar(x.dtype, 3, "Atol", "atol")
    close = arith.equal(x, y) | (abs(x - y) <= absolute + relative * abs(y))
    close = close | (nn.is_nan(x) & nn.is_nan(y)) if op.flag("equal_nan") else close
    return close if op.kind == "isclose" else nn.reduce(close, combine="min")


@converts("equal_all")
def equal_all(op: PaddleOp) -> Value:
    x, y = op.x, op.y
    if x.rank != y.rank:
        return tensor.constant(False)
    common = list(map(dims.minimum, x.shape, y.shape))
    a, b = (tensor.view(value, shape=common, index=dims.indices(x.rank)) for value in (x, y))
    shapes_agree = arith.equal(nn.shape_of(x), nn.shape_of(y))
    return nn.reduce(arith.equal(a, b), combine="min") & nn.reduce(shapes_agree, combine="min")

"""Element functions that LLVM would turn into one library call per lane, written as vector arithmetic.

Listed coefficients are minimax fits of the relative error. Other functions, and float64, call the C library.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from stepwell.dialects import arith, flow
from stepwell.dialects.arith import bitcast, maximum, minimum, where
from stepwell.ir import Value
from stepwell.ir.types import F32, F64, I32
from stepwell.lowering.loops.shuffles import across_lanes

# ln 2 in two parts. The first has few enough bits that its product with an exponent is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH
# Adding this leaves a float's nearest integer in the low bits.
_ROUNDER = 1.5 * 2**23

# Likewise pi, in float64, for up to this many half turns.
_PI_HIGH = round(math.pi * 2**27) / 2**27
_PI_LOW = math.pi - _PI_HIGH + math.sin(math.pi)
_MOST_HALF_TURNS = 2**22

_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(7))
_EXP = (1.0, 1.0, 0.49999997, 0.16666543, 0.0416672, 0.008366538, 0.0013882518)
_LOG = (
    -0.5,
    0.3333333,
    -0.2500082,
    0.20001227,
    -0.16623357,
    0.14201759,
    -0.13160183,
    0.12761575,
    -0.07634493,
)
_TANH = (
    (1.0, 0.13382688, 0.0034974578, 2.0635825e-05, 1.33842954e-08),
    (1.0, 0.46716008, 0.025884362, 0.00032885178, 7.7902513e-07),
)
_ERF = (
    (1.1283792, 0.19024608, 0.052719217, 0.0037562985, 0.0002842409, 2.0456941e-06),
    (1.0, 0.5019341, 0.11403511, 0.014951181, 0.0011594564, 3.801261e-05),
)
# (f(x) / x - 1) / x^2, in x^2: up to 1 for the arctangent, and up to a half for the arcsine.
_ATAN = (
    -0.333333,
    0.19998549,
    -0.14264242,
    0.10952186,
    -0.084034495,
    0.057957582,
    -0.031177832,
    0.010914598,
    -0.0017936197,
)
_ASIN = (0.16666752, 0.074952975, 0.04547038, 0.024179503, 0.04216633)
# erfc(x) * exp(x * x), from 0 to where erfc rounds to 0.
_SCALED_ERFC = (
    (1.0, 1.2372752, 0.7303105, 0.22855914, 0.032639943),
    (1.0, 2.3656547, 2.3996582, 1.3229344, 0.40513703, 0.05785209),
)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        total = total * x + coefficient
    return total


def _reduced(x: Value, least: float) -> tuple[Value, Value]:
    """x as n * ln 2 + rest. Gives an integer that has n in its low bits, and the rest."""
    x = minimum(maximum(x, least), 89)
    shifted = x * math.log2(math.e) + _ROUNDER
    exponent = shifted - _ROUNDER
    return bitcast(shifted, I32), exponent * -_LN2_LOW + (exponent * -_LN2_HIGH + x)


def _exp(x: Value) -> Value:
    exponent, rest = _reduced(x, -150)
    # The power of two goes on in two halves, so that results may be denormal or infinite.
    power = exponent << 22
    half = power & -(1 << 23)
    first, second = half + (127 << 23), (power << 1) - half + (127 << 23)
    return _polynomial(rest, _EXP) * bitcast(first, F32) * bitcast(second, F32)


def exp_of_nonpositive(x: Value) -> Value:
    """The same bits as `exp` gives, in two thirds of the instructions."""
    # The power of two is made 2^65 too large and the polynomial as much too small, so that both are normal.
    x = maximum(x, -104)
    shifted = x * math.log2(math.e) + (_ROUNDER + 192)
    exponent = shifted - (_ROUNDER + 192)
    rest = exponent * -_LN2_LOW + (exponent * -_LN2_HIGH + x)
    return _polynomial(rest, [c * 2.0**-65 for c in _EXP]) * bitcast(bitcast(shifted, I32) << 23, F32)


def exp_beside_one(x: Value) -> Value:
    """Adding 1 to it gives the same bits as with `exp`. It is a quarter shorter, and has no tiny results."""
    exponent, rest = _reduced(x, -80)
    # Half the power of two is finite even where the result only just is.
    return _polynomial(rest, [2 * c for c in _EXP]) * bitcast((exponent << 23) + (126 << 23), F32)


def _log(x: Value) -> Value:
    is_tiny = x < 2.0**-126
    bits = bitcast(where(is_tiny, x * 2.0**23, x), I32)
    power = (bits - 0x3F3504F3) >> 23  # leaves a mantissa between sqrt(1/2) and sqrt(2)
    rest = bitcast(bits - (power << 23), F32) - 1
    exponent = arith.cast(where(is_tiny, power - 23, power), F32)
    result = exponent * _LN2_HIGH + (rest + (rest * rest * _polynomial(rest, _LOG) + exponent * _LN2_LOW))
    special = where(arith.equal(x, 0), -math.inf, where(x < 0, math.nan, x))
    return where((x > 0) & (x < math.inf), result, special)


def _log1p(x: Value) -> Value:
    total = x + 1
    # The second term gives back what rounding the sum lost.
    corrected = _log(total) + (x - (total - 1)) / total
    return where(arith.equal(total, 1), x, where((total > 0) & (total < math.inf), corrected, _log(total)))


def _saturating(x: Value, limit: float, fraction: tuple[Sequence[float], Sequence[float]]) -> Value:
    """An odd function that rounds to +-1 beyond `limit`."""
    x = minimum(maximum(x, -limit), limit)
    square = x * x
    result = x * _polynomial(square, fraction[0]) / _polynomial(square, fraction[1])
    return minimum(maximum(result, -1), 1)


def _tanh(x: Value) -> Value:
    return _saturating(x, 9.5, _TANH)


def _erf(x: Value) -> Value:
    return _saturating(x, 4.1, _ERF)


def _erfc(x: Value) -> Value:
    size = minimum(abs(x), 10.2)
    # The minimum keeps the product from being fused into the subtraction, which needs it rounded.
    square = minimum(size * size, 105)
    # `exp` magnifies what that rounding lost, so it is found from half the bits, whose square is exact.
    high = bitcast(bitcast(size, I32) & -(1 << 12), F32)
    lost = (high * high - square) + (size - high) * (size + high)
    scaled = _polynomial(size, _SCALED_ERFC[0]) / _polynomial(size, _SCALED_ERFC[1])
    tail = (scaled - scaled * lost) * _exp(-square)
    return where(x < 0, 2 - tail, tail)


def _expm1(x: Value) -> Value:
    exponent, rest = _reduced(x, -20)
    # Half the power of two is finite even where the result only just is.
    half = bitcast((exponent << 23) + (126 << 23), F32)
    fraction = rest * rest * _polynomial(rest, _EXP[2:]) + rest
    return where(abs(x) < 2.0**-25, x, (half * fraction + (half - 0.5)) * 2)


def _wave(x: Value, phase: float, library: Callable[[Value], Value]) -> Value:
    """The sine of x plus `phase` half turns."""
    wide = arith.cast(x, F64)
    half_turns = arith.round_(wide * (1 / math.pi) + phase)
    rest = (half_turns - phase) * -_PI_LOW + ((half_turns - phase) * -_PI_HIGH + wide)
    unsigned = arith.cast(rest * _polynomial(rest * rest, _SINE), F32)
    near = bitcast(bitcast(unsigned, I32) ^ arith.cast(half_turns, I32) << 31, F32)

    is_far = abs(x) > math.pi * _MOST_HALF_TURNS
    has_far = across_lanes(arith.cast(is_far, I32), arith.or_) > 0
    return flow.if_(has_far, lambda: [where(is_far, library(x), near)], lambda: [near])[0]


def _sin(x: Value) -> Value:
    return where(arith.equal(x, 0), x, _wave(x, 0, arith.sin))


def _cos(x: Value) -> Value:
    return _wave(x, 0.5, arith.cos)


def _with_sign_of(x: Value, size: Value) -> Value:
    return bitcast(bitcast(size, I32) | bitcast(x, I32) & -(1 << 31), F32)


def _atan(x: Value) -> Value:
    is_steep = abs(x) > 1
    slope = where(is_steep, 1 / abs(x), abs(x))
    square = slope * slope
    angle = slope * square * _polynomial(square, _ATAN) + slope
    return _with_sign_of(x, where(is_steep, math.pi / 2 - angle, angle))


def _small_angle(x: Value) -> tuple[Value, Value]:
    """Whether |x| is over a half. If so, half its arccosine; and otherwise its arcsine."""
    is_large = abs(x) > 0.5
    square = where(is_large, (1 - abs(x)) * 0.5, x * x)
    sine = where(is_large, arith.sqrt(square), abs(x))
    return is_large, sine * square * _polynomial(square, _ASIN) + sine


def _asin(x: Value) -> Value:
    is_large, angle = _small_angle(x)
    return _with_sign_of(x, where(is_large, math.pi / 2 - angle * 2, angle))


def _acos(x: Value) -> Value:
    is_large, angle = _small_angle(x)
    near_an_end = where(x < 0, math.pi - angle * 2, angle * 2)
    return where(is_large, near_an_end, math.pi / 2 - _with_sign_of(x, angle))


FLOAT32_FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    "arith.exp": _exp,
    "arith.expm1": _expm1,
    "arith.log": _log,
    "arith.log1p": _log1p,
    "arith.tanh": _tanh,
    "arith.sin": _sin,
    "arith.cos": _cos,
    "arith.asin": _asin,
    "arith.acos": _acos,
    "arith.atan": _atan,
    "arith.erf": _erf,
    "arith.erfc": _erfc,
}

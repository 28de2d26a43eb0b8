"""Arithmetic that takes more than one `arith` op, or that can fail."""

from __future__ import annotations

import math

from stepwell.dialects import arith, flow, tensor
from stepwell.dialects.arith import where
from stepwell.dialects.define import composite
from stepwell.ir import Value
from stepwell.ir.types import F32, is_float, is_half, is_integer

__all__ = [
    "clip",
    "divide",
    "floor_divide",
    "floor_mod",
    "is_finite",
    "is_inf",
    "is_nan",
    "remainder",
    "require_all",
    "sign",
    "widened",
]


def widened(x: Value) -> Value:
    """x in float32 if it is a 16-bit float, for formulas that would lose too much in between."""
    return arith.cast(x, F32) if is_half(x.dtype) else x


def require_all(holds: Value, message: str) -> None:
    """Stop the model with `message` unless every element is true."""
    everywhere = tensor.reduce(holds, axes=range(holds.rank), combine="min")
    flow.require(tensor.to_dim(everywhere) >= 1, message)


def _require_divisor(b: Value) -> None:
    if is_integer(b.dtype):
        require_all(arith.not_equal(b, 0), "integer division by zero")


@composite
def divide(a: Value, b: Value) -> Value:
    """a / b. Integers round towards zero, and a zero divisor among them is an error."""
    _require_divisor(b)
    return a / b


@composite
def remainder(a: Value, b: Value) -> Value:
    """What `divide` leaves over, with the sign of a."""
    _require_divisor(b)
    return arith.rem(a, b)


def _overshoots(rest: Value, b: Value) -> Value:
    """Where truncating a quotient rounded it up."""
    return arith.not_equal(rest, 0) & ((rest < 0) ^ (b < 0))


@composite
def floor_mod(a: Value, b: Value) -> Value:
    """What `floor_divide` leaves over, with the sign of b."""
    rest = remainder(a, b)
    return where(_overshoots(rest, b), rest + b, rest)


@composite
def floor_divide(a: Value, b: Value) -> Value:
    """a / b rounded down. Floats are divided exactly, as in NumPy, so that 1 // 0.1 is 9."""
    rest = remainder(a, b)
    correction = arith.cast(_overshoots(rest, b), a.dtype)
    if not is_float(a.dtype):
        return a / b - correction
    return where(arith.equal(b, 0), a / b, arith.round_((a - rest) / b) - correction)


@composite
def clip(x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    """Limit x to a range. `high` wins where the bounds cross, and NaN stays NaN."""
    x = x if low is None else arith.maximum(x, low)
    return x if high is None else arith.minimum(x, high)


@composite
def sign(x: Value) -> Value:
    """-1, 0 or 1. NaN stays NaN."""
    return where(x > 0, 1, x if x.dtype.kind == "u" else where(x < 0, -1, x))


@composite
def is_nan(x: Value) -> Value:
    """Whether each element is NaN."""
    return arith.not_equal(x, x)


@composite
def is_inf(x: Value) -> Value:
    """Whether each element is infinite."""
    return arith.equal(abs(x), math.inf) if is_float(x.dtype) else x < x


@composite
def is_finite(x: Value) -> Value:
    """Whether each element is neither infinite nor NaN."""
    return abs(x) < math.inf if is_float(x.dtype) else arith.equal(x, x)

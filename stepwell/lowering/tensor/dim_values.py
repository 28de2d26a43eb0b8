"""The functions that dims are made of, on values: int64 tensors, or registers."""

from __future__ import annotations

from collections.abc import Callable

from stepwell.dialects import arith
from stepwell.ir import Value
from stepwell.ir.types import I64


def floor_quotient(a: Value, b: Value) -> Value:
    quotient = a / b
    rest = a - quotient * b
    was_rounded_up = arith.not_equal(rest, 0) & arith.not_equal(b, 0) & ((rest ^ b) < 0)
    return quotient - arith.cast(was_rounded_up, I64)


FUNCTIONS: dict[str, Callable[[Value, Value], Value]] = {
    "floordiv": floor_quotient,
    "mod": lambda a, b: a - floor_quotient(a, b) * b,
    "min": arith.minimum,
    "max": arith.maximum,
    "broadcast": lambda a, b: arith.where(arith.equal(a, 1), b, a),
}

"""What a tensor's elements can be at least and at most, as far as the few ops before it show."""

from __future__ import annotations

import math

from stepwell.ir import DType, Value
from stepwell.ir.types import is_float, is_integer, value_range

_MOST_STEPS = 8


def fits(value: Value, dtype: DType) -> bool:
    """Whether every element of an integer tensor is also a value of this dtype."""
    (low, high), (least, most) = element_range(value), value_range(dtype)
    return is_integer(dtype) and least <= low and high <= most


def element_range(value: Value, steps: int = _MOST_STEPS) -> tuple[float, float]:
    """A NaN is left out of account: what it becomes as an integer is arbitrary anyway."""
    least, most = value_range(value.dtype)
    low, high = _unwrapped_range(value, steps)
    return (low, high) if least <= low <= high <= most else (least, most)


def _unwrapped_range(value: Value, steps: int) -> tuple[float, float]:
    op = value.op
    if value.constant is not None and value.constant.size:
        return value.constant.min().item(), value.constant.max().item()
    if op is None or steps == 0 or op.name not in _FOLLOWED:
        return value_range(value.dtype)
    (low, high), *others = (element_range(operand, steps - 1) for operand in op.operands)
    match op.name:
        case "arith.max" | "arith.min":
            pick = max if op.name == "arith.max" else min
            return pick(low, others[0][0]), pick(high, others[0][1])
        case "tensor.pad":
            return min(low, op["fill"]), max(high, op["fill"])
        case "tensor.view" | "tensor.reshape":
            return low, high
        case "arith.add" if is_integer(value.dtype):
            return low + others[0][0], high + others[0][1]
        case "arith.sub" if is_integer(value.dtype):
            return low - others[0][1], high - others[0][0]
        case "arith.round" | "arith.cast" if math.isfinite(low) and math.isfinite(high):
            if op.name == "arith.round" or is_integer(value.dtype):
                return (math.floor(low), math.ceil(high)) if is_float(op.operands[0].dtype) else (low, high)
    return value_range(value.dtype)


_FOLLOWED = frozenset(
    [f"arith.{name}" for name in ("max", "min", "add", "sub", "round", "cast")]
    + [f"tensor.{name}" for name in ("pad", "view", "reshape")]
)

"""What a tensor's elements can be at least and at most, as far as the few ops before it show."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stepwell.ir import Array, DType, Op, Trait, Value
from stepwell.ir.types import is_float, is_integer, value_range

_MOST_STEPS = 8
# Enough for the binomial filters of image processing, and fewer than trained weights keep in any float type.
_COARSE_BITS = 6


def is_step(op: Op, number_in: Callable[[Value], float | None]) -> bool:
    """Whether the last bit of a float operand may move an op's result by a whole step."""
    if op.name == "arith.cast":
        return is_float(op.operands[0].dtype) and not is_float(op.result.dtype)
    # Activations such as leaky ReLU compare with zero, and are continuous there.
    is_sign_test = op.name in ("arith.less", "arith.less_equal") and 0 in map(number_in, op.operands)
    return op.has(Trait.STEPS) and not is_sign_test


def has_coarse_filter(weights: Array, summed: Sequence[int]) -> bool:
    """Whether the weights of some sum are whole numbers, or have few digits, so that it may well be exact.

    A filter of zeros does not count: its sum is exact however it is computed.
    """
    if not is_float(weights.dtype):
        return True
    filters = np.moveaxis(weights, summed, range(-len(summed), 0))
    if filters.size == 0:
        return False
    # One weight of each filter rules nearly all of them out.
    first: tuple[Any, ...] = (..., *[0] * len(summed))
    suspects = filters[_is_coarse(filters[first])]
    axes = tuple(range(1, suspects.ndim))
    return bool((_is_coarse(suspects).all(axes) & suspects.any(axes)).any())


def _is_coarse(numbers: Array) -> Array:
    digits = np.ldexp(np.frexp(numbers)[0], _COARSE_BITS)
    is_coarse: Array = (digits == np.rint(digits)) | (numbers == np.rint(numbers))
    return is_coarse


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
    if op.name == "arith.and":
        masks = [x.constant.item() for x in op.operands if x.rank == 0 and x.constant is not None]
        return (0, masks[0]) if masks and masks[0] >= 0 else value_range(value.dtype)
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
    [f"arith.{name}" for name in ("max", "min", "add", "sub", "and", "round", "cast")]
    + [f"tensor.{name}" for name in ("pad", "view", "reshape")]
)

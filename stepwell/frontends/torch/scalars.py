"""Python's arithmetic on the numbers of a program, some of which are known only as it runs.

Such an int is a dim, a bool is a comparison of dims, and a float is a float64 tensor of rank 0.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from stepwell.dialects import arith, flow, nn, shapes, tensor
from stepwell.dialects.define import check
from stepwell.ir import Dim, DType, Expr, Value, dims
from stepwell.ir.dims.polynomial import extent_of
from stepwell.ir.types import BOOL, F64, I64, is_float

Scalar: TypeAlias = bool | int | float | Expr | dims.Condition | Value
"""As an op's argument, it may also be a tensor of any shape."""

_HIGHEST_POWER = 8


def as_tensor(x: Scalar, dtype: DType) -> Value:
    """A number or a tensor in this dtype. Integers wrap around, as PyTorch's do."""
    if isinstance(x, Value):
        return arith.cast(x, dtype)
    if isinstance(x, Expr | dims.Condition):
        return arith.scalar(as_int(x), dtype)
    with np.errstate(all="ignore"):
        return tensor.constant(np.array(x).astype(dtype))


def dtype_of(x: Scalar) -> DType:
    if isinstance(x, Value):
        return x.dtype
    return BOOL if isinstance(x, bool | dims.Condition) else F64 if isinstance(x, float) else I64


def from_tensor(x: Value) -> Scalar:
    """What `x.item()` gives."""
    x = nn.reshape(x, shape=()) if x.rank else x
    if x.constant is not None:
        return float(x.constant) if is_float(x.dtype) else x.constant.item()
    if is_float(x.dtype):
        return arith.cast(x, F64)
    number = shapes.dim_of(x)
    if x.dtype.itemsize == 8:
        flow.require(
            dims.absolute(number) < dims.MAX_SIGNED, "an integer of 2^40 or more cannot leave its tensor"
        )
    return number >= 1 if x.dtype == BOOL else number


def as_int(x: Scalar) -> Dim:
    if isinstance(x, Value):
        return shapes.dim_of(x)
    return dims.select(x, 1, 0) if isinstance(x, dims.Condition) else x if isinstance(x, Expr) else int(x)


def as_float(x: Scalar) -> Scalar:
    return float(x) if isinstance(x, int | float) else as_tensor(x, F64)


def as_truth(x: Scalar) -> dims.Truth:
    if isinstance(x, Value):
        return as_truth(from_tensor(arith.cast(x, BOOL)))
    return (
        x if isinstance(x, dims.Condition) else negated(dims.equal(x, 0)) if isinstance(x, Expr) else bool(x)
    )


def negated(x: Scalar) -> dims.Truth:
    return dims.not_negative(-1 - dims.margin(as_truth(x)))


def _function(
    of_numbers: Callable[..., Any], of_floats: Callable[..., Value], of_ints: Callable[..., Any] | None = None
) -> Callable[..., Scalar]:
    def apply(*operands: Scalar) -> Scalar:
        result: Scalar
        if all(isinstance(x, int | float) for x in operands):
            result = of_numbers(*operands)
            check(not isinstance(result, int) or result.bit_length() <= 128, "an integer is too large")
        elif of_ints is None or any(isinstance(x, float | Value) for x in operands):
            result = from_tensor(of_floats(*(as_tensor(x, F64) for x in operands)))
        else:
            result = of_ints(*map(as_int, operands))
        return result

    return apply


def _rounding(of_numbers: Callable[..., int], of_floats: arith.Unary) -> Callable[..., Scalar]:
    return _function(of_numbers, lambda x: arith.cast(of_floats(x), I64), lambda x: x)


def _power_of_numbers(base: float, exponent: float) -> Any:
    return base**exponent if abs(exponent) <= 128 else math.pow(base, exponent)


def _power_of_ints(base: Dim, exponent: Dim) -> Scalar:
    if isinstance(exponent, int) and 0 <= exponent <= _HIGHEST_POWER and extent_of(base) < 16:
        return dims.product([base] * exponent)
    dtype = F64 if dims.proven(exponent < 0) else I64
    return from_tensor(arith.pow_(arith.scalar(base, dtype), arith.scalar(exponent, dtype)))


def _folded(function: Callable[..., Scalar]) -> Callable[..., Scalar]:
    return lambda *operands: functools.reduce(function, operands)


def _choose(condition: Scalar, a: Scalar, b: Scalar) -> Scalar:
    if F64 in (dtype_of(a), dtype_of(b)):
        return from_tensor(arith.where(as_tensor(condition, BOOL), as_tensor(a, F64), as_tensor(b, F64)))
    chosen = dims.select(as_truth(condition), as_int(a), as_int(b))
    return as_truth(chosen) if dtype_of(a) == BOOL else chosen


def _bitwise(of_truths: Callable[..., dims.Truth], of_bits: arith.Binary) -> Callable[..., Scalar]:
    def apply(*operands: Scalar) -> Scalar:
        if all(dtype_of(x) == BOOL for x in operands):
            return of_truths(*map(as_truth, operands))
        return from_tensor(functools.reduce(of_bits, (as_tensor(x, I64) for x in operands)))

    return apply


_OPERATORS = ("add", "sub", "mul", "neg", "lt", "le", "gt", "ge")
_OF_FLOATS = ("sqrt", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "exp", "log")

FUNCTIONS: dict[str, Callable[..., Scalar]] = {
    **{name: _function(*[getattr(operator, name)] * 3) for name in _OPERATORS},
    **{name: _function(getattr(math, name), getattr(arith, name)) for name in _OF_FLOATS},
    "log2": _function(math.log2, lambda x: arith.log(x) / math.log(2)),
    "eq": _function(operator.eq, arith.equal, dims.equal),
    "ne": _function(operator.ne, arith.not_equal, lambda a, b: negated(dims.equal(a, b))),
    "truediv": _function(operator.truediv, arith.div),
    "floordiv": _function(operator.floordiv, nn.floor_divide, dims.floordiv),
    "mod": _function(operator.mod, nn.floor_mod, dims.mod),
    "pow": _function(_power_of_numbers, arith.pow_, _power_of_ints),
    "abs": _function(abs, arith.abs_, dims.absolute),
    "max": _folded(_function(max, arith.maximum, dims.maximum)),
    "min": _folded(_function(min, arith.minimum, dims.minimum)),
    "floor": _rounding(math.floor, arith.floor),
    "ceil": _rounding(math.ceil, arith.ceil),
    "trunc": _rounding(math.trunc, arith.trunc),
    "round": _rounding(round, arith.round_),
    "int": as_int,
    "float": as_float,
    "pos": lambda x: x,
    "not": negated,
    "and": _bitwise(dims.all_of, arith.and_),
    "or": _bitwise(dims.any_of, arith.or_),
    "ite": _choose,
}
"""By Python's names for them, which PyTorch's own have `sym_` in front of."""

FUNCTIONS["sum"] = lambda *terms: functools.reduce(FUNCTIONS["add"], terms)
FUNCTIONS["product"] = _folded(FUNCTIONS["mul"])
FUNCTIONS["lshift"] = lambda a, b: FUNCTIONS["mul"](a, FUNCTIONS["pow"](2, b))
FUNCTIONS["rshift"] = lambda a, b: FUNCTIONS["floordiv"](a, FUNCTIONS["pow"](2, b))


def function_name(name: str) -> str:
    """The key in `FUNCTIONS` of a name such as "torch.sym_max", "math.floor" or "operator.and_"."""
    return name.rpartition(".")[2].strip("_").removeprefix("sym_")

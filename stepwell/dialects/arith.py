"""The `arith` dialect: element ops on tensors, and at the loop level on scalars and vectors.

An op's operands have one shape, or are scalars. The functions here broadcast to make that so, and turn
Python numbers and dims into scalars. No op fails: integers wrap, and dividing one by zero gives 0.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stepwell.dialects import contents, tensor
from stepwell.dialects.define import register
from stepwell.errors import ModelError
from stepwell.ir import builder, dims
from stepwell.ir.core import DEFINITIONS, Op, OpDef, Operand, Trait, Value
from stepwell.ir.dims.polynomial import Dim, Expr
from stepwell.ir.forms import SIGNATURES
from stepwell.ir.types import (
    BOOL,
    F32,
    F64,
    I32,
    I64,
    Array,
    DType,
    RegisterType,
    TensorType,
    Type,
    is_float,
    is_half,
    is_integer,
    is_supported,
    value_range,
)

Unary = Callable[[Value], Value]
Binary = Callable[[Operand, Operand], Value]

FLOATS, INTEGERS, NUMBERS, BITS, ANY = "f", "iu", "fiu", "iub", "fiub"


def scalar(number: float | Expr, dtype: DType) -> Value:
    """A tensor of rank 0 that holds a number or the value of a dim."""
    if isinstance(number, Expr):
        return cast(tensor.from_dims(values=[number], shape=()), dtype)
    return tensor.constant(_representable(number, dtype), dtype)


def _representable(number: float, dtype: DType) -> float:
    if isinstance(number, np.ndarray) and number.ndim:
        raise ModelError("an array cannot be an operand until `constant` has made a tensor of it")
    if is_float(dtype):
        return float(number)
    low, high = value_range(dtype)
    if not (low <= number <= high and number == int(number)):
        raise ModelError(f"{number} is not a value of {dtype}")
    return bool(number) if dtype == BOOL else int(number)


def _as_value(operand: Operand, like: Value) -> Value:
    if isinstance(operand, Value):
        return operand
    if isinstance(like.type, RegisterType):
        assert not isinstance(operand, Expr)
        attributes = {"value": _representable(operand, like.dtype), "dtype": like.dtype}
        return builder.emit("loop.constant", (), attributes)[0]
    return scalar(operand, like.dtype)


def _same_dtype(*operands: Operand) -> list[Value]:
    like = next((operand for operand in operands if isinstance(operand, Value)), None)
    if like is None:
        raise ModelError("an element op needs a tensor among its operands")
    return [_as_value(operand, like) for operand in operands]


def _emit(name: str, operands: Sequence[Value], **attributes: Any) -> Value:
    shapes = {value.shape for value in operands} - {()}
    if len(shapes) > 1 and isinstance(operands[0].type, TensorType):
        shape = tensor.broadcast_shapes(*(value.shape for value in operands))
        operands = [tensor.broadcast_to(value, shape) if value.rank else value for value in operands]
    return builder.emit(name, operands, attributes)[0]


def _result_type(op: Op, dtype: DType) -> list[Type]:
    widest = op.operands[0].type
    for value in op.operands:
        other = value.type
        if type(other) is not type(widest) or (other.shape and widest.shape and other.shape != widest.shape):
            raise ModelError(f"{op.name} needs operands of one shape, not {widest} and {other}")
        widest = other if other.shape else widest
    if not isinstance(widest, (TensorType, RegisterType)):
        raise ModelError(f"{op.name} cannot take {widest}")
    return [widest if widest.dtype == dtype else type(widest)(dtype, widest.shape)]


def _has_short_repeats(array: Array) -> bool:
    """NumPy is five times slower when its innermost loop is this short, as where bytes are unpacked."""
    return array.ndim > 1 and array.size > 4096 and array.shape[-1] <= 4 and array.strides[-1] == 0


def _define(
    name: str,
    arity: int,
    kinds: str,
    function: Callable[..., Any],
    doc: str,
    on_dims: Callable[..., Dim | None] | None = None,
    gives: DType | None = None,
) -> Callable[..., Value]:
    full_name = f"arith.{name}"

    def build(*operands: Operand) -> Value:
        match operands:
            case Value(type=RegisterType()) as a, Value() as b:  # most ops are these, and need no broadcast
                return builder.emit(full_name, (a, b), {})[0]
        return _emit(full_name, _same_dtype(*operands))

    def infer(op: Op) -> list[Type]:
        dtype = op.operands[-1].type.dtype
        if len(op.operands) != arity or op.operands[0].type.dtype != dtype or op.attributes:
            raise ModelError(f"{name} cannot take {' and '.join(str(value.type) for value in op.operands)}")
        if dtype.kind not in kinds and not ("f" in kinds and is_float(dtype)):
            raise ModelError(f"{name} is not defined for {dtype}")
        return _result_type(op, dtype if gives is None else gives)

    def evaluate(*arrays: Array) -> Any:
        operands = [array.astype(F32) if is_half(array.dtype) else array for array in arrays]
        if not any(map(_has_short_repeats, operands)):
            return function(*operands)
        by_column = zip(*(np.moveaxis(x, -1, 0) for x in np.broadcast_arrays(*operands)), strict=True)
        return np.stack([function(*columns) for columns in by_column], axis=-1)

    def of_dims(op: Op) -> Array | None:
        is_bitwise = kinds == BITS and op.result.dtype != BOOL
        if on_dims is None or is_bitwise:
            return None
        return contents.each(on_dims, *map(contents.as_dims, op.operands))

    build.__doc__ = doc
    SIGNATURES[full_name] = (lambda x: None) if arity == 1 else (lambda a, b: None)
    register(OpDef(full_name, build, infer, evaluate, contents.propagator(of_dims)))
    return build


def _divide(a: Array, b: Array) -> Any:
    return (a - np.fmod(a, b)) // b if is_integer(a.dtype) else a / b


def _divide_dims(a: Dim, b: Dim) -> Dim | None:
    return dims.floordiv(a, b) if dims.proven(dims.all_of(a >= 0, b >= 0)) else None


def _remainder_dims(a: Dim, b: Dim) -> Dim | None:
    return dims.mod(a, b) if dims.proven(dims.all_of(a >= 0, b >= 1)) else None


def _power(a: Array, b: Array) -> Any:
    if not is_integer(a.dtype):
        return np.power(a, b)
    return np.where(b >= 0, a ** np.maximum(b, 0), np.where(abs(a) == 1, a ** (b & 1), 0))


def _indicator(truth: dims.Truth) -> Dim:
    return dims.select(truth, 1, 0)


def _comparison(name: str, function: np.ufunc, doc: str, on_dims: Callable[..., dims.Truth]) -> Binary:
    return _define(name, 2, ANY, function, doc, lambda a, b: _indicator(on_dims(a, b)), BOOL)


def _float_function(name: str, function: Callable[..., Any] | None = None) -> Unary:
    return _define(name, 1, FLOATS, function or getattr(np, name), f"The C library's `{name}`.")


add: Binary = _define("add", 2, NUMBERS, np.add, "a + b", lambda a, b: a + b)
sub: Binary = _define("sub", 2, NUMBERS, np.subtract, "a - b", lambda a, b: a - b)
mul: Binary = _define("mul", 2, NUMBERS, np.multiply, "a * b", lambda a, b: a * b)
div: Binary = _define("div", 2, NUMBERS, _divide, "a / b. Integers round towards zero.", _divide_dims)
rem: Binary = _define("rem", 2, NUMBERS, np.fmod, "The remainder of `div`, with a's sign.", _remainder_dims)
pow_: Binary = _define("pow", 2, NUMBERS, _power, "a to the power b. Integers round towards zero.")
maximum: Binary = _define("max", 2, ANY, np.maximum, "The larger; NaN if either is.", dims.maximum)
minimum: Binary = _define("min", 2, ANY, np.minimum, "The smaller; NaN if either is.", dims.minimum)
neg: Unary = _define("neg", 1, NUMBERS, np.negative, "-x", lambda x: -x)
abs_: Unary = _define("abs", 1, NUMBERS, np.abs, "The magnitude.", dims.absolute)

equal = _comparison("equal", np.equal, "a == b", dims.equal)
less = _comparison("less", np.less, "a < b", operator.lt)
less_equal = _comparison("less_equal", np.less_equal, "a <= b", operator.le)

and_: Binary = _define("and", 2, BITS, np.bitwise_and, "a & b", dims.minimum)
or_: Binary = _define("or", 2, BITS, np.bitwise_or, "a | b", dims.maximum)
xor: Binary = _define("xor", 2, BITS, np.bitwise_xor, "a ^ b")
not_: Unary = _define("not", 1, BITS, np.invert, "~x", lambda x: 1 - x)
shift_left: Binary = _define("shift_left", 2, INTEGERS, np.left_shift, "a << b; 0 once b passes the width.")
shift_right: Binary = _define("shift_right", 2, INTEGERS, np.right_shift, "a >> b, keeping the sign.")

round_: Unary = _define("round", 1, FLOATS, np.rint, "The nearest integer; a tie goes to the even one.")
floor, ceil, trunc = map(_float_function, ("floor", "ceil", "trunc"))
sqrt, exp, expm1, log, log1p = map(_float_function, ("sqrt", "exp", "expm1", "log", "log1p"))
sin, cos, tan, asin, acos, atan = map(_float_function, ("sin", "cos", "tan", "asin", "acos", "atan"))
sinh, cosh, tanh = map(_float_function, ("sinh", "cosh", "tanh"))
asinh, acosh, atanh = map(_float_function, ("asinh", "acosh", "atanh"))
erf, erfc = (_float_function(name, np.vectorize(getattr(math, name), [F64])) for name in ("erf", "erfc"))
atan2: Binary = _define("atan2", 2, FLOATS, np.atan2, "The C library's `atan2`.")


def not_equal(a: Operand, b: Operand) -> Value:
    return ~equal(a, b)


def where(condition: Value, a: Operand, b: Operand) -> Value:
    """a where the condition holds and b elsewhere. One of the two must be a Value."""
    return _emit("arith.where", [condition, *_same_dtype(a, b)])


def _infer_where(op: Op) -> list[Type]:
    condition, a, b = op.operands
    if condition.dtype != BOOL:
        raise ModelError(f"a condition must be bool, not {condition.dtype}")
    if a.dtype != b.dtype:
        raise ModelError(f"cannot choose between {a.dtype} and {b.dtype}")
    return _result_type(op, a.dtype)


def _chosen_dims(op: Op) -> Array:
    condition, a, b = np.broadcast_arrays(*map(contents.as_dims, op.operands))
    blended = contents.each(lambda c, x, y: y + (x - y) * c, condition, a, b)
    return np.where(condition == 1, a, np.where(condition == 0, b, blended))


def cast(x: Value, dtype: DType) -> Value:
    """Convert as C does. A float is truncated to an integer; if it does not fit, the result is arbitrary."""
    return x if x.dtype == dtype else _emit("arith.cast", [x], dtype=dtype)


def bitcast(x: Value, dtype: DType) -> Value:
    """The same bits, read as another dtype of the same width."""
    return x if x.dtype == dtype else _emit("arith.bitcast", [x], dtype=dtype)


def _infer_cast(op: Op) -> list[Type]:
    (x,), dtype = op.operands, op["dtype"]
    if not is_supported(dtype):
        raise ModelError(f"tensors of {dtype} are not supported")
    if op.name == "arith.bitcast":
        if x.dtype.itemsize != dtype.itemsize or BOOL in (x.dtype, dtype):
            raise ModelError(f"{x.dtype} cannot be read as {dtype}")
    return _result_type(op, dtype)


def _cast_array(x: Array, *, dtype: DType) -> Array:
    if is_float(x.dtype) and is_integer(dtype) and dtype.itemsize < 4:
        x = x.astype(I32)
    return (x.astype(F32) if is_half(x.dtype) or is_half(dtype) else x).astype(dtype)


def _cast_dims(op: Op) -> Array:
    elements = contents.as_dims(op.operands[0])
    if op.result.dtype == BOOL:
        return contents.each(lambda dim: 1 - _indicator(dims.equal(dim, 0)), elements)

    def converted(dim: Dim) -> Dim:
        """A constant may wrap in 32 bits. A size is taken to fit, as the model's author took it."""
        return dim if isinstance(dim, Expr) else int(np.array(dim, I64).astype(op["dtype"]))

    return contents.each(converted, elements)


register(OpDef("arith.where", where, _infer_where, np.where, contents.propagator(_chosen_dims)))
register(OpDef("arith.cast", cast, _infer_cast, _cast_array, contents.propagator(_cast_dims)))
register(OpDef("arith.bitcast", bitcast, _infer_cast, lambda x, dtype: x.view(dtype), contents.propagator()))

for _trait, _names in {
    Trait.EXACT: "max min neg abs where bitcast",
    Trait.COMMUTES: "add mul max min equal and or xor",
    Trait.CHEAP: "add sub mul neg abs max min cast and shift_right",
    Trait.STEPS: "round floor ceil trunc rem equal less less_equal bitcast",
}.items():
    for _name in _names.split():
        _definition = DEFINITIONS[f"arith.{_name}"]
        _definition.traits = (*_definition.traits, _trait)

COMBINE: dict[str, Binary] = {"add": add, "mul": mul, "max": maximum, "min": minimum}
"""The element op behind each `combine` attribute."""

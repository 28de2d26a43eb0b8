"""Constant folding."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from stepwell.dialects import arith, tensor, tensor_numpy
from stepwell.ir import Array, DType, Op, Trait, Value, attributes, dims
from stepwell.ir.rewriter import Replacement, rule
from stepwell.ir.types import I64, DimType
from stepwell.lowering.tensor import views

# A result may be stored if it has at most this many elements. A larger one may have twice the bytes of its
# operands, but no more than they have if it comes from an element op, which would widen or unpack them.
_FREELY_FOLDED = 1 << 16
_MOST_STEPS = 12


def scalar_of(value: Value) -> Any:
    """The number in a constant of rank 0, or None."""
    return value.constant.item() if value.rank == 0 and value.constant is not None else None


def stored_constant(value: Value) -> Array | None:
    """The array behind a constant or a view of one."""
    view = views.producer(value, "tensor.view")
    return value.constant if value.constant is not None or view is None else view.operands[0].constant


def constant_array(value: Value) -> Array | None:
    """The contents of a constant, or of a view of one that has fixed sizes. Broadcasts take no memory."""
    view = views.producer(value, "tensor.view")
    if value.constant is not None or view is None:
        return value.constant
    stored = view.operands[0].constant
    if stored is None or attributes.free_symbols(view.attributes):
        return None
    return tensor_numpy.view(stored, **view.attributes)


@rule("")
def use_known_contents(op: Op) -> Replacement:
    if not op.results or op.name == "tensor.constant" or any(value.known is None for value in op.results):
        return None
    if op.name == "tensor.view" and _is_broadcast(op):
        return None
    if all(value.constant is not None for value in op.results):
        return [tensor.constant(value.constant) for value in op.results]
    # A composite may hold checks, so it stays until it is decomposed.
    if op.name == "tensor.from_dims" or op.dialect == "nn":
        return None
    known = np.asarray(op.result.known)
    if any(element is None for element in known.flat):
        return None
    return tensor.from_dims(values=list(known.flat), shape=known.shape, dtype=op.result.dtype)


def _is_broadcast(view: Op) -> bool:
    return not set(views.moving_axes(view.result.shape)) <= set(views.used_axes(view))


@rule("tensor.to_dim")
def use_known_dim(op: Op) -> Replacement:
    (x,) = op.operands
    # `shapes.as_size` names a long spelling on purpose, so only numbers and plain symbols are put back.
    if x.known is None or not (x.constant is not None or dims.as_symbol(x.known.item())):
        return None
    return Value(DimType(I64, (tensor.to_dim(x, signed=op["signed"]),)))


@rule("tensor.view")
def fold_view_of_constant(op: Op) -> Replacement:
    """Store a constant in the order in which it is read, but never store its repeats."""
    array, shape, used = op.operands[0].constant, op.result.shape, views.used_axes(op)
    if array is None:
        return None
    sizes: list[Any] = [shape[axis] for axis in used]
    index = views.source_position(op, views.position_along(used, len(shape)))
    if attributes.free_symbols((*sizes, *index)) or math.prod(sizes) > max(array.size, 1):
        return None
    compact = tensor_numpy.view(array, shape=sizes, index=index)
    if not _is_broadcast(op):
        return tensor.constant(compact.reshape(np.array(shape, I64)))
    if tuple(sizes) == array.shape and index == dims.indices(len(sizes)):
        return None
    return tensor.spread(tensor.constant(compact), shape, used)


def is_fixed(value: Value, steps: int = _MOST_STEPS) -> bool:
    """Whether a value is a constant, or follows from constants by the quick ops that widen weights."""
    op = value.op
    if value.constant is not None or op is None or steps == 0:
        return value.constant is not None
    is_quick = op.has(Trait.MOVES) or op.has(Trait.CHEAP)
    return is_quick and not op.symbols() and all(is_fixed(operand, steps - 1) for operand in op.operands)


def fixed_array(value: Value) -> Array:
    """The contents of a value for which `is_fixed` holds, however wide."""
    if value.constant is not None:
        return value.constant
    assert value.op is not None and value.op.definition.evaluate is not None
    with np.errstate(all="ignore"):
        array = value.op.definition.evaluate(*map(fixed_array, value.op.operands), **value.op.attributes)
    return np.asarray(array, value.dtype)


def widened_now(value: Value, dtype: DType) -> Value:
    """A cast, which is done at once if the value is fixed, however large it is."""
    return tensor.constant(fixed_array(value), dtype) if is_fixed(value) else arith.cast(value, dtype)


@rule("tensor.", "arith.")
def fold_constants(op: Op) -> Replacement:
    evaluate = op.definition.evaluate
    if evaluate is None or op.name == "tensor.view" or not op.operands:
        return None
    stored = [stored_constant(value) for value in op.operands]
    if any(array is None for array in stored) or op.symbols():
        return None
    arrays = [constant_array(value) for value in op.operands]
    stored_bytes = sum(array.nbytes for array in stored if array is not None)
    budget = stored_bytes * (1 if op.dialect == "arith" else 2) // op.result.dtype.itemsize
    budget = max(budget, _FREELY_FOLDED)
    if dims.estimate(op.result.size) > budget or any(x is None or x.size > budget for x in arrays):
        return None
    with np.errstate(all="ignore"):
        return tensor.constant(evaluate(*arrays, **op.attributes), op.result.dtype)


FOLDING = [use_known_contents, use_known_dim, fold_view_of_constant, fold_constants]

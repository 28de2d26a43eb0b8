"""The `memory` dialect: where each tensor lives.

At this level a kernel has no result. It writes into memory that it is given, and ops run in their order.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from stepwell.dialects.define import check, primitive, register, statement
from stepwell.dialects.kernel import check_arguments
from stepwell.ir import Array, Dim, DType, Op, Region, Shape, Value, builder, dims
from stepwell.ir.core import OpDef
from stepwell.ir.types import MemoryType, Type

_POISON = 0xFF
"""As a float it is NaN, so the evaluator shows any use of memory that nothing wrote."""


def poisoned(shape: Sequence[int], dtype: DType) -> Array:
    array = np.empty(shape, dtype)
    array.reshape(-1).view(np.uint8).fill(1 if dtype.kind == "b" else _POISON)
    return array


def check_writable(value: Value) -> None:
    check(isinstance(value.type, MemoryType), f"{value.type} cannot be written")


@primitive("memory.allocate", evaluate=lambda shape, dtype, **plan: poisoned(shape, dtype), is_pure=False)
def allocate(
    *, shape: Sequence[Dim], dtype: DType, output: int | None = None, slot: int | None = None
) -> Type:
    """Memory for one tensor, in row-major order, which holds nothing yet.

    If it is the `output` of that number, the caller's array serves when it is large enough. `plan-memory`
    chooses its `slot` of the arena.
    """
    return MemoryType(dtype, tuple(shape))


def _window(block: Array, *, corner: Sequence[int], shape: Sequence[int]) -> Any:
    box: Any = tuple(slice(first, first + size) for first, size in zip(corner, shape, strict=True))
    return block[(*box, ...)]


@primitive("memory.window", evaluate=_window)
def window(block: Value, *, corner: Sequence[Dim], shape: Sequence[Dim]) -> Type:
    """A box of the same memory."""
    check_writable(block)
    check(len(corner) == len(shape) == block.rank, "a window has the rank of its block")
    return MemoryType(block.dtype, tuple(shape))


@primitive("memory.reshape", evaluate=lambda block, shape: block.reshape(shape))
def reshape(block: Value, *, shape: Sequence[Dim]) -> Type:
    """The same memory, in another shape. It cannot be a window."""
    check_writable(block)
    check(block.op is None or block.op.name != "memory.window", "a window cannot be reshaped")
    return MemoryType(block.dtype, tuple(shape))


def _fill_border(block: Array, *, low: Sequence[int], high: Sequence[int], fill: float) -> None:
    for axis, (before, after) in enumerate(zip(low, high, strict=True)):
        along = np.moveaxis(block, axis, 0)
        along[:before] = along[len(along) - after :] = fill


@statement("memory.fill_border", evaluate=_fill_border)
def fill_border(block: Value, *, low: Sequence[Dim], high: Sequence[Dim], fill: float) -> None:
    """Fill the first `low` and the last `high` positions of each axis. This is what is left of a pad."""
    check_writable(block)
    check(len(low) == len(high) == block.rank, "each axis needs its amounts")


def write(operands: Sequence[Value], destination: Value, body: Region, **attributes: Any) -> None:
    """Compute the body of a `kernel.group`, or with `tile` that of a `kernel.chain`, into the last operand.

    A scatter's destination is the memory that it updates.
    """
    builder.emit("memory.write", [*operands, destination], attributes, None, [body])


def _infer_write(op: Op) -> list[Type]:
    *operands, destination = op.operands
    (body,) = op.regions
    check_arguments(operands, body)
    check_writable(destination)
    (result,) = body.yielded
    check((result.dtype, result.shape) == (destination.dtype, destination.shape), "the result does not fit")
    return []


register(OpDef("memory.write", write, _infer_write, is_pure=False))


def strides_of(value: Value) -> Shape:
    """How far apart neighbours on each axis lie, in elements."""
    while value.op is not None and value.op.name == "memory.window":
        value = value.op.operands[0]
    return dims.row_major_strides(value.shape)

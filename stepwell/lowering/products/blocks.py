"""Finds the products in which both operands are integers times a scale for each block of the summed axis.

Each block can then be summed exactly by dot instructions, and scaled afterwards.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from stepwell.dialects import arith, tensor
from stepwell.dialects.define import replaced
from stepwell.ir import Trait, Value, builder, dims
from stepwell.ir.types import F32, I16, I32, is_integer, value_range
from stepwell.lowering.tensor import views
from stepwell.lowering.tensor.folding import is_fixed
from stepwell.lowering.tensor.ranges import element_range, fits

# Shorter blocks would spend more on scaling than the dot instructions save.
_BLOCKS = (256, 128, 64, 32, 16)
_MOST_STEPS = 8


class Scaled(NamedTuple):
    numbers: Value
    scales: Value


def in_blocks(rows: Value, weights: Value) -> tuple[Scaled, Scaled] | None:
    """For rows [..., depth] and weights [depth, columns]: int16 with the depth as [blocks, block], and
    scales with it as [blocks]."""
    if weights.dtype != F32 or weights.rank != 2 or not is_fixed(weights) or weights.size == 0:
        return None
    if (a := _factors(rows, _MOST_STEPS)) is None or (b := _factors(weights, _MOST_STEPS)) is None:
        return None
    depth, last = weights.shape[0], rows.rank - 1
    largest_term = _magnitude(a.numbers) * _magnitude(b.numbers)
    for block in _BLOCKS:
        is_exact = block * largest_term <= value_range(I32)[1]
        is_shared = views.repeats(a.scales, last, block) and views.repeats(b.scales, 0, block)
        if depth % block == 0 and is_exact and is_shared:
            return _split(a, last, block), _split(b, 0, block)
    return None


def _magnitude(numbers: Value) -> float:
    return max(map(abs, element_range(numbers)))


def _factors(value: Value, steps: int) -> Scaled | None:
    op = value.op
    if op is None or steps == 0:
        return None
    if op.has(Trait.MOVES) and (inner := _factors(op.operands[0], steps - 1)):
        return Scaled(*(builder.emit_like(op, [factor]) for factor in inner))
    if op.name == "arith.mul" and op.operands[0].rank:
        numbers = _as_int16(op.operands[0], steps)
        return None if numbers is None else Scaled(numbers, tensor.broadcast_to(op.operands[1], value.shape))
    return None


def _as_int16(value: Value, steps: int) -> Value | None:
    """Floats that are known to be small whole numbers."""
    op = value.op
    if (array := value.constant) is not None:
        is_whole = ((np.rint(array) == array) & (np.abs(array) <= value_range(I16)[1])).all()
        return tensor.constant(array, I16) if is_whole else None
    if op is None or steps == 0:
        return None
    if op.name == "arith.cast":
        (x,) = op.operands
        is_small = is_integer(x.dtype) and (np.can_cast(x.dtype, I16) or fits(x, I16))
        return arith.cast(x, I16) if is_small else None
    if not (op.has(Trait.MOVES) or op.name == "arith.sub"):
        return None
    parts = [part for x in op.operands if (part := _as_int16(x, steps - 1)) is not None]
    if len(parts) < len(op.operands):
        return None
    could_wrap = len(parts) > 1 and sum(map(_magnitude, parts)) > value_range(I16)[1]
    return None if could_wrap else builder.emit_like(op, parts)


def _split(operand: Scaled, axis: int, block: int) -> Scaled:
    shape = operand.numbers.shape
    blocks = shape[axis] // block
    position = tuple(dims.index(k, size) for k, size in enumerate(replaced(shape, axis, blocks)))
    source, index = views.behind_moves(operand.scales, replaced(position, axis, position[axis] * block))
    plain = dims.bind(position, dims.indices(len(shape)))
    return Scaled(
        tensor.reshape(operand.numbers, shape=replaced(shape, axis, blocks, block)),
        tensor.view(
            source, shape=replaced(shape, axis, blocks), index=[dims.substitute(i, plain) for i in index]
        ),
    )

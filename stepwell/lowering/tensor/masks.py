"""Finds the position on an axis from which a mask hides everything, as a causal one does."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from stepwell.ir import Array, Dim, Expr, Shape, Trait, Value, dims
from stepwell.ir.dims.polynomial import Kind, symbols_of
from stepwell.ir.types import BOOL, I32, I64, is_float
from stepwell.lowering.tensor import views
from stepwell.lowering.tensor.folding import scalar_of

_MOST_STEPS = 16


def end_of(x: Value, axis: int, hidden: float) -> Dim | None:
    """A dim of x's other positions, from which on along an axis x is `hidden`: 0 or minus infinity.

    What is hidden is taken to be finite, so that adding minus infinity or multiplying by 0 hides it.
    """
    position = tuple(
        0 if size == 1 else index for size, index in zip(x.shape, dims.indices(x.rank), strict=True)
    )
    key = position[axis]
    end = _Search(key).end(x, position, hidden, _MOST_STEPS) if isinstance(key, Expr) else None
    return end if end is not None and any(symbol.kind is Kind.INDEX for symbol in symbols_of(end)) else None


class _Search:
    def __init__(self, key: Expr) -> None:
        self.key = key

    def end(self, value: Value, position: Shape, hidden: float, steps: int) -> Dim | None:
        """The key from which on the value is `hidden`, which may also be a bool."""
        op = value.op
        if op is None or steps == 0 or not value.rank:
            return None
        if value.constant is not None:
            return self.end_in_table(value.constant, position, hidden)

        def of(k: int, wanted: float) -> Dim | None:
            return self.end(op.operands[k], position, wanted, steps - 1)

        if op.has(Trait.MOVES):
            return self.end(op.operands[0], views.source_position(op, position), hidden, steps - 1)
        numbers = list(map(scalar_of, op.operands))
        match op.name, hidden:
            case "arith.where", _ if hidden in numbers[1:]:
                return _either(
                    of(0, numbers[1] == hidden), lambda: of(2 if numbers[1] == hidden else 1, hidden)
                )
            case "arith.not", _ if value.dtype == BOOL:
                return of(0, not hidden)
            case ("arith.and", False) | ("arith.or", True) if value.dtype == BOOL:
                return _either(of(0, hidden), lambda: of(1, hidden))
            case "arith.less" | "arith.less_equal", _:
                a, b = (self.number(operand, position, steps) for operand in op.operands)
                return (
                    None
                    if a is None or b is None
                    else self.end_of_sign(b - a - (op.name == "arith.less"), hidden)
                )
            case "arith.cast", _ if is_float(op.operands[0].dtype) and is_float(value.dtype):
                return of(0, hidden)
            case "arith.exp", 0:
                return of(0, -math.inf)
            case "arith.mul" | "arith.div", 0:
                return of(0, 0)
            case "arith.add", _ if hidden == -math.inf:
                return _either(of(1, hidden), lambda: of(0, hidden))
            case "arith.sub" | "arith.min", _ if hidden == -math.inf:
                return of(0, hidden)
            case "arith.mul" | "arith.div", _ if hidden == -math.inf and 0 < (numbers[1] or 0) < math.inf:
                return of(0, hidden)
        return None

    def end_of_sign(self, margin: Dim, holds: float) -> Dim | None:
        """The key from which on `margin >= 0` holds, or fails."""
        if dims.coefficient(margin, self.key) != (1 if holds else -1):
            return None
        return self.key - margin if holds else margin + self.key + 1

    def end_in_table(self, table: Array, position: Shape, hidden: float) -> Dim | None:
        """For a constant matrix that is hidden above some diagonal."""
        moving = [index for index, size in zip(position, table.shape, strict=True) if size != 1]
        if len(moving) != 2 or table.size == 0:
            return None
        is_shown = table.squeeze() != hidden
        last_shown = is_shown.shape[1] - 1 - np.argmax(is_shown[:, ::-1], axis=1)
        diagonal = int((last_shown - np.arange(len(is_shown))).max())
        row, column = moving
        return self.end_of_sign(row + diagonal - column, False) if diagonal < is_shown.shape[1] - 1 else None

    def number(self, value: Value, position: Shape, steps: int) -> Dim | None:
        """An element of a tensor of positions, as a dim."""
        op = value.op
        if op is None or steps == 0 or value.dtype not in (I32, I64):
            return None
        if value.known is not None and value.known.size == 1:
            known: Dim | None = value.known.item()
            return known
        if value.constant is not None:
            is_count = value.rank == 1 and value.constant.size and (np.diff(value.constant) == 1).all()
            return position[0] + int(value.constant[0]) if is_count else None
        if op.name == "tensor.iota":
            return position[0]
        if op.has(Trait.MOVES):
            return self.number(op.operands[0], views.source_position(op, position), steps - 1)
        if op.name not in ("arith.add", "arith.sub", "arith.cast"):
            return None
        parts = [self.number(x, position if x.rank else (), steps - 1) for x in op.operands]
        first, last = parts[0], parts[-1]
        if first is None or last is None:
            return None
        return {"arith.add": first + last, "arith.sub": first - last}.get(op.name, first)


def _either(found: Dim | None, otherwise: Callable[[], Dim | None]) -> Dim | None:
    return otherwise() if found is None else found

"""Transposes squares of vectors in registers."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import loop
from stepwell.ir import Value
from stepwell.lowering.loops.scope import widened_to


def can_transpose(count: int, width: int) -> bool:
    """Whether this many vectors of this width are whole squares that `transposed` takes."""
    return width > 1 and width & (width - 1) == 0 and count % width == 0


def transposed(values: Sequence[Value]) -> list[Value]:
    """Swaps the blocks off the diagonal, at each size of block in turn."""
    width = len(values)
    rows = [widened_to(value, width) for value in values]
    block = 1
    while block < width:
        upper = [k + width - block if k & block else k for k in range(width)]
        for first in range(width):
            if not first & block:
                a, b = rows[first], rows[first + block]
                rows[first] = loop.shuffle(a, b, lanes=upper)
                rows[first + block] = loop.shuffle(a, b, lanes=[k + block for k in upper])
        block *= 2
    return rows

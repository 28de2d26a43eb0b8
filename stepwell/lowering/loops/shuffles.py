"""Moves lanes about in registers, to transpose squares and to combine lanes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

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


def sums_of_runs(vectors: Sequence[Value], run: int) -> list[Value]:
    """For each vector, the sum of each run of so many lanes, which is a power of two.

    Vectors are added up two at a time, so that they stay whole. Narrower ones would become x86's horizontal
    adds, which confine the sums before them to half of AVX-512's registers.
    """
    width = loop.lanes_of(vectors[0])
    joined = list(vectors)
    for _ in range(run.bit_length() - 1):
        pairs = zip(joined[0::2], [*joined[1::2], joined[-1]], strict=False)
        even, odd = range(0, 2 * width, 2), range(1, 2 * width, 2)
        joined = [loop.shuffle(a, b, lanes=even) + loop.shuffle(a, b, lanes=odd) for a, b in pairs]
    lanes = width // run
    return [loop.extract(joined[k // run], start=k % run * lanes, lanes=lanes) for k in range(len(vectors))]


def across_lanes(vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """A vector's lanes, combined into one scalar."""
    width = loop.lanes_of(vector)
    if width == 1:
        return vector
    low, high = (loop.extract(vector, start=k * (width // 2), lanes=width // 2) for k in (0, 1))
    total = across_lanes(combine(low, high), combine)
    return combine(total, loop.extract(vector, start=width - 1)) if width % 2 else total

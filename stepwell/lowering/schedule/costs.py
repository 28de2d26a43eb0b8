"""What the schedulers share: the cost of a formula, and the vector widths that cover an axis."""

from __future__ import annotations

from typing import Any

from stepwell.ir import Dim, dims
from stepwell.lowering.kernels.formula import Apply, Load, Reduce, Term, positions_in, walk
from stepwell.lowering.kernels.nests import Map

Schedule = dict[str, Any]

TASK_CYCLES = 2000
"""A task should far outlast the cost of starting it, and still leave many to share out."""

# Cycles for one vector, from the count of instructions. Two or three simple ones issue in a cycle.
_CYCLES = {"div": 4, "sqrt": 6, "exp": 7, "tanh": 8, "erf": 9, "log": 12, "erfc": 18}
_SIMPLE_CYCLES, _LOAD_CYCLES = 0.4, 0.6


def vector_cycles(term: Term) -> int:
    """Roughly what one vector of a formula costs."""
    cycles = 1.0
    for part in walk(term):
        if isinstance(part, Reduce):
            # One that is hoisted out of a row visits each of the row's elements once.
            is_hoisted = len(part.variables) < len(term.variables)
            trips = 1 if is_hoisted else dims.estimate(dims.product(axis.size for axis in part.axes))
            cycles += vector_cycles(part.body) * trips
        elif isinstance(part, Apply):
            cycles += _CYCLES.get(part.name.removeprefix("arith."), _SIMPLE_CYCLES)
        elif isinstance(part, Load):
            cycles += _LOAD_CYCLES
    return max(round(cycles), 1)


def vector_widths(size: Dim, *widths: int) -> tuple[int, ...]:
    """The widths that cover an axis, widest first: these, then one for what they leave over."""
    if not isinstance(size, int):
        return tuple(dict.fromkeys([*widths, 1]))
    used = []
    for width in widths:
        if size >= width:
            used.append(width)
            size %= width
    return (*used, size) if size else tuple(used) or (1,)


def last_axis_widths(nest: Map, lanes: int) -> tuple[int, ...]:
    """Two vectors at a time where the size is fixed, unless an address is regular only over fewer lanes."""
    axis, addresses = nest.axes[-1], [nest.address, *positions_in(nest.value)]
    if not isinstance(axis.size, int) or axis.size == 0:
        return vector_widths(axis.size, lanes)
    whole = [axis.size] if axis.size <= 3 * lanes else []
    for width in (*whole, 2 * lanes, lanes, lanes // 2):
        lane = dims.index("lane", width)
        start = 0 if width == axis.size else dims.index("strip") * width
        strip = dims.bind([axis.variable], [start + lane])
        if all(dims.coefficient(dims.substitute(address, strip), lane) is not None for address in addresses):
            return vector_widths(axis.size, width)
    return vector_widths(axis.size, lanes)

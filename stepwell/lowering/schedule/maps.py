"""Schedules for the nests that visit each point once.

- `lanes`: the vector widths that cover the last axis.
- `sum_lanes`: those for a reduction that is vectorised along its own axis.
- `sum_block`: how many terms of a float sum are added up before they join its total.
- `pixels`, `stride`: for a sliding window, how many neighbouring results share their loads.
- `turn`: for a transpose, the axis read along memory. It goes innermost, and `pixels` fill the stores.
- `split`, `chunk`: a task has one position on each axis before `split`, and `chunk` steps of that one.
- `cycles`: the cost of a point.
"""

from __future__ import annotations

import dataclasses
import math

from stepwell.ir import dims
from stepwell.ir.types import is_float
from stepwell.lowering.kernels.formula import Axis, Load, Lookup, Reduce, Term, walk
from stepwell.lowering.kernels.nests import Border, Map, Scan, Scatter, Sort, turned
from stepwell.lowering.schedule.costs import (
    TASK_CYCLES,
    Schedule,
    last_axis_widths,
    vector_cycles,
    vector_widths,
)
from stepwell.target import CACHE_LINE, Target

# Eight sums, a row of taps and one input fit in sixteen registers.
_MOST_PIXELS, _MOST_TAPS = 8, 7
# Independent vectors in a reduction hide the latency of each add, and read whole cache lines.
_SUM_VECTORS = 4
# In one running float32 total, a million terms of 0.1 come out 1% wrong; in blocks of this many, 0.004%.
_SUM_BLOCK = 4096
_SORT_STEPS, _SCAN_STEPS = 40, 2
_BORDER_CYCLES = 10


def schedule_border(nest: Border, target: Target) -> Schedule:
    """`axes` has each padded axis, and how many of the axes before it threads share.

    A border on the last axis touches most cache lines, so each thread fills the rows that it wrote.
    """
    last = len(nest.shape) - 1
    padded = [axis for axis, amounts in enumerate(zip(nest.low, nest.high, strict=True)) if amounts != (0, 0)]
    return {
        "lanes": (target.lanes(nest.dtype.itemsize), 1) if nest.strides[-1:] == (1,) else (1,),
        "axes": tuple((axis, max(axis - 1, 0) if axis == last else 0) for axis in padded),
        "cycles": _BORDER_CYCLES,
    }


def schedule_map(nest: Map, target: Target) -> Schedule:
    lanes, axes = target.lanes(4), nest.axes
    terms = [nest.value, *(nest.indices if isinstance(nest, Scatter) else ())]
    reductions = [term for term in walk(*terms) if isinstance(term, Reduce) and term.axes]
    inner = [reduction for reduction in reductions if axes and reduction.depends_on(axes[-1])]
    chosen: Schedule
    if (turn := _axis_to_turn(nest, reductions, lanes)) is not None:
        nest = dataclasses.replace(nest, axes=turned(axes, turn))
        # Without sums to keep in registers, a whole cache line is stored at once.
        stores_lines = not reductions and dims.estimate(axes[-1].size) % (2 * lanes) == 0
        chosen = {
            **_window(nest, inner),
            "lanes": vector_widths(axes[turn].size, lanes),
            "pixels": max(CACHE_LINE // 4, lanes) if stores_lines else lanes,
            "turn": turn,
        }
    elif not axes or not _can_vectorize(nest, inner):
        chosen = {"lanes": (1,)}
    elif window := _window(nest, inner):
        chosen = {"lanes": vector_widths(axes[-1].size, lanes), **window}
    elif inner:
        chosen = {"lanes": vector_widths(axes[-1].size, _SUM_VECTORS * lanes, lanes)}
    else:
        chosen = {"lanes": last_axis_widths(nest, lanes)}
    if reductions:
        has_latency = all(is_float(reduction.dtype) for reduction in reductions)
        chosen["sum_lanes"] = (_SUM_VECTORS * lanes, lanes) if has_latency else (lanes,)
    if any(map(_may_be_long_sum, reductions)):
        chosen["sum_block"] = _SUM_BLOCK
    # Updates may meet, so a scatter runs in order.
    if axes and not isinstance(nest, Scatter):
        chosen |= _tasks(nest, chosen, reductions, lanes)
    return chosen


def _may_be_long_sum(reduction: Reduce) -> bool:
    count = dims.product(axis.size for axis in reduction.axes)
    return reduction.combine == "add" and is_float(reduction.dtype) and not dims.proven(count <= _SUM_BLOCK)


def _is_contiguous(term: Term, axis: Axis) -> bool:
    lookups = (part for part in walk(term) if isinstance(part, Lookup))
    if any(index.depends_on(axis) for lookup in lookups for index in lookup.indices):
        return False
    steps = [dims.coefficient(part.address, axis.variable) for part in walk(term) if isinstance(part, Load)]
    return all(step is not None and dims.estimate(step) in (0, 1) for step in steps)


def _axis_to_turn(nest: Map, reductions: list[Reduce], lanes: int) -> int | None:
    is_hoisted = not all(reduction.depends_on(axis) for reduction in reductions for axis in nest.axes)
    if type(nest) is not Map or not nest.axes or is_hoisted:
        return None
    *others, last = nest.axes
    if dims.coefficient(nest.address, last.variable) != 1 or dims.estimate(last.size) < lanes:
        return None
    if _is_contiguous(nest.value, last) or any(_is_contiguous(r.body, r.axes[-1]) for r in reductions):
        return None
    for k, axis in enumerate(others):
        fills_a_vector = dims.estimate(axis.size) >= lanes
        if fills_a_vector and nest.value.depends_on(axis) and _is_contiguous(nest.value, axis):
            return k
    return None


def _can_vectorize(nest: Map, inner: list[Reduce]) -> bool:
    last = nest.axes[-1]
    step = dims.coefficient(nest.address, last.variable)
    if isinstance(nest, Sort):
        return False
    if isinstance(nest, Scatter):
        return bool(step) and not any(index.depends_on(last) for index in nest.indices)
    if isinstance(nest, Scan):
        return step == 1
    # A reduction that runs along memory is better vectorised over its own axis.
    long = [reduction for reduction in inner if dims.estimate(reduction.axes[-1].size) >= 4]
    along_memory = [reduction for reduction in long if _is_contiguous(reduction.body, reduction.axes[-1])]
    return all(_is_contiguous(reduction, last) for reduction in along_memory)


def _window(nest: Map, inner: list[Reduce]) -> Schedule:
    if len(inner) != 1 or len(nest.axes) < 2 or type(nest) is not Map:
        return {}
    row, taps = nest.axes[-2], inner[0].axes[-1]
    if not isinstance(taps.size, int) or taps.size > _MOST_TAPS:
        return {}
    pixels = _MOST_PIXELS
    if isinstance(row.size, int) and row.size:
        pixels = dims.ceildiv(row.size, dims.ceildiv(row.size, _MOST_PIXELS))
    for load in walk(inner[0]):
        if isinstance(load, Load):
            step, tap_step = (dims.coefficient(load.address, axis.variable) for axis in (row, taps))
            if step and tap_step and isinstance(stride := dims.floordiv(step, tap_step), int):
                return {"pixels": pixels, "stride": stride}
    return {}


def _tasks(nest: Map, chosen: Schedule, reductions: list[Reduce], lanes: int) -> Schedule:
    axes, widest = nest.axes, chosen["lanes"][0]
    last = len(axes) - 1
    cycles = vector_cycles(nest.value) / (lanes if widest > 1 or reductions else 1)
    if isinstance(nest, Scan | Sort):
        cycles *= dims.estimate(nest.along.size) * (_SORT_STEPS if isinstance(nest, Sort) else _SCAN_STEPS)
    # Splitting inside a hoisted reduction would repeat it in every task.
    hoisted_at = [max(sum(map(reduction.depends_on, axes)) - 1, 0) for reduction in reductions]
    deepest = min([last - ("pixels" in chosen), *hoisted_at])
    split, step_cycles = last, cycles
    while split > deepest or (split > 0 and step_cycles * dims.estimate(axes[split].size) < 2 * TASK_CYCLES):
        step_cycles *= dims.estimate(axes[split].size)
        split -= 1
    if split == last - 1:
        step_cycles *= chosen.get("pixels", 1)
    chunk = max(round(TASK_CYCLES / max(step_cycles, 0.01)), 1)
    if split == last:
        # Whole vectors, and whole cache lines so that two threads do not write to one.
        unit = math.lcm(widest, CACHE_LINE // 4) if widest > 1 else 1
        chunk = dims.round_up(chunk, unit)
    return {"split": split, "chunk": chunk, "cycles": round(cycles, 2)}

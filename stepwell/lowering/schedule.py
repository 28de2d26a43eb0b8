"""Decides how each kernel's loops are vectorised, tiled and shared among threads.

A schedule is a plain attribute, computed from the loop nest and the target with no search. It cannot change
what a kernel computes, except for the order of a float sum.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from stepwell.dialects.winograd import SPAN
from stepwell.ir import Dim, Module, dims
from stepwell.ir.types import F32
from stepwell.lowering import tiles
from stepwell.lowering.formula import Apply, Axis, Load, Reduce, Term, positions_in, walk
from stepwell.lowering.nests import Border, Map, Matmul, Scan, Scatter, Sort, Winograd, nest_of
from stepwell.target import Target, target_named

Schedule = dict[str, Any]

# A task should outlast the cost of starting it, some 50 cycles, and still leave many to share out.
_TASK_CYCLES = 2000
_CYCLES = {"arith.div": 4, "arith.sqrt": 6, "arith.exp": 7, "arith.tanh": 8, "arith.erf": 9, "arith.log": 12}
_MOST_UNROLLED_TAPS = 7
_MOST_BLOCK_COLUMNS = 256


def schedule(module: Module) -> None:
    target = target_named(module.target)
    for op in module.body.walk():
        if op.name == "kernel.group" and 0 not in op.result.shape and (nest := nest_of(op)):
            op.attributes = {
                **op.attributes,
                "schedule": _SCHEDULERS.get(type(nest), _schedule_map)(nest, target),
            }


def vector_widths(size: Dim, *widths: int) -> tuple[int, ...]:
    """The widths that cover an axis, widest first: these, then one for what they leave over."""
    if not isinstance(size, int):
        return tuple(dict.fromkeys([*widths, 1]))
    used = []
    for width in widths:
        if size >= width:
            used.append(width)
            size %= width
    return (*used, size) if size or not used else tuple(used) or (1,)


def _vector_cycles(term: Term) -> int:
    """Roughly what one vector of a formula costs. Reductions that are hoisted out of a row count once."""
    cycles = 1.0
    for part in walk(term):
        if isinstance(part, Reduce):
            cycles += _vector_cycles(part.body) * (
                _trips(part) - 1 if len(part.variables) >= len(term.variables) else 1
            )
        elif isinstance(part, Apply | Load):
            cycles += _CYCLES.get(part.name, 0.4) if isinstance(part, Apply) else 0.6
    return round(cycles)


def _trips(reduction: Reduce) -> int:
    return dims.estimate(dims.product(axis.size for axis in reduction.axes))


def _is_contiguous(term: Term, axis: Axis) -> bool:
    steps = [dims.coefficient(part.address, axis.variable) for part in walk(term) if isinstance(part, Load)]
    return all(step is not None and dims.estimate(step) in (0, 1) for step in steps)


def _schedule_map(nest: Map, target: Target) -> Schedule:
    lanes, axes = target.lanes(4), nest.axes
    reductions = [term for term in walk(nest.value) if isinstance(term, Reduce) and term.axes]
    inner = [r for r in reductions if axes and r.depends_on(axes[-1])]
    chosen: Schedule = {"lanes": (1,)}
    if axes and _can_vectorize(nest, inner):
        size, window = axes[-1].size, _window(nest, inner)
        if window:
            chosen = {"lanes": vector_widths(size, lanes), **window}
        elif inner:
            # Independent sums hide the latency of each add, and read whole cache lines.
            chosen = {"lanes": vector_widths(size, 4 * lanes, lanes)}
        else:
            chosen = {
                "lanes": _plain_widths(size, lanes, [nest.address, *positions_in(nest.value)], axes[-1])
            }
    if reductions:
        is_float = all(reduction.dtype.kind == "f" for reduction in reductions)
        chosen["sum_lanes"] = (4 * lanes, lanes) if is_float else (lanes,)
    if not isinstance(nest, Scatter):
        chosen |= _tasks(nest, chosen, reductions, lanes)
    return chosen


def _plain_widths(size: Dim, lanes: int, addresses: list[Dim], axis: Axis) -> tuple[int, ...]:
    """Two vectors at a time where the size is fixed, unless an address is regular only over fewer lanes."""
    if not isinstance(size, int):
        return vector_widths(size, lanes)
    for width in (size, 2 * lanes, lanes, lanes // 2)[size > 3 * lanes :]:
        lane = dims.index("lane", width)
        start = dims.bind([axis.variable], [lane if width == size else dims.index("strip") * width + lane])
        if all(dims.coefficient(dims.substitute(address, start), lane) is not None for address in addresses):
            return vector_widths(size, max(width, 1))
    return vector_widths(size, lanes)


def _can_vectorize(nest: Map, inner: list[Reduce]) -> bool:
    last = nest.axes[-1]
    if isinstance(nest, Sort):
        return False
    if isinstance(nest, Scatter):
        return not any(index.depends_on(last) for index in nest.indices) and bool(
            dims.coefficient(nest.address, last.variable)
        )
    if isinstance(nest, Scan):
        return dims.coefficient(nest.address, last.variable) == 1
    # A reduction that runs along memory is better vectorised over its own axis.
    return all(
        _is_contiguous(r, last)
        or dims.estimate(r.axes[-1].size) < 4
        or not _is_contiguous(r.body, r.axes[-1])
        for r in inner
    )


def _window(nest: Map, inner: list[Reduce]) -> Schedule:
    """For a sliding window: how many neighbouring results share their loads, and the window's stride."""
    if len(inner) != 1 or len(nest.axes) < 2 or type(nest) is not Map:
        return {}
    row, taps = nest.axes[-2], inner[0].axes[-1]
    if not isinstance(taps.size, int) or taps.size > _MOST_UNROLLED_TAPS:
        return {}
    for load in walk(inner[0]):
        if isinstance(load, Load):
            step, tap_step = (dims.coefficient(load.address, axis.variable) for axis in (row, taps))
            if step and tap_step and isinstance(stride := dims.floordiv(step, tap_step), int):
                pixels = (
                    8
                    if not isinstance(row.size, int)
                    else -(-row.size // -(-row.size // 8))
                    if row.size
                    else 1
                )
                return {"pixels": pixels, "stride": stride}
    return {}


def _tasks(nest: Map, chosen: Schedule, reductions: list[Reduce], lanes: int) -> Schedule:
    """Tasks cover all axes before `split`, and `chunk` steps of that one. `cycles` is the cost of a point."""
    axes, widest = nest.axes, chosen["lanes"][0]
    cycles = _vector_cycles(nest.value) / (lanes if widest > 1 or reductions else 1)
    if isinstance(nest, Scan | Sort):
        cycles *= dims.estimate(nest.along.size) * (40 if isinstance(nest, Sort) else 2)
    if not axes:
        return {}
    # Splitting inside a hoisted reduction would repeat it in every task.
    deepest = min([len(axes) - 1, *(max(sum(map(r.depends_on, axes)) - 1, 0) for r in reductions)])
    if "pixels" in chosen:
        deepest = min(deepest, len(axes) - 2)
    split, work = len(axes) - 1, cycles
    while split > deepest or (split > 0 and work * dims.estimate(axes[split].size) < 2 * _TASK_CYCLES):
        work *= dims.estimate(axes[split].size)
        split -= 1
    if split == len(axes) - 2:
        work *= chosen.get("pixels", 1)
    chunk = max(round(_TASK_CYCLES / max(work, 0.01)), 1)
    if split == len(axes) - 1:
        chunk = (
            -(-chunk // max(widest, 4 * lanes))
            * max(widest, 4 * lanes)
            * (widest if 4 * lanes % widest and widest < 4 * lanes else 1)
        )
    return {"split": split, "chunk": chunk, "cycles": round(cycles, 2)}


def _schedule_matmul(nest: Matmul, target: Target) -> Schedule:
    dtype, width, columns = nest.row.dtype, nest.panel_width, nest.axes[-1]
    lanes = tiles.sum_lanes(target, dtype)
    vectors = width // lanes
    rows = tiles.tile_rows(target, vectors, dtype)

    # A block of panels stays in the second-level cache, beside the next one, while the rows pass over it.
    panel_bytes = max(dims.estimate(nest.panel_size) * dtype.itemsize, 1)
    panel_count = max(dims.estimate(dims.ceildiv(columns.size, width), 256), 1)
    most = max(min(target.level2_bytes // 4 // panel_bytes, _MOST_BLOCK_COLUMNS // width), 1)
    is_large = panel_count * panel_bytes > target.level2_bytes // 2
    blocks = -(-panel_count // most)
    blocks += blocks % 2 if is_large else 0
    panels = -(-panel_count // blocks)

    tile_cycles = panels * (panel_bytes // (width * dtype.itemsize * nest.group)) * rows * vectors // 2
    tile_cycles += panels * rows * vectors * _vector_cycles(nest.value)
    flattened = _flattened_axes(nest.row_axes, rows, tile_cycles)
    row_count = dims.product(axis.size for axis in nest.row_axes[-flattened:])
    if isinstance(row_count, int) and 0 < row_count < rows:
        rows = row_count

    def panels_at_once(height: int) -> int:
        """A short tile has few sums, so it spans several panels to keep the units busy."""
        return max(min(8 // (height * vectors), panels), 1)

    heights = vector_widths(row_count, rows, *([] if isinstance(row_count, int) else [max(rows // 3, 1)]))
    chosen: Schedule = {
        "tiles": tuple((height, panels_at_once(height)) for height in heights if height),
        "sum_lanes": lanes,
        "panels": panels,
        "flattened": flattened,
        "chunk": max(_TASK_CYCLES // max(tile_cycles, 1), 1),
        "cycles": tile_cycles,
        "blocks_outermost": is_large,
        "lanes": _plain_widths(columns.size, lanes, [nest.address, *positions_in(nest.value)], columns),
    }
    if panels < panel_count and (panels * width) % chosen["lanes"][0]:
        chosen["lanes"] = vector_widths(columns.size, lanes)
    if nest.has_fixed_panels and is_large:
        chosen["prefetch"] = True
    # A result that overflows the cache stalls the epilogue: ResNet-50's residual layers gain 8 to 15%.
    if dims.estimate(dims.product(axis.size for axis in nest.axes)) * 4 > target.level2_bytes:
        chosen["prefetch_epilogue"] = True
    return chosen


def _flattened_axes(axes: list[Axis], rows: int, tile_cycles: int) -> int:
    """How many row axes are tiled as one. That wastes no partial tiles, but costs divisions for each row."""
    last = axes[-1].size
    if len(axes) == 1 or (isinstance(last, int) and last % rows == 0):
        return 1
    waste = 0.5 * rows / max(dims.estimate(last, 32), 1)
    division_cycles = rows * (20 if all(isinstance(axis.size, int) for axis in axes[1:]) else 40)
    return len(axes) if waste * tile_cycles > division_cycles else 1


def _schedule_winograd(nest: Winograd, target: Target) -> Schedule:
    lanes, width, columns = target.lanes(4), nest.panel_width, nest.axes[-1]
    rows = tiles.tile_rows(target, width // lanes, F32)
    points = SPAN * SPAN
    weight_bytes = points * nest.channels * dims.estimate(columns.size) * 4
    # Weights that do not stay in the cache are read again for each block, so blocks are then made larger.
    is_large = weight_bytes > target.level2_bytes * 3 // 4
    groups = -(-18 // rows) if is_large else 1
    sizes = [nest.address, *positions_in(nest.value)]
    widths = _plain_widths(columns.size, lanes, sizes, columns)
    if dims.estimate(columns.size) > width:
        widths = vector_widths(columns.size, width if widths[0] >= 2 * lanes else min(widths[0], lanes))
    return {
        "rows": rows,
        "groups": groups,
        "sum_lanes": lanes,
        # One cache line between the points keeps their addresses from competing for one cache set.
        "scratch": points * (-(-rows * groups * nest.channels // 16) * 16 + 16),
        "cycles": rows * groups * weight_bytes // (8 * lanes),
        "lanes": widths,
        "prefetch": is_large,
    }


def _schedule_border(nest: Border, target: Target) -> Schedule:
    return {"lanes": (target.lanes(nest.dtype.itemsize), 1) if nest.strides[-1:] == (1,) else (1,)}


_SCHEDULERS: dict[type, Callable[[Any, Target], Schedule]] = {
    Matmul: _schedule_matmul,
    Winograd: _schedule_winograd,
    Border: _schedule_border,
}

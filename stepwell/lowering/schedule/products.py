"""Schedules for matrix products and for Winograd convolutions.

- `tiles`: the heights that cover the rows, each with the number of panels that it spans.
- `sum_lanes`, `lanes`: the width of the microkernel's vectors, and those that cover the epilogue's columns.
- `panels`: how many make a block, and `blocks_outermost`: whether all rows pass over one before the next.
- `flattened`: how many row axes are tiled as one.
- `chunk`, `cycles`: the tiles in a task, and the cost of one.
- `rows`, `groups`, `scratch`: a Winograd block is `groups` tiles of `rows`, in this many floats.
"""

from __future__ import annotations

from stepwell.dialects.winograd import SPAN
from stepwell.ir import dims
from stepwell.ir.types import F32
from stepwell.lowering.kernels.formula import Axis
from stepwell.lowering.kernels.nests import Matmul, Winograd
from stepwell.lowering.products import tiles
from stepwell.lowering.schedule.costs import (
    TASK_CYCLES,
    Schedule,
    last_axis_widths,
    vector_cycles,
    vector_widths,
)
from stepwell.target import CACHE_LINE, Target

# Keeps a tile's sums to a small part of the first-level cache.
_MOST_BLOCK_COLUMNS = 256
# A short tile spans several panels to have this many sums, which keeps the multiply-add units busy.
_LEAST_SUMS = 8
# For each row of a flattened tile, by a constant and by a dim.
_FIXED_DIVISION_CYCLES, _DIVISION_CYCLES = 20, 40
# Weights that do not stay in the cache are read again for each block of Winograd tiles.
_TILES_FOR_LARGE_WEIGHTS = 18


def schedule_matmul(nest: Matmul, target: Target) -> Schedule:
    dtype, width, columns = nest.row.dtype, nest.panel_width, nest.axes[-1].size
    lanes = tiles.sum_lanes(target, dtype)
    vectors = width // lanes
    rows = tiles.tile_rows(target, vectors, dtype)
    panel_count = max(dims.estimate(dims.ceildiv(columns, width), _MOST_BLOCK_COLUMNS), 1)
    panel_bytes = max(dims.estimate(nest.panel_size) * dtype.itemsize, 1)
    is_large = panel_count * panel_bytes > target.level2_bytes // 2

    # A block stays in the second-level cache, beside the next one, while the rows pass over it.
    most_panels = max(min(target.level2_bytes // 4 // panel_bytes, _MOST_BLOCK_COLUMNS // width), 1)
    blocks = dims.ceildiv(panel_count, most_panels)
    panels = dims.ceildiv(panel_count, blocks + blocks % 2 if is_large else blocks)

    steps = panel_bytes // (width * dtype.itemsize * nest.group)
    cycles = panels * rows * vectors * (steps // 2 + vector_cycles(nest.value))
    flattened = _flattened_axes(nest.row_axes, rows, cycles)
    row_count = dims.product(axis.size for axis in nest.row_axes[-flattened:])
    heights = vector_widths(row_count, rows, *([] if isinstance(row_count, int) else [max(rows // 3, 1)]))
    spans = [max(min(_LEAST_SUMS // (height * vectors), panels), 1) for height in heights]
    widths = last_axis_widths(nest, lanes)
    if panels < panel_count and panels * width % widths[0]:
        widths = vector_widths(columns, lanes)
    result_bytes = dims.estimate(dims.product(axis.size for axis in nest.axes)) * nest.value.dtype.itemsize
    return {
        "tiles": tuple(zip(heights, spans, strict=True)),
        "sum_lanes": lanes,
        "lanes": widths,
        "panels": panels,
        "blocks_outermost": is_large,
        "flattened": flattened,
        "chunk": max(TASK_CYCLES // cycles, 1),
        "cycles": cycles,
        "prefetch": is_large and nest.has_fixed_panels,
        # A result that overflows the cache stalls the epilogue: ResNet-50's residual layers gain 8 to 15%.
        "prefetch_epilogue": result_bytes > target.level2_bytes,
    }


def _flattened_axes(axes: list[Axis], rows: int, tile_cycles: int) -> int:
    """Tiling all the row axes as one wastes no partial tiles, but costs divisions for each row."""
    last = axes[-1].size
    if len(axes) == 1 or (isinstance(last, int) and last % rows == 0):
        return 1
    wasted_cycles = tile_cycles * 0.5 * rows / max(dims.estimate(last, 32), 1)
    is_fixed = all(isinstance(axis.size, int) for axis in axes[1:])
    division_cycles = rows * (_FIXED_DIVISION_CYCLES if is_fixed else _DIVISION_CYCLES)
    return len(axes) if wasted_cycles > division_cycles else 1


def schedule_winograd(nest: Winograd, target: Target) -> Schedule:
    width, columns = nest.panel_width, dims.estimate(nest.axes[-1].size)
    lanes, points, line = target.lanes(4), SPAN * SPAN, CACHE_LINE // 4
    rows = tiles.tile_rows(target, width // lanes, F32)
    weight_bytes = points * nest.channels * columns * 4
    is_large = weight_bytes > target.level2_bytes * 3 // 4
    groups = dims.ceildiv(_TILES_FOR_LARGE_WEIGHTS, rows) if is_large else 1
    widths = last_axis_widths(nest, lanes)
    if columns > width:
        widths = vector_widths(columns, width if widths[0] >= 2 * lanes else min(widths[0], lanes))
    return {
        "rows": rows,
        "groups": groups,
        # One cache line between the points keeps their addresses from competing for one cache set.
        "scratch": points * (dims.ceildiv(rows * groups * nest.channels, line) + 1) * line,
        "sum_lanes": lanes,
        "lanes": widths,
        "cycles": rows * groups * weight_bytes // (8 * lanes),
        "prefetch": is_large,
    }

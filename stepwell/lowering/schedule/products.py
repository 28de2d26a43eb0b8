"""Schedules for products.

The microkernel streams a panel from the second-level cache past a few rows that stay in the first. So a block
of panels is sized for the one, and a long sum is cut into pieces whose rows fit the other.
"""

from __future__ import annotations

import dataclasses

from stepwell.dialects import tile
from stepwell.dialects.schedules import Panels, covering
from stepwell.ir import Dim, Op, Trait, dims
from stepwell.ir.dims.polynomial import symbols_of
from stepwell.ir.types import is_float
from stepwell.lowering.costs import FEW_ROWS, ROWS_FOR_A_PIECE
from stepwell.lowering.products import registers
from stepwell.lowering.schedule.estimates import (
    TASK_CYCLES,
    Setting,
    is_contiguous,
    lanes_along,
    step_of,
    vector_cycles,
)

# Keeps a tile's sums to a small part of the first-level cache.
_MOST_BLOCK_COLUMNS = 256
# A short tile spans several panels to have this many sums, which keeps the multiply-add units busy.
# Widening takes the time between two multiply-adds, and the registers, so it needs fewer.
_LEAST_SUMS, _LEAST_WIDENED_SUMS = 8, 3
# For each row of a flattened tile, by a constant and by a dim.
_FIXED_DIVISION_CYCLES, _DIVISION_CYCLES = 20, 40
# The rest of a turned row goes lane by lane, and its tiles do not run on into the next.
_LEAST_TURNED_VECTORS = 3
# An epilogue in registers took 2 to 5% off attention, and lost on sums of 384. Each sum repeats its code.
_MOST_QUICK_STEPS, _MOST_QUICK_OPS = 96, 3
_PERIODS = (1, 2, 4, 8)
# Lines that lie further apart than this compete for a few sets of the cache.
_MOST_STRIDE_BYTES = 1024
# The hardware does not foresee reads that take turns between lines. This took a third off reading cold keys.
_LOOKAHEAD = 16


def schedule_product(stage: Op, setting: Setting) -> list[Panels]:
    product = _Scheduler(stage, setting)
    if not product.can_read_in_place():
        return [product.schedule(copies=True)]
    if not product.gains_from_copying():
        return [product.schedule(copies=False)]
    # Each element of a panel is then used too seldom to be worth a copy.
    has_few_rows = dims.not_negative(FEW_ROWS - product.row_count)
    few = [] if dims.refuted(has_few_rows) else [product.for_few_rows()]
    if dims.proven(has_few_rows):
        return few
    return [
        *(dataclasses.replace(variant, when=dims.margin(has_few_rows)) for variant in few),
        product.schedule(copies=True),
    ]


class _Scheduler:
    def __init__(self, stage: Op, setting: Setting) -> None:
        self.stage = stage
        self.setting = setting
        self.target = setting.target
        self.parts = parts = tile.Product.of(stage)
        self.width: int = stage["width"]
        self.dtype = parts.row.dtype
        self.lanes = registers.sum_lanes(self.target, self.dtype)
        self.spreads_group = self.can_spread_group()
        self.vector_columns = self.lanes // parts.group_size if self.spreads_group else self.lanes
        self.vectors = max(self.width // self.vector_columns, 1)
        self.height = max(registers.tile_rows(self.target, self.vectors, self.dtype), 1)
        self.all_steps = max(setting.points(parts.depth), 1)
        self.row_count = dims.product(axis.size for axis in parts.rows)
        self.panel_count = max(
            setting.estimate(dims.ceildiv(parts.columns.size, self.width), _MOST_BLOCK_COLUMNS), 1
        )
        self.step_bytes = parts.group_size * self.dtype.itemsize
        """What one step of the sum reads of a row."""

    def can_spread_group(self) -> bool:
        """Whether floats were packed with each column's members side by side."""
        parts = self.parts
        is_packed = self.stage["padded"] and not self.is_computed()
        fits_vector = 1 < parts.group_size < self.lanes and self.lanes % parts.group_size == 0
        return bool(is_packed and fits_vector and is_float(self.dtype))

    def can_read_in_place(self) -> bool:
        if self.stage["padded"]:
            return True
        is_whole = dims.proven(dims.equal(self.parts.columns.size % self.width, 0))
        return is_whole and is_contiguous(self.parts.panel, self.parts.columns, self.setting)

    def is_computed(self) -> bool:
        return self.parts.panel.op is None or self.parts.panel.op.name != "tile.load"

    def gains_from_copying(self) -> bool:
        """Whether the panels are computed, or lie too far apart to stay in the cache."""
        if self.is_computed():
            return not self.parts.has_dots or self.stage["padded"]
        if self.parts.has_dots or self.spreads_group:
            return False
        assert self.parts.panel.op is not None
        stride = step_of(self.parts.panel.op, self.parts.depth[-1])
        return stride is None or self.setting.estimate(stride) * self.dtype.itemsize > _MOST_STRIDE_BYTES

    def for_few_rows(self) -> Panels:
        """Each panel is read once, where it lies, so nothing is gained by cutting the sum."""
        heights = covering((self.height,), self.row_count) if isinstance(self.row_count, int) else (1,)
        blocked = self.schedule(copies=False, is_for_few_rows=True)
        is_widened = self.is_computed()
        least_sums = _LEAST_WIDENED_SUMS if is_widened else _LEAST_SUMS
        return dataclasses.replace(
            blocked,
            heights=heights,
            spans=self.spans(heights, blocked.panels, least_sums),
            scales_sums=heights == (1,) and self.parts.scaled_panel() is not None,
            prefetches_panels=is_widened and blocked.prefetches_panels,
            prefetches_result=False,
        )

    def schedule(self, *, copies: bool, is_for_few_rows: bool = False) -> Panels:
        parts, setting = self.parts, self.setting
        depth_axis, depth_steps, piece_steps = self.piece(is_for_few_rows=is_for_few_rows, copies=copies)
        is_large = self.overflows_cache()
        panels = self.block_panels(piece_steps, is_large=is_large, copies=copies)
        vectors = panels * self.height * self.vectors
        tile_cycles = vectors * (self.all_steps // 2 + vector_cycles(parts.epilogue, setting))
        turns_result = not is_for_few_rows and self.is_stored_along_rows()
        # Rows that wait for a piece to be fetched or copied should be many.
        shares_pieces = copies or depth_steps is not None
        if turns_result:
            flattened = 1
        else:
            flattened = len(parts.rows) if shares_pieces else self.flattened_axes(tile_cycles)
        heights = self.heights(dims.product(axis.size for axis in parts.rows[-flattened:]))
        # Each chunk widens narrow weights anew, so it is its rows and results that should stay in the cache.
        is_widened_by_chunk = copies and self.stage["padded"]
        is_plain = (
            not is_for_few_rows and not turns_result and depth_steps is None and heights[0] == self.height
        )
        finishes_tiles = is_plain and self.is_quick_to_finish()
        return Panels(
            lanes=(self.lanes,) if turns_result or finishes_tiles else self.epilogue_lanes(panels),
            sum_lanes=self.vector_columns,
            heights=heights,
            spans=self.spans(heights, panels, _LEAST_SUMS),
            panels=panels,
            chunk=self.chunk(tile_cycles, wants_many_rows=shares_pieces or turns_result),
            unroll=self.unroll(piece_steps, copies=copies),
            period=self.period(),
            flattened=flattened,
            blocks_outermost=is_large and not is_widened_by_chunk,
            depth_axis=depth_axis,
            depth_steps=depth_steps,
            copies=copies,
            copies_along_depth=copies and self.is_transposed(),
            spreads_group=self.spreads_group,
            prefetches_panels=is_large and self.stage["padded"] and not copies,
            lookahead=None if self.stage["padded"] else _LOOKAHEAD,
            turns_result=turns_result,
            finishes_tiles=finishes_tiles,
            prefetches_result=depth_steps is None and not turns_result and self.has_cold_result(),
            cycles=None if setting.is_in_tile else max(tile_cycles, 1),
        )

    def overflows_cache(self) -> bool:
        """Whether the panels are too many to stay in the second-level cache."""
        matrices = self.setting.points(self.parts.batch) if self.setting.is_in_tile else 1
        panel_bytes = self.all_steps * self.step_bytes * self.width
        return matrices * self.panel_count * panel_bytes > self.target.level2_bytes // 2

    def is_stored_along_rows(self) -> bool:
        """Whether the result lies as a channels-first image does, with rows long enough for a few vectors."""
        row, address = self.parts.rows[-1], self.stage["address"]
        is_across_columns = dims.coefficient(address, self.parts.columns.variable) != 1
        is_long = self.setting.estimate(row.size) >= _LEAST_TURNED_VECTORS * self.lanes
        return is_across_columns and is_long and dims.coefficient(address, row.variable) == 1

    def is_quick_to_finish(self) -> bool:
        """Whether sums and epilogue are both so short that a buffer between them would show."""
        parts = self.parts
        operations = [op for op in tile.formula_ops(parts.epilogue) if op.dialect == "arith"]
        is_short = self.all_steps <= _MOST_QUICK_STEPS and len(operations) <= _MOST_QUICK_OPS
        is_dense = dims.coefficient(self.stage["address"], parts.columns.variable) == 1
        has_whole_panel = not dims.refuted(parts.columns.size >= self.width)
        are_vectors = (
            is_dense and not self.spreads_group and is_contiguous(parts.epilogue, parts.columns, self.setting)
        )
        return is_short and has_whole_panel and are_vectors and all(op.has(Trait.CHEAP) for op in operations)

    def has_cold_result(self) -> bool:
        """A result that overflows the cache stalls the epilogue. Fetching it gained up to 15%."""
        parts = self.parts
        points = self.setting.points([*parts.batch, *parts.rows, parts.columns])
        return (
            not self.setting.is_in_tile and points * parts.epilogue.dtype.itemsize > self.target.level2_bytes
        )

    def chunk(self, tile_cycles: int, *, wants_many_rows: bool) -> int | None:
        if wants_many_rows:
            return dims.ceildiv(ROWS_FOR_A_PIECE, self.height)
        return None if self.setting.is_in_tile else max(TASK_CYCLES // max(tile_cycles, 1), 1)

    def spans(self, heights: tuple[int, ...], panels: int, least_sums: int) -> tuple[int, ...]:
        most_sums = self.height * self.vectors
        wanted = [
            min(dims.ceildiv(least_sums, h * self.vectors), most_sums // (h * self.vectors)) for h in heights
        ]
        return tuple(max(min(span, panels), 1) for span in wanted)

    def piece(self, *, is_for_few_rows: bool, copies: bool) -> tuple[int, int | None, int]:
        """The summed axis to cut, its steps in a piece or None not to cut, and a piece's steps in all."""
        depth = self.parts.depth
        total = dims.product(axis.size for axis in depth)
        # The rows leave most of the cache to the panel that streams past them.
        fitting = max(self.target.level1_bytes * 3 // 8 // (self.height * self.step_bytes), 1)
        most = 2 * fitting
        if is_for_few_rows or (not copies and dims.proven(self.row_count <= self.height)):
            # Only accuracy asks for pieces then, and integer sums are exact.
            if not is_float(self.parts.sum_dtype):
                return 0, None, self.all_steps
            fitting = most = Panels.sum_terms // self.parts.group_size
        # Taps can be skipped only if no piece spans two of them.
        most_whole = most if self.stage["needed"] == 0 else 0
        if isinstance(total, int) and total <= most_whole:
            return 0, None, max(total, 1)
        axis, inner = len(depth) - 1, 1
        while axis > 0 and isinstance(size := depth[axis].size, int) and inner * size <= most_whole:
            axis, inner = axis - 1, max(inner * size, 1)
        steps, size = max(fitting // inner, 1), depth[axis].size
        if isinstance(size, int) and size:
            # Even pieces, which start where a block of scales does.
            even = dims.ceildiv(size, dims.ceildiv(size, steps))
            steps = dims.round_up(even, 16) if even > 16 else even
        return axis, steps, min(steps, max(self.setting.estimate(size, steps), 1)) * inner

    def block_panels(self, piece_steps: int, *, is_large: bool, copies: bool) -> int:
        """A block stays in the second-level cache, beside the next one, while the rows pass over it."""
        panel_bytes = piece_steps * self.step_bytes * self.width
        most = max(min(self.target.level2_bytes // 4 // panel_bytes, _MOST_BLOCK_COLUMNS // self.width), 1)
        if not isinstance(self.parts.columns.size, int):
            return min(most, 64 // self.width or 1) if copies else most
        blocks = dims.ceildiv(self.panel_count, most)
        # Threads share a large product out by blocks, and an even count suits two of them.
        is_shared = is_large and not self.setting.is_in_tile
        return dims.ceildiv(self.panel_count, blocks + blocks % 2 if is_shared else blocks)

    def flattened_axes(self, tile_cycles: int) -> int:
        """Tiling all the row axes as one wastes no partial tiles, but costs divisions for each row."""
        axes, height = self.parts.rows, self.height
        last = axes[-1].size
        if len(axes) == 1 or (isinstance(last, int) and last % height == 0):
            return 1
        wasted_cycles = tile_cycles * 0.5 * height / max(self.setting.estimate(last, 32), 1)
        is_fixed = all(isinstance(axis.size, int) for axis in axes[1:])
        division_cycles = height * (_FIXED_DIVISION_CYCLES if is_fixed else _DIVISION_CYCLES)
        return len(axes) if wasted_cycles > division_cycles else 1

    def unroll(self, piece_steps: int, *, copies: bool) -> int:
        """Four steps to a turn were 10 to 19% faster on large products. Dots and short sums gain nothing,
        and where each row has one vector, LLVM spills the sums between the steps."""
        is_written_out = (
            self.parts.group_size > 1 and is_float(self.dtype) and not (copies or self.spreads_group)
        )
        if is_written_out or self.parts.has_dots or self.vectors == 1:
            return 1
        steps = min(piece_steps, self.setting.estimate(self.parts.depth[-1].size))
        return 1 if steps < 16 else 2 if steps < 64 else 4

    def period(self) -> int:
        """After how many steps the numbers that the panels' formula takes from its position repeat."""
        step = self.parts.depth[-1].variable
        numbers = [op["value"] for op in tile.formula_ops(self.parts.panel) if op.name == "tile.index"]
        for period in _PERIODS:
            strided = dims.bind([step], [step * period])
            if step.atom not in symbols_of(*(dims.substitute(number, strided) for number in numbers)):
                return period
        return 1

    def heights(self, row_count: Dim) -> tuple[int, ...]:
        if isinstance(row_count, int):
            return covering((self.height,), row_count)
        # Heads that share their keys come in a fixed number for each token, and one tile serves them all.
        shares = [rows for rows in range(2, self.height) if row_count % rows == 0]
        return covering((self.height, max(shares, default=max(self.height // 3, 1))), row_count)

    def epilogue_lanes(self, panels: int) -> tuple[int, ...]:
        widths = lanes_along(self.parts.columns, self.stage["address"], self.parts.epilogue, self.lanes)
        fits_blocks = panels >= self.panel_count or panels * self.width % widths[0] == 0
        return widths if fits_blocks else (self.lanes,)

    def is_transposed(self) -> bool:
        """Whether the panels' elements lie along the summed axis, as the keys of an attention do."""
        parts = self.parts
        if parts.group_size > 1 or is_contiguous(parts.panel, parts.columns, self.setting):
            return False
        return is_contiguous(parts.panel, parts.depth[-1], self.setting)

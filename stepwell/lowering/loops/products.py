"""Emits products: matrix multiplications, convolutions, and those in attention and Winograd's method.

A task takes a chunk of rows across one block of columns, in three steps: it finds the panels, has the
microkernel leave each tile's sums in a buffer, and runs the epilogue over that buffer. The epilogue is
therefore written once, whatever the shape of the tile and however many rows and columns are left over. Only
where the schedule `finishes_tiles` is it also written out for each sum of a whole tile.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from stepwell.dialects import arith, tile
from stepwell.ir import Dim, Op, Value, dims
from stepwell.ir.dims.polynomial import symbols_of
from stepwell.lowering.loops.division import Division, Totals
from stepwell.lowering.loops.elements import Elements
from stepwell.lowering.loops.epilogues import Block, Epilogue
from stepwell.lowering.loops.microkernel import Microkernel, ReadColumns, ReadRow
from stepwell.lowering.loops.panels import Copied, InPlace, Piece
from stepwell.lowering.loops.points import Point, at_all
from stepwell.lowering.loops.prefetches import Ahead, prefetch_result
from stepwell.lowering.loops.scope import widened_to


def emit_product(stage: Op, elements: Elements) -> None:
    division = Division(stage, elements)
    batch = [axis.size for axis in division.product.batch]
    rows = [*(axis.size for axis in division.outer_rows), division.chunk_count]
    is_block_first = division.schedule.blocks_outermost

    def task(position: list[Dim]) -> None:
        block = position.pop(len(batch) if is_block_first else -1)
        *outer, chunk = position
        _Task(division, outer, block, chunk).emit()

    sizes = [*batch, division.block_count, *rows] if is_block_first else [*batch, *rows, division.block_count]
    cycles = division.schedule.cycles
    division.scope.grid(
        sizes, None if cycles is None else cycles * dims.minimum(division.tile_count, division.chunk), task
    )


class _Task:
    def __init__(self, division: Division, outer: Sequence[Dim], block: Dim, chunk: Dim) -> None:
        self.division = division
        self.scope = division.scope
        self.schedule = division.schedule
        self.product = division.product
        self.batch = outer[: len(division.product.batch)]
        self.point = at_all({}, [*division.product.batch, *division.outer_rows], outer)
        self.block = block
        self.chunk = chunk
        self.first_tile = self.scope.simplified(chunk * division.chunk)
        is_whole = division.chunk == 1 or (
            division.chunk_count == 1 and division.chunk == division.tile_count
        )
        self.tile_count = (
            division.chunk
            if is_whole
            else self.scope.simplified(dims.minimum(division.tile_count - self.first_tile, division.chunk))
        )

    def emit(self) -> None:
        if self.schedule.keeps_sums:
            self.emit_by_pieces()
        else:
            self.emit_whole_sums()

    def emit_whole_sums(self) -> None:
        """Each tile is finished as soon as it has been summed."""
        division = self.division
        piece = division.piece(self.batch, self.block, ())
        panels = self.panels_of(piece)
        sums = self.scope.scratch(division.height * division.block_width, division.dtype)
        ahead = self.ahead([self.block], [division.block_count], division.tile_count)

        def finish_tile(k: Dim) -> None:
            first_row, rows = self.rows_of(k, 1)
            self.multiply(first_row, rows, panels, sums, ahead, turn=self.first_tile + k, is_first=True)
            done = self.finished_columns(rows, piece)
            rest = piece._replace(first_column=piece.first_column + done, columns=piece.columns - done)
            is_any_left = rest.columns >= 1 if self.schedule.finishes_tiles else True
            self.scope.when(
                is_any_left, lambda: self.finish(first_row, rows, rest, self.scope.moved(sums, done))
            )

        self.scope.repeat(self.tile_count, finish_tile)

    def finishes_itself(self, height: int, panel: Dim, piece: Piece) -> dims.Truth:
        """Whether a register tile runs its own epilogue."""
        if not self.schedule.finishes_tiles or height != self.division.height:
            return False
        width = self.division.stage["width"]
        return True if self.product.columns.size % width == 0 else (panel + 1) * width <= piece.columns

    def finished_columns(self, rows: Dim, piece: Piece) -> Dim:
        """How many of a block's columns lie in such tiles, for the rows of one."""
        if not self.schedule.finishes_tiles:
            return 0
        width = self.division.stage["width"]
        return self.scope.simplified(rows // self.division.height * (piece.columns // width) * width)

    def emit_by_pieces(self) -> None:
        """All the tiles pass over one piece before the next, and their sums wait in between."""
        division, scope = self.division, self.scope
        first_row, rows = self.rows_of(0, self.tile_count)
        assert self.schedule.chunk is not None
        sums = Totals(division, self.schedule.chunk * division.height, rows)

        def add_piece(number: Dim) -> None:
            cut = scope.split(number, division.piece_counts)
            panels = self.panels_of(division.piece(self.batch, self.block, cut))
            counts = [division.block_count, division.chunk_count, *division.piece_counts]
            ahead = self.ahead([self.block, self.chunk, *cut], counts, self.tile_count)

            def add_tile(k: Dim) -> None:
                own = scope.moved(sums.buffer, k * division.height * division.block_width)
                first, count = self.rows_of(k, 1)
                scope.when(
                    self.is_needed(first, panels.piece),
                    lambda: self.multiply(first, count, panels, own, ahead, turn=k, is_first=False),
                )

            scope.repeat(self.tile_count, add_tile)
            sums.after_piece(number)

        scope.repeat(dims.product(division.piece_counts), add_piece)
        sums.after_all_pieces()
        self.finish(first_row, rows, division.piece(self.batch, self.block, ()), sums.buffer)

    def is_needed(self, first_row: Dim, piece: Piece) -> Value | bool:
        """Whether a tile's terms in a piece may be other than zero."""
        needed = self.division.stage["needed"]
        first_within = 0 if self.schedule.depth_steps is None else self.schedule.depth_axis
        within = [*self.product.depth[first_within:], self.product.group]
        if needed == 0 or any(axis.variable.atom in symbols_of(needed) for axis in within):
            return True
        rows = [self.row_point(first_row + row) for row in range(self.division.height)]
        points = [piece.at_steps(row, self.product, [0] * len(piece.steps), 0) for row in rows]
        margins = [self.scope.index(dims.substitute(needed, point)) for point in points]
        return functools.reduce(arith.maximum, margins) >= 0

    def rows_of(self, tile: Dim, tiles: Dim) -> tuple[Dim, Dim]:
        """The first row of some of the task's tiles, and how many rows they have."""
        division = self.division
        first = (self.first_tile + tile) * division.height
        if tiles == 1:
            return first, self.scope.extent(division.row_count, first, division.height)
        return first, self.scope.simplified(dims.minimum(division.row_count - first, tiles * division.height))

    def row_point(self, row: Dim) -> Point:
        axes = self.division.tiled_rows
        return at_all(self.point, axes, self.scope.split(row, [axis.size for axis in axes]))

    def panels_of(self, piece: Piece) -> InPlace | Copied:
        stage, elements = self.division.stage, self.division.elements
        if self.schedule.copies:
            return Copied(stage, elements, piece, dims.product(self.division.most_steps))
        return InPlace(stage, elements, piece)

    def ahead(self, position: Sequence[Dim], counts: Sequence[Dim], tiles: Dim) -> Ahead | None:
        """The piece after the one at this position, which these many tiles fetch. The last runs on into
        whatever follows in memory, which tends to be the next layer's weights."""
        if not self.schedule.prefetches_panels:
            return None
        division = self.division
        counts = [*(axis.size for axis in self.product.batch), *counts]
        number = dims.linearize([*self.batch, *position], dims.row_major_strides(counts))
        following = (
            self.scope.split(self.scope.simplified(number + 1), counts) if len(counts) > 1 else [number + 1]
        )
        batch, (block, *rest) = following[: len(self.batch)], following[len(self.batch) :]
        return Ahead(
            InPlace(division.stage, division.elements, division.piece(batch, block, rest[1:])), tiles
        )

    def multiply(
        self,
        first_row: Dim,
        rows: Dim,
        panels: InPlace | Copied,
        sums: Value,
        ahead: Ahead | None,
        *,
        turn: Dim,
        is_first: bool,
    ) -> None:
        """Add a piece to a tile's sums. Unless it `is_first`, they start from what the buffer holds."""
        division, scope, piece = self.division, self.scope, panels.piece
        width, lanes = division.stage["width"], self.schedule.sum_lanes
        panel_count = scope.simplified(dims.ceildiv(piece.columns, width))
        spans = dict(zip(self.schedule.heights, self.schedule.spans, strict=True))

        def multiply_rows(top: Dim, height: int) -> None:
            points = [self.row_point(first_row + top + row) for row in range(height)]
            span = spans.get(height, 1)
            scope.repeat(
                dims.ceildiv(panel_count, span), lambda k: multiply_span(top, points, k * span, span)
            )

        def multiply_span(top: Dim, points: Sequence[Point], first: Dim, span: int) -> None:
            # A span that runs past the last panel computes that one again.
            later = [scope.simplified(dims.minimum(first + k, panel_count - 1)) for k in range(1, span)]
            vectors = [(panel, column) for panel in (first, *later) for column in range(0, width, lanes)]
            addresses = [
                [(top + row) * division.block_width + panel * width + column for panel, column in vectors]
                for row in range(len(points))
            ]
            if self.schedule.prefetches_result and len(points) == division.height:
                prefetch_result(division.stage, division.elements, points, piece.first_column + first * width)
            zeros = widened_to(scope.literal(0, division.dtype), lanes)
            initial = [[zeros if is_first else scope.load(sums, a, lanes) for a in row] for row in addresses]
            prefetch = None
            if ahead and len(points) == division.height:
                prefetch = ahead.prefetcher(turn, [first, *later], piece.steps)
            totals = self.microkernel(points, panels, vectors, prefetch).added_to(initial)

            def store() -> None:
                for row, row_totals in zip(addresses, totals, strict=True):
                    for address, total in zip(row, row_totals, strict=True):
                        scope.store(sums, address, total)

            def finish() -> None:
                epilogue = Epilogue(division.stage, division.elements)
                epilogue.in_registers(totals, points, piece.first_column + first * width)

            scope.when(self.finishes_itself(len(points), first, piece), finish, store)

        scope.cover(0, rows, division.heights, multiply_rows)

    def microkernel(
        self,
        rows: Sequence[Point],
        panels: InPlace | Copied,
        vectors: Sequence[tuple[Dim, int]],
        prefetch: Callable[[Dim], None] | None,
    ) -> Microkernel:
        """`vectors` has the panel and the first column of each vector of a row."""
        product, schedule, piece = self.product, self.schedule, panels.piece
        # In a copy, the members of a group lie like any other steps, so they need not be written out.
        is_rolled = isinstance(panels, Copied) and product.group_size > 1 and not product.has_dots
        is_short = len(rows) < self.division.height

        def unrolled(steps: Sequence[Dim], member: Dim) -> tuple[Sequence[Dim], Dim]:
            return (steps[:-1], steps[-1]) if is_rolled else (steps, member)

        def row_reader(formula: Value) -> ReadRow:
            def read(row: int, steps: Sequence[Dim], member: Dim) -> Value:
                point = piece.at_steps(rows[row], product, *unrolled(steps, member))
                return self.division.elements.value(formula, point)

            return read

        def column_reader(formula: Value) -> ReadColumns:
            def read(vector: int, column: Dim, steps: Sequence[Dim], member: Dim) -> Value:
                panel, first = vectors[vector]
                if formula is not product.panel:
                    return panels.source.read(panel, first + column, steps, member, formula)
                if panels is panels.source and is_short and first % panels.source.line == 0:
                    panels.source.fetch_ahead(panel, first, steps)
                return panels.read(panel, first + column, *unrolled(steps, member))

            return read

        steps, group = (self.rolled_steps(piece), 1) if is_rolled else (piece.steps, product.group_size)
        unroll = max(1 if is_short else schedule.unroll, 1 if schedule.copies else schedule.period)
        read_row, read_columns = row_reader(product.row), column_reader(product.panel)
        kernel = Microkernel(self.scope, steps, group, read_row, read_columns, prefetch, unroll)
        if schedule.spreads_group:
            return kernel._replace(spreads_group=True)
        if schedule.scales_sums and (factors := product.scaled_panel()):
            unscaled, scales = map(column_reader, factors)
            return kernel._replace(read_columns=unscaled, read_scales=scales)
        if product.row_scale is not None and product.panel_scale is not None:
            readers = row_reader(product.row_scale), column_reader(product.panel_scale)
            return kernel._replace(read_block_scales=readers)
        return kernel

    def rolled_steps(self, piece: Piece) -> list[Dim]:
        """The loops over the steps and the members, as one loop where the rows run on from group to group."""
        product, load = self.product, self.product.row.op
        *outer, last = piece.steps
        if (
            load is not None
            and load.name == "tile.load"
            and tile.runs_on(load["address"], product.depth[-1], product.group)
        ):
            return [*outer, 1, last * product.group_size]
        return [*outer, last, product.group_size]

    def finish(self, first_row: Dim, rows: Dim, piece: Piece, sums: Value) -> None:
        """Run the epilogue over the sums of some rows."""
        division = self.division

        def row_point(row: Dim) -> Point:
            return self.row_point(first_row + row)

        block = Block(sums, division.block_width, rows, row_point, piece.first_column, piece.columns)
        epilogue = Epilogue(division.stage, division.elements)
        if self.schedule.turns_result:
            assert self.schedule.chunk is not None
            epilogue.along_rows(block, self.schedule.chunk * division.height)
        else:
            epilogue.along_columns(block)

"""How a product is cut into tasks, tiles and pieces, and where a task keeps its sums between pieces."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from stepwell.dialects import arith, tile
from stepwell.dialects.schedules import Panels, covering
from stepwell.ir import Dim, Op, dims
from stepwell.ir.types import is_float
from stepwell.lowering.loops.elements import Elements
from stepwell.lowering.loops.panels import Piece
from stepwell.lowering.loops.points import at_all
from stepwell.lowering.loops.scope import widened_to


class Division:
    def __init__(self, stage: Op, elements: Elements) -> None:
        assert isinstance(elements.schedule, Panels)
        self.stage = stage
        self.elements = elements
        self.scope = scope = elements.scope
        self.schedule = schedule = elements.schedule
        self.product = product = tile.Product.of(stage)
        self.dtype = product.sum_dtype

        self.outer_rows = product.rows[: -schedule.flattened]
        self.tiled_rows = product.rows[-schedule.flattened :]
        all_rows = dims.product(axis.size for axis in self.tiled_rows)
        self.heights = covering(schedule.heights, all_rows)
        self.height = self.heights[0]
        self.row_count = scope.simplified(all_rows)
        self.tile_count = scope.simplified(dims.ceildiv(self.row_count, self.height))
        self.chunk_count: Dim = 1
        self.chunk: Dim = self.tile_count
        """The tiles in a task."""
        if schedule.chunk is not None:
            self.chunk_count = scope.simplified(dims.ceildiv(self.tile_count, schedule.chunk))
            self.chunk = schedule.chunk
        if schedule.copies or schedule.keeps_sums:
            # A piece is fetched or copied once for each chunk, so the chunks are made even.
            self.chunk = scope.simplified(dims.ceildiv(self.tile_count, self.chunk_count))

        self.block_width: int = schedule.panels * stage["width"]
        self.block_count = scope.simplified(dims.ceildiv(product.columns.size, self.block_width))

        self.most_steps = [axis.size for axis in product.depth]
        """The steps of a whole piece, on each summed axis."""
        if schedule.depth_steps is not None:
            self.most_steps[: schedule.depth_axis + 1] = [*[1] * schedule.depth_axis, schedule.depth_steps]
        counts = zip(product.depth[: schedule.depth_axis + 1], self.most_steps, strict=False)
        self.piece_counts = (
            [scope.simplified(dims.ceildiv(axis.size, most)) for axis, most in counts]
            if schedule.depth_steps
            else []
        )

    def piece(self, batch: Sequence[Dim], block: Dim, cut: Sequence[Dim]) -> Piece:
        """The piece at a position among `piece_counts`, of one block of one matrix."""
        depth, scope = self.product.depth, self.scope
        first_steps: list[Dim] = [0] * len(depth)
        steps = list(self.most_steps)
        if cut:
            axis, most = self.schedule.depth_axis, self.schedule.depth_steps or 1
            first_steps[: axis + 1] = [*cut[:-1], cut[-1] * most]
            steps[axis] = scope.extent(depth[axis].size, first_steps[axis], most)
        first_column = block * self.block_width
        columns = scope.extent(self.product.columns.size, first_column, self.block_width)
        return Piece(at_all({}, self.product.batch, batch), first_steps, steps, first_column, columns)


class Totals:
    """A task's sums, from piece to piece. After each run of `sum_terms` they join a total of their own."""

    def __init__(self, division: Division, most_rows: Dim, rows: Dim) -> None:
        self.scope = scope = division.scope
        self.lanes = division.schedule.sum_lanes
        self.vectors = rows * (division.block_width // self.lanes)
        self.zeros = widened_to(scope.literal(0, division.dtype), self.lanes)
        self.buffer = scope.scratch(most_rows * division.block_width, division.dtype)
        self.each(lambda address: scope.store(self.buffer, address, self.zeros))

        terms = dims.product(division.most_steps) * division.product.group_size
        self.run = scope.simplified(dims.maximum(dims.floordiv(division.schedule.sum_terms, terms), 1))
        self.pieces = dims.product(division.piece_counts)
        is_short = not is_float(division.dtype) or dims.proven(self.pieces <= self.run)
        self.earlier = None if is_short else scope.scratch(most_rows * division.block_width, division.dtype)

    def each(self, body: Callable[[Dim], None]) -> None:
        self.scope.repeat(self.vectors, lambda k: body(k * self.lanes))

    def after_piece(self, number: Dim) -> None:
        scope, earlier = self.scope, self.earlier
        if earlier is None:
            return

        def carry(address: Dim) -> None:
            before = arith.where(
                scope.holds(number >= self.run), scope.load(earlier, address, self.lanes), self.zeros
            )
            scope.store(earlier, address, before + scope.load(self.buffer, address, self.lanes))
            scope.store(self.buffer, address, self.zeros)

        scope.when((number + 1) % self.run <= 0, lambda: self.each(carry))

    def after_all_pieces(self) -> None:
        scope, earlier = self.scope, self.earlier
        if earlier is None:
            return

        def add(address: Dim) -> None:
            total = scope.load(earlier, address, self.lanes) + scope.load(self.buffer, address, self.lanes)
            scope.store(self.buffer, address, total)

        scope.when(self.pieces >= self.run, lambda: self.each(add))

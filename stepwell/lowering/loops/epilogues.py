"""Runs a product's epilogue over the sums that the microkernel has left, in a buffer or in registers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from stepwell.dialects import tile
from stepwell.dialects.schedules import Panels, covering
from stepwell.ir import Dim, Op, Value, dims
from stepwell.lowering.loops.elements import Elements
from stepwell.lowering.loops.microkernel import Sums
from stepwell.lowering.loops.points import Point, at
from stepwell.lowering.loops.shuffles import transposed


class Block(NamedTuple):
    """Sums that lie row by row."""

    buffer: Value
    width: int
    """How far apart its rows lie."""
    rows: Dim
    row_point: Callable[[Dim], Point]
    """Where in the product one of its rows is."""
    first_column: Dim
    columns: Dim


class Epilogue:
    def __init__(self, stage: Op, elements: Elements) -> None:
        assert isinstance(elements.schedule, Panels)
        self.stage = stage
        self.elements = elements
        self.scope = elements.scope
        self.schedule = elements.schedule
        self.product = tile.Product.of(stage)

    def along_columns(self, block: Block) -> None:
        widths = covering(self.schedule.lanes, self.product.columns.size, block.width)

        def finish_row(row: Dim) -> None:
            point = block.row_point(row)

            def finish_strip(column: Dim, lanes: int) -> None:
                sums = self.scope.load(block.buffer, row * block.width + column, lanes)
                self.finish(sums, point, block.first_column + column + dims.lane(lanes))

            self.scope.cover(0, block.columns, widths, finish_strip)

        self.scope.repeat(block.rows, finish_row)

    def along_rows(self, block: Block, most_rows: int) -> None:
        """A few columns at a time are transposed into a buffer of their own."""
        scope, side = self.scope, self.schedule.sum_lanes
        length = dims.round_up(most_rows, side)
        turned = scope.scratch(side * length, block.buffer.dtype)

        def turn_square(first_row: Dim, first_column: Dim) -> None:
            rows = [scope.simplified(dims.minimum(first_row + k, block.rows - 1)) for k in range(side)]
            square = [scope.load(block.buffer, row * block.width + first_column, side) for row in rows]
            for k, column in enumerate(transposed(square)):
                scope.store(turned, k * length + first_row, column)

        def finish_column(first_column: Dim, k: Dim) -> None:
            def finish_strip(row: Dim, lanes: int) -> None:
                sums = scope.load(turned, k * length + row, lanes)
                point = block.row_point(row + dims.lane(lanes))
                self.finish(sums, point, block.first_column + first_column + k)

            scope.cover(0, block.rows, covering(self.schedule.lanes, block.rows), finish_strip)

        def finish_columns(first: Dim) -> None:
            scope.repeat(dims.ceildiv(block.rows, side), lambda k: turn_square(k * side, first))
            scope.repeat(scope.extent(block.columns, first, side), lambda k: finish_column(first, k))

        scope.repeat(dims.ceildiv(block.columns, side), lambda k: finish_columns(k * side))

    def in_registers(self, sums: Sums, rows: Sequence[Point], first_column: Dim) -> None:
        lanes = self.schedule.sum_lanes
        for row, vectors in zip(rows, sums, strict=True):
            for k, vector in enumerate(vectors):
                self.finish(vector, row, first_column + k * lanes + dims.lane(lanes))

    def finish(self, sums: Value, row: Point, column: Dim) -> None:
        point = at(row, self.product.columns, column)
        self.elements.sum = sums
        result = self.elements.value(self.product.epilogue, point)
        self.elements.write(self.stage.operands[0], dims.substitute(self.stage["address"], point), result)

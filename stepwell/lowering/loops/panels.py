"""Where the microkernel finds a product's second operand: in its formula, or in a copy of one piece of it."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from stepwell.dialects import loop, tile
from stepwell.dialects.schedules import Panels, covering
from stepwell.ir import Dim, Op, Value, dims
from stepwell.lowering.loops.elements import Elements
from stepwell.lowering.loops.points import Point, at, at_all, lane_in
from stepwell.lowering.loops.scope import widened_to
from stepwell.lowering.loops.shuffles import transposed
from stepwell.target import CACHE_LINE


class Piece(NamedTuple):
    """What a task's rows pass over at one time: some steps of the sum, for a block of columns."""

    point: Point
    """The position on the batch axes."""
    first_steps: Sequence[Dim]
    steps: Sequence[Dim]
    """How many it has on each summed axis."""
    first_column: Dim
    columns: Dim

    def at_steps(self, point: Point, product: tile.Product, steps: Sequence[Dim], member: Dim) -> Point:
        """A point, moved to these steps from the start of the piece."""
        positions = [first + step for first, step in zip(self.first_steps, steps, strict=True)]
        return at_all(point, [*product.depth, product.group], [*positions, member])


class InPlace:
    """Reads each vector through the formula."""

    def __init__(self, stage: Op, elements: Elements, piece: Piece) -> None:
        self.elements = elements
        self.product = tile.Product.of(stage)
        self.width: int = stage["width"]
        self.piece = piece
        assert isinstance(elements.schedule, Panels)
        self.schedule = elements.schedule
        self.line = CACHE_LINE // self.product.panel.dtype.itemsize
        """The elements in a cache line."""

    @property
    def source(self) -> InPlace:
        return self

    def fetch_ahead(self, panel: Dim, column: Dim, steps: Sequence[Dim]) -> None:
        """Fetch what a read at this place will want after the schedule's `lookahead`."""
        if (distance := self.schedule.lookahead) is None:
            return
        if self.schedule.copies_along_depth:
            column += distance
        else:
            steps = [*steps[:-1], steps[-1] + distance]
        point = self.point(panel * self.width + column, steps, 0)
        for load in tile.loads_in(self.product.panel):
            buffer = self.elements.buffers[load.operands[0]]
            self.elements.scope.prefetch(buffer, dims.substitute(load["address"], point))

    def point(self, column: Dim, steps: Sequence[Dim], member: Dim) -> Point:
        point = at(self.piece.point, self.product.columns, self.piece.first_column + column)
        return self.piece.at_steps(point, self.product, steps, member)

    def read(
        self, panel: Dim, column: Dim, steps: Sequence[Dim], member: Dim, part: Value | None = None
    ) -> Value:
        """The formula's value, or that of a part of it."""
        point = self.point(panel * self.width + column, steps, member)
        return self.elements.value(self.product.panel if part is None else part, point)


class Copied:
    """Copies the piece into scratch memory, as [panels, *steps, group, width], and reads that.

    For dot instructions, the group comes last.
    """

    def __init__(self, stage: Op, elements: Elements, piece: Piece, most_steps: Dim) -> None:
        assert isinstance(elements.schedule, Panels)
        self.schedule = elements.schedule
        self.scope = elements.scope
        self.source = InPlace(stage, elements, piece)
        self.piece = piece
        self.width: int = stage["width"]
        self.is_padded: bool = stage["padded"]
        self.group: int = self.source.product.group_size
        self.panel_size: Dim = most_steps * self.group * self.width
        self.buffer = self.scope.scratch(
            self.schedule.panels * self.panel_size, self.source.product.panel.dtype
        )
        if self.schedule.copies_along_depth:
            self.copy_transposing()
        else:
            self.copy()

    def address(self, panel: Dim, column: Dim, steps: Sequence[Dim], member: Dim) -> Dim:
        step = dims.linearize(steps, dims.row_major_strides(self.piece.steps))
        if self.source.product.has_dots:
            return panel * self.panel_size + (step * self.width + column) * self.group + member
        return panel * self.panel_size + (step * self.group + member) * self.width + column

    def read(self, panel: Dim, column: Dim, steps: Sequence[Dim], member: Dim) -> Value:
        """`column` holds the lane of a whole vector."""
        lane, lanes = lane_in(column)
        assert lane is not None
        first = dims.substitute(self.address(panel, column, steps, member), {lane: 0})
        return self.scope.load(self.buffer, first, lanes)

    def copy(self) -> None:
        scope, width, columns = self.scope, self.width, self.piece.columns
        whole = scope.simplified(dims.ceildiv(columns, width) if self.is_padded else columns // width)

        def copy_strip(panel: Dim, steps: Sequence[Dim], first: Dim, lanes: int) -> None:
            together = self.group if self.source.product.has_dots else 1
            lane = dims.lane(lanes * together)
            for member in range(0, self.group, together):
                values = self.source.read(panel, first + lane // together, steps, member + lane % together)
                values = widened_to(values, lanes * together)
                scope.store(self.buffer, self.address(panel, first, steps, member), values)

        def copy_whole(panel: Dim, steps: Sequence[Dim]) -> None:
            for first in range(0, width, self.source.line):
                self.source.fetch_ahead(panel, first, steps)
            for first in range(0, width, self.schedule.sum_lanes):
                copy_strip(panel, steps, first, self.schedule.sum_lanes)

        def copy_last(steps: Sequence[Dim]) -> None:
            # The spare columns are never used, but whatever lay there could be a slow denormal.
            zeros = widened_to(scope.literal(0, self.buffer.dtype), width)
            for member in range(self.group):
                scope.store(self.buffer, self.address(whole, 0, steps, member), zeros)
            widths = covering((self.schedule.sum_lanes,), self.source.product.columns.size % width)
            scope.cover(0, columns - whole * width, widths, functools.partial(copy_strip, whole, steps))

        if self.is_padded:  # each panel lies in one run of memory
            *outer_counts, count = self.piece.steps

            def copy_run(position: list[Dim]) -> None:
                panel, *outer = position

                def copy_period(first: Dim, length: int) -> None:
                    for step in range(length):
                        copy_whole(panel, [*outer, first + step])

                scope.cover(0, count, covering((self.schedule.period,), count), copy_period)

            scope.nest([whole, *outer_counts], copy_run)
            return
        scope.nest(
            self.piece.steps, lambda steps: scope.repeat(whole, lambda panel: copy_whole(panel, steps))
        )
        if self.source.product.columns.size % width != 0:
            scope.when(columns > whole * width, lambda: scope.nest(self.piece.steps, copy_last))

    def copy_transposing(self) -> None:
        scope, lanes, piece = self.scope, self.schedule.sum_lanes, self.piece
        *outer_counts, count = piece.steps
        is_ragged = self.source.product.columns.size % self.width != 0

        def copy_columns(position: list[Dim]) -> None:
            panel, vector, *outer = position
            columns = [panel * self.width + vector * lanes + k for k in range(lanes)]
            if is_ragged:  # the spare columns are never used, so they repeat the last
                columns = [scope.simplified(dims.minimum(column, piece.columns - 1)) for column in columns]

            def copy_square(step: Dim, side: int) -> None:
                along = [
                    self.source.read(0, column, [*outer, step + dims.lane(side)], 0) for column in columns
                ]
                for k, across in enumerate(transposed(along) if side > 1 else [loop.pack(*along)]):
                    scope.store(
                        self.buffer, self.address(panel, vector * lanes, [*outer, step + k], 0), across
                    )

            def fetch_line(place: list[Dim]) -> None:
                column, line = place
                self.source.fetch_ahead(
                    0, panel * self.width + vector * lanes + column, [*outer, line * self.source.line]
                )

            scope.nest([lanes, dims.ceildiv(count, self.source.line)], fetch_line)
            scope.cover(0, count, (lanes, 1), copy_square)

        scope.nest(
            [dims.ceildiv(piece.columns, self.width), self.width // lanes, *outer_counts], copy_columns
        )

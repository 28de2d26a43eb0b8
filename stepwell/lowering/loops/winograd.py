"""Emits `kernel.winograd` as one chain that stays in a core's cache.

A task transforms a block of tiles into its thread's scratch memory. Then, one panel at a time, it runs the
microkernel at each of the 36 points, transforms the sums back, and applies the epilogue.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from stepwell.dialects import loop
from stepwell.dialects.winograd import SPAN, TILE, transform_input, transform_output
from stepwell.ir import Dim, Value, dims
from stepwell.ir.types import F32
from stepwell.lowering.kernels.nests import Winograd
from stepwell.lowering.loops.elements import Elements
from stepwell.lowering.loops.microkernel import Microkernel
from stepwell.lowering.loops.points import Point, at, lane
from stepwell.target import CACHE_LINE

_POINTS = SPAN * SPAN
_LINE = CACHE_LINE // F32.itemsize


def emit_winograd(nest: Winograd, elements: Elements) -> None:
    scope, schedule = elements.scope, elements.schedule
    batch, height, width, columns = (axis.size for axis in nest.axes)
    grid = [batch, *(scope.simplified(dims.ceildiv(side, TILE)) for side in (height, width))]
    tile_count, block = scope.simplified(dims.product(grid)), schedule["rows"] * schedule["groups"]
    block_count = scope.simplified(dims.ceildiv(tile_count, block))
    # With too few blocks to go round, threads share the panels too, and each repeats the input transform.
    threads, panel_count = scope.bind(loop.thread_count()), dims.ceildiv(columns, nest.panel_width)
    shares = scope.simplified(dims.select(block_count >= 4 * threads, 1, dims.minimum(threads, panel_count)))

    def task(position: list[Dim], thread: Dim) -> None:
        share, first = position[0], position[1] * block
        scratch = scope.moved(elements.scratch, thread * schedule["scratch"])
        count = scope.simplified(dims.minimum(tile_count - first, block))
        work = _Block(nest, elements, grid, first, count, scratch)
        start, stop = (scope.simplified(dims.floordiv(k * panel_count, shares)) for k in (share, share + 1))
        scope.repeat(work.group_count * schedule["rows"], work.transform_tile)
        scope.repeat(stop - start, lambda i: work.finish_panel(start + i, i <= 0))

    scope.parallel([shares, block_count], schedule["cycles"], task)


class _Block:
    def __init__(
        self, nest: Winograd, elements: Elements, grid: Sequence[Dim], first: Dim, count: Dim, scratch: Value
    ) -> None:
        self.nest, self.elements = nest, elements
        self.scope, self.schedule = elements.scope, elements.schedule
        self.grid, self.first, self.count, self.inputs = grid, first, count, scratch
        self.lanes: int = self.schedule["sum_lanes"]
        self.rows: int = self.schedule["rows"]
        self.most_tiles: int = self.rows * self.schedule["groups"]
        self.group_count = self.scope.simplified(dims.ceildiv(count, self.rows))
        self.input_stride: int = self.schedule["scratch"] // _POINTS
        self.halfway = loop.stack(size=_POINTS * self.lanes, dtype=F32)
        self.sums = loop.stack(size=_POINTS * self.most_tiles * nest.panel_width, dtype=F32)
        self.results = loop.stack(size=TILE * TILE * nest.panel_width, dtype=F32)

    def corner(self, tile: Dim) -> list[Dim]:
        image, row, column = self.scope.split(self.scope.simplified(self.first + tile), self.grid)
        return [image, row * TILE, column * TILE]

    def transform(
        self,
        function: Callable[[Sequence[Value]], list[Value]],
        size: int,
        read: Callable[[Dim, Dim], Value],
        write: Callable[[Dim, Dim, Value], None],
    ) -> None:
        """Apply a function that gives `size` values down the columns of a square, and then along its rows."""
        scope, lanes = self.scope, self.lanes

        def down(column: Dim) -> None:
            for row, value in enumerate(function([read(row, column) for row in range(SPAN)])):
                scope.store(self.halfway, (row * SPAN + column) * lanes, value)

        def along(row: Dim) -> None:
            values = [scope.load(self.halfway, (row * SPAN + k) * lanes, lanes) for k in range(SPAN)]
            for column, value in enumerate(function(values)):
                write(row, column, value)

        scope.repeat(SPAN, down)
        scope.repeat(size, along)

    def transform_tile(self, tile: Dim) -> None:
        nest, scope, lanes = self.nest, self.scope, self.lanes
        # The rows that fill up the last group repeat the last tile, and the last channels overlap others.
        image, top, left = self.corner(dims.minimum(tile, self.count - 1))

        def transform_channels(step: Dim) -> None:
            channel = step * lanes
            if nest.channels % lanes:
                channel = scope.simplified(dims.minimum(channel, nest.channels - lanes))

            def read(row: Dim, column: Dim) -> Value:
                position = [image, top + row, left + column, channel + lane(lanes)]
                return self.elements.value(nest.image, dims.bind(nest.image_position, position))

            def write(row: Dim, column: Dim, value: Value) -> None:
                scope.store(self.inputs, self.input_address(tile, row * SPAN + column, channel), value)

            self.transform(transform_input, SPAN, read, write)

        scope.repeat(dims.ceildiv(nest.channels, lanes), transform_channels)

    def prefetch_image(self, part: Dim) -> None:
        """Fetch one 36th of what the next block reads, taking its tiles to lie in one row."""
        nest, scope = self.nest, self.scope
        lines = dims.ceildiv(self.most_tiles * TILE * nest.channels, SPAN * _LINE)
        image, top, left = self.corner(self.most_tiles)
        row, piece = scope.split(part, [SPAN, SPAN])
        pixel = dims.bind(nest.image_position, [image, top + row, left + 2, 0])
        start = dims.substitute(nest.image.address, pixel)
        buffer = self.elements.buffers[nest.image.argument]
        scope.repeat(lines, lambda k: scope.prefetch(buffer, start + (piece * lines + k) * _LINE))

    def input_address(self, tile: Dim, point: Dim, channel: Dim) -> Dim:
        return point * self.input_stride + tile * self.nest.channels + channel

    def sum_address(self, tile: Dim, point: Dim, column: Dim) -> Dim:
        return (tile * _POINTS + point) * self.nest.panel_width + column

    def finish_panel(self, panel: Dim, is_first: dims.Truth) -> None:
        nest, scope = self.nest, self.scope
        microkernel = Microkernel(scope, F32, [nest.channels], nest.panel_width, self.lanes)
        panels, size = self.elements.buffers[nest.panels.argument], nest.channels * nest.panel_width

        def multiply(point: Dim, group: Dim) -> None:
            weights = scope.moved(panels, (panel * _POINTS + point) * size)
            top = group * self.rows

            def read_row(row: int, position: Sequence[Dim]) -> Value:
                return scope.load(self.inputs, self.input_address(top + row, point, position[0]))

            # Each group of rows fetches its share of the weights that come next.
            prefetch = None
            if self.schedule["prefetch"]:
                share = scope.simplified(dims.ceildiv(nest.panel_width, self.group_count))
                prefetch = scope.moved(weights, size + group * share * nest.channels), share
            for row, vectors in enumerate(microkernel.emit(self.rows, read_row, [weights], prefetch)):
                for k, vector in enumerate(vectors):
                    scope.store(self.sums, self.sum_address(top + row, point, k * self.lanes), vector)

        def at_point(point: Dim) -> None:
            scope.when(is_first, lambda: self.prefetch_image(point))
            scope.repeat(self.group_count, functools.partial(multiply, point))

        scope.repeat(_POINTS, at_point)
        scope.repeat(self.count, functools.partial(self.finish_tile, panel))

    def finish_tile(self, panel: Dim, tile: Dim) -> None:
        nest, scope, elements, width = self.nest, self.scope, self.elements, self.nest.panel_width

        def transform_columns(step: Dim) -> None:
            def read(row: Dim, column: Dim) -> Value:
                address = self.sum_address(tile, row * SPAN + column, step * self.lanes)
                return scope.load(self.sums, address, self.lanes)

            def write(row: Dim, column: Dim, value: Value) -> None:
                scope.store(self.results, (row * TILE + column) * width + step * self.lanes, value)

            self.transform(transform_output, TILE, read, write)

        scope.repeat(width // self.lanes, transform_columns)
        image, top, left = self.corner(tile)
        batch, rows, across, columns = nest.axes

        def finish_row(row: Dim) -> None:
            point = at(at({}, batch, image), rows, top + row)
            scope.repeat(scope.extent(across.size, left, TILE), functools.partial(finish_pixel, point, row))

        def finish_pixel(point: Point, row: Dim, column: Dim) -> None:
            sums = (self.results, (row * TILE + column) * width)
            count = scope.extent(columns.size, panel * width, width)
            elements.finish_sums(nest, at(point, across, left + column), sums, panel * width, count)

        scope.repeat(scope.extent(rows.size, top, TILE), finish_row)

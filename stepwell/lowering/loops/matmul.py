"""Emits matrix products and convolutions.

A task takes a few tiles of rows across one block of panels. For each tile, the microkernel leaves its sums
in a small buffer on the stack, and one loop then runs the epilogue over that. The epilogue is therefore
written once, whatever the shape of the tile and however many rows and columns are left over.
"""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import loop
from stepwell.ir import Dim, Value, dims
from stepwell.lowering.kernels.formula import Load, walk
from stepwell.lowering.kernels.nests import Matmul
from stepwell.lowering.loops.elements import Elements
from stepwell.lowering.loops.microkernel import Microkernel
from stepwell.lowering.loops.points import Point, at, at_all, lane
from stepwell.target import CACHE_LINE


def emit_matmul(nest: Matmul, elements: Elements) -> None:
    _Product(nest, elements).emit()


class _Product:
    def __init__(self, nest: Matmul, elements: Elements) -> None:
        self.nest, self.elements = nest, elements
        self.scope, self.schedule = elements.scope, elements.schedule
        cut = len(nest.axes) - 1 - self.schedule["flattened"]
        self.outer_axes, self.tiled_axes, self.columns = nest.axes[:cut], nest.axes[cut:-1], nest.axes[-1]
        self.row_count = self.scope.simplified(dims.product(axis.size for axis in self.tiled_axes))
        self.height: int = self.schedule["tiles"][0][0]
        self.tile_count = self.scope.simplified(dims.ceildiv(self.row_count, self.height))
        self.block_width: int = self.schedule["panels"] * nest.panel_width
        self.block_count = dims.ceildiv(self.columns.size, self.block_width)
        depth = [axis.size for axis in nest.depth]
        self.microkernel = Microkernel(
            self.scope, nest.total.dtype, depth, nest.panel_width, self.schedule["sum_lanes"], nest.group
        )

    def emit(self) -> None:
        chunk = self.schedule["chunk"]
        sizes = [*(axis.size for axis in self.outer_axes), dims.ceildiv(self.tile_count, chunk)]
        place = self.nest.batch_count if self.schedule["blocks_outermost"] else len(sizes)
        sizes.insert(place, self.block_count)

        def task(position: list[Dim], thread: Dim) -> None:
            block, first = position.pop(place), position.pop() * chunk
            point = at_all({}, self.outer_axes, position)
            sums = loop.stack(size=self.height * self.block_width, dtype=self.nest.total.dtype)
            count = 1 if chunk == 1 else dims.minimum(self.tile_count - first, chunk)
            self.scope.repeat(count, lambda i: _Tile(self, point, block, first + i, sums).emit())

        self.scope.parallel(sizes, self.schedule["cycles"] * dims.minimum(self.tile_count, chunk), task)


class _Tile:
    """Up to `height` rows across one block."""

    def __init__(self, product: _Product, point: Point, block: Dim, tile: Dim, sums: Value) -> None:
        self.product, self.nest = product, product.nest
        self.scope, self.elements = product.scope, product.elements
        self.point, self.tile, self.sums = point, tile, sums
        self.first_row, self.first_column = tile * product.height, block * product.block_width
        self.rows = self.scope.extent(product.row_count, self.first_row, product.height)
        self.columns = self.scope.extent(product.columns.size, self.first_column, product.block_width)
        self.panel_count = self.scope.simplified(dims.ceildiv(self.columns, self.nest.panel_width))
        self.block_size = product.schedule["panels"] * self.nest.panel_size
        start = dims.substitute(self.nest.panels.address, point) + block * self.block_size
        self.panels = self.scope.moved(self.elements.buffers[self.nest.panels.argument], start)

    def row_point(self, row: Dim) -> Point:
        axes = self.product.tiled_axes
        return at_all(self.point, axes, self.scope.split(self.first_row + row, [axis.size for axis in axes]))

    def emit(self) -> None:
        heights = [height for height, _ in self.product.schedule["tiles"]]
        self.scope.cover(0, self.rows, heights, self.multiply)
        self.scope.repeat(self.rows, self.finish_row)

    def multiply(self, top: Dim, height: int) -> None:
        nest, scope, product = self.nest, self.scope, self.product
        span: int = dict(product.schedule["tiles"])[height]
        points = [self.row_point(top + row) for row in range(height)]

        def read_row(row: int, position: Sequence[Dim]) -> Value:
            group = [*position[:-1], position[-1] + lane(nest.group)]
            return self.elements.value(nest.row, at_all(points[row], nest.depth, group))

        def multiply_panels(step: Dim) -> None:
            # A span that runs past the last panel computes that one again.
            later = [dims.minimum(step * span + k, self.panel_count - 1) for k in range(1, span)]
            panels = [scope.simplified(panel) for panel in (step * span, *later)]
            buffers = [scope.moved(self.panels, panel * nest.panel_size) for panel in panels]
            if height == product.height and product.schedule["prefetch_epilogue"]:
                self.prefetch_epilogue(points, panels[0])
            sums = product.microkernel.emit(height, read_row, buffers, self.prefetch(panels[0], span))
            width, lanes = nest.panel_width, product.microkernel.lanes
            columns = [panel * width + k for panel in panels for k in range(0, width, lanes)]
            for row, vectors in enumerate(sums):
                for column, vector in zip(columns, vectors, strict=True):
                    scope.store(self.sums, (top + row) * product.block_width + column, vector)

        scope.repeat(dims.ceildiv(self.panel_count, span), multiply_panels)

    def prefetch(self, panel: Dim, span: int) -> tuple[Value, Dim] | None:
        """The first tiles of a block each fetch a share of the next block, or of the next layer's weights."""
        if not self.product.schedule["prefetch"] or span > 1:
            return None
        per_step = self.nest.panel_width * self.nest.group
        share = self.scope.simplified(dims.ceildiv(per_step, self.product.tile_count))
        turn = dims.minimum(self.tile, per_step - 1) * self.product.schedule["panels"] + panel
        start = self.block_size + turn * share * (self.nest.panel_size // per_step)
        return self.scope.moved(self.panels, start), share

    def prefetch_epilogue(self, rows: Sequence[Point], panel: Dim) -> None:
        """Fetch what the epilogue will read and write for one panel, while its sums are computed."""
        nest, columns = self.nest, self.product.columns
        known = set(at(rows[0], columns, 0))
        streams = [
            (term.argument, term.address)
            for term in walk(nest.value)
            if isinstance(term, Load) and term.depends_on(columns) and term.depends_on(nest.axes[-2])
            if known.issuperset(term.variables)
        ]
        for argument, address in [*streams, (-1, nest.address)]:
            buffer = self.elements.buffers[argument]
            for row in rows:
                for column in range(0, nest.panel_width, CACHE_LINE // buffer.dtype.itemsize):
                    here = at(row, columns, self.first_column + panel * nest.panel_width + column)
                    self.scope.prefetch(buffer, dims.substitute(address, here))

    def finish_row(self, row: Dim) -> None:
        sums = (self.sums, row * self.product.block_width)
        self.elements.finish_sums(self.nest, self.row_point(row), sums, self.first_column, self.columns)

"""Emits the prefetches that a product's schedule asks for."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from stepwell.dialects import tile
from stepwell.ir import Dim, Op, dims
from stepwell.lowering.loops.elements import Elements
from stepwell.lowering.loops.panels import InPlace
from stepwell.lowering.loops.points import Point, at
from stepwell.target import CACHE_LINE


class Ahead:
    """The panels that come next. Each of the tiles that pass over the present ones fetches an equal share."""

    def __init__(self, panels: InPlace, tiles: Dim) -> None:
        self.panels = panels
        self.tiles = tiles

    def prefetcher(self, turn: Dim, numbers: Sequence[Dim], steps: Sequence[Dim]) -> Callable[[Dim], None]:
        """What the tile whose turn it is does at each of these steps, while it passes over some panels."""
        panels, scope = self.panels, self.panels.elements.scope
        streams = []
        formulas = [
            value for value in (panels.product.panel, panels.product.panel_scale) if value is not None
        ]
        for load in (load for formula in formulas for load in tile.loads_in(formula)):
            stride = _mean_step(load, panels.product.depth)
            for number in numbers if stride else ():
                start = dims.substitute(
                    load["address"], panels.point(number * panels.width, [0] * len(steps), 0)
                )
                share = scope.simplified(dims.ceildiv(stride or 1, self.tiles))
                own = dims.minimum(turn, (stride or 1) - 1) * share * dims.product(steps)
                streams.append((scope.moved(panels.elements.buffers[load.operands[0]], start + own), share))

        def prefetch(step: Dim) -> None:
            for buffer, share in streams:
                scope.prefetch(buffer, step * share)

        return prefetch


def _mean_step(load: Op, depth: Sequence[tile.Axis]) -> Dim | None:
    """How far a load moves with each step of the sum. Steps may share a word or a scale."""
    if (step := dims.coefficient(load["address"], depth[-1].variable)) or len(depth) == 1:
        return step
    outer_step = dims.coefficient(load["address"], depth[-2].variable)
    return outer_step and dims.ceildiv(outer_step, depth[-1].size)


def prefetch_result(stage: Op, elements: Elements, rows: Sequence[Point], first_column: Dim) -> None:
    """Fetch what the epilogue will read and write for one panel of these rows."""
    product = tile.Product.of(stage)
    depends = elements.variables.depends
    loads = tile.loads_in(product.epilogue)
    streams = [
        op for op in loads if depends(op.result, product.columns) and depends(op.result, product.rows[-1])
    ]
    for op in (*streams, stage):
        buffer = elements.buffers[op.operands[0]]
        for row in rows:
            for column in range(0, stage["width"], CACHE_LINE // buffer.dtype.itemsize):
                address = dims.substitute(op["address"], at(row, product.columns, first_column + column))
                elements.scope.prefetch(buffer, address)

"""Emits the stages that visit each point once: maps, scans and scatters."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence

from stepwell.dialects import arith, loop, tile
from stepwell.dialects.schedules import Transposed, Unrolled, Vectors, Windows, covering
from stepwell.ir import Dim, Op, dims
from stepwell.ir.types import U64
from stepwell.lowering.loops.elements import Elements
from stepwell.lowering.loops.points import Point, at, at_all
from stepwell.lowering.loops.reductions import neutral
from stepwell.lowering.loops.scope import Carried
from stepwell.lowering.loops.shuffles import can_transpose, transposed

Visit = Callable[[Sequence[Point], int], None]
"""Emits the work for some neighbouring points, each a vector of this many lanes."""


def visit_points(stage: Op, elements: Elements, visit: Visit) -> None:
    """Loop over a stage's axes as its schedule says."""
    schedule = elements.schedule
    assert isinstance(schedule, Vectors)
    one_at_a_time = _Loops(stage, elements, schedule, visit, 1)
    if isinstance(schedule, Windows) and schedule.pixels > 1:
        several = _Loops(stage, elements, schedule, visit, schedule.pixels)
        elements.scope.when(several.axes[-2].size >= schedule.pixels, several.emit, one_at_a_time.emit)
    else:
        one_at_a_time.emit()


class _Loops:
    def __init__(self, stage: Op, elements: Elements, schedule: Vectors, visit: Visit, pixels: int) -> None:
        self.scope = elements.scope
        self.schedule = schedule
        self.visit = visit
        self.pixels = pixels
        self.axes = schedule.loops(stage)
        self.unrolled = (
            [tile.axes_of(stage)[k] for k in schedule.axes] if isinstance(schedule, Unrolled) else []
        )
        self.steps = [axis.size for axis in self.axes]
        if pixels > 1:
            self.steps[-2] = dims.ceildiv(self.axes[-2].size, pixels)

    def emit(self) -> None:
        tasks = self.schedule.tasks
        if tasks is None:
            self.descend(0, [{}])
            return
        size = self.steps[tasks.split]

        def task(position: list[Dim]) -> None:
            *outer, piece = position
            points: Sequence[Point] = [{}]
            for k, index in enumerate(outer):
                points = self.moved(points, k, index)
            self.descend(tasks.split, points, piece * tasks.chunk, tasks.chunk)

        steps = dims.minimum(size, tasks.chunk) * dims.product(self.steps[tasks.split + 1 :])
        points = steps * self.pixels if tasks.split < len(self.axes) - 1 else steps
        cycles = points * math.ceil(16 * tasks.cycles) // 16  # dims hold no fractions
        self.scope.grid([*self.steps[: tasks.split], dims.ceildiv(size, tasks.chunk)], cycles, task)

    def moved(self, points: Sequence[Point], k: int, index: Dim) -> Sequence[Point]:
        axis = self.axes[k]
        if self.pixels == 1 or k != len(self.axes) - 2:
            return [at(point, axis, index) for point in points]
        # The last run of pixels overlaps the one before it, which saves a second body for the remainder.
        first = self.scope.simplified(dims.minimum(index * self.pixels, axis.size - self.pixels))
        return [at(points[0], axis, first + pixel) for pixel in range(self.pixels)]

    def descend(self, k: int, points: Sequence[Point], start: Dim = 0, piece: int | None = None) -> None:
        """Emit the loops from the k-th on. Of that one, only a piece if its most steps are given."""
        if k == len(self.axes):
            self.visit(self.written_out(points), 1)
            return
        length = self.steps[k] if piece is None else self.scope.extent(self.steps[k], start, piece)
        if k < len(self.axes) - 1:
            self.scope.repeat(length, lambda i: self.descend(k + 1, self.moved(points, k, start + i)))
        else:
            widths = covering(self.schedule.lanes, self.steps[k], piece)
            self.scope.cover(start, length, widths, functools.partial(self.strip, points))

    def strip(self, points: Sequence[Point], first: Dim, width: int) -> None:
        vectors = [at(point, self.axes[-1], first + dims.lane(width)) for point in points]
        self.visit(self.written_out(vectors), width)

    def written_out(self, points: Sequence[Point]) -> Sequence[Point]:
        """The first axis runs fastest, since points that differ only on it mix the same parts."""
        axes = self.unrolled[::-1]
        positions = list(itertools.product(*(range(dims.estimate(axis.size)) for axis in axes)))
        return [at_all(point, axes, position) for point in points for position in positions]


def emit_map(stage: Op, elements: Elements) -> None:
    if isinstance(elements.schedule, Unrolled):
        _emit_unrolled(stage, elements, elements.schedule)
        return
    (buffer,), (element,) = stage.operands, stage.regions[0].yielded
    stores_squares = isinstance(elements.schedule, Transposed) and _is_dense_along_last_axis(stage)

    def visit(points: Sequence[Point], width: int) -> None:
        values = elements.values(element, points)
        addresses = [dims.substitute(stage["address"], point) for point in points]
        if not (stores_squares and can_transpose(len(points), width)):
            for address, value in zip(addresses, values, strict=True):
                elements.write(buffer, address, value)
            return
        # The points are neighbours in the result, so each square of them is stored transposed.
        lane = dims.lane(width)
        squares = [transposed(values[k : k + width]) for k in range(0, len(points), width)]
        for k in range(width):
            row = dims.substitute(addresses[0], dims.bind([lane], [k]))
            for j, square in enumerate(squares):
                elements.write(buffer, row + j * width + lane, square[k])

    visit_points(stage, elements, visit)


def _emit_unrolled(stage: Op, elements: Elements, schedule: Unrolled) -> None:
    """More values are live than there are registers, so their order decides how often each is spilled.

    Mixes along the last axis come first, one line at a time. Then each point is stored as it is found.
    """
    (buffer,), (element,) = stage.operands, stage.regions[0].yielded
    last = [tile.axes_of(stage)[k].variable for k in schedule.axes[-1:]]
    mixes = [op for op in stage.regions[0].ops if op.name == "tile.mix" and op["row"] in last]

    def visit(points: Sequence[Point], width: int) -> None:
        for mix in mixes:
            elements.values(mix.result, points)
            loop.keep_order()
        for point in points:
            elements.write(buffer, dims.substitute(stage["address"], point), elements.value(element, point))

    visit_points(stage, elements, visit)


def _is_dense_along_last_axis(stage: Op) -> bool:
    return dims.coefficient(stage["address"], tile.axes_of(stage)[-1].variable) == 1


def emit_scan(stage: Op, elements: Elements) -> None:
    (buffer,), (element,) = stage.operands, stage.regions[0].yielded
    (along,) = tile.axes_of(stage, "along")
    scope, combine = elements.scope, stage["combine"]

    def visit(points: Sequence[Point], width: int) -> None:
        def step(i: Dim, totals: Carried) -> Carried:
            point = at(points[0], along, i)
            total = arith.COMBINE[combine](totals[0], elements.value(element, point))
            elements.write(buffer, dims.substitute(stage["address"], point), total)
            return [total]

        scope.fold(along.size, step, [neutral(scope, combine, element.dtype, width)])

    visit_points(stage, elements, visit)


def emit_scatter(stage: Op, elements: Elements) -> None:
    (buffer,), (element, *index_elements) = stage.operands, stage.regions[0].yielded
    scope, targets = elements.scope, tile.axes_of(stage, "targets")

    def visit(points: Sequence[Point], width: int) -> None:
        (point,) = points
        indices = [elements.value(index, point) for index in index_elements]
        limits = [scope.index(axis.size) for axis in targets]
        # As unsigned numbers, negative indices are too large.
        inside = [arith.cast(i, U64) < arith.cast(n, U64) for i, n in zip(indices, limits, strict=True)]
        address = dims.substitute(stage["address"], at_all(point, targets, list(map(scope.bind, indices))))
        update = elements.value(element, point)

        def apply() -> None:
            if stage["combine"] == "replace":
                elements.write(buffer, address, update)
            else:
                old = elements.read(buffer, address, invariant=False)
                elements.write(buffer, address, arith.COMBINE[stage["combine"]](old, update))

        scope.when(functools.reduce(arith.and_, inside), apply)

    visit_points(stage, elements, visit)

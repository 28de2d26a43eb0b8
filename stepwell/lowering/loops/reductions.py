"""Emits the loops of a reduction inside a formula."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from stepwell.dialects import arith, loop, tile
from stepwell.dialects.schedules import Strategy, Vectors, Windows, covering
from stepwell.dialects.tensor_numpy import identity
from stepwell.dialects.tile import Axis
from stepwell.ir import Dim, DType, Op, Value, dims
from stepwell.ir.types import is_float
from stepwell.lowering.loops import halves
from stepwell.lowering.loops.points import Point, at
from stepwell.lowering.loops.scope import Carried, Scope, widened_to
from stepwell.lowering.loops.shuffles import across_lanes


def neutral(scope: Scope, combine: str, dtype: DType, width: int) -> Value:
    dtype = halves.register_dtype(dtype)
    number = dtype.type(identity(combine, dtype)).item()
    return widened_to(scope.literal(number, dtype), width)


def _points(axes: Sequence[Axis]) -> Dim:
    return dims.product(axis.size for axis in axes)


class Reduction:
    def __init__(
        self,
        op: Op,
        scope: Scope,
        schedule: Strategy,
        values: Callable[[Value, Sequence[Point]], list[Value]],
    ) -> None:
        """`values` emits an element at some points."""
        self.op = op
        self.axes = tile.axes_of(op)
        self.scope = scope
        self.schedule = schedule
        self.combine = arith.COMBINE[op["combine"]]
        self.terms_at = functools.partial(values, op.regions[0].yielded[0])

    def totals(self, points: Sequence[Point], width: int) -> Carried:
        """The reduction at points that are vectors of this width."""
        if not self.axes:
            return self.terms_at(points)
        if width == 1 and len(points) == 1:
            return [self.along_lanes(points[0])]
        return self.accumulate(self.axes, points, [self.empty(width)] * len(points))

    def empty(self, width: int) -> Value:
        return neutral(self.scope, self.op["combine"], self.op.result.dtype, width)

    def fold(
        self, count: Dim, each: Dim, body: Callable[[Dim, Carried], Carried], totals: Carried
    ) -> Carried:
        """A loop in which `each` turn adds so many terms to a lane.

        A long sum goes in blocks, or its total would swallow each term.
        """
        scope, most = self.scope, self.schedule.sum_terms
        runs = self.schedule.sum_runs if isinstance(self.schedule, Vectors) else most
        is_sum = self.op["combine"] == "add" and is_float(self.op.result.dtype)
        if not is_sum or dims.proven(count * each <= min(runs, most)):
            return scope.fold(count, body, totals)
        terms = dims.minimum(dims.maximum(scope.simplified(count * each) // runs, runs // 4), most)
        block = scope.simplified(dims.maximum(scope.simplified(terms) // each, 1))

        def add_block(k: Dim, totals: Carried) -> Carried:
            empty = [self.empty(loop.lanes_of(total)) for total in totals]
            length = scope.simplified(dims.minimum(count - k * block, block))
            parts = scope.fold(length, lambda i, sums: body(k * block + i, sums), empty)
            return list(map(self.combine, totals, parts))

        return scope.fold(dims.ceildiv(count, block), add_block, totals)

    def accumulate(self, axes: Sequence[Axis], points: Sequence[Point], totals: Carried) -> Carried:
        """Each point has its own total, so no lanes are combined."""
        if not axes:
            return list(map(self.combine, totals, self.terms_at(points)))
        axis, *inner = axes

        def add_slice(i: Dim, sums: Carried) -> Carried:
            return self.accumulate(inner, [at(point, axis, i) for point in points], sums)

        stride = self.schedule.stride if isinstance(self.schedule, Windows) else None
        if inner or stride is None or not isinstance(axis.size, int) or len(points) == 1:
            return self.fold(axis.size, _points(inner), add_slice, totals)
        # Going through the input in order lets each element be loaded once and used up at once.
        totals = list(totals)
        steps = [(k * stride + tap, k, tap) for k in range(len(points)) for tap in range(axis.size)]
        for _, k, tap in sorted(steps):
            totals[k] = self.combine(totals[k], *self.terms_at([at(points[k], axis, tap)]))
        return totals

    def along_lanes(self, point: Point) -> Value:
        """The last axis is covered by strips, and each width of strip has a total of its own."""
        scope, last = self.scope, self.axes[-1]
        widths = covering(self.schedule.sum_lanes if isinstance(self.schedule, Vectors) else (1,), last.size)

        def add_rows(axes: Sequence[Axis], point: Point, totals: Carried) -> Carried:
            axis, *inner = axes

            def add_slice(i: Dim, sums: Carried) -> Carried:
                return add_rows(inner, at(point, axis, i), sums)

            if inner:
                strips = _points(inner[:-1]) * dims.ceildiv(last.size, widths[0])
                return self.fold(axis.size, strips, add_slice, totals)
            runs = zip(scope.strips(0, last.size, widths), totals, strict=True)
            return [add_strips(point, *strips, total) for strips, total in runs]

        def add_strips(point: Point, start: Dim, count: Dim, width: int, total: Value) -> Value:
            def add(i: Dim, sums: Carried) -> Carried:
                return self.accumulate((), [at(point, last, start + i * width + dims.lane(width))], sums)

            # Narrower strips only take what the widest leave over.
            if width != widths[0]:
                return scope.fold(count, add, [total])[0]
            return self.fold(count, 1, add, [total])[0]

        totals = add_rows(self.axes, point, [self.empty(width) for width in widths])
        scalars = [across_lanes(total, self.combine) for total in totals]
        return functools.reduce(self.combine, scalars) if scalars else self.empty(1)

"""Emits `tile.sort` as a merge sort of candidates.

Each key is computed once, as an integer. A key becomes a candidate unless enough earlier ones sort before it.
Whenever the candidates fill their buffer they are sorted, and merged into the first `count` so far. So a
whole sort has one round, and the first few of many cost little more than reading them.
"""

from __future__ import annotations

from typing import NamedTuple

from stepwell.dialects import arith, flow, tile
from stepwell.dialects.schedules import Vectors
from stepwell.ir import Dim, DType, Op, Value, dims
from stepwell.ir.types import I32, I64, is_float, value_range
from stepwell.lowering.loops.elements import Elements
from stepwell.lowering.loops.maps import visit_points
from stepwell.lowering.loops.points import Point, at
from stepwell.lowering.loops.scope import Carried
from stepwell.lowering.loops.shuffles import across_lanes


def emit_sort(stage: Op, elements: Elements) -> None:
    visit_points(stage, elements, lambda points, width: _Row(stage, elements, points[0]).sort())


def _key_dtype(dtype: DType) -> DType:
    if dtype.itemsize < 4:
        return I32
    return dtype if not is_float(dtype) else I32 if dtype.itemsize == 4 else I64


def _in_order(x: Value) -> Value:
    """An integer that sorts as x does. NaN comes last, and the two zeros are equal."""
    dtype = _key_dtype(x.dtype)
    if not is_float(x.dtype):
        return arith.cast(x, dtype)
    _, largest = value_range(dtype)
    bits = arith.bitcast(x, dtype)
    sign = bits >> 8 * dtype.itemsize - 1
    return arith.where(arith.equal(x, x), ((bits & largest) ^ sign) - sign, largest)


class _Run(NamedTuple):
    """Where some keys lie in the buffers, which have two halves for merging from one into the other."""

    start: Value
    end: Value

    @property
    def length(self) -> Value:
        return self.end - self.start


class _Row:
    def __init__(self, stage: Op, elements: Elements, point: Point) -> None:
        self.stage = stage
        self.elements = elements
        self.scope = scope = elements.scope
        self.point = point
        (self.along,) = tile.axes_of(stage, "along")
        assert isinstance(elements.schedule, Vectors)
        self.lanes = elements.schedule.sum_lanes[0]
        self.formula = stage.regions[0].yielded[0]
        self.size = scope.index(self.along.size)
        self.count = dims.minimum(stage["count"], self.along.size)
        room = dims.minimum(2 * stage["count"], self.along.size)
        self.room = scope.index(room)
        # A merge looks at the element after each run.
        self.keys = scope.scratch(2 * room + 1, _key_dtype(self.formula.dtype))
        self.positions = scope.scratch(2 * room + 1, I64)

    def sort(self) -> None:
        scope, zero = self.scope, self.scope.index(0)

        def one_round(position: Value, start: Value, end: Value) -> Carried:
            kept = _Run(start, end)
            position, candidates = self.gathered(position, kept)
            start = self.start_of_best(kept, self.sorted(candidates))
            return [position < self.size, position, start, start + scope.index(self.count)]

        _, start, _ = flow.while_(zero < self.size, [zero, zero, zero], one_round)

        def write(k: Dim) -> None:
            address = dims.substitute(self.stage["address"], at(self.point, self.along, k))
            self.elements.write(
                self.stage.operands[0], address, self.load(self.positions, start + scope.index(k))
            )

        scope.repeat(self.count, write)

    def gathered(self, first: Value, kept: _Run) -> tuple[Value, _Run]:
        """Put candidates after those kept while there is room. Gives the position to go on from, and them."""
        takes_all = arith.equal(kept.length, 0)
        last_kept = self.load(self.keys, arith.maximum(kept.end - 1, 0))

        def has_room(position: Value, stop: Value, end: Value) -> Value:
            return (position < stop) & (end < kept.start + self.room)

        def offer_until(stop: Value, position: Value, end: Value) -> Carried:
            def offer(position: Value, end: Value) -> Carried:
                key = self.keys_from(position, 1)
                self.put(end, key, position)
                end += arith.cast(takes_all | (key < last_kept), I64)
                return [has_room(position + 1, stop, end), position + 1, end]

            return flow.while_(position < stop, [position, end], offer)

        def offer_next_vector(position: Value, end: Value) -> Carried:
            position = flow.if_(takes_all, lambda: [position], lambda: [self.skipped(position, last_kept)])[0]
            position, end = offer_until(arith.minimum(position + self.lanes, self.size), position, end)
            return [has_room(position, self.size, end), position, end]

        if self.lanes == 1:
            position, end = offer_until(self.size, first, kept.end)
        else:
            position, end = flow.while_(first < self.size, [first, kept.end], offer_next_vector)
        return position, _Run(kept.end, end)

    def skipped(self, first: Value, last_kept: Value) -> Value:
        """The position after the whole vectors that hold no candidate."""

        def skip(position: Value) -> Carried:
            has_none = across_lanes(self.keys_from(position, self.lanes), arith.minimum) >= last_kept
            following = position + self.lanes
            return [
                has_none & (following + self.lanes <= self.size),
                arith.where(has_none, following, position),
            ]

        return flow.while_(first + self.lanes <= self.size, [first], skip)[0]

    def across(self, place: Value) -> Value:
        """The same place in the other half."""
        return arith.where(place < self.room, place + self.room, place - self.room)

    def sorted(self, candidates: _Run) -> _Run:
        """Merge ever longer runs."""
        scope, length = self.scope, candidates.length

        def merge_runs(run: Value, source: Value) -> Carried:
            target = self.across(source)

            def merge_pair(first: Value) -> Carried:
                middle, end = arith.minimum(first + run, length), arith.minimum(first + 2 * run, length)
                left, right = _Run(source + first, source + middle), _Run(source + middle, source + end)
                self.merge(left, right, _Run(target + first, target + end))
                return [end < length, end]

            flow.while_(run < length, [scope.index(0)], merge_pair)
            return [2 * run < length, 2 * run, target]

        _, start = flow.while_(length > 1, [scope.index(1), candidates.start], merge_runs)
        return _Run(start, start + length)

    def start_of_best(self, kept: _Run, candidates: _Run) -> Value:
        """Where the first `count` of two sorted runs start. In the first round, none are kept yet."""
        target = self.across(kept.start)
        self.merge(kept, candidates, _Run(target, target + kept.length))
        return arith.where(kept.length > 0, target, candidates.start)

    def merge(self, earlier: _Run, later: _Run, target: _Run) -> None:
        """It has no branch on the keys, which would be guessed wrong half the time."""

        def take_one(k: Dim, heads: Carried) -> Carried:
            left, right = heads
            is_in_order = self.load(self.keys, left) <= self.load(self.keys, right)
            from_left = arith.cast((right >= later.end) | ((left < earlier.end) & is_in_order), I64)
            taken = right + (left - right) * from_left
            place = target.start + self.scope.index(k)
            self.put(place, self.load(self.keys, taken), self.load(self.positions, taken))
            return [left + from_left, right + 1 - from_left]

        self.scope.fold(self.scope.bind(target.length), take_one, [earlier.start, later.start])

    def keys_from(self, position: Value, lanes: int) -> Value:
        point = at(self.point, self.along, self.scope.bind(position) + dims.lane(lanes))
        key = _in_order(self.elements.value(self.formula, point))
        return ~key if self.stage["descending"] else key

    def load(self, buffer: Value, place: Value) -> Value:
        return self.scope.load(buffer, self.scope.bind(place))

    def put(self, place: Value, key: Value, position: Value) -> None:
        address = self.scope.bind(place)
        self.scope.store(self.keys, address, key)
        self.scope.store(self.positions, address, position)

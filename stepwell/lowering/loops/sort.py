"""Emits `tensor.argsort` as a heapsort of positions, which needs no scratch memory."""

from __future__ import annotations

from stepwell.dialects import arith, flow, tile
from stepwell.ir import Dim, Op, Value, dims
from stepwell.ir.types import is_float
from stepwell.lowering.loops.elements import Elements
from stepwell.lowering.loops.maps import visit_points
from stepwell.lowering.loops.points import Point, at
from stepwell.lowering.loops.scope import Carried


def emit_sort(stage: Op, elements: Elements) -> None:
    visit_points(stage, elements, lambda points, width: _Row(stage, elements, points[0]).sort())


class _Row:
    """A heap of the positions that sort first so far. Its root is the last of them."""

    def __init__(self, stage: Op, elements: Elements, point: Point) -> None:
        self.stage = stage
        self.elements = elements
        self.scope = elements.scope
        self.point = point
        self.result = elements.buffers[stage.operands[0]]
        (self.along,) = tile.axes_of(stage, "along")

    def point_at(self, position: Value) -> Point:
        return at(self.point, self.along, self.scope.bind(position))

    def key(self, position: Value) -> Value:
        return self.elements.value(self.stage.regions[0].yielded[0], self.point_at(position))

    def address(self, slot: Value) -> Dim:
        return dims.substitute(self.stage["address"], self.point_at(slot))

    def get(self, slot: Value) -> Value:
        return self.scope.load(self.result, self.address(slot))

    def put(self, slot: Value, position: Value) -> None:
        self.scope.store(self.result, self.address(slot), position)

    def is_before(self, first: Value, second: Value) -> Value:
        a, b = self.key(first), self.key(second)
        if self.stage["descending"]:
            a, b = b, a
        return self.is_less(a, b) | (~self.is_less(b, a) & (first < second))

    def is_less(self, a: Value, b: Value) -> Value:
        return (a < b) | (arith.equal(a, a) & arith.not_equal(b, b)) if is_float(a.dtype) else a < b

    def sink(self, position: Value, slot: Value, size: Value) -> None:
        """Put a position in its place in the heap under an empty slot."""

        def step(slot: Value) -> Carried:
            left = slot * 2 + 1
            right = arith.minimum(left + 1, size - 1)
            child = arith.where(self.is_before(self.get(left), self.get(right)), right, left)
            later = self.get(child)
            sinks = self.is_before(position, later)
            self.put(slot, later)
            return [sinks & (child * 2 + 1 < size), arith.where(sinks, child, slot)]

        self.put(flow.while_(slot * 2 + 1 < size, [slot], step)[0], position)

    def sort(self) -> None:
        scope, size = self.scope, self.along.size
        count, root = scope.simplified(dims.minimum(self.stage["count"], size)), scope.index(0)

        def build(i: Dim) -> None:
            slot = scope.index(count - 1 - i)
            self.sink(slot, slot, scope.index(count))

        def offer(i: Dim) -> None:
            position = scope.index(count + i)
            belongs = self.is_before(position, self.get(root))
            scope.when(belongs, lambda: self.sink(position, root, scope.index(count)))

        def extract(i: Dim) -> None:
            last = scope.index(count - 1 - i)
            displaced = self.get(last)
            self.put(last, self.get(root))
            self.sink(displaced, root, last)

        scope.repeat(count, build)
        scope.repeat(size - count, offer)
        scope.repeat(count - 1, extract)

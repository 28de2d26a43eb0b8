"""Emits the nests that visit each point once: maps, scans, scatters and the borders of pads."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from stepwell.dialects import arith, loop
from stepwell.ir import Dim, Value, dims
from stepwell.ir.types import U64
from stepwell.lowering.kernels.formula import Axis, limit_of
from stepwell.lowering.kernels.nests import Border, Map, Scan, Scatter, turned
from stepwell.lowering.loops import halves
from stepwell.lowering.loops.elements import Elements
from stepwell.lowering.loops.points import Point, at, lane
from stepwell.lowering.loops.reductions import neutral
from stepwell.lowering.loops.scope import Carried, widened_to

Visit = Callable[[Sequence[Point], int], None]
"""Emits the work for some neighbouring points, each a vector of this many lanes."""


def visit_points(elements: Elements, axes: Sequence[Axis], visit: Visit) -> None:
    """Loop over the axes as the schedule says."""
    pixels, axes = elements.schedule.get("pixels", 1), turned(axes, elements.schedule.get("turn"))
    if pixels == 1:
        _Loops(elements, axes, visit, 1).emit()
    else:
        wide, narrow = _Loops(elements, axes, visit, pixels), _Loops(elements, axes, visit, 1)
        elements.scope.when(axes[-2].size >= pixels, wide.emit, narrow.emit)


class _Loops:
    def __init__(self, elements: Elements, axes: Sequence[Axis], visit: Visit, pixels: int) -> None:
        self.scope, self.schedule = elements.scope, elements.schedule
        self.axes, self.visit, self.pixels = axes, visit, pixels
        self.steps = [axis.size for axis in axes]
        if pixels > 1:
            self.steps[-2] = dims.ceildiv(axes[-2].size, pixels)

    def emit(self) -> None:
        if "split" not in self.schedule:
            self.descend(0, [{}])
            return
        split, chunk = self.schedule["split"], self.schedule["chunk"]
        size = self.steps[split]
        pieces = dims.ceildiv(size, chunk)

        def task(position: list[Dim], thread: Dim) -> None:
            points: Sequence[Point] = [{}]
            for k, index in enumerate(position[:-1]):
                points = self.moved(points, k, index)
            start = position[-1] * chunk
            is_even = chunk == 1 or (isinstance(size, int) and size % chunk == 0)
            length = size if pieces == 1 else chunk if is_even else dims.minimum(size - start, chunk)
            self.descend(split, points, start, length)

        steps = dims.minimum(size, chunk) * dims.product(self.steps[split + 1 :])
        points = steps * self.pixels if split < len(self.axes) - 1 else steps
        cycles = points * math.ceil(16 * self.schedule["cycles"]) // 16  # dims hold no fractions
        self.scope.parallel([*self.steps[:split], pieces], cycles, task)

    def moved(self, points: Sequence[Point], k: int, index: Dim) -> Sequence[Point]:
        axis = self.axes[k]
        if self.pixels == 1 or k != len(self.axes) - 2:
            return [at(point, axis, index) for point in points]
        # The last run of pixels overlaps the one before it, which saves a second body for the remainder.
        first = self.scope.simplified(dims.minimum(index * self.pixels, axis.size - self.pixels))
        return [at(points[0], axis, first + pixel) for pixel in range(self.pixels)]

    def descend(self, k: int, points: Sequence[Point], start: Dim = 0, length: Dim | None = None) -> None:
        if k == len(self.axes):
            self.visit(points, 1)
            return
        length = self.steps[k] if length is None else length
        if k < len(self.axes) - 1:
            self.scope.repeat(length, lambda i: self.descend(k + 1, self.moved(points, k, start + i)))
        else:
            self.scope.cover(start, length, self.schedule["lanes"], functools.partial(self.strip, points))

    def strip(self, points: Sequence[Point], first: Dim, width: int) -> None:
        self.visit([at(point, self.axes[-1], first + lane(width)) for point in points], width)


def emit_map(nest: Map, elements: Elements) -> None:
    dtype = nest.value.dtype

    def visit(points: Sequence[Point], width: int) -> None:
        values = elements.values(nest.value, points)
        addresses = [dims.substitute(nest.address, point) for point in points]
        if "turn" in elements.schedule and 1 < width <= len(points) and width & (width - 1) == 0:
            # The points are neighbours in the result, so each square of them is stored transposed.
            squares = [_transposed(values[k : k + width], width) for k in range(0, len(points), width)]
            for k in range(width):
                row = dims.substitute(addresses[0], dims.bind([lane(width)], [k]))
                for j, square in enumerate(squares):
                    elements.write(row + j * width + lane(width), square[k], dtype)
        else:
            for address, value in zip(addresses, values, strict=True):
                elements.write(address, value, dtype)

    visit_points(elements, nest.axes, visit)


def _transposed(values: Sequence[Value], width: int) -> list[Value]:
    """Swaps the blocks off the diagonal, at each size of block in turn."""
    rows, block = [widened_to(value, width) for value in values], 1
    while block < width:
        upper = [k + width - block if k & block else k for k in range(width)]
        for first in range(width):
            if not first & block:
                a, b = rows[first], rows[first + block]
                rows[first] = loop.shuffle(a, b, lanes=upper)
                rows[first + block] = loop.shuffle(a, b, lanes=[k + block for k in upper])
        block *= 2
    return rows


def emit_scan(nest: Scan, elements: Elements) -> None:
    scope, dtype = elements.scope, nest.value.dtype

    def visit(points: Sequence[Point], width: int) -> None:
        def step(i: Dim, totals: Carried) -> Carried:
            point = at(points[0], nest.along, i)
            total = arith.COMBINE[nest.combine](totals[0], elements.value(nest.value, point))
            elements.write(dims.substitute(nest.address, point), total, dtype)
            return [total]

        scope.fold(nest.along.size, step, [neutral(scope, nest.combine, dtype, width)])

    visit_points(elements, nest.axes, visit)


def emit_scatter(nest: Scatter, elements: Elements) -> None:
    scope, dtype = elements.scope, nest.value.dtype

    def visit(points: Sequence[Point], width: int) -> None:
        (point,) = points
        indices = [elements.value(index, point) for index in nest.indices]
        limits = [scope.index(limit_of(symbol)) for symbol in nest.symbols]
        # As unsigned numbers, negative indices are too large.
        inside = [arith.cast(i, U64) < arith.cast(n, U64) for i, n in zip(indices, limits, strict=True)]
        target = {**point, **dims.bind(nest.symbols, map(scope.bind, indices))}
        address = dims.substitute(nest.address, target)
        update = elements.value(nest.value, point)

        def apply() -> None:
            if nest.combine == "replace":
                elements.write(address, update, dtype)
            else:
                old = elements.read(elements.buffers[-1], address, dtype, invariant=False)
                elements.write(address, arith.COMBINE[nest.combine](old, update), dtype)

        scope.when(functools.reduce(arith.and_, inside), apply)

    visit_points(elements, nest.axes, visit)


def emit_border(nest: Border, elements: Elements) -> None:
    """On each padded axis, fill the two ends of the part that the axes before it left unfilled."""
    scope, dtype = elements.scope, halves.register_dtype(nest.dtype)
    fill = scope.literal(dtype.type(nest.fill).item(), dtype)

    def fill_all(address: Dim, sizes: Sequence[Dim], strides: Sequence[Dim]) -> None:
        if len(sizes) > 1 and strides[-2] == sizes[-1] * strides[-1]:
            fill_all(address, [*sizes[:-2], sizes[-2] * sizes[-1]], [*strides[:-2], strides[-1]])
        elif len(sizes) > 1:
            scope.repeat(sizes[0], lambda i: fill_all(address + i * strides[0], sizes[1:], strides[1:]))
        else:
            strip = functools.partial(fill_strip, address, strides[0])
            scope.cover(0, sizes[0], elements.schedule["lanes"], strip)

    def fill_strip(address: Dim, stride: Dim, first: Dim, width: int) -> None:
        elements.write(address + (first + lane(width)) * stride, fill, nest.dtype)

    interior = [size - low - high for size, low, high in zip(nest.shape, nest.low, nest.high, strict=True)]

    def fill_ends(axis: int, position: list[Dim], thread: Dim = 0) -> None:
        if len(position) < axis:
            scope.repeat(interior[len(position)], lambda i: fill_ends(axis, [*position, i]))
            return
        low, high, stride = nest.low[axis], nest.high[axis], nest.strides[axis]
        start = dims.linearize([i + nest.low[k] for k, i in enumerate(position)], nest.strides[:axis])

        def fill_end(end: Dim) -> None:
            sizes = [scope.simplified(low + (high - low) * end), *nest.shape[axis + 1 :]]
            fill_all(start + (low + interior[axis]) * stride * end, sizes, nest.strides[axis:])

        scope.repeat(2, fill_end)

    for axis, shared in elements.schedule["axes"]:
        cycles = dims.product(interior[shared:axis]) * elements.schedule["cycles"]
        scope.parallel(interior[:shared], cycles, functools.partial(fill_ends, axis))

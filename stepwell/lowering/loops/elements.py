"""Emits the value of a formula at given points.

Whether a load is a broadcast, a vector load or one load per lane follows from its address.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from stepwell.dialects import arith, flow, loop
from stepwell.ir import Dim, DType, Expr, Value, builder, dims
from stepwell.ir.types import F32, I64, is_half, is_integer
from stepwell.lowering.kernels.formula import Apply, Literal, Load, Lookup, Position, Reduce, Term, limit_of
from stepwell.lowering.kernels.nests import Product
from stepwell.lowering.loops import halves
from stepwell.lowering.loops.functions import FLOAT32_FUNCTIONS
from stepwell.lowering.loops.points import Point, at, lane, lane_in
from stepwell.lowering.loops.reductions import Reduction, neutral
from stepwell.lowering.loops.scope import Carried, Scope, widened_to


def _lane_of(value: Value, k: int) -> Value:
    return loop.extract(value, start=k) if value.rank else value


class Elements:
    def __init__(
        self, scope: Scope, buffers: Sequence[Value], scratch: Value, schedule: Mapping[str, Any]
    ) -> None:
        """`buffers` are the kernel's operands and then its result."""
        self.scope, self.buffers, self.scratch, self.schedule = scope, buffers, scratch, schedule
        self._sums: dict[Term, Value] = {}

    def value(self, term: Term, point: Point) -> Value:
        return self.values(term, [point])[0]

    def values(self, term: Term, points: Sequence[Point]) -> list[Value]:
        """A term at several points. They share each loop of a reduction, and so its loads."""
        keys = [(term, *[point[variable] for variable in term.variables]) for point in points]
        found = {key: self.scope.recall(key) for key in keys}
        if missing := {key: point for key, point in zip(keys, points, strict=True) if found[key] is None}:
            for key, value in zip(missing, self._emit(term, list(missing.values())), strict=True):
                found[key] = self.scope.remember(key, value)
        return [known for key in keys if (known := found[key]) is not None]

    def _emit(self, term: Term, points: list[Point]) -> Sequence[Value]:
        match term:
            case Apply():
                operands = [self.values(operand, points) for operand in term.operands]
                return [self._apply(term, values) for values in zip(*operands, strict=True)]
            case Load():
                buffer = self.buffers[term.argument]
                return [self.read(buffer, dims.substitute(term.address, p), term.dtype) for p in points]
            case Literal():
                return [self.scope.literal(term.number, halves.register_dtype(term.dtype))] * len(points)
            case Position():
                return [self._position(dims.substitute(term.dim, point)) for point in points]
            case Reduce():
                reduction = Reduction(term, self.scope, self.schedule, self.values)
                with self.scope.outside_loops(p[variable] for p in points for variable in term.variables):
                    return [halves.rounded(total, term.dtype) for total in reduction.totals(points)]
            case Lookup():
                return [self._look_up(term, point) for point in points]
        return [self._sums[term]]

    def finish_sums(
        self, nest: Product, point: Point, sums: tuple[Value, Dim], first: Dim, count: Dim
    ) -> None:
        """Run a product's epilogue over `count` columns from `first` on, whose sums wait at an address."""

        def finish_strip(column: Dim, width: int) -> None:
            self._sums[nest.total] = self.scope.load(sums[0], sums[1] + column, width)
            here = at(point, nest.axes[-1], first + column + lane(width))
            self.write(dims.substitute(nest.address, here), self.value(nest.value, here), nest.value.dtype)

        self.scope.cover(0, count, self.schedule["lanes"], finish_strip)

    # Memory

    def read(self, buffer: Value, address: Dim, dtype: DType, *, invariant: bool = True) -> Value:
        scope = self.scope
        symbol, width = lane_in(address)
        if symbol is None:
            return halves.from_memory(scope.load(buffer, address, invariant=invariant), dtype)

        def whole() -> Carried:
            return [scope.load(buffer, dims.substitute(address, {symbol: 0}), width, invariant=invariant)]

        def by_lane() -> Carried:
            addresses = (dims.substitute(address, {symbol: k}) for k in range(width))
            return [loop.pack(*(scope.load(buffer, a, invariant=invariant) for a in addresses))]

        step = dims.coefficient(address, symbol.dim)
        if isinstance(step, Expr) and dims.estimate(step) == 1:  # a broadcast that run time decides
            (stored,) = flow.if_(arith.equal(scope.index(step), 1), whole, by_lane)
        else:
            (stored,) = whole() if step == 1 else by_lane()
        return halves.from_memory(stored, dtype)

    def write(self, address: Dim, value: Value, dtype: DType) -> None:
        """Store in the kernel's result."""
        symbol, width = lane_in(address)
        stored = halves.to_memory(value, dtype)
        if symbol is None or dims.coefficient(address, symbol.dim) == 1:
            start = dims.substitute(address, {symbol: 0}) if symbol else address
            self.scope.store(self.buffers[-1], start, widened_to(stored, width))
        else:
            for k in range(width):
                self.scope.store(self.buffers[-1], dims.substitute(address, {symbol: k}), _lane_of(stored, k))

    def _position(self, dim: Dim) -> Value:
        symbol, width = lane_in(dim)
        if symbol is None:
            return self.scope.index(dim)
        if (step := dims.coefficient(dim, symbol.dim)) is None:
            return loop.pack(*(self.scope.index(dims.substitute(dim, {symbol: k})) for k in range(width)))
        lanes = loop.constant(value=range(width), dtype=I64)
        return self.scope.index(dims.substitute(dim, {symbol: 0})) + lanes * self.scope.index(step)

    def _look_up(self, term: Lookup, point: Point) -> Value:
        """An empty axis has no position to clamp an index to, so it reads as zeros."""
        has_elements = dims.all_of(*(limit_of(symbol) >= 1 for symbol in term.symbols))
        if dims.proven(has_elements):
            return self._read_indexed(term, point)
        _, width = lane_in(*(point[variable] for variable in term.variables))
        zeros = neutral(self.scope, "add", term.dtype, width)
        if dims.refuted(has_elements):
            return zeros

        def read() -> Carried:
            return [widened_to(self._read_indexed(term, point), width)]

        return flow.if_(self.scope.holds(has_elements), read, lambda: [zeros])[0]

    def _read_indexed(self, term: Lookup, point: Point) -> Value:
        symbol, width = lane_in(*(point[v] for index in term.indices for v in index.variables))
        if symbol is not None:
            lanes = [{v: dims.substitute(dim, {symbol: k}) for v, dim in point.items()} for k in range(width)]
            return loop.pack(*(self._read_indexed(term, single) for single in lanes))
        positions = [self.scope.bind(self.value(index, point)) for index in term.indices]
        return self.value(term.body, {**point, **dims.bind(term.symbols, positions)})

    # Arithmetic

    def _apply(self, term: Apply, operands: Sequence[Value]) -> Value:
        dtype, source = halves.register_dtype(term.dtype), term.operands[-1].dtype
        if term.name == "arith.bitcast":
            bits = arith.bitcast(halves.to_memory(operands[0], source), halves.memory_dtype(term.dtype))
            return halves.from_memory(bits, term.dtype)
        if term.name == "arith.cast":
            result = arith.cast(operands[0], dtype)
        elif term.name in FLOAT32_FUNCTIONS and dtype == F32:
            result = FLOAT32_FUNCTIONS[term.name](operands[0])
        elif term.name == "arith.pow" and is_integer(dtype):
            result = self._integer_power(*operands)
        else:
            (result,) = builder.emit(term.name, operands, {})
        is_exact = term.name in ("arith.where", "arith.max", "arith.min", "arith.neg", "arith.abs")
        return halves.rounded(result, term.dtype) if is_half(term.dtype) and not is_exact else result

    def _integer_power(self, base: Value, exponent: Value) -> Value:
        def square(_: Dim, carried: Carried) -> Carried:
            total, factor, bits = carried
            return [arith.where(arith.equal(bits & 1, 1), total * factor, total), factor * factor, bits >> 1]

        width = max(loop.lanes_of(base), loop.lanes_of(exponent))
        start = [widened_to(value, width) for value in (self.scope.literal(1, base.dtype), base, exponent)]
        total = self.scope.fold(8 * base.dtype.itemsize, square, start)[0]
        return arith.where((exponent >= 0) | arith.equal(abs(base), 1), total, 0)

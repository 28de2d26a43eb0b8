"""Emits the value of a formula at given points.

Whether a load is a broadcast, a vector load or one load per lane follows from its address.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from stepwell.dialects import arith, flow, loop, tile
from stepwell.dialects.schedules import Strategy
from stepwell.ir import Dim, DType, Op, Value, builder, dims
from stepwell.ir.core import Trait
from stepwell.ir.dims.bounds import upper_bound
from stepwell.ir.types import F32, I64, is_float, is_integer
from stepwell.lowering.loops import halves
from stepwell.lowering.loops.functions import FLOAT32_FUNCTIONS, exp_beside_one, exp_of_nonpositive
from stepwell.lowering.loops.points import Point, at_all, lane_in, runs_straight
from stepwell.lowering.loops.reductions import Reduction, neutral
from stepwell.lowering.loops.scope import Carried, Scope, widened_to
from stepwell.lowering.tensor.ranges import is_step
from stepwell.target import Target


def _lane_of(value: Value, k: int) -> Value:
    return loop.extract(value, start=k) if value.rank else value


def _number_in(element: Value) -> float | None:
    return element.op["value"] if element.op and element.op.name == "tile.constant" else None


def _is_nonpositive(element: Value) -> bool:
    return (
        element.op is not None and element.op.name == "arith.min" and _number_in(element.op.operands[1]) == 0
    )


def _exponent_in_logistic(add: Op) -> Value | None:
    """x, if this is `exp(x) + 1` in float32."""
    for power, one in (add.operands, add.operands[::-1]):
        if power.op and power.op.name == "arith.exp" and power.dtype == F32 and _number_in(one) == 1:
            return power.op.operands[0]
    return None


def _rounded_on_the_way_to(steps: Sequence[Op]) -> set[Op]:
    """A sum over a window has no one order of its terms, and so no last bit to keep."""
    found: set[Op] = set()
    pending = [value for step in steps for value in step.operands]
    while pending:
        value = pending.pop()
        if (op := value.op) is not None and op not in found:
            found.add(op)
            is_window_sum = op.name == "tile.reduce" and op["combine"] == "add" and len(op["axes"]) > 1
            pending += () if is_window_sum else tile.parts_of(value)
    return found


class Elements:
    """Serves one stage, under one schedule."""

    def __init__(
        self, stage: Op, scope: Scope, buffers: Mapping[Value, Value], schedule: Strategy, target: Target
    ) -> None:
        """`buffers` has the address of each of the kernel's buffers."""
        self.scope = scope
        self.target = target
        self.buffers = buffers
        self.schedule = schedule
        self.variables = tile.Variables()
        steps = [op for op in stage.walk() if is_step(op, _number_in)]
        self.decisive = _rounded_on_the_way_to(steps)
        """The ops whose last bit may decide a step such as `floor`, and so must round as the model's do."""
        self.sum: Value | None = None
        """What a `tile.sum` stands for, while an epilogue is being written."""

    def value(self, element: Value, point: Point) -> Value:
        return self.values(element, [point])[0]

    def positions(self, element: Value, point: Point) -> list[Dim]:
        """What an element depends on at a point. The positions of a grid are not part of points."""
        return [point[variable] for variable in self.variables[element] if variable in point]

    def values(self, element: Value, points: Sequence[Point]) -> list[Value]:
        """An element at several points. They share each loop of a reduction, and so its loads."""
        keys = [(element, *self.positions(element, point)) for point in points]
        found = {key: self.scope.recall(key) for key in keys}
        if missing := {key: point for key, point in zip(keys, points, strict=True) if found[key] is None}:
            assert element.op is not None
            for key, value in zip(missing, self._emit(element.op, list(missing.values())), strict=True):
                found[key] = self.scope.remember(key, value)
        return [known for key in keys if (known := found[key]) is not None]

    def _emit(self, op: Op, points: list[Point]) -> Sequence[Value]:
        dtype = op.result.dtype
        match op.name:
            case "tile.load":
                return [self.read(op.operands[0], dims.substitute(op["address"], point)) for point in points]
            case "tile.constant":
                return [self.scope.literal(op["value"], halves.register_dtype(dtype))] * len(points)
            case "tile.index":
                return [self._index(dims.substitute(op["value"], point), dtype) for point in points]
            case "tile.sum":
                assert self.sum is not None
                return [self.sum]
            case "tile.mix":
                return [self._mix(op, point) for point in points]
            case "tile.lookup":
                return [self._look_up(op, point) for point in points]
            case "tile.reduce":
                positions = [position for point in points for position in self.positions(op.result, point)]
                reduction = Reduction(op, self.scope, self.schedule, self.values)
                with self.scope.outside_loops(positions):
                    totals = reduction.totals(points, lane_in(*positions)[1])
                    return [halves.rounded(total, dtype, self.target) for total in totals]
            case "arith.add" if (exponent := _exponent_in_logistic(op)) is not None:
                return [exp_beside_one(x) + 1 for x in self.values(exponent, points)]
        operands = [self.values(operand, points) for operand in op.operands]
        return [self._apply(op, values) for values in zip(*operands, strict=True)]

    # Memory

    def read(self, buffer: Value, address: Dim, *, invariant: bool = True) -> Value:
        scope, memory = self.scope, self.buffers[buffer]
        lane, width = lane_in(address)
        if lane is None:
            return halves.from_memory(
                scope.load(memory, address, invariant=invariant), buffer.dtype, self.target
            )

        def whole() -> Carried:
            return [scope.load(memory, dims.substitute(address, {lane: 0}), width, invariant=invariant)]

        def by_lane() -> Carried:
            addresses = (dims.substitute(address, {lane: k}) for k in range(width))
            return [loop.pack(*(scope.load(memory, a, invariant=invariant) for a in addresses))]

        step = dims.coefficient(address, lane.dim)
        if step is None:  # a quotient and a remainder of the lane may add up to it
            step = dims.coefficient(dims.linearize([address], [1]), lane.dim)
        is_dense = dims.equal(step, 1) if step is not None else runs_straight(address, lane)
        if dims.proven(is_dense):
            (stored,) = whole()
        elif dims.refuted(is_dense) or (step is not None and upper_bound(step) > 1):
            (stored,) = by_lane()
        else:  # a broadcast that run time decides, or a reflected or wrapped border
            (stored,) = flow.if_(scope.holds(is_dense), whole, by_lane)
        return halves.from_memory(stored, buffer.dtype, self.target)

    def write(self, buffer: Value, address: Dim, value: Value) -> None:
        lane, width = lane_in(address)
        memory = self.buffers[buffer]
        stored = halves.to_memory(value, buffer.dtype, self.target)
        if lane is None:
            self.scope.store(memory, address, stored)
        elif dims.coefficient(address, lane.dim) == 1:
            self.scope.store(memory, dims.substitute(address, {lane: 0}), widened_to(stored, width))
        else:
            for k in range(width):
                self.scope.store(memory, dims.substitute(address, {lane: k}), _lane_of(stored, k))

    def _index(self, dim: Dim, dtype: DType) -> Value:
        scope = self.scope
        if isinstance(dim, int):
            return scope.literal(dim, dtype)
        lane, width = lane_in(dim)
        if lane is None:
            value = scope.index(dim)
        elif (step := dims.coefficient(dim, lane.dim)) is None:
            value = loop.pack(*(scope.index(dims.substitute(dim, {lane: k})) for k in range(width)))
        else:
            lanes = loop.constant(value=range(width), dtype=I64)
            value = scope.index(dims.substitute(dim, {lane: 0})) + lanes * scope.index(step)
        return arith.cast(value, dtype)

    def _look_up(self, lookup: Op, point: Point) -> Value:
        """An empty axis has no position to clamp an index to, so it reads as zeros."""
        has_elements = dims.all_of(*(axis.size >= 1 for axis in tile.axes_of(lookup)))
        if dims.proven(has_elements):
            return self._read_indexed(lookup, point)
        _, width = lane_in(*self.positions(lookup.result, point))
        zeros = neutral(self.scope, "add", lookup.result.dtype, width)
        if dims.refuted(has_elements):
            return zeros

        def read() -> Carried:
            return [widened_to(self._read_indexed(lookup, point), width)]

        return flow.if_(self.scope.holds(has_elements), read, lambda: [zeros])[0]

    def _read_indexed(self, lookup: Op, point: Point) -> Value:
        lane, width = lane_in(*(dim for index in lookup.operands for dim in self.positions(index, point)))
        if lane is not None:
            lanes = [{v: dims.substitute(dim, {lane: k}) for v, dim in point.items()} for k in range(width)]
            return loop.pack(*(self._read_indexed(lookup, single) for single in lanes))
        axes, positions = tile.axes_of(lookup), []
        for index, axis in zip(lookup.operands, axes, strict=True):
            capped = arith.minimum(self.value(index, point), self.scope.index(axis.size - 1))
            positions.append(self.scope.bind(arith.maximum(capped, 0)))
        return self.value(lookup.regions[0].yielded[0], at_all(point, axes, positions))

    # Arithmetic

    def _mix(self, mix: Op, point: Point) -> Value:
        def weighted(weights: Sequence[float]) -> Value:
            # A part that has a weight of 1 goes first, where it needs no multiplication.
            pairs = sorted(zip(weights, mix.operands, strict=True), key=lambda pair: pair[0] != 1)
            (first_weight, total), *terms = [(w, self.value(part, point)) for w, part in pairs if w]
            total = total if first_weight == 1 else total * first_weight
            for weight, x in terms:
                term = x if abs(weight) == 1 else x * abs(weight)
                total = total + term if weight > 0 else total - term
            return total

        row = dims.substitute(mix["row"], point)
        if isinstance(row, int):
            return weighted(mix["matrix"][row])
        chosen, *others = map(weighted, mix["matrix"])
        for k, other in enumerate(others, 1):
            chosen = arith.where(arith.equal(self._index(row, I64), k), other, chosen)
        return chosen

    def _apply(self, op: Op, operands: Sequence[Value]) -> Value:
        wanted, source = op.result.dtype, op.operands[-1].dtype
        dtype = halves.register_dtype(wanted)
        # A scalar is spread by an op of its own, which leaves the loops that it does not depend on.
        width = max(map(loop.lanes_of, operands))
        operands = [x if x.op and x.op.name == "loop.constant" else widened_to(x, width) for x in operands]
        if op.name == "arith.bitcast":
            bits = arith.bitcast(
                halves.to_memory(operands[0], source, self.target), halves.memory_dtype(wanted)
            )
            return halves.from_memory(bits, wanted, self.target)
        if op.name == "arith.cast":
            result = arith.cast(operands[0], dtype)
        elif op.name == "arith.exp" and dtype == F32 and _is_nonpositive(op.operands[0]):
            result = exp_of_nonpositive(operands[0])
        elif op.name in FLOAT32_FUNCTIONS and dtype == F32:
            result = FLOAT32_FUNCTIONS[op.name](operands[0])
        elif op.name == "arith.mul" and op in self.decisive and is_float(dtype):
            result = loop.rounded_mul(*(widened_to(value, width) for value in operands))
        elif op.name == "arith.pow" and is_integer(dtype):
            result = self._integer_power(*operands)
        else:
            (result,) = builder.emit(op.name, operands, {})
        return result if op.has(Trait.EXACT) else halves.rounded(result, wanted, self.target)

    def _integer_power(self, base: Value, exponent: Value) -> Value:
        def square(_: Dim, carried: Carried) -> Carried:
            total, factor, bits = carried
            return [arith.where(arith.equal(bits & 1, 1), total * factor, total), factor * factor, bits >> 1]

        width = max(loop.lanes_of(base), loop.lanes_of(exponent))
        start = [widened_to(value, width) for value in (self.scope.literal(1, base.dtype), base, exponent)]
        total = self.scope.fold(8 * base.dtype.itemsize, square, start)[0]
        return arith.where((exponent >= 0) | arith.equal(abs(base), 1), total, 0)

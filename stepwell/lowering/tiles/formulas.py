"""Writes the ops of a group as a formula for one element, in which every view has become an address."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from stepwell.dialects import tile
from stepwell.dialects.define import replaced
from stepwell.dialects.kernel import word_and_field
from stepwell.dialects.tile import Axis
from stepwell.ir import Dim, DType, Expr, Location, Op, Region, Shape, Trait, Value, attributes, dims
from stepwell.ir.dims.polynomial import Symbol, symbols_of
from stepwell.ir.types import BOOL, I64, RegisterType
from stepwell.lowering.kernels.positions import band_limit, indexed_position, operand_positions


class Storage(NamedTuple):
    """How a tensor, or one box of it, lies in a buffer."""

    buffer: Value
    strides: Shape
    origin: Shape | None = None
    """The position that is at the start of the buffer, if it is not the tensor's first."""

    def address(self, position: Sequence[Dim]) -> Dim:
        start = 0 if self.origin is None else dims.linearize(self.origin, self.strides)
        return dims.linearize(position, self.strides) - start


class Formulas:
    """Builds the formulas of one stage. Its variables know their limits, which keeps addresses simple."""

    def __init__(self, operands: dict[Value, Storage], location: Location) -> None:
        """`operands` has the storage of each argument of the group."""
        self.operands = operands
        self.location = location
        self._names = itertools.count()
        self._variables = tile.Variables()
        self._elements: dict[tuple[Value, Shape], Value] = {}
        self._given: dict[Value, Value] = {}
        self._stops: dict[Symbol | None, Dim] = {}
        self._open: list[tuple[Region, frozenset[Symbol]]] = []
        """The regions being written, each with the variables that it brings."""

    def axis(self, size: Dim) -> Axis:
        return Axis(dims.index(f"v{next(self._names)}", size), size)

    def axes(self, sizes: Iterable[Dim]) -> tuple[list[Axis], Shape]:
        """An axis for each size but 1, and the position that runs over all the sizes."""
        made = [None if size == 1 else self.axis(size) for size in sizes]
        return [axis for axis in made if axis], tuple(axis.variable if axis else 0 for axis in made)

    def region(self, build: Callable[[], Sequence[Value]], axes: Sequence[Axis] = ()) -> Region:
        """A region that yields what `build` gives. An outermost one shares no values with any other."""
        if not self._open:
            self._elements, self._given = {}, {}
        region = Region()
        self._open.append((region, symbols_of(*(axis.variable for axis in axes))))
        region.ops.append(Op("flow.yield", build(), {}, self.location))
        self._open.pop()
        return region

    def add(
        self,
        name: str,
        operands: Sequence[Value],
        dtype: DType,
        regions: Sequence[Region] = (),
        /,
        **given: Any,
    ) -> Value:
        """Emit an op in the outermost region that has its variables."""
        op = Op(name, operands, attributes.normalize(given), self.location, [RegisterType(dtype)], regions)
        used = self._variables[op.result]
        inner = (region for region, variables in reversed(self._open) if not variables.isdisjoint(used))
        next(inner, self._open[0][0]).ops.append(op)
        return op.result

    def constant(self, number: float, dtype: DType) -> Value:
        return self.add("tile.constant", (), dtype, value=number, dtype=dtype)

    def index(self, dim: Dim, dtype: DType = I64) -> Value:
        return self.add("tile.index", (), dtype, value=dim, dtype=dtype)

    def converted(self, value: Value, dtype: DType) -> Value:
        return value if value.dtype == dtype else self.add("arith.cast", [value], dtype, dtype=dtype)

    def start_from_sum(self, product: Value, axes: Sequence[Axis]) -> None:
        """Make the formula being written an epilogue of this product."""
        position = [axis.variable for axis in axes]
        self._given[product] = self.add("tile.sum", (), product.dtype, position=position, dtype=product.dtype)

    def element(self, value: Value, position: Shape) -> Value:
        if value in self._given:
            return self._given[value]
        if (value, position) not in self._elements:
            outer = self.location
            self.location = value.op.location if value.op and value.op.operands else outer
            self._elements[value, position] = self._new_element(value, position)
            self.location = outer
        return self._elements[value, position]

    def _new_element(self, value: Value, position: Shape) -> Value:
        op = value.op
        if op is None:
            storage = self.operands[value]
            return self.add("tile.load", [storage.buffer], value.dtype, address=storage.address(position))
        if op.name == "kernel.band" and (limit := band_limit(op, position)):
            self._stops.update([limit])
        if op.has(Trait.MOVES):
            return self.element(op.operands[0], *operand_positions(op, position, self._variable))
        if op.dialect == "arith":
            operands = list(map(self.element, op.operands, operand_positions(op, position, self._variable)))
            return self.add(op.name, operands, value.dtype, **op.attributes)
        return _WRITERS[op.name](self, op, position)

    def _variable(self, size: Dim) -> Expr:
        return self.axis(size).variable

    def _from_dims(self, op: Op, position: Shape) -> Value:
        offset = dims.linearize(position, dims.row_major_strides(op.result.shape))
        return self.converted(self._one_of(op["values"] or [0], offset), op.result.dtype)

    def _one_of(self, values: Sequence[Dim], offset: Dim) -> Value:
        """An offset may lie outside the values, in a view that is empty or that a check will refuse."""
        if len(values) == 1:
            return self.index(values[0])
        if isinstance(offset, int):
            return self.index(values[min(max(offset, 0), len(values) - 1)])
        half = len(values) // 2
        is_early = self.add("arith.less", [self.index(offset), self.constant(half, I64)], BOOL)
        early, late = self._one_of(values[:half], offset), self._one_of(values[half:], offset - half)
        return self.add("arith.where", [is_early, early, late], I64)

    def _reduce(self, op: Op, position: Shape) -> Value:
        (x,) = op.operands
        (source,) = operand_positions(op, position, lambda size: 0 if size == 1 else self._variable(size))
        axes = [Axis(index, x.shape[k]) for k in op["axes"] if isinstance(index := source[k], Expr)]
        return self.reduced(lambda: self.element(x, source), axes, op["combine"])

    def reduced(self, term: Callable[[], Value], axes: Sequence[Axis], combine: str) -> Value:
        if not axes:
            return term()
        formula = self.region(lambda: [term()], axes)
        axes = list(map(self.shortened, axes))
        return self.add("tile.reduce", (), formula.yielded[0].dtype, [formula], axes=axes, combine=combine)

    def shortened(self, axis: Axis) -> Axis:
        """An axis that runs along a band ends where the band does for the last of the stage's rows."""
        stop = self._stops.get(dims.as_symbol(axis.variable))
        if stop is None:
            return axis
        last = dims.substitute(
            stop, {row: row.limit - 1 for row in symbols_of(stop) if row.limit is not None}
        )
        return Axis(axis.variable, dims.minimum(dims.maximum(last, 1), axis.size))

    def targets(self, op: Op, position: Shape) -> tuple[list[Axis], Shape]:
        """The axes that a gather or a scatter indexes by data, and the position that it touches."""
        touched = indexed_position(op, position, self._variable)
        triples = zip(touched, op.operands[0].shape, op["axes"], strict=True)
        return [Axis(i, size) for i, size, axis in triples if axis is None and isinstance(i, Expr)], touched

    def _gather(self, op: Op, position: Shape) -> Value:
        x, *indices = op.operands
        axes, source = self.targets(op, position)
        found = [self.converted(self.element(index, position), I64) for index in indices]
        formula = self.region(lambda: [self.element(x, source)], axes)
        return self.add("tile.lookup", found, x.dtype, [formula], axes=axes)

    def _unpack(self, op: Op, position: Shape) -> Value:
        dtype, bits = op.result.dtype, op["bits"]
        word = self.element(op.operands[0], *operand_positions(op, position, self._variable))
        _, field = word_and_field(op, position[op["axis"]])
        spare = 8 * dtype.itemsize - bits
        highest = self.add("arith.shift_left", [word, self.index(spare - field * bits, dtype)], dtype)
        return self.add("arith.shift_right", [highest, self.constant(spare, dtype)], dtype)

    def _transform(self, op: Op, position: Shape) -> Value:
        (x,) = op.operands
        *factors, last = op["matrices"]

        def mixed(axes: Sequence[int], at: Shape) -> Value:
            if not axes:
                return self.element(x, at)
            length = dims.estimate(x.shape[axes[0]])
            parts = [mixed(axes[1:], replaced(at, axes[0], k)) for k in range(length)]
            for factor in factors:
                parts = [self.add("tile.mix", parts, x.dtype, row=0, matrix=[row]) for row in factor]
            return self.add("tile.mix", parts, x.dtype, row=position[axes[0]], matrix=last)

        return mixed(op["axes"], position)


_WRITERS: dict[str, Callable[[Formulas, Op, Shape], Value]] = {
    "tensor.constant": lambda formulas, op, _: formulas.constant(op["value"].array.item(), op.result.dtype),
    "tensor.iota": lambda formulas, op, position: formulas.index(position[0]),
    "tensor.from_dims": Formulas._from_dims,
    "tensor.reduce": Formulas._reduce,
    "tensor.gather": Formulas._gather,
    "kernel.unpack": Formulas._unpack,
    "kernel.transform": Formulas._transform,
    "kernel.only_where": lambda formulas, op, position: formulas.element(op.operands[0], position),
}

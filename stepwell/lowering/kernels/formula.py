"""A kernel as a formula for one element, in which every view has become an address.

The scheduler reads formulas to see how memory is touched, and the emitters turn them into loops.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from stepwell.ir import Dim, DType, Expr, Op, Shape, Value, dims
from stepwell.ir.dims.polynomial import Kind, Symbol, symbols_of
from stepwell.ir.types import BOOL, I64
from stepwell.lowering.kernels.groups import strides_of
from stepwell.lowering.tensor import views


@dataclass(frozen=True)
class Axis:
    """A loop. It may stand for several axes that lie one inside the other; `absorbed` ones then stay 0."""

    variable: Expr
    size: Dim
    absorbed: tuple[Expr, ...] = ()


@dataclass(eq=False)
class Term:
    dtype: DType
    variables: tuple[Symbol, ...] = field(init=False)
    """The loop variables that the term depends on."""

    def __post_init__(self) -> None:
        found = {s for s in symbols_of(*self.positions()) if s.kind is Kind.INDEX}
        found.update(*(child.variables for child in self.children()))
        self.variables = tuple(found - symbols_of(*self.binds()))

    def children(self) -> Sequence[Term]:
        return ()

    def positions(self) -> Sequence[Dim]:
        return ()

    def binds(self) -> Sequence[Dim]:
        return ()

    def depends_on(self, axis: Axis) -> bool:
        return axis.variable.atom in self.variables


@dataclass(eq=False)
class Literal(Term):
    number: float


@dataclass(eq=False)
class Position(Term):
    """The value of a dim."""

    dim: Dim

    def positions(self) -> Sequence[Dim]:
        return (self.dim,)


@dataclass(eq=False)
class Load(Term):
    argument: int
    address: Dim

    def positions(self) -> Sequence[Dim]:
        return (self.address,)


@dataclass(eq=False)
class Apply(Term):
    """An `arith` op."""

    name: str
    operands: Sequence[Term]

    def children(self) -> Sequence[Term]:
        return self.operands


@dataclass(eq=False)
class Reduce(Term):
    combine: str
    axes: Sequence[Axis]
    body: Term

    def children(self) -> Sequence[Term]:
        return (self.body,)

    def binds(self) -> Sequence[Dim]:
        return [variable for axis in self.axes for variable in (axis.variable, *axis.absorbed)]


@dataclass(eq=False)
class Lookup(Term):
    """`body`, with each of `symbols` standing for the value of one of `indices`."""

    symbols: Sequence[Expr]
    indices: Sequence[Term]
    body: Term

    def children(self) -> Sequence[Term]:
        return (*self.indices, self.body)

    def binds(self) -> Sequence[Dim]:
        return self.symbols


@dataclass(eq=False)
class Sum(Term):
    """The element of a matrix product that an epilogue starts from. The emitter supplies its value."""

    depends: Sequence[Dim]

    def __post_init__(self) -> None:
        self.variables = tuple(symbols_of(*self.depends))


def walk(*roots: Term) -> Iterator[Term]:
    """Each term under the roots, once."""
    seen, pending = set(), list(roots)
    while pending:
        term = pending.pop()
        if term not in seen:
            seen.add(term)
            yield term
            pending += term.children()


def positions_in(*roots: Term) -> list[Dim]:
    return [position for term in walk(*roots) for position in term.positions()]


def coalesce(position: Sequence[Dim], shape: Sequence[Dim], addresses: Iterable[Dim]) -> list[Axis]:
    """Loops over a position, with neighbours joined where every address runs on from one into the other."""
    addresses = set(addresses)
    axes: list[Axis] = []
    for variable, size in zip(position, shape, strict=True):
        if not isinstance(variable, Expr):
            continue
        if axes and all(_runs_on(address, axes[-1].variable, variable, size) for address in addresses):
            outer = axes.pop()
            axes.append(Axis(variable, outer.size * size, (*outer.absorbed, outer.variable)))
        else:
            axes.append(Axis(variable, size))
    return axes


def _runs_on(address: Dim, outer: Expr, inner: Expr, size: Dim) -> bool:
    step = dims.coefficient(address, inner)
    return step is not None and dims.coefficient(address, outer) == step * size


class Formulas:
    """Builds the terms of one `kernel.group`."""

    def __init__(self, group: Op) -> None:
        self.group, self.body = group, group.regions[0]
        self.root = self.body.yielded[0]
        self.strides = [strides_of(operand) for operand in group.operands]
        self.given: dict[Value, Term] = {}
        self._arguments = {argument: k for k, argument in enumerate(self.body.arguments)}
        self._terms: dict[tuple[Value, Shape], Term] = {}
        self._names = itertools.count()

    def new_position(self, shape: Sequence[Dim]) -> Shape:
        return tuple(0 if size == 1 else self.new_variable(size) for size in shape)

    def new_variable(self, size: Dim) -> Expr:
        return dims.index(f"v{next(self._names)}", size)

    def result_address(self, position: Sequence[Dim]) -> Dim:
        return dims.linearize(position, strides_of(self.group.result))

    def load(self, value: Value, position: Shape) -> Load:
        """The term of a value that fusion has left in memory."""
        term = self.term(value, position)
        assert isinstance(term, Load)
        return term

    def term(self, value: Value, position: Shape) -> Term:
        if value in self.given:
            return self.given[value]
        if (value, position) not in self._terms:
            self._terms[value, position] = self._new_term(value, position)
        return self._terms[value, position]

    def _new_term(self, value: Value, position: Shape) -> Term:
        op = value.op
        if op is None:
            k = self._arguments[value]
            return Load(value.dtype, k, dims.linearize(position, self.strides[k]))
        if op.dialect == "arith":
            operands = [self.term(operand, position if operand.rank else ()) for operand in op.operands]
            return Apply(value.dtype, op.name, operands)
        match op.name:
            case "tensor.view" | "tensor.reshape":
                return self.term(op.operands[0], views.source_position(op, position))
            case "tensor.constant":
                return Literal(value.dtype, op["value"].array.item())
            case "tensor.iota":
                return Position(I64, position[0])
            case "tensor.from_dims":
                offset = dims.linearize(position, dims.row_major_strides(value.shape))
                return converted(_one_of(op["values"] or [0], offset), value.dtype)
            case "tensor.reduce":
                return self._reduction(op, position)
        assert op.name == "tensor.gather", f"{op.name} cannot be part of a formula"
        source = op.operands[0]
        symbols, source_position = self.indexed_position(source, op["axes"], position)
        indices = [
            clamped(self.term(index, position), symbol)
            for index, symbol in zip(op.operands[1:], symbols, strict=True)
        ]
        return Lookup(value.dtype, symbols, indices, self.term(source, source_position))

    def indexed_position(
        self, x: Value, axes: Sequence[int | None], position: Shape
    ) -> tuple[list[Expr], Shape]:
        """Where a gather or scatter touches x, with a new variable for each axis that data indexes."""
        touched = [
            self.new_variable(size) if axis is None else position[axis]
            for axis, size in zip(axes, x.shape, strict=True)
        ]
        symbols: list[Any] = [index for index, axis in zip(touched, axes, strict=True) if axis is None]
        return symbols, tuple(touched)

    def _reduction(self, op: Op, position: Shape) -> Term:
        (x,) = op.operands
        sizes = [x.shape[axis] for axis in op["axes"]]
        reduced = self.new_position(sizes)
        body = self.term(x, views.reduced_position(op, position, reduced))
        return Reduce(x.dtype, op["combine"], coalesce(reduced, sizes, positions_in(body)), body)

    def root_position(self, source: Value, position: Shape) -> Shape:
        """Where in the result an element of `source` ends up. Fusion has made sure of one place."""
        readers = {value: op for op in self.body.ops for value in op.operands}
        while source is not self.root:
            op = readers[source]
            if op.name == "tensor.reshape":
                position = views.reshaped_position(position, source.shape, op.result.shape)
            elif op.name == "tensor.view":
                moved = {new: position[old] for old, new in (views.permutation(op) or {}).items()}
                position = tuple(moved.get(axis, 0) for axis in range(op.result.rank))
            source = op.result
        return position


def limit_of(variable: Expr) -> Dim:
    symbol = dims.as_symbol(variable)
    assert symbol is not None and symbol.limit is not None
    return symbol.limit


def converted(term: Term, dtype: DType) -> Term:
    return term if term.dtype == dtype else Apply(dtype, "arith.cast", [term])


def clamped(index: Term, variable: Expr) -> Term:
    capped = Apply(I64, "arith.min", [converted(index, I64), Position(I64, limit_of(variable) - 1)])
    return Apply(I64, "arith.max", [capped, Literal(I64, 0)])


def _one_of(values: Sequence[Dim], offset: Dim) -> Term:
    """An offset may lie outside the values, in a view that is empty or that a check will refuse."""
    if len(values) == 1:
        return Position(I64, values[0])
    if isinstance(offset, int):
        return Position(I64, values[min(max(offset, 0), len(values) - 1)])
    half = len(values) // 2
    is_early = Apply(BOOL, "arith.less", [Position(I64, offset), Literal(I64, half)])
    early, late = _one_of(values[:half], offset), _one_of(values[half:], offset - half)
    return Apply(I64, "arith.where", [is_early, early, late])

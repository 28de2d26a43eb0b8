"""The kinds of loop nest that a group can be, each described by its loops, formulas and addresses."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from stepwell.ir import Dim, DType, Expr, Op, Shape, dims
from stepwell.ir.types import I64
from stepwell.lowering.kernels.formula import (
    Axis,
    Formulas,
    Load,
    Sum,
    Term,
    coalesce,
    converted,
    positions_in,
)
from stepwell.lowering.kernels.groups import PRODUCTS, strides_of


@dataclass
class Map:
    """Store `value` at `address`, at every point of the axes."""

    axes: list[Axis]
    value: Term
    address: Dim


@dataclass
class Scan(Map):
    """Store the running total of `value` along one more axis."""

    along: Axis
    combine: str


@dataclass
class Scatter(Map):
    """`address` also depends on `symbols`, which stand for the values of `indices`."""

    symbols: Sequence[Expr]
    indices: Sequence[Term]
    combine: str


@dataclass
class Sort(Map):
    """Fill each row at `address` with the positions that sort `value` along one more axis."""

    along: Axis
    descending: bool
    count: Dim
    """How many of the first positions a row keeps."""


@dataclass
class Product(Map):
    """`value` is the epilogue of `total`, a sum of products. The last axis is the columns of the panels."""

    total: Sum
    panels: Load
    """The first element of a batch's panels."""
    panel_width: int


@dataclass
class Winograd(Product):
    """The axes are the batch, the rows, the columns of pixels and the output channels."""

    image: Load
    image_position: Shape
    channels: int


@dataclass
class Matmul(Product):
    """The sum runs over `depth`, of `row` times a column of the panels.

    The axes are the batch axes, then the row axes, then the columns.
    """

    batch_count: int
    depth: list[Axis]
    row: Load
    group: int
    has_fixed_panels: bool

    @property
    def row_axes(self) -> list[Axis]:
        return self.axes[self.batch_count : -1]

    @property
    def panel_size(self) -> Dim:
        return dims.product(axis.size for axis in self.depth) * self.panel_width


@dataclass
class Border:
    """The fill of a pad. Its interior, like all of a concat, is written by the kernels before it."""

    shape: Shape
    strides: Shape
    low: Shape
    high: Shape
    fill: float
    dtype: DType


Nest = Map | Border | None


def turned(axes: Sequence[Axis], innermost: int | None) -> list[Axis]:
    """The axes, with one of them moved inside all the others."""
    return list(axes) if innermost is None else [*axes[:innermost], *axes[innermost + 1 :], axes[innermost]]


def nest_of(group: Op) -> Nest:
    formulas = Formulas(group)
    for op in formulas.body.ops:
        if op.name in PRODUCTS:
            return _NESTS[op.name](formulas, op)
    root = formulas.root.op
    return _NESTS[root.name](formulas, root) if root and root.name in _NESTS else _map(formulas)


def _map(formulas: Formulas) -> Map:
    root = formulas.root
    position = formulas.new_position(root.shape)
    value, address = formulas.term(root, position), formulas.result_address(position)
    return Map(coalesce(position, root.shape, [address, *positions_in(value)]), value, address)


def _border(formulas: Formulas, pad: Op) -> Border:
    strides = strides_of(formulas.group.result)
    return Border(pad.result.shape, strides, pad["low"], pad["high"], pad["fill"], pad.result.dtype)


def _along_axis(formulas: Formulas, op: Op) -> Scan | Sort:
    (x,) = op.operands
    axis = op.attributes.get("axis", x.rank - 1)
    along = Axis(formulas.new_variable(x.shape[axis]), x.shape[axis])
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    others = formulas.new_position(shape)
    position = (*others[:axis], along.variable, *others[axis:])
    value, address = formulas.term(x, position), formulas.result_address(position)
    axes = coalesce(others, shape, [address, *positions_in(value)])
    if op.name == "tensor.scan":
        return Scan(axes, value, address, along, op["combine"])
    return Sort(axes, value, address, along, op["descending"], op.result.shape[-1])


def _scatter(formulas: Formulas, op: Op) -> Scatter:
    x, updates, *indices = op.operands
    position = formulas.new_position(updates.shape)
    symbols, target = formulas.indexed_position(x, op["axes"], position)
    value, address = formulas.term(updates, position), formulas.result_address(target)
    terms = [converted(formulas.term(index, position), I64) for index in indices]
    axes = coalesce(position, updates.shape, [address, *positions_in(value, *terms)])
    return Scatter(axes, value, address, symbols, terms, op["combine"])


def _matmul(formulas: Formulas, op: Op) -> Matmul:
    (a, panels), batch = op.operands, op["batch"]
    *shape, columns = op.result.shape
    kept, summed = formulas.new_position(shape), formulas.new_position(a.shape[len(shape) :])
    column = Axis(formulas.new_variable(columns), columns)
    total, value, address = _epilogue(formulas, op, (*kept, column.variable))
    row = formulas.load(a, kept + summed)
    first = formulas.load(panels, (*(kept[axis] for axis in batch), *[0] * (panels.rank - len(batch))))
    addresses = [address, row.address, first.address, *positions_in(value)]
    batch_axes, row_axes = (
        coalesce([kept[k] for k in axes], [shape[k] for k in axes], addresses)
        for axes in (batch, [k for k in range(len(shape)) if k not in batch])
    )
    axes = [*batch_axes, *(row_axes or [Axis(formulas.new_variable(1), 1)]), column]
    depth = coalesce(summed, a.shape[len(shape) :], [row.address])
    width, group = panels.shape[-2:]
    assert isinstance(width, int) and isinstance(group, int)
    is_fixed = formulas.group.operands[first.argument].constant is not None
    return Matmul(axes, value, address, total, first, width, len(batch_axes), depth, row, group, is_fixed)


def _winograd(formulas: Formulas, op: Op) -> Winograd:
    image, panels = op.operands
    axes = [Axis(formulas.new_variable(size), size) for size in op.result.shape]
    total, value, address = _epilogue(formulas, op, tuple(axis.variable for axis in axes))
    position = tuple(map(formulas.new_variable, image.shape))
    channels, width = panels.shape[2:]
    assert isinstance(channels, int) and isinstance(width, int)
    first, pixel = formulas.load(panels, (0,) * 4), formulas.load(image, position)
    return Winograd(axes, value, address, total, first, width, pixel, position, channels)


def _epilogue(formulas: Formulas, product: Op, position: Shape) -> tuple[Sum, Term, Dim]:
    """A product's element at a position, what the group makes of it, and where that goes."""
    total = formulas.given[product.result] = Sum(product.result.dtype, position)
    destination = formulas.root_position(product.result, position)
    return total, formulas.term(formulas.root, destination), formulas.result_address(destination)


_NESTS: dict[str, Callable[[Formulas, Op], Nest]] = {
    "kernel.matmul": _matmul,
    "kernel.winograd": _winograd,
    "tensor.concat": lambda formulas, op: None,
    "tensor.pad": _border,
    "tensor.scatter": _scatter,
    "tensor.scan": _along_axis,
    "tensor.argsort": _along_axis,
}

"""The `tile` dialect in NumPy. Each position is an array that runs along an axis of its own."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from stepwell.dialects import memory, tensor_numpy, tile
from stepwell.dialects.kernel import mixed
from stepwell.errors import ModelError
from stepwell.ir import Array, Dim, Op, Region, Value, dims
from stepwell.ir.dims.polynomial import Atom
from stepwell.ir.types import I64


def run_kernel(function: Op, tensors: Sequence[Array], sizes: Sequence[int]) -> None:
    """Run a kernel on arrays that lie in memory as their tensors do. It writes the last."""
    (body,) = function.regions
    buffers = dict(zip(body.arguments, map(_as_buffer, tensors), strict=False))
    symbols = [dims.as_symbol(argument.shape[0]) for argument in body.arguments[len(tensors) :]]
    with np.errstate(all="ignore"):
        _run_region(body, _Points(buffers, dict(zip(symbols, sizes, strict=True))))


def _as_buffer(array: Array) -> Array:
    """The memory from an array's first element to its last."""
    if array.size == 0 or array.flags.c_contiguous:
        return array.reshape(-1)
    span = sum((size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True))
    words = array.view(f"u{array.itemsize}")
    flat = np.lib.stride_tricks.as_strided(words, [span // array.itemsize + 1], [array.itemsize])
    return flat.view(array.dtype)


class _Points:
    """A formula's values at all the points of some axes. Each further axis comes in front of the others."""

    def __init__(
        self, buffers: dict[Value, Array], positions: Mapping[Atom | None, Any], shape: tuple[int, ...] = ()
    ) -> None:
        self.buffers = buffers
        self.positions = positions
        self.shape = shape
        self.values: dict[Value, Array] = {}

    def dim(self, dim: Dim) -> Any:
        return tensor_numpy.on_grids(dim, self.positions)

    def at(self, axes: Sequence[tile.Axis], positions: Sequence[Any], shape: tuple[int, ...]) -> _Points:
        atoms = [axis.variable.atom for axis in axes]
        inner = _Points(self.buffers, {**self.positions, **dict(zip(atoms, positions, strict=True))}, shape)
        inner.values = dict(self.values)
        return inner

    def over(self, axes: Sequence[tile.Axis]) -> _Points:
        sizes = [max(int(self.dim(axis.size)), 0) for axis in axes]
        grids = np.indices([*sizes, *[1] * len(self.shape)], I64, sparse=True)
        return self.at(axes, grids[: len(axes)], (*sizes, *self.shape))

    def whole(self, value: Value) -> Array:
        """The value at every point, even where it is the same along an axis."""
        return (
            np.zeros(self.shape, value.dtype) if 0 in self.shape else np.broadcast_to(self[value], self.shape)
        )

    def addresses(self, buffer: Value, address: Dim) -> Array:
        found = np.asarray(self.dim(address), I64)
        if 0 not in self.shape and (found.min() < 0 or found.max() >= self.buffers[buffer].size):
            raise ModelError("a kernel touches memory outside its buffer")
        return found

    def store(self, stage: Op, values: Array) -> None:
        (buffer,) = stage.operands
        self.buffers[buffer][np.broadcast_to(self.addresses(buffer, stage["address"]), self.shape)] = values

    def __getitem__(self, value: Value) -> Array:
        if value not in self.values:
            assert value.op is not None
            self.values[value] = np.asarray(self.compute(value.op)).astype(value.dtype, copy=False)
        return self.values[value]

    def compute(self, op: Op) -> Any:
        match op.name:
            case "tile.constant":
                return np.array(op["value"], op["dtype"])
            case "tile.index":
                return self.dim(op["value"])
            case "tile.load":
                return self.buffers[op.operands[0]][self.addresses(op.operands[0], op["address"])]
            case "tile.mix":
                return np.choose(
                    self.dim(op["row"]), mixed(op["matrix"], [self[part] for part in op.operands])
                )
            case "tile.reduce":
                return self.reduce(op)
            case "tile.lookup":
                return self.look_up(op)
        assert op.definition.evaluate is not None
        return op.definition.evaluate(*(self[operand] for operand in op.operands), **op.attributes)

    def reduce(self, op: Op) -> Any:
        axes, (term,) = tile.axes_of(op), op.regions[0].yielded
        inner = self.over(axes)
        sizes = inner.shape[: len(axes)]
        terms = np.zeros(inner.shape, term.dtype) if 0 in sizes else inner[term]
        terms = np.broadcast_to(terms, np.broadcast_shapes(terms.shape, (*sizes, *[1] * len(self.shape))))
        return tensor_numpy.reduce(terms, axes=range(len(axes)), combine=op["combine"])

    def look_up(self, op: Op) -> Any:
        axes = tile.axes_of(op)
        sizes = [self.dim(axis.size) for axis in axes]
        if 0 in sizes:
            return 0
        positions = [
            np.clip(self[index], 0, size - 1) for index, size in zip(op.operands, sizes, strict=True)
        ]
        return self.at(axes, positions, self.shape)[op.regions[0].yielded[0]]


def _run_region(region: Region, points: _Points) -> None:
    for op in region.ops[:-1]:
        _RUNNERS[op.name](op, points)


def _run_grid(op: Op, points: _Points) -> None:
    axes = tile.axes_of(op)
    for position in np.ndindex(points.over(axes).shape):
        one = points.at(axes, position, ())
        for bound in tile.axes_of(op, "bounds"):
            one = one.at([bound], [one.dim(bound.size)], ())
        _run_region(op.regions[0], one)


def _run_scratch(op: Op, points: _Points) -> None:
    points.buffers[op.result] = memory.poisoned([points.dim(op["size"])], op["dtype"])


def _run_when(op: Op, points: _Points) -> None:
    condition, body = op.regions
    if points.over([])[condition.yielded[0]]:
        _run_region(body, points)


def _run_map(op: Op, outer: _Points) -> None:
    points = outer.over(tile.axes_of(op))
    points.store(op, points.whole(op.regions[0].yielded[0]))


def _run_scan(op: Op, outer: _Points) -> None:
    points = outer.over([*tile.axes_of(op, "along"), *tile.axes_of(op)])
    points.store(op, tensor_numpy.scan(points.whole(op.regions[0].yielded[0]), axis=0, combine=op["combine"]))


def _run_sort(op: Op, outer: _Points) -> None:
    axes, (along,) = tile.axes_of(op), tile.axes_of(op, "along")
    keys = outer.over([*axes, along]).whole(op.regions[0].yielded[0])
    order = tensor_numpy.argsort(keys, descending=op["descending"], count=outer.dim(op["count"]))
    outer.over([*axes, tile.Axis(along.variable, order.shape[-1])]).store(op, order)


def _run_scatter(op: Op, outer: _Points) -> None:
    points, targets = outer.over(tile.axes_of(op)), tile.axes_of(op, "targets")
    updates, *indices = map(points.whole, op.regions[0].yielded)
    inside = [
        (index >= 0) & (index < points.dim(axis.size)) for index, axis in zip(indices, targets, strict=True)
    ]
    addresses = points.at(targets, indices, points.shape).dim(op["address"])
    buffer = points.buffers[op.operands[0]]
    places = np.where(np.all(inside, axis=0), addresses, -1)
    buffer[:] = tensor_numpy.scatter(
        buffer, updates.ravel(), places.ravel(), axes=[None], combine=op["combine"]
    )


def _run_product(op: Op, outer: _Points) -> None:
    product = tile.Product.of(op)
    summed = [*product.depth, product.group]

    def matrices(value: Value, *runs: Sequence[tile.Axis]) -> Array:
        elements = outer.over([axis for run in runs for axis in run]).whole(value)
        return elements.reshape([math.prod(outer.over(run).shape) for run in runs])

    rows = matrices(product.row, product.batch, product.rows, summed)
    panels = matrices(product.panel, product.batch, summed, [product.columns])
    if product.row_scale is not None and product.panel_scale is not None:
        rows = rows * matrices(product.row_scale, product.batch, product.rows, summed)
        panels = panels * matrices(product.panel_scale, product.batch, summed, [product.columns])
    points = outer.over([*product.batch, *product.rows, product.columns])
    sums = tensor_numpy.contract(rows, panels, spec="bmk,bkn->bmn").reshape(points.shape)
    points.values = {part.result: sums for part in op.regions[2].walk() if part.name == "tile.sum"}
    points.store(op, points.whole(product.epilogue))


_RUNNERS = {
    "tile.grid": _run_grid,
    "tile.scratch": _run_scratch,
    "tile.when": _run_when,
    "tile.map": _run_map,
    "tile.scan": _run_scan,
    "tile.sort": _run_sort,
    "tile.scatter": _run_scatter,
    "tile.product": _run_product,
}

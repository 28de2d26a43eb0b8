"""Reductions over sliding windows, which are how StableHLO writes pooling and running totals."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from stepwell.dialects import arith, flow, nn, tensor
from stepwell.dialects.shapes import as_size
from stepwell.frontends.stablehlo.node import Node, converts
from stepwell.frontends.stablehlo.ops.indexing import scattered
from stepwell.frontends.stablehlo.ops.movement import padded
from stepwell.frontends.stablehlo.ops.reductions import by_halving, is_neutral, reduced
from stepwell.frontends.stablehlo.ops.regions import combiner_of
from stepwell.frontends.stablehlo.program import Block
from stepwell.ir import Dim, Value, dims
from stepwell.ir.types import I64


@dataclass(frozen=True)
class _Window:
    """Each list has an item for every axis."""

    sizes: Sequence[Dim]
    strides: Sequence[Dim]
    spacings: Sequence[Dim]
    """How far apart the operand's elements are put."""
    dilations: Sequence[Dim]
    low: Sequence[Dim]
    high: Sequence[Dim]

    @staticmethod
    def of(node: Node) -> _Window:
        rank = node.x.rank
        names = ("window_dimensions", "window_strides", "base_dilations", "window_dilations")
        sizes, strides, spacings, dilations = (node.get(name) or [1] * rank for name in names)
        padding = node.get("padding") or [(0, 0)] * rank
        return _Window(sizes, strides, spacings, dilations, [a for a, _ in padding], [b for _, b in padding])

    def over(self, x: Value, fill: Value) -> tuple[Value, range]:
        """A view of every window, and the axes along which a window extends."""
        x = padded(x, fill, self.low, self.high, [spacing - 1 for spacing in self.spacings])
        wide = [axis for axis, size in enumerate(self.sizes) if size != 1]
        counts, index = [], []
        for axis, (size, stride, dilation) in enumerate(
            zip(self.sizes, self.strides, self.dilations, strict=True)
        ):
            flow.require(
                dims.all_of(size >= 1, stride >= 1, dilation >= 1), "a window must have a positive size"
            )
            spare = x.shape[axis] - (size - 1) * dilation - 1
            counts.append(as_size(dims.maximum(spare // stride + 1, 0)))
            tap = dims.index(x.rank + wide.index(axis)) if axis in wide else 0
            index.append(dims.index(axis) * stride + tap * dilation)
        shape = [*counts, *(as_size(self.sizes[axis]) for axis in wide)]
        return tensor.view(x, shape=shape, index=index), range(x.rank, len(shape))

    def running_axis(self, x: Value) -> int | None:
        """The axis along which each window reaches from its element to one end, if that is all it does."""
        wide = [
            axis
            for axis, size in enumerate(self.sizes)
            if (size, self.low[axis], self.high[axis]) != (1, 0, 0)
        ]
        if len(wide) != 1 or any(step != 1 for step in (*self.strides, *self.spacings, *self.dilations)):
            return None
        (axis,) = wide
        size = self.sizes[axis]
        is_one_sided = (self.low[axis], self.high[axis]) in ((size - 1, 0), (0, size - 1))
        return axis if is_one_sided and dims.proven(size >= x.shape[axis]) else None


def _reduce_windows(node: Node, body: Block, window: _Window) -> Sequence[Value]:
    count = len(node.op.results)
    values, initial = node.operands[:count], node.operands[count : 2 * count]
    combine, axis = combiner_of(body), window.running_axis(node.x)
    if combine is not None and axis is not None and is_neutral(initial[0], combine):
        x = arith.cast(node.x, node.dtype)
        return [nn.cumulate(x, combine=combine, axis=axis, reverse=window.low[axis] == 0)]
    views, axes = zip(*map(window.over, values, initial), strict=True)
    return reduced(node, body, views, initial, axes[0])


@converts("stablehlo.reduce_window")
def reduce_window(node: Node) -> Sequence[Value]:
    return _reduce_windows(node, node.op.regions[0], _Window.of(node))


@converts("custom_call.stablehlo.dynamic_reduce_window")
def dynamic_reduce_window(node: Node) -> Sequence[Value]:
    sizes, strides, spacings, dilations, padding = map(node.dims, range(-5, 0))
    window = _Window(sizes, strides, spacings, dilations, padding[::2], padding[1::2])
    (reducer,) = node["called_computations"]
    return _reduce_windows(node, node.scope.program.functions[reducer], window)


@converts("stablehlo.select_and_scatter")
def select_and_scatter(node: Node) -> Value:
    """Each window chooses one of its elements, whose place then gets that window's element of the source."""
    x, source, initial = node.operands
    window, (prefers_first, scatter_body) = _Window.of(node), node.op.regions
    nowhere = arith.scalar(-1, I64)
    values, axes = window.over(x, initial)
    places, _ = window.over(nn.reshape(tensor.iota(size=x.size), shape=x.shape), nowhere)

    def choose(a: Value, a_place: Value, b: Value, b_place: Value) -> list[Value]:
        (keeps,) = node.on_elements(prefers_first)(a, b)
        keeps = (b_place < 0) | (keeps & (a_place >= 0))
        return [arith.where(keeps, a, b), arith.where(keeps, a_place, b_place)]

    _, chosen = by_halving(choose, [values, places], [initial, nowhere], axes)
    blank, source = tensor.broadcast_to(initial, [x.size]), tensor.conform(source, chosen.shape)
    (result,) = scattered(node, scatter_body, [blank], [source], [chosen], [None])
    return nn.reshape(result, shape=x.shape)

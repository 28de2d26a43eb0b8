"""Constants, and the ops that rearrange elements. Most have a twin that takes its sizes as operands."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import arith, flow, nn, tensor
from stepwell.dialects.define import replaced
from stepwell.dialects.shapes import as_size, dim_of
from stepwell.frontends import idioms
from stepwell.frontends.stablehlo.node import Node, converts
from stepwell.ir import Dim, Value, dims


@converts("stablehlo.constant", "chlo.constant")
def constant(node: Node) -> Value:
    dtype = node.dtype
    return tensor.broadcast_to(tensor.constant(node["value"], dtype), node.shape)


def _result_shape(node: Node, operand: int) -> Sequence[Dim]:
    return node.sizes(operand) if ".dynamic_" in node.kind else node.shape


@converts("stablehlo.iota", "stablehlo.dynamic_iota")
def iota(node: Node) -> Value:
    return nn.positions(_result_shape(node, 0), node["iota_dimension"], node.dtype)


@converts("stablehlo.reshape", "stablehlo.dynamic_reshape")
def reshape(node: Node) -> Value:
    return nn.reshape(node.x, shape=_result_shape(node, 1))


@converts("stablehlo.broadcast_in_dim", "stablehlo.dynamic_broadcast_in_dim")
def broadcast_in_dim(node: Node) -> Value:
    x, shape, axes = node.x, _result_shape(node, 1), node["broadcast_dimensions"]
    if any(size not in (1, shape[axis]) for size, axis in zip(x.shape, axes, strict=True)):
        x = tensor.broadcast_to(x, [shape[axis] for axis in axes])  # run time tells which sizes are 1
    return tensor.spread(x, shape, axes)


@converts("stablehlo.broadcast")
def broadcast(node: Node) -> Value:
    return nn.broadcast_to(node.x, shape=[*node["broadcast_sizes"], *node.x.shape])


@converts("stablehlo.transpose")
def transpose(node: Node) -> Value:
    return nn.transpose(node.x, order=node["permutation"])


@converts("stablehlo.reverse")
def reverse(node: Node) -> Value:
    return nn.flip(node.x, axes=node["dimensions"])


@converts("stablehlo.concatenate")
def concatenate(node: Node) -> Value:
    return nn.concat(*node.operands, axis=node["dimension"])


def _lists(node: Node, first: int, *names: str) -> list[list[Dim]]:
    """Lists of integers: these attributes, or in an op's dynamic twin its operands from `first` on."""
    if len(node.items) > first:
        return [node.dims(position) for position in range(first, len(node.items))]
    return [node[name] for name in names]


@converts("stablehlo.slice", "stablehlo.real_dynamic_slice")
def slice_(node: Node) -> Value:
    x, (starts, stops, steps) = node.x, _lists(node, 1, "start_indices", "limit_indices", "strides")
    shape, index = [], []
    for axis, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True)):
        fits = dims.all_of(start >= 0, start <= stop, stop <= x.shape[axis], step >= 1)
        flow.require(fits, "the slice {}:{}:{} does not fit an axis of {}", start, stop, step, x.shape[axis])
        shape.append(as_size(dims.ceildiv(stop - start, step)))
        index.append(start + dims.index(axis) * step)
    return tensor.view(x, shape=shape, index=index)


def padded(x: Value, fill: Value, low: Sequence[Dim], high: Sequence[Dim], between: Sequence[Dim]) -> Value:
    """x with `fill` before, after and between its elements. A negative amount at an end crops."""
    for axis, gap in enumerate(between):
        if gap != 0:
            size, zeros = x.shape[axis], [0] * (x.rank + 1)
            column = nn.unsqueeze(x, axes=[axis + 1])
            spaced = idioms.padded_with(column, zeros, replaced(zeros, axis + 1, as_size(gap, "a gap")), fill)
            joined = nn.reshape(spaced, shape=replaced(x.shape, axis, size * spaced.shape[axis + 1]))
            x = nn.slice_axis(joined, axis, 0, as_size(dims.maximum(joined.shape[axis] - gap, 0)))
    # One end may crop into the padding of the other, so all is added before any is taken.
    for limit in (dims.maximum, dims.minimum):
        before, after = ([limit(amount, 0) for amount in side] for side in (low, high))
        if any(amount != 0 for amount in (*before, *after)):
            x = idioms.padded_with(x, before, after, fill)
    return x


@converts("stablehlo.pad", "stablehlo.dynamic_pad")
def pad(node: Node) -> Value:
    amounts = _lists(node, 2, "edge_padding_low", "edge_padding_high", "interior_padding")
    return padded(node.x, node.operands[1], *amounts)


@converts("stablehlo.get_dimension_size")
def get_dimension_size(node: Node) -> Value:
    first = node.items[0] if isinstance(node.items[0], Value) else node.items[0].real
    return arith.scalar(first.shape[node["dimension"]], node.dtype)


@converts("stablehlo.set_dimension_size")
def set_dimension_size(node: Node) -> Value:
    sizes = replaced(node.x.shape, node["dimension"], as_size(dim_of(node.operands[1])))
    return idioms.box(node.x, [0] * node.x.rank, sizes)

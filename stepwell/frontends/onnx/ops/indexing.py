"""Reading and writing at positions that are data."""

from __future__ import annotations

from collections.abc import Callable

from stepwell.dialects import arith, nn, shapes, tensor
from stepwell.dialects.define import check, normalize_axis, replaced
from stepwell.frontends import idioms
from stepwell.frontends.onnx.node import Node, converts
from stepwell.ir import Value
from stepwell.ir.types import BOOL, I64, U64, is_float

_COMBINERS = {"none": "replace", **{name: name for name in (*tensor.COMBINERS, "mean")}}


@converts("Gather")
def gather(node: Node) -> Value:
    return nn.take(*node.operands, axis=node["axis"])


@converts("GatherElements")
def gather_elements(node: Node) -> Value:
    return nn.take_along_axis(*node.operands, axis=node["axis"])


@converts("GatherND")
def gather_nd(node: Node) -> Value:
    return nn.gather_nd(node.x, idioms.with_fixed_depth(node.input(1)), batch_dims=node.get("batch_dims", 0))


def _summable(x: Value) -> Value:
    return nn.widened(x) if is_float(x.dtype) or x.dtype == U64 else arith.cast(x, I64)


def _scattered(node: Node, scatter: Callable[[Value, Value, str], Value]) -> Value:
    """Apply a node's reduction, given a function of the data, the updates and a way to combine them."""
    x, updates, combine = node.x, node.input(2), node.choice("reduction", _COMBINERS, "none")
    if x.dtype == BOOL:
        combine = {"add": "max", "mul": "min"}.get(combine, combine)
    if combine != "mean":
        return scatter(x, updates, combine)
    x, updates = _summable(x), _summable(updates)
    totals = scatter(x, updates, "add")
    counts = scatter(nn.full_like(x, 1), nn.full_like(updates, 1), "add")
    return arith.cast(totals / counts if is_float(x.dtype) else nn.floor_divide(totals, counts), node.x.dtype)


@converts("Scatter", "ScatterElements")
def scatter_elements(node: Node) -> Value:
    indices, axis = node.input(1), node["axis"]
    return _scattered(node, lambda x, new, how: nn.put_along_axis(x, indices, new, axis=axis, combine=how))


@converts("ScatterND")
def scatter_nd(node: Node) -> Value:
    indices = idioms.with_fixed_depth(node.input(1))
    return _scattered(node, lambda x, new, how: nn.scatter_nd(x, indices, new, combine=how))


@converts("TensorScatter")
def tensor_scatter(node: Node) -> Value:
    cache, update, starts = node.input(0), node.input(1), node.optional(2)
    axis = normalize_axis(node["axis"], cache.rank)
    check(axis > 0, "axis 0 is the batch")
    check(update.rank == cache.rank, "the update must have the cache's rank")
    update = tensor.conform(update, replaced(cache.shape, axis, update.shape[axis]))
    places = nn.positions(update.shape, axis)
    places = places if starts is None else places + nn.along_axis(starts, update, 0)
    if node.choice("mode", {"linear": False, "circular": True}):
        places = arith.rem(places, cache.shape[axis])
    return nn.put_along_axis(cache, places, update, axis=axis, wrap=False)


@converts("NonZero")
def non_zero(node: Node) -> Value:
    return nn.transpose(nn.nonzero(node.x), order=[1, 0])


@converts("Compress")
def compress(node: Node) -> Value:
    x = node.x if "axis" in node.attributes else idioms.flattened(node.x)
    return nn.take(x, nn.squeeze(nn.nonzero(node.input(1)), axes=[1]), axis=node.get("axis", 0))


@converts("OneHot")
def one_hot(node: Node) -> Value:
    indices, depth = arith.cast(node.x, I64), shapes.dim_of(node.input(1))
    off, on = nn.unstack(node.input(2), axis=0, count=2)
    indices = arith.where(indices < 0, indices + depth, indices) if node.opset >= 11 else indices
    return nn.one_hot(indices, on, off, depth=depth, axis=node["axis"])


@converts("Trilu")
def trilu(node: Node) -> Value:
    (k,) = node.dims("k", 1) or [0]
    return nn.band_part(node.x, low=k) if node.flag("upper") else nn.band_part(node.x, high=k)


@converts("ReverseSequence")
def reverse_sequence(node: Node) -> Value:
    return nn.reverse_sequence(*node.operands, axis=node["time_axis"], batch_axis=node["batch_axis"])

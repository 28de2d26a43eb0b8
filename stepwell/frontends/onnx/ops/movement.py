"""Ops that rearrange elements."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import arith, flow, nn, shapes, tensor
from stepwell.dialects.define import check, normalize_axes, normalize_axis
from stepwell.frontends import idioms
from stepwell.frontends.onnx.node import Node, converts
from stepwell.ir import Dim, Value, dims
from stepwell.ir.dims.polynomial import symbols_of

_OPEN_ENDS = (2**31 - 1, 2**63 - 1)


@converts("Reshape")
def reshape(node: Node) -> Value:
    x, sizes = node.x, shapes.dims_of(node.input(1))
    if node.flag("allowzero"):
        return nn.reshape(x, shape=sizes)
    for axis, size in enumerate(sizes[: x.rank]):
        # A 0 stands for the input's size. A size that was taken from a shape is meant as it is, even when
        # that is 0, which also keeps its spelling simple.
        if isinstance(size, int) or any(symbol.low < 0 for symbol in symbols_of(size)):
            sizes[axis] = dims.select(dims.equal(size, 0), x.shape[axis], size)
    return nn.reshape(x, shape=sizes)


@converts("Flatten")
def flatten(node: Node) -> Value:
    return idioms.as_matrix(node.x, node["axis"])


@converts("Transpose")
def transpose(node: Node) -> Value:
    return nn.transpose(node.x, order=node.get("perm") or range(node.x.rank)[::-1])


@converts("Squeeze")
def squeeze(node: Node) -> Value:
    return idioms.squeezed(node.x, node.axes(1) or ())


@converts("Unsqueeze")
def unsqueeze(node: Node) -> Value:
    return nn.unsqueeze(node.x, axes=node.axes(1) or ())


@converts("Expand")
def expand(node: Node) -> Value:
    sizes = [shapes.as_size(size) for size in shapes.dims_of(node.input(1))]
    shape = tensor.broadcast_shapes(node.x.shape, sizes)
    for size, common in zip(sizes[::-1], shape[::-1], strict=False):
        fits = dims.any_of(dims.equal(size, 1), dims.equal(size, common))
        flow.require(fits, "sizes {} and {} cannot be broadcast together", common, size)
    return nn.broadcast_to(node.x, shape=shape)


@converts("Tile")
def tile(node: Node) -> Value:
    return idioms.tiled(node.x, shapes.dims_of(node.input(1)))


@converts("Concat")
def concat(node: Node) -> Value:
    # Exporters join empty tensors of any shape, which add nothing.
    axis, parts = node["axis"], node.operands
    filled = [part for part in parts if not part.rank or part.shape[normalize_axis(axis, part.rank)] != 0]
    return nn.concat(*(filled or parts), axis=axis)


@converts("Split")
def split(node: Node) -> Sequence[Value]:
    x, count, sizes = node.x, node.output_count, node.dims("split", 1)
    length = x.shape[normalize_axis(node["axis"], x.rank)]
    parts = node.get("num_outputs", count)
    check(parts == count, f"it makes {parts} parts for {count} outputs")
    if not sizes and "num_outputs" in node.attributes:
        share = dims.ceildiv(length, count)
        sizes = [dims.clamp(length - k * share, 0, share) for k in range(count)]
    sizes = sizes or [length // count] * count
    check(len(sizes) == count, f"there are {len(sizes)} sizes for {count} outputs")
    return nn.split(x, axis=node["axis"], sizes=sizes)


def _bounds(node: Node, name: str, position: int) -> list[Dim]:
    """A list that a loop slices from a table has an open length. The other lists tell it, or else it is 1."""
    given = node.optional(position)
    if given is None or isinstance(given.size, int):
        return node.dims(name, position) or []
    lengths = [v.size for v in node.inputs[1:] if v is not None and isinstance(v.size, int)]
    if lengths or node.scope.iterations:
        given = tensor.conform(given, lengths[:1] or [1], f"it has {{}} {name}, where {{}} are needed")
    return shapes.dims_of(given)


@converts("Slice", "DynamicSlice")
def slice_(node: Node) -> Value:
    x, starts, stops = node.x, _bounds(node, "starts", 1), _bounds(node, "ends", 2)
    axes, steps = node.axes(3) or range(len(starts)), node.dims("steps", 4) or [1] * len(starts)
    normalize_axes(axes, x.rank)
    for k, (axis, start, step) in enumerate(zip(axes, starts, steps, strict=False)):
        # Unlike Python's, a backward slice that starts before the axis still gives the first element.
        if not dims.proven(dims.any_of(step >= 0, start >= -1)):
            starts[k] = dims.maximum(start, -x.shape[axis])
        # Exporters write an open end as the largest integer, whichever way the slice runs.
        if stops[k] in _OPEN_ENDS and not dims.proven(step >= 0):
            stops[k] = dims.select(step < 0, -dims.MAX_SIZE, dims.MAX_SIZE)
    return nn.slice_(x, axes=axes, starts=starts, stops=stops, steps=steps)


@converts("Pad")
def pad(node: Node) -> Value:
    x, pads, fill = node.x, node.dims("pads", 1) or [], node.optional(2)
    axes = [normalize_axis(axis, x.rank) for axis in node.axes(3) or range(x.rank)]
    check(len(pads) == 2 * len(axes), f"there are {len(pads)} pads for {len(axes)} axes")
    low, high = (_on_axes(side, axes, x.rank) for side in (pads[: len(axes)], pads[len(axes) :]))
    mode = node.choice("mode", {mode: mode for mode in ("constant", "edge", "reflect", "wrap")})
    if mode != "constant":
        return nn.pad(x, low=low, high=high, mode=mode)
    if fill is None or fill.size == 0:
        fill = arith.scalar(node.get("value", 0), x.dtype)
    # Extend x before cropping it, since a crop may reach into the padding at the other end.
    for part in (dims.maximum, dims.minimum):
        before, after = ([part(amount, 0) for amount in side] for side in (low, high))
        if any(amount != 0 for amount in (*before, *after)):
            x = idioms.padded_with(x, before, after, fill)
    return x


def _on_axes(amounts: Sequence[Dim], axes: Sequence[int], rank: int) -> list[Dim]:
    given = dict(zip(axes, amounts, strict=True))
    return [given.get(axis, 0) for axis in range(rank)]


@converts("DepthToSpace", "SpaceToDepth")
def move_depth(node: Node) -> Value:
    move = nn.depth_to_space if node.kind == "DepthToSpace" else nn.space_to_depth
    is_channel_major = node.choice("mode", {"DCR": False, "CRD": True}, "DCR")
    return move(node.x, block=node["blocksize"], channel_major=is_channel_major)

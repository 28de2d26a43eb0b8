"""Convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from stepwell.dialects import arith, nn, shapes, tensor
from stepwell.dialects.define import check
from stepwell.dialects.nn.windows import Padding, explicit_padding, per_axis, spans
from stepwell.frontends.onnx.node import Node, converts
from stepwell.ir import Dim, Value, dims

_AUTO_PADS = {
    "NOTSET": None,
    "": None,
    "VALID": "valid",
    "SAME_UPPER": "same_upper",
    "SAME_LOWER": "same_lower",
}


def _pads(node: Node, rank: int) -> list[tuple[Dim, Dim]]:
    pads = node.get("pads") or [0] * 2 * rank
    check(len(pads) == 2 * rank, f"there are {len(pads)} pads for {rank} axes")
    return list(zip(pads[:rank], pads[rank:], strict=True))


def _steps(node: Node, rank: int) -> list[Sequence[int]]:
    return [per_axis(node.get(name) or None, rank, name) for name in ("strides", "dilations")]


def window_attributes(node: Node) -> dict[str, Any]:
    rank = node.x.rank - 2
    check(rank >= 1, f"its input {node.x.type} has no spatial axis")
    strides, dilations = _steps(node, rank)
    padding: Padding = node.choice("auto_pad", _AUTO_PADS, "NOTSET") or _pads(node, rank)
    node.attributes.waive("pads")  # which exporters write beside an `auto_pad` that overrules them
    return {"strides": strides, "dilations": dilations, "padding": padding}


@converts("Conv")
def conv(node: Node) -> Value:
    return nn.conv(node.x, node.input(1), node.optional(2), groups=node["group"], **window_attributes(node))


@converts("ConvTranspose")
def conv_transpose(node: Node) -> Value:
    x, weights, rank = node.x, node.input(1), node.x.rank - 2
    check(1 <= rank == weights.rank - 2, f"{x.type} cannot be convolved with {weights.type}")
    strides, dilations = _steps(node, rank)
    automatic = node.choice("auto_pad", _AUTO_PADS)
    extras, sizes = node.get("output_padding") or [0] * rank, node.get("output_shape")
    crop = _pads(node, rank)
    if not sizes and automatic in ("same_upper", "same_lower"):
        sizes = [size * stride for size, stride in zip(x.shape[2:], strides, strict=True)]
    for axis, extent in enumerate(spans(weights.shape[2:], dilations) if sizes else ()):
        surplus = (x.shape[2 + axis] - 1) * strides[axis] + extent + extras[axis] - sizes[axis - rank]
        before = (dims.maximum(surplus, 0) + (automatic != "same_upper")) // 2
        crop[axis] = (before, surplus - before)
    crop = [(before, after - extra) for (before, after), extra in zip(crop, extras, strict=True)]
    return nn.conv_transpose(
        x, weights, node.optional(2), strides=strides, dilations=dilations, crop=crop, groups=node["group"]
    )


@converts("DeformConv")
def deform_conv(node: Node) -> Value:
    return nn.deformable_conv(
        node.x,
        node.input(1),
        node.input(2),
        node.optional(3),
        node.optional(4),
        groups=node["group"],
        offset_groups=node["offset_group"],
        **window_attributes(node),
    )


@converts("Col2Im")
def col2im(node: Node) -> Value:
    size, kernel = shapes.dims_of(node.input(1)), shapes.dims_of(node.input(2))
    strides, dilations = _steps(node, len(size))
    return nn.fold_windows(
        node.x, size=size, kernel=kernel, strides=strides, dilations=dilations, padding=_pads(node, len(size))
    )


def _overhangs(node: Node) -> list[Dim]:
    """How far a window that is larger than its padded axis reaches past it.

    Runtimes round the count of windows towards zero, which allows one that is less than a stride too long.
    """
    window = window_attributes(node)
    sizes, extents = node.x.shape[2:], spans(node["kernel_shape"], window["dilations"])
    if node.flag("ceil_mode") or window["padding"] in ("same_upper", "same_lower"):
        return [0] * len(sizes)
    amounts = explicit_padding(window["padding"], sizes, extents, window["strides"])
    return [
        0
        if dims.proven(extent <= 1 + before + after)
        else dims.clamp(extent - before - size - after, 0, stride - 1)
        for size, extent, stride, (before, after) in zip(
            sizes, extents, window["strides"], amounts, strict=True
        )
    ]


def _pool_attributes(node: Node) -> dict[str, Any]:
    found = {"kernel": node["kernel_shape"], "ceil_mode": node.flag("ceil_mode"), **window_attributes(node)}
    overhangs = _overhangs(node)
    if any(overhang != 0 for overhang in overhangs):
        amounts = [(0, 0)] * len(overhangs) if found["padding"] == "valid" else found["padding"]
        found["padding"] = [(a, b + extra) for (a, b), extra in zip(amounts, overhangs, strict=True)]
    return found


@converts("AveragePool")
def average_pool(node: Node) -> Value:
    x, attributes, overhangs = node.x, _pool_attributes(node), _overhangs(node)
    counts_padding = node.flag("count_include_pad")
    if counts_padding and node.opset >= 19 and any(overhang != 0 for overhang in overhangs):
        # From this opset on, ONNX Runtime counts the padding but not the overhang.
        low = [before for before, _ in attributes["padding"]]
        high = [after - extra for (_, after), extra in zip(attributes["padding"], overhangs, strict=True)]
        attributes["padding"] = [(0, overhang) for overhang in overhangs]
        return nn.pool(nn.pad(x, low=[0, 0, *low], high=[0, 0, *high]), combine="mean", **attributes)
    return nn.pool(x, combine="mean", count_padding=counts_padding, **attributes)


@converts("MaxPool")
def max_pool(node: Node) -> Sequence[Value]:
    x = node.x
    if not node.is_wanted(1):
        return [nn.pool(x, combine="max", **_pool_attributes(node))]
    values, offsets = nn.max_pool_with_indices(x, **_pool_attributes(node))
    space = x.shape[2:]
    if node.flag("storage_order"):
        by_rows, by_columns = dims.row_major_strides(space), dims.row_major_strides(space[::-1])[::-1]
        parts = [
            arith.rem(offsets / a, size) * b for a, size, b in zip(by_rows, space, by_columns, strict=True)
        ]
        offsets = sum(parts[1:], parts[0])
    planes = nn.positions(values.shape, 0) * x.shape[1] + nn.positions(values.shape, 1)
    return [values, offsets + planes * dims.product(space)]


@converts("MaxUnpool")
def max_unpool(node: Node) -> Value:
    x, indices, rank = node.x, node.input(1), node.x.rank - 2
    geometry = zip(x.shape[2:], _steps(node, rank)[0], node["kernel_shape"], _pads(node, rank), strict=True)
    shape = [*x.shape[:2], *((size - 1) * stride + k - a - b for size, stride, k, (a, b) in geometry)]
    shape = [shapes.as_size(size) for size in node.dims("output_shape", 2) or shape]
    zeros = nn.full(arith.scalar(0, x.dtype), shape=[dims.product(shape)])
    indices, updates = (nn.reshape(v, shape=[x.size]) for v in (indices, x))
    return tensor.reshape(nn.put_along_axis(zeros, indices, updates, axis=0), shape=shape)


@converts("GlobalAveragePool")
def global_average_pool(node: Node) -> Value:
    return nn.mean(node.x, axes=range(2, node.x.rank), keep_dims=True)


@converts("GlobalMaxPool")
def global_max_pool(node: Node) -> Value:
    return nn.reduce(node.x, combine="max", axes=range(2, node.x.rank), keep_dims=True)


@converts("LpPool", "GlobalLpPool")
def lp_pool(node: Node) -> Value:
    powers = arith.pow_(abs(nn.widened(node.x)), node["p"])
    if node.kind == "LpPool":
        totals = nn.pool(powers, combine="add", **_pool_attributes(node))
    else:
        totals = nn.reduce(powers, combine="add", axes=range(2, powers.rank), keep_dims=True)
    return arith.cast(arith.pow_(totals, 1 / node["p"]), node.x.dtype)

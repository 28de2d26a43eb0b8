"""Matrix products and convolutions."""

from __future__ import annotations

import string
from collections.abc import Sequence
from typing import Any

from stepwell.dialects import arith, nn, tensor
from stepwell.dialects.define import replaced
from stepwell.dialects.nn.windows import spans
from stepwell.frontends.stablehlo.node import Node, converts
from stepwell.ir import Dim, Value, dims
from stepwell.ir.types import BOOL, I16, is_integer


def _factors(node: Node) -> list[Value]:
    """The operands in the result's type, unless they are narrow integers, which sum in int32 as they are."""
    a, b = node.operands[:2]
    is_narrow = all(x.dtype.itemsize == 1 or x.dtype == I16 for x in (a, b))
    if is_narrow and (node.dtype == BOOL or (is_integer(node.dtype) and node.dtype.itemsize <= 4)):
        return [a, b] if a.dtype == b.dtype != BOOL else [arith.cast(a, I16), arith.cast(b, I16)]
    return [arith.cast(a, node.dtype), arith.cast(b, node.dtype)]


def _contracted(node: Node, batch: Sequence[tuple[int, int]], summed: Sequence[tuple[int, int]]) -> Value:
    """Each pair is an axis of the left operand and one of the right."""
    a, b = _factors(node)
    left, right = string.ascii_letters[: a.rank], list(string.ascii_letters[a.rank :][: b.rank])
    shape = list(a.shape)
    for own, other in (*batch, *summed):
        right[other] = left[own]
        shape[own] = b.shape[other]
    a = tensor.conform(a, shape, "an axis has size {} in the left operand and {} in the right")
    free = [label for label in (*left, *right) if (label in left) != (label in right)]
    spec = f"{left},{''.join(right)}->{''.join([*(left[own] for own, _ in batch), *free])}"
    if is_integer(a.dtype):
        return arith.cast(tensor.contract(a, b, spec=spec), node.dtype)
    return nn.einsum(a, b, equation=spec)


@converts("stablehlo.dot_general")
def dot_general(node: Node) -> Value:
    numbers = node["dot_dimension_numbers"]
    batch, summed = (
        list(zip(numbers[f"lhs_{role}_dimensions"], numbers[f"rhs_{role}_dimensions"], strict=True))
        for role in ("batching", "contracting")
    )
    return _contracted(node, batch, summed)


@converts("stablehlo.dot")
def dot(node: Node) -> Value:
    return _contracted(node, [], [(node.x.rank - 1, 0)])


@converts("stablehlo.einsum", "stablehlo.unary_einsum")
def einsum(node: Node) -> Value:
    return nn.einsum(*(arith.cast(x, node.dtype) for x in node.operands), equation=node["einsum_config"])


def _ordered(x: Value, order: Sequence[int]) -> Value:
    return x if list(order) == sorted(order) else nn.transpose(x, order=order)


@converts("stablehlo.convolution", "stablehlo.dynamic_conv")
def convolution(node: Node) -> Value:
    x, weights = _factors(node)
    numbers = {
        name.removesuffix("s").removesuffix("_dimension"): n for name, n in node["dimension_numbers"].items()
    }
    x = _ordered(x, [numbers["input_batch"], *numbers["input_spatial"], numbers["input_feature"]])
    features = numbers["kernel_output_feature"], numbers["kernel_input_feature"]
    weights = _ordered(weights, [*features, *numbers["kernel_spatial"]])
    if flipped := [2 + axis for axis, is_flipped in enumerate(node.get("window_reversal", ())) if is_flipped]:
        weights = nn.flip(weights, axes=flipped)
    groups = node["feature_group_count"] * node["batch_group_count"]
    if (
        node["batch_group_count"] > 1
    ):  # each part of the batch meets its own filters, as a group of features does
        parts = nn.reshape(x, shape=[groups, x.shape[0] // groups, *x.shape[1:]])
        x = nn.reshape(nn.move_axis(parts, 0, -2), shape=[*parts.shape[1:-1], groups * x.shape[-1]])
    if x.rank > 2:
        result = _convolved(node, x, weights, groups)
    else:
        result = nn.conv(nn.unsqueeze(x, axes=[2]), nn.unsqueeze(weights, axes=[2]), groups=groups)
        result = nn.squeeze(result, axes=[2])
    places = [numbers["output_batch"], *numbers["output_spatial"], numbers["output_feature"]]
    return arith.cast(_ordered(result, [places.index(axis) for axis in range(x.rank)]), node.dtype)


def _convolved(node: Node, x: Value, weights: Value, groups: int) -> Value:
    ones = [1] * (x.rank - 2)
    strides, spacings, dilations = (
        node.get(n) or ones for n in ("window_strides", "lhs_dilation", "rhs_dilation")
    )
    padding: list[tuple[Dim, Dim]] = list(map(tuple, node.get("padding") or [(0, 0)] * len(ones)))
    if len(node.items) > 2:
        padding = list(zip(node.dims(2)[::2], node.dims(2)[1::2], strict=True))
    options: dict[str, Any] = {"dilations": dilations, "groups": groups}
    if spacings == ones:
        return nn.conv(x, weights, strides=strides, padding=padding, channels_last=True, **options)
    # Gaps between the input's pixels make it a transposed convolution, which multiplies no zeros.
    outputs, inputs, *kernel = weights.shape
    grouped = nn.reshape(
        nn.flip(weights, axes=range(2, x.rank)), shape=[groups, outputs // groups, inputs, *kernel]
    )
    weights = nn.reshape(nn.move_axis(grouped, 1, 2), shape=[groups * inputs, outputs // groups, *kernel])
    reaches = zip(spans(kernel, dilations), padding, strict=True)
    crop = [(span - 1 - before, span - 1 - after) for span, (before, after) in reaches]
    result = nn.conv_transpose(x, weights, strides=spacings, crop=crop, channels_last=True, **options)
    for axis, stride in enumerate(strides, 1):
        if stride > 1:
            result = nn.slice_axis(result, axis, 0, dims.ceildiv(result.shape[axis], stride), stride)
    return result


def _per_feature(node: Node, vector: Value) -> Value:
    return nn.reshape(vector, shape=replaced([1] * node.x.rank, node["feature_index"], vector.size))


def _normalized(node: Node, *vectors: Value) -> Value:
    scale, offset, mean, variance = (_per_feature(node, vector) for vector in vectors)
    return (node.x - mean) * (scale / arith.sqrt(variance + node["epsilon"])) + offset


@converts("stablehlo.batch_norm_inference")
def batch_norm_inference(node: Node) -> Value:
    return _normalized(node, *node.operands[1:])


@converts("stablehlo.batch_norm_training")
def batch_norm_training(node: Node) -> list[Value]:
    axes = [axis for axis in range(node.x.rank) if axis != node["feature_index"]]
    statistics = [nn.mean(node.x, axes=axes), nn.var(node.x, axes=axes)]
    return [_normalized(node, *node.operands[1:], *statistics), *statistics]

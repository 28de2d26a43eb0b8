"""Matrix products, softmax and normalisation."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import arith, nn, tensor
from stepwell.dialects.define import check, normalize_axis
from stepwell.frontends import idioms
from stepwell.frontends.onnx.elementwise import as_real
from stepwell.frontends.onnx.node import Node, converts
from stepwell.ir import Value, dims
from stepwell.ir.types import is_float


@converts("MatMul")
def matmul(node: Node) -> Value:
    return arith.cast(nn.matmul(*node.operands), node.x.dtype)


def _scaled(x: Value, factor: float) -> Value:
    if factor == 1:
        return x
    return (
        x * factor if is_float(x.dtype) or factor.is_integer() else arith.cast(as_real(x) * factor, x.dtype)
    )


@converts("Gemm")
def gemm(node: Node) -> Value:
    a, b, c = node.input(0), node.input(1), node.optional(2)
    check(a.rank >= 1 and b.rank == 2, f"it cannot multiply {a.type} by {b.type}")
    a = nn.move_axis(a, -1, -2) if node.flag("transA") and a.rank > 1 else a
    b = nn.move_axis(b, -1, -2) if node.flag("transB") else b
    result = _scaled(nn.matmul(nn.widened(a), nn.widened(b)), node["alpha"])
    if c is not None and node["beta"] != 0:
        result = result + tensor.broadcast_to(_scaled(nn.widened(c), node["beta"]), result.shape)
    return arith.cast(result, a.dtype)


@converts("Einsum")
def einsum(node: Node) -> Value:
    return nn.einsum(*node.operands, equation=node["equation"])


@converts("Det")
def det(node: Node) -> Value:
    return nn.determinant(node.x)


def _hardmax(x: Value, *, axis: int) -> Value:
    best = nn.arg_reduce(x, combine="max", axis=axis, keep_dims=True)
    return arith.cast(arith.equal(nn.positions(x.shape, axis), best), x.dtype)


@converts("Softmax", "LogSoftmax", "Hardmax")
def softmax(node: Node) -> Value:
    function = (
        nn.softmax if node.kind == "Softmax" else nn.log_softmax if node.kind == "LogSoftmax" else _hardmax
    )
    x, axis = node.x, normalize_axis(node["axis"], node.x.rank)
    if node.opset >= 13 or axis == x.rank - 1:
        return function(x, axis=axis)
    # Earlier opsets take all the axes from `axis` on as one.
    return nn.reshape(function(idioms.as_matrix(x, axis), axis=1), shape=x.shape)


@converts("BatchNormalization")
def batch_normalization(node: Node) -> Sequence[Value]:
    x, scale, bias, mean, variance = node.operands
    if node.get("spatial") == 0 and mean.rank > 1:
        flat = nn.batch_norm(idioms.as_matrix(x, 1), mean, variance, scale, bias, epsilon=node["epsilon"])
        return [nn.reshape(flat, shape=x.shape)]
    if x.rank == 1:
        return [(x - mean) / arith.sqrt(variance + node["epsilon"]) * scale + bias]
    if not node.get("training_mode", any(node.proto.output[1:])):
        return [nn.batch_norm(x, mean, variance, scale, bias, epsilon=node["epsilon"])]
    axes, momentum = [0, *range(2, x.rank)], node["momentum"]
    seen_mean, seen_variance = nn.mean(nn.widened(x), axes=axes), nn.var(nn.widened(x), axes=axes)
    running = [
        old * momentum + arith.cast(new, old.dtype) * (1 - momentum)
        for old, new in ((mean, seen_mean), (variance, seen_variance))
    ]
    result = nn.batch_norm(x, seen_mean, seen_variance, scale, bias, epsilon=node["epsilon"])
    return [result, *running, seen_mean, seen_variance]


@converts("InstanceNormalization")
def instance_normalization(node: Node) -> Value:
    check(node.x.rank >= 2, "it needs a batch axis and a channel axis")
    return nn.group_norm(*node.operands, groups=node.x.shape[1], epsilon=node["epsilon"])


@converts("GroupNormalization")
def group_normalization(node: Node) -> Value:
    (x, *factors), groups = node.operands, node["num_groups"]
    if node.opset < 21:
        # Earlier opsets scale and shift each group, not each channel.
        channels = x.shape[1]
        factors = [nn.take(v, nn.positions([channels], 0) / dims.floordiv(channels, groups)) for v in factors]
    return nn.group_norm(x, *factors, groups=groups, epsilon=node["epsilon"])


@converts("LayerNormalization")
def layer_normalization(node: Node) -> Sequence[Value]:
    x, axis, epsilon = node.x, node["axis"], node["epsilon"]
    result = nn.layer_norm(x, node.input(1), node.optional(2), axis=axis, epsilon=epsilon)
    if node.output_count == 1:
        return [result]
    wide, axes = nn.widened(x), range(normalize_axis(axis, x.rank), x.rank)
    mean, variance = (statistic(wide, axes=axes, keep_dims=True) for statistic in (nn.mean, nn.var))
    return [
        result,
        *(arith.cast(v, node.dtype("stash_type")) for v in (mean, 1 / arith.sqrt(variance + epsilon))),
    ]


@converts("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(node: Node) -> Value:
    x, scale = node.operands
    result = nn.rms_norm(nn.widened(x), axis=node.get("axis", -1), epsilon=node.get("epsilon", 1e-5))
    return arith.cast(result, scale.dtype) * scale


@converts("MeanVarianceNormalization")
def mean_variance_normalization(node: Node) -> Value:
    x, axes, epsilon = nn.widened(node.x), node["axes"] or None, node.get("epsilon", 1e-9)
    mean, variance = (statistic(x, axes=axes, keep_dims=True) for statistic in (nn.mean, nn.var))
    return arith.cast((x - mean) / (arith.sqrt(variance) + epsilon), node.x.dtype)


@converts("LpNormalization")
def lp_normalization(node: Node) -> Value:
    x, is_euclidean = nn.widened(node.x), node.choice("p", {1: False, 2: True})
    total = nn.reduce(x * x if is_euclidean else abs(x), combine="add", axes=[node["axis"]], keep_dims=True)
    norm = arith.sqrt(total) if is_euclidean else total
    return arith.cast(arith.where(arith.equal(norm, 0), 0, x / norm), node.x.dtype)


@converts("LRN")
def lrn(node: Node) -> Value:
    size = node["size"]
    reach = {"before": (size - 1) // 2, "after": size // 2}
    return nn.local_response_norm(
        node.x, axis=1, bias=node["bias"], alpha=node["alpha"] / size, beta=node["beta"], **reach
    )

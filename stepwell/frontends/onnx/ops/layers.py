"""Matrix products, softmax and normalisation."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from stepwell.dialects import arith, nn, tensor
from stepwell.dialects.define import check, normalize_axis
from stepwell.frontends import idioms
from stepwell.frontends.onnx.node import Node, converts
from stepwell.frontends.onnx.ops.elementwise import as_real
from stepwell.ir import Value, dims
from stepwell.ir.types import is_float


@converts("MatMul")
def matmul(node: Node) -> Value:
    return arith.cast(nn.matmul(*node.operands), node.x.dtype)


def _scaled(x: Value, factor: float) -> Value:
    if factor == 1:
        return x
    if is_float(x.dtype) or factor.is_integer():
        return x * factor
    return arith.cast(as_real(x) * factor, x.dtype)


def transposed_if(is_transposed: bool, x: Value) -> Value:
    return nn.move_axis(x, -1, -2) if is_transposed and x.rank > 1 else x


@converts("Gemm")
def gemm(node: Node) -> Value:
    a, b, c = node.input(0), node.input(1), node.optional(2)
    check(a.rank >= 1 and b.rank == 2, f"it cannot multiply {a.type} by {b.type}")
    a, b = transposed_if(node.flag("transA"), a), transposed_if(node.flag("transB"), b)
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


_SOFTMAXES: dict[str, Callable[..., Value]] = {
    "Hardmax": _hardmax,
    "LogSoftmax": nn.log_softmax,
    "Softmax": nn.softmax,
}


@converts(*_SOFTMAXES)
def softmax(node: Node) -> Value:
    function = _SOFTMAXES[node.kind]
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
    x, *factors = node.operands
    groups = node["num_groups"]
    if node.opset < 21:
        # Earlier opsets scale and shift each group, not each channel.
        group_of = nn.positions([x.shape[1]], 0) / dims.floordiv(x.shape[1], groups)
        message = "there are {} factors for {} groups; only from opset 21 on has each channel its own"
        factors = [nn.take(tensor.conform(v, [groups], message), group_of) for v in factors]
    return nn.group_norm(x, *factors, groups=groups, epsilon=node["epsilon"])


def norm_statistics(x: Value, axis: int, epsilon: float, *, is_centred: bool = True) -> tuple[Value, Value]:
    """What a norm over the axes from `axis` on takes away, and what it then multiplies by."""
    wide, axes = nn.widened(x), range(normalize_axis(axis, x.rank), x.rank)
    if is_centred:
        mean, spread = (statistic(wide, axes=axes, keep_dims=True) for statistic in (nn.mean, nn.var))
    else:
        spread = nn.mean(wide * wide, axes=axes, keep_dims=True)
        mean = nn.zeros_like(spread)
    return mean, 1 / arith.sqrt(spread + epsilon)


@converts("LayerNormalization")
def layer_normalization(node: Node) -> Sequence[Value]:
    x, axis, epsilon = node.x, node["axis"], node["epsilon"]
    result = nn.layer_norm(x, node.input(1), node.optional(2), axis=axis, epsilon=epsilon)
    if node.output_count == 1:
        return [result]
    return [result, *(arith.cast(v, node.dtype("stash_type")) for v in norm_statistics(x, axis, epsilon))]


@converts("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(node: Node) -> Sequence[Value]:
    x, scale = node.operands
    axis, epsilon = node.get("axis", -1), node.get("epsilon", 1e-5)
    result = arith.cast(nn.rms_norm(nn.widened(x), axis=axis, epsilon=epsilon), scale.dtype) * scale
    return [result, norm_statistics(x, axis, epsilon, is_centred=False)[1]] if node.is_wanted(1) else [result]


@converts("MeanVarianceNormalization")
def mean_variance_normalization(node: Node) -> Value:
    x, axes, epsilon = nn.widened(node.x), node["axes"] or None, node.get("epsilon", 1e-9)
    if node.opset < 9 and node.flag("across_channels"):
        axes = None
    mean, variance = (statistic(x, axes=axes, keep_dims=True) for statistic in (nn.mean, nn.var))
    if node.opset < 9 and not node.get("normalize_variance", 1):
        return arith.cast(x - mean, node.x.dtype)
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

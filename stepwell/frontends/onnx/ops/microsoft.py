"""The float ops of the domain `com.microsoft`. Most are fused ones, written by ONNX Runtime's optimiser."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from stepwell.dialects import arith, nn
from stepwell.dialects.define import check
from stepwell.frontends.onnx.node import Node, converts
from stepwell.frontends.onnx.ops.layers import norm_statistics, transposed_if
from stepwell.ir import Value
from stepwell.ir.types import F32, I32

_ACTIVATIONS: dict[str | None, Callable[..., Value]] = {
    None: lambda x: x,
    "Clip": lambda x, low, high: arith.minimum(arith.maximum(x, low), high),
    "Elu": lambda x, alpha=1.0: nn.elu(x, alpha=alpha),
    "HardSigmoid": lambda x, slope=0.2, offset=0.5: nn.hard_sigmoid(x, slope=slope, offset=offset),
    "HardSwish": nn.hard_swish,
    "LeakyRelu": lambda x, slope=0.01: nn.leaky_relu(x, slope=slope),
    "Relu": nn.relu,
    "Sigmoid": nn.sigmoid,
    "Softplus": nn.softplus,
    "Softsign": nn.softsign,
    "Tanh": arith.tanh,
}


def plus(x: Value, other: Value | None) -> Value:
    return x if other is None else x + other


@converts("com.microsoft.FusedConv")
def fused_conv(node: Node) -> Value:
    (result,) = node.as_standard("Conv", node.inputs[:3])
    activate: Callable[..., Value] = node.choice("activation", _ACTIVATIONS)
    return activate(plus(result, node.optional(3)), *node.get("activation_params", ()))


@converts("com.microsoft.FusedGemm")
def fused_gemm(node: Node) -> Value:
    (result,) = node.as_standard("Gemm", node.inputs)
    activate: Callable[..., Value] = node.choice("activation", _ACTIVATIONS)
    names = [name for name in ("activation_alpha", "activation_beta") if name in node.attributes]
    check(names != ["activation_beta"], "its activation has a beta but no alpha")
    return activate(result, *(node[name] for name in names))


@converts("com.microsoft.FusedMatMul")
def fused_matmul(node: Node) -> Value:
    def operand(x: Value, side: str) -> Value:
        x = nn.move_axis(x, 0, -2) if node.flag(f"transBatch{side}") else x
        return transposed_if(node.flag(f"trans{side}"), x)

    product = nn.matmul(operand(node.x, "A"), operand(node.input(1), "B"))
    alpha = node.get("alpha", 1)
    return product if alpha == 1 else product * alpha


@converts("com.microsoft.Inverse")
def inverse(node: Node) -> Value:
    return nn.matrix_inverse(node.x)


@converts("com.microsoft.Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu")
def gelu(node: Node) -> Value:
    return nn.gelu(plus(node.x, node.optional(1)), approximate=node.kind == "FastGelu")


@converts("com.microsoft.QuickGelu")
def quick_gelu(node: Node) -> Value:
    x, alpha = node.x, node.get("alpha", 1.702)
    return nn.silu(x) if alpha == 1 else x * nn.sigmoid(x * alpha)


@converts("com.microsoft.SkipLayerNormalization", "com.microsoft.SkipSimplifiedLayerNormalization")
def skip_layer_normalization(node: Node) -> Sequence[Value | None]:
    """The other results are the mean, the inverse of the deviation, and the sum before it is normalised."""
    is_rms = "Simplified" in node.kind
    scale, epsilon = node.input(2), node.get("epsilon", 1e-12)
    total = plus(node.x + node.input(1), node.optional(3 if is_rms else 4))
    if is_rms:
        result = nn.rms_norm(total, epsilon=epsilon) * scale
    else:
        result = nn.layer_norm(total, scale, node.optional(3), epsilon=epsilon)
    if not node.is_wanted(1) and not node.is_wanted(2):
        return [result, None, None, total]
    statistics = norm_statistics(total, -1, epsilon, is_centred=not is_rms)
    return [result, *(arith.cast(statistic, F32) for statistic in statistics), total]


@converts("com.microsoft.EmbedLayerNormalization")
def embed_layer_normalization(node: Node) -> Sequence[Value]:
    """The results after the first are the length of each sample's mask, and the sum before its norm."""
    tokens, segments, mask, places = node.x, node.optional(1), node.optional(7), node.optional(8)
    places = nn.positions(tokens.shape, 1) if places is None else places
    total = nn.take(node.input(2), tokens, wrap=False) + nn.take(node.input(3), places, wrap=False)
    if segments is not None:
        total = total + nn.take(node.input(4), segments, wrap=False)
    counted = nn.zeros_like(tokens) if mask is None else arith.equal(mask, 1)
    lengths = nn.reduce(arith.cast(counted, I32), combine="add", axes=[1])
    result = nn.layer_norm(total, node.input(5), node.input(6), epsilon=node.get("epsilon", 1e-12))
    return [result, lengths, total]

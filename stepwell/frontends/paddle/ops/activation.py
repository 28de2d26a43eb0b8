"""Activation functions."""

from __future__ import annotations

import math

from stepwell.dialects import arith, nn
from stepwell.dialects.arith import maximum, minimum, where
from stepwell.dialects.define import normalize_axis, replaced
from stepwell.frontends.paddle.op import PaddleOp, converts
from stepwell.ir import Value

converts("relu")(lambda op: nn.relu(op.x))
converts("sigmoid")(lambda op: nn.sigmoid(op.x))
converts("silu")(lambda op: nn.silu(op.x))
converts("softsign")(lambda op: nn.softsign(op.x))
converts("softplus")(lambda op: softplus(op))
converts("logsigmoid")(lambda op: -nn.softplus(-op.x))
converts("tanh_shrink")(lambda op: op.x - arith.tanh(op.x))
converts("gelu")(lambda op: nn.gelu(op.x, approximate=op.flag("approximate")))
converts("elu")(lambda op: nn.elu(op.x, alpha=op.number("alpha", default=1)))
converts("mish")(lambda op: nn.mish(op.x, threshold=op.number("lambda", "threshold", default=20)))
converts("rrelu")(lambda op: nn.leaky_relu(op.x, slope=(op.number("lower") + op.number("upper")) / 2))
converts("selu")(lambda op: nn.selu(op.x, alpha=op.number("alpha"), scale=op.number("scale")))
converts("stanh")(lambda op: arith.tanh(op.x * op.number("scale_a")) * op.number("scale_b"))


def _clipped(x: Value, low: float, high: float) -> Value:
    return nn.clip(x, arith.scalar(low, x.dtype), arith.scalar(high, x.dtype))


@converts("leaky_relu")
def leaky_relu(op: PaddleOp) -> Value:
    return nn.leaky_relu(op.x, slope=op.number("negative_slope", "alpha", default=0.02))


@converts("relu6")
def relu6(op: PaddleOp) -> Value:
    return _clipped(op.x, 0, op.number("threshold", default=6))


@converts("hardtanh", "brelu")
def hardtanh(op: PaddleOp) -> Value:
    return _clipped(op.x, op.number("t_min", default=0), op.number("t_max", default=24))


@converts("swish")
def swish(op: PaddleOp) -> Value:
    beta = op.number("beta", default=1)
    return nn.silu(op.x) if beta == 1 else op.x * nn.sigmoid(op.x * beta)


@converts("hardsigmoid", "hard_sigmoid")
def hardsigmoid(op: PaddleOp) -> Value:
    slope, offset = op.number("slope", default=0.2), op.number("offset", default=0.5)
    return nn.hard_sigmoid(op.x, slope=slope, offset=offset)


@converts("hardswish", "hard_swish")
def hardswish(op: PaddleOp) -> Value:
    limit, scale = op.number("threshold", default=6), op.number("scale", default=6)
    offset = op.number("offset", default=3)
    if (limit, scale, offset) == (6, 6, 3):
        return nn.hard_swish(op.x)
    return op.x * _clipped(op.x + offset, 0, limit) / scale


@converts("softshrink")
def softshrink(op: PaddleOp) -> Value:
    return nn.softshrink(op.x, threshold=op.number("threshold", "lambda", default=0.5))


@converts("hardshrink", "hard_shrink")
def hardshrink(op: PaddleOp) -> Value:
    size, threshold = abs(op.x), op.number("threshold", default=0.5)
    return where(size <= threshold if op.is_legacy else size < threshold, 0, op.x)


@converts("thresholded_relu")
def thresholded_relu(op: PaddleOp) -> Value:
    threshold, otherwise = op.number("threshold", default=1), op.number("value", default=0)
    return where(nn.is_nan(op.x), op.x, nn.thresholded_relu(op.x, threshold=threshold, otherwise=otherwise))


@converts("celu")
def celu(op: PaddleOp) -> Value:
    return nn.celu(op.x, alpha=op.number("alpha", default=1))


def softplus(op: PaddleOp) -> Value:
    beta = op.number("beta", default=1)
    scaled = op.x * beta
    return where(scaled > op.number("threshold", default=20), op.x, nn.softplus(scaled) / beta)


@converts("logit")
def logit(op: PaddleOp) -> Value:
    margin = op.number("eps", default=1e-6)
    p = maximum(minimum(op.x, 1 - margin), margin)
    odds = arith.log(p / (1 - p))
    return odds if margin else where((op.x < 0) | (op.x > 1), math.nan, odds)


@converts("prelu")
def prelu(op: PaddleOp) -> Value:
    x, slope = op.x, op.input(1, "Alpha")
    match op.choice("mode", {mode: mode for mode in ("all", "channel", "element")}, "all"):
        case "all":
            return nn.prelu(x, nn.reshape(slope, shape=()))
        case "channel":
            return nn.prelu(x, nn.along_axis(slope, x, -1 if op.channels_last else 1))
    return nn.prelu(x, nn.reshape(slope, shape=x.shape[1:]))


@converts("maxout")
def maxout(op: PaddleOp) -> Value:
    axis = normalize_axis(op.integer("axis", default=1), op.x.rank)
    grouped = nn.reshape(op.x, shape=replaced(op.x.shape, axis, -1, op.integer("groups")))
    return nn.reduce(grouped, combine="max", axes=[axis + 1])


@converts("swiglu")
def swiglu(op: PaddleOp) -> Value:
    gate, other = op.x, op.optional(1)
    if other is None:
        gate, other = nn.split(gate, axis=-1, sizes=[gate.shape[-1] // 2] * 2)
    return nn.silu(gate) * other


@converts("dropout")
def dropout(op: PaddleOp) -> Value:
    if op.text("mode", "dropout_implementation", default="downgrade_in_infer") == "upscale_in_train":
        return op.x
    return op.x * (1 - op.scalar(op.x.dtype, 2, "p", "dropout_prob", default=0.5))

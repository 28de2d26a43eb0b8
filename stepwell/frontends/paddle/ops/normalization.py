"""Softmax and the normalisation layers."""

from __future__ import annotations

from stepwell.dialects import arith, nn
from stepwell.dialects.define import check, normalize_axis
from stepwell.frontends import idioms
from stepwell.frontends.paddle.op import PaddleOp, converts
from stepwell.ir import Value


def _epsilon(op: PaddleOp) -> float:
    return op.number("epsilon", default=1e-5)


@converts("softmax", "log_softmax")
def softmax(op: PaddleOp) -> Value:
    function = nn.softmax if op.kind == "softmax" else nn.log_softmax
    if op.x.rank == 0:
        return nn.reshape(function(nn.reshape(op.x, shape=[1])), shape=())
    return function(op.x, axis=op.integer("axis", default=-1))


@converts("batch_norm", "sync_batch_norm")
def batch_norm(op: PaddleOp) -> Value:
    x, mean, variance = op.x, op.input(1, "Mean"), op.input(2, "Variance")
    axis = x.rank - 1 if op.channels_last else 1
    # A layer made with `use_global_stats=False` takes the batch's own statistics, even at inference.
    is_training = not op.is_legacy and not op.flag("is_test", default=True)
    if (op.flag("trainable_statistics") or is_training) and not op.flag("use_global_stats"):
        others = [other for other in range(x.rank) if other != axis]
        mean, variance = nn.mean(x, axes=others), nn.var(x, axes=others)
    scale, bias = op.optional(3, "Scale"), op.optional(4, "Bias")
    result = nn.batch_norm(x, mean, variance, scale, bias, axis=axis, epsilon=_epsilon(op))
    return nn.relu(result) if op.flag("fuse_with_relu") else result


@converts("layer_norm")
def layer_norm(op: PaddleOp) -> Value:
    x = op.x
    axis = normalize_axis(op.integer("begin_norm_axis", default=1), x.rank)

    def unflattened(vector: Value | None) -> Value | None:
        if vector is None or vector.shape == x.shape[axis:]:
            return vector
        return nn.reshape(vector, shape=x.shape[axis:])

    scale, bias = unflattened(op.optional(1, "Scale")), unflattened(op.optional(2, "Bias"))
    return nn.layer_norm(x, scale, bias, axis=axis, epsilon=_epsilon(op))


@converts("group_norm", "instance_norm")
def group_norm(op: PaddleOp) -> Value:
    x, scale, bias = op.x, op.optional(1, "Scale"), op.optional(2, "Bias")
    groups = op.integer("groups") if op.kind == "group_norm" else x.shape[1]
    return nn.group_norm(x, scale, bias, groups=groups, epsilon=_epsilon(op), channels_last=op.channels_last)


@converts("spectral_norm")
def spectral_norm(op: PaddleOp) -> Value:
    """Weights over their largest singular value, which power iteration estimates from stored vectors."""
    weights, left, right = op.input(0, "Weight"), op.input(1, "U"), op.input(2, "V")
    matrix = idioms.as_matrix(nn.move_axis(weights, op.integer("dim", default=0), 0), 1)
    steps = op.integer("power_iters", default=1)
    check(steps <= 1000, f"{steps} steps of power iteration are too many")

    def unit(vector: Value) -> Value:
        return vector / (nn.p_norm(vector) + op.number("eps", default=1e-12))

    for _ in range(steps):
        right = unit(nn.matmul(left, matrix))
        left = unit(nn.matmul(matrix, right))
    return weights / nn.matmul(left, nn.matmul(matrix, right))


@converts("norm")
def norm(op: PaddleOp) -> Value:
    squares = nn.reduce(op.x * op.x, combine="add", axes=[op.integer("axis")], keep_dims=True)
    return op.x / arith.sqrt(squares + op.number("epsilon", default=1e-10))


@converts("affine_channel")
def affine_channel(op: PaddleOp) -> Value:
    axis = 1 if op.text("data_layout", default="AnyLayout") == "NCHW" else -1
    scale, bias = (nn.along_axis(v, op.x, axis) for v in (op.input(1, "Scale"), op.input(2, "Bias")))
    return op.x * scale + bias


@converts("lrn")
def lrn(op: PaddleOp) -> Value:
    size = op.integer("n", default=5)
    return nn.local_response_norm(
        op.x,
        axis=-1 if op.channels_last else 1,
        before=(size - 1) // 2,
        after=size // 2,
        bias=op.number("k", default=2),
        alpha=op.number("alpha", default=1e-4),
        beta=op.number("beta", default=0.75),
    )

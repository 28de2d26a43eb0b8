"""Softmax and the normalisation layers."""

from __future__ import annotations

from stepwell.dialects import arith, nn
from stepwell.dialects.define import normalize_axis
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
    statistics = op.input(1, "Mean"), op.input(2, "Variance")
    scale, bias = op.optional(3, "Scale"), op.optional(4, "Bias")
    return nn.batch_norm(
        op.x, *statistics, scale, bias, axis=-1 if op.channels_last else 1, epsilon=_epsilon(op)
    )


@converts("layer_norm")
def layer_norm(op: PaddleOp) -> Value:
    x = op.x
    axis = normalize_axis(op.integer("begin_norm_axis", default=1), x.rank)
    scale, bias = (
        vector
        if vector is None or vector.shape == x.shape[axis:]
        else nn.reshape(vector, shape=x.shape[axis:])
        for vector in (op.optional(1, "Scale"), op.optional(2, "Bias"))
    )
    return nn.layer_norm(x, scale, bias, axis=axis, epsilon=_epsilon(op))


@converts("group_norm", "instance_norm")
def group_norm(op: PaddleOp) -> Value:
    groups = op.integer("groups") if op.kind == "group_norm" else op.x.shape[1]
    scale, bias = op.optional(1, "Scale"), op.optional(2, "Bias")
    return nn.group_norm(
        op.x, scale, bias, groups=groups, epsilon=_epsilon(op), channels_last=op.channels_last
    )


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

"""The ops that Paddle's predictor writes when it saves a model that it has optimised."""

from __future__ import annotations

import functools
from collections.abc import Callable

from stepwell.dialects import arith, nn
from stepwell.frontends import idioms
from stepwell.frontends.paddle.op import PaddleOp, converts
from stepwell.frontends.paddle.ops.activation import softplus
from stepwell.frontends.paddle.ops.convolution import conv
from stepwell.frontends.paddle.ops.elementwise import paired
from stepwell.frontends.paddle.ops.linear import scaled, transposed
from stepwell.frontends.paddle.program import Key
from stepwell.ir import Value

_WEIGHT_PADDING = 4
"""The rows and the columns that `fc` may have added to its weights."""

_ACTIVATIONS: dict[str, Callable[[Value, float, float], Value]] = {
    **dict.fromkeys(("", "identity", "none"), lambda x, alpha, beta: x),
    **dict.fromkeys(("gelu", "gelu_erf"), lambda x, alpha, beta: nn.gelu(x)),
    "abs": lambda x, alpha, beta: abs(x),
    "clip": lambda x, alpha, beta: arith.minimum(arith.maximum(x, alpha), beta),
    "gelu_tanh": lambda x, alpha, beta: nn.gelu(x, approximate=True),
    "hard_sigmoid": lambda x, alpha, beta: nn.hard_sigmoid(x, slope=alpha, offset=beta),
    "hard_swish": lambda x, alpha, beta: x * nn.hard_sigmoid(x, slope=alpha or 1 / 6, offset=beta or 0.5),
    "leaky_relu": lambda x, alpha, beta: nn.leaky_relu(x, slope=alpha),
    "mish": lambda x, alpha, beta: nn.mish(x),
    "relu": lambda x, alpha, beta: nn.leaky_relu(x, slope=alpha) if alpha else nn.relu(x),
    "relu6": lambda x, alpha, beta: arith.minimum(nn.relu(x), 6),
    "sigmoid": lambda x, alpha, beta: nn.sigmoid(x),
    "sqrt": lambda x, alpha, beta: arith.sqrt(x),
    "swish": lambda x, alpha, beta: x * nn.sigmoid(scaled(x, alpha or 1)),
    "tanh": lambda x, alpha, beta: arith.tanh(x),
}


def _activated(op: PaddleOp, x: Value, key: str, default: str = "") -> Value:
    activate: Callable[[Value, float, float], Value] = op.choice(key, _ACTIVATIONS, default)
    return activate(x, op.number("fuse_alpha", default=0), op.number("fuse_beta", default=0))


def _finished(op: PaddleOp, x: Value) -> Value:
    """The activation and the scale that oneDNN's ops apply last."""
    return scaled(_activated(op, x, "fuse_activation"), op.number("fused_output_scale", default=1))


def _plus(x: Value, other: Value | None) -> Value:
    return x if other is None else x + other


def _reshaped(op: PaddleOp, x: Value, *keys: str) -> Value:
    """x in the shape that an attribute may give, in which 0 keeps an axis."""
    shape = op.integers(*keys, default=())
    return nn.reshape(x, shape=[size or x.shape[k] for k, size in enumerate(shape)]) if shape else x


def _permuted(op: PaddleOp, x: Value, *keys: str) -> Value:
    order = op.integers(*keys, default=())
    return nn.transpose(x, order=order) if order else x


def _unsqueezed(op: PaddleOp, x: Value) -> Value:
    for axis in op.integers("fused_unsqueeze2_axes", default=()):
        x = nn.unsqueeze(x, axes=[axis])
    return x


def _dense(x: Value, weights: Value, bias: Value | None, rank: int) -> Value:
    """The axes of x after the first `rank` count as one."""
    rows = x if x.rank == rank + 1 else nn.reshape(x, shape=[*x.shape[:rank], weights.shape[0]])
    return _plus(nn.matmul(rows, weights), None if bias is None else idioms.flattened(bias))


def _normalized(op: PaddleOp, x: Value, scale: tuple[Key, ...], bias: tuple[Key, ...], axis: int) -> Value:
    factors = [
        v if v is None else nn.reshape(v, shape=x.shape[axis:])
        for v in (op.optional(*scale), op.optional(*bias))
    ]
    return nn.layer_norm(x, *factors, axis=axis, epsilon=op.number("epsilon", default=1e-5))


@converts("fc")
def fc(op: PaddleOp) -> Value:
    weights = op.input(1, "W")
    if op.flag("padding_weights"):
        weights = idioms.box(weights, [0, 0], [size - _WEIGHT_PADDING for size in weights.shape])
    result = _dense(op.x, weights, op.optional(2, "Bias"), op.integer("in_num_col_dims", default=1))
    result = _activated(op, _plus(result, op.optional("ResidualData")), "activation_type")
    return _reshaped(op, _finished(op, result), "fused_reshape2_shape")


@converts("fusion_repeated_fc_relu", results=("Out",))
def repeated_fc(op: PaddleOp) -> list[Value | None]:
    x = op.x
    for weights, bias in zip(op.inputs(1, "W"), op.inputs(2, "Bias"), strict=True):
        x = nn.relu(_dense(x, weights, bias, 1))
    # PIR lists the hidden layers' results first.
    return [*[None] * (len(op.results) - 1), x]


@converts("fusion_squared_mat_sub", results=("SquaredX", "SquaredY", "SquaredXY", "Out"))
def squared_mat_sub(op: PaddleOp) -> list[Value]:
    squares = [x * x for x in (op.x, op.y, nn.matmul(op.x, op.y))]
    return [*squares, (squares[2] - nn.matmul(squares[0], squares[1])) * op.number("scalar", default=1)]


@converts("fused_conv2d", "fused_conv3d", "fused_conv2d_add_act", "conv2d_fusion")
def fused_conv(op: PaddleOp) -> Value:
    result, residual = conv(op, op.optional(2, "Bias")), op.optional(3, "ResidualData")
    if op.kind in ("fused_conv2d", "fused_conv3d"):
        return _finished(op, _plus(result, residual if op.flag("fuse_residual_connection") else None))
    return _activated(op, _plus(result, residual), "activation", default="relu")


@converts("fused_matmul")
def fused_matmul(op: PaddleOp) -> Value:
    def operand(x: Value, side: str) -> Value:
        x = _reshaped(op, x, f"fused_reshape_{side}", f"fused_reshape_{side.upper()}")
        x = _permuted(op, x, f"fused_transpose_{side}", f"fused_transpose_{side.upper()}")
        return transposed(x, op.flag(f"trans_{side}", f"transpose_{side.upper()}"))

    product = nn.matmul(operand(op.x, "x"), operand(op.y, "y"))
    result = scaled(product, op.number("matmul_alpha", "alpha", default=1))
    result = _finished(op, _plus(result, op.optional(2, "ResidualData")))
    result = _permuted(op, result, "fused_transpose_out", "fused_transpose_Out")
    return _reshaped(op, result, "fused_reshape_out", "fused_reshape_Out")


_ELEMENTWISE: dict[str, arith.Binary] = {
    "add": arith.add,
    "sub": arith.sub,
    "mul": arith.mul,
    "div": arith.div,
}


@converts(*(f"fused_elementwise_{name}" for name in _ELEMENTWISE))
def fused_elementwise(op: PaddleOp) -> Value:
    return _unsqueezed(op, _finished(op, _ELEMENTWISE[op.kind[-3:]](*paired(op))))


converts("fused_softplus")(lambda op: _finished(op, softplus(op)))


@converts("fused_transpose")
def fused_transpose(op: PaddleOp) -> Value:
    dropped = op.integers("fused_squeeze2_axes", default=())
    x = _permuted(op, nn.squeeze(op.x, axes=dropped) if dropped else op.x, "axis")
    return _reshaped(op, _unsqueezed(op, x), "fused_reshape2_shape")


@converts("fusion_transpose_flatten_concat")
def transpose_flatten_concat(op: PaddleOp) -> Value:
    parts = [
        idioms.as_matrix(_permuted(op, x, "trans_axis"), op.integer("flatten_axis"))
        for x in op.inputs(0, "X")
    ]
    return nn.concat(*parts, axis=op.integer("concat_axis"))


@converts("skip_layernorm")
def skip_layer_norm(op: PaddleOp) -> Value:
    return _normalized(op, op.x + op.y, (2, "Scale"), (3, "Bias"), op.integer("begin_norm_axis", default=-1))


@converts("fused_fc_elementwise_layernorm")
def fc_add_layer_norm(op: PaddleOp) -> Value:
    x = _dense(op.x, op.input(1, "W"), op.optional(3, "Bias0"), op.integer("x_num_col_dims", default=1))
    x = _activated(op, x, "activation_type") + op.input(2, "Y")
    return _normalized(op, x, (4, "Scale"), (5, "Bias1"), op.integer("begin_norm_axis", default=1))


@converts("fused_embedding_eltwise_layernorm")
def embed_layer_norm(op: PaddleOp) -> Value:
    pairs = zip(op.inputs(0, "Ids"), op.inputs(1, "Embs"), strict=True)
    rows = [nn.take(table, nn.reshape(ids, shape=ids.shape[:2]), wrap=False) for ids, table in pairs]
    return _normalized(op, functools.reduce(arith.add, rows), (3, "Scale"), (2, "Bias"), -1)


def _attended(op: PaddleOp, parts: Value, bias: Value | None = None) -> Value:
    """From queries, keys and values [batch, steps, 3, heads, depth] to [batch, steps, heads, depth]."""
    query, key, value = nn.unstack(nn.transpose(parts, order=[2, 0, 3, 1, 4]), axis=0, count=3)
    return nn.move_axis(nn.attention(query, key, value, bias, scale=op.number("alpha", default=1)), 1, 2)


converts("self_dp_attention")(lambda op: _attended(op, op.x))


@converts("multihead_matmul")
def multi_head_attention(op: PaddleOp) -> Value:
    """The weights are [inputs, 3, width], for queries, keys and values."""
    projected = _dense(op.x, idioms.as_matrix(op.input(1, "W"), 1), op.input(2, "Bias"), 2)
    batch, steps, width = projected.shape
    heads = op.integer("head_number", default=1)
    parts = nn.reshape(projected, shape=[batch, steps, 3, heads, width // (3 * heads)])
    return nn.reshape(_attended(op, parts, op.optional(3, "BiasQK")), shape=[batch, steps, width // 3])

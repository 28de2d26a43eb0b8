"""Activation functions, softmax and dropout."""

from __future__ import annotations

from stepwell.dialects import arith, nn, tensor
from stepwell.dialects.arith import where
from stepwell.dialects.define import check
from stepwell.errors import UnsupportedError
from stepwell.frontends.torch.node import Node, at_least_vector, converts, views
from stepwell.frontends.torch.scalars import Scalar
from stepwell.ir import DType, Value

converts("relu")(lambda x: nn.relu(x))
converts("relu6")(lambda x: arith.minimum(nn.relu(x), 6))
converts("sigmoid")(lambda node, x: nn.sigmoid(node.operand(x)))
converts("silu")(lambda x: nn.silu(x))
converts("mish")(lambda x: nn.mish(x))
converts("selu")(lambda node, x: nn.selu(node.operand(x)))
converts("hardswish")(lambda node, x: nn.hard_swish(node.operand(x)))
converts("hardsigmoid")(lambda node, x: nn.hard_sigmoid(node.operand(x), slope=1 / 6))
converts("log_sigmoid")(lambda x: -nn.softplus(-x))


@converts("gelu")
def gelu(x: Value, approximate: str = "none") -> Value:
    check(approximate in ("none", "tanh"), "its approximation is neither none nor tanh")
    return nn.gelu(x, approximate=approximate == "tanh")


@converts("leaky_relu")
def leaky_relu(node: Node, x: Value, negative_slope: Scalar = 0.01) -> Value:
    return nn.prelu(node.operand(x), node.operand(negative_slope))


@converts("prelu")
def prelu(node: Node, x: Value, weight: Value) -> Value:
    slope = nn.reshape(weight, shape=()) if weight.size == 1 else nn.along_axis(weight, x, 1)
    return nn.prelu(node.operand(x), node.operand(slope))


@converts("elu")
def elu(node: Node, x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    x = node.operand(x)
    return where(x > 0, x, arith.expm1(x * input_scale) * alpha) * scale


@converts("celu")
def celu(x: Value, alpha: float = 1.0) -> Value:
    return nn.celu(x, alpha=alpha)


@converts("hardtanh")
def hardtanh(node: Node, x: Value, min_val: Scalar = -1, max_val: Scalar = 1) -> Value:
    return nn.clip(*map(node.operand, (x, min_val, max_val)))


@converts("softplus")
def softplus(node: Node, x: Value, beta: float = 1, threshold: float = 20) -> Value:
    x = node.operand(x)
    return where(x * beta > threshold, x, nn.softplus(x * beta) / beta)


@converts("softshrink")
def softshrink(x: Value, lambd: float = 0.5) -> Value:
    return nn.softshrink(x, threshold=lambd)


@converts("glu")
def glu(x: Value, dim: int = -1) -> Value:
    value, gate = nn.split(x, axis=dim, sizes=[x.shape[dim] // 2] * 2)
    return value * nn.sigmoid(gate)


@converts("softmax", "_softmax", "special_softmax")
def softmax(node: Node, x: Value, dim: int, dtype: DType | None = None, half_to_float: bool = False) -> Value:
    return tensor.reshape(nn.softmax(at_least_vector(arith.cast(x, node.dtype)), axis=dim), shape=x.shape)


@converts("log_softmax", "_log_softmax", "special_log_softmax")
def log_softmax(
    node: Node, x: Value, dim: int, dtype: DType | None = None, half_to_float: bool = False
) -> Value:
    return tensor.reshape(nn.log_softmax(at_least_vector(arith.cast(x, node.dtype)), axis=dim), shape=x.shape)


def refuse_dropout(share: Scalar, is_training: bool = True) -> None:
    if is_training and share != 0:
        raise UnsupportedError("it drops values at random, as in training; call the model's eval() first")


@views("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout", is_reshape=True)
def dropout(x: Value, p: Scalar, train: bool) -> Value:
    refuse_dropout(p, train)
    return x


@converts("native_dropout")
def native_dropout(x: Value, p: Scalar, train: bool | None) -> list[Value]:
    refuse_dropout(p, train is not False)
    return [x, nn.full_like(x, 1)]

"""Random numbers. They are a function of how many draws the model has made, and not of PyTorch's seed."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from stepwell.dialects import arith, nn, tensor
from stepwell.frontends.torch.node import Node, converts
from stepwell.frontends.torch.scalars import Scalar, as_tensor
from stepwell.ir import Dim, DType, Value
from stepwell.ir.types import F32, F64, I64


def _distribution(name: str, draw: Callable[..., Value]) -> None:
    @converts(name)
    def sized(node: Node, size: Sequence[Dim], dtype: DType | None = None) -> Value:
        return draw(node.random_key(), shape=size, dtype=node.dtype)

    converts(f"{name}_like")(lambda node, x, dtype=None: sized(node, x.shape))


_distribution("rand", nn.random_uniform)
_distribution("randn", nn.random_normal)


def _uniform(node: Node, shape: Sequence[Dim], dtype: DType = F64) -> Value:
    return nn.random_uniform(node.random_key(), shape=shape, dtype=dtype)


@converts("uniform")
def uniform(node: Node, x: Value, from_: float = 0, to: float = 1) -> Value:
    return _uniform(node, x.shape, x.dtype) * (to - from_) + from_


@converts("normal", "normal_functional")
def normal(
    node: Node,
    x: Value | None = None,
    mean: Scalar = 0,
    std: Scalar = 1,
    size: Sequence[Dim] = (),
    dtype: DType | None = None,
) -> Value:
    mean, std = node.operand(mean), node.operand(std)
    shape = tensor.broadcast_shapes(size if x is None else x.shape, mean.shape, std.shape)
    return nn.random_normal(node.random_key(), shape=shape, dtype=mean.dtype) * std + mean


@converts("bernoulli")
def bernoulli(node: Node, x: Value, p: Scalar | None = None) -> Value:
    chance = x if p is None and not node.call.is_in_place else 0.5 if p is None else p
    return _uniform(node, x.shape, F32) < as_tensor(chance, F32)


@converts("randint")
def randint(node: Node, high: Dim, size: Sequence[Dim], low: Dim = 0, dtype: DType | None = None) -> Value:
    return arith.cast(_uniform(node, size) * (high - low), I64) + low


@converts("randperm")
def randperm(node: Node, n: Dim, dtype: DType | None = None) -> Value:
    return tensor.argsort(_uniform(node, [n]))

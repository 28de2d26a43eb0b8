"""Random numbers. They are a function of the seed and of how often the model has run."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Sequence

from stepwell.dialects import arith, flow, nn
from stepwell.frontends.onnx.node import Node, converts
from stepwell.ir import DType, Shape, Value
from stepwell.ir.types import BOOL, F32, U64


def _key(node: Node) -> Value:
    """A key for this draw. Without a seed, the node's name and its first output's take the place of one."""
    seed = node.get("seed")
    label = f"{node.name} {node.proto.output[0]}".encode() if seed is None else struct.pack("<d", seed)
    key = arith.scalar(zlib.crc32(label), U64)
    for counter in (node.scope.model.count_calls(), *node.scope.iterations):
        key = nn.random_key(key, counter)
    return key


def _shape_and_dtype(node: Node) -> tuple[Shape, DType]:
    if node.kind.endswith("Like"):
        return node.x.shape, node.dtype("dtype", node.x.dtype)
    return tuple(node["shape"]), node.dtype("dtype")


@converts("RandomUniform", "RandomUniformLike")
def random_uniform(node: Node) -> Value:
    shape, dtype = _shape_and_dtype(node)
    low, high = float(node["low"]), float(node["high"])
    return nn.random_uniform(_key(node), shape=shape, dtype=dtype) * (high - low) + low


@converts("RandomNormal", "RandomNormalLike")
def random_normal(node: Node) -> Value:
    shape, dtype = _shape_and_dtype(node)
    return nn.random_normal(_key(node), shape=shape, dtype=dtype) * float(node["scale"]) + float(node["mean"])


@converts("Bernoulli")
def bernoulli(node: Node) -> Value:
    chances = nn.widened(node.x)
    draws = nn.random_uniform(_key(node), shape=chances.shape, dtype=chances.dtype)
    return arith.cast(draws < chances, node.dtype("dtype", node.x.dtype))


@converts("Multinomial")
def multinomial(node: Node) -> Value:
    return arith.cast(nn.random_choice(_key(node), node.x, count=node["sample_size"]), node.dtype("dtype"))


@converts("Dropout")
def dropout(node: Node) -> Sequence[Value]:
    x, ratio, is_training = node.x, node.optional_scalar(1), node.optional_scalar(2)

    def keep_all() -> Sequence[Value]:
        return [x, nn.full(arith.scalar(1, BOOL if node.opset >= 10 else x.dtype), shape=x.shape)]

    def drop_some() -> Sequence[Value]:
        share = arith.scalar(0.5, F32) if ratio is None else arith.cast(ratio, F32)
        is_kept = nn.random_uniform(_key(node), shape=x.shape, dtype=F32) >= share
        return [x * arith.cast(arith.cast(is_kept, F32) / (1 - share), x.dtype), is_kept]

    if is_training is None:
        return keep_all()
    return flow.if_(is_training, drop_some, keep_all)

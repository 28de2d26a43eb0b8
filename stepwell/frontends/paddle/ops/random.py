"""Random numbers. They are a function of the op's seed and of how many draws the model has made."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from stepwell.dialects import arith, nn
from stepwell.frontends.graph import Graph
from stepwell.frontends.paddle.op import PaddleOp, Scope, converts
from stepwell.frontends.paddle.program import Block
from stepwell.ir import Dim, Value
from stepwell.ir.types import F32, F64, I64, U64

_KINDS = ("uniform", "uniform_random", "gaussian", "gaussian_random", "randint", "bernoulli")
_DRAWS = "@draws"


@contextmanager
def counting_draws(body: Block, scope: Scope, graph: Graph) -> Iterator[None]:
    """Keep the count between calls. It is a variable that random ops assign, so that loops carry it too."""
    drawing = [node for node in body.walk() if node.kind in _KINDS]
    if not drawing:
        yield
        return
    for node in drawing:
        node.outputs[_DRAWS] = [_DRAWS]
    scope[_DRAWS] = start = graph.state(np.zeros((), U64))
    yield
    graph.update(start, _count(scope))


def _count(scope: Scope) -> Value:
    count = scope[_DRAWS]
    assert isinstance(count, Value)
    return count


def _key(op: PaddleOp) -> Value:
    count = _count(op.scope)
    op.scope[_DRAWS] = count + 1
    return nn.random_key(arith.scalar(abs(op.integer("seed", default=0)), U64), count)


def _shape(op: PaddleOp) -> list[Dim]:
    return op.sizes(0, "ShapeTensor", "ShapeTensorList", "shape")


@converts("uniform", "uniform_random")
def uniform(op: PaddleOp) -> Value:
    dtype = op.dtype("dtype", default=F32)
    low, high = op.scalar(dtype, 1, "min", default=-1), op.scalar(dtype, 2, "max", default=1)
    return nn.random_uniform(_key(op), shape=_shape(op), dtype=dtype) * (high - low) + low


@converts("gaussian", "gaussian_random")
def gaussian(op: PaddleOp) -> Value:
    draws = nn.random_normal(_key(op), shape=_shape(op), dtype=op.dtype("dtype", default=F32))
    return draws * op.number("std", default=1) + op.number("mean", default=0)


@converts("randint")
def randint(op: PaddleOp) -> Value:
    low, high = op.integer("low", default=0), op.integer("high")
    draws = nn.random_uniform(_key(op), shape=_shape(op), dtype=F64) * (high - low)
    return arith.cast(arith.cast(draws, I64) + low, op.dtype("dtype", default=I64))


@converts("bernoulli")
def bernoulli(op: PaddleOp) -> Value:
    chances = nn.widened(op.x)
    draws = nn.random_uniform(_key(op), shape=chances.shape, dtype=chances.dtype)
    return arith.cast(draws < chances, op.x.dtype)

"""Stateless random numbers. They come from Philox4x32-10 as in TensorFlow, so a seed gives the same ones."""

from __future__ import annotations

import math
from collections.abc import Sequence

from stepwell.dialects import arith, flow, nn, tensor
from stepwell.dialects.shapes import as_size
from stepwell.frontends import idioms
from stepwell.frontends.tensorflow.translation import TfOp, converts
from stepwell.ir import Dim, DType, Shape, Value, dims
from stepwell.ir.types import F32, F64, I32, I64, U32, U64, float_info

_PHILOX, _ANY_ALGORITHM = 1, 3
_SEEDING_KEY = 0x02461E29_3EC8F720


def _halves(x: Value) -> tuple[Value, Value]:
    return arith.cast(x, U32), arith.cast(x >> 32, U32)


def _joined(low: Value, high: Value) -> Value:
    return arith.cast(low, U64) | (arith.cast(high, U64) << 32)


def _philox(key: Value, low: Value, high: Value) -> Sequence[Value]:
    """Four random uint32 words for each 128-bit counter, which is given as its two uint64 halves."""
    (k0, k1), (c0, c1), (c2, c3) = map(_halves, (key, low, high))
    for _ in range(10):
        low0, high0 = _halves(arith.cast(c0, U64) * 0xD2511F53)
        low2, high2 = _halves(arith.cast(c2, U64) * 0xCD9E8D57)
        c0, c1, c2, c3 = high2 ^ c1 ^ k0, low2, high0 ^ c3 ^ k1, low0
        k0, k1 = k0 + 0x9E3779B9, k1 + 0xBB67AE85
    return c0, c1, c2, c3


@converts("StatelessRandomGetKeyCounter")
def key_and_counter(op: TfOp) -> list[Value]:
    seeds = nn.unstack(arith.cast(arith.cast(op.input(0), I64), U64), axis=0, count=2)
    words = _philox(arith.scalar(_SEEDING_KEY, U64), *seeds)
    counter = nn.stack(arith.scalar(0, U64), _joined(*words[2:]), axis=0)
    return [nn.stack(_joined(*words[:2]), axis=0), counter]


@converts("StatelessRandomGetAlg")
def algorithm(op: TfOp) -> Value:
    return arith.scalar(_PHILOX, I32)


def _shape(op: TfOp) -> Shape:
    return tuple(as_size(size) for size in op.dims(0))


def _words(op: TfOp, count: Dim, width: int) -> Sequence[Value]:
    """The node's stream of words, dealt in turn into `width` vectors of `count` each."""
    chosen = op.dim(3)
    is_philox = dims.any_of(dims.equal(chosen, _PHILOX), dims.equal(chosen, _ANY_ALGORITHM))
    flow.require(is_philox, "random algorithm {} is not supported; only Philox is", chosen)
    first, high = nn.unstack(op.input(2), axis=0, count=2)
    low = first + nn.positions([dims.ceildiv(count * width, 4)], 0, U64)
    blocks = _philox(idioms.as_scalar(op.input(1)), low, high + arith.cast(low < first, U64))
    stream = nn.slice_axis(idioms.flattened(nn.stack(*blocks, axis=1)), 0, 0, count * width)
    return nn.unstack(tensor.reshape(stream, shape=(count, width)), axis=1, count=width)


def _width(dtype: DType) -> int:
    """How many words make one number."""
    return 2 if dtype.itemsize == 8 else 1


def _fraction(words: Sequence[Value], dtype: DType) -> Value:
    """A float in [0, 1) whose digits are the lowest bits of one word, or of a high and a low one."""
    bits = _joined(words[1], words[0]) if len(words) == 2 else words[0]
    digits = int(float_info(dtype).nmant)
    return arith.cast(bits & (2**digits - 1), dtype) * 2.0**-digits


@converts("StatelessRandomUniformV2")
def uniform(op: TfOp) -> Value:
    shape, dtype = _shape(op), op.dtype("dtype", F32)
    return tensor.reshape(_fraction(_words(op, dims.product(shape), _width(dtype)), dtype), shape=shape)


def _bits(op: TfOp, dtype: DType) -> Value:
    """Unsigned integers as wide as the dtype, in the node's shape."""
    shape = _shape(op)
    words = _words(op, dims.product(shape), _width(dtype))
    return tensor.reshape(_joined(*words) if len(words) == 2 else words[0], shape=shape)


@converts("StatelessRandomUniformFullIntV2")
def any_integers(op: TfOp) -> Value:
    dtype = op.dtype("dtype", U64)
    return arith.cast(_bits(op, dtype), dtype)


@converts("StatelessRandomUniformIntV2")
def uniform_integers(op: TfOp) -> Value:
    least, limit = op.input(4), op.input(5)
    nn.require_all(least < limit, "the range is empty")
    bits = _bits(op, least.dtype)
    return least + arith.cast(arith.rem(bits, arith.cast(limit - least, bits.dtype)), least.dtype)


@converts("StatelessRandomNormalV2")
def normal(op: TfOp) -> Value:
    """The Box-Muller transform, which makes two numbers at a time."""
    shape, dtype = _shape(op), op.dtype("dtype", F32)
    count, width, wide = dims.product(shape), _width(dtype), F64 if dtype == F64 else F32
    words = _words(op, dims.ceildiv(count, 2), 2 * width)
    radius = arith.sqrt(arith.log(arith.maximum(_fraction(words[:width], wide), 1e-7)) * -2)
    angle = _fraction(words[width:], wide) * math.tau
    drawn = idioms.flattened(nn.stack(arith.sin(angle) * radius, arith.cos(angle) * radius, axis=1))
    return tensor.reshape(arith.cast(nn.slice_axis(drawn, 0, 0, count), dtype), shape=shape)

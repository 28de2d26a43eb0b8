"""Random numbers. They come from Philox4x32-10 as in TensorFlow, so a seed gives the same ones."""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence
from typing import NamedTuple

from stepwell.dialects import arith, flow, nn, tensor
from stepwell.dialects.shapes import as_size
from stepwell.frontends import idioms
from stepwell.frontends.tensorflow.ops.resources import written_variable
from stepwell.frontends.tensorflow.translation import TfOp, converts
from stepwell.ir import Dim, DType, Shape, Value, dims
from stepwell.ir.types import F32, F64, I32, I64, U32, U64, float_info

_PHILOX, _ANY_ALGORITHM = 1, 3
_SEEDING_KEY = 0x02461E29_3EC8F720

_RESERVED = 256
"""How many counters TensorFlow sets aside for each number that it draws from a stream."""

_TRIES = 8
"""The normal numbers drawn for each truncated one. All lie outside its range once in 5e10 times."""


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


class _Stream(NamedTuple):
    """A key, and the halves of the first counter."""

    key: Value
    low: Value
    high: Value


def _seeded(seed: Value) -> _Stream:
    seeds = nn.unstack(arith.cast(arith.cast(seed, I64), U64), axis=0, count=2)
    words = _philox(arith.scalar(_SEEDING_KEY, U64), *seeds)
    return _Stream(_joined(*words[:2]), arith.scalar(0, U64), _joined(*words[2:]))


def _stream(op: TfOp, count: Dim) -> _Stream:
    """Where a node's next `count` numbers come from: its own state, a key and a counter, or a seed."""
    if op.drawn is not None:
        seeds = op.attr("seed", 0), op.attr("seed2", 0)
        if not any(seeds):
            seeds = zlib.crc32(op.node.name.encode()), op.within.streams[op.node] if op.within else 0
        key, high = (tensor.constant(seed % 2**64, U64) for seed in seeds)
        first = op.drawn.value
        op.drawn.value = first + arith.cast(arith.scalar(count, I64), U64) * _RESERVED
        return _Stream(key, first, high)
    if not op.kind.endswith("V2"):
        return _seeded(op.input(-1 if op.kind == "StatelessMultinomial" else 1))
    chosen = op.dim(3)
    is_philox = dims.any_of(dims.equal(chosen, _PHILOX), dims.equal(chosen, _ANY_ALGORITHM))
    flow.require(is_philox, "random algorithm {} is not supported; only Philox is", chosen)
    return _Stream(idioms.as_scalar(op.input(1)), *nn.unstack(op.input(2), axis=0, count=2))


@converts("StatelessRandomGetKeyCounter")
def key_and_counter(op: TfOp) -> list[Value]:
    key, low, high = _seeded(op.input(0))
    return [nn.stack(key, axis=0), nn.stack(low, high, axis=0)]


@converts("RngReadAndSkip")
def read_and_skip(op: TfOp) -> Value:
    """A `tf.random.Generator` keeps the halves of its counter, and its key, in a variable."""
    variable, chosen = written_variable(op), op.dim(1)
    flow.require(dims.equal(chosen, _PHILOX), "random algorithm {} is not supported; only Philox is", chosen)
    before = variable.value
    first, high, key = nn.unstack(arith.cast(before, U64), axis=0, count=3)
    low = first + arith.cast(op.input(2), U64) * _RESERVED
    variable.value = arith.cast(nn.stack(low, high + arith.cast(low < first, U64), key, axis=0), I64)
    return before


@converts("StatelessRandomGetAlg")
def algorithm(op: TfOp) -> Value:
    return arith.scalar(_PHILOX, I32)


def _shape(op: TfOp) -> Shape:
    return tuple(as_size(size) for size in op.dims(0))


def _words(source: _Stream, count: Dim, width: int) -> Sequence[Value]:
    """A stream's words, dealt in turn into `width` vectors of `count` each."""
    key, first, high = source
    low = first + nn.positions([dims.ceildiv(count * width, 4)], 0, U64)
    blocks = _philox(key, low, high + arith.cast(low < first, U64))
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


def _fractions(op: TfOp, shape: Shape, dtype: DType) -> Value:
    count = dims.product(shape)
    return tensor.reshape(_fraction(_words(_stream(op, count), count, _width(dtype)), dtype), shape=shape)


@converts("RandomUniform", "StatelessRandomUniform", "StatelessRandomUniformV2")
def uniform(op: TfOp) -> Value:
    return _fractions(op, _shape(op), op.dtype("dtype", F32))


def _bits(op: TfOp, dtype: DType) -> Value:
    """Unsigned integers as wide as the dtype, in the node's shape."""
    shape = _shape(op)
    words = _words(_stream(op, dims.product(shape)), dims.product(shape), _width(dtype))
    return tensor.reshape(_joined(*words) if len(words) == 2 else words[0], shape=shape)


@converts("StatelessRandomUniformFullIntV2")
def any_integers(op: TfOp) -> Value:
    dtype = op.dtype("dtype", U64)
    return arith.cast(_bits(op, dtype), dtype)


@converts("RandomUniformInt", "StatelessRandomUniformInt", "StatelessRandomUniformIntV2")
def uniform_integers(op: TfOp) -> Value:
    least, limit = op.input(-2), op.input(-1)
    nn.require_all(least < limit, "the range is empty")
    bits = _bits(op, least.dtype)
    return least + arith.cast(arith.rem(bits, arith.cast(limit - least, bits.dtype)), least.dtype)


def _normals(source: _Stream, count: Dim, dtype: DType) -> Value:
    """The Box-Muller transform, which makes two numbers at a time."""
    width, wide = _width(dtype), F64 if dtype == F64 else F32
    words = _words(source, dims.ceildiv(count, 2), 2 * width)
    radius = arith.sqrt(arith.log(arith.maximum(_fraction(words[:width], wide), 1e-7)) * -2)
    angle = _fraction(words[width:], wide) * math.tau
    drawn = idioms.flattened(nn.stack(arith.sin(angle) * radius, arith.cos(angle) * radius, axis=1))
    return arith.cast(nn.slice_axis(drawn, 0, 0, count), dtype)


@converts("RandomStandardNormal", "StatelessRandomNormal", "StatelessRandomNormalV2")
def normal(op: TfOp) -> Value:
    shape, count = _shape(op), dims.product(_shape(op))
    return tensor.reshape(_normals(_stream(op, count), count, op.dtype("dtype", F32)), shape=shape)


@converts("TruncatedNormal", "StatelessTruncatedNormal", "StatelessTruncatedNormalV2")
def truncated_normal(op: TfOp) -> Value:
    """The last of a few normal numbers to lie within two deviations."""
    shape, count = _shape(op), dims.product(_shape(op))
    drawn = _normals(_stream(op, count), count * _TRIES, op.dtype("dtype", F32))
    result = nn.full(arith.scalar(0, drawn.dtype), shape=shape)
    for tried in nn.unstack(tensor.reshape(drawn, shape=(*shape, _TRIES)), axis=-1, count=_TRIES):
        result = arith.where(abs(tried) < 2, tried, result)
    return result


@converts("Multinomial", "StatelessMultinomial")
def multinomial(op: TfOp) -> Value:
    logits, count = arith.cast(op.input(0), F64), as_size(op.dim(1))
    weights = arith.where(nn.is_finite(logits), logits, -math.inf)
    totals = nn.cumulate(nn.softmax(weights), combine="add", axis=1)
    picks = nn.search_sorted(totals, _fractions(op, (logits.shape[0], count), F64), right=True)
    return arith.cast(arith.minimum(picks, logits.shape[1] - 1), op.dtype("output_dtype", I64))


@converts("RandomShuffle")
def shuffle(op: TfOp) -> Value:
    x = op.input(0)
    return nn.take(x, tensor.argsort(_fractions(op, x.shape[:1], F64)))

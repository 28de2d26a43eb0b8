"""Random numbers as pure functions of a key, which is one uint64. Each element hashes its own position."""

from __future__ import annotations

import math
from collections.abc import Sequence

from stepwell.dialects import arith, tensor
from stepwell.dialects.define import check, composite
from stepwell.dialects.nn.creation import positions
from stepwell.dialects.nn.normalization import softmax
from stepwell.dialects.shapes import as_size
from stepwell.ir import Dim, DType, Value, dims
from stepwell.ir.types import F32, F64, I32, I64, U64, float_info, is_float

__all__ = ["random_choice", "random_key", "random_normal", "random_uniform"]


@composite
def random_key(key: Value, counter: Value) -> Value:
    """An unrelated key for each counter: that output of the SplitMix64 generator which `key` seeds."""
    check(key.dtype == U64, f"a key must be uint64, not {key.dtype}")
    bits = key + (arith.cast(counter, U64) + 1) * 0x9E3779B97F4A7C15
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return bits ^ (bits >> 31)


@composite
def random_uniform(key: Value, *, shape: Sequence[Dim], dtype: DType) -> Value:
    """Floats drawn evenly from [0, 1)."""
    check(is_float(dtype), f"random numbers are floats, not {dtype}")
    shape, digits = [as_size(size) for size in shape], int(float_info(dtype).nmant) + 1
    bits = random_key(key, tensor.iota(size=dims.product(shape))) >> (64 - digits)
    whole = arith.cast(bits, I64 if dtype == F64 else I32)
    return tensor.reshape(arith.cast(whole, dtype) * 2.0**-digits, shape=shape)


@composite
def random_normal(key: Value, *, shape: Sequence[Dim], dtype: DType) -> Value:
    """Floats drawn from the standard normal distribution, by the Box-Muller transform."""
    check(is_float(dtype), f"random numbers are floats, not {dtype}")
    wide = F64 if dtype == F64 else F32
    keys = (random_key(key, arith.scalar(k, U64)) for k in range(2))
    distance, turn = (random_uniform(own, shape=shape, dtype=wide) for own in keys)
    return arith.cast(arith.sqrt(arith.log(1 - distance) * -2) * arith.cos(turn * math.tau), dtype)


@composite
def random_choice(key: Value, logits: Value, *, count: Dim) -> Value:
    """For each row of a matrix, `count` int64 columns drawn with the chances that its softmax gives."""
    check(logits.rank == 2, "the logits must be a matrix")
    rows, columns = logits.shape
    totals = tensor.scan(softmax(arith.cast(logits, F64)), axis=1, combine="add")
    draws, grid = random_uniform(key, shape=[rows, count], dtype=F64), [rows, count, columns]
    is_passed = tensor.spread(totals, grid, [0, 2]) <= tensor.spread(draws, grid, [0, 1])
    is_passed = is_passed & (positions(grid, 2) < columns - 1)
    return tensor.reduce(arith.cast(is_passed, I64), axes=[2], combine="add")

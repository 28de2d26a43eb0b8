"""Affine quantisation: real value = scale * (stored value - zero point).

A quantised layer is `conv` or `matmul` on `centered` operands, which sums exactly in int32, then
`requantize`. Scales and zero points are scalars, or broadcast against the tensor.
"""

from __future__ import annotations

from stepwell.dialects import arith, tensor
from stepwell.dialects.define import building_block, check, composite
from stepwell.dialects.nn.elementwise import clip
from stepwell.ir import DType, Value
from stepwell.ir.types import F32, F64, I16, I32, I64, float_info, is_integer, value_range

__all__ = ["centered", "dequantize", "fake_quantize", "quantize", "requantize", "round_blocks"]


@building_block
def centered(x: Value, zero_point: Value | None = None) -> Value:
    """Stored values less their zero point: int16 for 8-bit values, and int32 for wider ones."""
    check(is_integer(x.dtype), f"{x.dtype} is not a quantised type")
    wide = arith.cast(x, I16 if x.dtype.itemsize == 1 else I32)
    return wide if zero_point is None else wide - arith.cast(zero_point, wide.dtype)


@building_block
def dequantize(x: Value, scale: Value, zero_point: Value | None = None) -> Value:
    """The real values, in the dtype of the scale."""
    real = F64 if scale.dtype == F64 else F32
    return arith.cast(arith.cast(centered(x, zero_point), real) * arith.cast(scale, real), scale.dtype)


def _stored(steps: Value, zero_point: Value | None, dtype: DType, low: int | None, high: int | None) -> Value:
    check(is_integer(dtype), f"{dtype} is not a quantised type")
    least, most = value_range(dtype)
    # Limiting comes before rounding, and the zero point after it, so that the next layer's can cancel it.
    real = F32 if dtype.itemsize <= 2 and steps.dtype != F64 else F64
    whole = {1: I16, 2: I32}.get(dtype.itemsize, I64)
    zero = arith.scalar(0, whole) if zero_point is None else arith.cast(zero_point, whole)
    steps = arith.maximum(arith.cast(steps, real), (least if low is None else low) - arith.cast(zero, real))
    steps = arith.minimum(steps, (most if high is None else high) - arith.cast(zero, real))
    return arith.cast(arith.cast(arith.round_(steps), whole) + zero, dtype)


@building_block
def quantize(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    dtype: DType,
    low: int | None = None,
    high: int | None = None,
) -> Value:
    """The nearest stored values, with ties to even, limited to the dtype or to [low, high]."""
    return _stored(x / arith.cast(scale, x.dtype), zero_point, dtype, low, high)


@building_block
def requantize(
    sums: Value,
    multiplier: Value,
    zero_point: Value | None = None,
    *,
    dtype: DType,
    low: int | None = None,
    high: int | None = None,
) -> Value:
    """Integer sums times a float multiplier, stored as `quantize` stores them."""
    return _stored(arith.cast(sums, multiplier.dtype) * multiplier, zero_point, dtype, low, high)


@composite
def fake_quantize(x: Value, low: Value, high: Value, *, bits: int = 8, narrow_range: bool = False) -> Value:
    """The nearest of 2^bits even levels from low to high, or one fewer if `narrow_range`. Ties go up.

    The range is first moved so that zero is a level. Its bounds broadcast against x.
    """
    check(2 <= bits <= 16, f"values cannot be quantised to {bits} bits")
    first, last = int(narrow_range), 2**bits - 1
    scale, inverse = (high - low) / (last - first), (last - first) / (high - low)
    zero_point = arith.floor(arith.minimum(arith.maximum(first - low / scale, first), last) + 0.5)
    least, most = (first - zero_point) * scale, (last - zero_point) * scale
    steps = arith.floor((clip(x, least, most) - least) * inverse - (zero_point - first) + 0.5)
    return arith.where(arith.equal(low, high), 0, steps * scale)


@composite
def round_blocks(x: Value, *, block: int) -> Value:
    """x in float32, rounded to 16-bit integers times a scale for each `block` of its last axis.

    A block that holds an infinity or a NaN is no longer finite anywhere.
    """
    check(x.rank > 0 and block > 0 and x.shape[-1] % block == 0, f"{x.type} has no blocks of {block}")
    blocks = tensor.reshape(arith.cast(x, F32), shape=(*x.shape[:-1], x.shape[-1] // block, block))
    peaks = tensor.reduce(abs(blocks), axes=[x.rank], combine="max")
    steps = arith.maximum(peaks / value_range(I16)[1], float(float_info(F32).smallest_normal))
    scales = tensor.spread(steps, blocks.shape, range(x.rank))
    numbers = arith.cast(arith.round_(blocks / scales), I16)
    return tensor.reshape(arith.cast(numbers, F32) * scales, shape=x.shape)

"""16-bit floats. Memory holds their bits as uint16, and registers hold their values as float32."""

from __future__ import annotations

from stepwell.dialects import loop
from stepwell.dialects.arith import bitcast, cast, where
from stepwell.ir import DType, Value
from stepwell.ir.types import F32, U16, U32, is_bfloat, is_half
from stepwell.target import Target

_INFINITY = 0x7F800000


def memory_dtype(dtype: DType) -> DType:
    return U16 if is_half(dtype) else dtype


def register_dtype(dtype: DType) -> DType:
    return F32 if is_half(dtype) else dtype


def from_memory(stored: Value, dtype: DType, target: Target) -> Value:
    if not is_half(dtype):
        return stored
    if target.converts_halves and not is_bfloat(dtype):
        return loop.from_half(stored)
    bits = cast(stored, U32)
    if is_bfloat(dtype):
        return bitcast(bits << 16, F32)
    magnitude = (bits & 0x7FFF) << 13
    finite = bitcast(bitcast(magnitude, F32) * 2.0**112, U32)
    unsigned = where(magnitude >= 0x7C00 << 13, magnitude | _INFINITY, finite)
    return bitcast(unsigned | (bits & 0x8000) << 16, F32)


def to_memory(value: Value, dtype: DType, target: Target) -> Value:
    """The bits of the nearest value, with ties to even."""
    if not is_half(dtype):
        return value
    if target.converts_halves and not is_bfloat(dtype):
        return loop.to_half(value)
    bits = bitcast(value, U32)
    magnitude = bits & 0x7FFFFFFF
    if is_bfloat(dtype):
        return cast(where(magnitude > _INFINITY, 0x7FC0, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16), U16)
    normal = (magnitude - (112 << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13
    denormal = bitcast(abs(value) + 0.5, U32) - 0x3F000000  # the float adder does the rounding
    finite = where(magnitude < 113 << 23, denormal, normal)
    result = where(magnitude > _INFINITY, 0x7E00, where(magnitude >= 143 << 23, 0x7C00, finite))
    return cast(result | (bits >> 16 & 0x8000), U16)


def rounded(value: Value, dtype: DType, target: Target) -> Value:
    return from_memory(to_memory(value, dtype, target), dtype, target)

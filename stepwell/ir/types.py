"""The types of values. Element types are NumPy dtypes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from stepwell.ir.dims import Shape

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = NDArray[Any]

BOOL: DType = np.dtype(np.bool_)
I8: DType = np.dtype(np.int8)
I16: DType = np.dtype(np.int16)
I32: DType = np.dtype(np.int32)
I64: DType = np.dtype(np.int64)
U8: DType = np.dtype(np.uint8)
U16: DType = np.dtype(np.uint16)
U32: DType = np.dtype(np.uint32)
U64: DType = np.dtype(np.uint64)
F16: DType = np.dtype(np.float16)
BF16: DType = np.dtype(ml_dtypes.bfloat16)
F32: DType = np.dtype(np.float32)
F64: DType = np.dtype(np.float64)

DTYPE_NAMES = {
    **{dtype: f"{dtype.kind}{8 * dtype.itemsize}" for dtype in (I8, I16, I32, I64, U8, U16, U32, U64)},
    **{BOOL: "bool", F16: "f16", BF16: "bf16", F32: "f32", F64: "f64"},
}
DTYPES = {name: dtype for dtype, name in DTYPE_NAMES.items()}

MAX_RANK = 32
MAX_BYTES = 2**40
"""The largest tensor."""


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or dtype == BF16


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


def is_half(dtype: DType) -> bool:
    return dtype.itemsize == 2 and is_float(dtype)


def value_range(dtype: DType) -> tuple[float, float]:
    """The least and greatest values of a dtype; for floats, the infinities."""
    if is_integer(dtype):
        return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    return (False, True) if dtype == BOOL else (-np.inf, np.inf)


@dataclass(frozen=True, slots=True)
class Type:
    dtype: DType
    shape: Shape = ()


class TensorType(Type):
    """An immutable array: `f32[batch, 3]`."""

    __slots__ = ()

    def __str__(self) -> str:
        return f"{DTYPE_NAMES[self.dtype]}[{', '.join(map(str, self.shape))}]"


class DimType(Type):
    """Binds the one dim in its shape, and holds no data: `dim<?0>`."""

    __slots__ = ()

    def __str__(self) -> str:
        return f"dim<{self.shape[0]}>"


class RegisterType(Type):
    """A scalar, or a vector whose lane count is the one dim in its shape: `f32`, `f32x8`."""

    __slots__ = ()

    def __str__(self) -> str:
        return DTYPE_NAMES[self.dtype] + "".join(f"x{lanes}" for lanes in self.shape)


class BufferType(Type):
    """The address of elements in memory: `buffer<f32>`."""

    __slots__ = ()

    def __str__(self) -> str:
        return f"buffer<{DTYPE_NAMES[self.dtype]}>"


UNTYPED = Type(BOOL)
"""The type of a hand-written result until `infer-types` has run."""

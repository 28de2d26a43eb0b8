"""The types of values. Element types are NumPy dtypes."""

from __future__ import annotations

import functools
import importlib
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from stepwell.ir import dims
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
F32: DType = np.dtype(np.float32)
F64: DType = np.dtype(np.float64)

_NAMES = {
    BOOL: "bool",
    **{d: f"{d.kind}{8 * d.itemsize}" for d in (I8, I16, I32, I64, U8, U16, U32, U64, F16, F32, F64)},
}
_DTYPES = {name: dtype for dtype, name in _NAMES.items()}
DTYPE_NAMES = frozenset([*_DTYPES, "bf16"])

MAX_RANK = 32
MAX_BYTES = 2**40
"""The largest tensor."""


def dtype_named(name: str) -> DType:
    """The dtype that IR text spells so."""
    # The package that has bfloat16 takes most of a second to import, so only models that use it pay.
    return np.dtype(importlib.import_module("ml_dtypes").bfloat16) if name == "bf16" else _DTYPES[name]


def name_of(dtype: DType) -> str:
    return "bf16" if is_bfloat(dtype) else _NAMES[dtype]


def is_supported(dtype: DType) -> bool:
    return dtype in _NAMES or is_bfloat(dtype)


def is_bfloat(dtype: DType) -> bool:
    return dtype.kind == "V" and dtype.name == "bfloat16"


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or is_bfloat(dtype)


def float_info(dtype: DType) -> Any:
    """NumPy's `finfo`, for bfloat16 too."""
    return importlib.import_module("ml_dtypes").finfo(dtype) if is_bfloat(dtype) else np.finfo(dtype)


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


def is_half(dtype: DType) -> bool:
    return dtype.itemsize == 2 and is_float(dtype)


def sum_dtype(dtype: DType) -> DType:
    """What products of this dtype are summed in."""
    return I32 if is_integer(dtype) and dtype.itemsize < I32.itemsize else dtype


@functools.cache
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
        return f"{name_of(self.dtype)}[{', '.join(map(str, self.shape))}]"


class MemoryType(TensorType):
    """An array that may be written: `memory<f32[batch, 3]>`. It serves wherever a tensor is read."""

    __slots__ = ()

    def __str__(self) -> str:
        return f"memory<{super().__str__()}>"


class DimType(Type):
    """Binds the one dim in its shape, and holds no data: `dim<?0>`."""

    __slots__ = ()

    def __str__(self) -> str:
        return f"dim<{self.shape[0]}>"


class RegisterType(Type):
    """A scalar, or a vector whose lane count is the one dim in its shape: `f32`, `f32x8`."""

    __slots__ = ()

    def __str__(self) -> str:
        return name_of(self.dtype) + "".join(f"x{lanes}" for lanes in self.shape)


class BufferType(Type):
    """The address of elements in memory: `buffer<f32>`."""

    __slots__ = ()

    def __str__(self) -> str:
        return f"buffer<{name_of(self.dtype)}>"


def may_be_same(a: Type, b: Type) -> bool:
    """Whether two types differ at most in sizes that may be equal at run time."""
    if (type(a), a.dtype, len(a.shape)) != (type(b), b.dtype, len(b.shape)):
        return False
    return not any(dims.refuted(dims.equal(m, n)) for m, n in zip(a.shape, b.shape, strict=True))


UNTYPED = Type(BOOL)
"""The type of a hand-written result until `infer-types` has run."""

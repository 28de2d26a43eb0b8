"""Between PyTorch's tensors and NumPy's arrays, with no copy."""

from __future__ import annotations

import functools

import numpy as np
import torch

from stepwell.errors import UnsupportedError
from stepwell.ir import Array, DType
from stepwell.ir.types import is_bfloat
from stepwell.runtime.spec import dtype_called

_DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("bfloat16", "float16", "float32", "float64", "complex64", "complex128"),
)


@functools.cache
def numpy_dtype(dtype: torch.dtype) -> DType:
    name = str(dtype).removeprefix("torch.")
    if name not in _DTYPES:
        raise UnsupportedError(f"tensors of {name} are not supported")
    return dtype_called(name)


def torch_dtype(dtype: DType) -> torch.dtype:
    return getattr(torch, dtype.name)


def as_array(tensor: torch.Tensor) -> Array:
    """`Tensor.numpy` would forbid the tensor ever to be resized."""
    tensor = tensor.detach()
    if tensor.dtype == torch.bfloat16:
        return np.from_dlpack(tensor.view(torch.int16)).view(dtype_called("bfloat16"))
    return np.from_dlpack(tensor)


def as_tensor(array: Array) -> torch.Tensor:
    if is_bfloat(array.dtype):
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def weight_array(tensor: torch.Tensor, what: str) -> Array:
    """The contents of a tensor on any device."""
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.layout != torch.strided:
        raise UnsupportedError(f"{what} is not a plain dense tensor")
    if tensor.is_meta:
        raise UnsupportedError(f"{what} is on the meta device, where it has no values")
    numpy_dtype(tensor.dtype)
    with torch.utils._python_dispatch._disable_current_modes():
        return as_array(tensor.cpu().resolve_conj().resolve_neg())

"""`OrtValue`: a tensor in the CPU's memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import helper

from stepwell.errors import quoted
from stepwell.onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from stepwell.onnxruntime.description import element_name
from stepwell.onnxruntime.options import refuse
from stepwell.runtime.blocks import Array


class OrtValue:
    """It shares the memory of the array that it is made from."""

    def __init__(self, array: Array) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        check_device(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        check_device(device_type)
        return cls(np.zeros(shape, dtype_of(element_type)))

    def numpy(self) -> Array:
        return self._array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._array, dtype, copy=copy)

    def update_inplace(self, data: Array | OrtValue) -> None:
        array = np.asarray(data)
        if (array.dtype, array.size) != (self._array.dtype, self._array.size):
            found, wanted = (f"{x.dtype.name}{list(x.shape)}" for x in (array, self._array))
            raise InvalidArgument(f"{found} cannot fill a value that is {wanted}")
        self._array[...] = array.reshape(self._array.shape)

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def element_type(self) -> int:
        return helper.np_dtype_to_tensor_dtype(self._array.dtype)

    def data_type(self) -> str:
        return f"tensor({element_name(self.element_type())})"

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self._array.nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False


def check_device(device_type: str) -> None:
    if device_type.lower() != "cpu":
        refuse(f"the device {quoted(device_type)}", 'use "cpu"')


def dtype_of(element_type: Any) -> np.dtype[Any]:
    """That of a NumPy type, or of ONNX's number for one."""
    return (
        helper.tensor_dtype_to_np_dtype(element_type)
        if isinstance(element_type, int)
        else np.dtype(element_type)
    )

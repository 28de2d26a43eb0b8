"""`IOBinding`: inputs and outputs that are named ahead of a run, and may lie in the caller's own memory."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from stepwell.errors import quoted
from stepwell.onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from stepwell.onnxruntime.values import OrtValue, check_device, dtype_of
from stepwell.runtime.blocks import Array


class IOBinding:
    def __init__(self, session: object) -> None:
        self._inputs: dict[str, Any] = {}
        self._places: dict[str, OrtValue | None] = {}
        """Where each output is to go. None for new memory."""
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        check_device(device_type)
        self._inputs[name] = _value_at(buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._places[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        check_device(device_type)
        self._places[name] = None if buffer_ptr is None else _value_at(buffer_ptr, element_type, shape)

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [value.numpy().copy() for value in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs = {}

    def clear_binding_outputs(self) -> None:
        self._places, self._results = {}, []

    def synchronize_inputs(self) -> None:
        """The CPU's memory is never behind."""

    def synchronize_outputs(self) -> None:
        """The CPU's memory is never behind."""

    def _receive(self, arrays: Sequence[Array]) -> None:
        results = []
        for (name, place), array in zip(self._places.items(), arrays, strict=True):
            if place is not None:
                if place.shape() != list(array.shape):
                    found = f"{list(array.shape)}, but is bound to {place.shape()}"
                    raise InvalidArgument(f"output {quoted(name)} has the shape {found}")
                place.update_inplace(array)
            results.append(place or OrtValue(array))
        self._results = results


def _value_at(address: int, element_type: Any, shape: Sequence[int] | None) -> OrtValue:
    if element_type is None or shape is None:
        raise InvalidArgument("a buffer needs an element_type and a shape")
    dtype = dtype_of(element_type)
    count = math.prod(shape) * dtype.itemsize
    if count and not address:
        raise InvalidArgument("a buffer's address cannot be 0")
    memory = (ctypes.c_char * count).from_address(address) if count else bytearray()
    return OrtValue(np.frombuffer(memoryview(memory), dtype).reshape(shape))

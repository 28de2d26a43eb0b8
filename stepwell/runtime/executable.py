"""Calls a compiled program with NumPy arrays."""

from __future__ import annotations

import ctypes
import os
import struct
import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwell.errors import InputError, quoted
from stepwell.runtime.arrays import ordered_inputs
from stepwell.runtime.native import Context, Library
from stepwell.runtime.program import Program

Array = NDArray[Any]
Shapes = tuple[tuple[int, ...], ...]

_MOST_REMEMBERED_SHAPES = 256
_executables: weakref.WeakSet[Executable] = weakref.WeakSet()


class Executable:
    """A loaded program. Any number of threads may call it: each call borrows a context of its own."""

    def __init__(self, program: Program, threads: int) -> None:
        self.program, self.threads = program, threads
        self._library = Library(program)
        self._weights = program.weights.ctypes.data
        self._inputs = [(spec.name, np.dtype(spec.dtype)) for spec in program.inputs]
        self._output_dtypes = [np.dtype(x.dtype) for x in program.outputs] + [x.dtype for x in program.state]
        state_ranks = [array.ndim for array in program.state]
        input_ranks = [len(spec.shape or ()) for spec in program.inputs] + state_ranks
        output_ranks = [len(spec.shape or ()) for spec in program.outputs] + state_ranks
        end = len(input_ranks) + sum(input_ranks)
        self._output_entries = []
        for rank in output_ranks:
            self._output_entries.append((end, end + 2, end + 2 + rank))
            end += 2 + rank
        self._table = struct.Struct(f"{end}q")
        self._first_guess = tuple((0,) * rank for rank in output_ranks)
        # Inputs of the same shapes mostly give outputs of the same shapes, so those are offered to be filled.
        self._output_shapes: dict[Shapes, Shapes] = {}
        self.state = program.state
        self._after_fork()
        _executables.add(self)

    def _after_fork(self) -> None:
        self._idle: list[Context] = []
        self._turn = threading.Lock()

    def new_context(self) -> Context:
        return Context(self._library, self.program, self.threads, self._table.size // 8)

    def reset(self) -> None:
        with self._turn:
            self.state = self.program.state

    def run(self, inputs: Mapping[str, Any], context: Context | None = None) -> list[Array]:
        arrays = self._ready_arrays(inputs)
        shapes = tuple([array.shape for array in arrays or ()])
        if arrays is None or shapes not in self._output_shapes:
            arrays = self._checked_arrays(inputs)
            shapes = tuple([array.shape for array in arrays])
        if not self.state:
            return self._call(arrays, shapes, context)
        with self._turn:
            results = self._call([*arrays, *self.state], shapes, context)
            self.state = tuple(results[len(self.program.outputs) :])
        return results[: len(self.program.outputs)]

    def _ready_arrays(self, inputs: Mapping[str, Any]) -> list[Array] | None:
        """The inputs in order, if they need no conversion at all."""
        if type(inputs) is not dict or len(inputs) != len(self._inputs):
            return None
        arrays = []
        for name, dtype in self._inputs:
            array = inputs.get(name)
            if type(array) is not np.ndarray or array.dtype != dtype or not array.flags.carray:
                return None
            arrays.append(array)
        return arrays

    def _checked_arrays(self, inputs: Mapping[str, Any]) -> list[Array]:
        for name in self.program.defaults:
            if isinstance(inputs, Mapping) and name in inputs:
                raise InputError(
                    f"input {quoted(name)} is fixed at its default value here; to keep it as an input, "
                    "name it in shapes= or --shape when the original model is compiled"
                )
        return ordered_inputs(self.program.inputs, inputs, self.program.aliases)

    def _call(self, arrays: Sequence[Array], shapes: Shapes, given: Context | None) -> list[Array]:
        expected = self._output_shapes.get(shapes, self._first_guess)
        outputs = list(map(np.empty, expected, self._output_dtypes))
        entries: list[int] = []
        for array in arrays:
            entries += (_address(array), *array.shape)
        for array in outputs:
            entries += (_address(array), array.nbytes, *array.shape)
        try:
            context = given or self._idle.pop()
        except IndexError:
            context = self.new_context()
        try:
            self._table.pack_into(context.table, 0, *entries)
            if status := self._library.run(context.address, self._weights, context.table):
                raise context.error(status)
            table = self._table.unpack_from(context.table)
            if table != tuple(entries):
                outputs = self._resized(outputs, table)
            if table != tuple(entries) or expected is self._first_guess:
                if len(self._output_shapes) >= _MOST_REMEMBERED_SHAPES:
                    self._output_shapes.clear()
                self._output_shapes[shapes] = tuple([array.shape for array in outputs])
        finally:
            if given is None:
                self._idle.append(context)
        return outputs

    def _resized(self, offered: Sequence[Array], table: Sequence[int]) -> list[Array]:
        """Copies of the outputs, from wherever the table says that they are."""
        outputs = []
        for array, (address, first, last) in zip(offered, self._output_entries, strict=True):
            if tuple(table[first:last]) != array.shape:
                array = _new_output(table[first:last], array.dtype)
                ctypes.memmove(array.ctypes.data, table[address], array.nbytes)
            outputs.append(array)
        return outputs


def _new_output(shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
    try:
        return np.empty(shape, dtype)
    except (ValueError, MemoryError):  # NumPy refuses even an empty array if its other sizes overflow
        raise InputError(f"an output of shape {list(shape)} is too large to allocate") from None


def _address(array: Array) -> int:
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
    except (TypeError, ValueError):  # read-only, empty or bfloat16; this way is four times slower
        return array.ctypes.data


def _drop_contexts_of_parent() -> None:
    for executable in _executables:
        executable._after_fork()


os.register_at_fork(after_in_child=_drop_contexts_of_parent)

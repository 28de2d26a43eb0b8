"""Calls a compiled program with NumPy arrays."""

from __future__ import annotations

import ctypes
import math
import os
import struct
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from stepwell.errors import InputError, quoted
from stepwell.runtime.arrays import ordered_inputs, sizes_by_name
from stepwell.runtime.blocks import Array, Block
from stepwell.runtime.native import Context, Library
from stepwell.runtime.program import Program
from stepwell.runtime.state import NO_BLOCK, Kept, State

Shapes = tuple[tuple[int, ...], ...]

_MOST_REMEMBERED_SHAPES = 256
_LARGE_BYTES = 1 << 20
"""From this size, an output that was left in the arena is taken out of it, and not copied."""
_FROM_DATA = frozenset("?$")
"""The marks of sizes that are found as the model runs."""

_executables: weakref.WeakSet[Executable] = weakref.WeakSet()


class Executable:
    """A loaded program. Any number of threads may call it: each call borrows a context of its own."""

    def __init__(self, program: Program, threads: int, state: State | None = None) -> None:
        self.program = program
        self.threads = threads
        self.state = State() if state is None else state
        self._library = Library(program)
        self._weights = program.weights.ctypes.data
        self._check_weights = program.check_weights or (lambda: None)
        self._inputs = [(spec.name, np.dtype(spec.dtype)) for spec in program.inputs]
        self._output_dtypes = [np.dtype(spec.dtype) for spec in program.outputs]
        self._state_names = [spec.name for spec in program.state]

        state_ranks = [spec.initial.ndim for spec in program.state]
        input_ranks = [len(spec.shape or ()) for spec in program.inputs] + state_ranks
        output_ranks = [len(spec.shape or ()) for spec in program.outputs]
        end = len(input_ranks) + sum(input_ranks)
        places = []
        for rank in output_ranks + state_ranks:
            places.append((end, slice(end + 2, end + 2 + rank)))
            end += 2 + rank
        self._table = struct.Struct(f"{end}q")
        # Where in the table each result has its address and its sizes.
        self._output_places = places[: len(output_ranks)]
        self._state_places = places[len(output_ranks) :]

        # Inputs of the same shapes mostly give outputs of the same shapes, so those are offered to be filled.
        self._offers: dict[Shapes, Shapes] = {}
        self._no_offer = tuple((0,) * rank for rank in output_ranks)
        input_dims = {size for spec in program.inputs for size in spec.shape or ()}
        self._is_foreseeable = [
            all(size in input_dims or _FROM_DATA.isdisjoint(str(size)) for size in spec.shape or ())
            for spec in program.outputs
        ]
        self._has_spare_rows = [spec.capacity is not None for spec in program.state]
        self._idle: list[Context] = []
        _executables.add(self)

    def new_context(self) -> Context:
        return Context(self._library, self.program, self.threads, self._table.size // 8)

    def run(
        self, inputs: Mapping[str, Any], context: Context | None = None, state: State | None = None
    ) -> list[Array]:
        """A caller may bring its own context or state."""
        arrays = self._ready_arrays(inputs)
        shapes = tuple([array.shape for array in arrays or ()])
        if arrays is None or shapes not in self._offers:
            arrays = self._checked_arrays(inputs)
            shapes = tuple([array.shape for array in arrays])
        if not self._state_names:
            return self._call(arrays, shapes, (), context)[0]
        state = self.state if state is None else state
        with state.turn:
            outputs, kept = self._call(arrays, shapes, self._before_call(state, arrays), context)
            state.replace(self._state_names, kept)
        return outputs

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

    def _before_call(self, state: State, arrays: Sequence[Array]) -> list[Kept]:
        sizes = sizes_by_name(self.program.inputs, arrays)
        specs = self.program.state
        tensors = [state.tensors.get(spec.name) or Kept.of(spec.first_value(sizes)) for spec in specs]
        # The layers of a model have states of the same shapes, and checking one of them is enough.
        alike = {
            (spec.shape, kept.shape): spec for spec, kept in zip(specs[::-1], tensors[::-1], strict=True)
        }
        for (_, shape), spec in alike.items():
            spec.check(shape, sizes)
        return tensors

    def _call(
        self, arrays: Sequence[Array], shapes: Shapes, state: Sequence[Kept], given: Context | None
    ) -> tuple[list[Array], Sequence[Kept]]:
        offer = self._offers.get(shapes, self._no_offer)
        try:
            outputs = list(map(np.empty, offer, self._output_dtypes))
        except MemoryError:  # the call itself says which result has no room
            outputs = list(map(np.empty, self._no_offer, self._output_dtypes))
        rooms = [
            NO_BLOCK if is_own_room else kept.room_for_next()
            for kept, is_own_room in zip(state, self._has_spare_rows, strict=True)
        ]
        entries: list[int] = []
        for array in arrays:
            entries += (_address(array), *array.shape)
        for kept in state:
            entries += (kept.block.address, *kept.shape)
        for array in outputs:
            entries += (_address(array), array.nbytes, *array.shape)
        for k, room in enumerate(rooms):
            entries += (room.address, room.memory.size, *state[k].shape)
        try:
            context = given or self._idle.pop()
        except IndexError:
            context = self.new_context()
        try:
            self._table.pack_into(context.table, 0, *entries)
            self._check_weights()
            status = self._library.run(context.address, self._weights, context.table)
            self._check_weights()
            if status:
                raise context.error(status)
            table = self._table.unpack_from(context.table)
            if offer is self._no_offer or table != tuple(entries):
                outputs = self._collected(outputs, table, context)
                self._remember(shapes, outputs)
            if state:
                state = self._after_call(state, rooms, table, context)
        finally:
            if given is None:
                self._idle.append(context)
        return outputs, state

    def _collected(self, offered: Sequence[Array], table: tuple[int, ...], context: Context) -> list[Array]:
        """The outputs, from wherever the table says that they are."""
        outputs = []
        for array, (address, sizes) in zip(offered, self._output_places, strict=True):
            if table[sizes] != array.shape:
                array = _own_array(context, table[address], table[sizes], array.dtype)
            outputs.append(array)
        return outputs

    def _remember(self, shapes: Shapes, outputs: Sequence[Array]) -> None:
        """A large output whose size may come from data says nothing of the next call's."""
        if len(self._offers) >= _MOST_REMEMBERED_SHAPES:
            self._offers.clear()
        self._offers[shapes] = tuple(
            array.shape if is_foreseeable or array.nbytes < _LARGE_BYTES else (0,) * array.ndim
            for array, is_foreseeable in zip(outputs, self._is_foreseeable, strict=True)
        )

    def _after_call(
        self, state: Sequence[Kept], rooms: Sequence[Block], table: tuple[int, ...], context: Context
    ) -> list[Kept]:
        found = []
        for k, (kept, block, (address, sizes)) in enumerate(
            zip(state, rooms, self._state_places, strict=True)
        ):
            has_spare_rows, shape = self._has_spare_rows[k], table[sizes]
            if has_spare_rows and (table[address], shape) == (kept.block.address, kept.shape):
                found.append(kept)
                continue
            if table[address] != block.address:
                block = Block.of(_own_array(context, table[address], shape, kept.dtype, least_taken=1))
            found.append(Kept(block, shape, kept.dtype) if has_spare_rows else kept.followed_by(block, shape))
        return found


def _own_array(
    context: Context,
    address: int,
    shape: Sequence[int],
    dtype: np.dtype[Any],
    least_taken: int = _LARGE_BYTES,
) -> Array:
    """A result that is not where it was expected, in memory that later calls leave alone."""
    count = math.prod(shape) * dtype.itemsize
    if count >= least_taken and context.gives_up(address, count):
        return Block.adopting(address, count).tensor(shape, dtype)
    try:
        array = np.empty(shape, dtype)
    except (ValueError, MemoryError):  # NumPy refuses even an empty array if its other sizes overflow
        raise InputError(f"an output of shape {list(shape)} is too large to allocate") from None
    ctypes.memmove(array.ctypes.data, address, count)
    return array


def _address(array: Array) -> int:
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
    except (TypeError, ValueError):  # read-only, empty or bfloat16; this way is four times slower
        return array.ctypes.data


def _drop_contexts_of_parent() -> None:
    for executable in _executables:
        executable._idle = []


os.register_at_fork(after_in_child=_drop_contexts_of_parent)

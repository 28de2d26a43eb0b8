"""Calls a compiled program with NumPy arrays."""

from __future__ import annotations

import ctypes
import math
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from stepwell.errors import InputError, quoted
from stepwell.runtime.arrays import ordered_inputs, sizes_by_name
from stepwell.runtime.blocks import Array, Block
from stepwell.runtime.native import Context, Library
from stepwell.runtime.program import Program
from stepwell.runtime.state import NO_BLOCK, Kept, State
from stepwell.runtime.table import Table

Shapes = tuple[tuple[int, ...], ...]

_MOST_REMEMBERED_SHAPES = 256
_LARGE_BYTES = 1 << 20
"""From this size, an output that was left in the arena is taken out of it, and not copied."""
_FROM_DATA = frozenset("?$")
"""The marks of sizes that are found as the model runs."""

_address_of = ctypes.addressof
_as_c_bytes: Callable[[Array], ctypes.c_char] = ctypes.c_char.from_buffer  # type: ignore[assignment]

_executables: weakref.WeakSet[Executable] = weakref.WeakSet()


class _Offer(NamedTuple):
    """Inputs of the same shapes mostly give outputs of the same shapes, so those are offered to be filled."""

    output_shapes: Shapes
    entries: list[int]
    """The table, but for addresses and state."""


class Executable:
    """A loaded program. Any number of threads may call it: each call borrows a context of its own."""

    def __init__(self, program: Program, threads: int, state: State | None = None) -> None:
        self.program = program
        self.threads = threads
        self.state = State() if state is None else state
        self._library = Library(program)
        self._weights = program.weights.ctypes.data
        self._check_weights = program.check_weights
        self._inputs = [(spec.name, np.dtype(spec.dtype)) for spec in program.inputs]
        self._output_dtypes = [np.dtype(spec.dtype) for spec in program.outputs]
        self._state_names = [spec.name for spec in program.state]

        self._table = table = Table(program)
        self._address_places = [place.address for place in (*table.inputs, *table.outputs)]

        self._offers: dict[Shapes, _Offer] = {}
        self._no_outputs = tuple((0,) * len(spec.shape or ()) for spec in program.outputs)
        input_dims = {size for spec in program.inputs for size in spec.shape or ()}
        self._is_foreseeable = [
            all(size in input_dims or _FROM_DATA.isdisjoint(str(size)) for size in spec.shape or ())
            for spec in program.outputs
        ]
        self._has_spare_rows = [spec.capacity is not None for spec in program.state]
        self._idle: list[Context] = []
        _executables.add(self)

    def new_context(self) -> Context:
        return Context(self._library, self.program, self.threads, self._table.length)

    def run(
        self, inputs: Mapping[str, Any], context: Context | None = None, state: State | None = None
    ) -> list[Array]:
        """A caller may bring its own context or state."""
        arrays, offer = self._prepared(inputs)
        if not self._state_names:
            return self._call(arrays, offer, (), context)[0]
        state = self.state if state is None else state
        with state.turn:
            outputs, kept = self._call(arrays, offer, self._before_call(state, arrays), context)
            state.replace(self._state_names, kept)
        return outputs

    def _prepared(self, inputs: Mapping[str, Any]) -> tuple[list[Array], _Offer | None]:
        """The inputs in order. Those that need no conversion, in shapes seen before, need no checks."""
        if type(inputs) is dict and len(inputs) == len(self._inputs):
            arrays, shapes = [], []
            for name, dtype in self._inputs:
                array = inputs.get(name)
                if type(array) is not np.ndarray or array.dtype != dtype or not array.flags.carray:
                    break
                arrays.append(array)
                shapes.append(array.shape)
            else:
                if offer := self._offers.get(tuple(shapes)):
                    return arrays, offer
        arrays = self._checked_arrays(inputs)
        return arrays, self._offers.get(_shapes_of(arrays))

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

    def _offer(self, arrays: Sequence[Array], output_shapes: Shapes) -> _Offer:
        entries = [0] * self._table.length
        for place, array in zip(self._table.inputs, arrays, strict=True):
            entries[place.sizes] = array.shape
        for place, shape, dtype in zip(self._table.outputs, output_shapes, self._output_dtypes, strict=True):
            entries[place.whole] = 0, math.prod(shape) * dtype.itemsize, *shape
        return _Offer(output_shapes, entries)

    def _call(
        self, arrays: list[Array], offer: _Offer | None, state: Sequence[Kept], given: Context | None
    ) -> tuple[list[Array], Sequence[Kept]]:
        output_shapes, entries = offer or self._offer(arrays, self._no_outputs)
        try:
            outputs = list(map(np.empty, output_shapes, self._output_dtypes))
        except MemoryError:  # the call itself says which result has no room
            if offer is None:
                raise
            return self._call(arrays, None, state, given)
        entries = entries.copy()
        for k, array in zip(self._address_places, arrays + outputs):  # noqa: B905 (it is quicker so)
            try:
                entries[k] = _address_of(_as_c_bytes(array))
            except (TypeError, ValueError):  # read-only, empty or bfloat16; this way is four times slower
                entries[k] = array.ctypes.data
        rooms = self._enter_state(entries, state) if state else ()
        try:
            context = given or self._idle.pop()
        except IndexError:
            context = self.new_context()
        try:
            context.table[:] = sent = self._table.format.pack(*entries)
            if self._check_weights:
                self._check_weights()
            status = self._library.run(context.address, self._weights, context.table_address)
            if self._check_weights:
                self._check_weights()
            if status:
                raise context.error(status)
            if offer is None or state or context.table.tobytes() != sent:
                table = self._table.format.unpack(context.table)
                outputs = self._collected(outputs, table, context)
                if offer is None or _shapes_of(outputs) != output_shapes:
                    self._remember(arrays, outputs)
                state = self._after_call(state, rooms, table, context) if state else ()
        finally:
            if given is None:
                self._idle.append(context)
        return outputs, state

    def _enter_state(self, entries: list[int], state: Sequence[Kept]) -> list[Block]:
        """Gives the room that is offered for each next value."""
        rooms = []
        for kept, has_spare_rows, place, next_place in zip(
            state, self._has_spare_rows, self._table.state, self._table.next_state, strict=True
        ):
            rooms.append(room := NO_BLOCK if has_spare_rows else kept.room_for_next())
            entries[place.whole] = kept.block.address, *kept.shape
            entries[next_place.whole] = room.address, room.memory.size, *kept.shape
        return rooms

    def _collected(self, offered: Sequence[Array], table: tuple[int, ...], context: Context) -> list[Array]:
        """The outputs, from wherever the table says that they are."""
        outputs = []
        for array, (address, sizes) in zip(offered, self._table.outputs, strict=True):
            if table[sizes] != array.shape:
                array = _own_array(context, table[address], table[sizes], array.dtype)
            outputs.append(array)
        return outputs

    def _remember(self, arrays: Sequence[Array], outputs: Sequence[Array]) -> None:
        """A large output whose size may come from data says nothing of the next call's."""
        if len(self._offers) >= _MOST_REMEMBERED_SHAPES:
            self._offers.clear()
        output_shapes = tuple(
            array.shape if is_foreseeable or array.nbytes < _LARGE_BYTES else (0,) * array.ndim
            for array, is_foreseeable in zip(outputs, self._is_foreseeable, strict=True)
        )
        self._offers[_shapes_of(arrays)] = self._offer(arrays, output_shapes)

    def _after_call(
        self, state: Sequence[Kept], rooms: Sequence[Block], table: tuple[int, ...], context: Context
    ) -> list[Kept]:
        found = []
        for k, (kept, block, (address, sizes)) in enumerate(
            zip(state, rooms, self._table.next_state, strict=True)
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


def _shapes_of(arrays: Sequence[Array]) -> Shapes:
    return tuple([array.shape for array in arrays])


def _drop_contexts_of_parent() -> None:
    for executable in _executables:
        executable._idle = []


os.register_at_fork(after_in_child=_drop_contexts_of_parent)

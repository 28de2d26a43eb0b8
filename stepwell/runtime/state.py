"""The tensors that a model keeps from one call to the next.

Most have two blocks of memory. A call reads one and writes the other, and they change places only once it has
succeeded. One that is appended to has a single block, whose spare rows count only once its length says so. So
the runtime copies nothing, and a call that fails leaves the state as it was.
"""

from __future__ import annotations

import contextlib
import math
import os
import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from stepwell.runtime.blocks import Array, Block

NO_BLOCK = Block.of(np.empty(0, np.uint8))

_states: weakref.WeakSet[State] = weakref.WeakSet()


class Kept(NamedTuple):
    """One tensor of the state."""

    block: Block
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    spare: Block = NO_BLOCK
    is_own: bool = False
    """Whether its block may be written to later. A first value belongs to the program."""
    has_grown: bool = False

    @staticmethod
    def of(array: Array) -> Kept:
        return Kept(Block.of(array), array.shape, array.dtype)

    def room_for_next(self) -> Block:
        """Where a call may write the next value. Doubling makes the cost of growth constant for each row."""
        count = math.prod(self.shape) * self.dtype.itemsize
        needed = count + count // 8 if self.has_grown else count
        if self.spare.memory.size < needed:
            with contextlib.suppress(MemoryError):  # the call may need less, and reports it if not
                return Block.empty(2 * count if self.has_grown else count)
        return self.spare

    def followed_by(self, block: Block, shape: tuple[int, ...]) -> Kept:
        spare = self.block if self.is_own else NO_BLOCK
        return Kept(block, shape, self.dtype, spare, True, math.prod(shape) > math.prod(self.shape))


class State:
    """All the programs of one model share this, and find their tensors in it by name."""

    def __init__(self, values: Mapping[str, Array] | None = None) -> None:
        self.tensors = {name: Kept.of(array) for name, array in (values or {}).items()}
        """Those that a call has left. The others have their first values."""
        self.turn = threading.Lock()
        _states.add(self)

    def values(self) -> dict[str, Array]:
        """Copies of the tensors, which later calls leave alone."""
        with self.turn:
            return {name: k.block.tensor(k.shape, k.dtype).copy() for name, k in self.tensors.items()}

    def replace(self, names: Sequence[str], tensors: Sequence[Kept]) -> None:
        """It is one step, so that not even Ctrl-C can leave a part of the state behind the rest."""
        self.tensors = self.tensors | dict(zip(names, tensors, strict=True))

    def reset(self) -> None:
        with self.turn:
            self.tensors = {}

    def __reduce__(self) -> tuple[object, ...]:
        return State, (self.values(),)


def _drop_locks_of_parent() -> None:
    for state in _states:
        state.turn = threading.Lock()


os.register_at_fork(after_in_child=_drop_locks_of_parent)

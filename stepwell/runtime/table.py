"""Where each tensor's address and sizes stand in the table that compiled code is called with."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import NamedTuple

from stepwell.runtime.program import Program


class Place(NamedTuple):
    address: int
    """A result's capacity in bytes comes next."""
    sizes: slice

    @property
    def whole(self) -> slice:
        return slice(self.address, self.sizes.stop)


class Table:
    def __init__(self, program: Program) -> None:
        self.length = 0
        state_ranks = [spec.initial.ndim for spec in program.state]
        self.inputs = self._added([len(spec.shape or ()) for spec in program.inputs], head=1)
        self.state = self._added(state_ranks, head=1)
        self.outputs = self._added([len(spec.shape or ()) for spec in program.outputs], head=2)
        self.next_state = self._added(state_ranks, head=2)
        self.format = struct.Struct(f"{self.length}q")

    def _added(self, ranks: Sequence[int], *, head: int) -> list[Place]:
        places = []
        for rank in ranks:
            places.append(Place(self.length, slice(self.length + head, self.length + head + rank)))
            self.length += head + rank
        return places

"""The register tile of every product: `sums[row, column] += a[row, k] * panel[k, column]`.

It takes the sums to start from and gives the new ones, and touches memory only through the two readers that
it is given. So it serves any layout of rows, and panels that are packed, strided or widened as they are read.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from stepwell.dialects import loop
from stepwell.ir import Dim, Value, dims
from stepwell.ir.types import is_float
from stepwell.lowering.loops.scope import Carried, Scope, widened_to

Sums = Sequence[Sequence[Value]]
"""For each row, vectors that run across the columns."""

ReadRow = Callable[[int, Sequence[Dim], Dim], Value]
"""Gives a row's element from the row, the step on each summed axis, and the member of the group."""

ReadColumns = Callable[[int, Dim, Sequence[Dim], Dim], Value]
"""Gives a panel's elements from the number of the vector, the column within it, the steps and the member."""


@dataclass(frozen=True)
class Microkernel:
    scope: Scope
    steps: Sequence[Dim]
    """How many there are on each summed axis."""
    group: int
    """How many neighbours one step takes: in one dot instruction if they are integers, and else in turn."""
    read_row: ReadRow
    read_columns: ReadColumns
    prefetch: Callable[[Dim], None]
    """Is told the number of each step."""

    def added_to(self, sums: Sums) -> Sums:
        vectors = len(sums[0])

        def run(position: list[Dim], totals: Carried) -> Carried:
            if len(position) < len(self.steps):
                return self.scope.fold(
                    self.steps[len(position)], lambda i, sums: run([*position, i], sums), totals
                )
            self.prefetch(dims.linearize(position, dims.row_major_strides(self.steps)))
            if self.group > 1 and not is_float(totals[0].dtype):
                return self._dot(position, totals, vectors)
            for member in range(self.group):
                totals = self._multiply_add(position, member, totals, vectors)
            return totals

        flat = run([], [total for row in sums for total in row])
        return [flat[first : first + vectors] for first in range(0, len(flat), vectors)]

    def _multiply_add(self, position: Sequence[Dim], member: int, totals: Carried, vectors: int) -> Carried:
        lanes = loop.lanes_of(totals[0])
        columns = [self.read_columns(k, dims.lane(lanes), position, member) for k in range(vectors)]
        added = []
        for row in range(len(totals) // vectors):
            element = widened_to(self.read_row(row, position, member), lanes)
            added += [totals[row * vectors + k] + element * column for k, column in enumerate(columns)]
        return added

    def _dot(self, position: Sequence[Dim], totals: Carried, vectors: int) -> Carried:
        width = loop.lanes_of(totals[0]) * self.group
        column, member = dims.lane(width) // self.group, dims.lane(width) % self.group
        columns = [widened_to(self.read_columns(k, column, position, member), width) for k in range(vectors)]
        added = []
        for row in range(len(totals) // vectors):
            members = widened_to(self.read_row(row, position, dims.lane(self.group)), self.group)
            added += [
                loop.dot(totals[row * vectors + k], members, column) for k, column in enumerate(columns)
            ]
        return added

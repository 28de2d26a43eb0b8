"""The register tile of every product: `sums[row, column] += a[row, k] * panel[k, column]`.

It takes the sums to start from and gives the new ones, and touches memory only through the two readers that
it is given. So it serves any layout of rows, and panels that are packed, strided or widened as they are read.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from stepwell.dialects import arith, loop
from stepwell.dialects.schedules import covering
from stepwell.ir import Dim, Value, dims
from stepwell.ir.types import F32, I32, is_float
from stepwell.lowering.loops.scope import Carried, Scope, widened_to
from stepwell.lowering.loops.shuffles import sums_of_runs

Sums = Sequence[Sequence[Value]]
"""For each row, vectors that run across the columns."""

Factors = tuple[Value, Value]

ReadRow = Callable[[int, Sequence[Dim], Dim], Value]
"""Gives a row's element from the row, the step on each summed axis, and the member of the group."""

ReadColumns = Callable[[int, Dim, Sequence[Dim], Dim], Value]
"""Gives a panel's elements from the number of the vector, the column within it, the steps and the member."""


class Microkernel(NamedTuple):
    scope: Scope
    steps: Sequence[Dim]
    """How many there are on each summed axis."""
    group: int
    """How many neighbours one step takes: in one dot instruction if they are integers, and else in turn."""
    read_row: ReadRow
    read_columns: ReadColumns
    prefetch: Callable[[Dim], None] | None
    """Is told the number of the step at each turn of the innermost loop."""
    unroll: int = 1
    """How many steps one such turn takes."""
    read_scales: ReadColumns | None = None
    """Gives a factor that `read_columns` leaves out, and that the members of a group share."""
    read_block_scales: tuple[ReadRow, ReadColumns] | None = None
    """Give the two factors that turn the integer sums along the last summed axis into floats."""
    spreads_group: bool = False
    """Whether floats too take a group in one instruction, with a lane for each member of each column."""

    def added_to(self, sums: Sums) -> Sums:
        vectors = len(sums[0])

        def run(outer: list[Dim], totals: Carried) -> Carried:
            if len(outer) < len(self.steps) - 1:
                count = self.steps[len(outer)]
                return self.scope.fold(count, lambda i, sums: run([*outer, i], sums), totals)
            if self.read_block_scales is None:
                return run_last(outer, totals)
            zeros = widened_to(self.scope.literal(0, I32), loop.lanes_of(totals[0]))
            block = run_last(outer, [zeros] * len(totals))
            scaled = self._scaled_block(*self.read_block_scales, [*outer, 0], block, vectors)
            return _accumulated(totals, scaled)

        def run_last(outer: list[Dim], totals: Carried) -> Carried:
            count = self.steps[-1]
            for first, turns, length in self.scope.strips(0, count, covering((self.unroll,), count)):
                totals = self.scope.fold(turns, functools.partial(turn, outer, first, length), totals)
            return totals

        def turn(outer: list[Dim], first: Dim, length: int, number: Dim, totals: Carried) -> Carried:
            start = first + number * length
            if self.prefetch:
                self.prefetch(dims.linearize([*outer, start], dims.row_major_strides(self.steps)))
            for k in range(length):
                if k:
                    loop.keep_order()
                totals = step([*outer, start + k], totals)
            return totals

        def step(position: list[Dim], totals: Carried) -> Carried:
            if self.spreads_group:
                return _accumulated(totals, self._spread_factors(position, totals, vectors))
            if self.group > 1 and not is_float(totals[0].dtype):
                return self._dot(position, totals, vectors)
            if self.read_scales:
                return self._scaled(self.read_scales, position, totals, vectors)
            for member in range(self.group):
                totals = _accumulated(totals, self._factors(position, member, totals, vectors))
            return totals

        flat: Carried = [total for row in sums for total in row]
        if self.spreads_group:
            zeros = widened_to(self.scope.literal(0, flat[0].dtype), loop.lanes_of(flat[0]) * self.group)
            parts = sums_of_runs(run([], [zeros] * len(flat)), self.group)
            flat = [total + part for total, part in zip(flat, parts, strict=True)]
        else:
            flat = run([], flat)
        return [flat[first : first + vectors] for first in range(0, len(flat), vectors)]

    def _factors(
        self, position: Sequence[Dim], member: int, like: Carried, vectors: int
    ) -> Iterator[Factors]:
        """A row is read only when it is asked for, and so stands beside the sums that take it."""
        lanes = loop.lanes_of(like[0])
        columns = [
            widened_to(self.read_columns(k, dims.lane(lanes), position, member), lanes)
            for k in range(vectors)
        ]
        for row in range(len(like) // vectors):
            element = widened_to(self.read_row(row, position, member), lanes)
            yield from ((element, column) for column in columns)

    def _scaled(self, read: ReadColumns, position: Sequence[Dim], totals: Carried, vectors: int) -> Carried:
        lanes = loop.lanes_of(totals[0])
        sums: Carried = [a * b for a, b in self._factors(position, 0, totals, vectors)]
        for member in range(1, self.group):
            sums = _accumulated(sums, self._factors(position, member, totals, vectors))
        scales = [widened_to(read(k, dims.lane(lanes), position, 0), lanes) for k in range(vectors)]
        return _accumulated(totals, zip(sums, itertools.cycle(scales)))

    def _scaled_block(
        self,
        read_row: ReadRow,
        read_columns: ReadColumns,
        position: Sequence[Dim],
        sums: Carried,
        vectors: int,
    ) -> Iterator[Factors]:
        lanes = loop.lanes_of(sums[0])
        for k, part in enumerate(sums):
            row_scale = widened_to(read_row(k // vectors, position, 0), lanes)
            column_scales = widened_to(read_columns(k % vectors, dims.lane(lanes), position, 0), lanes)
            yield arith.cast(part, F32) * row_scale, column_scales

    def _dot(self, position: Sequence[Dim], totals: Carried, vectors: int) -> Carried:
        lanes = loop.lanes_of(totals[0]) * self.group
        groups = self._groups(position, len(totals) // vectors, vectors, lanes)
        return [loop.dot(total, *pair) for total, pair in zip(totals, groups, strict=True)]

    def _spread_factors(self, position: Sequence[Dim], like: Carried, vectors: int) -> Iterator[Factors]:
        lanes = loop.lanes_of(like[0])
        for members, columns in self._groups(position, len(like) // vectors, vectors, lanes):
            yield loop.shuffle(members, members, lanes=[k % self.group for k in range(lanes)]), columns

    def _groups(self, position: Sequence[Dim], rows: int, vectors: int, lanes: int) -> Iterator[Factors]:
        """For each sum: the members of its row's group, and those of each of its columns in turn."""
        column, member = dims.lane(lanes) // self.group, dims.lane(lanes) % self.group
        columns = [widened_to(self.read_columns(k, column, position, member), lanes) for k in range(vectors)]
        for row in range(rows):
            members = widened_to(self.read_row(row, position, dims.lane(self.group)), self.group)
            yield from ((members, each) for each in columns)


def _accumulated(totals: Carried, products: Iterable[Factors]) -> Carried:
    return [loop.multiply_add(total, a, b) for total, (a, b) in zip(totals, products, strict=True)]

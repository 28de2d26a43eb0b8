"""The register tile of every matrix product: `sums[row, column] += a[row, k] * panel[k, column]`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from stepwell.dialects import loop
from stepwell.ir import Dim, DType, Value, dims
from stepwell.lowering.loops.scope import Carried, Scope, widened_to


@dataclass(frozen=True)
class Microkernel:
    scope: Scope
    dtype: DType
    """That of the sums."""
    depth: Sequence[Dim]
    """The sizes of the summed axes."""
    width: int
    """The columns of a panel."""
    lanes: int
    group: int = 1
    """How many neighbours on the last summed axis one instruction takes."""

    def emit(
        self,
        rows: int,
        read_row: Callable[[int, Sequence[Dim]], Value],
        panels: Sequence[Value],
        prefetch: tuple[Value, Dim] | None = None,
    ) -> list[list[Value]]:
        """The sums of each row, as vectors that run across the panels.

        `read_row` gives a row's element, or group of them, at a position on the summed axes. `prefetch`
        is where to start fetching ahead, and how far to move on at each step.
        """
        scope, lanes, group = self.scope, self.lanes, self.group
        steps = [*self.depth[:-1], self.depth[-1] // group]
        columns = [(panel, column) for panel in panels for column in range(0, self.width, lanes)]

        def run(position: list[Dim], sums: Carried) -> Carried:
            if len(position) < len(steps):
                return scope.fold(steps[len(position)], lambda i, sums: run([*position, i], sums), sums)
            step = dims.linearize(position, dims.row_major_strides(steps))
            if prefetch is not None:
                scope.prefetch(prefetch[0], step * prefetch[1])
            weights = [
                scope.load(panel, (step * self.width + column) * group, lanes * group, invariant=True)
                for panel, column in columns
            ]
            totals, result = iter(sums), []
            for row in range(rows):
                element = read_row(row, [*position[:-1], position[-1] * group])
                element = widened_to(element, lanes if group == 1 else group)
                result += [self._add_product(next(totals), element, vector) for vector in weights]
            return result

        zero = widened_to(scope.literal(self.dtype.type(0).item(), self.dtype), lanes)
        sums = run([], [zero] * (rows * len(columns)))
        return [list(sums[row * len(columns) : (row + 1) * len(columns)]) for row in range(rows)]

    def _add_product(self, total: Value, element: Value, weights: Value) -> Value:
        return total + element * weights if self.group == 1 else loop.dot(total, element, weights)

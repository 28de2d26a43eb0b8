"""Schedules for the stages that visit each point once: maps, scans, sorts and scatters."""

from __future__ import annotations

import dataclasses
import math

from stepwell.dialects import tile
from stepwell.dialects.schedules import Tasks, Transposed, Unrolled, Vectors, Windows, can_vectorize
from stepwell.ir import Op, Value, dims
from stepwell.ir.dims.polynomial import symbols_of
from stepwell.ir.types import is_float
from stepwell.lowering.costs import cycles_of
from stepwell.lowering.schedule.estimates import (
    TASK_CYCLES,
    Setting,
    is_contiguous,
    lanes_along,
    regular_lanes,
    step_of,
    vector_cycles,
)
from stepwell.target import CACHE_LINE

# Eight sums, a row of taps and one input fit in sixteen registers.
_MOST_PIXELS, _MOST_TAPS = 8, 7
# Independent vectors in a reduction hide the latency of each add, and read whole cache lines.
_SUM_VECTORS = 4
# A function of more cycles is a long chain of instructions that wait for each other, so two run side by side.
_LONG_CYCLES = 6
_SORT_STEPS, _SCAN_STEPS = 40, 2
# In a row of fewer elements for each that a sort keeps, too many vectors hold a candidate.
_LEAST_SKIPPED = 100
# The thread pool runs a kernel of fewer cycles on the caller's thread anyway.
_LEAST_SHARED_CYCLES = 6000
_LINE = CACHE_LINE // 4


def schedule_map(stage: Op, setting: Setting) -> Vectors:
    """The first of the strategies that suits the stage."""
    points = _Points(stage, setting)
    special = (points.unrolled, points.transposed, points.scalars, points.windows, points.shared_lanes)
    strategy = next(filter(None, (attempt() for attempt in special)), None) or points.vectors()
    return dataclasses.replace(strategy, sum_lanes=points.sum_lanes(), tasks=points.tasks(strategy))


def _term_of(reduction: Op) -> Value:
    return reduction.regions[0].yielded[0]


class _Points:
    """What the strategies need to know of a stage. Each gives a schedule, or None if it does not suit."""

    def __init__(self, stage: Op, setting: Setting) -> None:
        self.stage = stage
        self.setting = setting
        self.lanes = setting.target.lanes(4)
        self.axes = tile.axes_of(stage)
        self.value = stage.regions[0].yielded[0]
        self.ops = list(tile.formula_ops(*stage.regions[0].yielded))
        self.reductions = [op for op in self.ops if op.name == "tile.reduce"]

    def depends(self, op: Op, axis: tile.Axis) -> bool:
        return self.setting.variables.depends(op.result, axis)

    def reductions_along(self, axis: tile.Axis) -> list[Op]:
        return [reduction for reduction in self.reductions if self.depends(reduction, axis)]

    def runs_along_memory(self, reduction: Op) -> bool:
        return is_contiguous(_term_of(reduction), tile.axes_of(reduction)[-1], self.setting)

    def unrolled(self) -> Unrolled | None:
        """The rows of a fixed matrix share their parts, and are constants once they are written out."""
        rows = symbols_of(*(op["row"] for op in self.ops if op.name == "tile.mix"))
        axes = tuple(
            k for k, axis in enumerate(self.axes) if axis.variable.atom in rows and isinstance(axis.size, int)
        )
        return Unrolled(lanes=(self.lanes if len(axes) < len(self.axes) else 1,), axes=axes) if axes else None

    def transposed(self) -> Transposed | None:
        """For a map whose loads run along another axis than its stores."""
        if self.stage.name != "tile.map" or not self.axes:
            return None
        *others, last = self.axes
        is_hoisted = not all(
            self.depends(reduction, axis) for reduction in self.reductions for axis in self.axes
        )
        stores_vectors = dims.coefficient(self.stage["address"], last.variable) == 1 and self.fills_a_vector(
            last
        )
        if is_hoisted or not stores_vectors or is_contiguous(self.value, last, self.setting):
            return None
        if any(map(self.runs_along_memory, self.reductions)):
            return None
        for k, axis in enumerate(others):
            is_read_along = self.setting.variables.depends(self.value, axis) and is_contiguous(
                self.value, axis, self.setting
            )
            if is_read_along and self.fills_a_vector(axis):
                # Without sums to keep in registers, a whole cache line is stored at once.
                stores_lines = (
                    not self.reductions and self.setting.estimate(last.size) % (2 * self.lanes) == 0
                )
                pixels = max(_LINE, self.lanes) if stores_lines else self.lanes
                return Transposed(lanes=(self.lanes,), axis=k, pixels=pixels, stride=self.stride(last, last))
        return None

    def fills_a_vector(self, axis: tile.Axis) -> bool:
        return self.setting.estimate(axis.size) >= self.lanes

    def scalars(self) -> Vectors | None:
        """For a stage whose last axis cannot have vectors, or whose reductions make better use of them."""
        if not self.axes or not can_vectorize(self.stage, last := self.axes[-1]):
            return Vectors(lanes=(1,))
        if self.stage.name == "tile.scan" and dims.coefficient(self.stage["address"], last.variable) != 1:
            return Vectors(lanes=(1,))
        for reduction in self.reductions_along(last):
            is_long = self.setting.estimate(tile.axes_of(reduction)[-1].size) >= 4
            if (
                is_long
                and self.runs_along_memory(reduction)
                and not is_contiguous(reduction.result, last, self.setting)
            ):
                return Vectors(lanes=(1,))
        return None

    def windows(self) -> Windows | None:
        """For a window that slides along the last axis but one."""
        if self.stage.name != "tile.map" or len(self.axes) < 2:
            return None
        row = self.axes[-2]
        if (stride := self.stride(row, self.axes[-1])) is None:
            return None
        # The last run of pixels overlaps the one before it, so all runs are made about as long.
        count = row.size if isinstance(row.size, int) and row.size else _MOST_PIXELS
        return Windows(
            lanes=(self.lanes,), pixels=dims.ceildiv(count, dims.ceildiv(count, _MOST_PIXELS)), stride=stride
        )

    def shared_lanes(self) -> Windows | None:
        """For pixels that share a vector which is put together lane by lane, as in a group norm."""
        if self.stage.name != "tile.map" or len(self.axes) < 2 or self.reductions:
            return None
        *_, row, last = self.axes
        irregular = [op for op in self.ops if op.name == "tile.load" and step_of(op, last) is None]
        is_shared = irregular and not any(self.depends(load, row) for load in irregular)
        is_narrowed = regular_lanes(last, self.stage["address"], self.value, self.lanes) < self.lanes
        suits = is_shared and is_narrowed and self.fills_a_vector(last) and self.fills_a_vector(row)
        return Windows(lanes=(self.lanes,), pixels=_MOST_PIXELS) if suits else None

    def stride(self, row: tile.Axis, last: tile.Axis) -> int | None:
        """How many taps a short window moves by, for one step along a row."""
        inner = self.reductions_along(last)
        if len(inner) != 1:
            return None
        taps = tile.axes_of(inner[0])[-1]
        if not isinstance(taps.size, int) or taps.size > _MOST_TAPS:
            return None
        for load in tile.formula_ops(inner[0].result):
            if (
                load.name == "tile.load"
                and (step := step_of(load, row))
                and (tap_step := step_of(load, taps))
            ):
                if isinstance(stride := dims.floordiv(step, tap_step), int):
                    return stride
        return None

    def vectors(self) -> Vectors:
        last = self.axes[-1]
        if self.reductions_along(last) or self.stage.name == "tile.scan":
            return Vectors(lanes=(_SUM_VECTORS * self.lanes, self.lanes))
        if not isinstance(last.size, int) and any(
            op.dialect == "arith" and cycles_of(op) > _LONG_CYCLES for op in self.ops
        ):
            return Vectors(lanes=(2 * self.lanes, self.lanes))
        return Vectors(lanes=lanes_along(last, self.stage["address"], self.value, self.lanes))

    def sum_lanes(self) -> tuple[int, ...]:
        if self.stage.name == "tile.sort":
            return (2 * self.lanes if self.has_few_candidates() else 1,)
        if not self.reductions:
            return (1,)
        has_latency = all(is_float(reduction.result.dtype) for reduction in self.reductions)
        return (_SUM_VECTORS * self.lanes, self.lanes) if has_latency else (self.lanes,)

    def has_few_candidates(self) -> bool:
        """Whether a sort may keep so few of a row that most vectors of it hold none."""
        (along,) = tile.axes_of(self.stage, "along")
        is_long = not dims.refuted(along.size >= _LEAST_SKIPPED * self.stage["count"])
        return (
            is_long and along.size != self.stage["count"] and is_contiguous(self.value, along, self.setting)
        )

    def point_cycles(self, strategy: Vectors) -> float:
        is_vectorised = strategy.lanes[0] > 1 or self.reductions
        cycles = vector_cycles(self.value, self.setting) / (self.lanes if is_vectorised else 1)
        if "along" in self.stage.attributes:
            steps = _SORT_STEPS if self.stage.name == "tile.sort" else _SCAN_STEPS
            cycles *= self.setting.points(tile.axes_of(self.stage, "along")) * steps
        return cycles * (_MOST_PIXELS if isinstance(strategy, Unrolled) else 1)

    def tasks(self, strategy: Vectors) -> Tasks | None:
        loops, cycles = strategy.loops(self.stage), self.point_cycles(strategy)
        if not loops or self.setting.is_in_tile or self.stage.name == "tile.scatter":
            return None
        is_fixed = all(
            isinstance(axis.size, int) for op in (self.stage, *self.reductions) for axis in tile.axes_of(op)
        )
        is_fill = not self.setting.variables[self.value] and self.stage.name == "tile.map"
        if (
            (is_fixed or is_fill)
            and self.total_cycles(cycles) < _LEAST_SHARED_CYCLES
            and "along" not in self.stage.attributes
        ):
            return None
        last = len(loops) - 1
        pixels = strategy.pixels if isinstance(strategy, Windows) else None
        # Splitting inside a hoisted reduction would repeat it in every task.
        hoisted_at = [
            max(sum(self.depends(reduction, axis) for axis in loops) - 1, 0) for reduction in self.reductions
        ]
        deepest = min([last if pixels is None else last - 1, *hoisted_at])
        split, step_cycles = last, cycles
        while split > deepest or (
            split > 0 and step_cycles * self.setting.points([loops[split]]) < 2 * TASK_CYCLES
        ):
            step_cycles *= self.setting.points([loops[split]])
            split -= 1
        if split == last - 1:
            step_cycles *= pixels or 1
        chunk = max(round(TASK_CYCLES / max(step_cycles, 0.01)), 1)
        if split == last and strategy.lanes[0] > 1:
            # Whole vectors, and whole cache lines so that two threads do not write to one.
            chunk = dims.round_up(chunk, math.lcm(strategy.lanes[0], _LINE))
        return Tasks(split=split, chunk=chunk, cycles=round(cycles, 2))

    def total_cycles(self, point_cycles: float) -> float:
        """A hoisted reduction may be far longer than the loops after it."""
        reduced = sum(self.setting.points(tile.axes_of(reduction)) for reduction in self.reductions)
        return self.setting.points(self.axes) * point_cycles + reduced

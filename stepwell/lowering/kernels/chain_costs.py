"""The cost model of chains. It weighs recomputed borders, reread weights and idle threads against traffic.

Costs are cycles, summed over all threads. Every candidate tile is costed at once, as NumPy arrays with one
axis for each axis of the tile. Where sizes are open, one more before those has the scenarios.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from stepwell.ir import Dim, Op, Shape, Value, dims
from stepwell.ir.types import F32
from stepwell.lowering.kernels.bounds import Box, Reach, StageBounds
from stepwell.lowering.kernels.footprints import Footprint
from stepwell.lowering.kernels.groups import assembly_of
from stepwell.lowering.kernels.scenarios import LARGE, SMALL, USUAL, Scenarios
from stepwell.lowering.products import registers
from stepwell.target import Target

Tile = tuple[int | None, ...]

# Calling a kernel with memory for its result; starting it on all threads, and waiting for the last of them.
_CALL_CYCLES, _KERNEL_CYCLES = 800, 3000
# Finding a stage's bounds and entering its loops, once for each tile.
_STAGE_CYCLES = 150
# Each run of neighbouring elements in a box enters a loop, and outside the cache waits for the prefetcher.
_RUN_CYCLES, _COLD_RUN_CYCLES = 60, 700
# The bytes that a core moves in a cycle, by how many a tensor has: within its own cache, within the shared
# one, and beyond. Chaining an inverted residual block was even at 1.8 MB on Zen 3, and 1.6 times faster at 10
# MB.
_NEAR_RATE, _SHARED_RATE, _FAR_RATE = 48, 9, 4.5
_SHARED_BYTES = 4 << 20
# Two kernels seldom share their work out alike, so even a small tensor is partly read from another core.
_OTHER_CORE_RATE = 20
# Scratch that overflows a core's cache is at least not wanted by any other.
_SPILL_RATE = 20
# A product copies an operand that is not packed into panels, and prefetches one that is.
_COPY_RATE, _PREFETCH_RATE = 12, 10
# A product loses about this many rows' time to cold panels, and a share for each that its last tile lacks.
_IDLE_ROWS, _SPARE_ROW_COST = 0.7, 0.6
# Code serves any number of threads. Few are usual, but tiles must not starve more.
_THREADS = ((2, 0.95), (8, 0.05))
# Below this share of its time, a gain is within the model's error.
_LEAST_GAIN = 0.03
# In 19 models, no chain that took even 1.2 times as long as its stages apart went on to gain with more.
_HOPELESS = 1.3
# What a chain may lose on the smallest inputs.
_MOST_LOSS, _NEGLIGIBLE_CYCLES = 0.1, 30_000
# How much its speed on those, for each of their elements, counts in the choice of a tile.
_SMALL_WEIGHT = 0.05
# Memory counts beside time for a tensor that grows with the square of a length, or is both larger than this
# and far larger than the chain's result; and so it does for scratch beyond this.
_MOST_SPARE_BYTES, _MEMORY_WEIGHT = 8 << 20, 8
# Padding and rounding make a linear size grow a little unevenly.
_QUADRATIC_MARGIN = 1.5
_MOST_CANDIDATES = 2000


class Tilings:
    """The costs of a growing chain, for each way of cutting the loops of its last stage."""

    def __init__(self, shape: Shape, scenarios: Scenarios, target: Target, *, is_fixed: bool) -> None:
        """`is_fixed` says that none of the chain's sizes is open."""
        self.shape = shape
        self.scenarios = scenarios
        self.is_fixed = is_fixed
        self.result_bytes = 0
        self.has_weights = False
        self.open_axes = {axis for axis, size in enumerate(shape[:-1]) if not isinstance(size, int)}
        self.is_hopeless = False
        """Whether neither this chain nor any longer one will gain."""
        self.options = _tile_sizes(shape, scenarios)
        self.grids = np.ix_(*self.options)
        self.costs = _Costs(shape, self.grids, self.size_of, target)

    def size_of(self, dim: Dim) -> Any:
        """A number, or an array with the scenarios along its first axis."""
        if isinstance(dim, int):
            return max(dim, 1)
        values = self.scenarios.values(dim)
        return values[USUAL] if self.is_fixed else values.reshape(3, *[1] * len(self.shape))

    def add(self, stage: Op, footprint: Footprint, bounds: StageBounds) -> None:
        self.has_weights |= any(bounds.reads[k][0].constant is not None for k in footprint.panel_reads)
        followed = {reach.axis for reach in bounds.domain if reach is not None}
        # Each tile along an open axis would repeat the stage, and a sum over that axis would be quadratic.
        self.is_hopeless |= not followed >= self.open_axes
        weight = _MEMORY_WEIGHT if self.is_worth_not_storing(stage.result) else 1
        self.costs.add(stage, footprint, bounds, weight)

    def is_worth_not_storing(self, value: Value) -> bool:
        """Whether a tensor is like an attention's scores, which would take far more memory than the rest."""
        _, usual, large = math.prod(
            map(self.scenarios.values, value.shape), start=np.full(3, value.dtype.itemsize)
        )
        self.result_bytes = self.result_bytes or large
        is_quadratic = large > usual * self.scenarios.scales[LARGE] * _QUADRATIC_MARGIN
        # Between layers with weights, sizes differ only by their counts of channels.
        is_inflated = not self.has_weights and large > max(_MOST_SPARE_BYTES, 8 * self.result_bytes)
        return bool(is_quadratic or is_inflated)

    def best(self, units: Sequence[int]) -> tuple[Tile, float]:
        """The best tile whose sizes are multiples of these, and the cycles that it saves at usual sizes."""
        if len(self.costs.stages) == 1 or self.is_hopeless:
            return (), 0
        apart, chained = self.costs.apart, self.costs.chained()
        is_allowed: Any = True
        on_small_inputs = 0
        if not self.is_fixed:
            aparts = np.broadcast_to(np.ravel(apart), 3)
            chaineds = np.broadcast_to(chained, (3, *map(len, self.options)))
            is_allowed = chaineds[SMALL] <= aparts[SMALL] * (1 + _MOST_LOSS) + _NEGLIGIBLE_CYCLES
            on_small_inputs = chaineds[SMALL] / self.scenarios.scales[SMALL] * _SMALL_WEIGHT
            apart, chained = self.weighed(aparts), self.weighed(chaineds)
        least = np.min(chained)
        self.is_hopeless = bool(least > apart * _HOPELESS)
        if least > apart * (1 - _LEAST_GAIN):
            return (), 0
        for grid, unit, size in zip(self.grids, units, self.shape, strict=True):
            is_allowed = is_allowed & ((grid % unit == 0) | (grid == _whole(size)))
        chained = np.where(is_allowed, chained, np.inf)
        choice = np.unravel_index((chained + on_small_inputs).argmin(), chained.shape)
        sizes = [options[k] for options, k in zip(self.options, choice, strict=True)]
        tile = tuple(None if n == _whole(size) else n for n, size in zip(sizes, self.shape, strict=True))
        gain = float(apart - chained[choice])
        return tile, gain if gain > _LEAST_GAIN * apart else 0

    def weighed(self, cycles: Any) -> Any:
        """The mean over usual and large inputs, brought to the usual size."""
        return (cycles[USUAL] + cycles[LARGE] / self.scenarios.scales[LARGE]) / 2


def _whole(size: Dim) -> int:
    """The size of a tile that spans an axis."""
    return size if isinstance(size, int) else dims.MAX_SIZE


def _tile_sizes(shape: Shape, scenarios: Scenarios) -> list[list[int]]:
    """The sizes to try along each axis. Only the last axis may be whole if its size is open."""

    def along(axis: int, size: Dim) -> list[int]:
        count = int(scenarios.values(size)[LARGE])
        if axis == len(shape) - 1:  # vectors run along it
            is_even = [isinstance(size, int) and size % (16 * parts) == 0 for parts in (2, 4)]
            return [
                _whole(size),
                *(count // parts for parts, even in zip((2, 4), is_even, strict=True) if even),
            ]
        if not isinstance(size, int):
            return [n for n in (132, 96, 72, 48, 32, 24, 16, 12, 8, 4, 1) if n <= count]
        even = {dims.ceildiv(size, parts) for parts in (1, 2, 3, 4, 6, 8, 12, 16, 32)}
        even |= {dims.round_up(n, 4) for n in even} | {144, 96, 48, 24, 12, 8, 4, 2, 1}
        return sorted((n for n in even if n <= size), reverse=True)

    options = [along(axis, size) for axis, size in enumerate(shape)]
    while math.prod(map(len, options)) > _MOST_CANDIDATES:
        longest = max(options, key=len)
        longest[:] = [*longest[:-1:2], longest[-1]] if len(longest) > 2 else longest[-1:]
    return options


def _excess(ratio: Any) -> Any:
    """It rises from 0 to 1 as a ratio goes from 1 to 2."""
    return np.minimum(np.maximum(ratio - 1, 0), 1)


def _slowing(rows: Any, height: int) -> Any:
    """How much longer a product takes over these rows than at its best."""
    return 1 + (_IDLE_ROWS + _SPARE_ROW_COST * (-rows % height)) / rows


class _Costs:
    """Arrays hold a figure for one tile, for each scenario and candidate."""

    def __init__(
        self, shape: Shape, grids: Sequence[Any], size_of: Callable[[Dim], Any], target: Target
    ) -> None:
        self.size_of = size_of
        self.target = target
        sizes = list(map(size_of, shape))
        counts = [-(-size // grid) for size, grid in zip(sizes, grids, strict=True)]
        self.tile_count: Any = math.prod(counts, start=np.ones((), int))
        self.mean_sizes = [size / count for size, count in zip(sizes, counts, strict=True)]
        # The threads wait for whichever has the largest tiles.
        self.largest = list(map(np.minimum, grids, sizes))
        self.unevenness: Any = math.prod(a / b for a, b in zip(self.largest, self.mean_sizes, strict=True))
        self.extents: dict[Hashable, Any] = {}
        self.stages: list[Op] = []
        self.apart: Any = 0.0
        """The cost of the stages as kernels of their own."""
        self.work: Any = 0.0
        self.scratch_bytes: list[Any] = []
        self.panel_bytes: Any = 0.0
        """The packed weights that a tile reads."""

    def extent(self, reach: Reach | None, size: Dim, *, is_largest: bool = False) -> Any:
        """The length of a box, in the mean tile or in the largest."""
        if reach is None or reach.is_prefix:
            return self.size_of(size)
        key = reach.axis, reach.scale.as_integer_ratio(), reach.halo, size, is_largest
        if key not in self.extents:
            tile = (self.largest if is_largest else self.mean_sizes)[reach.axis]
            self.extents[key] = np.minimum(tile * float(reach.scale) + reach.halo, self.size_of(size))
        return self.extents[key]

    def bytes_in(self, box: Box, value: Value) -> Any:
        return math.prod(map(self.extent, box, value.shape), start=value.dtype.itemsize)

    def runs_in(self, box: Box, shape: Shape) -> Any:
        """One for each position on the axes before the last that is cut."""
        runs: Any = 1
        outer_points: Any = 1
        for reach, size in zip(box, shape, strict=True):
            extent = self.extent(reach, size)
            if reach is not None:
                runs = np.where(extent < self.size_of(size), outer_points, runs)
            outer_points = outer_points * extent
        return runs

    def bytes_of(self, value: Value) -> Any:
        return math.prod(map(self.size_of, value.shape), start=value.dtype.itemsize)

    def overflow(self, resident_bytes: Any) -> Any:
        """The share of so many bytes that does not stay in a core's cache."""
        return _excess(2 * resident_bytes / self.target.level2_bytes)

    def handing_over(self, value: Value) -> Any:
        """The cycles for which one kernel's writing and the next one's reading of a tensor wait."""
        size = self.bytes_of(value)
        beyond_own, beyond_shared = self.overflow(size), _excess(size / _SHARED_BYTES)
        slow_rate = _SHARED_RATE + beyond_shared * (_FAR_RATE - _SHARED_RATE)
        return 2 * size * (beyond_own / slow_rate + (1 - beyond_own) / _OTHER_CORE_RATE)

    def add(self, stage: Op, footprint: Footprint, bounds: StageBounds, weight: float) -> None:
        """`weight` is how much it counts that the stage's result is not stored."""
        is_interior = any(assembly_of(other) and other.operands[0] is stage.result for other in self.stages)
        self.stages.append(stage)
        if footprint.is_rare:
            self.apart = self.apart + _KERNEL_CYCLES
            return
        whole, in_tile = self.work_of(footprint, bounds.domain)
        self.apart = self.apart + whole + np.minimum(whole, _KERNEL_CYCLES) + _CALL_CYCLES
        is_cold = self.overflow(self.bytes_of(stage.result)) if len(self.stages) == 1 else 0
        run_cycles = self.runs_in(bounds.domain, footprint.shape) * (_RUN_CYCLES + is_cold * _COLD_RUN_CYCLES)
        self.work = self.work + in_tile + run_cycles + _STAGE_CYCLES
        if len(self.stages) > 1 and not is_interior:
            self.scratch_bytes.append(self.bytes_in(bounds.result, stage.result))
            self.apart = self.apart + self.handing_over(stage.result) * weight
        for k in footprint.panel_reads:
            value, box = bounds.reads[k]
            read = self.bytes_in(box, value)
            if not footprint.is_packed:
                self.apart = self.apart + self.bytes_of(value) / _COPY_RATE
                self.work = self.work + read / _COPY_RATE
            else:
                reread = np.maximum(read - self.bytes_of(value) / self.tile_count, 0)
                self.panel_bytes = self.panel_bytes + read
                waiting = np.maximum(reread / _PREFETCH_RATE - in_tile * 0.8, reread / _NEAR_RATE / 2)
                self.work = self.work + waiting * self.overflow(self.panel_bytes)

    def work_of(self, footprint: Footprint, domain: Box) -> tuple[Any, Any]:
        """The cycles of a stage's arithmetic, for all of it and for one tile."""
        lanes = self.target.lanes(4)
        reaches = dict(zip(map(dims.as_symbol, footprint.position), domain, strict=True))
        whole, in_tile = 0.0, 0.0
        for indices, cycles in footprint.work.items():
            limits = {index: index.limit or 1 for index in indices}
            whole = whole + math.prod(map(self.size_of, limits.values())) * cycles / lanes
            extents = (self.extent(reaches.get(index), limit) for index, limit in limits.items())
            in_tile = in_tile + math.prod(extents, start=cycles / lanes)
        if footprint.panel_width is not None:
            rows = math.prod(
                self.extent(domain[k], footprint.shape[k], is_largest=True) for k in footprint.row_axes
            )
            all_rows = math.prod(self.size_of(footprint.shape[axis]) for axis in footprint.row_axes)
            height = registers.tile_rows(self.target, max(footprint.panel_width // lanes, 1), F32)
            whole, in_tile = whole * _slowing(all_rows, height), in_tile * _slowing(rows, height)
        return whole, in_tile

    def chained(self) -> Any:
        # What one stage reads and what it writes must be in the cache together.
        neighbours = itertools.pairwise([*self.scratch_bytes, 0])
        resident = functools.reduce(np.maximum, (a + b for a, b in neighbours), 0)
        spilled = self.overflow(resident + np.minimum(self.panel_bytes, self.target.level2_bytes / 4))
        spill_rate = _SPILL_RATE + _excess(4 * resident / _SHARED_BYTES) * (_FAR_RATE - _SPILL_RATE)
        each = self.work + 2 * sum(self.scratch_bytes) * (spilled / spill_rate + (1 - spilled) / _NEAR_RATE)
        each = each * np.where(resident > _MOST_SPARE_BYTES, resident / _MOST_SPARE_BYTES, 1)
        turns = sum(
            share * np.maximum(np.ceil(self.tile_count / threads), self.unevenness) * threads
            for threads, share in _THREADS
        )
        total = each * self.tile_count
        # A small kernel runs on one thread, whether it is a chain or not.
        return (
            np.minimum(each * turns + _KERNEL_CYCLES, total * np.maximum(2, total / _KERNEL_CYCLES))
            + _CALL_CYCLES
        )

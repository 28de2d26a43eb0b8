"""What the schedulers share: likely sizes, the cost of a formula, and the vector widths that suit an axis."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from stepwell.dialects import tile
from stepwell.dialects.tile import Axis
from stepwell.ir import Dim, Op, Value, dims
from stepwell.ir.dims.polynomial import Kind, Symbol
from stepwell.lowering.costs import LOAD_CYCLES, MULTIPLY_ADD_CYCLES, STORE_CYCLES, cycles_of
from stepwell.target import Target

TASK_CYCLES = 2000
"""A task should far outlast the cost of starting it, and still leave many to share out."""

_TYPICAL_SIZE = 64
# A chain is there for tensors that are larger than its tiles.
_TYPICAL_CHAINED_SIZE = 384


@dataclass(frozen=True)
class Setting:
    """Where a stage runs: on which target, and whether in a tile of a grid."""

    target: Target
    is_in_tile: bool = False
    bounds: Mapping[Symbol | None, int] = field(default_factory=dict)
    """The values of the grid's bounds in its first tile."""
    variables: tile.Variables = field(default_factory=tile.Variables)

    def inside(self, grid: Op) -> Setting:
        bounds: dict[Symbol | None, int] = {}
        setting = Setting(self.target, True, bounds)
        for position, dim in tile.axes_of(grid, "bounds"):
            bounds[dims.as_symbol(position)] = setting.estimate(dim)
        return setting

    def estimate(self, dim: Dim, typical: int = _TYPICAL_SIZE) -> int:
        size = _TYPICAL_CHAINED_SIZE if self.is_in_tile else typical
        return dims.evaluate(
            dim, lambda symbol: self.bounds.get(symbol, 0) if symbol.kind is Kind.INDEX else size
        )

    def points(self, axes: Iterable[Axis]) -> int:
        return math.prod(self.estimate(axis.size) for axis in axes)


def vector_cycles(value: Value, setting: Setting) -> int:
    """Roughly what one vector of a formula costs."""
    cycles = STORE_CYCLES
    for op in tile.formula_ops(value):
        if op.name == "tile.reduce":
            # One that is hoisted out of a row visits each of the row's elements once.
            is_hoisted = len(setting.variables[op.result]) < len(setting.variables[value])
            trips = 1 if is_hoisted else setting.points(tile.axes_of(op))
            cycles += vector_cycles(op.regions[0].yielded[0], setting) * trips
        elif op.dialect == "arith":
            cycles += cycles_of(op)
        elif op.name == "tile.load":
            cycles += LOAD_CYCLES
    return max(round(cycles), 1)


def stage_cycles(stage: Op, setting: Setting) -> float:
    lanes = setting.target.lanes(4)
    if stage.name != "tile.product":
        return (
            setting.points(tile.axes_of(stage)) * vector_cycles(stage.regions[0].yielded[0], setting) / lanes
        )
    product = tile.Product.of(stage)
    each = setting.points(product.depth) * MULTIPLY_ADD_CYCLES + vector_cycles(product.epilogue, setting)
    return setting.points([*product.batch, *product.rows, product.columns]) * each / lanes


def lanes_along(axis: Axis, address: Dim, value: Value, lanes: int) -> tuple[int, ...]:
    """Two vectors at a time where the size is fixed, unless an address is regular only over fewer lanes."""
    return (regular_lanes(axis, address, value, lanes) or lanes,)


def regular_lanes(axis: Axis, address: Dim, value: Value, lanes: int) -> int:
    """The widest vector within which every address moves steadily, or 0 if none is known."""
    if not isinstance(axis.size, int) or axis.size == 0:
        return 0
    addresses = {address, *(dim for op in tile.formula_ops(value) for dim in tile.dims_in(op))}
    whole = [axis.size] if axis.size <= 3 * lanes else []
    for width in (*whole, 2 * lanes, lanes, lanes // 2):
        lane = dims.lane(width)
        start = 0 if width == axis.size else dims.index("strip") * width
        strip = dims.bind([axis.variable], [start + lane])
        if all(dims.coefficient(dims.substitute(address, strip), lane) is not None for address in addresses):
            return width
    return 0


def step_of(load: Op, axis: Axis) -> Dim | None:
    """How far a load moves for one step along an axis, if always as far."""
    return dims.coefficient(load["address"], axis.variable)


def is_contiguous(value: Value, axis: Axis, setting: Setting) -> bool:
    """Whether each of a formula's loads runs along memory on this axis, or stays where it is."""
    ops = list(tile.formula_ops(value))
    indices = [index for op in ops if op.name == "tile.lookup" for index in op.operands]
    if any(setting.variables.depends(index, axis) for index in indices):
        return False
    steps = [step_of(op, axis) for op in ops if op.name == "tile.load"]
    return all(step is not None and dims.estimate(step) in (0, 1) for step in steps)

"""Decides how each stage's loops are vectorised, blocked and shared among threads.

A schedule is computed from the stage and the target record, with no search. `dialects/schedules.py` says what
each strategy and each of its fields means.
"""

from __future__ import annotations

from stepwell.dialects import tile
from stepwell.ir import Module, Op, Region
from stepwell.lowering.schedule.estimates import Setting, stage_cycles
from stepwell.lowering.schedule.maps import schedule_map
from stepwell.lowering.schedule.products import schedule_product
from stepwell.target import target_named


def schedule(module: Module) -> None:
    """Give a schedule to each stage that has none."""
    setting = Setting(target_named(module.target))
    for function in module.body.ops:
        _schedule_region(function.regions[0], setting)


def _schedule_region(region: Region, setting: Setting) -> None:
    for op in region.ops:
        if op.name == "tile.grid":
            _schedule_grid(op, setting.inside(op))
        elif op.name == "tile.when":
            _schedule_region(op.regions[1], setting)
        elif op.name in tile.STAGES and op.attributes.get("schedule") is None:
            variants = (
                schedule_product(op, setting) if op.name == "tile.product" else [schedule_map(op, setting)]
            )
            op.attributes["schedule"] = tuple(variants)


def _schedule_grid(grid: Op, setting: Setting) -> None:
    (body,) = grid.regions
    _schedule_region(body, setting)
    if grid.attributes.get("cycles") is None:
        grid.attributes["cycles"] = round(
            sum(stage_cycles(op, setting) for op in body.ops if op.name in tile.STAGES)
        )

"""Decides how each kernel's loops are vectorised, tiled and shared among threads.

A schedule is a plain attribute, computed from the loop nest and the target with no search. It cannot change
what a kernel computes, except for the order of a float sum.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from stepwell.ir import Module
from stepwell.lowering.kernels.nests import Border, Matmul, Winograd, nest_of
from stepwell.lowering.schedule.costs import Schedule
from stepwell.lowering.schedule.maps import schedule_border, schedule_map
from stepwell.lowering.schedule.products import schedule_matmul, schedule_winograd
from stepwell.target import Target, target_named

_SCHEDULERS: dict[type, Callable[[Any, Target], Schedule]] = {
    Matmul: schedule_matmul,
    Winograd: schedule_winograd,
    Border: schedule_border,
}


def schedule(module: Module) -> None:
    target = target_named(module.target)
    for op in module.body.walk():
        if op.name == "kernel.group" and 0 not in op.result.shape and (nest := nest_of(op)):
            scheduler = _SCHEDULERS.get(type(nest), schedule_map)
            op.attributes = {**op.attributes, "schedule": scheduler(nest, target)}

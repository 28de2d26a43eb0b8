"""Emits the function of one kernel: its grid, if it has one, and its stages."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from stepwell.dialects import flow, loop, tile
from stepwell.dialects.define import check
from stepwell.dialects.schedules import Strategy, Vectors
from stepwell.ir import Dim, Op, Region, Value, dims, located
from stepwell.ir.types import U8, BufferType
from stepwell.lowering.loops import halves, maps
from stepwell.lowering.loops.elements import Elements
from stepwell.lowering.loops.products import emit_product
from stepwell.lowering.loops.scope import Scope
from stepwell.lowering.loops.sort import emit_sort
from stepwell.target import Target

_EMITTERS: dict[str, Callable[[Op, Elements], None]] = {
    "tile.map": maps.emit_map,
    "tile.scan": maps.emit_scan,
    "tile.scatter": maps.emit_scatter,
    "tile.sort": emit_sort,
    "tile.product": emit_product,
}


class Kernel(NamedTuple):
    function: Op
    """It takes what the kernel takes, and then any scratch memory and one thread's share of it in bytes."""
    sizes: Sequence[Dim]
    """Its own names for the sizes that it takes."""
    scratch_bytes: Dim
    """For one thread."""


def emit_kernel(source: Op, target: Target) -> Kernel:
    return _Kernel(source, target).emit()


class _Kernel:
    def __init__(self, source: Op, target: Target) -> None:
        self.target = target
        self.source = source
        self.body = Region([_as_argument(value) for value in source.regions[0].arguments])
        self.body.arguments += [Value(BufferType(U8)), Value(loop.INDEX)]
        self.scope = Scope(self.body, source.location)
        self.buffers: dict[Value, Value] = {}
        for given, argument in zip(source.regions[0].arguments, self.body.arguments, strict=False):
            self.buffers[given] = argument
            for symbol in dims.bound_symbols(given.shape):
                self.scope.define(symbol, argument)

    def emit(self) -> Kernel:
        with self.scope.active():
            self.scope.take_scratch_from(*self.body.arguments[-2:])
            self.emit_region(self.source.regions[0])
            flow.yield_()
        if self.scope.most_scratch == 0:
            del self.body.arguments[-2:]
        function = Op("flow.func", (), self.source.attributes, self.source.location, (), [self.body])
        sizes = [size for value in self.source.regions[0].arguments for size in value.shape]
        return Kernel(function, sizes, self.scope.most_scratch)

    def emit_region(self, region: Region) -> None:
        for op in region.ops[:-1]:
            with located(op.location):
                if op.name == "tile.grid":
                    self.emit_grid(op)
                elif op.name == "tile.scratch":
                    self.buffers[op.result] = self.scope.scratch(op["size"], halves.memory_dtype(op["dtype"]))
                elif op.name == "tile.when":
                    self.emit_when(op)
                else:
                    self.emit_stage(op)

    def emit_grid(self, grid: Op) -> None:
        axes = tile.axes_of(grid)

        def emit_tile(position: list[Dim]) -> None:
            given = zip((axis.variable for axis in axes), position, strict=True)
            for variable, dim in (*given, *grid["bounds"]):
                (symbol,) = dims.bound_symbols([variable])
                self.scope.define(symbol, self.scope.index(dim))
            self.emit_region(grid.regions[0])

        self.scope.grid([axis.size for axis in axes], grid.attributes.get("cycles"), emit_tile)

    def emit_when(self, when: Op) -> None:
        condition, body = when.regions
        with self.scope.apart():
            holds = Elements(when, self.scope, self.buffers, Vectors(lanes=(1,)), self.target).value(
                condition.yielded[0], {}
            )
            self.scope.when(holds, lambda: self.emit_region(body))

    def emit_stage(self, stage: Op) -> None:
        check(stage.attributes.get("schedule"), f"{stage.name} has no schedule")
        tile.check_schedule(stage)
        sizes = [
            size for key in ("batch", "axes", "columns", "along") for _, size in stage.attributes.get(key, ())
        ]
        has_work = dims.all_of(
            *(size >= 1 for size in dict.fromkeys([*sizes, stage.attributes.get("count", 1)]))
        )
        self.scope.when(has_work, lambda: self.emit_variants(stage, stage["schedule"]))

    def emit_variants(self, stage: Op, variants: Sequence[Strategy]) -> None:
        first, *others = variants

        def emit_first() -> None:
            with self.scope.apart():
                _EMITTERS[stage.name](stage, Elements(stage, self.scope, self.buffers, first, self.target))

        self.scope.when(first.when >= 0, emit_first, functools.partial(self.emit_variants, stage, others))


def _as_argument(value: Value) -> Value:
    return Value(
        BufferType(halves.memory_dtype(value.dtype)) if isinstance(value.type, BufferType) else loop.INDEX
    )

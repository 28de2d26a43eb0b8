"""Turns each write into a launch of a kernel. Writes that are alike launch the same one."""

from __future__ import annotations

import itertools
from collections.abc import Hashable

from stepwell.dialects import flow
from stepwell.dialects.memory import strides_of
from stepwell.ir import Module, Op, Region, Value, attributes
from stepwell.ir.builder import Builder
from stepwell.ir.types import I64, BufferType, DimType
from stepwell.lowering.kernels.groups import domain_of, structure_of
from stepwell.lowering.tiles.formulas import Storage
from stepwell.lowering.tiles.grids import Grid
from stepwell.lowering.tiles.stages import Span, Stages, whole

_WRITES = ("memory.write", "memory.fill_border")


def lower_to_tiles(module: Module) -> None:
    """Write each different kernel as a function of stages."""
    functions: dict[Hashable, Op] = {}

    def launch(write: Op) -> Op:
        layouts = tuple((value.dtype, value.shape, strides_of(value)) for value in write.operands)
        key = (layouts, attributes.fingerprint(write.attributes), *map(structure_of, write.regions))
        if key not in functions:
            functions[key] = _kernel(write, len(functions))
        function = functions[key]
        function.location = function.location.merge(write.location)
        sizes = tuple(value.shape[0] for value in function.regions[0].arguments[len(write.operands) :])
        return Op("tile.launch", write.operands, {"callee": function["name"], "sizes": sizes}, write.location)

    def visit(region: Region) -> None:
        ops = [op for op in region.ops if op.name not in _WRITES or has_work(op)]
        region.ops = [launch(op) if op.name in _WRITES else op for op in ops]
        for op in region.ops:
            for inner in op.regions:
                visit(inner)

    visit(module.main.regions[0])
    module.body.ops[:0] = functions.values()


def has_work(write: Op) -> bool:
    """Whether an op writes memory, and so becomes a launch."""
    return write.name in _WRITES and 0 not in write.operands[-1].shape


def _kernel(write: Op, number: int) -> Op:
    body = Region([Value(BufferType(value.dtype)) for value in write.operands])
    *operands, result = map(Storage, body.arguments, map(strides_of, write.operands))
    stages = Stages(itertools.count())
    with Builder(None, body, write.location).active():
        if write.name == "memory.fill_border":
            shape = write.operands[0].shape
            ends = zip(shape, write["low"], write["high"], strict=True)
            interior = [Span(low, size - low - high) for size, low, high in ends]
            stages.fill_border(result, whole(shape), interior, write["fill"])
        elif "tile" in write.attributes:
            Grid(write.regions[0], write["tile"], stages).write(operands, result)
        else:
            stages.compute(write.regions[0], operands, result, whole(domain_of(write.regions[0]).shape))
        flow.yield_()
    symbols = {symbol for op in body.walk() for symbol in op.symbols()}
    body.arguments += [Value(DimType(I64, (symbol.dim,))) for symbol in sorted(symbols, key=str)]
    kind = "border" if write.name == "memory.fill_border" else _kind(body.ops[0])
    return Op("flow.func", (), {"name": f"{kind}{number}"}, write.location, (), [body])


def _kind(first: Op) -> str:
    return "chain" if first.name == "tile.grid" else first.name.removeprefix("tile.")

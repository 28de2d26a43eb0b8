"""Turns each write into a launch of a kernel. Writes that differ only in their sizes' names share one."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from stepwell.dialects import flow
from stepwell.dialects.memory import strides_of
from stepwell.ir import Dim, Expr, Module, Op, Region, Shape, Value, attributes, dims
from stepwell.ir.builder import Builder
from stepwell.ir.dims.polynomial import Kind, Symbol, extent_of
from stepwell.ir.types import I64, BufferType, DimType
from stepwell.lowering.kernels.groups import domain_of, structure_of
from stepwell.lowering.tiles.formulas import Storage
from stepwell.lowering.tiles.grids import Grid
from stepwell.lowering.tiles.stages import Span, Stages, whole

_WRITES = ("memory.write", "memory.fill_border")
# A longer stride, as that of a concat of many open sizes, is handed over as one number.
_MOST_STRIDE_EXTENT = 24


def lower_to_tiles(module: Module) -> None:
    """Write each different kernel as a function of stages."""
    kernels = _Kernels(module)

    def visit(region: Region) -> None:
        ops = [op for op in region.ops if op.name not in _WRITES or has_work(op)]
        region.ops = [kernels.launch(op) if op.name in _WRITES else op for op in ops]
        for op in region.ops:
            for inner in op.regions:
                visit(inner)

    visit(module.main.regions[0])
    module.body.ops[:0] = [kernel.function for kernel in kernels.by_form.values()]


class _Kernel(NamedTuple):
    function: Op
    symbols: Sequence[Symbol]
    """The sizes that its first write named. Another may have others in their places."""


class _Kernels:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.stride_names: dict[Dim, Dim] = {}
        self.forms: dict[Hashable, tuple[Hashable, list[Symbol]]] = {}
        """For what a write does: the same with its sizes numbered in place of named, and their names."""
        self.by_form: dict[Hashable, _Kernel] = {}

    def briefly(self, stride: Dim) -> Dim:
        if extent_of(stride) > _MOST_STRIDE_EXTENT and stride not in self.stride_names:
            self.stride_names[stride] = self.module.new_symbol(Kind.SIZE)
        return self.stride_names.get(stride, stride)

    def launch(self, write: Op) -> Op:
        strides = [tuple(map(self.briefly, strides_of(value))) for value in write.operands]
        layouts = tuple((x.dtype, x.shape, steps) for x, steps in zip(write.operands, strides, strict=True))
        key = (layouts, attributes.fingerprint(write.attributes), *map(structure_of, write.regions))
        if key not in self.forms:
            symbols = list(dict.fromkeys(_sizes_named_in(key)))
            numbered = {symbol: dims.symbol(str(k), symbol.kind) for k, symbol in enumerate(symbols)}
            self.forms[key] = attributes.substitute(key, numbered), symbols
        form, symbols = self.forms[key]
        if form not in self.by_form:
            self.by_form[form] = _Kernel(_kernel(write, strides, len(self.by_form)), symbols)
        function, first_symbols = self.by_form[form]
        function.location = function.location.merge(write.location)

        spelled_out = dims.bind(self.stride_names.values(), self.stride_names)
        own = {
            first: spelled_out.get(now, now.dim) for first, now in zip(first_symbols, symbols, strict=True)
        }
        taken = function.regions[0].arguments[len(write.operands) :]
        sizes = tuple(dims.substitute(value.shape[0], own) for value in taken)
        return Op("tile.launch", write.operands, {"callee": function["name"], "sizes": sizes}, write.location)


def _sizes_named_in(key: object) -> Iterator[Symbol]:
    if isinstance(key, Expr):
        yield from sorted(attributes.free_symbols(key), key=str)
    elif isinstance(key, tuple):
        for item in key:
            yield from _sizes_named_in(item)


def has_work(write: Op) -> bool:
    """Whether an op writes memory, and so becomes a launch."""
    return write.name in _WRITES and 0 not in write.operands[-1].shape


def _kernel(write: Op, strides: Sequence[Shape], number: int) -> Op:
    body = Region([Value(BufferType(value.dtype)) for value in write.operands])
    *operands, result = map(Storage, body.arguments, strides)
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

"""One function for each different kernel."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from stepwell.dialects import flow, loop
from stepwell.ir import Dim, Op, Region, Value, attributes, dims
from stepwell.ir.dims.polynomial import Symbol, symbols_of
from stepwell.ir.types import F32, BufferType
from stepwell.lowering.kernels import nests
from stepwell.lowering.kernels.formula import Reduce, walk
from stepwell.lowering.kernels.groups import strides_of
from stepwell.lowering.loops import halves, maps
from stepwell.lowering.loops.elements import Elements
from stepwell.lowering.loops.matmul import emit_matmul
from stepwell.lowering.loops.scope import Scope
from stepwell.lowering.loops.sort import emit_sort
from stepwell.lowering.loops.winograd import emit_winograd

EMITTERS: dict[type, Callable[[Any, Elements], None]] = {
    nests.Map: maps.emit_map,
    nests.Scan: maps.emit_scan,
    nests.Scatter: maps.emit_scatter,
    nests.Border: maps.emit_border,
    nests.Sort: emit_sort,
    nests.Matmul: emit_matmul,
    nests.Winograd: emit_winograd,
}


@dataclass(frozen=True)
class Kernel:
    """A function of a group's operands, its result, any scratch memory and the values of `symbols`."""

    function: Op
    symbols: list[Symbol]
    flops: Dim


class Kernels:
    def __init__(self) -> None:
        self._by_structure: dict[Hashable, Kernel | None] = {}

    @property
    def functions(self) -> list[Op]:
        return [kernel.function for kernel in self._by_structure.values() if kernel]

    def kernel_for(self, group: Op) -> Kernel | None:
        """The function that computes a group, or None if there is nothing to do."""
        key = _structure(group)
        if key not in self._by_structure:
            self._by_structure[key] = _emit(group, len(self._by_structure))
        elif kernel := self._by_structure[key]:
            kernel.function.location = kernel.function.location.merge(group.location)
        return self._by_structure[key]


def _structure(group: Op) -> Hashable:
    body = group.regions[0]
    values = [*body.arguments, *(result for op in body.ops for result in op.results)]
    numbers = {value: k for k, value in enumerate(values)}
    layouts = tuple((value.type, strides_of(value)) for value in (*group.operands, group.result))
    ops = tuple(
        (op.name, tuple(map(numbers.get, op.operands)), attributes.fingerprint(op.attributes))
        for op in body.ops
    )
    return layouts, ops, attributes.fingerprint(group.attributes.get("schedule"))


def _emit(group: Op, number: int) -> Kernel | None:
    nest = nests.nest_of(group) if "schedule" in group.attributes else None
    if nest is None:
        return None
    tensors = [*group.operands, group.result]
    used = {symbol for op in group.regions[0].ops for symbol in op.symbols()}
    used |= symbols_of(*(dim for value in tensors for dim in (*value.shape, *strides_of(value))))
    symbols = sorted(used, key=str)
    buffers = [Value(BufferType(halves.memory_dtype(value.dtype))) for value in tensors]
    sizes = [Value(loop.INDEX) for _ in symbols]
    scratch = Value(BufferType(F32))
    body = Region([*buffers, *[scratch] * ("scratch" in group["schedule"]), *sizes])
    scope = Scope(body, group.location)
    for symbol, size in zip(symbols, sizes, strict=True):
        scope.define(symbol, size)
    loop_sizes = [] if isinstance(nest, nests.Border) else [axis.size for axis in nest.axes]
    has_work = dims.all_of(*(size >= 1 for size in dict.fromkeys([*group.result.shape, *loop_sizes])))
    with scope.active():
        elements = Elements(scope, buffers, scratch, group["schedule"])
        scope.when(has_work, lambda: EMITTERS[type(nest)](nest, elements))
        flow.yield_()
    name = f"{type(nest).__name__.lower()}{number}"
    return Kernel(Op("flow.func", (), {"name": name}, group.location, (), [body]), symbols, _flops(nest))


def _flops(nest: nests.Map | nests.Border) -> Dim:
    """Two for each multiply-add of a product or a window. Other work is bound by memory."""
    if isinstance(nest, nests.Border):
        return 0
    points = dims.product(axis.size for axis in nest.axes)
    if isinstance(nest, nests.Winograd):
        return 2 * points * 9 * nest.channels  # as a direct convolution would need
    if isinstance(nest, nests.Matmul):
        return 2 * points * dims.product(axis.size for axis in nest.depth)
    sums = [term for term in walk(nest.value) if isinstance(term, Reduce) and term.combine == "add"]
    innermost = [term for term in sums if all(map(term.depends_on, nest.axes))]
    windows = [term for term in innermost if len(term.body.children()) == 2]
    return 2 * points * dims.total(dims.product(axis.size for axis in term.axes) for term in windows)

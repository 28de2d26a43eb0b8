"""Emits "main": the whole model as one function, which sizes memory, runs checks and calls the kernels.

It takes a table of int64. Each input has its address and then its sizes. Each output then has the address
and the capacity in bytes of an array that the caller offers, and room for its sizes. If the output does not
fit, its address is replaced with that of memory in the arena.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from stepwell.dialects import arith, flow, loop
from stepwell.dialects.signature import inputs_of, outputs_of
from stepwell.ir import Dim, Location, Module, Op, Region, Value, builder, dims
from stepwell.ir.dims.bounds import lower_bound
from stepwell.ir.types import F32, I64, MAX_BYTES, U64, BufferType
from stepwell.lowering.loops import halves
from stepwell.lowering.loops.kernels import Kernels
from stepwell.lowering.loops.scope import Carried, Scope
from stepwell.lowering.memory.plan import SCRATCH_SLOT

_OpenSizes = list[tuple[int, int]]
"""The value and the axis of each size that a branch or a loop decides."""


def lower_to_loops(module: Module) -> None:
    main = module.main
    program = _Program(main)
    types = {
        "input_types": tuple((spec.dtype, spec.shape) for spec in inputs_of(module)),
        "output_types": tuple((spec.dtype, spec.shape) for spec in outputs_of(module)),
    }
    lowered = Op("flow.func", (), {**main.attributes, **types}, main.location, (), [program.emit()])
    module.body.ops = [*program.kernels.functions, lowered]


@dataclass(frozen=True)
class _Tensor:
    buffer: Value
    slot: int | None = None


class _Program:
    def __init__(self, main: Op) -> None:
        self.source = main.regions[0]
        self.table = Value(BufferType(I64))
        self.body = Region([self.table])
        self.scope = Scope(self.body, main.location, saturates=True)
        self.names = [*main["inputs"], *["state"] * len(main.attributes.get("state", ()))]
        self.kernels = Kernels()
        self.tensors: dict[Value, _Tensor] = {}
        self.output_entries: list[int] = []

    def emit(self) -> Region:
        scope = self.scope
        with scope.active():
            entry = self.read_inputs()
            for value in self.source.yielded:
                self.output_entries.append(entry)
                entry += 2 + value.rank
            self.emit_ops(self.source)
            for entry, value in zip(self.output_entries, self.source.yielded, strict=True):
                scope.store(self.table, entry, loop.address_of(self.tensors[value].buffer))
                for axis, size in enumerate(value.shape):
                    scope.store(self.table, entry + 2 + axis, scope.index(size))
            flow.yield_()
        return self.body

    def read_inputs(self) -> int:
        scope, entry = self.scope, 0
        for name, value in zip(self.names, self.source.arguments, strict=True):
            address = scope.load(self.table, entry)
            self.tensors[value] = _Tensor(loop.buffer_at(address, dtype=halves.memory_dtype(value.dtype)))
            with builder.located(Location.of(name, "input")):
                for axis, size in enumerate(value.shape):
                    given, symbol = scope.load(self.table, entry + 1 + axis), dims.as_symbol(size)
                    if symbol is not None and not scope.is_defined(symbol):
                        scope.define(symbol, given)
                        is_size = arith.cast(given, U64) <= dims.MAX_SIZE
                        loop.check_(is_size, given, message=f"axis {axis} cannot have size {{}}")
                    else:
                        wanted = scope.index(size)
                        message = f"axis {axis} has size {{}}, but must have size {{}}"
                        loop.check_(arith.equal(given, wanted), given, wanted, message=message)
            entry += 1 + value.rank
        return entry

    def emit_ops(self, region: Region) -> None:
        for op in region.ops[:-1]:
            with builder.located(op.location):
                _LOWERINGS[op.name](self, op)

    def scalar(self, value: Value) -> Value:
        return self.scope.load(self.tensors[value].buffer, 0)

    def lower_constant(self, op: Op) -> None:
        dtype = halves.memory_dtype(op.result.dtype)
        self.tensors[op.result] = _Tensor(loop.weights(value=op["value"], dtype=dtype))

    def lower_reshape(self, op: Op) -> None:
        self.tensors[op.result] = self.tensors[op.operands[0]]

    def lower_to_dim(self, op: Op) -> None:
        symbol, value = dims.as_symbol(op.result.shape[0]), self.scalar(op.operands[0])
        assert symbol is not None
        wide = arith.cast(arith.minimum(value, symbol.high) if value.dtype == U64 else value, I64)
        self.scope.define(symbol, arith.minimum(arith.maximum(wide, symbol.low), symbol.high))

    def lower_require(self, op: Op) -> None:
        holds = self.scope.index(op["not_negative"]) >= 0
        loop.check_(holds, *map(self.scope.index, op["values"]), message=op["message"])

    def lower_group(self, op: Op) -> None:
        scope, storage = self.scope, op["storage"]
        block = self.reserve(op)
        result = _Tensor(scope.moved(block, storage.get("offset", 0)), storage["slot"])
        self.tensors[op.result] = result
        if kernel := self.kernels.kernel_for(op):
            buffers = [self.tensors[value].buffer for value in (*op.operands, op.result)]
            if per_thread := op["schedule"].get("scratch"):
                size = loop.thread_count() * (F32.itemsize * per_thread)
                buffers.append(loop.reserve(size, slot=SCRATCH_SLOT, dtype=F32))
            traffic = dims.total(value.size * value.dtype.itemsize for value in (*op.operands, op.result))
            # The work is text, because the dims that it names are gone at this level.
            work = {"callee": kernel.function["name"], "flops": str(kernel.flops), "bytes": str(traffic)}
            sizes = [scope.index(symbol.dim) for symbol in kernel.symbols]
            builder.emit("flow.call", [*buffers, *sizes], work, ())

    def reserve(self, group: Op) -> Value:
        """The block that a group writes in. Each of its writers asks for it, and the first grows it."""
        scope, storage, dtype = self.scope, group["storage"], halves.memory_dtype(group.result.dtype)
        size = self.byte_count(storage["block"], dtype.itemsize)
        if "output" not in storage:
            return loop.reserve(size, slot=storage["slot"], dtype=dtype)
        entry = self.output_entries[storage["output"]]
        return flow.if_(
            size <= scope.load(self.table, entry + 1),
            lambda: [loop.buffer_at(scope.load(self.table, entry), dtype=dtype)],
            lambda: [loop.reserve(size, slot=storage["slot"], dtype=dtype)],
        )[0]

    def byte_count(self, shape: Sequence[Dim], itemsize: int) -> Value:
        """A negative size counts as too large."""
        fixed = self.scope.index(dims.product(size for size in shape if isinstance(size, int)) * itemsize)
        sizes = [(size, self.scope.index(size)) for size in shape if not isinstance(size, int)]
        checked = [
            value if lower_bound(size) >= 0 else arith.where(value < 0, 2 * MAX_BYTES, value)
            for size, value in sizes
        ]
        return functools.reduce(loop.saturating_mul, checked, fixed)

    def lower_if(self, op: Op) -> None:
        open_sizes = _open_sizes(op.results, op.regions[0].yielded, op.regions[1].yielded)

        def branch(region: Region) -> Carried:
            self.emit_ops(region)
            return self.hand_over(region.yielded, op["slots"], open_sizes)

        then, otherwise = (functools.partial(branch, region) for region in op.regions)
        handed = flow.if_(self.scalar(op.operands[0]), then, otherwise)
        self.receive(op.results, handed, op["slots"], open_sizes)

    def lower_while(self, op: Op) -> None:
        condition, *initial = op.operands
        region, slots = op.regions[0], op["slots"]
        open_sizes = _open_sizes(region.arguments, initial, initial)

        def body(*carried: Value) -> Carried:
            loop.poll()
            self.receive(region.arguments, carried, slots, open_sizes)
            self.emit_ops(region)
            return [self.scalar(region.yielded[0]), *self.hand_over(region.yielded[1:], slots, open_sizes)]

        final = flow.while_(self.scalar(condition), self.hand_over(initial, slots, open_sizes), body)
        self.receive(op.results, final, slots, open_sizes)

    def hand_over(self, values: Sequence[Value], slots: Sequence[int], open_sizes: _OpenSizes) -> Carried:
        """Move the values' memory into the slots, and give their buffers and the sizes that may vary."""
        sources = [self.tensors[value].slot for value in values]
        for k, slot in enumerate(slots):
            if (source := sources[k]) is not None and source != slot:
                loop.swap(slots=(source, slot))
                sources = [source if other == slot else other for other in sources]
        buffers = [self.tensors[value].buffer for value in values]
        return [*buffers, *(self.scope.index(values[k].shape[axis]) for k, axis in open_sizes)]

    def receive(
        self, values: Sequence[Value], handed: Carried, slots: Sequence[int], open_sizes: _OpenSizes
    ) -> None:
        self.tensors.update(zip(values, map(_Tensor, handed, slots), strict=True))
        for (k, axis), size in zip(open_sizes, handed[len(values) :], strict=True):
            if (symbol := dims.as_symbol(values[k].shape[axis])) and not self.scope.is_defined(symbol):
                self.scope.define(symbol, size)


def _open_sizes(values: Sequence[Value], *sources: Sequence[Value]) -> _OpenSizes:
    """The sizes that are spelled otherwise in a value that they may come from."""
    return [
        (k, axis)
        for k, value in enumerate(values)
        for axis, size in enumerate(value.shape)
        if any(source[k].shape[axis] != size for source in sources)
    ]


_LOWERINGS = {
    "tensor.constant": _Program.lower_constant,
    "tensor.reshape": _Program.lower_reshape,
    "tensor.to_dim": _Program.lower_to_dim,
    "flow.require": _Program.lower_require,
    "flow.if": _Program.lower_if,
    "flow.while": _Program.lower_while,
    "kernel.group": _Program.lower_group,
}

"""Emits "main": the whole model as one function, which sizes memory, runs checks and calls the kernels.

It takes a table of int64. Each input has its address and then its sizes. Each output then has the address
and the capacity in bytes of an array that the caller offers, and room for its sizes. If the output does not
fit, its address is replaced with that of memory in the arena.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import NamedTuple

from stepwell.dialects import arith, flow, loop
from stepwell.dialects.define import check
from stepwell.dialects.memory import strides_of
from stepwell.dialects.signature import inputs_of, outputs_of
from stepwell.ir import Dim, Location, Module, Op, Region, Value, builder, dims
from stepwell.ir.dims.bounds import lower_bound
from stepwell.ir.dims.polynomial import extent_of
from stepwell.ir.types import I64, MAX_BYTES, U8, U64, BufferType
from stepwell.lowering.loops import halves
from stepwell.lowering.loops.kernels import Kernel, emit_kernel
from stepwell.lowering.loops.scope import Carried, Scope
from stepwell.lowering.memory.slots import SCRATCH_SLOT
from stepwell.target import target_named

_OpenSizes = list[tuple[int, int]]
"""The value and the axis of each size that a branch or a loop decides."""

listener: ContextVar[Callable[[Op], None]] = ContextVar("listener", default=lambda function: None)
"""Is given each function as soon as it is written, so that compiling it need not wait for the others."""


def lower_to_loops(module: Module) -> None:
    """Write the loop dialect: one function for each kernel, and "main"."""
    main, target = module.main, target_named(module.target)
    announce = listener.get()
    kernels = {}
    for function in module.body.ops:
        if function is not main:
            kernels[function["name"]] = emit_kernel(function, target)
            announce(kernels[function["name"]].function)
    program = _Program(main, kernels)
    types = {
        "input_types": tuple((spec.dtype, spec.shape) for spec in inputs_of(module)),
        "output_types": tuple((spec.dtype, spec.shape) for spec in outputs_of(module)),
    }
    lowered = Op("flow.func", (), {**main.attributes, **types}, main.location, (), [program.emit()])
    module.body.ops = [*(kernel.function for kernel in kernels.values()), lowered]
    announce(lowered)


class _Tensor(NamedTuple):
    buffer: Value
    slot: int | None = None


class _Program:
    def __init__(self, main: Op, kernels: dict[str, Kernel]) -> None:
        self.source = main.regions[0]
        self.table = Value(BufferType(I64))
        self.body = Region([self.table])
        self.scope = Scope(self.body, main.location, saturates=True)
        self.names = [*main["inputs"], *["state"] * len(main.attributes.get("state", ()))]
        self.kernels = kernels
        self.tensors: dict[Value, _Tensor] = {}
        self.output_entries: list[int] = []
        self.last_offsets: dict[Value, Dim] = {}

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
                sizes = [scope.load(self.table, entry + 1 + axis) for axis in range(value.rank)]
                binding_axes = self.bind(value.shape, sizes)
                for axis, (size, given) in enumerate(zip(value.shape, sizes, strict=True)):
                    if axis in binding_axes:
                        is_size = arith.cast(given, U64) <= dims.MAX_SIZE
                        loop.check_(is_size, given, message=f"axis {axis} cannot have size {{}}")
                    else:
                        wanted = scope.index(size)
                        message = f"axis {axis} has size {{}}, but must have size {{}}"
                        loop.check_(arith.equal(given, wanted), given, wanted, message=message)
            entry += 1 + value.rank
        return entry

    def bind(self, shape: Sequence[Dim], sizes: Sequence[Value]) -> set[int]:
        """Give values to the symbols that a shape binds. Says which of its axes did."""
        new = {s: axis for s, axis in dims.bound_symbols(shape).items() if not self.scope.is_defined(s)}
        for symbol, axis in new.items():
            self.scope.define(symbol, sizes[axis])
        return set(new.values())

    def emit_ops(self, region: Region) -> None:
        for op in region.ops[:-1]:
            with builder.located(op.location):
                check(op.name in _LOWERINGS, f"{op.name} must be lowered before it can become loops")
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

    def lower_window(self, op: Op) -> None:
        block = self.tensors[op.operands[0]]
        offset = dims.linearize(op["corner"], strides_of(op.result))
        # The next part of a concat starts at a longer sum of sizes, but only one size after the last part.
        last_offset = self.last_offsets.get(block.buffer, 0)
        last = self.scope.recall(("window", block.buffer, last_offset))
        if last is not None and extent_of(offset - last_offset) < extent_of(offset):
            buffer = self.scope.moved(last, offset - last_offset)
        else:
            buffer = self.scope.moved(block.buffer, offset)
        self.last_offsets[block.buffer] = offset
        self.scope.remember(("window", block.buffer, offset), buffer)
        self.tensors[op.result] = _Tensor(buffer, block.slot)

    def lower_launch(self, op: Op) -> None:
        scope, kernel = self.scope, self.kernels[op["callee"]]
        arguments = [*(self.tensors[value].buffer for value in op.operands), *map(scope.index, op["sizes"])]
        if kernel.scratch_bytes != 0:
            scratch_bytes = dims.substitute(kernel.scratch_bytes, dims.bind(kernel.sizes, op["sizes"]))
            each = self.byte_count([scratch_bytes], 1)
            size = loop.saturating_mul(loop.thread_count(), each)
            arguments += [loop.reserve(size, slot=SCRATCH_SLOT, dtype=U8), each]
        flow.call(*arguments, callee=op["callee"])

    def lower_allocate(self, op: Op) -> None:
        scope, slot, dtype = self.scope, op["slot"], halves.memory_dtype(op["dtype"])
        check(slot is not None and slot != SCRATCH_SLOT, "an allocation has no slot of its own")
        size = self.byte_count(op["shape"], dtype.itemsize)
        if op["output"] is None:
            buffer = loop.reserve(size, slot=slot, dtype=dtype)
        else:
            entry = self.output_entries[op["output"]]
            (buffer,) = flow.if_(
                size <= scope.load(self.table, entry + 1),
                lambda: [loop.buffer_at(scope.load(self.table, entry), dtype=dtype)],
                lambda: [loop.reserve(size, slot=slot, dtype=dtype)],
            )
        self.tensors[op.result] = _Tensor(buffer, slot)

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
        self.bind([values[k].shape[axis] for k, axis in open_sizes], handed[len(values) :])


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
    "memory.allocate": _Program.lower_allocate,
    "memory.window": _Program.lower_window,
    "memory.reshape": _Program.lower_reshape,
    "tile.launch": _Program.lower_launch,
}

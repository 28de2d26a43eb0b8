"""Decides where each tensor lives.

The arena is a list of slots. A slot is a block of memory that grows to the largest size asked of it and is
kept between calls, so one plan serves fixed, dynamic and data-dependent sizes. Tensors whose lives do not
overlap share a slot. A kernel writes straight into the concat or pad that follows it, a scatter updates
its operand in place, and a result leaves a branch or a loop body by an exchange of slots. Where one of
those is not possible, the pass adds a copy.
"""

from __future__ import annotations

import copy
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from stepwell.dialects.define import replaced
from stepwell.ir import Dim, Module, Op, Region, Shape, Value, dims
from stepwell.ir.polynomial import Symbol, symbols_of
from stepwell.ir.rewriter import symbol_definers

SCRATCH_SLOT = 0
"""Kept for what a kernel needs only while it runs."""

# A small tensor in a much larger slot would force the next large tensor to open another.
_MOST_WASTE = 16


def root_of(group: Op) -> Op | None:
    """The op that computes a group's result; None for a plain copy, and for any other op than a group."""
    return group.regions[0].yielded[0].op if group.name == "kernel.group" else None


def strides_of(value: Value) -> Shape:
    """How a tensor lies in memory, once this pass has run."""
    storage = value.op.attributes.get("storage", {}) if value.op else {}
    strides: Shape = storage.get("strides") or dims.row_major_strides(value.shape)
    return strides


def _root_name(op: Op) -> str | None:
    root = root_of(op)
    return root.name if root else None


def _outer_operands(group: Op) -> list[Value]:
    """The values that a group's root reads, where they are the group's own operands."""
    root, body = root_of(group), group.regions[0]
    assert root is not None
    outer = dict(zip(body.arguments, group.operands, strict=True))
    return [outer.get(value, value) for value in root.operands]


@dataclass(eq=False)
class _Block:
    """One allocation, which may hold several tensors."""

    shape: Shape
    itemsize: int
    region: Region
    last_use: int = -1
    slot: int | None = None
    output: int | None = None
    is_written_by_kernels: bool = True
    has_parts: bool = False


@dataclass(frozen=True)
class _Place:
    block: _Block
    offset: Dim = 0
    strides: Shape | None = None
    """None if the tensor is the whole block."""


def plan_memory(module: Module) -> None:
    planner = _Planner(symbol_definers(module))
    planner.plan(module.main.regions[0], module.main)


class _Planner:
    def __init__(self, definers: dict[Symbol, Op]) -> None:
        self.definers = definers
        self.places: dict[Value, _Place] = {}
        self.slot_sizes = [0]
        self.free_slots: list[int] = []
        self.pinned_slots: frozenset[int | None] = frozenset()
        """Those that the branches and loops being planned leave their results in."""
        self.lent: dict[Op, list[_Block]] = {}
        """The blocks that a `flow.if` is the last to read, which each branch may use as its own."""

    def plan(self, region: Region, owner: Op) -> None:
        _Copies(region, self.definers).insert()
        self.place_values(region, owner)
        self.assign_slots(region)

    def place_values(self, region: Region, owner: Op) -> None:
        for op in reversed(region.ops):
            if op.name == "kernel.group" and _root_name(op) != "tensor.scatter":
                self.place_parts(op, self.places.setdefault(op.result, _whole(op.result, region)))
        last_reader = _last_readers(region)
        ops, region.ops = region.ops, []
        for op in ops:
            self.claim_operands(op, region, owner, last_reader)
            if op.name == "tensor.reshape" and op.operands[0] in self.places:
                self.places[op.result] = self.places[op.operands[0]]
            elif op.name in ("flow.if", "flow.while"):
                for result in op.results:
                    self.places[result] = _whole(result, region)
                    self.places[result].block.is_written_by_kernels = False
            region.ops.append(op)

    def place_parts(self, group: Op, place: _Place) -> None:
        root = root_of(group)
        if root is not None and root.name in ("tensor.pad", "tensor.concat"):
            place.block.has_parts = True
            strides = place.strides or dims.row_major_strides(group.result.shape)
            for part, corner in zip(_outer_operands(group), _corners(root), strict=True):
                self.places[part] = _Place(
                    place.block, place.offset + dims.linearize(corner, strides), strides
                )

    def claim_operands(self, op: Op, region: Region, owner: Op, last_reader: dict[Value, Op]) -> None:
        """Give an op sole use of the memory that it overwrites or hands on, copying where others need it."""
        claimed: set[_Block] = set()

        def claim(value: Value, *, is_allowed: bool = True) -> Value:
            place = self.places.get(value)
            is_own = place is not None and place.strides is None and place.block.region is region
            is_last = last_reader.get(_origin(value), op) is op
            if not (is_own and is_last and is_allowed) or self.places[value].block in claimed:
                region.ops.append(_copy_of(value, op))
                value = region.ops[-1].result
                self.places[value] = _whole(value, region)
            claimed.add(self.places[value].block)
            return value

        def may_overwrite(value: Value) -> bool:
            reads = [_origin(other) for other in (*op.operands, *_captured(op))]
            return (
                value in self.places
                and not self.places[value].block.has_parts
                and reads.count(_origin(value)) == 1
            )

        if _root_name(op) == "tensor.scatter":
            root, body = root_of(op), op.regions[0]
            assert root is not None
            k = body.arguments.index(root.operands[0])
            if sum(inner.operands.count(root.operands[0]) for inner in body.ops) > 1:
                op.operands += (op.operands[k],)
                body.arguments.append(Value(root.operands[0].type))
                k = len(op.operands) - 1
                root.operands = (body.arguments[k], *root.operands[1:])
            target = claim(op.operands[k], is_allowed=may_overwrite(op.operands[k]))
            op.operands = (*op.operands[:k], target, *op.operands[k + 1 :])
            self.places[op.result] = self.places[target]
        elif op.name == "flow.if":
            dying = [v for v in op.inputs() if v in self.places and last_reader[_origin(v)] is op]
            blocks = dict.fromkeys(self.places[value].block for value in dying)
            self.lent[op] = [block for block in blocks if block.region is region and not block.has_parts]
        elif op.name == "flow.while":
            op.operands = (op.operands[0], *(claim(v, is_allowed=may_overwrite(v)) for v in op.operands[1:]))
        elif op.name == "flow.yield" and owner.name == "flow.func":
            # Only a block that kernels fill can be swapped for the caller's own array.
            filled = {
                v for v in op.operands if v in self.places and self.places[v].block.is_written_by_kernels
            }
            op.operands = tuple(claim(value, is_allowed=value in filled) for value in op.operands)
            for k, value in enumerate(op.operands):
                self.places[value].block.output = k
        elif op.name == "flow.yield":
            conditions = int(owner.name == "flow.while")
            op.operands = (*op.operands[:conditions], *map(claim, op.operands[conditions:]))

    def assign_slots(self, region: Region) -> None:
        ending: dict[int, list[_Block]] = defaultdict(list)
        for step, op in enumerate(region.ops):
            for value in (*op.inputs(), *op.results):
                if value in self.places and self.places[value].block.region is region:
                    self.places[value].block.last_use = step
        for step, op in enumerate(region.ops):
            if op.name == "flow.while":
                # A loop keeps each carried value in the slot that the first one came in.
                for first, result in zip(op.operands[1:], op.results, strict=True):
                    given, block = self.places[first].block, self.places[result].block
                    block.slot, given.last_use = given.slot, -1
                    ending[block.last_use].append(block)
            for result in op.results:
                if result in self.places and (block := self.places[result].block).slot is None:
                    block.slot = self.take_slot(block)
                    ending[block.last_use].append(block)
            self.record(op)
            for block in ending.pop(step, ()):
                if block.last_use == step and block.output is None and block.slot not in self.pinned_slots:
                    assert block.slot is not None
                    self.free_slots.append(block.slot)

    def record(self, op: Op) -> None:
        """Write the plan into an op, and plan its regions."""
        if op.name == "kernel.group":
            place = self.places[op.result]
            storage: dict[str, Any] = {"slot": place.block.slot, "block": place.block.shape}
            if place.strides is not None:
                storage |= {"offset": place.offset, "strides": place.strides}
            if place.block.output is not None:
                storage["output"] = place.block.output
            op.attributes = {**op.attributes, "storage": storage}
        elif op.name in ("flow.if", "flow.while"):
            slots = tuple(self.places[result].block.slot for result in op.results)
            op.attributes = {**op.attributes, "slots": slots}
            lent, outer_pins = {block: copy.copy(block) for block in self.lent.get(op, ())}, self.pinned_slots
            self.pinned_slots = outer_pins.union(slots, (block.slot for block in lent))
            for inner in op.regions:
                for argument, slot in zip(inner.arguments, slots, strict=False):
                    self.places[argument] = _whole(argument, inner)
                    self.places[argument].block.slot = slot
                for block in lent:
                    block.region = inner
                self.plan(inner, op)
            for block, before in lent.items():
                block.region, block.last_use = before.region, before.last_use
            self.pinned_slots = outer_pins

    def take_slot(self, block: _Block) -> int:
        size = dims.estimate(dims.product(block.shape)) * block.itemsize
        # An output must outlast the call's other work, and is usually the caller's own array.
        free = [] if block.output is not None else self.free_slots[::-1]
        fitting = [slot for slot in free if size <= self.slot_sizes[slot] <= max(size, 4096) * _MOST_WASTE]
        smaller = [slot for slot in free if self.slot_sizes[slot] < size]
        if not fitting and not smaller:
            self.slot_sizes.append(size)
            return len(self.slot_sizes) - 1
        slot = (min if fitting else max)(fitting or smaller, key=self.slot_sizes.__getitem__)
        self.free_slots.remove(slot)
        self.slot_sizes[slot] = max(self.slot_sizes[slot], size)
        return slot


def _whole(value: Value, region: Region) -> _Place:
    return _Place(_Block(value.shape, value.dtype.itemsize, region))


def _origin(value: Value) -> Value:
    """The value whose memory a reshape shares."""
    while value.op is not None and value.op.name == "tensor.reshape":
        value = value.op.operands[0]
    return value


def _captured(op: Op) -> list[Value]:
    return (
        []
        if op.name == "kernel.group"
        else [v for region in op.regions for inner in region.walk() for v in inner.operands]
    )


def _last_readers(region: Region) -> dict[Value, Op]:
    return {_origin(value): op for op in region.ops for value in op.inputs()}


def _corners(root: Op) -> list[Shape]:
    """Where each operand of a pad or a concat starts in its result."""
    if root.name == "tensor.pad":
        return [root["low"]]
    corners, start = [], dims.total([])
    for part in root.operands:
        corners.append(replaced([0] * part.rank, root["axis"], start))
        start += part.shape[root["axis"]]
    return corners


def _copy_of(value: Value, reader: Op) -> Op:
    argument = Value(value.type)
    body = Region([argument], [Op("flow.yield", [argument], {}, reader.location)])
    return Op("kernel.group", [value], {}, reader.location, [value.type], [body])


class _Copies:
    """Makes every part of a pad or a concat a value that can be written in place, by copying the others."""

    def __init__(self, region: Region, definers: dict[Symbol, Op]) -> None:
        self.region, self.definers = region, definers
        self.steps = {op: step for step, op in enumerate(region.ops)}
        self.readers: dict[Value, list[Op]] = defaultdict(list)
        for op in region.ops:
            for value in op.inputs():
                self.readers[value].append(op)
        self.ready: dict[Value, int] = {}
        """For a value inside another: the step after which the outermost one's shape is known."""

    def insert(self) -> None:
        ops = []
        for op in reversed(self.region.ops):
            ops.append(op)
            root = root_of(op)
            if root is None or root.name not in ("tensor.pad", "tensor.concat"):
                continue
            sizes = [*op.result.shape, *(size for corner in _corners(root) for size in corner)]
            known_after = [self.steps.get(self.definers[symbol], -1) for symbol in symbols_of(*sizes)]
            ready = max([self.ready.get(op.result, -1), *known_after])
            parts = []
            for part in _outer_operands(op):
                if not self.can_nest(part, ready):
                    ops.append(_copy_of(part, op))
                    part = ops[-1].result
                self.ready[part] = ready
                parts.append(part)
            op.operands = tuple(parts)
            op.regions[0].arguments = [Value(part.type) for part in parts]
            root.operands = tuple(op.regions[0].arguments)
        self.region.ops = ops[::-1]

    def can_nest(self, part: Value, ready: int) -> bool:
        source = part.op
        if source is None or source.name != "kernel.group" or self.steps.get(source, -1) <= ready:
            return False
        if part in self.ready or _root_name(source) == "tensor.scatter":
            return False
        return all(_reads_through_strides(reader, part) for reader in self.readers[part])


def _reads_through_strides(reader: Op, value: Value) -> bool:
    """Whether an op is as well served by a window into a larger block as by a dense tensor."""
    if reader.name != "kernel.group":
        return False
    body = reader.regions[0]
    reached = {
        argument
        for argument, operand in zip(body.arguments, reader.operands, strict=True)
        if operand is value
    }
    for op in body.ops:
        if not reached.isdisjoint(op.operands):
            if op.name == "tensor.reshape" or (op.dialect == "kernel" and op.operands[1] in reached):
                return False
            if op.dialect != "kernel":
                reached.update(op.results)
    return True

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

from stepwell.ir import Dim, Module, Op, Region, Shape, Value, dims
from stepwell.ir.dims.polynomial import Symbol
from stepwell.ir.rewriter import symbol_definers
from stepwell.lowering.kernels.groups import ASSEMBLIES, copy_of, corners, outer_operands, root_name, root_of
from stepwell.lowering.memory.parts import copy_unfit_parts

SCRATCH_SLOT = 0
"""Kept for what a kernel needs only while it runs."""

# A small tensor in a much larger slot would force the next large tensor to open another.
_MOST_WASTE = 16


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
        copy_unfit_parts(region, self.definers)
        self.place_values(region, owner)
        self.assign_slots(region)

    def place_values(self, region: Region, owner: Op) -> None:
        for op in reversed(region.ops):
            if op.name == "kernel.group" and root_name(op) != "tensor.scatter":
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
        if root is not None and root.name in ASSEMBLIES:
            place.block.has_parts = True
            strides = place.strides or dims.row_major_strides(group.result.shape)
            for part, corner in zip(outer_operands(group), corners(root), strict=True):
                offset = place.offset + dims.linearize(corner, strides)
                self.places[part] = _Place(place.block, offset, strides)

    def claim_operands(self, op: Op, region: Region, owner: Op, last_reader: dict[Value, Op]) -> None:
        """Give an op sole use of the memory that it overwrites or hands on, copying where others need it."""
        claimed: set[_Block] = set()

        def claim(value: Value, *, is_allowed: bool = True) -> Value:
            place = self.places.get(value)
            is_own = place is not None and place.strides is None and place.block.region is region
            is_last = last_reader.get(_origin(value), op) is op
            if not (is_own and is_last and is_allowed) or self.places[value].block in claimed:
                region.ops.append(copy_of(value, op))
                value = region.ops[-1].result
                self.places[value] = _whole(value, region)
            claimed.add(self.places[value].block)
            return value

        def may_overwrite(value: Value) -> bool:
            reads = [_origin(other) for other in (*op.operands, *_captured(op))]
            is_read_once = reads.count(_origin(value)) == 1
            return is_read_once and value in self.places and not self.places[value].block.has_parts

        if root_name(op) == "tensor.scatter":
            k = _scatter_target(op)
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
            placed = self.places.keys() & op.operands
            filled = {value for value in placed if self.places[value].block.is_written_by_kernels}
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
            lent = {block: copy.copy(block) for block in self.lent.get(op, ())}
            outer_pins = self.pinned_slots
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
        size_of = self.slot_sizes.__getitem__
        slot = min(fitting, key=size_of) if fitting else max(smaller, key=size_of)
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
    if op.name == "kernel.group":
        return []
    return [value for region in op.regions for inner in region.walk() for value in inner.operands]


def _scatter_target(group: Op) -> int:
    """Which operand a scatter updates. If its updates or indices read it too, it gets one of its own."""
    root, body = root_of(group), group.regions[0]
    assert root is not None
    target = root.operands[0]
    if sum(op.operands.count(target) for op in body.ops) > 1:
        group.operands += (group.operands[body.arguments.index(target)],)
        body.arguments.append(Value(target.type))
        root.operands = (body.arguments[-1], *root.operands[1:])
    return body.arguments.index(root.operands[0])


def _last_readers(region: Region) -> dict[Value, Op]:
    return {_origin(value): op for op in region.ops for value in op.inputs()}

"""Gives each allocation a slot of the arena.

A slot is a block of memory that grows to the largest size asked of it and is kept between calls, so one plan
serves fixed, dynamic and data-dependent sizes. Tensors whose lives do not overlap share a slot. A branch or a
loop has a slot for each of its results, and its regions hand theirs over by an exchange of slots.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Set

from stepwell.ir import Module, Op, Region, Value, dims
from stepwell.lowering.memory.places import block_of

SCRATCH_SLOT = 0
"""Kept for what a kernel needs only while it runs."""

# A small tensor in a much larger slot would force the next large tensor to open another.
_MOST_WASTE = 16


def plan_memory(module: Module) -> None:
    """Give each allocation a slot of the arena."""
    body = module.main.regions[0]
    _Arena(set(_handed_out(body))).plan(body)


def _owner(value: Value) -> Value:
    """The value whose slot holds a tensor. A loop keeps each of its values in the slot that it came in."""
    block = block_of(value)
    while block.op is not None and block.op.name == "flow.while":
        block = block_of(block.op.operands[1 + block.op.results.index(block)])
    return block


def _handed_out(region: Region) -> Iterator[Value]:
    """The owners of a region's results, and of whatever a branch hands over to them."""
    for owner in map(_owner, region.yielded):
        yield owner
        if owner.op is not None and owner.op.name == "flow.if":
            for branch in owner.op.regions:
                yield from _handed_out(branch)


def _last_uses(region: Region) -> dict[Op, list[Value]]:
    """For each op, the owners of slots that nothing in the region needs after it."""
    last = {_owner(value): op for op in region.ops for value in (*op.inputs(), *op.results)}
    ending = defaultdict(list)
    for value, op in last.items():
        ending[op].append(value)
    return ending


class _Arena:
    def __init__(self, outputs: Set[Value]) -> None:
        self.outputs = outputs
        self.sizes = [0]
        self.free: list[int] = []
        self.slots: dict[Value, int] = {}

    def plan(self, region: Region) -> None:
        ending = _last_uses(region)
        taken: set[Value] = set()
        for op in region.ops:
            if op.name in ("memory.allocate", "flow.if"):
                self.slots |= {result: self.take(result) for result in op.results}
                taken.update(result for result in op.results if result not in self.outputs)
            if op.name == "memory.allocate":
                op.attributes["slot"] = self.slots[op.result]
            elif op.name in ("flow.if", "flow.while"):
                op.attributes["slots"] = tuple(self.slots[_owner(result)] for result in op.results)
                for inner in op.regions:
                    # A branch has no arguments.
                    self.slots.update(zip(inner.arguments, op["slots"], strict=False))
                    self.plan(inner)
            self.free += [self.slots[value] for value in ending[op] if value in taken]

    def take(self, value: Value) -> int:
        size = dims.estimate(value.size) * value.dtype.itemsize
        # An output must outlast the call's other work, and its memory is or becomes the caller's.
        free = [] if value in self.outputs else self.free[::-1]
        fitting = [slot for slot in free if size <= self.sizes[slot] <= max(size, 4096) * _MOST_WASTE]
        smaller = [slot for slot in free if self.sizes[slot] < size]
        if not fitting and not smaller:
            self.sizes.append(size)
            return len(self.sizes) - 1
        size_of = self.sizes.__getitem__
        slot = min(fitting, key=size_of) if fitting else max(smaller, key=size_of)
        self.free.remove(slot)
        self.sizes[slot] = max(self.sizes[slot], size)
        return slot

"""Finds the pads that can take over an earlier pad's block, whose border is filled already."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Hashable
from typing import NamedTuple

from stepwell.ir import Op, Region, Value, attributes
from stepwell.lowering.kernels.groups import KERNELS, assembly_of, root_name

# A block that waits longer has left the cache, and keeps its slot from other tensors meanwhile.
_MOST_IDLE_OPS = 8


class _Block(NamedTuple):
    padded: Value
    last_read: int


def inherited_borders(region: Region) -> dict[Value, Value]:
    """For the result of each such pad, that of the earlier one."""
    steps = {op: step for step, op in enumerate(region.ops)}
    readers: dict[Value, list[Op]] = defaultdict(list)
    for op in region.ops:
        for value in op.inputs():
            readers[value].append(op)

    inherited = {}
    blocks: dict[Hashable, deque[_Block]] = defaultdict(lambda: deque(maxlen=_MOST_IDLE_OPS))
    for op in region.ops:
        pad = assembly_of(op)
        if pad is None or pad.name != "tensor.pad":
            continue
        (interior,) = op.operands
        if interior.op is None or not all(map(_shares_no_memory, [interior.op, *readers[op.result]])):
            continue
        alike = blocks[op.result.type, attributes.fingerprint(pad.attributes)]
        for block in reversed(alike):
            if 0 < steps[interior.op] - block.last_read <= _MOST_IDLE_OPS:
                inherited[op.result] = block.padded
                alike.remove(block)
                break
        # The interior may be read under its own name, as by a residual sum.
        last_read = max(steps[reader] for reader in (*readers[interior], *readers[op.result]))
        alike.append(_Block(op.result, last_read))
    return inherited


def _shares_no_memory(op: Op) -> bool:
    """Whether an op is a kernel whose result lies apart from all its operands."""
    return op.name in KERNELS and not assembly_of(op) and root_name(op) != "tensor.scatter"

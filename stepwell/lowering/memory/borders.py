"""Finds the pads that can take over an earlier pad's block, whose border is filled already."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable

from stepwell.ir import Op, Region, Value, attributes
from stepwell.lowering.kernels.groups import KERNELS, assembly_of, root_name

# A block that waits longer has left the cache, and keeps its slot from other tensors meanwhile.
_MOST_IDLE_OPS = 8


def inherited_borders(region: Region) -> dict[Value, Value]:
    """For the result of each such pad, that of the earlier one."""
    steps = {op: step for step, op in enumerate(region.ops)}
    readers: dict[Value, list[Op]] = defaultdict(list)
    for op in region.ops:
        for value in op.inputs():
            readers[value].append(op)

    inherited = {}
    last_reads: dict[Hashable, dict[Value, int]] = defaultdict(dict)
    """For each form of pad, those whose blocks no other has taken."""
    for op in region.ops:
        pad = assembly_of(op)
        if pad is None or pad.name != "tensor.pad":
            continue
        (interior,) = op.operands
        if interior.op is None or not all(map(_shares_no_memory, [interior.op, *readers[op.result]])):
            continue
        alike = last_reads[op.result.type, attributes.fingerprint(pad.attributes)]
        if idle := [
            value for value, read in alike.items() if 0 < steps[interior.op] - read <= _MOST_IDLE_OPS
        ]:
            inherited[op.result] = idle[-1]
            del alike[idle[-1]]
        # The interior may be read under its own name, as by a residual sum.
        alike[op.result] = max(steps[reader] for reader in (*readers[interior], *readers[op.result]))
    return inherited


def _shares_no_memory(op: Op) -> bool:
    """Whether an op is a kernel whose result lies apart from all its operands."""
    return op.name in KERNELS and not assembly_of(op) and root_name(op) != "tensor.scatter"

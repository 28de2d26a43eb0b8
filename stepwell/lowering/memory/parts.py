"""Makes every part of a pad or a concat a value that can be written in place, by copying the others."""

from __future__ import annotations

from collections import defaultdict

from stepwell.ir import Op, Region, Value
from stepwell.ir.dims.polynomial import Symbol, symbols_of
from stepwell.lowering.kernels.groups import ASSEMBLIES, copy_of, corners, outer_operands, root_name, root_of


def copy_unfit_parts(region: Region, definers: dict[Symbol, Op]) -> None:
    _Copies(region, definers).insert()


class _Copies:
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
            if root is None or root.name not in ASSEMBLIES:
                continue
            sizes = [*op.result.shape, *(size for corner in corners(root) for size in corner)]
            known_after = [self.steps.get(self.definers[symbol], -1) for symbol in symbols_of(*sizes)]
            ready = max([self.ready.get(op.result, -1), *known_after])
            parts = []
            for part in outer_operands(op):
                if not self.can_nest(part, ready):
                    ops.append(copy_of(part, op))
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
        if part in self.ready or root_name(source) == "tensor.scatter":
            return False
        return all(_reads_through_strides(reader, part) for reader in self.readers[part])


def _reads_through_strides(reader: Op, value: Value) -> bool:
    """Whether an op is as well served by a window into a larger block as by a dense tensor."""
    if reader.name != "kernel.group":
        return False
    body = reader.regions[0]
    pairs = zip(body.arguments, reader.operands, strict=True)
    reached = {argument for argument, operand in pairs if operand is value}
    for op in body.ops:
        if not reached.isdisjoint(op.operands):
            if op.name == "tensor.reshape" or (op.dialect == "kernel" and op.operands[1] in reached):
                return False
            if op.dialect != "kernel":
                reached.update(op.results)
    return True

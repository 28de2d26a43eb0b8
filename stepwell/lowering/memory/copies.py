"""Adds the copies without which something could not be done in place.

A kernel writes straight into the concat or pad that follows it, a scatter updates its operand, a loop keeps
its values where they came in, and a result leaves a branch by handing over its memory. Each of those needs a
tensor that nothing else has a claim on. After this pass, each has one.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Set

from stepwell.dialects.signature import appended_states
from stepwell.ir import Module, Op, Region, Value
from stepwell.ir.dims.polynomial import Symbol, symbols_of
from stepwell.ir.rewriter import symbol_definers
from stepwell.lowering.kernels.groups import (
    KERNELS,
    assembly_of,
    copy_of,
    corners,
    outer_operands,
    root_name,
    root_of,
)


def add_copies(module: Module) -> None:
    """Copy each tensor that is to be overwritten, nested or handed on while something else still needs it."""
    appended = appended_states(module)
    body = module.main.regions[0]
    _Claims(body, module.main, appended.keys(), symbol_definers(module), appended.values()).add_copies()


def scatter_target(group: Op) -> int:
    """Which operand of its group a scatter updates."""
    root = root_of(group)
    assert root is not None
    return group.regions[0].arguments.index(root.operands[0])


class _Claims:
    """The tensors of one region whose memory an op overwrites or hands on."""

    def __init__(
        self,
        region: Region,
        owner: Op,
        given: Set[Value],
        definers: dict[Symbol, Op],
        appended: Iterable[int] = (),
    ) -> None:
        """`given` are the tensors from outside that the region may treat as its own. `appended` are the
        places of the results that may stay wherever they are."""
        self.appended = {region.yielded[k] for k in appended}
        self.region = region
        self.owner = owner
        self.definers = definers
        parts = _Parts(region, definers).add_copies()
        made = {value for op in region.ops if op.regions for value in op.results}
        self.own = {*made, *given} - parts
        self.last_reader = {_origin(value): op for op in region.ops for value in op.inputs()}

    def add_copies(self) -> None:
        ops, self.region.ops = self.region.ops, []
        for op in ops:
            if root_name(op) == "tensor.scatter":
                _separate_target(op)
                self.claim(op, [scatter_target(op)], self.may_overwrite)
            elif op.name == "flow.while":
                self.claim(op, range(1, len(op.operands)), self.may_overwrite)
                self.enter(op, set(op.regions[0].arguments))
            elif op.name == "flow.if":
                dying = {_origin(value) for value in op.inputs() if self.is_spare(value, op)}
                self.enter(op, {value for value in dying if not _has_parts(value)})
            elif op.name == "flow.yield":
                first = int(self.owner.name == "flow.while")  # a loop's condition is only read
                self.claim(op, range(first, len(op.operands)), self.may_hand_on)
            self.region.ops.append(op)

    def enter(self, op: Op, given: Set[Value]) -> None:
        for region in op.regions:
            _Claims(region, op, given, self.definers).add_copies()

    def claim(self, op: Op, positions: Iterable[int], is_free: Callable[[Value, Op], bool]) -> None:
        operands = list(op.operands)
        claimed = set()
        for k in positions:
            if _origin(operands[k]) in claimed or not is_free(operands[k], op):
                self.region.ops.append(copy_of(operands[k], op))
                operands[k] = self.region.ops[-1].result
            claimed.add(_origin(operands[k]))
        op.operands = tuple(operands)

    def is_spare(self, value: Value, op: Op) -> bool:
        """Whether the region owns a tensor's memory, and has no use for it after this op."""
        return _origin(value) in self.own and self.last_reader.get(_origin(value), op) is op

    def may_overwrite(self, value: Value, op: Op) -> bool:
        captured = [] if op.name in KERNELS else [v for inner in op.regions[0].walk() for v in inner.operands]
        reads = [_origin(other) for other in (*op.operands, *captured)]
        return self.is_spare(value, op) and reads.count(_origin(value)) == 1 and not _has_parts(value)

    def may_hand_on(self, value: Value, op: Op) -> bool:
        # Only memory that kernels fill can be exchanged for the caller's own array.
        is_callers = self.owner.name == "flow.func" and value not in self.appended
        return self.is_spare(value, op) and (not is_callers or _is_filled_by_kernels(value))


def _origin(value: Value) -> Value:
    """The value whose memory a reshape shares."""
    while value.op is not None and value.op.name == "tensor.reshape":
        value = value.op.operands[0]
    return value


def _has_parts(value: Value) -> bool:
    """The parts of a pad or a concat may still be read under their own names."""
    source = _origin(value).op
    return source is not None and assembly_of(source) is not None


def _is_filled_by_kernels(value: Value) -> bool:
    source = _origin(value).op
    while source is not None and root_name(source) == "tensor.scatter":
        source = _origin(source.operands[scatter_target(source)]).op
    return source is not None and source.name in KERNELS


def _separate_target(group: Op) -> None:
    """If a scatter's updates or indices read what it updates, that becomes an operand of its own."""
    root, body = root_of(group), group.regions[0]
    assert root is not None
    target = root.operands[0]
    if sum(op.operands.count(target) for op in body.ops) > 1:
        group.operands += (group.operands[body.arguments.index(target)],)
        body.arguments.append(Value(target.type))
        root.operands = (body.arguments[-1], *root.operands[1:])


class _Parts:
    """Makes every part of a region's pads and concats a value that can be written in place."""

    def __init__(self, region: Region, definers: dict[Symbol, Op]) -> None:
        self.region = region
        self.definers = definers
        self.steps = {op: step for step, op in enumerate(region.ops)}
        self.readers: dict[Value, list[Op]] = defaultdict(list)
        for op in region.ops:
            for value in op.inputs():
                self.readers[value].append(op)
        self.ready: dict[Value, int] = {}
        """For a value inside another: the step after which the outermost one's shape is known."""

    def add_copies(self) -> set[Value]:
        """Gives the parts."""
        ops = []
        for op in reversed(self.region.ops):
            ops.append(op)
            if (assembly := assembly_of(op)) is None:
                continue
            sizes = [*op.result.shape, *(size for corner in corners(assembly) for size in corner)]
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
            assembly.operands = tuple(op.regions[0].arguments)
        self.region.ops = ops[::-1]
        return set(self.ready)

    def can_nest(self, part: Value, ready: int) -> bool:
        source = part.op
        if source is None or source.name not in KERNELS or self.steps.get(source, -1) <= ready:
            return False
        if part in self.ready or root_name(source) == "tensor.scatter":
            return False
        return all(_reads_through_strides(reader, {part}) for reader in self.readers[part])


def _reads_through_strides(reader: Op, values: Set[Value]) -> bool:
    """Whether an op is as well served by a window into a larger block as by a dense tensor."""
    if reader.name not in KERNELS:
        return False
    body = reader.regions[0]
    pairs = zip(body.arguments, reader.operands, strict=True)
    reached = {argument for argument, operand in pairs if operand in values}
    for op in body.ops[:-1]:
        if reached.isdisjoint(op.operands):
            continue
        if op.name in ("tensor.reshape", "kernel.panels"):
            return False
        if op.name in KERNELS and not _reads_through_strides(op, reached):
            return False
        if op.dialect != "kernel":
            reached.update(op.results)
    return True

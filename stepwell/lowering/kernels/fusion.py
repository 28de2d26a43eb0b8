"""Gathers ops into `kernel.group`s, each of which becomes one loop nest.

Ops are visited from last to first. Each has by then been asked for, by its readers, at some positions in
some groups' loops. It joins a group if computing it there repeats no work; otherwise it is stored, and
starts a group of its own. That test inlines element ops, makes them the epilogue of a matrix product, and
puts a row's reductions in the same loop as the row.

Four kinds of op are cheaper to repeat than to store, and join every reader: regular views, the widening of
packed weights, causal masks and `x - mean(x)`. `has_room` lists what a loop nest has no room for.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from stepwell.ir import Dim, Expr, Module, Op, Region, Shape, Trait, Value, dims
from stepwell.ir.core import clone_op
from stepwell.ir.dims.polynomial import Symbol, symbols_of
from stepwell.ir.types import is_integer
from stepwell.lowering.kernels.positions import operand_positions
from stepwell.lowering.tensor import views
from stepwell.lowering.tensor.folding import is_fixed

# Bounds the recursion over a group, and the time that LLVM spends on one loop body.
_MOST_OPS = 96

# A normalisation reads its centred value for the variance and for the result.
_MOST_REPEATS = 2


@dataclass(eq=False)
class _Group:
    root: Op
    region: Region
    ops: list[Op] = field(default_factory=list)
    """From last to first."""
    has_product: bool = False
    has_reduction: bool = False


class _Read(NamedTuple):
    """A group needs a value at a position, inside these loops."""

    group: _Group
    position: Shape
    loops: tuple[Expr, ...]
    strided: tuple[Expr, ...] | None = None
    """If the reader takes only what lies in memory: the loops along which it must lie at fixed strides.
    With no such loops, it may lie there in any way."""
    is_one_to_one: bool = False
    """Whether each element reaches exactly one element of the group's result."""

    @property
    def needs_memory(self) -> bool:
        return self.strided is not None


def fuse(module: Module) -> None:
    """Gather ops into groups that each run as one loop nest."""
    body = module.main.regions[0]
    fuser = _Fuser(_centred_values(body), _widened_weights(body), _masks(body))
    fuser.visit_region(body)
    fuser.rebuild(body, {})


def _centred_values(body: Region) -> set[Value]:
    """Values such as `x - mean(x)`: a cheap op on a row and its own reduction. They may be computed twice."""
    reduced: set[Value] = set()
    centred = set()
    for op in body.walk():
        if op.name == "tensor.reduce" or (op.name == "tensor.view" and op.operands[0] in reduced):
            reduced.add(op.result)
        elif op.dialect == "arith" and not reduced.isdisjoint(op.operands):
            if all(value in reduced or value.rank == 0 for value in op.operands):
                reduced.add(op.result)
            elif op.has(Trait.CHEAP):
                centred.add(op.result)
    return centred


def _widened_weights(body: Region) -> set[Value]:
    """The values that are computed from narrow or packed constants alone."""
    found: set[Value] = set()
    for op in body.walk():
        is_step = op.name == "kernel.unpack" or op.has(Trait.CHEAP) or op.has(Trait.MOVES)
        is_of_weights = all(value in found or value.rank == 0 or is_fixed(value) for value in op.operands)
        starts = op.name == "kernel.panels" or (
            op.name == "arith.cast" and op.result.rank and is_fixed(op.result)
        )
        if starts or (is_step and is_of_weights and not found.isdisjoint(op.operands)):
            found.update(op.results)
    return found


def _masks(body: Region) -> set[Value]:
    """Comparisons of a row of positions with a column of them, and what is chosen by those alone.

    Stored, one would grow with the square of a length.
    """
    found: set[Value] = set()
    for op in body.walk():
        tensors = [value for value in op.operands if value.rank]
        if (
            op.name in ("arith.less", "arith.less_equal")
            and len(tensors) == 2
            and is_integer(tensors[0].dtype)
        ):
            spread = [views.producer(value, "tensor.view") for value in tensors]
            if all(view and views.is_expanding(view) for view in spread):
                found.add(op.result)
        elif op.name in ("arith.not", "arith.where") and tensors and found.issuperset(tensors):
            found.add(op.result)
    return found


def _is_free(op: Op) -> bool:
    if op.name == "tensor.view":
        return views.is_affine(op)
    if op.name == "tensor.constant":
        return op.result.rank == 0 and _is_round(op["value"].array.item())
    if op.name == "tensor.from_dims":
        return op.result.rank == 0
    return op.has(Trait.MOVES) or op.has(Trait.GENERATES)


def _runs_in_main(op: Op) -> bool:
    return op.dialect == "flow" or op.has(Trait.CONTROLS)


def _is_round(number: float) -> bool:
    """Other scalars, such as learnt scales, are passed in memory, so that like layers share one kernel."""
    return not math.isfinite(number) or number * 16 % 1 == 0


class _Fuser:
    def __init__(self, centred: set[Value], widened: set[Value], masks: set[Value]) -> None:
        self.centred = centred
        self.masks = masks
        self.widened = widened
        self.reads: dict[Value, list[_Read]] = defaultdict(list)
        self.stored: set[Value] = set()
        self.groups: dict[Op, _Group] = {}
        self.reduction_loops: set[Symbol] = set()
        self.names = itertools.count()

    def visit_region(self, region: Region) -> None:
        for op in reversed(region.ops):
            if _runs_in_main(op):
                self.stored.update(op.operands)
                for inner in op.regions:
                    self.visit_region(inner)
            else:
                self.visit(op, region)

    def visit(self, op: Op, region: Region) -> None:
        result = op.result
        reads = _distinct(self.reads.pop(result, []))
        if result in self.widened or (result in self.masks and not any(read.needs_memory for read in reads)):
            joined = reads
        elif _is_free(op) or (op.has(Trait.MOVES) and all(read.strided for read in reads)):
            refusing = {read.group for read in reads if not self.can_view(op, read)}
            joined = [read for read in reads if read.group not in refusing]
        else:
            joined = reads if result not in self.stored and self.can_join(op, region, reads) else []
        if len(joined) < len(reads):
            self.stored.add(result)
        if result in self.stored and op.name != "tensor.constant":
            group = self.groups[op] = _Group(op, region)
            joined = [*joined, self.read_all(group, result, is_one_to_one=True)]
        for read in joined:
            if op not in read.group.ops[-1:]:  # a group may read it at several positions
                read.group.ops.append(op)
            self.read_operands(op, read)

    def new_loop(self, size: Dim) -> Dim:
        return 0 if size == 1 else dims.index(f"f{next(self.names)}", size)

    def read_all(self, group: _Group, value: Value, *, is_one_to_one: bool = False) -> _Read:
        """A read of every element, in loops of its own."""
        position = tuple(map(self.new_loop, value.shape))
        return _Read(group, position, _loops_of(position), is_one_to_one=is_one_to_one)

    def read_from_memory(self, group: _Group, value: Value, inner_axes: int) -> None:
        """Ask for a value whose last axes are read in the innermost loops."""
        read = self.read_all(group, value)
        self.reads[value].append(read._replace(strided=_loops_of(read.position[value.rank - inner_axes :])))

    def can_view(self, op: Op, read: _Read) -> bool:
        if not op.operands:
            return not read.needs_memory
        if len(read.group.ops) > 2 * _MOST_OPS or views.is_intricate(read.position):
            return False
        # A reshape of a transpose has no fixed strides, although a reshape of what lies in memory has.
        is_of_view = op.name == "tensor.reshape" and views.producer(op.operands[0], "tensor.view")
        if read.strided and (is_of_view or not _is_free(op)):
            position = views.source_position(op, read.position)
            return all(
                dims.coefficient(index, loop) is not None for index in position for loop in read.strided
            )
        return True

    def can_join(self, op: Op, region: Region, reads: list[_Read]) -> bool:
        if op.has(Trait.WHOLE) or op.name == "tensor.constant":
            return False
        if not 1 <= len(reads) <= (_MOST_REPEATS if op.result in self.centred else 1):
            return False
        return all(self.has_room(op, region, read) for read in reads)

    def has_room(self, op: Op, region: Region, read: _Read) -> bool:
        group = read.group
        if group.region is not region or read.needs_memory or len(group.ops) > _MOST_OPS:
            return False
        if op.name == "tensor.view" and views.is_intricate(views.source_position(op, read.position)):
            return False
        if op.name == "kernel.matmul":
            return read.is_one_to_one and not group.has_product and not group.has_reduction
        if op.name == "tensor.reduce" and not self.can_host_reduction(read):
            return False
        return _repeats_no_work(op.result, read)

    def can_host_reduction(self, read: _Read) -> bool:
        used = symbols_of(*read.position)
        # With no loop around it, a reduction would be repeated by every task of the loops after it.
        is_outside_loops = bool(read.loops) and used.isdisjoint(symbols_of(*read.loops))
        # Inside another reduction it would run on one thread, and across memory rather than along it.
        is_nested = not self.reduction_loops.isdisjoint(used)
        is_plain_map = not read.group.has_product and not read.group.root.has(Trait.WHOLE)
        return is_plain_map and not is_outside_loops and not is_nested

    def read_operands(self, op: Op, read: _Read) -> None:
        """Ask for what an op needs, now that it is to be computed for this read."""
        group, operands = read.group, op.operands
        used = symbols_of(*read.position)
        own_loops = tuple(loop for loop in read.loops if loop.atom in used)
        if exact := _stored_operands(op):
            self.stored.update(operands[k] for k in exact)
        if op.name == "tensor.scatter":
            each_update = self.read_all(group, operands[1])
            for value in operands[1:]:
                self.reads[value].append(each_update)
        elif exact:
            return
        elif op.has(Trait.MOVES) or op.name == "kernel.unpack":
            (position,) = operand_positions(op, read.position, self.new_loop)
            is_one_to_one = read.is_one_to_one and views.moves_each_once(op)
            self.reads[operands[0]].append(read._replace(position=position, is_one_to_one=is_one_to_one))
        elif op.dialect == "arith":
            whole, scalar = read._replace(strided=None), _Read(group, (), read.loops)
            for value in operands:
                self.reads[value].append(whole if value.rank == op.result.rank else scalar)
        elif op.name == "tensor.reduce":
            group.has_reduction = True
            (position,) = operand_positions(op, read.position, self.new_loop)
            reduced = _loops_of(tuple(position[axis] for axis in op["axes"]))
            self.reduction_loops |= symbols_of(*reduced)
            self.reads[operands[0]].append(_Read(group, position, own_loops + reduced))
        elif op.name == "kernel.matmul":
            group.has_product = True
            self.read_from_memory(group, operands[0], op["depth"])
            self.read_from_memory(group, operands[1], op["depth"] + 1)
            for scales in operands[2:]:
                self.read_from_memory(group, scales, 0)
        elif op.name == "kernel.only_where":
            self.reads[operands[0]].append(read)
            self.read_from_memory(group, operands[1], 0)
        elif op.name in ("tensor.gather", "kernel.transform"):
            self.read_from_memory(group, operands[0], operands[0].rank)
            for indices in operands[1:]:
                self.reads[indices].append(_Read(group, read.position, own_loops))
        elif op.name == "tensor.scan":
            self.reads[operands[0]].append(_Read(group, read.position, own_loops))

    def rebuild(self, region: Region, results: dict[Value, Value]) -> None:
        """Put each group where its root was. `results` maps the values of roots to those of groups."""
        ops = []
        for op in region.ops:
            if op in self.groups:
                ops.append(_as_op(self.groups[op], results))
                results[op.result] = ops[-1].result
            elif _runs_in_main(op) or (op.name == "tensor.constant" and op.result in self.stored):
                op.operands = tuple(results.get(value, value) for value in op.operands)
                for inner in op.regions:
                    self.rebuild(inner, results)
                ops.append(op)
        region.ops = ops


def _loops_of(position: Shape) -> tuple[Expr, ...]:
    return tuple(index for index in position if isinstance(index, Expr))


def _distinct(reads: list[_Read]) -> list[_Read]:
    """One read for each group and position, as demanding as all that it stands for."""
    found: dict[tuple[_Group, Shape], _Read] = {}
    for read in reads:
        other = found.setdefault((read.group, read.position), read)
        if other is not read:
            found[read.group, read.position] = read._replace(
                loops=read.loops if _is_outermost(other) else other.loops,
                strided=other.strided if read.strided is None else read.strided,
                is_one_to_one=read.is_one_to_one and other.is_one_to_one,
            )
    return list(found.values())


def _is_outermost(read: _Read) -> bool:
    """Whether the position depends only on outer loops, so that the value is computed outside the others."""
    used = symbols_of(*read.position)
    depends = [loop.atom in used for loop in read.loops]
    return depends == sorted(depends, reverse=True)


def _repeats_no_work(value: Value, read: _Read) -> bool:
    used = symbols_of(*read.position)
    visits = dims.product(symbol.limit for symbol in used if symbol.limit is not None)
    return _is_outermost(read) and dims.estimate(visits) <= dims.estimate(value.size)


def _stored_operands(op: Op) -> range:
    """Which operands of an op must be its group's arguments, just as they are."""
    if op.has(Trait.ASSEMBLES) or op.name in ("tensor.argsort", "kernel.panels"):
        return range(len(op.operands))
    return range(1 if op.name == "tensor.scatter" else 0)


def _in_order_of_use(group: _Group) -> list[Op]:
    """Unlike the program's order, this is the same in the first layer, where shared constants stand."""
    pending, ordered = set(group.ops), []

    def visit(op: Op | None) -> None:
        if op is not None and op in pending:
            pending.remove(op)
            for value in op.operands:
                visit(value.op)
            ordered.append(op)

    visit(group.root)
    return ordered


def _as_op(group: _Group, results: dict[Value, Value]) -> Op:
    inside: dict[Value, Value] = {}
    arguments: dict[Value, Value] = {}
    body = Region()
    for op in _in_order_of_use(group):
        exact = _stored_operands(op)
        operands = [
            inside[value]
            if value in inside and k not in exact
            else arguments.setdefault(value, Value(value.type))
            for k, value in enumerate(op.operands)
        ]
        body.ops.append(clone_op(op, inside))
        body.ops[-1].operands = tuple(operands)
    root, operands = group.root, [results.get(value, value) for value in arguments]
    if len(operands) == 1 and all(map(views.keeps_order, group.ops)):
        return Op("tensor.reshape", operands, {"shape": root.result.shape}, root.location, [root.result.type])
    body.arguments = list(arguments.values())
    body.ops.append(Op("flow.yield", [inside[root.result]], {}, root.location))
    _own_shared_ops(body)
    working = [op for op in body.ops[:-1] if op.operands] or [root]
    location = working[0].location.merge(*(op.location for op in working))
    return Op("kernel.group", operands, {}, location, [root.result.type], [body])


def _own_shared_ops(body: Region) -> None:
    """Equal views and constants were merged across layers. A kernel's copy stands for its own layer."""
    readers: dict[Value, Op] = {}
    for op in reversed(body.ops[:-1]):
        if _is_free(op) and (reader := readers.get(op.result)):
            op.location = op.location.for_reader(reader.location) if op.operands else reader.location
        readers.update(dict.fromkeys(op.operands, op))

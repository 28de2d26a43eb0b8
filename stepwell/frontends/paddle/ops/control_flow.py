"""Branches and loops.

Blocks assign to outer variables, which become the results of a branch or the carried values of a loop. A
variable may be blank on one path: never assigned, an `EmptyList`, or the marker that Paddle writes for an
undefined Python name. There it gets a stand-in of the type that it has on the other path.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence, Set

from stepwell.dialects import arith, flow, nn
from stepwell.errors import ModelError
from stepwell.frontends import idioms
from stepwell.frontends.paddle.op import Item, PaddleOp, Scope, convert_block, converts
from stepwell.frontends.paddle.program import Block
from stepwell.frontends.paddle.tensor_list import EmptyList, TensorList
from stepwell.ir import Region, Shape, Value, builder
from stepwell.ir.dims.polynomial import Kind, Symbol, symbols_of
from stepwell.ir.types import BOOL, F32

Items = Sequence[Item | None]
Branch = Callable[[], Items]

_UNDEFINED = 1.77113e27


def _is_blank(item: Item | None) -> bool:
    if isinstance(item, Value) and item.dtype == F32 and item.constant is not None and item.size == 1:
        return math.isclose(item.constant.item(), _UNDEFINED, rel_tol=1e-6)
    return item is None or isinstance(item, EmptyList)


def _values(items: Iterable[Item | None]) -> list[Value]:
    """The tensors that make up the items that are not blank."""
    values = []
    for item in items:
        if isinstance(item, TensorList):
            values += [item.rows, item.offsets]
        elif isinstance(item, Value) and not _is_blank(item):
            values.append(item)
    return values


def _rebuilt(like: Items, values: Sequence[Value]) -> Items:
    """The inverse of `_values`."""
    rest = iter(values)

    def rebuilt(item: Item | None) -> Item | None:
        if isinstance(item, TensorList):
            return TensorList(next(rest), next(rest), item.holds_scalars)
        return item if _is_blank(item) else next(rest)

    return list(map(rebuilt, like))


def _outer_symbols(op: PaddleOp) -> Set[Symbol]:
    values = _values(op.scope.get(name) for name in op.node.reads)
    return symbols_of(*(size for value in values for size in value.shape))


def _stand_in(item: Item | None, other: Item | None, outer: Set[Symbol]) -> Item | None:
    """The item, or if only the other one has a value, something of that type."""
    if not _is_blank(item) or _is_blank(other):
        return item

    def visible(shape: Shape) -> Shape:
        return tuple(0 if any(s.kind is not Kind.NAMED for s in symbols_of(n) - outer) else n for n in shape)

    if isinstance(other, TensorList):
        return TensorList.empty(other.rows.dtype, () if other.holds_scalars else visible(other.rows.shape))
    assert isinstance(other, Value)
    return nn.full(arith.scalar(0, other.dtype), shape=visible(other.shape))


def _condition(x: Item | None) -> Value:
    if not isinstance(x, Value):
        raise ModelError("its condition is not a tensor")
    return arith.cast(idioms.as_scalar(x), BOOL)


def _run(op: PaddleOp, block: Block, given: Iterable[tuple[str, Item | None]], names: Sequence[str]) -> Items:
    """Build a block in a scope of its own, and give its results and then the named variables."""
    scope: Scope = op.scope.new_child({name: item for name, item in given if item is not None})
    convert_block(block, scope, op.program)
    return [scope.get(name) for name in (*block.results, *names)]


def _assigned(op: PaddleOp) -> list[str]:
    """The outer variables that an op's blocks assign to."""
    declared = set(op.node.outputs.get("Out", ()))
    written = {name for block in op.node.blocks for name in block.writes}
    return sorted(name for name in written if name in declared or name in op.scope)


def _store(op: PaddleOp, assigned: Sequence[str], items: Items) -> None:
    """Set an op's results, which only PIR has, and then the outer variables that it assigns to."""
    names = assigned if op.is_legacy else [*op.results, *assigned]
    for name, item in zip(names, items, strict=True):
        if name is not None and item is not None:
            op.scope[name] = item


def _either(op: PaddleOp, condition: Value, then: Branch, otherwise: Branch) -> Items:
    if condition.constant is not None:
        return then() if condition.constant.item() else otherwise()
    regions, outer = [Region(), Region()], _outer_symbols(op)
    found = []
    for region, branch in zip(regions, (then, otherwise), strict=True):
        with builder.current().inside(region):
            found.append(branch())
    for region, own, other in zip(regions, found, reversed(found), strict=True):
        with builder.current().inside(region):
            items = [_stand_in(a, b, outer) for a, b in zip(own, other, strict=True)]
            flow.yield_(*_values(items))
    return _rebuilt(items, builder.emit("flow.if", [condition], {}, None, regions))


@converts("if", "conditional_block", "conditional_block_infer")
def if_(op: PaddleOp) -> None:
    then, otherwise = (*op.node.blocks, Block())[:2]
    names, condition = _assigned(op), _condition(op.input(0, "Cond"))
    items = _either(op, condition, lambda: _run(op, then, (), names), lambda: _run(op, otherwise, (), names))
    _store(op, names, items)


@converts("select_input")
def select_input(op: PaddleOp) -> None:
    """The legacy `cond` is two conditional blocks, and this op to choose between each pair of results."""
    names = op.names("X") if op.is_legacy else [*op.names(1), *op.names(2)]
    if_false, if_true = (op.scope.get(name) for name in names)
    op.assign(*_either(op, _condition(op.input(0, "Mask")), lambda: [if_true], lambda: [if_false]))


class _Retyped(Exception):
    """A loop's body gives its variables other types than they start with."""

    def __init__(self, ends: Items) -> None:
        self.ends = ends


def _changes_type(start: Item | None, end: Item | None) -> bool:
    if _is_blank(start) or _is_blank(end):
        return _is_blank(start) and not _is_blank(end)
    if isinstance(start, Value) and isinstance(end, Value) and start.size == 1:
        return (start.dtype, start.rank) != (end.dtype, end.rank)
    return False


def _retyped(start: Item | None, end: Item | None, outer: Set[Symbol]) -> Item | None:
    if not _changes_type(start, end) or _is_blank(start):
        return _stand_in(start, end, outer)
    # Counters are free to go between the shapes [] and [1], and between widths.
    assert isinstance(start, Value) and isinstance(end, Value)
    return arith.cast(nn.reshape(start, shape=[1] * end.rank), end.dtype)


@converts("while")
def while_(op: PaddleOp) -> None:
    (block,) = op.node.blocks
    assigned, outer = _assigned(op), _outer_symbols(op)
    operands = [name for k in range(1, 1 + len(block.arguments)) for name in op.names(k)]
    names = [*block.arguments, *assigned]
    starts = [op.scope.get(name) for name in (*operands, *assigned)]
    wanted = [*op.names("Condition"), *assigned]

    def body(*values: Value) -> list[Value]:
        given = _rebuilt(starts, values)
        condition, *ends = _run(op, block, zip(names, given, strict=True), wanted)
        if any(map(_changes_type, given, ends)):
            raise _Retyped(ends)
        ends = [_stand_in(end, start, outer) for start, end in zip(given, ends, strict=True)]
        return [_condition(condition), *_values(ends)]

    for _ in range(len(starts) + 1):
        try:
            results = flow.while_(_condition(op.input(0, "Condition")), _values(starts), body)
        except _Retyped as retyped:
            starts = [_retyped(start, end, outer) for start, end in zip(starts, retyped.ends, strict=True)]
        else:
            return _store(op, assigned, _rebuilt(starts, results))
    raise ModelError("the loop's variables keep changing their types")


@converts("assert")
def assert_(op: PaddleOp) -> None:
    nn.require_all(arith.cast(op.input(0, "Cond"), BOOL), "an assertion in the model failed")

"""Branches and loops.

Blocks assign to outer variables, which become the results of a branch or the carried values of a loop. A
variable may be blank on one path: never assigned, or the marker that Paddle writes for an undefined name.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from stepwell.dialects import arith, nn
from stepwell.errors import ModelError
from stepwell.frontends import control, idioms
from stepwell.frontends.paddle.op import Item, PaddleOp, Scope, convert_block, converts
from stepwell.frontends.paddle.program import Block
from stepwell.ir import TensorType, Value
from stepwell.ir.types import BOOL, F32

Items = Sequence[Item | None]

_UNDEFINED = 1.77113e27


def _is_blank(item: Item | None) -> bool:
    if isinstance(item, Value) and item.dtype == F32 and item.constant is not None and item.size == 1:
        return math.isclose(item.constant.item(), _UNDEFINED, rel_tol=1e-6)
    return item is None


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


@converts("if", "conditional_block", "conditional_block_infer")
def if_(op: PaddleOp) -> None:
    then, otherwise = (*op.node.blocks, Block())[:2]
    names, condition = _assigned(op), _condition(op.input(0, "Cond"))
    items = control.branch(
        condition, lambda: _run(op, then, (), names), lambda: _run(op, otherwise, (), names), _is_blank
    )
    _store(op, names, items)


@converts("select_input")
def select_input(op: PaddleOp) -> None:
    """The legacy `cond` is two conditional blocks, and this op to choose between each pair of results."""
    names = op.names("X") if op.is_legacy else [*op.names(1), *op.names(2)]
    if_false, if_true = (op.scope.get(name) for name in names)
    op.assign(
        *control.branch(_condition(op.input(0, "Mask")), lambda: [if_true], lambda: [if_false], _is_blank)
    )


class _Retyped(Exception):
    """A loop's body gives its counters other types than they start with, by their positions."""

    def __init__(self, types: dict[int, TensorType]) -> None:
        self.types = types


def _retypings(starts: Items, ends: Items) -> dict[int, TensorType]:
    """Counters are free to go between the shapes [] and [1], and between widths."""
    return {
        k: TensorType(end.dtype, (1,) * end.rank)
        for k, (start, end) in enumerate(zip(starts, ends, strict=True))
        if isinstance(start, Value) and isinstance(end, Value) and not (_is_blank(start) or _is_blank(end))
        if start.size == 1 and (start.dtype, start.rank) != (end.dtype, end.rank)
    }


@converts("while")
def while_(op: PaddleOp) -> None:
    (block,) = op.node.blocks
    assigned = _assigned(op)
    operands = [name for k in range(1, 1 + len(block.arguments)) for name in op.names(k)]
    names = [*block.arguments, *assigned]
    starts: list[control.Item] = [op.scope.get(name) for name in (*operands, *assigned)]
    wanted = [*op.names("Condition"), *assigned]

    def body(given: Items) -> tuple[Value, Items]:
        condition, *ends = _run(op, block, zip(names, given, strict=True), wanted)
        if types := _retypings(given, ends):
            raise _Retyped(types)
        return _condition(condition), ends

    for _ in range(len(starts) + 1):
        try:
            return _store(
                op, assigned, control.loop(_condition(op.input(0, "Condition")), starts, body, _is_blank)
            )
        except _Retyped as retyped:
            for k, type in retyped.types.items():
                starts[k] = arith.cast(nn.reshape(starts[k], shape=type.shape), type.dtype)
    raise ModelError("the loop's variables keep changing their types")


@converts("assert")
def assert_(op: PaddleOp) -> None:
    nn.require_all(arith.cast(op.input(0, "Cond"), BOOL), "an assertion in the model failed")

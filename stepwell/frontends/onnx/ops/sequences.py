"""Sequences of tensors whose length is known when compiling. They leave no trace in the IR."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import arith, nn, shapes
from stepwell.dialects.define import check, normalize_axis
from stepwell.frontends import idioms
from stepwell.frontends.onnx.node import Node, converts
from stepwell.ir import Value, dims
from stepwell.ir.types import I64

MOST_PARTS = 4096


def _give(node: Node, items: Sequence[Value]) -> None:
    node.scope.sequences[node.proto.output[0]] = tuple(items)


def _position(given: Value | None, length: int, last: int) -> int:
    """A position up to `last`, which is also the default. A negative one counts back from `length`."""
    (position,) = [last] if given is None else shapes.static_ints(given, "a position in a sequence")
    check(-length <= position <= last and last >= 0, f"a sequence of {length} has no position {position}")
    return position + length if position < 0 else position


@converts("SequenceEmpty", "SequenceConstruct")
def construct(node: Node) -> None:
    node.get("dtype")
    _give(node, node.operands)


@converts("SplitToSequence")
def split(node: Node) -> None:
    x, given, axis = node.x, node.optional(1), normalize_axis(node["axis"], node.x.rank)
    if given is not None and given.rank:
        sizes = shapes.dims_of(given)
    else:
        length, share = x.shape[axis], 1 if given is None else shapes.dim_of(given)
        (count,) = shapes.static_dims([dims.ceildiv(length, share)], "the length of a sequence")
        check(count <= MOST_PARTS, f"it gives {count} parts; the limit is {MOST_PARTS}")
        sizes = [dims.minimum(length - k * share, share) for k in range(count)]
    parts = nn.split(x, axis=axis, sizes=sizes)
    keeps_axis = given is not None or node.flag("keepdims")
    _give(node, parts if keeps_axis else [nn.squeeze(part, axes=[axis]) for part in parts])


@converts("SequenceInsert")
def insert(node: Node) -> None:
    items = node.sequence
    position = _position(node.optional(2), len(items), last=len(items))
    _give(node, [*items[:position], node.input(1), *items[position:]])


@converts("SequenceErase")
def erase(node: Node) -> None:
    items = node.sequence
    position = _position(node.optional(1), len(items), last=len(items) - 1)
    _give(node, [*items[:position], *items[position + 1 :]])


@converts("SequenceAt")
def at(node: Node) -> Value:
    items, position = node.sequence, idioms.as_scalar(node.input(1))
    if position.constant is None and len({item.type for item in items}) == 1:
        return nn.take(nn.stack(*items, axis=0), position)
    return items[_position(position, len(items), last=len(items) - 1)]


@converts("SequenceLength")
def length(node: Node) -> Value:
    return arith.scalar(len(node.sequence), I64)


@converts("ConcatFromSequence")
def concat(node: Node) -> Value:
    join = nn.stack if node.flag("new_axis") else nn.concat
    return join(*node.sequence, axis=node["axis"])

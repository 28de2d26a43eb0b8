"""Sequences of tensors."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import arith, flow, nn, shapes, tensor
from stepwell.dialects.define import normalize_axis, replaced
from stepwell.frontends import control, idioms
from stepwell.frontends.control import Item
from stepwell.frontends.lists import Ragged, TensorList, Uniform, Unrolled
from stepwell.frontends.onnx.node import Node, converts
from stepwell.ir import Dim, Value, dims
from stepwell.ir.types import I64

_MOST_UNROLLED = 64
"""The most parts that a split gives as tensors of their own. More would only slow the compile down."""


def _position(node: Node, given: Value | None, default: Dim) -> Dim:
    return default if given is None else node.sequence.from_start(shapes.dim_of(given))


@converts("SequenceEmpty", "SequenceConstruct")
def construct(node: Node) -> list[Item]:
    return [Unrolled(node.operands)]


def _equal_parts(x: Value, axis: int, count: Dim, share: Dim) -> TensorList:
    message = "{} parts of {} do not make up an axis of {}"
    flow.require(dims.equal(count * share, x.shape[axis]), message, count, share, x.shape[axis])
    return Uniform.of_rows(
        nn.move_axis(tensor.reshape(x, shape=replaced(x.shape, axis, count, share)), axis, 0)
    )


def _shares(x: Value, axis: int, share: Dim) -> TensorList:
    """Parts of one length, but for a shorter last one."""
    length = x.shape[axis]
    flow.require(share >= 1, "a part cannot have the length {}", share)
    count = shapes.as_size(dims.ceildiv(length, share))
    if length % share == 0:
        return _equal_parts(x, axis, count, share)
    if isinstance(count, int) and count <= _MOST_UNROLLED:
        return Unrolled(
            nn.split(x, axis=axis, sizes=[dims.minimum(length - k * share, share) for k in range(count)])
        )
    return Ragged.of_parts(x, axis, arith.minimum(length - tensor.iota(size=count) * share, share))


@converts("SplitToSequence")
def split(node: Node) -> list[Item]:
    x, given, axis = node.x, node.optional(1), normalize_axis(node["axis"], node.x.rank)
    # The standard ignores `keepdims` beside a length, but PyTorch writes `unbind` with both.
    is_single = given is None or (given.rank == 0 and shapes.dim_of(given) == 1)
    if is_single and not node.flag("keepdims"):
        return [Uniform.of_rows(nn.move_axis(x, axis, 0))]
    if given is None or given.rank == 0:
        return [_shares(x, axis, 1 if given is None else shapes.dim_of(given))]
    if given.op is not None and given.op.name == "nn.full":
        # This is how PyTorch asks for equal parts, whose shape what reads them may need to know.
        return [_equal_parts(x, axis, given.size, shapes.as_size(shapes.dim_of(given.op.operands[0])))]
    if isinstance(given.size, int) and given.size <= _MOST_UNROLLED:
        return [Unrolled(nn.split(x, axis=axis, sizes=shapes.dims_of(given)))]
    if given.constant is not None and given.constant.min() == given.constant.max():
        return [_equal_parts(x, axis, given.size, int(given.constant.min()))]
    return [Ragged.of_parts(x, axis, idioms.flattened(given))]


@converts("SequenceInsert")
def insert(node: Node) -> list[Item]:
    return [node.sequence.inserted(_position(node, node.optional(2), node.sequence.size), node.input(1))]


@converts("SequenceErase")
def erase(node: Node) -> list[Item]:
    return [node.sequence.removed(_position(node, node.optional(1), node.sequence.size - 1))]


@converts("SequenceAt")
def at(node: Node) -> Value:
    return node.sequence.get(_position(node, node.input(1), 0))


@converts("SequenceLength")
def length(node: Node) -> Value:
    return arith.scalar(node.sequence.size, I64)


@converts("ConcatFromSequence")
def concat(node: Node) -> Value:
    if node.flag("new_axis"):
        return nn.move_axis(node.sequence.stacked(), 0, node["axis"])
    return node.sequence.concatenated(node["axis"])[0]


@converts("SequenceMap")
def map_(node: Node) -> list[Item]:
    body, size = node["body"], node.sequence.size

    def extended(results: Sequence[TensorList], count: Value) -> list[TensorList]:
        index = tensor.to_dim(count)
        given = [x.get(index) if isinstance(x, TensorList) else x for x in node.inputs]
        found = node.scope.subgraph(body, given, count)
        return [items.appended(x) for items, x in zip(results, found, strict=True)]

    def step(carried: list[Item]) -> tuple[Value, list[Item]]:
        count, *results = carried
        return count + 1 < size, [count + 1, *extended(results, count)]

    results: list[TensorList] = [Unrolled() for _ in body.output]
    if isinstance(size, int) and isinstance(node.sequence, Unrolled):
        for k in range(size):
            results = extended(results, arith.scalar(k, I64))
        return results
    start = arith.scalar(0, I64)
    return control.loop(start < size, [start, *results], step)[1:]

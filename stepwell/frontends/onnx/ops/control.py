"""If, Loop and Scan."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from onnx import GraphProto

from stepwell.dialects import arith, flow, nn, shapes, tensor
from stepwell.dialects.define import check
from stepwell.errors import UnsupportedError
from stepwell.frontends import control, idioms
from stepwell.frontends.control import Item
from stepwell.frontends.onnx.node import Node, converts
from stepwell.ir import Dim, TensorType, Value, builder, dims
from stepwell.ir.dims.polynomial import Kind, symbols_of
from stepwell.ir.types import BOOL, I64

_FIRST_CAPACITY = 16
"""The rows set aside for the outputs of a loop whose length is not known. They double as they fill."""


@converts("If")
def if_(node: Node) -> Sequence[Item]:
    return control.branch(
        idioms.as_scalar(node.x),
        lambda: node.scope.subgraph(node["then_branch"]),
        lambda: node.scope.subgraph(node["else_branch"]),
    )


class Step(NamedTuple):
    """What one iteration gives."""

    again: Value
    carried: Sequence[Item]
    rows: Sequence[Value]


Body = Callable[[Value, Sequence[Item]], Step]
"""Builds an iteration from its number and the carried values."""


def _repeat(allowed: Value, limit: Value, carried: Sequence[Item], body: Body, row_count: int) -> list[Item]:
    """Iterate at most `limit` times. Gives the carried values, and then each kind of row, stacked."""
    start, kept = arith.scalar(0, I64), len(carried)
    running = allowed & (start < limit)

    def fill(end: Value, running: Value, count: Value, *values: Item) -> list[Item]:
        """Iterate until the count is `end`, writing rows in place."""

        def iterate(items: list[Item]) -> tuple[Value, list[Item]]:
            _, count, *values = items
            step = body(count, values[:kept])
            message = "an output has size {} in one iteration and {} in the first"
            tables = [
                nn.with_row(table, count, tensor.conform(row, table.shape[1:], message))
                for table, row in zip(values[kept:], step.rows, strict=True)
            ]
            return step.again & (count + 1 < end), [step.again, count + 1, *step.carried, *tables]

        return control.loop(running, [running, count, *values], iterate)

    if not row_count:
        return list(fill(limit, running, start, *carried)[2:])
    row_types, stops_early = _survey(running, carried, body)
    capacity = 0 if stops_early else tensor.to_dim(limit * arith.cast(allowed, I64))
    tables = [nn.full(arith.scalar(0, row.dtype), shape=[capacity, *row.shape]) for row in row_types]
    if not stops_early:
        return list(fill(limit, running, start, *carried, *tables)[2:])

    def grow_and_fill(items: list[Item]) -> tuple[Value, list[Item]]:
        count, *values = items
        end = arith.minimum(arith.maximum(count * 2, _FIRST_CAPACITY), limit)
        size = tensor.to_dim(end)
        grown = [
            nn.pad(t, low=[0] * t.rank, high=[dims.maximum(size - t.shape[0], 0), *[0] * (t.rank - 1)])
            for t in values[kept:]
        ]
        again, count, *results = fill(end, arith.scalar(True, BOOL), count, *values[:kept], *grown)
        return again & (count < limit), [count, *results]

    count, *results = control.loop(running, [start, *carried, *tables], grow_and_fill)
    length = tensor.to_dim(count)
    return [*results[:kept], *(nn.slice_axis(table, 0, 0, length) for table in results[kept:])]


def _survey(running: Value, carried: Sequence[Item], body: Body) -> tuple[list[TensorType], bool]:
    """The types of a loop's rows, in sizes that are known before it, and whether its body can end it."""

    def trial(count: Value, *values: Value) -> Sequence[Value]:
        remaining = iter(values)
        step = body(count, [next(remaining) if isinstance(item, Value) else item for item in carried])
        return [step.again, *(item for item in step.carried if isinstance(item, Value)), *step.rows]

    tensors = [item for item in carried if isinstance(item, Value)]
    argument_types = [TensorType(I64), *(value.type for value in tensors)]
    again, *results = builder.build_region(argument_types, trial).yielded
    rows = results[len(tensors) :]
    outer = symbols_of(*(size for value in tensors for size in value.shape))

    @functools.cache
    def first_shapes() -> Sequence[Value]:
        """The shapes in the first iteration, found by running it ahead of the loop."""
        return flow.if_(
            running,
            lambda: [nn.shape_of(row) for row in body(arith.scalar(0, I64), carried).rows],
            lambda: [tensor.constant([0] * row.rank, I64) for row in rows],
        )

    def size_before_loop(k: int, axis: int) -> Dim:
        size = rows[k].shape[axis]
        if all(symbol.kind is Kind.NAMED or symbol in outer for symbol in symbols_of(size)):
            return size
        return shapes.as_size(shapes.dims_of(first_shapes()[k])[axis])

    types = [
        TensorType(row.dtype, tuple(size_before_loop(k, axis) for axis in range(row.rank)))
        for k, row in enumerate(rows)
    ]
    # A condition on a size that changes may be known to hold in the first iteration only.
    is_steady = all(old.type == new.type for old, new in zip(tensors, results, strict=False))
    is_steady = is_steady and len(tensors) == len(carried)
    return types, not (is_steady and again.constant is not None and again.constant.item())


@converts("Loop")
def loop(node: Node) -> Sequence[Value]:
    graph: GraphProto = node["body"]
    limit, running = node.optional_scalar(0), node.optional_scalar(1)
    carried = node.inputs[2:]
    check(all(item is not None for item in carried), "a carried value is missing")
    row_count = len(graph.output) - 1 - len(carried)
    check(row_count >= 0, f"its body must give a condition and {len(carried)} carried values")

    def body(count: Value, values: Sequence[Item]) -> Step:
        # Some exporters declare the count and the condition as vectors of one element.
        given = [
            tensor.broadcast_to(scalar, [1] * len(info.type.tensor_type.shape.dim))
            for scalar, info in zip((count, arith.scalar(True, BOOL)), graph.input, strict=False)
        ]
        again, *results = node.scope.subgraph(graph, [*given, *values], count)
        return Step(idioms.as_scalar(again), results[: len(values)], results[len(values) :])

    running = arith.scalar(True, BOOL) if running is None else running
    limit = arith.scalar(2**63 - 1, I64) if limit is None else limit
    return _repeat(running, limit, carried, body, row_count)


def _scan(
    states: Sequence[Value], sequences: Sequence[Value], body: Callable[..., Sequence[Value]], row_count: int
) -> list[Value]:
    """Call `body` on each step's number, the states and a row of each sequence."""
    length, always = sequences[0].shape[0], arith.scalar(True, BOOL)
    message = "the scanned inputs have lengths {} and {}"
    sequences = [tensor.conform(x, [length, *x.shape[1:]], message) for x in sequences]

    def step(count: Value, states: Sequence[Value]) -> Step:
        results = body(count, *states, *(nn.row_of(x, tensor.to_dim(count)) for x in sequences))
        return Step(always, results[: len(states)], results[len(states) :])

    return _repeat(always, arith.scalar(length, I64), states, step, row_count)


@converts("Scan")
def scan(node: Node) -> Sequence[Value]:
    graph: GraphProto = node["body"]
    first = 0 if node.opset >= 9 else 1  # opset 8 has sequence lengths before the operands
    operands = [node.input(position) for position in range(first, len(node.inputs))]
    scanned = node["num_scan_inputs"]
    kept = len(operands) - scanned
    row_count = len(graph.output) - kept
    check(scanned >= 1 and kept >= 0 and row_count >= 0, f"it cannot scan {scanned} of its inputs")

    def layouts(role: str, count: int) -> list[tuple[int, int]]:
        directions = node.get(f"scan_{role}_directions") or (role == "input" and node.get("directions"))
        return list(zip(node.get(f"scan_{role}_axes") or [0] * count, directions or [0] * count, strict=True))

    def body(count: Value, *values: Value) -> list[Value]:
        return node.scope.subgraph(graph, values, count)

    def scan_one(*values: Value) -> list[Value]:
        sequences = [
            _flipped(nn.move_axis(x, axis, 0), is_reversed)
            for x, (axis, is_reversed) in zip(values[kept:], layouts("input", scanned), strict=True)
        ]
        results = _scan(values[:kept], sequences, body, row_count)
        return results[:kept] + [
            nn.move_axis(_flipped(x, is_reversed), 0, axis)
            for x, (axis, is_reversed) in zip(results[kept:], layouts("output", row_count), strict=True)
        ]

    if node.opset >= 9:
        return scan_one(*operands)
    if node.optional(0) is not None:
        raise UnsupportedError("sequence lengths are not supported; export at opset 9 or later")
    # In opset 8 every input and output has a batch axis.
    return _scan((), operands, lambda _, *sample: scan_one(*sample), len(graph.output))


def _flipped(x: Value, is_reversed: int) -> Value:
    return nn.flip(x, axes=[0]) if is_reversed else x

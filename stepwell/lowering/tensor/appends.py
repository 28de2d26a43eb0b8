"""Lets a call append to a state, such as a cache of keys, by writing only the new rows.

The state becomes a buffer with room to spare, and one more state, with no elements, keeps its length. Only
rows past that length are written in place, so a call that fails leaves the state as it was.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from stepwell.dialects import arith, flow, nn, tensor
from stepwell.dialects.define import normalize_axis, replaced
from stepwell.dialects.nn.indexing import places_of_rows, rows_before
from stepwell.dialects.signature import spelled, state_specs_of
from stepwell.ir import Dim, Module, Op, Value, builder, dims
from stepwell.ir.attributes import Blob
from stepwell.ir.rewriter import Replacement, rewrite, rule
from stepwell.ir.types import I64, U8, TensorType
from stepwell.runtime.spec import CAPACITY

# A full buffer grows by this share and a few rows, so each row is copied about five times in all.
_SPARE_SHARE, _SPARE_ROWS = 4, 16


class _Append(NamedTuple):
    """An op whose first operand is a state and whose result is that state's next value."""

    op: Op
    axis: int
    past: Value
    result: int
    """The place of the next value among the module's results."""

    @property
    def lengths(self) -> tuple[Dim, Dim]:
        return self.past.shape[self.axis], self.op.result.shape[self.axis]


def append_in_place(module: Module) -> None:
    """Keep spare rows in each state that calls append to."""
    appends = {append.op: append for append in _appends_of(module)}
    if not appends:
        return
    lengths = dict(append.lengths for append in appends.values())
    buffers = _take_buffers(module, list(appends.values()))
    _take_lengths(module, lengths)
    ending = module.main.regions[0].ops[-1]
    grown: dict[int, Value] = {}
    # Buffers of one length have one capacity, so that equal layers still share their kernels.
    capacities: dict[Dim, Dim] = {}

    @rule("nn.concat", "nn.write_rows")
    def append_to_buffer(op: Op) -> Replacement:
        if (append := appends.get(op)) is None:
            return None
        buffer, (_, length) = buffers[append.past], append.lengths
        capacity = buffer.shape[append.axis]
        if capacity not in capacities:
            capacities[capacity] = _next_capacity(capacity, length)
        grown[append.result] = _appended(append, buffer, capacities[capacity])
        return _first_rows(grown[append.result], op.result)

    @rule("flow.yield")
    def keep_buffers(op: Op) -> Replacement:
        if op is not ending:
            return None
        results = [grown.get(k, value) for k, value in enumerate(op.operands)]
        flow.yield_(*results, *map(_counter, lengths.values()))
        return []

    rewrite(module, [append_to_buffer, keep_buffers])


def _take_buffers(module: Module, appends: Sequence[_Append]) -> dict[Value, Value]:
    """Put a buffer in each state's place, and have the ops read its first rows."""
    main, body = module.main, module.main.regions[0]
    shapes = [list(shape) for shape in main["state_shapes"]]
    names = [spec.name for spec in state_specs_of(module)]
    buffers = {}
    for append in appends:
        state = append.result - len(main["outputs"])
        capacity = shapes[state][append.axis] = f"{CAPACITY}{append.lengths[0]}"
        shape = replaced(append.past.shape, append.axis, dims.symbol(capacity))
        buffers[append.past] = Value(TensorType(append.past.dtype, shape))
    main.attributes |= {"state_names": tuple(names), "state_shapes": tuple(map(tuple, shapes))}
    body.arguments = [buffers.get(value, value) for value in body.arguments]

    ops, body.ops = body.ops, []
    with builder.Builder(module, body, main.location).active():
        rows = {past: _first_rows(buffer, past) for past, buffer in buffers.items()}
    body.ops += ops
    for op in body.walk():
        op.operands = tuple(rows.get(value, value) for value in op.operands)
    return buffers


def _take_lengths(module: Module, lengths: Iterable[Dim]) -> None:
    main = module.main
    for length in lengths:
        main.regions[0].arguments.append(Value(TensorType(U8, (length, 0))))
        main.attributes["state"] += (Blob.of(np.zeros((0, 0), U8)),)
        main.attributes["state_names"] += (f"length {length}",)
        main.attributes["state_shapes"] += (spelled((length, 0)),)


def _appends_of(module: Module) -> list[_Append]:
    main, body = module.main, module.main.regions[0]
    given = {size for value in body.arguments[: len(main["inputs"])] for size in value.shape}
    appends = []
    for k, past in enumerate(body.arguments[len(main["inputs"]) :], len(main["outputs"])):
        present = body.yielded[k]
        op = _respelled(present).op
        is_append = op and (op.name == "nn.write_rows" or (op.name == "nn.concat" and len(op.operands) == 2))
        if op is None or not is_append or op.operands[0] is not past:
            continue
        axis = normalize_axis(op["axis"], past.rank)
        length, next_length = past.shape[axis], op.result.shape[axis]
        is_own_axis = dims.as_symbol(length) and length not in given and past.shape.count(length) == 1
        if is_own_axis and present.shape == replaced(past.shape, axis, next_length):
            appends.append(_Append(op, axis, past, k))
    # States whose lengths have one name share the state that keeps it, so they must grow alike.
    lengths = {append.lengths for append in appends}
    return [append for append in appends if sum(before == append.lengths[0] for before, _ in lengths) == 1]


def _respelled(value: Value) -> Value:
    """The value behind any views that only name its sizes otherwise."""
    while value.op is not None and value.op.name == "tensor.view":
        source = value.op.operands[0]
        if tuple(value.op["index"]) != dims.indices(source.rank) or source.rank != value.rank:
            break
        value = source
    return value


def _first_rows(buffer: Value, like: Value) -> Value:
    return tensor.view(buffer, shape=like.shape, index=dims.indices(like.rank))


def _holds(truth: dims.Truth) -> Value:
    return arith.scalar(dims.margin(truth), I64) >= 0


def _counter(size: Dim) -> Value:
    """A tensor that holds nothing but a size."""
    return tensor.broadcast_to(arith.scalar(0, U8), (size, 0))


def _next_capacity(capacity: Dim, length: Dim) -> Dim:
    """A branch makes it one symbol, where a formula would stand in every address."""
    larger = length + length // _SPARE_SHARE + _SPARE_ROWS
    (chosen,) = flow.if_(_holds(length <= capacity), lambda: [_counter(capacity)], lambda: [_counter(larger)])
    return chosen.shape[0]


def _appended(append: _Append, buffer: Value, capacity: Dim) -> Value:
    """The buffer with the new rows. It is a copy if it was full, or if they replace old ones."""
    axis, (before, after) = append.axis, append.lengths
    past, new, *starts = append.op.operands
    rows = tensor.conform(new, replaced(past.shape, axis, new.shape[axis]))
    end = arith.scalar(before, I64)
    is_in_place = _holds(after <= buffer.shape[axis]) & _holds(dims.equal(after, before + rows.shape[axis]))
    if starts:  # each sample has its own
        is_in_place &= nn.reduce(arith.equal(starts[0], end), combine="min")
        places = places_of_rows(rows, starts[0], axis=axis, length=after)
    else:
        places = nn.positions(rows.shape, axis) + end

    def copy() -> list[Value]:
        old = _first_rows(buffer, past)
        longer = tensor.pad(old, low=[0] * past.rank, high=replaced([0] * past.rank, axis, capacity - before))
        return [rows_before(longer, starts[0], axis=axis) if starts else longer]

    shape = replaced(buffer.shape, axis, capacity)
    (room,) = flow.if_(is_in_place, lambda: [tensor.reshape(buffer, shape=shape)], copy)
    axes = [None if k == axis else k for k in range(rows.rank)]
    return tensor.scatter(room, rows, places, axes=axes)

"""Chooses the order of each tensor's axes in memory.

Every buffer is row-major, so a layout is a transpose. A contraction puts its weights' axes innermost, and
this pass sinks the transposes that follow it through the ops after it, until they meet the transposes
before the next contraction and cancel. One that is left over is absorbed by a kernel's loads or stores.
"""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import tensor
from stepwell.ir import Module, Op, Value, builder, dims
from stepwell.ir.dims.polynomial import symbols_of
from stepwell.ir.rewriter import Replacement, rewrite, rule
from stepwell.lowering.tensor import joins, views
from stepwell.lowering.tensor.folding import is_fixed, stored_constant
from stepwell.lowering.tensor.simplify import STRUCTURAL, compute_before_broadcast

Order = list[int]
"""A tensor's axes, from the outermost in memory to the innermost."""


def choose_layouts(module: Module) -> None:
    """Sink the transposes after each contraction until they cancel those before the next."""
    # Only an order that a contraction or a window asked for is worth spreading; an input's is not.
    settled: set[Value] = set()
    is_sinking = False
    before_splits = joins.ops_before_splits(module)

    def order_of(value: Value) -> Order | None:
        view = views.producer(value, "tensor.view")
        return _memory_order(view) if view and view.operands[0] in settled else None

    @rule("arith.", "tensor.")
    def sink_transposes(op: Op) -> Replacement:
        # An op that was just reordered stays so, or operands with opposite orders would take turns forever.
        nonlocal is_sinking
        sink = None if is_sinking else _SINKS.get("arith" if op.dialect == "arith" else op.name)
        sources = op.operands[:1] if op.name == "tensor.gather" else op.operands
        order = next(filter(None, map(order_of, sources)), None) if sink else None
        if sink and order:
            is_sinking = True
            result, is_sinking = sink(op, order), False
            if result is not None:
                return result
        if _is_window(op) or op.name == "tensor.contract" or not settled.isdisjoint(op.operands):
            settled.update(op.results)
        return None

    def is_stuck(value: Value) -> bool:
        reshape = views.producer(value, "tensor.reshape")
        return reshape is not None and order_of(reshape.operands[0]) is not None

    @rule("arith.", "tensor.reduce", "tensor.view")
    def postpone_join(op: Op) -> Replacement:
        """A reshape that joins axes which lie apart would stop a transpose, as in an exported group norm."""
        joined = next(filter(is_stuck, op.operands), None)
        return joins.before_join(op, joined) if joined is not None and op in before_splits else None

    rules = [postpone_join, *STRUCTURAL, compute_before_broadcast, orient_contraction, sink_transposes]
    rewrite(module, rules, merge=True)


@rule("tensor.contract")
def orient_contraction(op: Op) -> Replacement:
    """Make the weights the second operand, and their own axes the result's last."""
    a, b = op.operands
    left, right, out = tensor.contraction_labels(op["spec"])
    if not _is_weights(b) and _is_weights(a):
        a, b, left, right = b, a, right, left
    ordered = "".join(sorted(out, key=lambda label: label not in left))
    if (a, ordered) == (op.operands[0], out):
        return None
    result = tensor.contract(a, b, spec=f"{left},{right}->{ordered}")
    return tensor.permute(result, [ordered.index(label) for label in out])


def _is_weights(value: Value) -> bool:
    return is_fixed(value) or stored_constant(value) is not None


def _is_window(op: Op) -> bool:
    return op.name == "tensor.view" and op.result.rank > op.operands[0].rank > 2 and views.is_expanding(op)


def _memory_order(view: Op) -> Order | None:
    """The order that reads a view's operand front to back, unless it is the order that the view has."""
    shape, index = view.result.shape, view["index"]
    moving = views.moving_axes(shape)
    source_axes = []
    for axis in moving:
        readers = [k for k, position in enumerate(index) if dims.index(axis).atom in symbols_of(position)]
        if len(readers) != 1:
            return None
        source_axes.append(readers[0])
    if source_axes == sorted(source_axes):
        return None
    ordered = [axis for _, axis in sorted(zip(source_axes, moving, strict=True))]
    return [axis for axis in range(len(shape)) if axis not in moving] + ordered


def _restored(value: Value, order: Sequence[int]) -> Value:
    return tensor.permute(value, [list(order).index(axis) for axis in sorted(order)])


def _reordered(op: Op, order: Order, **changes: object) -> Value:
    """The op on its operands as they lie in memory."""
    operands = [tensor.permute(value, order) if value.rank else value for value in op.operands]
    return builder.emit_like(op, operands, **changes)


def _sink_element_op(op: Op, order: Order) -> Value:
    return _restored(_reordered(op, order), order)


def _sink_pad(op: Op, order: Order) -> Value:
    low, high = (tuple(op[side][axis] for axis in order) for side in ("low", "high"))
    return _restored(_reordered(op, order, low=low, high=high), order)


def _sink_along_axis(op: Op, order: Order) -> Value:
    return _restored(_reordered(op, order, axis=order.index(op["axis"])), order)


def _sink_reduce(op: Op, order: Order) -> Value:
    axes = tuple(sorted(order.index(axis) for axis in op["axes"]))
    return _restored(_reordered(op, order, axes=axes), [axis for axis in order if axis not in op["axes"]])


def _sink_gather(op: Op, order: Order) -> Value | None:
    x, *indices = op.operands
    if op.result.rank != x.rank or any(axis not in (None, k) for k, axis in enumerate(op["axes"])):
        return None
    indexed = [k for k, axis in enumerate(op["axes"]) if axis is None]
    indices = [tensor.permute(indices[indexed.index(axis)], order) for axis in order if axis in indexed]
    axes = [None if axis in indexed else k for k, axis in enumerate(order)]
    return _restored(tensor.gather(tensor.permute(x, order), *indices, axes=axes), order)


def _sink_reshape(op: Op, order: Order) -> Value | None:
    """Possible if each run of axes that the reshape joins is also a run in memory."""
    (x,), shape = op.operands, op.result.shape
    moving = [axis for axis in order if x.shape[axis] != 1]
    runs = sorted(views.matching_runs(x.shape, shape), key=lambda run: moving.index(run[0][0]))
    if [axis for old, _ in runs for axis in old] != moving:
        return None
    new_order = [axis for _, new in runs for axis in new]
    new_order = [axis for axis in range(len(shape)) if axis not in new_order] + new_order
    return _restored(_reordered(op, order, shape=tuple(shape[axis] for axis in new_order)), new_order)


_SINKS = {
    "arith": _sink_element_op,
    "tensor.pad": _sink_pad,
    "tensor.concat": _sink_along_axis,
    "tensor.scan": _sink_along_axis,
    "tensor.reduce": _sink_reduce,
    "tensor.gather": _sink_gather,
    "tensor.reshape": _sink_reshape,
}

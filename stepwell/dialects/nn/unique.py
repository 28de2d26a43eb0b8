"""Finding the distinct slices of a tensor, by sorting them."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import arith, flow, tensor
from stepwell.dialects.define import composite
from stepwell.dialects.nn.creation import full, zeros_like
from stepwell.dialects.nn.indexing import nonzero, take
from stepwell.dialects.nn.movement import move_axis
from stepwell.ir import Value, dims
from stepwell.ir.types import I64

__all__ = ["unique"]


def _at(vector: Value, positions: Value) -> Value:
    return tensor.gather(vector, positions, axes=[None])


def _lexical_order(rows: Value) -> Value:
    """The order that sorts the rows of a matrix: one stable sort for each column, from the last."""
    count, width = rows.shape

    def sort_by(column: Value, order: Value) -> Sequence[Value]:
        keys = tensor.gather(rows, order, full(column, shape=[count]), axes=[None, None])
        return [column > 0, column - 1, _at(order, tensor.argsort(keys))]

    last = arith.scalar(width - 1, I64)
    return flow.while_(last >= 0, [last, tensor.iota(size=count)], sort_by)[1]


@composite
def unique(x: Value, *, axis: int = 0, ascending: bool = True) -> tuple[Value, Value, Value, Value]:
    """The distinct slices along an axis, in ascending order or else in that of their first appearance.

    With them come, as int64, where each first appears, which of them each slice of x is, and their counts.
    """
    slices = move_axis(x, axis, 0)
    count = slices.shape[0]
    rows = tensor.reshape(slices, shape=[count, dims.product(slices.shape[1:])])
    order, places = _lexical_order(rows), tensor.iota(size=count)

    def rows_at(picks: Value) -> Value:
        return tensor.gather(rows, tensor.spread(picks, rows.shape, [0]), axes=[None, 1])

    differs = arith.not_equal(rows_at(order), rows_at(_at(order, places - 1)))
    is_new = tensor.reduce(differs, axes=[1], combine="max") | (places < 1)
    starts = nonzero(is_new)
    firsts = _at(order, tensor.reshape(starts, shape=starts.shape[:1]))
    labels = tensor.scan(arith.cast(is_new, I64), axis=0, combine="add") - 1
    if not ascending:
        by_appearance = tensor.argsort(firsts)
        firsts, labels = _at(firsts, by_appearance), _at(tensor.argsort(by_appearance), labels)
    inverse = tensor.scatter(zeros_like(order), labels, order, axes=[None])
    counts = tensor.scatter(zeros_like(firsts), zeros_like(labels) + 1, labels, axes=[None], combine="add")
    return take(x, firsts, axis=axis), firsts, inverse, counts

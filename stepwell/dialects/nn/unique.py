"""Finding the distinct slices of a tensor, by hashing them. Only the distinct ones are ever sorted."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import arith, flow, tensor
from stepwell.dialects.define import composite
from stepwell.dialects.nn.creation import full, full_like, positions, zeros_like
from stepwell.dialects.nn.elementwise import is_nan
from stepwell.dialects.nn.indexing import nonzero, take
from stepwell.dialects.nn.movement import move_axis
from stepwell.ir import Value, dims
from stepwell.ir.types import F64, I64, U64, is_float

__all__ = ["unique"]

_ODD_MULTIPLIER = 0x9E3779B97F4A7C15
"""2^64 over the golden ratio, whose multiples spread evenly."""


def _at(vector: Value, positions: Value) -> Value:
    return tensor.gather(vector, positions, axes=[None])


def _rows_at(rows: Value, picks: Value) -> Value:
    return tensor.gather(rows, tensor.spread(picks, [picks.size, rows.shape[1]], [0]), axes=[None, 1])


def _where_true(is_set: Value) -> Value:
    found = nonzero(is_set)
    return tensor.reshape(found, shape=found.shape[:1])


def _scrambled(words: Value) -> Value:
    return (words ^ (words >> 32)) * _ODD_MULTIPLIER


def _hashes(rows: Value, seed: Value) -> Value:
    """32 bits for each row, which are the same for equal rows."""
    if is_float(rows.dtype):
        # The two zeros are equal. A NaN equals nothing, so NaNs must not crowd into one slot.
        words = arith.where(arith.equal(rows, 0), 0, arith.bitcast(arith.cast(rows, F64), U64))
        words = arith.where(is_nan(rows), positions(rows.shape, 0, U64), words)
    else:
        words = arith.cast(rows, U64)
    salts = _scrambled(positions(rows.shape, 1, U64) + (seed << 32))
    mixed = _scrambled(_scrambled(words + salts))
    return tensor.reduce(mixed, axes=[1], combine="add") >> 32


def _first_appearances(rows: Value) -> Value:
    """For each row of a matrix, the position of the first that equals it.

    In each round the first row to hash to a slot wins it, which settles all its equals. There are as many
    slots as rows, so about two thirds are settled at least. The others try again with another hash.
    """

    def settle(seed: Value, pending: Value, firsts: Value) -> Sequence[Value]:
        own = _rows_at(rows, pending)
        slots = arith.cast((_hashes(own, seed) * pending.size) >> 32, I64)
        table = tensor.scatter(full_like(pending, dims.MAX_SIZE), pending, slots, axes=[None], combine="min")
        winners = _at(table, slots)
        differs = tensor.reduce(arith.not_equal(own, _rows_at(rows, winners)), axes=[1], combine="max")
        losers = _at(pending, _where_true(differs & arith.not_equal(winners, pending)))
        firsts = tensor.scatter(firsts, winners, pending, axes=[None])
        return [arith.scalar(losers.size, I64) > 0, seed + 1, losers, firsts]

    places = tensor.iota(size=rows.shape[0])
    return flow.while_(arith.scalar(places.size, I64) > 0, [arith.scalar(1, U64), places, places], settle)[2]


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
    first_of_each = _first_appearances(rows)
    firsts = _where_true(arith.equal(first_of_each, tensor.iota(size=count)))
    if ascending:
        firsts = _at(firsts, _lexical_order(_rows_at(rows, firsts)))
    labels = tensor.scatter(zeros_like(first_of_each), tensor.iota(size=firsts.size), firsts, axes=[None])
    inverse = _at(labels, first_of_each)
    counts = tensor.scatter(zeros_like(firsts), full_like(inverse, 1), inverse, axes=[None], combine="add")
    return take(x, firsts, axis=axis), firsts, inverse, counts

"""Splits the few weights that are too large for a dot instruction on bytes, so that it stays exact.

A weight is too large if it is no byte, or if it and its neighbour could saturate their sum. Such a pair
keeps what fits. The rest becomes a further pair at the end of the sum, which reads the same two terms again.
Where a trained matrix has one scale, its outliers set that scale, and all but a few pairs in a hundred fit.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from stepwell.dialects import tensor
from stepwell.ir import Array, Value
from stepwell.ir.types import I16, dtype_named, value_range
from stepwell.target import Dot

# On Zen 3, bytes are 1.3 times as fast as pairs of int16.
_MOST_GROWTH = 1 / 6
_FEWEST_ADDED = 16


class Split(NamedTuple):
    weights: Array
    repeated: Array
    """The terms that the added weights multiply."""

    def lengthened(self, rows: Value) -> Value:
        if not self.repeated.size:
            return rows
        last = rows.rank - 1
        terms = tensor.spread(tensor.constant(self.repeated), [*rows.shape[:-1], self.repeated.size], [last])
        return tensor.concat(rows, tensor.gather(rows, terms, axes=[*range(last), None]), axis=last)


def split_outliers(weights: Array, dot: Dot) -> Split | None:
    """For weights [*summed, columns]. None if too many would have to be split."""
    least, most = _safe_range(dot)
    if least <= weights.min(initial=0) and weights.max(initial=0) <= most:
        return Split(weights, np.zeros(0, int))
    # Under a window, the terms would have to be repeated for each tap.
    if weights.ndim != 2 or len(weights) % 2:
        return None
    room = int(len(weights) * _MOST_GROWTH)
    rest = weights.astype(I16).reshape(-1, 2, weights.shape[-1])
    terms = np.arange(len(weights)).reshape(-1, 2)
    parts, repeated = [], np.zeros(0, int)
    while (is_large := _are_too_large(rest, dot)).any():
        terms = terms[is_large]
        repeated = np.append(repeated, terms)
        if repeated.size > room:
            return None
        kept = np.where(is_large[:, None, None], rest.clip(least, most), rest)
        parts.append(kept)
        rest = rest[is_large] - kept[is_large]
    spare = min(_common_count(repeated.size), room) - repeated.size
    matrix = np.concatenate([*parts, rest]).reshape(-1, weights.shape[-1])
    return Split(np.pad(matrix, [(0, spare), (0, 0)]), np.pad(repeated, (0, spare)))


def _common_count(added: int) -> int:
    """It is rounded up to a power of two, so that like layers still share their code."""
    return max(1 << (added - 1).bit_length(), _FEWEST_ADDED) if added else 0


def _safe_range(dot: Dot) -> tuple[int, int]:
    """The weights that are safe beside any other such weight."""
    least, most = map(int, value_range(dtype_named(dot.weights)))
    half = _pair_room(dot) // 2
    return max(least, -half), min(most, half)


def _pair_room(dot: Dot) -> int:
    """How large two neighbours of one sign may be together."""
    _, largest_row = value_range(dtype_named(dot.rows))
    return np.iinfo(I16).max if dot.pair_limit is None else (dot.pair_limit - 1) // int(largest_row)


def _are_too_large(pairs: Array, dot: Dot) -> Array:
    """Of each [2, columns]. Weights of opposite signs cannot saturate, since the rows are unsigned."""
    least, most = value_range(dtype_named(dot.weights))
    is_outside = (pairs.min((1, 2)) < least) | (pairs.max((1, 2)) > most)
    is_large: Array = is_outside | (np.abs(pairs[:, 0] + pairs[:, 1]).max(1) > _pair_room(dot))
    return is_large

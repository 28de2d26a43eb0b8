"""Combining the rows of a tensor that share a segment id, in time linear in the data.

Rows are combined by add, mul, max, min, mean, or sqrt_n (the sum over the square root of the count).
"""

from __future__ import annotations

from stepwell.dialects import arith, flow, tensor
from stepwell.dialects.define import check, composite
from stepwell.dialects.nn.elementwise import require_all, widened
from stepwell.dialects.nn.movement import slice_axis
from stepwell.dialects.shapes import as_size
from stepwell.dialects.tensor_numpy import identity
from stepwell.ir import Dim, Value, dims
from stepwell.ir.types import I32, float_info, is_float, is_integer

__all__ = ["segment_reduce", "unsorted_segment_reduce"]

_AVERAGES = ("mean", "sqrt_n")


@composite
def segment_reduce(x: Value, ids: Value, *, combine: str) -> Value:
    """One row for each id from 0 to the last. `ids` is a sorted vector, with an id for each row of x.

    An empty segment gives 1 for mul, and otherwise 0.
    """
    check(ids.rank == 1, f"sorted segment ids must be a vector, not {ids.type}")
    ids = _checked_ids(x, ids, combine)
    least, pairs = _extreme(ids, "min"), dims.maximum(ids.shape[0] - 1, 0)
    flow.require(least >= 0, "segment id {} is negative", least)
    is_in_order = slice_axis(ids, 0, 0, pairs) <= slice_axis(ids, 0, 1, pairs)
    require_all(is_in_order, "the segment ids are not sorted in increasing order")
    count = as_size(dims.maximum(_extreme(ids, "max") + 1, 0), "the number of segments")
    start = arith.scalar(0 if combine in _AVERAGES else identity(combine, x.dtype), x.dtype)
    if combine in ("max", "min"):
        start = arith.where(_row_counts(ids, count) > 0, start, 0)
    return _combined(x, ids, tensor.broadcast_to(start, [count]), combine)


@composite
def unsorted_segment_reduce(x: Value, ids: Value, *, combine: str, count: Dim) -> Value:
    """One row for each of `count` segments. `ids` has the leading axes of x; a negative id drops its row.

    An empty segment gives 1 for mul, the dtype's furthest finite value for max and min, and otherwise 0.
    """
    ids, count = _checked_ids(x, ids, combine), as_size(count, "the number of segments")
    most = _extreme(ids, "max")
    flow.require(most < count, "segment id {} is out of range for {} segments", most, count)
    start = 0 if combine in _AVERAGES else identity(combine, x.dtype)
    if is_float(x.dtype):
        largest = float(float_info(x.dtype).max)
        start = max(-largest, min(start, largest))
    return _combined(x, ids, tensor.broadcast_to(arith.scalar(start, x.dtype), [count]), combine)


def _checked_ids(x: Value, ids: Value, combine: str) -> Value:
    check(combine in tensor.COMBINERS + _AVERAGES, f"segments cannot be combined by {combine}")
    check(is_integer(ids.dtype), f"segment ids must be integers, not {ids.dtype}")
    check(ids.rank <= x.rank, "the segment ids have more axes than the data")
    return tensor.conform(ids, x.shape[: ids.rank], "there are {} segment ids for {} rows of data")


def _extreme(ids: Value, combine: str) -> Dim:
    return tensor.to_dim(tensor.reduce(ids, axes=range(ids.rank), combine=combine), signed=True)


def _row_counts(ids: Value, count: Dim) -> Value:
    zeros = tensor.broadcast_to(arith.scalar(0, I32), [count])
    ones = tensor.broadcast_to(arith.scalar(1, I32), ids.shape)
    return tensor.scatter(zeros, ones, ids, axes=[None], combine="add")


def _combined(x: Value, ids: Value, starts: Value, combine: str) -> Value:
    """Combine each row of x into its segment, which begins as its element of the vector `starts`."""
    shape, updates = (*starts.shape, *x.shape[ids.rank :]), widened(x)
    result = tensor.scatter(
        tensor.spread(widened(starts), shape, [0]),
        updates,
        tensor.spread(ids, x.shape, range(ids.rank)),
        axes=[None, *range(ids.rank, x.rank)],
        combine="add" if combine in _AVERAGES else combine,
    )
    if combine in _AVERAGES:
        result = result if result.dtype.itemsize >= 4 else arith.cast(result, I32)
        counts = arith.cast(arith.maximum(_row_counts(ids, shape[0]), 1), result.dtype)
        result = result / tensor.spread(counts if combine == "mean" else arith.sqrt(counts), shape, [0])
    return arith.cast(result, x.dtype)

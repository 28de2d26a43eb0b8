"""Finding positions: in sorted data, in runs of given lengths, and back through a beam search."""

from __future__ import annotations

from stepwell.dialects import arith, flow, tensor
from stepwell.dialects.define import check, composite
from stepwell.dialects.nn.creation import full_like, positions
from stepwell.dialects.nn.elementwise import require_all
from stepwell.dialects.nn.indexing import row_of, take_along_axis, with_row
from stepwell.ir import Value
from stepwell.ir.types import I64, is_float

__all__ = ["gather_tree", "repeated_positions", "search_sorted"]


@composite
def search_sorted(rows: Value, values: Value, *, right: bool = False) -> Value:
    """The int64 place of each value in its sorted row, or in the one row: before its equals, or `right`."""
    check(rows.rank in (1, values.rank) and rows.rank > 0, "the rows must be one vector, or match the values")
    if rows.rank > 1:
        rows = tensor.conform(rows, (*values.shape[:-1], rows.shape[-1]))
    common = max(rows.dtype, values.dtype, key=lambda dtype: (is_float(dtype), dtype.itemsize))
    length, rows, values = rows.shape[-1], arith.cast(rows, common), arith.cast(values, common)

    def halve(step: Value, passed: Value) -> list[Value]:
        further = passed + step
        element = tensor.gather(rows, further - 1, axes=[*range(rows.rank - 1), None])
        is_beyond = ~(values < element if right else values <= element)
        return [step > 1, step / 2, arith.where((further <= length) & is_beyond, further, passed)]

    one = arith.scalar(1, I64)
    (step,) = flow.while_(one * 2 <= length, [one], lambda step: [step * 4 <= length, step * 2])
    return flow.while_(step > 0, [step, tensor.broadcast_to(arith.scalar(0, I64), values.shape)], halve)[1]


@composite
def repeated_positions(counts: Value) -> Value:
    """Each int64 position in a vector, as many times as the count there: [2, 0, 1] gives [0, 0, 2]."""
    check(counts.rank == 1, "the counts must be a vector")
    counts = arith.cast(counts, I64)
    require_all(counts >= 0, "a count is negative")
    total = tensor.to_dim(tensor.reduce(counts, axes=[0], combine="add"))
    zeros, ones = tensor.broadcast_to(arith.scalar(0, I64), [total]), full_like(counts, 1)
    ends = tensor.scatter(zeros, ones, tensor.scan(counts, axis=0, combine="add"), axes=[None], combine="add")
    return tensor.scan(ends, axis=0, combine="add")


@composite
def gather_tree(ids: Value, parents: Value) -> Value:
    """The whole sequences of a beam search, from each step's ids and parent beams [steps, batch, beams]."""
    check(ids.rank == 3, "the ids must have rank 3")
    parents = arith.cast(tensor.conform(parents, ids.shape), I64)

    def step_back(step: Value, beams: Value, result: Value) -> list[Value]:
        now = tensor.to_dim(step)
        chosen, beams = (take_along_axis(row_of(x, now), beams, axis=1, wrap=False) for x in (ids, parents))
        return [step > 0, step - 1, beams, with_row(result, step, chosen)]

    last = arith.scalar(ids.shape[0] - 1, I64)
    return flow.while_(last >= 0, [last, positions(ids.shape[1:], 1), ids], step_back)[2]

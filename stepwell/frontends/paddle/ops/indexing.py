"""Reading and writing at positions that are data."""

from __future__ import annotations

from stepwell.dialects import arith, nn, tensor
from stepwell.dialects.define import normalize_axis, replaced
from stepwell.dialects.tensor_numpy import identity
from stepwell.frontends import idioms
from stepwell.frontends.paddle.op import PaddleOp, converts
from stepwell.frontends.paddle.ops.movement import broadcast_together
from stepwell.ir import Value, dims
from stepwell.ir.types import BOOL, F32, F64, I32, I64, is_float

converts("nonzero", "where_index")(lambda op: nn.nonzero(op.input(0, "Condition")))
converts("index_sample")(lambda op: nn.take_along_axis(op.x, op.input(1, "Index"), axis=1, wrap=False))
converts("gather_tree")(lambda op: nn.gather_tree(op.input(0, "Ids"), op.input(1, "Parents")))


def _index_list(indices: Value) -> Value:
    """Indices that may come as a column."""
    return nn.squeeze(indices, axes=[1]) if indices.rank == 2 else indices


@converts("gather")
def gather(op: PaddleOp) -> Value:
    return nn.take(op.x, _index_list(op.input(1, "Index")), axis=op.integer(2, "Axis", "axis", default=0))


@converts("index_select")
def index_select(op: PaddleOp) -> Value:
    return nn.take(op.x, idioms.flattened(op.input(1, "Index")), axis=op.integer("axis", "dim", default=0))


@converts("embedding", "lookup_table", "lookup_table_v2")
def embedding(op: PaddleOp) -> Value:
    ids, table, padding = op.input(0, "Ids"), op.input(1, "W"), op.integer("padding_idx", default=-1)
    ids = nn.squeeze(ids, axes=[-1]) if op.kind == "lookup_table" else ids
    rows = nn.take(table, ids, wrap=False)
    return rows if padding == -1 else arith.where(nn.unsqueeze(arith.equal(ids, padding), axes=[-1]), 0, rows)


@converts("gather_nd")
def gather_nd(op: PaddleOp) -> Value:
    x, indices = op.x, op.input(1, "Index")
    if indices.shape[-1:] == (0,):
        return nn.broadcast_to(x, shape=(*indices.shape[:-1], *x.shape))
    return nn.gather_nd(x, indices)


@converts("take_along_axis")
def take_along_axis(op: PaddleOp) -> Value:
    return nn.take_along_axis(op.x, op.input(1, "Index"), axis=op.integer("axis", "Axis"))


@converts("put_along_axis")
def put_along_axis(op: PaddleOp) -> Value:
    x, indices, axis = op.x, op.input(1, "Index"), op.integer("axis", "Axis")
    values = op.input(2, "Value")
    if values.rank == indices.rank and values.size != 1:
        values = nn.slice_(values, axes=range(values.rank), starts=[0] * values.rank, stops=indices.shape)
    ways = {"assign": "replace", "add": "add", "mean": "mean", "mul": "mul", "multiply": "mul"}
    how = op.choice("Reduce" if op.is_legacy else "reduce", ways | {"amax": "max", "amin": "min"}, "assign")
    includes_self = how == "replace" or op.flag("include_self", "Include_self", default=True)

    def put(base: Value, updates: Value, combine: str) -> Value:
        if not includes_self:
            start = arith.scalar(identity(combine, base.dtype), base.dtype)
            base = nn.put_along_axis(base, indices, start, axis=axis)
        return nn.put_along_axis(base, indices, updates, axis=axis, combine=combine)

    if how != "mean":
        return put(x, values, how)
    sums, counts = put(x, values, "add"), put(nn.full_like(x, 1), arith.scalar(1, x.dtype), "add")
    return sums / counts if is_float(x.dtype) or op.is_legacy else nn.floor_divide(sums, counts)


@converts("scatter")
def scatter(op: PaddleOp) -> Value:
    x, rows = op.x, nn.unsqueeze(_index_list(op.input(1, "Ids")), axes=[-1])
    updates = op.input(2, "Updates")
    if rows.rank == 2:
        updates = nn.slice_(updates, axes=[0], starts=[0], stops=rows.shape[:1])
    if op.flag("overwrite", default=True):
        return nn.scatter_nd(x, rows, updates)
    return nn.scatter_nd(nn.scatter_nd(x, rows, nn.zeros_like(updates)), rows, updates, combine="add")


@converts("scatter_nd_add")
def scatter_nd_add(op: PaddleOp) -> Value:
    return nn.scatter_nd(op.x, op.input(1, "Index"), op.input(2, "Updates"), combine="add")


@converts("index_add")
def index_add(op: PaddleOp) -> Value:
    axis, updates = normalize_axis(op.integer("axis", default=0), op.x.rank), op.input(2, "AddValue")
    indices = tensor.broadcast_to(nn.along_axis(op.input(1, "Index"), updates, axis), updates.shape)
    return nn.put_along_axis(op.x, indices, updates, axis=axis, combine="add")


@converts("index_put")
def index_put(op: PaddleOp) -> Value:
    x, given, accumulates = op.input(0, "x"), op.inputs(1, "indices"), op.flag("accumulate")
    value = arith.cast(op.input(2, "value"), x.dtype)
    if len(given) == 1 and given[0].dtype == BOOL and value.size == 1:
        mask = nn.unsqueeze(given[0], axes=range(given[0].rank, x.rank))
        value = idioms.as_scalar(value)
        return arith.where(tensor.broadcast_to(mask, x.shape), x + value if accumulates else value, x)
    columns: list[Value] = []
    for index in given:
        if index.dtype == BOOL:
            columns += nn.unstack(nn.nonzero(index), axis=1, count=index.rank)
        else:
            columns.append(arith.cast(index, I64))
    places = nn.stack(*broadcast_together(columns), axis=-1)
    updates = tensor.broadcast_to(value, (*places.shape[:-1], *x.shape[len(columns) :]))
    return nn.scatter_nd(x, places, updates, combine="add" if accumulates else "replace")


@converts("masked_select")
def masked_select(op: PaddleOp) -> Value:
    x, mask = map(idioms.flattened, broadcast_together([op.x, op.input(1, "Mask")]))
    return tensor.gather(x, nn.squeeze(nn.nonzero(mask), axes=[1]), axes=[None])


@converts("repeat_interleave", "repeat_interleave_with_tensor_index")
def repeat_interleave(op: PaddleOp) -> Value:
    x, counts = op.x, op.optional(1, "RepeatsTensor")
    axis = normalize_axis(op.integer("axis", "dim", default=0), x.rank)
    size = x.shape[axis]
    if counts is not None:
        return nn.take(x, nn.repeated_positions(tensor.broadcast_to(counts, [size])), axis=axis)
    count = op.size("repeats", "Repeats")
    copies = nn.broadcast_to(nn.unsqueeze(x, axes=[axis + 1]), shape=replaced(x.shape, axis, size, count))
    return nn.reshape(copies, shape=replaced(x.shape, axis, size * count))


@converts("searchsorted")
def searchsorted(op: PaddleOp) -> Value:
    found = nn.search_sorted(op.input(0, "SortedSequence"), op.input(1, "Values"), right=op.flag("right"))
    return arith.cast(found, I32 if op.flag("out_int32") else I64)


@converts("segment_pool")
def segment_pool(op: PaddleOp) -> Value:
    combine = op.choice("pooltype", {"SUM": "add", "MEAN": "mean", "MAX": "max", "MIN": "min"}, "SUM")
    return nn.segment_reduce(op.x, idioms.flattened(op.input(1, "SegmentIds")), combine=combine)


@converts("bincount")
def bincount(op: PaddleOp) -> Value:
    bins, weights = arith.cast(op.x, I64), op.optional(1, "Weights")
    nn.require_all(bins >= 0, "a bin is negative")
    if weights is None:
        weights = nn.full_like(bins, 1)
    elif weights.dtype != F32:
        weights = arith.cast(weights, F64)
    needed = tensor.to_dim(nn.reduce(bins + 1, combine="max"))
    count = dims.maximum(needed, op.size(2, "minlength", default=0))
    return nn.unsorted_segment_reduce(weights, bins, combine="add", count=count)

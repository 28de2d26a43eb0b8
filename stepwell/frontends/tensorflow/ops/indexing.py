"""Reading and writing at positions that are data. TensorFlow refuses negative indices."""

from __future__ import annotations

from stepwell.dialects import arith, nn, tensor
from stepwell.frontends import idioms
from stepwell.frontends.tensorflow.translation import TfOp, Variable, converts
from stepwell.ir import Value
from stepwell.ir.types import I64

_SCATTER_COMBINERS = {"Update": "replace", "Add": "add", "Sub": "add", "Max": "max", "Min": "min"}


def _table(op: TfOp) -> Value:
    return op.item(0, Variable).value if op.kind.startswith("Resource") else op.input(0)


@converts("Gather", "GatherV2", "ResourceGather")
def gather(op: TfOp) -> Value:
    indices, batch_dims = op.input(1), op.attr("batch_dims", 0)
    batch_dims += indices.rank * (batch_dims < 0)
    axis = op.axis(2) if op.kind == "GatherV2" else 0
    return nn.take(_table(op), indices, axis=axis or batch_dims, batch_dims=batch_dims, wrap=False)


@converts("GatherNd", "ResourceGatherNd")
def gather_nd(op: TfOp) -> Value:
    return nn.gather_nd(_table(op), idioms.with_fixed_depth(op.input(1)), wrap=False)


@converts("ScatterNd")
def scatter_nd(op: TfOp) -> Value:
    return idioms.scattered_into_zeros(op.input(0), op.input(1), op.dims(2))


@converts(*(f"TensorScatter{name}" for name in _SCATTER_COMBINERS))
def tensor_scatter(op: TfOp) -> Value:
    name = op.kind.removeprefix("TensorScatter")
    indices = idioms.with_fixed_depth(op.input(1))
    updates = -op.input(2) if name == "Sub" else op.input(2)
    return nn.scatter_nd(op.input(0), indices, updates, combine=_SCATTER_COMBINERS[name], wrap=False)


@converts("Where")
def where(op: TfOp) -> Value:
    return nn.nonzero(op.input(0))


@converts("OneHot")
def one_hot(op: TfOp) -> Value:
    return nn.one_hot(op.input(0), op.input(2), op.input(3), depth=op.dim(1), axis=op.attr("axis", -1))


@converts("SparseToDense")
def sparse_to_dense(op: TfOp) -> Value:
    ordered = op.attr("validate_indices", True)
    return nn.sparse_to_dense(op.input(0), op.input(2), op.input(3), shape=op.dims(1), ordered=ordered)


@converts("UnravelIndex")
def unravel_index(op: TfOp) -> Value:
    return nn.unravel_index(op.input(0), shape=op.dims(1))


@converts("InvertPermutation")
def invert_permutation(op: TfOp) -> Value:
    order = op.input(0)
    places = nn.positions(order.shape, 0, order.dtype)
    inverse = nn.put_along_axis(nn.full_like(order, -1), order, places, axis=0, wrap=False)
    nn.require_all(inverse >= 0, "a permutation holds a position twice")
    return inverse


@converts("DynamicPartition")
def dynamic_partition(op: TfOp) -> list[Value]:
    x, count = op.input(0), op.part_count("num_partitions")
    parts = tensor.conform(op.input(1), x.shape[: op.input(1).rank], "there are {} partitions for {} rows")
    parts = nn.checked_indices(idioms.flattened(parts), count, wrap=False, what="partition")
    rows = nn.reshape(x, shape=(parts.size, *x.shape[op.input(1).rank :]))
    return [nn.gather_nd(rows, nn.nonzero(arith.equal(parts, k)), wrap=False) for k in range(count)]


@converts("DynamicStitch", "ParallelDynamicStitch")
def dynamic_stitch(op: TfOp) -> Value:
    inputs, count = op.inputs, len(op.items) // 2
    pairs = list(zip(inputs[:count], inputs[count:], strict=True))
    indices = nn.concat(*(nn.reshape(i, shape=(i.size, 1)) for i, _ in pairs), axis=0)
    rows = nn.concat(*(nn.reshape(x, shape=(i.size, *x.shape[i.rank :])) for i, x in pairs), axis=0)
    size = tensor.to_dim(nn.reduce(arith.cast(indices, I64) + 1, combine="max"))
    zeros = nn.full(arith.scalar(0, rows.dtype), shape=(size, *rows.shape[1:]))
    return nn.scatter_nd(zeros, indices, rows, wrap=False)

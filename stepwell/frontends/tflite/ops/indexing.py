"""Reading and writing at positions that are data: gathers, scatters, segments and diagonals."""

from __future__ import annotations

from stepwell.dialects import arith, flow, nn, tensor
from stepwell.dialects.define import check
from stepwell.frontends import idioms
from stepwell.frontends.provenance import warn
from stepwell.frontends.tflite.node import Node, converts, real_weights
from stepwell.ir import Value, builder, dims
from stepwell.ir.types import is_float


@converts("GATHER")
def gather(node: Node) -> Value:
    indices, batch_dims = node.input(1), node.option("BatchDims")
    batch_dims += indices.rank if batch_dims < 0 else 0
    return nn.take(node.input(0), indices, axis=node.option("Axis"), batch_dims=batch_dims, wrap=False)


@converts("GATHER_ND")
def gather_nd(node: Node) -> Value:
    return nn.gather_nd(node.input(0), idioms.with_fixed_depth(node.input(1)), wrap=False)


@converts("EMBEDDING_LOOKUP")
def embedding_lookup(node: Node) -> Value:
    def rows_of(table: Value) -> Value:
        return nn.take(table, node.input(0), wrap=False)

    table = node.input(1)
    if is_float(table.dtype) or not is_float(node.output.dtype):
        return rows_of(table)
    # Only the rows that are read become floats, so the table stays small.
    return arith.cast(real_weights(table, node.declared(1), rows_of), node.output.dtype)


@converts("SCATTER_ND")
def scatter_nd(node: Node) -> Value:
    return idioms.scattered_into_zeros(node.input(0), node.input(1), node.dims(2))


@converts("DYNAMIC_UPDATE_SLICE")
def update_slice(node: Node) -> Value:
    """A start is moved as far as it must be for the update to fit."""
    x, update, starts = node.input(0), node.input(1), node.dims(2)
    check(update.rank == x.rank == len(starts), f"the update and the starts must have {x.rank} axes")
    indices = []
    for axis, (size, length, start) in enumerate(zip(x.shape, update.shape, starts, strict=True)):
        flow.require(length <= size, "an update of {} does not fit an axis of size {}", length, size)
        indices.append(nn.positions(update.shape, axis) + dims.clamp(start, 0, size - length))
    return tensor.scatter(x, update, *indices, axes=[None] * x.rank) if indices else update


@converts("SPARSE_TO_DENSE")
def sparse_to_dense(node: Node) -> Value:
    return nn.sparse_to_dense(node.input(0), node.input(2), node.input(3), shape=node.dims(1))


@converts("ONE_HOT")
def one_hot(node: Node) -> Value:
    on, off = (idioms.as_scalar(node.input(position)) for position in (2, 3))
    return nn.one_hot(node.input(0), on, off, depth=node.dim(1), axis=node.option("Axis"))


@converts("WHERE")
def where(node: Node) -> Value:
    return nn.nonzero(node.input(0))


@converts("REVERSE_SEQUENCE")
def reverse_sequence(node: Node) -> Value:
    axis, batch_axis = node.option("SeqDim"), node.option("BatchDim")
    return nn.reverse_sequence(node.input(0), node.input(1), axis=axis, batch_axis=batch_axis)


@converts("UNIQUE")
def unique(node: Node) -> tuple[Value, Value]:
    check(node.input(0).rank == 1, f"the input must be a vector, not {node.input(0).type}")
    distinct, _, inverse, _ = nn.unique(node.input(0), ascending=False)
    return distinct, arith.cast(inverse, node.operator.outputs[1].dtype)


@converts("SEGMENT_SUM")
def segment_sum(node: Node) -> Value:
    return nn.segment_reduce(node.input(0), node.input(1), combine="add")


_UNSORTED_SEGMENTS = {
    "UNSORTED_SEGMENT_SUM": "add",
    "UNSORTED_SEGMENT_PROD": "mul",
    "UNSORTED_SEGMENT_MAX": "max",
    "UNSORTED_SEGMENT_MIN": "min",
}


@converts(*_UNSORTED_SEGMENTS)
def unsorted_segments(node: Node) -> Value:
    combine = _UNSORTED_SEGMENTS[node.kind]
    return nn.unsorted_segment_reduce(node.input(0), node.input(1), combine=combine, count=node.dim(2))


@converts("MATRIX_DIAG")
def matrix_diag(node: Node) -> Value:
    return nn.diag(node.input(0))


@converts("MATRIX_SET_DIAG")
def matrix_set_diag(node: Node) -> Value:
    result = nn.set_diag(node.input(0), node.input(1))
    tensors = (node.declared(0), node.declared(1), node.output)
    grids = [declared.scale_and_zero_point() for declared in tensors]
    if len(set(grids)) > 1:
        warn(
            f"{builder.current().location}: the input, diagonal and output differ in quantisation, with "
            f"the scales and zero points {', '.join(map(str, grids))}. As in LiteRT, stored values are "
            "copied without rescaling, which changes the real values that they stand for."
        )
    return result

"""Segment reductions, and the sparse ops that come down to them."""

from __future__ import annotations

from stepwell.dialects import arith, flow, nn, tensor
from stepwell.dialects.define import check
from stepwell.dialects.shapes import as_size, static_dims
from stepwell.frontends import idioms
from stepwell.frontends.tensorflow.translation import TfOp, converts
from stepwell.ir import Value, dims
from stepwell.ir.types import F64, I32

_COMBINERS = {"Sum": "add", "Prod": "mul", "Max": "max", "Min": "min", "Mean": "mean", "SqrtN": "sqrt_n"}


def _combiner(op: TfOp) -> str:
    return _COMBINERS[op.kind.partition("Segment")[2].removesuffix("WithNumSegments")]


@converts("SegmentSum", "SegmentProd", "SegmentMax", "SegmentMin", "SegmentMean")
def segment(op: TfOp) -> Value:
    return nn.segment_reduce(op.input(0), op.input(1), combine=_combiner(op))


@converts("UnsortedSegmentSum", "UnsortedSegmentProd", "UnsortedSegmentMax", "UnsortedSegmentMin")
def unsorted_segment(op: TfOp) -> Value:
    return nn.unsorted_segment_reduce(op.input(0), op.input(1), combine=_combiner(op), count=op.dim(2))


@converts("SparseSegmentSum", "SparseSegmentSumWithNumSegments")
@converts("SparseSegmentMean", "SparseSegmentMeanWithNumSegments")
@converts("SparseSegmentSqrtN", "SparseSegmentSqrtNWithNumSegments")
def sparse_segment(op: TfOp) -> Value:
    rows = nn.take(op.input(0), op.input(1), wrap=False)
    result = nn.segment_reduce(rows, op.input(2), combine=_combiner(op))
    if not op.kind.endswith("WithNumSegments"):
        return result
    found, count = result.shape[0], op.dim(3)
    flow.require(found <= count, "segment id {} is out of range for {} segments", found - 1, count)
    return idioms.extended(result, count)


@converts("Bincount", "DenseBincount")
def bincount(op: TfOp) -> Value:
    """Values past the last bin are left out. Empty weights stand for ones."""
    ids, count, weights = op.input(0), op.dim(1), op.input(2)
    nn.require_all(ids >= 0, "a value to count is negative")
    is_binary = op.attr("binary_output", False)
    is_batch = op.kind == "DenseBincount" and ids.rank == 2
    (has_weights,) = static_dims([dims.minimum(weights.size, 1)], "whether there are weights")
    if is_binary or not has_weights:
        weights = nn.full(arith.scalar(1, weights.dtype), shape=ids.shape)
    batch = ids.shape[:1] if is_batch else ()
    bins = ids + nn.positions(ids.shape, 0, ids.dtype) * count if is_batch else ids
    bins = arith.where(ids < count, bins, -1)
    totals = nn.unsorted_segment_reduce(weights, bins, combine="add", count=dims.product(batch) * count)
    return nn.reshape(arith.minimum(totals, 1) if is_binary else totals, shape=(*batch, count))


@converts("HistogramFixedWidth")
def histogram(op: TfOp) -> Value:
    """Values outside the range count in its first or last bin."""
    x, count = arith.cast(op.input(0), F64), op.dim(2)
    low, high = nn.unstack(arith.cast(op.input(1), F64), axis=0, count=2)
    nn.require_all(low < high, "the range is empty")
    bins = arith.cast(arith.minimum((arith.maximum(x, low) - low) / ((high - low) / count), count - 1), I32)
    ones = nn.full(arith.scalar(1, op.dtype("dtype", I32)), shape=x.shape)
    return nn.unsorted_segment_reduce(ones, bins, combine="add", count=count)


@converts("SparseTensorDenseMatMul")
def sparse_dense_matmul(op: TfOp) -> Value:
    places, values, _, dense = op.inputs
    check(dense.rank == 2, f"{dense.type} is not a matrix")
    order = -1 if op.attr("adjoint_a", False) else 1
    rows, columns = nn.unstack(places, axis=1, count=2)[::order]
    height, width = op.dims(2)[::order]
    dense = nn.transpose(dense, order=(1, 0)) if op.attr("adjoint_b", False) else dense
    message = "the right operand has {} rows for {} columns"
    dense = tensor.conform(dense, (as_size(width), dense.shape[1]), message)
    products = nn.take(dense, columns, wrap=False) * nn.unsqueeze(values, axes=[1])
    rows = nn.checked_indices(rows, height, wrap=False, what="row")
    return nn.unsorted_segment_reduce(products, rows, combine="add", count=height)

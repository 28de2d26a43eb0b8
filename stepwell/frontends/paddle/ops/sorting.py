"""Sorting, and what follows from it: the k-th element, medians and distinct values."""

from __future__ import annotations

from stepwell.dialects import arith, nn, tensor
from stepwell.dialects.define import normalize_axes
from stepwell.frontends import idioms
from stepwell.frontends.paddle.op import PaddleOp, converts
from stepwell.frontends.paddle.ops.reduction import along_axis, keeps_dims, reduced_axes
from stepwell.ir import Dim, Value, dims
from stepwell.ir.types import F32, F64, I64


def _sorted(op: PaddleOp, k: Dim | None, largest: bool) -> list[Value]:
    x, axis = along_axis(op, "axis")
    found = nn.top_k(x, k=x.shape[axis] if k is None else k, axis=axis, largest=largest)
    return [value if op.x.rank else idioms.as_scalar(value) for value in found]


@converts("topk", "top_k", "top_k_v2", results=("Out", "Indices"))
def topk(op: PaddleOp) -> list[Value]:
    return _sorted(op, op.size(1, "K", "k", default=1), op.flag("largest", default=True))


@converts("argsort", results=("Out", "Indices"))
def argsort(op: PaddleOp) -> list[Value]:
    return _sorted(op, None, op.flag("descending"))


@converts("kthvalue", results=("Out", "Indices"))
def kthvalue(op: PaddleOp) -> list[Value]:
    k = op.integer("k", default=1)
    x, axis = along_axis(op, "axis")
    smallest = nn.top_k(x, k=k, axis=axis, largest=False)
    last = [nn.split(value, axis=axis, sizes=[k - 1, 1])[1] for value in smallest]
    return last if keeps_dims(op) and op.x.rank else [nn.squeeze(value, axes=[axis]) for value in last]


@converts("median", "nanmedian")
def median(op: PaddleOp) -> list[Value | None]:
    """Of an even count it is the mean of the middle two, or in the mode "min" the lower and its position."""
    x, axes = op.x, normalize_axes(reduced_axes(op), op.x.rank)
    others = [axis for axis in range(x.rank) if axis not in axes]
    rows = idioms.as_matrix(nn.transpose(x, order=[*others, *axes]), len(others))
    ordered, order = nn.top_k(rows, k=rows.shape[1], largest=False)
    numbers = nn.reduce(arith.cast(~nn.is_nan(rows), I64), combine="add", axes=[1], keep_dims=True)
    low, high = (numbers - 1) / 2, numbers / 2
    if op.kind == "median":
        # NaN sorts last, so the first one follows the numbers.
        low, high = (arith.where(numbers < rows.shape[1], numbers, place) for place in (low, high))
    shape = [1 if axis in axes else x.shape[axis] for axis in (range(x.rank) if keeps_dims(op) else others)]

    def picked(values: Value, places: Value) -> Value:
        return nn.reshape(nn.take_along_axis(values, places, axis=1), shape=shape)

    if op.text("mode", default="avg") == "min":
        return [picked(ordered, low), picked(order, low)]
    ordered = arith.cast(ordered, F64 if x.dtype == F64 else F32)
    middle = (picked(ordered, low) + picked(ordered, high)) / 2
    return [middle if op.kind == "median" else arith.cast(middle, x.dtype), None]


def _slices(op: PaddleOp) -> tuple[Value, int]:
    """The input, and the axis along which its slices are compared. Without one, its elements are."""
    axes = op.integers("axis", default=())
    return (op.x, axes[0]) if axes else (idioms.flattened(op.x), 0)


def _as_indices(op: PaddleOp, *values: Value) -> list[Value]:
    return [arith.cast(value, op.dtype("dtype", default=I64)) for value in values]


@converts("unique", results=("Out", "Indices", "Index", "Counts"))
def unique(op: PaddleOp) -> list[Value]:
    x, axis = _slices(op)
    ascending = op.flag("is_sorted", default=True) or not op.is_legacy
    values, *positions = nn.unique(x, axis=axis, ascending=ascending)
    return [values, *_as_indices(op, *positions)]


@converts("unique_consecutive", results=("Out", "Index", "Counts"))
def unique_consecutive(op: PaddleOp) -> list[Value]:
    x, axis = _slices(op)
    rows = idioms.as_matrix(nn.move_axis(x, axis, 0), 1)
    previous = tensor.view(rows, shape=rows.shape, index=[dims.maximum(dims.index(0) - 1, 0), dims.index(1)])
    differs = nn.reduce(arith.not_equal(rows, previous), combine="max", axes=[1])
    is_new = differs | (tensor.iota(size=rows.shape[0]) < 1)
    starts = nn.squeeze(nn.nonzero(is_new), axes=[1])
    runs = nn.cumulate(arith.cast(is_new, I64), combine="add", axis=0) - 1
    counts = nn.unsorted_segment_reduce(nn.full_like(runs, 1), runs, combine="add", count=starts.size)
    return [nn.take(x, starts, axis=axis), *_as_indices(op, runs, counts)]

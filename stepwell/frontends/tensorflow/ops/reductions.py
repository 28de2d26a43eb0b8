"""Reductions, running totals, sorting and searching."""

from __future__ import annotations

import math

from stepwell.dialects import arith, nn, tensor
from stepwell.frontends.tensorflow.translation import TfOp, converts
from stepwell.ir import Value
from stepwell.ir.types import F32, F64, I32, I64, is_float

_COMBINERS = {"Sum": "add", "Prod": "mul", "Max": "max", "Min": "min", "Any": "max", "All": "min"}


@converts(*_COMBINERS, "Mean", "EuclideanNorm")
def reduce(op: TfOp) -> Value:
    x, axes, keep_dims = op.input(0), op.ints(1, "the axes"), op.attr("keep_dims", False)
    if op.kind == "Mean":
        return nn.mean(x, axes=axes, keep_dims=keep_dims)
    if op.kind == "EuclideanNorm":
        real = x if is_float(x.dtype) else arith.cast(x, F64)
        return arith.cast(nn.p_norm(real, axes=axes, keep_dims=keep_dims), x.dtype)
    return nn.reduce(x, combine=_COMBINERS[op.kind], axes=axes, keep_dims=keep_dims)


@converts("L2Loss")
def l2_loss(op: TfOp) -> Value:
    return nn.reduce(op.input(0) * op.input(0), combine="add") / 2


@converts("ArgMax", "ArgMin")
def arg_reduce(op: TfOp) -> Value:
    """TensorFlow passes over NaN, where NumPy would choose it."""
    x, combine = op.input(0), op.kind.removeprefix("Arg").lower()
    if is_float(x.dtype):
        x = arith.where(nn.is_nan(x), -math.inf if combine == "max" else math.inf, x)
    places = nn.arg_reduce(x, combine=combine, axis=op.axis(1))
    return arith.cast(places, op.dtype("output_type", I64))


@converts("Cumsum", "Cumprod")
def cumulate(op: TfOp) -> Value:
    return nn.cumulate(
        op.input(0),
        combine="add" if op.kind == "Cumsum" else "mul",
        axis=op.axis(1),
        exclusive=op.attr("exclusive", False),
        reverse=op.attr("reverse", False),
    )


@converts("TopK", "TopKV2")
def top_k(op: TfOp) -> tuple[Value, Value]:
    values, places = nn.top_k(op.input(0), k=op.attr("k") if op.kind == "TopK" else op.dim(1))
    return values, arith.cast(places, op.dtype("index_type", I32))


@converts("NthElement")
def nth_element(op: TfOp) -> Value:
    values, _ = nn.top_k(op.input(0), k=op.dim(1) + 1, largest=op.attr("reverse", False))
    return nn.take(values, op.input(1), axis=-1, wrap=False)


@converts("InTopK", "InTopKV2")
def in_top_k(op: TfOp) -> Value:
    """Ties count in the target's favour. A row with a score that is not finite has no top."""
    scores, targets = op.input(0), nn.unsqueeze(op.input(1), axes=[1])
    is_target = arith.equal(nn.positions(scores.shape, 1, targets.dtype), targets)
    own = nn.reduce(arith.where(is_target, scores, 0), combine="add", axes=[1], keep_dims=True)
    better = nn.reduce(arith.cast(scores > own, I64), combine="add", axes=[1])
    is_sound = nn.reduce(nn.is_finite(scores), combine="min", axes=[1])
    k = op.attr("k") if op.kind == "InTopK" else op.dim(2)
    return (better < k) & is_sound & nn.reduce(is_target, combine="max", axes=[1])


@converts("Unique", "UniqueV2", "UniqueWithCounts", "UniqueWithCountsV2")
def unique(op: TfOp) -> list[Value]:
    axes = op.ints(1, "the axis") if op.kind.endswith("V2") else []
    distinct, _, inverse, counts = nn.unique(op.input(0), axis=axes[0] if axes else 0, ascending=False)
    return [distinct, *(arith.cast(x, op.dtype("out_idx", I32)) for x in (inverse, counts))]


@converts("LowerBound", "UpperBound")
def search_sorted(op: TfOp) -> Value:
    places = nn.search_sorted(op.input(0), op.input(1), right=op.kind == "UpperBound")
    return arith.cast(places, op.dtype("out_type", I32))


@converts("ListDiff")
def list_diff(op: TfOp) -> list[Value]:
    x, others = op.inputs
    ordered, _ = nn.top_k(others, k=others.size, largest=False)
    places = nn.nonzero(arith.equal(nn.search_sorted(ordered, x), nn.search_sorted(ordered, x, right=True)))
    return [nn.gather_nd(x, places), arith.cast(nn.squeeze(places, axes=[1]), op.dtype("out_idx", I32))]


@converts("Bucketize")
def bucketize(op: TfOp) -> Value:
    boundaries = tensor.constant(op.attr("boundaries"), F32)
    return arith.cast(nn.search_sorted(boundaries, op.input(0), right=True), I32)

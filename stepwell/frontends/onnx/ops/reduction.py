"""Reductions, running totals and sorting."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from stepwell.dialects import arith, nn, shapes
from stepwell.dialects.define import normalize_axis
from stepwell.frontends import idioms
from stepwell.frontends.onnx.node import Node, converts
from stepwell.frontends.onnx.ops.elementwise import as_real
from stepwell.ir import Value, dims
from stepwell.ir.types import I64

Reducer = Callable[[Value, Sequence[int]], Value]
"""Reduces these axes, and keeps them with size 1."""


def _combined(combine: str) -> Reducer:
    return lambda x, axes: nn.reduce(x, combine=combine, axes=axes, keep_dims=True)


_sum = _combined("add")


def _squared(x: Value) -> Value:
    return x * x


def _mean(x: Value, axes: Sequence[int]) -> Value:
    """The standard leaves the mean of nothing open. PyTorch's exports count on ONNX Runtime's 0."""
    mean, count = nn.mean(x, axes=axes, keep_dims=True), dims.product(x.shape[axis] for axis in axes)
    return mean if dims.proven(count >= 1) else arith.where(arith.scalar(count, I64) > 0, mean, 0)


_REDUCERS: dict[str, Reducer] = {
    "ReduceL1": lambda x, axes: _sum(abs(x), axes),
    "ReduceL2": lambda x, axes: arith.sqrt(_sum(_squared(as_real(x)), axes)),
    "ReduceLogSum": lambda x, axes: arith.log(_sum(as_real(x), axes)),
    "ReduceLogSumExp": lambda x, axes: nn.log_sum_exp(as_real(x), axes=axes, keep_dims=True),
    "ReduceMax": _combined("max"),
    "ReduceMean": _mean,
    "ReduceMin": _combined("min"),
    "ReduceProd": _combined("mul"),
    "ReduceSum": _sum,
    "ReduceSumSquare": lambda x, axes: _sum(_squared(x), axes),
}


@converts(*_REDUCERS)
def reduce(node: Node) -> Value:
    x = node.x
    if_none = () if node.flag("noop_with_empty_axes") else range(x.rank)
    listed = node.axes(1) or if_none
    axes = sorted({normalize_axis(axis, x.rank) for axis in listed})
    result = arith.cast(_REDUCERS[node.kind](nn.widened(x), axes), x.dtype)
    return result if node.flag("keepdims") else nn.squeeze(result, axes=axes)


@converts("ArgMax", "ArgMin")
def arg_reduce(node: Node) -> Value:
    return nn.arg_reduce(
        node.x,
        combine=node.kind.removeprefix("Arg").lower(),
        axis=node["axis"],
        keep_dims=node.flag("keepdims"),
        last=node.flag("select_last_index"),
    )


@converts("CumSum", "CumProd")
def cumulate(node: Node) -> Value:
    return nn.cumulate(
        node.x,
        combine="add" if node.kind == "CumSum" else "mul",
        axis=node.axis(1),
        exclusive=node.flag("exclusive"),
        reverse=node.flag("reverse"),
    )


@converts("TopK")
def top_k(node: Node) -> Sequence[Value]:
    k = node["k"] if node.opset < 10 else shapes.dim_of(node.input(1))
    return nn.top_k(node.x, k=k, axis=node["axis"], largest=bool(node.get("largest", True)))


@converts("Unique")
def unique(node: Node) -> Sequence[Value]:
    x = node.x if "axis" in node.attributes else idioms.flattened(node.x)
    return nn.unique(x, axis=node.get("axis", 0), ascending=node.flag("sorted"))

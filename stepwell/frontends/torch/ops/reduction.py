"""Reductions and running totals. A `dtype` argument shows in the declared result."""

from __future__ import annotations

import math
from collections.abc import Sequence

from stepwell.dialects import arith, flow, nn, tensor
from stepwell.dialects.arith import where
from stepwell.frontends import idioms
from stepwell.frontends.torch.node import Node, at_least_vector, axes_of, axis_of, converts
from stepwell.frontends.torch.scalars import Scalar, as_tensor
from stepwell.ir import DType, Value, dims
from stepwell.ir.types import BOOL, I64

Axes = int | Sequence[int] | None


def _accumulated(node: Node, x: Value) -> Value:
    """x is rounded to the result's dtype before anything is summed."""
    x = arith.cast(x, node.dtype)
    return arith.cast(x, I64) if x.dtype == BOOL else nn.widened(x)


def _total(name: str, combine: str) -> None:
    @converts(name)
    def total(
        node: Node, x: Value, dim: Axes = None, keepdim: bool = False, dtype: DType | None = None
    ) -> Value:
        return nn.reduce(_accumulated(node, x), combine=combine, axes=axes_of(x, dim), keep_dims=keepdim)

    @converts(f"cum{name}")
    def running(node: Node, x: Value, dim: int, dtype: DType | None = None) -> Value:
        totals = nn.cumulate(at_least_vector(_accumulated(node, x)), combine=combine, axis=dim)
        return tensor.reshape(totals, shape=x.shape)


_total("sum", "add")
_total("prod", "mul")


@converts("mean")
def mean(node: Node, x: Value, dim: Axes = None, keepdim: bool = False, dtype: DType | None = None) -> Value:
    return nn.mean(node.operand(x), axes=axes_of(x, dim), keep_dims=keepdim)


def _truth(name: str, combine: str) -> None:
    @converts(name)
    def truth(x: Value, dim: Axes = None, keepdim: bool = False) -> Value:
        axes = () if dim == () else axes_of(x, dim)
        return nn.reduce(arith.cast(x, BOOL), combine=combine, axes=axes, keep_dims=keepdim)


_truth("any", "max")
_truth("all", "min")


def _extremum(combine: str) -> None:
    @converts(f"a{combine}")
    def extremum(x: Value, dim: Axes = (), keepdim: bool = False) -> Value:
        axes = axes_of(x, dim)
        flow.require(dims.all_of(*(x.shape[axis] >= 1 for axis in axes)), f"an empty axis has no {combine}")
        return nn.reduce(x, combine=combine, axes=axes, keep_dims=keepdim)

    @converts(f"arg{combine}")
    def position(x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
        if dim is not None and x.rank:
            return nn.arg_reduce(x, combine=combine, axis=dim, keep_dims=keepdim)
        found = nn.arg_reduce(idioms.flattened(x), combine=combine, axis=0)
        return nn.reshape(found, shape=[1] * x.rank * keepdim)

    @converts(combine)
    def either(
        node: Node, x: Value, other: Value | None = None, dim: int | None = None, keepdim: bool = False
    ) -> list[Value]:
        if other is not None:
            return [arith.COMBINE[combine](node.operand(x), node.operand(other))]
        return [extremum(x)] if dim is None else [extremum(x, dim, keepdim), position(x, dim, keepdim)]

    @converts(f"cum{combine}")
    def running(x: Value, dim: int) -> list[Value]:
        """Among equals, the last one counts."""
        values = at_least_vector(x)
        best = nn.cumulate(values, combine=combine, axis=dim)
        is_record = arith.equal(values, best) | nn.is_nan(values)
        places = nn.cumulate(where(is_record, nn.positions(values.shape, dim), 0), combine="max", axis=dim)
        return [tensor.reshape(result, shape=x.shape) for result in (best, places)]


_extremum("max")
_extremum("min")


def _spread(name: str, is_root: bool) -> None:
    @converts(name, f"{name}_mean")
    def spread(
        x: Value,
        dim: Axes = None,
        unbiased: bool = True,
        keepdim: bool = False,
        correction: Scalar | None = None,
    ) -> list[Value]:
        x, axes = nn.widened(x), axes_of(x, dim)
        count = arith.scalar(dims.product(x.shape[axis] for axis in axes), x.dtype)
        freedom = arith.maximum(count - as_tensor(unbiased if correction is None else correction, x.dtype), 0)
        variance = nn.var(x, axes=axes, keep_dims=keepdim) * (count / freedom)
        return [arith.sqrt(variance) if is_root else variance, nn.mean(x, axes=axes, keep_dims=keepdim)]


_spread("var", is_root=False)
_spread("std", is_root=True)


@converts("linalg_vector_norm")
def vector_norm(
    node: Node, x: Value, ord: float = 2, dim: Axes = None, keepdim: bool = False, dtype: DType | None = None
) -> Value:
    return nn.p_norm(node.operand(x), p=ord, axes=axes_of(x, dim), keep_dims=keepdim)


@converts("norm")
def norm(
    node: Node,
    x: Value,
    p: float | None = 2,
    dim: Axes = None,
    keepdim: bool = False,
    dtype: DType | None = None,
) -> Value:
    return vector_norm(node, x, 2 if p is None else p, dim, keepdim)


@converts("logsumexp", "special_logsumexp")
def logsumexp(node: Node, x: Value, dim: Axes, keepdim: bool = False) -> Value:
    return nn.log_sum_exp(node.operand(x), axes=axes_of(x, dim), keep_dims=keepdim)


@converts("logcumsumexp", "_logcumsumexp")
def logcumsumexp(node: Node, x: Value, dim: int) -> Value:
    """Each round takes in the total that lies twice as far back, so no one shift has to suit all elements."""
    start, axis = at_least_vector(node.operand(x)), axis_of(x, dim)
    length, places = start.shape[axis], nn.positions(start.shape, axis)
    axes = [None if k == axis else k for k in range(start.rank)]

    def double(reach: Value, totals: Value) -> list[Value]:
        earlier = where(places >= reach, tensor.gather(totals, places - reach, axes=axes), -math.inf)
        larger = arith.maximum(totals, earlier)
        both = where(nn.is_inf(larger), larger, larger + arith.log1p(arith.exp(-abs(totals - earlier))))
        return [reach * 2 < length, reach * 2, both]

    one = arith.scalar(1, I64)
    return tensor.reshape(flow.while_(one < length, [one, start], double)[1], shape=x.shape)

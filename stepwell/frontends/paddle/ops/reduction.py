"""Reductions, norms and running totals."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import arith, nn
from stepwell.dialects.define import normalize_axes, normalize_axis
from stepwell.frontends import idioms
from stepwell.frontends.paddle.op import PaddleOp, Results, converts
from stepwell.frontends.paddle.ops.elementwise import add_n
from stepwell.frontends.paddle.program import Key
from stepwell.ir import Value, dims
from stepwell.ir.types import BOOL, I32, I64

_COMBINERS = {
    "max": "max",
    "amax": "max",
    "any": "max",
    "min": "min",
    "amin": "min",
    "all": "min",
    "prod": "mul",
}


def reduced_axes(op: PaddleOp) -> Sequence[int] | None:
    places: list[Key] = [1, "dim", "axis"]
    if op.flag("reduce_all") or op.flag("asvector") or op.x.rank == 0:
        op.waive(*places)
        return None
    return op.integers(*places, default=()) or None


def keeps_dims(op: PaddleOp) -> bool:
    return op.flag("keepdim", "keep_dim", "keepdims")


@converts(*_COMBINERS, *(f"reduce_{kind}" for kind in _COMBINERS))
def reduce(op: PaddleOp) -> Value:
    kind = op.kind.removeprefix("reduce_")
    x = arith.cast(op.x, BOOL) if kind in ("any", "all") else op.x
    return nn.reduce(x, combine=_COMBINERS[kind], axes=reduced_axes(op), keep_dims=keeps_dims(op))


@converts("sum", "reduce_sum")
def sum_(op: PaddleOp) -> Results:
    if op.is_legacy and op.kind == "sum":
        return add_n(op)
    dtype = op.dtype("out_dtype", "dtype", default=I64 if op.x.dtype in (BOOL, I32) else op.x.dtype)
    x, combine = arith.cast(op.x, dtype), "max" if dtype == BOOL else "add"
    return nn.reduce(x, combine=combine, axes=reduced_axes(op), keep_dims=keeps_dims(op))


@converts("mean", "mean_all", "reduce_mean")
def mean(op: PaddleOp) -> Value:
    if op.x.dtype == BOOL:
        return nn.reduce(op.x, combine="max", axes=reduced_axes(op), keep_dims=keeps_dims(op))
    return nn.mean(op.x, axes=reduced_axes(op), keep_dims=keeps_dims(op))


@converts("var", "std")
def variance(op: PaddleOp) -> Value:
    x, axes = op.x, reduced_axes(op)
    count = arith.scalar(dims.product(x.shape[axis] for axis in normalize_axes(axes, x.rank)), x.dtype)
    correction = op.number("correction", default=1) if op.flag("unbiased", default=True) else 0
    result = nn.var(x, axes=axes, keep_dims=keeps_dims(op)) * (count / arith.maximum(count - correction, 0))
    return result if op.kind == "var" else arith.sqrt(result)


@converts("logsumexp")
def logsumexp(op: PaddleOp) -> Value:
    return nn.log_sum_exp(op.x, axes=reduced_axes(op), keep_dims=keeps_dims(op))


@converts("p_norm")
def p_norm(op: PaddleOp) -> Value:
    return nn.p_norm(op.x, p=op.number("porder", default=2), axes=reduced_axes(op), keep_dims=keeps_dims(op))


@converts("frobenius_norm")
def frobenius_norm(op: PaddleOp) -> Value:
    return nn.p_norm(op.x, p=2.0, axes=reduced_axes(op), keep_dims=keeps_dims(op))


@converts("dist")
def dist(op: PaddleOp) -> Value:
    return nn.p_norm(op.x - op.y, p=op.number("p", default=2))


def along_axis(op: PaddleOp, *keys: int | str) -> tuple[Value, int]:
    """The input and the one axis that an op works along. A scalar counts as a vector."""
    if op.flag("flatten") or op.x.rank == 0:
        op.waive(*keys)
        return idioms.flattened(op.x), 0
    return op.x, normalize_axis(op.integer(*keys, default=-1), op.x.rank)


@converts("argmax", "argmin", "arg_max", "arg_min")
def arg_reduce(op: PaddleOp) -> Value:
    x, axis = along_axis(op, 1, "axis")
    found = nn.arg_reduce(x, combine=op.kind[-3:], axis=axis, keep_dims=keeps_dims(op))
    if op.flag("flatten"):
        found = nn.reshape(found, shape=[1] * op.x.rank * keeps_dims(op))
    return arith.cast(found, op.dtype("dtype", default=I64))


@converts("cumsum", "cumprod")
def cumulate(op: PaddleOp) -> Value:
    x, axis = along_axis(op, 1, "dim", "axis")
    combine = "add" if op.kind == "cumsum" else "mul"
    exclusive, reverse = op.flag("exclusive"), op.flag("reverse")
    result = nn.cumulate(x, combine=combine, axis=axis, exclusive=exclusive, reverse=reverse)
    return result if op.x.rank or op.flag("flatten") else idioms.as_scalar(result)


@converts("cummax", "cummin", results=("out", "indices"))
def running_extreme(op: PaddleOp) -> list[Value]:
    x, axis = along_axis(op, "axis")
    best = nn.cumulate(x, combine=op.kind[-3:], axis=axis)
    places = arith.where(arith.equal(x, best) | nn.is_nan(x), nn.positions(x.shape, axis), 0)
    places = arith.cast(nn.cumulate(places, combine="max", axis=axis), op.dtype("dtype", default=I64))
    return [value if op.x.rank else idioms.as_scalar(value) for value in (best, places)]

"""Pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from stepwell.dialects import arith, nn
from stepwell.dialects.nn.windows import spans
from stepwell.frontends.paddle.op import PaddleOp, converts
from stepwell.frontends.paddle.windows import Sweep, padding, sweeps_of
from stepwell.ir import Dim, Value, dims
from stepwell.ir.types import F32, I32

_NO_MAXIMUM = float(np.finfo(F32).min)


def _kernel(op: PaddleOp) -> list[Dim]:
    return op.sizes(1, "kernel_size", "ksize")


def _bin_counts(op: PaddleOp) -> Sequence[Dim] | None:
    """The result's spatial sizes, if the op gives those rather than a window."""
    if op.flag("global_pooling"):
        return [1] * len(op.spatial_axes)
    return _kernel(op) if op.flag("adaptive") else None


def _with_late_windows(op: PaddleOp, pooled: Value, sweeps: Sequence[Sweep], fill: float) -> Value:
    """Unlike other frameworks, Paddle's `ceil_mode` keeps a last window that starts beyond the input."""
    if not op.flag("ceil_mode") or all(dims.proven(s.extent >= s.stride + s.after) for s in sweeps):
        return pooled
    extra: list[Dim] = [0] * pooled.rank
    for s in sweeps:
        extra[s.axis] = dims.ceildiv(s.padded - s.extent, s.stride) + 1 - pooled.shape[s.axis]
    return nn.pad(pooled, low=[0] * pooled.rank, high=extra, fill=fill)


def _lopsided_means(sums: Value, sweeps: Sequence[Sweep]) -> Value:
    """When Paddle counts padding, it counts as much after an axis as there is before it."""
    for s in sweeps:
        starts = nn.positions([sums.shape[s.axis]], 0) * s.stride
        lengths = arith.minimum(s.size + 2 * s.before - starts, s.extent)
        sums = sums / nn.along_axis(arith.cast(lengths, sums.dtype), sums, s.axis)
    return sums


def _over_windows(op: PaddleOp, x: Value, combine: str) -> Value:
    sweeps, ceil_mode = sweeps_of(op, _kernel(op)), op.flag("ceil_mode")
    counts_padding = combine == "mean" and not op.flag("exclusive", default=True)
    is_lopsided = counts_padding and any(s.before != s.after for s in sweeps)
    pooled = nn.pool(
        x,
        combine="add" if is_lopsided else combine,
        kernel=[s.extent if ceil_mode else s.extent - s.overhang() for s in sweeps],
        strides=[s.stride for s in sweeps],
        padding=padding(op),
        ceil_mode=ceil_mode,
        count_padding=counts_padding,
        channels_last=op.channels_last,
    )
    if is_lopsided:
        pooled = _lopsided_means(pooled, sweeps)
    return _with_late_windows(op, pooled, sweeps, _NO_MAXIMUM if combine == "max" else 0)


@converts("pool2d", "pool3d")
def pool(op: PaddleOp) -> Value:
    combine = op.choice("pooling_type", {"max": "max", "avg": "mean"})
    if (counts := _bin_counts(op)) is not None:
        return nn.adaptive_pool(op.x, combine=combine, size=counts, channels_last=op.channels_last)
    return _over_windows(op, op.x, combine)


@converts("lp_pool2d")
def lp_pool(op: PaddleOp) -> Value:
    power = op.number("norm_type")
    if power == math.inf:
        return _over_windows(op, op.x, "max")
    return arith.pow_(_over_windows(op, arith.pow_(op.x, power), "add"), 1 / power)


@converts("max_pool2d_with_index", "max_pool3d_with_index", results=("Out", "Mask"))
def max_pool_with_index(op: PaddleOp) -> list[Value]:
    if (counts := _bin_counts(op)) is not None:
        values, indices = nn.adaptive_max_pool_with_indices(op.x, size=counts)
        return [values, arith.cast(indices, I32)]
    kernel = _kernel(op)
    dilations = op.integers("dilations", default=()) or [1] * len(kernel)
    sweeps = sweeps_of(op, spans(kernel, dilations))
    if not op.flag("ceil_mode") and max(dilations) == 1:
        kernel = [s.extent - s.overhang() for s in sweeps]
    values, indices = nn.max_pool_with_indices(
        op.x,
        kernel=kernel,
        strides=[s.stride for s in sweeps],
        dilations=dilations,
        padding=padding(op),
        ceil_mode=op.flag("ceil_mode"),
    )
    indices = _with_late_windows(op, arith.cast(indices, I32), sweeps, -1)
    return [_with_late_windows(op, values, sweeps, _NO_MAXIMUM), indices]


@converts("unpool", "unpool3d")
def unpool(op: PaddleOp) -> Value:
    x, sizes = op.x, op.sizes(2, "output_size")
    sizes = sizes[-(x.rank - 2) :]
    flat = (*x.shape[:2], dims.product(x.shape[2:]))
    zeros = nn.full(arith.scalar(0, x.dtype), shape=(*x.shape[:2], dims.product(sizes)))
    indices, values = nn.reshape(op.input(1, "Indices"), shape=flat), nn.reshape(x, shape=flat)
    placed = nn.put_along_axis(zeros, indices, values, axis=2, wrap=False)
    return nn.reshape(placed, shape=(*x.shape[:2], *sizes))

"""Pooling."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from stepwell.dialects import arith, flow, nn
from stepwell.dialects.nn.windows import explicit_padding
from stepwell.frontends.paddle.op import PaddleOp, converts
from stepwell.frontends.paddle.ops.convolution import padding, spatial_sizes
from stepwell.ir import Dim, Value, dims
from stepwell.ir.types import F32, I32


def _bin_counts(op: PaddleOp) -> Sequence[Dim] | None:
    """The result's spatial sizes, if the op gives those rather than a window."""
    if op.flag("global_pooling"):
        return [1] * len(spatial_sizes(op))
    return op.sizes(1, "kernel_size", "ksize") if op.flag("adaptive") else None


@converts("pool2d", "pool3d")
def pool(op: PaddleOp) -> Value:
    combine = op.choice("pooling_type", {"max": "max", "avg": "mean"})
    if (counts := _bin_counts(op)) is not None:
        return nn.adaptive_pool(op.x, combine=combine, size=counts, channels_last=op.channels_last)
    sizes, kernel, ceil_mode = spatial_sizes(op), op.sizes(1, "kernel_size", "ksize"), op.flag("ceil_mode")
    strides = op.integers("strides", default=[1] * len(sizes))
    amounts = explicit_padding(padding(op), sizes, kernel, strides)
    padded = [before + size + after for size, (before, after) in zip(sizes, amounts, strict=True)]
    if not ceil_mode:
        kernel = list(map(_fitted, kernel, padded))
    result = nn.pool(
        op.x,
        combine=combine,
        kernel=kernel,
        strides=strides,
        padding=amounts if padding(op) != "same_upper" else "same_upper",
        ceil_mode=ceil_mode,
        count_padding=not op.flag("exclusive", default=True),
        channels_last=op.channels_last,
    )
    if not ceil_mode or all(
        dims.proven(k >= s + a) for k, s, (_, a) in zip(kernel, strides, amounts, strict=True)
    ):
        return result
    # Unlike other frameworks, Paddle keeps a last window that starts beyond the input.
    first = 1 if op.channels_last else 2
    extra: list[Dim] = [0] * result.rank
    for axis, (size, extent, stride) in enumerate(zip(padded, kernel, strides, strict=True), first):
        extra[axis] = dims.ceildiv(size - extent, stride) + 1 - result.shape[axis]
    fill = float(np.finfo(F32).min) if combine == "max" else 0
    return nn.pad(result, low=[0] * result.rank, high=extra, fill=fill)


def _fitted(extent: Dim, size: Dim) -> Dim:
    """A window cut down to an axis that is shorter, as Paddle does. A dynamic axis must be long enough."""
    if isinstance(size, int):
        return dims.minimum(extent, size)
    flow.require(
        extent <= size, "a window of {} does not fit an axis of {}; fix the input's shape", extent, size
    )
    return extent


@converts("max_pool2d_with_index", "max_pool3d_with_index", results=("Out", "Mask"))
def max_pool_with_index(op: PaddleOp) -> list[Value]:
    if (counts := _bin_counts(op)) is not None:
        values, indices = nn.adaptive_max_pool_with_indices(op.x, size=counts)
    else:
        values, indices = nn.max_pool_with_indices(
            op.x,
            kernel=op.sizes("kernel_size", "ksize"),
            strides=op.integers("strides"),
            dilations=op.integers("dilations", default=()) or None,
            padding=padding(op),
            ceil_mode=op.flag("ceil_mode"),
        )
    return [values, arith.cast(indices, I32)]


@converts("unpool", "unpool3d")
def unpool(op: PaddleOp) -> Value:
    x, sizes = op.x, op.sizes(2, "output_size")
    sizes = sizes[-(x.rank - 2) :]
    flat = (*x.shape[:2], dims.product(x.shape[2:]))
    zeros = nn.full(arith.scalar(0, x.dtype), shape=(*x.shape[:2], dims.product(sizes)))
    indices, values = nn.reshape(op.input(1, "Indices"), shape=flat), nn.reshape(x, shape=flat)
    return nn.reshape(
        nn.put_along_axis(zeros, indices, values, axis=2, wrap=False), shape=(*x.shape[:2], *sizes)
    )

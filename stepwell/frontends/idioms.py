"""Ops that several formats spell alike, and that are too slight to be composites of their own."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from stepwell.dialects import arith, flow, nn, shapes, tensor
from stepwell.dialects.define import check, normalize_axis, replaced
from stepwell.ir import Dim, DType, Shape, Value, dims
from stepwell.ir.types import value_range


def as_scalar(x: Value) -> Value:
    """The one element of x."""
    return nn.reshape(x, shape=()) if x.rank else x


def flattened(x: Value) -> Value:
    return x if x.rank == 1 else nn.reshape(x, shape=[x.size])


def as_matrix(x: Value, axis: int) -> Value:
    """x with the axes before `axis` as rows, and the others as columns."""
    check(-x.rank <= axis <= x.rank, f"axis {axis} does not exist in a tensor of rank {x.rank}")
    return nn.reshape(x, shape=[dims.product(x.shape[:axis]), dims.product(x.shape[axis:])])


def squeezed(x: Value, axes: Sequence[int]) -> Value:
    """x without these axes, which may repeat. If there are none, without every axis of size 1."""
    if not axes:
        are_one = [dims.select(dims.equal(size, 1), 1, 0) for size in x.shape]
        axes = [k for k, is_one in enumerate(shapes.static_dims(are_one, "which axes have size 1")) if is_one]
    return nn.squeeze(x, axes=sorted({normalize_axis(axis, x.rank) for axis in axes}))


def tiled(x: Value, repeats: Sequence[Dim]) -> Value:
    check(len(repeats) == x.rank, f"there are {len(repeats)} repeat counts for {x.rank} axes")
    return nn.tile(x, repeats=repeats)


def box(x: Value, starts: Sequence[Dim], sizes: Sequence[Dim]) -> Value:
    """A part that must lie inside x. A size of -1 reaches to the end of its axis."""
    check(len(starts) == len(sizes) == x.rank, f"slicing {x.type} needs {x.rank} starts and sizes")
    shape = []
    for start, size, length in zip(starts, sizes, x.shape, strict=True):
        size = dims.select(dims.equal(size, -1), length - start, size)
        fits = dims.all_of(start >= 0, size >= 0, start + size <= length)
        flow.require(fits, "{} elements from position {} do not lie in an axis of {}", size, start, length)
        shape.append(shapes.as_size(size))
    index = [start + i for start, i in zip(starts, dims.indices(x.rank), strict=True)]
    return tensor.view(x, shape=shape, index=index)


def split_evenly(x: Value, axis: int, count: int) -> tuple[Value, ...]:
    length = x.shape[normalize_axis(axis, x.rank)]
    flow.require(dims.equal(length % count, 0), f"an axis of {{}} does not divide into {count} parts", length)
    return nn.split(x, axis=axis, sizes=[length // count] * count)


def split_with_rest(x: Value, axis: int, sizes: Sequence[Dim]) -> tuple[Value, ...]:
    """One size may be -1, and is then whatever is left over."""
    rest = x.shape[normalize_axis(axis, x.rank)] - dims.total(dims.maximum(size, 0) for size in sizes)
    return nn.split(x, axis=axis, sizes=[dims.select(dims.equal(size, -1), rest, size) for size in sizes])


def padded_with(x: Value, low: Sequence[Dim], high: Sequence[Dim], fill: Value) -> Value:
    """`nn.pad` with a fill that may be known only at run time."""
    fill = as_scalar(fill)
    if fill.constant is not None:
        return nn.pad(x, low=low, high=high, fill=fill.constant.item())
    is_inside = nn.pad(nn.full(tensor.constant(True), shape=x.shape), low=low, high=high)
    return arith.where(is_inside, tensor.conform(nn.pad(x, low=low, high=high), is_inside.shape), fill)


def extended(x: Value, *sizes: Dim, fill: float = 0) -> Value:
    """x with its leading axes padded, or cut, to these sizes."""
    extra = [size - length for size, length in zip(sizes, x.shape, strict=False)]
    return nn.pad(x, low=[0] * x.rank, high=extra + [0] * (x.rank - len(sizes)), fill=fill)


def with_fixed_depth(indices: Value) -> Value:
    """Indices whose last size, which counts the coordinates and so decides a rank, is a number."""
    depth = shapes.static_dims(indices.shape[-1:], "the number of coordinates in an index")
    return tensor.conform(indices, (*indices.shape[:-1], *depth))


def scattered_into_zeros(indices: Value, updates: Value, shape: Sequence[Dim]) -> Value:
    """Updates that meet are added."""
    zeros = nn.full(arith.scalar(0, updates.dtype), shape=shape)
    combine = "max" if updates.dtype.kind == "b" else "add"
    return nn.scatter_nd(zeros, with_fixed_depth(indices), updates, combine=combine, wrap=False)


def broadcast_shape(first: Sequence[Dim], second: Sequence[Dim], dtype: DType) -> Value:
    """The shape that two others broadcast to, after a check that they do."""
    zero = arith.scalar(0, dtype)
    return nn.shape_of(nn.full(zero, shape=first) + nn.full(zero, shape=second), dtype)


def two_cornered(boxes: Value) -> Value:
    """Boxes of four numbers each, for an op that knows no polygons."""
    return tensor.conform(boxes, (*boxes.shape[:-1], 4), "the boxes have size {} where {} is needed")


def shift_amount(amount: Value) -> Value:
    """An amount to shift by, limited to the width of its dtype."""
    return arith.minimum(arith.maximum(amount, 0), 8 * amount.dtype.itemsize - 1)


def selected_rows(condition: Value, a: Value, b: Value) -> Value:
    """`arith.where`, except that a vector of conditions chooses whole rows."""
    if condition.rank == 1 and a.rank > 0:
        rows = tensor.conform(condition, a.shape[:1], "there are {} conditions for {} rows")
        condition = tensor.spread(rows, a.shape, [0])
    return arith.where(condition, a, b)


def resized_image(x: Value, sizes: Sequence[Dim], mode: str, *, corners: bool, centres: bool) -> Value:
    """Resize [n, h, w, c] as TensorFlow does, aligning the corners, the pixels' centres or neither."""
    check(x.rank == 4, f"the input must have rank 4, but is {x.type}")
    coordinates = "align_corners" if corners else "asymmetric"
    if centres and not corners:
        coordinates = "tf_half_pixel_for_nn" if mode == "nearest" else "half_pixel"
    return nn.resize(
        x,
        axes=(1, 2),
        sizes=sizes,
        mode=mode,
        coordinates=coordinates,
        rounding="round_prefer_ceil" if corners else "floor",
    )


def by_blocks(parameter: Value, shape: Shape, axis: int, block: int) -> Value:
    """A tensor of this shape, from one that has a value for each block along an axis."""
    axis = normalize_axis(axis, len(shape))
    blocks = tensor.conform(parameter, replaced(shape, axis, dims.ceildiv(shape[axis], block)))
    index = replaced(dims.indices(len(shape)), axis, dims.index(axis) // block)
    return tensor.view(blocks, shape=shape, index=index)


def saturated(x: Value, dtype: DType) -> Value:
    """Floats as integers, with the nearest for those that do not fit, and the greatest for NaN."""
    least, most = value_range(dtype)
    wide = nn.widened(x)
    # The greatest integer may be no float, but the one after it is a power of two.
    is_below = wide < float(most + 1)
    fitting = arith.where(is_below, arith.maximum(wide, float(least)), 0)
    return arith.where(is_below, arith.cast(fitting, dtype), most)


def reinterpreted(x: Value, dtype: DType) -> Value:
    """The bits of x as another dtype. The narrower one has a last axis of pieces, least significant first."""
    if x.dtype.itemsize == dtype.itemsize:
        return arith.bitcast(x, dtype)
    narrow, wide = (np.dtype(f"u{width}") for width in sorted((x.dtype.itemsize, dtype.itemsize)))
    shifts = tensor.constant(range(0, 8 * wide.itemsize, 8 * narrow.itemsize), wide)
    if dtype.itemsize == narrow.itemsize:
        pieces = nn.unsqueeze(arith.bitcast(x, wide), axes=[-1]) >> shifts
        return arith.bitcast(arith.cast(pieces, narrow), dtype)
    x = tensor.conform(x, (*x.shape[:-1], shifts.size), "the last axis has size {}, but must have {}")
    pieces = arith.cast(arith.bitcast(x, narrow), wide) << shifts
    return arith.bitcast(nn.reduce(pieces, combine="add", axes=[-1]), dtype)

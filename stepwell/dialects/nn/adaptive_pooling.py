"""Pooling to a given size, and max pooling that says where each maximum was.

Indices are int64, and count in row-major order through the spatial axes of one channel.
"""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import arith, flow, tensor
from stepwell.dialects.define import check, composite, replaced
from stepwell.dialects.nn.creation import positions
from stepwell.dialects.nn.elementwise import is_nan, widened
from stepwell.dialects.nn.movement import move_axis
from stepwell.dialects.nn.pooling import pool
from stepwell.dialects.nn.reduction import mean, reduce
from stepwell.dialects.nn.windows import Padding, explicit_padding, per_axis, sliding_windows, spans
from stepwell.dialects.shapes import as_size
from stepwell.dialects.tensor_numpy import identity
from stepwell.ir import Dim, Value, dims

__all__ = ["adaptive_max_pool_with_indices", "adaptive_pool", "max_pool_with_indices"]


@composite
def adaptive_pool(x: Value, *, combine: str, size: Sequence[Dim], channels_last: bool = False) -> Value:
    """The mean or max of bins that cover each spatial axis.

    Bin i of n, on an axis of length m, runs from floor(i * m / n) to ceil((i + 1) * m / n).
    """
    check(combine in ("mean", "max"), f"there is no {combine} pooling")
    axes, result = _spatial_axes(x, size, channels_last), widened(x)
    if whole := [axis for axis, count in zip(axes, size, strict=True) if count == 1]:
        if combine == "mean":
            result = mean(result, axes=whole, keep_dims=True)
        else:
            result = reduce(result, combine="max", axes=whole, keep_dims=True)
    for axis, count in zip(axes, size, strict=True):
        length = result.shape[axis]
        if count == length:
            continue
        bins = _bins(result, axis, count)
        if combine == "max":
            result = reduce(bins, combine="max", axes=[axis + 1])
        elif dims.mod(length, count) == 0:
            result = mean(bins, axes=[axis + 1])
        else:
            i = positions([count] + [1] * (x.rank - axis), 0)
            lengths = ((i + 1) * length + (count - 1)) / count - i * length / count
            inside = arith.where(positions(bins.shape, axis + 1) < lengths, bins, 0)
            sums = reduce(inside, combine="add", axes=[axis + 1])
            result = sums / arith.cast(tensor.reshape(lengths, shape=lengths.shape[:-1]), sums.dtype)
    return arith.cast(result, x.dtype)


@composite
def adaptive_max_pool_with_indices(x: Value, *, size: Sequence[Dim]) -> tuple[Value, Value]:
    """`adaptive_pool` by max, with the index of the first largest element of each bin."""
    indices = tensor.broadcast_to(_pixel_indices(x.shape[2:]), x.shape)
    for axis, count in zip(_spatial_axes(x, size, False), size, strict=True):
        x, indices = _first_largest(_bins(x, axis, count), _bins(indices, axis, count), [axis + 1])
    return x, indices


@composite
def max_pool_with_indices(
    x: Value,
    *,
    kernel: Sequence[Dim],
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    padding: Padding = "valid",
    ceil_mode: bool = False,
) -> tuple[Value, Value]:
    """`pool` by max of [n, c, *space], with the index of the first largest element of each window."""
    largest = pool(
        x,
        combine="max",
        kernel=kernel,
        strides=strides,
        dilations=dilations,
        padding=padding,
        ceil_mode=ceil_mode,
    )
    rank, sizes = len(kernel), x.shape[2:]
    strides, dilations = per_axis(strides, rank, "strides"), per_axis(dilations, rank, "dilations")
    extents = spans(kernel, dilations)
    amounts = explicit_padding(padding, sizes, extents, strides)
    reach = []
    for axis, (before, _) in enumerate(amounts):
        covered = (largest.shape[2 + axis] - 1) * strides[axis] + extents[axis]
        reach.append((before, covered - before - sizes[axis]))
    image = move_axis(x, 1, -1)
    pixels = tensor.reshape(_pixel_indices(sizes), shape=(1, *sizes, 1))
    _, indices = _first_largest(
        sliding_windows(image, kernel, strides, dilations, reach, identity("max", x.dtype)),
        sliding_windows(pixels, kernel, strides, dilations, reach, dims.MAX_SIGNED),
        range(1 + rank, 1 + 2 * rank),
    )
    return largest, tensor.conform(move_axis(indices, -1, 1), largest.shape)


def _spatial_axes(x: Value, size: Sequence[Dim], channels_last: bool) -> range:
    check(0 < len(size) == x.rank - 2, f"pooling {len(size)} axes needs an input of rank {len(size) + 2}")
    axes = range(1, x.rank - 1) if channels_last else range(2, x.rank)
    for axis, count in zip(axes, size, strict=True):
        length = x.shape[axis]
        flow.require(dims.all_of(length >= 1, count >= 1), "cannot pool {} elements into {}", length, count)
    return axes


def _bins(x: Value, axis: int, count: Dim) -> Value:
    """View an axis as [bins, elements]. A bin that is shorter than the others repeats its last element."""
    length, count = x.shape[axis], as_size(count)
    index = list[Dim](dims.indices(x.rank + 1))
    i, k = index[axis : axis + 2]
    if dims.mod(length, count) == 0:
        longest = dims.floordiv(length, count)
        index[axis : axis + 2] = [i * longest + k]
    else:
        longest = dims.ceildiv(length + count - 1, count)
        last = dims.ceildiv((i + 1) * length, count) - 1
        index[axis : axis + 2] = [dims.minimum(dims.floordiv(i * length, count) + k, last)]
    return tensor.view(x, shape=replaced(x.shape, axis, count, longest), index=index)


def _pixel_indices(sizes: Sequence[Dim]) -> Value:
    return tensor.reshape(tensor.iota(size=dims.product(sizes)), shape=sizes)


def _first_largest(values: Value, indices: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    is_best = arith.equal(values, reduce(values, combine="max", axes=axes, keep_dims=True)) | is_nan(values)
    candidates = arith.where(is_best, indices, dims.MAX_SIGNED)
    return reduce(values, combine="max", axes=axes), reduce(candidates, combine="min", axes=axes)

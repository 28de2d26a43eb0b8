"""Ops that rearrange elements without computing on them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from stepwell.dialects import flow, tensor
from stepwell.dialects.define import building_block, check, normalize_axes, normalize_axis, replaced
from stepwell.dialects.shapes import as_size
from stepwell.ir import Dim, Value, dims
from stepwell.ir.dims.polynomial import extent_of

__all__ = [
    "broadcast_to",
    "concat",
    "depth_to_space",
    "flip",
    "move_axis",
    "pad",
    "reshape",
    "slice_",
    "slice_axis",
    "space_to_depth",
    "split",
    "squeeze",
    "stack",
    "tile",
    "transpose",
    "unsqueeze",
    "unstack",
]


@building_block
def reshape(x: Value, *, shape: Sequence[Dim]) -> Value:
    """The same elements in another shape. One size may be -1, and is then whatever is left over."""
    is_open = _open_sizes(x, shape)
    flow.require(dims.total(dims.select(t, 1, 0) for t in is_open) <= 1, "a shape may hold -1 only once")
    given = [dims.select(truth, 1, size) for truth, size in zip(is_open, shape, strict=True)]
    given = [size if size in x.shape else as_size(size) for size in given]
    # Sizes that appear on both sides cancel, which keeps the quotient simple and right when they are 0.
    source, divisors = list(x.shape), []
    for size in given:
        if size in source:
            source.remove(size)
        else:
            divisors.append(size)
    if 0 in divisors:  # which size is 0 is known only at run time, so empty axes on both sides count as 1
        source, divisors = ([dims.maximum(size, 1) for size in sizes] for sizes in (source, divisors))
    left_over = dims.floordiv(dims.product(source), dims.product(divisors))

    def resolved(truth: dims.Truth, size: Dim, written: Dim) -> Dim:
        if dims.refuted(truth):
            return size
        return left_over if dims.proven(truth) else as_size(dims.select(truth, left_over, written))

    sizes = list(map(resolved, is_open, given, shape))
    message = f"{{}} elements do not fit the shape [{', '.join(['{}'] * len(shape))}]"
    flow.require(dims.equal(dims.product(sizes), x.size), message, x.size, *shape)
    return tensor.reshape(x, shape=sizes)


def _open_sizes(x: Value, shape: Sequence[Dim]) -> list[dims.Truth]:
    """Whether each size is -1.

    A size's bounds often allow that, as with a convolution's of an input that is too short. Ruling it out
    keeps the result's sizes spelled like those of x, so that equal layers have equal types.
    """
    if -1 in shape or (x.size != 0 and dims.product(shape) == x.size):
        return [size == -1 for size in shape]
    return [size not in x.shape and dims.equal(size, -1) for size in shape]


@building_block
def transpose(x: Value, *, order: Sequence[int]) -> Value:
    """Reorder the axes: axis k of the result is axis `order[k]` of x."""
    axes = [normalize_axis(axis, x.rank) for axis in order]
    check(sorted(axes) == list(range(x.rank)), f"{list(order)} is not an order of {x.rank} axes")
    return tensor.permute(x, axes)


def move_axis(x: Value, source: int, destination: int) -> Value:
    order = list(range(x.rank))
    order.insert(normalize_axis(destination, x.rank), order.pop(normalize_axis(source, x.rank)))
    return x if order == sorted(order) else transpose(x, order=order)


@building_block
def squeeze(x: Value, *, axes: Sequence[int]) -> Value:
    """Drop these axes, which must have size 1."""
    dropped = normalize_axes(axes, x.rank)
    for axis in dropped:
        size = x.shape[axis]
        flow.require(dims.equal(size, 1), f"axis {axis} has size {{}}, and cannot be dropped", size)
    kept = [axis for axis in range(x.rank) if axis not in dropped]
    index = [dims.index(kept.index(axis)) if axis in kept else 0 for axis in range(x.rank)]
    return tensor.view(x, shape=[x.shape[axis] for axis in kept], index=index)


@building_block
def unsqueeze(x: Value, *, axes: Sequence[int]) -> Value:
    """Add axes of size 1, at these positions of the result."""
    rank = x.rank + len(axes)
    added, sizes = normalize_axes(axes, rank), iter(x.shape)
    shape = [1 if axis in added else next(sizes) for axis in range(rank)]
    return tensor.spread(x, shape, [axis for axis in range(rank) if axis not in added])


@building_block
def broadcast_to(x: Value, *, shape: Sequence[Dim]) -> Value:
    """Repeat x to fill a shape, by NumPy's rules."""
    return tensor.broadcast_to(x, [as_size(size) for size in shape])


@building_block
def slice_(
    x: Value,
    *,
    axes: Sequence[int],
    starts: Sequence[Dim | None],
    stops: Sequence[Dim | None],
    steps: Sequence[Dim] | None = None,
) -> Value:
    """`x[start:stop:step]` on each of `axes`, as Python slices a list."""
    steps = [1] * len(axes) if steps is None else steps
    are_paired = len(axes) == len(starts) == len(stops) == len(steps)
    check(are_paired, "axes, starts, stops and steps differ in length")
    normalize_axes(axes, x.rank)
    shape, index = list(x.shape), list[Dim](dims.indices(x.rank))
    for axis, start, stop, step in zip(axes, starts, stops, steps, strict=True):
        step = dims.clamp(step, -dims.MAX_SIZE, dims.MAX_SIZE)
        flow.require(dims.absolute(step) >= 1, "a slice's step is zero")
        size, is_backwards = x.shape[axis], dims.select(step < 0, 1, 0)
        first = _slice_bound(start, size, is_backwards, default=is_backwards * (size - 1))
        end = _slice_bound(stop, size, is_backwards, default=size - is_backwards * (size + 1))
        length = dims.ceildiv((end - first) * (1 - 2 * is_backwards), dims.absolute(step))
        shape[axis], index[axis] = as_size(dims.maximum(length, 0)), first + index[axis] * step
    return tensor.view(x, shape=shape, index=index)


def _slice_bound(bound: Dim | None, size: Dim, is_backwards: Dim, default: Dim) -> Dim:
    low, high = -is_backwards, size - is_backwards
    if bound is None:
        return default
    if isinstance(bound, int) and abs(bound) >= dims.MAX_SIZE:
        return high if bound > 0 else low
    return dims.clamp(dims.select(bound < 0, bound + size, bound), low, high)


def slice_axis(x: Value, axis: int, start: Dim, size: Dim, step: Dim = 1) -> Value:
    """`size` elements along one axis. The caller makes sure that they lie inside x."""
    axis = normalize_axis(axis, x.rank)
    index = replaced(dims.indices(x.rank), axis, start + dims.index(axis) * step)
    return tensor.view(x, shape=replaced(x.shape, axis, size), index=index)


@building_block
def flip(x: Value, *, axes: Sequence[int]) -> Value:
    """Reverse the order along these axes."""
    flipped = normalize_axes(axes, x.rank)
    index = [x.shape[axis] - 1 - i if axis in flipped else i for axis, i in enumerate(dims.indices(x.rank))]
    return tensor.view(x, shape=x.shape, index=index)


@building_block
def tile(x: Value, *, repeats: Sequence[Dim]) -> Value:
    """Repeat all of x along each axis. The shorter of its shape and `repeats` gets leading 1s."""
    rank = max(x.rank, len(repeats))
    counts = [1] * (rank - len(repeats)) + [as_size(count, "a repeat count") for count in repeats]
    sizes = [1] * (rank - x.rank) + list(x.shape)
    shape = [size for pair in zip(counts, sizes, strict=True) for size in pair]
    copies = tensor.spread(x, shape, range(2 * (rank - x.rank) + 1, 2 * rank, 2))
    return tensor.reshape(copies, shape=[count * size for count, size in zip(counts, sizes, strict=True)])


@building_block
def concat(*parts: Value, axis: int) -> Value:
    """Join tensors along an axis that they have."""
    check(parts, "there is nothing to join")
    check(len({(part.dtype, part.rank) for part in parts}) == 1, "the parts differ in dtype or rank")
    axis = normalize_axis(axis, parts[0].rank)
    shape = _plainest_shape(parts)
    message = f"the parts have sizes {{}} and {{}} on an axis other than {axis}"
    matched = [tensor.conform(part, replaced(shape, axis, part.shape[axis]), message) for part in parts]
    return tensor.concat(*matched, axis=axis)


def _plainest_shape(parts: Sequence[Value]) -> list[Dim]:
    columns = zip(*(part.shape for part in parts), strict=True)
    return [min(sizes, key=extent_of) for sizes in columns]


@building_block
def stack(*parts: Value, axis: int) -> Value:
    """Join tensors of one shape along a new axis."""
    return concat(*(unsqueeze(part, axes=[axis]) for part in parts), axis=axis)


@building_block
def split(x: Value, *, axis: int, sizes: Sequence[Dim]) -> tuple[Value, ...]:
    """Cut x along an axis into parts of these sizes."""
    length, sizes = x.shape[normalize_axis(axis, x.rank)], [as_size(size) for size in sizes]
    total = dims.total(sizes)
    message = "parts that add up to {} cannot split an axis of {}"
    flow.require(dims.equal(total, length), message, total, length)
    starts = itertools.accumulate(sizes, initial=0)
    return tuple(slice_axis(x, axis, start, size) for start, size in zip(starts, sizes, strict=False))


@building_block
def unstack(x: Value, *, axis: int, count: int) -> tuple[Value, ...]:
    """The `count` slices of x along an axis, without that axis."""
    return tuple(squeeze(part, axes=[axis]) for part in split(x, axis=axis, sizes=[1] * count))


@building_block
def pad(
    x: Value, *, low: Sequence[Dim], high: Sequence[Dim], mode: str = "constant", fill: float = 0
) -> Value:
    """Extend each axis before and after; a negative amount crops.

    The mode is constant, edge, wrap, reflect (which does not repeat the edge) or symmetric (which does).
    """
    check(len(low) == len(high) == x.rank, f"padding needs {x.rank} amounts on each side")
    check(mode in ("constant", "edge", "wrap", "reflect", "symmetric"), f"there is no padding mode {mode!r}")
    for axis, (before, after) in enumerate(zip(low, high, strict=True)):
        if not dims.proven(dims.all_of(before >= 0, after >= 0)):
            kept = as_size(x.shape[axis] + dims.minimum(before, 0) + dims.minimum(after, 0), "a cropped size")
            x = slice_axis(x, axis, dims.maximum(-before, 0), kept)
    low, high = ([as_size(dims.maximum(amount, 0), "padding") for amount in side] for side in (low, high))
    if all(amount == 0 for amount in (*low, *high)):
        return x
    if mode == "constant":
        return tensor.pad(x, low=low, high=high, fill=fill)
    index: list[Dim] = []
    for i, size, before, after in zip(dims.indices(x.rank), x.shape, low, high, strict=True):
        flow.require(dims.any_of(size >= 1, before + after <= 0), f"an empty axis has no {mode} to pad with")
        index.append(i if before + after == 0 else _padded_position(i - before, size, mode, before + after))
    return tensor.view(x, shape=[a + n + b for a, n, b in zip(low, x.shape, high, strict=True)], index=index)


def _padded_position(position: Dim, size: Dim, mode: str, padding: Dim) -> Dim:
    if mode == "edge":
        return dims.clamp(position, 0, size - 1)
    if mode == "wrap":
        return dims.mod(position, size)
    if dims.proven(padding < size):  # then no position is mirrored twice
        is_symmetric = mode == "symmetric"
        mirrored = dims.maximum(position, -position - is_symmetric)
        return dims.minimum(mirrored, 2 * size - 2 + is_symmetric - mirrored)
    period = dims.maximum(2 * size - 2, 1) if mode == "reflect" else 2 * size
    phase = dims.mod(position, period)
    return dims.minimum(phase, period - phase - (mode == "symmetric"))


@building_block
def depth_to_space(
    x: Value, *, block: int, channels_last: bool = False, channel_major: bool = False
) -> Value:
    """Spread the channels of an image over `block` x `block` pixels.

    Channels are ordered (row, column, channel), or (channel, row, column) if `channel_major`.
    """
    check(x.rank == 4 and block > 0, "this needs images of rank 4 and a positive block size")
    image = x if channels_last else move_axis(x, 1, -1)
    n, h, w, c = image.shape
    message = f"{{}} channels do not divide into blocks of {block}x{block}"
    flow.require(dims.equal(c % block**2, 0), message, c)
    c //= block**2
    channels = (c, block, block) if channel_major else (block, block, c)
    parts = tensor.reshape(image, shape=(n, h, w, *channels))
    pixels = tensor.permute(parts, (0, 1, 4, 2, 5, 3) if channel_major else (0, 1, 3, 2, 4, 5))
    result = tensor.reshape(pixels, shape=(n, h * block, w * block, c))
    return result if channels_last else move_axis(result, -1, 1)


@building_block
def space_to_depth(
    x: Value, *, block: int, channels_last: bool = False, channel_major: bool = False
) -> Value:
    """The inverse of `depth_to_space`."""
    check(x.rank == 4 and block > 0, "this needs images of rank 4 and a positive block size")
    image = x if channels_last else move_axis(x, 1, -1)
    n, h, w, c = image.shape
    message = f"{{}}x{{}} pixels do not divide into blocks of {block}"
    flow.require(dims.equal(h % block + w % block, 0), message, h, w)
    parts = tensor.reshape(image, shape=(n, h // block, block, w // block, block, c))
    pixels = tensor.permute(parts, (0, 1, 3, 5, 2, 4) if channel_major else (0, 1, 3, 2, 4, 5))
    result = tensor.reshape(pixels, shape=(n, h // block, w // block, c * block**2))
    return result if channels_last else move_axis(result, -1, 1)

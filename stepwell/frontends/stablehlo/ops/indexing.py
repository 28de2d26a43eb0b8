"""Gathers and scatters. A window that is read is moved to lie inside; one that is written is dropped."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from stepwell.dialects import arith, flow, nn, tensor
from stepwell.dialects.shapes import as_size, dim_of, static_dims
from stepwell.frontends.stablehlo.node import Node, converts
from stepwell.frontends.stablehlo.ops.regions import combiner_of
from stepwell.frontends.stablehlo.program import Block
from stepwell.ir import Dim, Value, dims
from stepwell.ir.types import I64, U64


def _as_index(start: Value) -> Value:
    return arith.cast(arith.minimum(start, dims.MAX_SIZE) if start.dtype == U64 else start, I64)


def _last_start(x: Value, axis: int, size: Dim) -> Dim:
    flow.require(size <= x.shape[axis], "a window of {} does not fit an axis of {}", size, x.shape[axis])
    return x.shape[axis] - size


def _start_inside(x: Value, axis: int, size: Dim, start: Value | None) -> Dim:
    last = _last_start(x, axis, size)
    return 0 if start is None or last == 0 else dims.clamp(dim_of(_as_index(start)), 0, last)


@converts("stablehlo.dynamic_slice")
def dynamic_slice(node: Node) -> Value:
    x, *starts = node.operands
    sizes = node["slice_sizes"]
    index = [_start_inside(x, k, sizes[k], start) + dims.index(k) for k, start in enumerate(starts)]
    return tensor.view(x, shape=sizes, index=index)


@converts("stablehlo.dynamic_update_slice")
def dynamic_update_slice(node: Node) -> Value:
    x, update, *starts = node.operands
    moved = [axis for axis in range(x.rank) if update.shape[axis] != x.shape[axis]]
    if not moved:
        return update
    indices = []
    for axis in moved:
        start = nn.clip(_as_index(starts[axis]), *_limits(x, axis, update.shape[axis]))
        indices.append(_with_offsets(start, update.shape, axis))
    return tensor.scatter(x, update, *indices, axes=[None if k in moved else k for k in range(x.rank)])


def _limits(x: Value, axis: int, size: Dim) -> list[Value]:
    return [arith.scalar(0, I64), arith.scalar(_last_start(x, axis, size), I64)]


def _with_offsets(start: Value, shape: Sequence[Dim], along: int | None) -> Value:
    """Each element's position in its window, which lies `along` an axis or else has one element."""
    start = tensor.broadcast_to(start, shape)
    return start if along is None or shape[along] == 1 else start + nn.positions(shape, along)


@dataclass(frozen=True)
class _Windows:
    """How the axes of an operand relate to those of the windows that are read from it or written to it."""

    batch_shape: Sequence[Dim]
    batch_axes: Sequence[int]
    """Where the windows' tensor has the axes that count them."""
    starts: Mapping[int, Value]
    """For each axis of the operand that is indexed, where each window starts."""
    spanned: Mapping[int, int]
    """The axes of the operand that a window extends along, each with its axis in the windows' tensor."""
    paired: Mapping[int, int]
    """Likewise, the axes of the operand that advance with an axis of the batch."""

    def indexing(
        self, x: Value, shape: Sequence[Dim], starts: Mapping[int, Value]
    ) -> tuple[list[Value], list[int | None]]:
        """The indices and axes for `tensor.gather` or `tensor.scatter`. They take at least one index."""
        following = {**self.spanned, **self.paired}
        axes = [None if axis in starts else following.get(axis) for axis in range(x.rank)]
        axes = axes if None in axes else [None, *axes[1:]]
        indices = []
        for axis in (k for k, followed in enumerate(axes) if followed is None):
            start = starts.get(axis, arith.scalar(0, I64))
            start = tensor.spread(start, shape, self.batch_axes) if start.rank else start
            indices.append(_with_offsets(start, shape, following.get(axis)))
        return indices, axes


def _windows(x: Value, indices: Value, numbers: Mapping[str, Sequence[int]], vector_axis: int) -> _Windows:
    """`numbers` has the names of a gather's dimension numbers."""
    if vector_axis == indices.rank:
        columns: Sequence[Value] = [indices]
    else:
        (count,) = static_dims([indices.shape[vector_axis]], "the length of an index")
        columns = nn.unstack(indices, axis=vector_axis, count=count) if count else []
    batch_shape = [size for axis, size in enumerate(indices.shape) if axis != vector_axis]
    window_axes, own_batch = numbers["offset_dims"], numbers["operand_batching_dims"]
    batch_axes = [axis for axis in range(len(batch_shape) + len(window_axes)) if axis not in window_axes]
    spanned = [axis for axis in range(x.rank) if axis not in (*numbers["collapsed_slice_dims"], *own_batch)]
    paired = [batch_axes[axis - (axis > vector_axis)] for axis in numbers["start_indices_batching_dims"]]
    for axis, other in zip(own_batch, numbers["start_indices_batching_dims"], strict=True):
        sizes = x.shape[axis], indices.shape[other]
        flow.require(dims.equal(*sizes), "a batch has {} operands and {} indices", *sizes)
    return _Windows(
        batch_shape,
        batch_axes,
        starts=dict(zip(numbers["start_index_map"], map(_as_index, columns), strict=True)),
        spanned=dict(zip(spanned, window_axes, strict=True)),
        paired=dict(zip(own_batch, paired, strict=True)),
    )


@converts("stablehlo.gather", "stablehlo.dynamic_gather")
def gather(node: Node) -> Value:
    x, numbers = node.x, node["dimension_numbers"]
    windows = _windows(x, node.operands[1], numbers, numbers["index_vector_dim"])
    sizes = list(map(as_size, node.dims(2))) if len(node.items) > 2 else node["slice_sizes"]
    by_axis = dict(zip(windows.batch_axes, windows.batch_shape, strict=True))
    by_axis |= {along: sizes[axis] for axis, along in windows.spanned.items()}
    shape = [by_axis[axis] for axis in range(len(by_axis))]
    if not windows.batch_shape:  # one window is a view, which is how JAX writes a slice of symbolic size
        index = [_start_inside(x, axis, sizes[axis], windows.starts.get(axis)) for axis in range(x.rank)]
        for axis, along in windows.spanned.items():
            index[axis] += dims.index(along)
        return tensor.view(x, shape=shape, index=index)
    if x.rank == 0:
        return tensor.broadcast_to(x, shape)
    starts = dict(windows.starts)
    for axis in windows.spanned:
        limits = _limits(x, axis, sizes[axis])
        if axis in starts:
            starts[axis] = nn.clip(starts[axis], *limits)
    indices, axes = windows.indexing(x, shape, starts)
    return tensor.gather(x, *indices, axes=axes)


_AS_IN_GATHER = {
    "offset_dims": "update_window_dims",
    "collapsed_slice_dims": "inserted_window_dims",
    "operand_batching_dims": "input_batching_dims",
    "start_indices_batching_dims": "scatter_indices_batching_dims",
    "start_index_map": "scattered_dims_to_operand_dims",
}


@converts("stablehlo.scatter")
def scatter(node: Node) -> Sequence[Value]:
    count, numbers = len(node.items) // 2, node["scatter_dimension_numbers"]
    targets, updates = node.operands[:count], node.operands[count + 1 :]
    (body,) = node.op.regions
    renamed = {name: numbers[own] for name, own in _AS_IN_GATHER.items()}
    windows = _windows(node.x, node.operands[count], renamed, numbers["index_vector_dim"])
    shape = list(updates[0].shape)
    for axis, size in zip(windows.batch_axes, windows.batch_shape, strict=True):
        shape[axis] = size
    updates = [tensor.conform(update, shape, "there are {} updates for {} indices") for update in updates]
    starts = dict(windows.starts)
    for axis, along in windows.spanned.items():
        first, last = _limits(node.x, axis, shape[along])
        if axis in starts:
            is_inside = (starts[axis] >= first) & (starts[axis] <= last)
            starts[axis] = arith.where(is_inside, starts[axis], node.x.shape[axis])
    if node.x.rank == 0:  # there is no axis to index, so it is given one
        vectors = [nn.reshape(x, shape=[1]) for x in targets]
        results = scattered(
            node, body, vectors, updates, [_with_offsets(arith.scalar(0, I64), shape, None)], [None]
        )
        return [nn.reshape(x, shape=[]) for x in results]
    indices, axes = windows.indexing(node.x, shape, starts)
    return scattered(node, body, targets, updates, indices, axes)


def scattered(
    node: Node,
    body: Block,
    targets: Sequence[Value],
    updates: Sequence[Value],
    indices: Sequence[Value],
    axes: Sequence[int | None],
) -> Sequence[Value]:
    """`tensor.scatter`, with a region to combine what is there with each update."""
    dtypes = [slot.dtype for slot in body.results]
    targets, updates = (list(map(arith.cast, values, dtypes)) for values in (targets, updates))
    combine = "replace" if list(body.results) == list(body.arguments[len(targets) :]) else combiner_of(body)
    if combine is not None:
        pairs = zip(targets, updates, strict=True)
        return [tensor.scatter(x, update, *indices, axes=axes, combine=combine) for x, update in pairs]

    def updated(
        values: Sequence[Value], new: Sequence[Value], at: Sequence[Value], axes: Sequence[int | None]
    ) -> list[Value]:
        results = node.on_elements(body)(*(tensor.gather(x, *at, axes=axes) for x in values), *new)
        results = [tensor.broadcast_to(result, at[0].shape) for result in results]
        return [tensor.scatter(x, result, *at, axes=axes) for x, result in zip(values, results, strict=True)]

    if node.get("unique_indices"):
        return updated(targets, updates, indices, axes)
    # Updates may meet, so they are made one at a time.
    shape, given = updates[0].shape, iter(indices)
    places = [next(given) if axis is None else nn.positions(shape, axis) for axis in axes]
    total = dims.product(shape)
    columns = [[nn.reshape(x, shape=[total]) for x in group] for group in (updates, places)]

    def update_one(step: Value, *values: Value) -> list[Value]:
        new, at = ([nn.row_of(x, tensor.to_dim(step)) for x in group] for group in columns)
        return [step + 1 < total, step + 1, *updated(values, new, at, [None] * len(at))]

    first = arith.scalar(0, I64)
    return flow.while_(first < total, [first, *targets], update_one)[1:]

"""Reading and writing at positions that are data.

An index outside its axis is an error. With `wrap`, a negative index counts from the end, as in NumPy.
"""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import arith, flow, tensor
from stepwell.dialects.define import check, composite, normalize_axis, replaced
from stepwell.dialects.nn.creation import positions, shape_of
from stepwell.dialects.nn.movement import pad, unstack
from stepwell.errors import ModelError
from stepwell.ir import Dim, Value, dims
from stepwell.ir.dims.bounds import lower_bound
from stepwell.ir.types import BOOL, I64, is_integer

__all__ = [
    "checked_indices",
    "gather_nd",
    "nonzero",
    "put_along_axis",
    "row_of",
    "scatter_nd",
    "take",
    "take_along_axis",
    "with_row",
    "write_rows",
]


def checked_indices(indices: Value, size: Dim, *, wrap: bool, what: str = "index") -> Value:
    """Indices as int64 from 0 to `size - 1`, after a check that they are valid."""
    check(is_integer(indices.dtype), f"indices must be integers, not {indices.dtype}")
    indices = arith.cast(indices, I64)
    least = tensor.to_dim(tensor.reduce(indices, axes=range(indices.rank), combine="min"), signed=True)
    most = tensor.to_dim(tensor.reduce(indices, axes=range(indices.rank), combine="max"), signed=True)
    message = f"{what} {{}} is out of range for an axis of size {{}}"
    flow.require(most < size, message, most, size)
    flow.require(least >= (-size if wrap else 0), message, least, size)
    return arith.where(indices < 0, indices + size, indices) if wrap and lower_bound(least) < 0 else indices


def _without_batch(x: Value, indices: Value, batch_dims: int) -> Value:
    check(0 <= batch_dims <= min(x.rank, indices.rank), f"there cannot be {batch_dims} batch axes")
    shape = (*x.shape[:batch_dims], *indices.shape[batch_dims:])
    return tensor.conform(indices, shape, "a batch axis has size {} in the indices and {} in the data")


@composite
def take(x: Value, indices: Value, *, axis: int = 0, batch_dims: int = 0, wrap: bool = True) -> Value:
    """Replace an axis of x with the slices at `indices`, whose first `batch_dims` axes follow those of x."""
    axis = normalize_axis(axis, x.rank)
    check(batch_dims <= axis, f"axis {axis} is one of the {batch_dims} batch axes")
    indices = checked_indices(_without_batch(x, indices, batch_dims), x.shape[axis], wrap=wrap)
    if indices.rank == 0 and indices.known is not None:
        index = list[Dim](dims.indices(x.rank - 1))
        index.insert(axis, tensor.to_dim(indices))
        return tensor.view(x, shape=replaced(x.shape, axis), index=index)
    shape, end = replaced(x.shape, axis, *indices.shape[batch_dims:]), axis + indices.rank - batch_dims
    everywhere = tensor.spread(indices, shape, [*range(batch_dims), *range(axis, end)])
    return tensor.gather(x, everywhere, axes=[*range(axis), None, *range(end, len(shape))])


def _along_axis(x: Value, indices: Value, axis: int, wrap: bool) -> tuple[Value, list[int | None]]:
    axis = normalize_axis(axis, x.rank)
    check(indices.rank == x.rank, "the indices must have the rank of the data")
    for other, (count, size) in enumerate(zip(indices.shape, x.shape, strict=True)):
        if other != axis:
            message = f"axis {other} has size {{}} in the indices but {{}} in the data"
            flow.require(count <= size, message, count, size)
    axes = [None if k == axis else k for k in range(x.rank)]
    return checked_indices(indices, x.shape[axis], wrap=wrap), axes


@composite
def take_along_axis(x: Value, indices: Value, *, axis: int, wrap: bool = True) -> Value:
    """For each index, the element of x at the same position but for `axis`, where it is at that index."""
    indices, axes = _along_axis(x, indices, axis, wrap)
    return tensor.gather(x, indices, axes=axes)


@composite
def put_along_axis(
    x: Value, indices: Value, updates: Value, *, axis: int, combine: str = "replace", wrap: bool = True
) -> Value:
    """x with updates written, or combined by add, mul, max or min, where `take_along_axis` would read."""
    indices, axes = _along_axis(x, indices, axis, wrap)
    return tensor.scatter(x, tensor.broadcast_to(updates, indices.shape), indices, axes=axes, combine=combine)


@composite
def write_rows(past: Value, new: Value, starts: Value, *, axis: int, length: Dim) -> Value:
    """`length` rows along an axis: each sample's past up to its start, then its new rows, then zeros."""
    axis = normalize_axis(axis, past.rank)
    missing = replaced([0] * past.rank, axis, length - past.shape[axis])
    longer = tensor.conform(pad(past, low=[0] * past.rank, high=missing), replaced(new.shape, axis, length))
    places = places_of_rows(new, starts, axis=axis, length=length)
    axes = [None if k == axis else k for k in range(new.rank)]
    return tensor.scatter(rows_before(longer, starts, axis=axis), new, places, axes=axes)


def rows_before(x: Value, stops: Value, *, axis: int) -> Value:
    """x, with zeros along an axis from each sample's stop on."""
    return arith.where(positions(x.shape, axis) < tensor.spread(stops, x.shape, [0]), x, 0)


def places_of_rows(rows: Value, starts: Value, *, axis: int, length: Dim) -> Value:
    """For each element, its position along an axis that counts on from its sample's start."""
    check(axis > 0 and starts.dtype == I64 and starts.rank == 1, "each sample needs one int64 start")
    shape = (rows.shape[0], rows.shape[axis])
    places = positions(shape, 1) + tensor.spread(tensor.conform(starts, shape[:1]), shape, [0])
    return tensor.spread(checked_indices(places, length, wrap=False), rows.shape, [0, axis])


def _coordinates(
    x: Value, indices: Value, batch_dims: int, wrap: bool
) -> tuple[Sequence[Value], list[int | None]]:
    depth = indices.shape[-1] if indices.rank > batch_dims else None
    deepest = x.rank - batch_dims
    if not isinstance(depth, int) or not 1 <= depth <= deepest:
        raise ModelError(f"the last axis of the indices must have a fixed size from 1 to {deepest}")
    columns = unstack(_without_batch(x, indices, batch_dims), axis=-1, count=depth)
    outer, shape = indices.rank - 1, (*columns[0].shape, *x.shape[batch_dims + depth :])
    checked = [checked_indices(column, x.shape[k], wrap=wrap) for k, column in enumerate(columns, batch_dims)]
    axes = [*range(batch_dims), *[None] * depth, *range(outer, len(shape))]
    return [tensor.spread(column, shape, range(outer)) for column in checked], axes


@composite
def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0, wrap: bool = True) -> Value:
    """The slices of x whose leading coordinates lie along the last axis of `indices`."""
    coordinates, axes = _coordinates(x, indices, batch_dims, wrap)
    return tensor.gather(x, *coordinates, axes=axes)


@composite
def scatter_nd(
    x: Value, indices: Value, updates: Value, *, combine: str = "replace", wrap: bool = True
) -> Value:
    """x with updates written, or combined by add, mul, max or min, where `gather_nd` would read."""
    coordinates, axes = _coordinates(x, indices, 0, wrap)
    updates = tensor.conform(updates, coordinates[0].shape, "the updates have size {} where {} is needed")
    return tensor.scatter(x, updates, *coordinates, axes=axes, combine=combine)


@composite
def nonzero(x: Value) -> Value:
    """The int64 coordinates of the elements that are not zero, one row for each, in row-major order."""
    is_set = tensor.reshape(arith.cast(x, BOOL), shape=[x.size])
    ones = arith.cast(is_set, I64)
    count = tensor.to_dim(tensor.reduce(ones, axes=[0], combine="add"))
    rows = arith.where(is_set, tensor.scan(ones, axis=0, combine="add") - 1, -1)
    empty = tensor.broadcast_to(arith.scalar(0, I64), [count])
    found = tensor.scatter(empty, tensor.iota(size=x.size), rows, axes=[None])
    offsets = tensor.spread(found, [count, x.rank], [0])
    strides = tensor.from_dims(values=dims.row_major_strides(x.shape), shape=[x.rank])
    return offsets if x.rank <= 1 else arith.rem(offsets / strides, shape_of(x))


def row_of(x: Value, position: Dim) -> Value:
    """`x[position]`. The caller makes sure that it lies inside x."""
    return tensor.view(x, shape=x.shape[1:], index=[position, *dims.indices(x.rank - 1)])


def with_row(x: Value, position: Value, row: Value) -> Value:
    """x with `x[position]` replaced. In a loop that carries x, this writes in place."""
    return tensor.scatter(x, row, tensor.broadcast_to(position, row.shape), axes=[None, *range(row.rank)])

"""The ops whose results share memory with their input, so that a write to either shows in both."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import flow, nn, shapes, tensor
from stepwell.dialects.define import check, normalize_axis, replaced
from stepwell.errors import UnsupportedError
from stepwell.frontends import idioms
from stepwell.frontends.torch.node import Node, at_least_vector, axes_of, axis_of, declared, views
from stepwell.frontends.torch.program import Call
from stepwell.ir import Dim, DType, Value, dims


def _needs_no_copy(call: Call) -> bool:
    """A reshape that copies makes a contiguous tensor of one that is not."""
    return declared(call.variables[0]).is_contiguous == declared(call.results[0]).is_contiguous


def _changes_nothing(call: Call) -> bool:
    old, new = declared(call.variables[0]), declared(call.results[0])
    return (old.dtype, old.layout) == (new.dtype, new.layout) and not call.named.get("copy")


@views("alias", "detach", "lift_fresh", "resolve_conj", "resolve_neg", "positive", is_reshape=True)
@views("conj", "_conj", "real", is_reshape=True)
@views("contiguous", is_reshape=True, only_if=_changes_nothing)
def alias(x: Value) -> Value:
    return x


@views("to", "type_as", is_reshape=True, only_if=_changes_nothing)
def to(x: Value, dtype: DType | None = None, other: Value | None = None, copy: bool = False) -> Value:
    """The cast is that which every result gets."""
    return x


@views("view", "_unsafe_view", is_reshape=True)
def view(x: Value, size: Sequence[Dim] | None = None, dtype: DType | None = None) -> Value:
    if dtype is None:
        return nn.reshape(x, shape=size or ())
    ratio = dtype.itemsize // x.dtype.itemsize
    if ratio > 1:
        return idioms.reinterpreted(nn.reshape(x, shape=[*x.shape[:-1], x.shape[-1] // ratio, ratio]), dtype)
    pieces = idioms.reinterpreted(x, dtype)
    return pieces if ratio else nn.reshape(pieces, shape=[*x.shape[:-1], x.shape[-1] * pieces.shape[-1]])


@views("reshape", is_reshape=True, only_if=_needs_no_copy)
def reshape(x: Value, shape: Sequence[Dim]) -> Value:
    return nn.reshape(x, shape=shape)


@views("view_as", "reshape_as", is_reshape=True, only_if=_needs_no_copy)
def reshape_as(x: Value, other: Value) -> Value:
    return nn.reshape(x, shape=other.shape)


@views("flatten", is_reshape=True, only_if=_needs_no_copy)
@views("ravel", is_reshape=True, only_if=lambda call: declared(call.variables[0]).is_contiguous)
def flatten(x: Value, start_dim: int = 0, end_dim: int = -1) -> Value:
    start, end = axis_of(x, start_dim), axis_of(x, end_dim) + 1
    return nn.reshape(x, shape=[*x.shape[:start], dims.product(x.shape[start:end]), *x.shape[end:]])


@views("unflatten", is_reshape=True)
def unflatten(x: Value, dim: int, sizes: Sequence[Dim]) -> Value:
    return nn.reshape(x, shape=replaced(x.shape, axis_of(x, dim), *sizes))


@views("squeeze", is_reshape=True)
def squeeze(node: Node, x: Value, dim: int | Sequence[int] | None = None) -> Value:
    """Tracing has settled which axes have size 1."""
    traced = declared(node.call.variables[0]).shape
    axes = [axis for axis in axes_of(x, dim) if traced[axis] == 1 and dim != ()]
    return nn.squeeze(x, axes=axes)


@views("unsqueeze", is_reshape=True)
def unsqueeze(x: Value, dim: int) -> Value:
    return nn.unsqueeze(x, axes=[dim])


@views("permute")
def permute(x: Value, dims: Sequence[int]) -> Value:
    return nn.transpose(x, order=dims)


@views("transpose", "swapdims")
def transpose(x: Value, dim0: int, dim1: int) -> Value:
    swapped = {axis_of(x, dim0): axis_of(x, dim1), axis_of(x, dim1): axis_of(x, dim0)}
    return nn.transpose(x, order=[swapped.get(axis, axis) for axis in range(x.rank)])


views("swapaxes")(lambda x, axis0, axis1: transpose(x, axis0, axis1))
views("t", "numpy_T", "matrix_H")(lambda x: nn.transpose(x, order=range(x.rank)[::-1]))
views("mT", "mH", "adjoint")(lambda x: transpose(x, -2, -1) if x.rank else x)


@views("movedim", "moveaxis")
def movedim(x: Value, source: int | Sequence[int], destination: int | Sequence[int]) -> Value:
    sources, places = (
        [axis_of(x, k) for k in ([v] if isinstance(v, int) else v)] for v in (source, destination)
    )
    moved = dict(zip(places, sources, strict=True))
    others = (axis for axis in range(x.rank) if axis not in sources)
    return nn.transpose(x, order=[moved[k] if k in moved else next(others) for k in range(x.rank)])


@views("expand", "broadcast_to")
def expand(x: Value, size: Sequence[Dim]) -> Value:
    own = [*size[: len(size) - x.rank], *x.shape]
    return nn.broadcast_to(x, shape=[old if new == -1 else new for old, new in zip(own, size, strict=True)])


views("expand_as")(lambda x, other: nn.broadcast_to(x, shape=other.shape))


def position(index: Dim, size: Dim) -> Dim:
    is_inside = dims.all_of(index >= -size, index < size)
    flow.require(is_inside, "index {} is out of range for an axis of size {}", index, size)
    return dims.select(index < 0, index + size, index)


@views("select")
def select(x: Value, dim: int, index: Dim) -> Value:
    return nn.squeeze(nn.slice_axis(x, dim, position(index, x.shape[dim]), 1), axes=[dim])


@views("slice")
def slice_(x: Value, dim: int = 0, start: Dim | None = None, end: Dim | None = None, step: Dim = 1) -> Value:
    return nn.slice_(x, axes=[dim], starts=[start], stops=[end], steps=[step])


@views("narrow")
def narrow(x: Value, dim: int, start: Dim | Value, length: Dim) -> Value:
    start = shapes.dim_of(start) if isinstance(start, Value) else start
    start = dims.select(start < 0, start + x.shape[dim], start)
    axis = axis_of(x, dim)
    return idioms.box(x, replaced([0] * x.rank, axis, start), replaced(x.shape, axis, length))


@views("split_with_sizes", "unsafe_split_with_sizes")
def split_with_sizes(x: Value, split_sizes: Sequence[Dim], dim: int = 0) -> Sequence[Value]:
    return nn.split(x, axis=dim, sizes=split_sizes)


@views("split", "unsafe_split")
def split(node: Node, x: Value, split_size: Dim | Sequence[Dim], dim: int = 0) -> Sequence[Value]:
    if isinstance(split_size, Sequence):
        return split_with_sizes(x, split_size, dim)
    whole = len(node.call.results) - 1
    rest = x.shape[dim] - whole * split_size
    is_as_traced = dims.all_of(rest <= split_size, rest >= min(whole, 1))
    flow.require(
        is_as_traced, f"an axis of {{}} does not make the {whole + 1} parts that were traced", x.shape[dim]
    )
    return split_with_sizes(x, [*[split_size] * whole, rest], dim)


@views("chunk", "unsafe_chunk")
def chunk(node: Node, x: Value, chunks: int, dim: int = 0) -> Sequence[Value]:
    if x.shape[dim] == 0:
        return [x] * chunks
    return split(node, x, dims.ceildiv(x.shape[dim], chunks), dim)


@views("unbind")
def unbind(node: Node, x: Value, dim: int = 0) -> Sequence[Value]:
    return nn.unstack(x, axis=dim, count=len(node.call.results))


@views("diagonal")
def diagonal(x: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    starts = {normalize_axis(dim1, x.rank): max(-offset, 0), normalize_axis(dim2, x.rank): max(offset, 0)}
    others = [axis for axis in range(x.rank) if axis not in starts]
    length = dims.maximum(dims.minimum(*(x.shape[axis] - start for axis, start in starts.items())), 0)
    along = dims.index(len(others))
    index = [
        along + starts[axis] if axis in starts else dims.index(others.index(axis)) for axis in range(x.rank)
    ]
    return tensor.view(x, shape=[*(x.shape[axis] for axis in others), length], index=index)


@views("unfold")
def unfold(x: Value, dimension: int, size: Dim, step: int) -> Value:
    check(step >= 1, "its step is not positive")
    if x.rank == 0:
        return slice_(at_least_vector(x), end=size)
    axis, length = axis_of(x, dimension), x.shape[dimension]
    flow.require(size <= length, "a window of {} does not fit an axis of {}", size, length)
    index = replaced(dims.indices(x.rank), axis, dims.index(axis) * step + dims.index(x.rank))
    count = shapes.as_size((length - size) // step + 1)
    return tensor.view(x, shape=[*replaced(x.shape, axis, count), shapes.as_size(size)], index=index)


@views("as_strided")
def as_strided(
    node: Node, x: Value, size: Sequence[Dim], stride: Sequence[Dim], storage_offset: Dim | None = None
) -> Value:
    """It reads the memory that x itself covers, laid out as it was while tracing."""
    traced = declared(node.call.variables[0])
    if not traced.is_dense(traced.memory_order) or (storage_offset is not None and traced.offset != 0):
        raise UnsupportedError("it reads memory through a tensor that covers only a part of it")
    memory = idioms.flattened(nn.transpose(x, order=traced.memory_order))
    first = storage_offset or 0
    last = first + dims.total((count - 1) * step for count, step in zip(size, stride, strict=True))
    is_inside = dims.all_of(first >= 0, last < memory.size, *(step >= 0 for step in stride))
    flow.require(dims.any_of(is_inside, dims.product(size) <= 0), "its strides reach outside the tensor")
    index = first + dims.total(i * step for i, step in zip(dims.indices(len(size)), stride, strict=True))
    return tensor.view(memory, shape=[shapes.as_size(count) for count in size], index=[index])

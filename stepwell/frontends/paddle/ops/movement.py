"""Ops that rearrange elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from stepwell.dialects import nn, tensor
from stepwell.dialects.define import check, normalize_axis
from stepwell.frontends import idioms
from stepwell.frontends.paddle.op import PaddleOp, converts
from stepwell.ir import Dim, Value, dims
from stepwell.ir.dims.polynomial import symbols_of

_PADDING_MODES = {
    "constant": "constant",
    "reflect": "reflect",
    "replicate": "edge",
    "edge": "edge",
    "circular": "wrap",
}

converts("transpose", "transpose2")(lambda op: nn.transpose(op.x, order=op.integers("perm", "axis")))
converts("flip", "reverse")(lambda op: nn.flip(op.x, axes=op.integers(1, "axis")))
converts("stack")(lambda op: nn.stack(*op.inputs(0, "X"), axis=op.integer("axis", default=0)))


@converts("tile")
def tile(op: PaddleOp) -> Value:
    return nn.tile(op.x, repeats=op.sizes(1, "RepeatTimes", "repeat_times_tensor", "repeat_times"))


@converts("assign", "assign_out", "assign_array", "share_data", "memcpy", "memcpy_d2h", "memcpy_h2d", "print")
def assign(op: PaddleOp) -> None:
    op.assign(op.item(0, "In", "X"))


def _or_existing(size: Dim, mark: int, existing: Dim) -> Dim:
    """`size`, unless it is the mark for keeping an axis. One computed from shapes is taken at its word."""
    is_from_shapes = not isinstance(size, int) and all(symbol.low >= 0 for symbol in symbols_of(size))
    return size if is_from_shapes else dims.select(dims.equal(size, mark), existing, size)


@converts("reshape", "reshape2", "view_shape")
def reshape(op: PaddleOp) -> Value:
    x, shape = op.x, op.sizes(1, "ShapeTensor", "Shape", "dims", "shape")
    kept = [_or_existing(size, 0, held) for size, held in zip(shape, x.shape, strict=False)]
    kept += shape[x.rank :]
    # A 0 keeps an axis, unless an empty tensor needs it to stay empty.
    return nn.reshape(x, shape=shape if x.size == 0 and 0 not in kept else kept)


@converts("flatten", "flatten2", "flatten_contiguous_range")
def flatten(op: PaddleOp) -> Value:
    x = op.x
    if op.is_legacy and op.kind != "flatten_contiguous_range":
        return idioms.as_matrix(x, op.integer("axis", default=1))
    first = normalize_axis(op.integer("start_axis", default=1), x.rank or 1)
    last = normalize_axis(op.integer("stop_axis", default=1), x.rank or 1)
    check(first <= last, f"axis {first} comes after axis {last}")
    merged = dims.product(x.shape[first : last + 1])
    return nn.reshape(x, shape=(*x.shape[:first], merged, *x.shape[last + 1 :]))


@converts("squeeze", "squeeze2")
def squeeze(op: PaddleOp) -> Value:
    x, named = op.x, op.integers(1, "axes", default=())
    if x.rank == 0:
        return x
    if not named:
        return idioms.squeezed(x, ())
    # An axis of another size stays. Paddle's exporter takes a dynamic one to have size 1.
    axes = sorted({normalize_axis(axis, x.rank) for axis in named})
    return nn.squeeze(x, axes=[axis for axis in axes if not dims.refuted(dims.equal(x.shape[axis], 1))])


@converts("unsqueeze", "unsqueeze2")
def unsqueeze(op: PaddleOp) -> Value:
    x = op.x
    for axis in op.integers(1, "AxesTensorList", "AxesTensor", "axes"):
        x = nn.unsqueeze(x, axes=[axis])
    return x


@converts("expand", "expand_v2")
def expand(op: PaddleOp) -> Value:
    x = op.x
    if op.is_first_version:
        return nn.tile(x, repeats=op.sizes("ExpandTimes", "expand_times_tensor", "expand_times"))
    shape = op.sizes(1, "Shape", "expand_shapes_tensor", "shape")
    check(len(shape) >= x.rank, f"{x.type} cannot be expanded to {len(shape)} axes")
    for axis, held in enumerate(x.shape, len(shape) - x.rank):
        shape[axis] = _or_existing(shape[axis], -1, held)
    return nn.broadcast_to(x, shape=shape)


@converts("expand_as", "expand_as_v2")
def expand_as(op: PaddleOp) -> Value:
    like = op.optional(1, "Y", "target_tensor")
    return nn.broadcast_to(op.x, shape=op.sizes("target_shape") if like is None else like.shape)


def broadcast_together(values: Sequence[Value]) -> list[Value]:
    shape = tensor.broadcast_shapes(*(value.shape for value in values))
    return [tensor.broadcast_to(value, shape) for value in values]


converts("broadcast_tensors")(lambda op: broadcast_together(op.inputs(0, "X")))


@converts("concat")
def concat(op: PaddleOp) -> Value:
    parts = op.inputs(0, "X")
    # Paddle skips an empty part, whatever its shape.
    filled = [part for part in parts if part.size != 0] or parts
    return nn.concat(*filled, axis=op.integer(1, "AxisTensor", "axis", default=0))


@converts("split", "split_with_num")
def split(op: PaddleOp) -> Sequence[Value]:
    x, is_even = op.x, op.kind == "split_with_num"
    axis = normalize_axis(op.integer(1 if is_even else 2, "AxisTensor", "axis", default=0), x.rank)
    sizes = [] if is_even else op.sizes(1, "SectionsTensorList", "sections", default=())
    sizes = sizes or [x.shape[axis] // len(op.results)] * len(op.results)
    rest = x.shape[axis] - dims.total(sizes) - 1
    return nn.split(x, axis=axis, sizes=[_or_existing(size, -1, rest) for size in sizes])


@converts("unstack", "unbind")
def unstack(op: PaddleOp) -> Sequence[Value]:
    return nn.unstack(op.x, axis=op.integer("axis", default=0), count=len(op.results))


@converts("roll")
def roll(op: PaddleOp) -> Value:
    axes = op.integers("axis", default=())
    x = op.x if axes else idioms.flattened(op.x)
    for axis, shift in zip(axes or [0], op.sizes(1, "ShiftsTensor", "shifts"), strict=True):
        size = x.shape[normalize_axis(axis, x.rank)]
        moved = dims.select(size >= 1, dims.mod(shift, dims.maximum(size, 1)), 0)
        head, tail = nn.split(x, axis=axis, sizes=[size - moved, moved])
        x = tensor.conform(nn.concat(tail, head, axis=axis), x.shape)
    return op.x if x is op.x else nn.reshape(x, shape=op.x.shape)


@converts("pad")
def pad(op: PaddleOp) -> Value:
    amounts, fill = op.sizes("paddings"), op.scalar(op.x.dtype, 1, "pad_value", default=0)
    return idioms.padded_with(op.x, amounts[0::2], amounts[1::2], fill)


@converts("pad2d", "pad3d")
def pad_spatial(op: PaddleOp) -> Value:
    amounts = op.sizes(1, "Paddings", "paddings")
    low: list[Dim] = [0] * op.x.rank
    high = low.copy()
    axes = op.spatial_axes if op.kind == "pad2d" else reversed(op.spatial_axes)
    for axis, before, after in zip(axes, amounts[0::2], amounts[1::2], strict=True):
        low[axis], high[axis] = before, after
    mode = op.choice("mode", _PADDING_MODES, "constant")
    if mode == "constant":
        return idioms.padded_with(op.x, low, high, op.scalar(op.x.dtype, "pad_value", "value", default=0))

    def limited(limit: Callable[[Dim, Dim], Dim], side: Sequence[Dim]) -> list[Dim]:
        return [limit(amount, 0) for amount in side]

    # What a negative amount crops is still there to be repeated on the other side.
    padded = nn.pad(op.x, low=limited(dims.maximum, low), high=limited(dims.maximum, high), mode=mode)
    return nn.pad(padded, low=limited(dims.minimum, low), high=limited(dims.minimum, high))


@converts("tril", "triu", "tril_triu")
def triangle(op: PaddleOp) -> Value:
    offset = op.integer("diagonal", default=0)
    if op.flag("lower", default=op.kind == "tril"):
        return nn.band_part(op.x, high=offset)
    return nn.band_part(op.x, low=offset)


@converts("diag", "diag_v2")
def diag(op: PaddleOp) -> Value:
    x, offset = op.x, op.integer("offset", default=0)
    if x.rank == 2:
        return nn.diag_part(x, low=offset)
    return nn.diag(idioms.flattened(x), op.scalar(x.dtype, "padding_value", default=0), low=offset)


@converts("diag_embed")
def diag_embed(op: PaddleOp) -> Value:
    matrices = nn.diag(op.x, low=op.integer("offset", default=0))
    order = _with_last(matrices.rank, op.integer("dim1", default=-2), op.integer("dim2", default=-1))
    return nn.transpose(matrices, order=[order.index(axis) for axis in range(matrices.rank)])


@converts("diagonal", "trace")
def diagonal(op: PaddleOp) -> Value:
    axes = [normalize_axis(op.integer(key, default=k), op.x.rank) for k, key in enumerate(("axis1", "axis2"))]
    if op.kind == "trace" and op.is_before_paddle_3:
        axes.sort()  # so the offset runs along the later axis, whichever is named first
    order = _with_last(op.x.rank, *axes)
    found = nn.diag_part(nn.transpose(op.x, order=order), low=op.integer("offset", default=0))
    return found if op.kind == "diagonal" else nn.reduce(found, combine="add", axes=[-1])


def _with_last(rank: int, *axes: int) -> list[int]:
    last = [normalize_axis(axis, rank) for axis in axes]
    return [*(axis for axis in range(rank) if axis not in last), *last]

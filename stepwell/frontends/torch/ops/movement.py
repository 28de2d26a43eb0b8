"""Ops that copy elements into a new arrangement."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from stepwell.dialects import arith, nn, shapes, tensor
from stepwell.dialects.define import check, replaced
from stepwell.frontends import idioms
from stepwell.frontends.torch.node import Node, axes_of, axis_of, converts
from stepwell.frontends.torch.ops import views
from stepwell.frontends.torch.scalars import Scalar, as_tensor
from stepwell.ir import Dim, Value, dims

for _kind, _function in dict[str, Callable[..., Any]](
    alias=views.alias,
    detach=views.alias,
    view=views.view,
    squeeze=views.squeeze,
    unsqueeze=views.unsqueeze,
    permute=views.permute,
    transpose=views.transpose,
    expand=views.expand,
    select=views.select,
    slice=views.slice_,
    narrow=views.narrow,
    split=views.split,
    split_with_sizes=views.split_with_sizes,
    unbind=views.unbind,
    diagonal=views.diagonal,
    unfold=views.unfold,
    as_strided=views.as_strided,
).items():
    converts(f"{_kind}_copy")(_function)


@converts("cat", "concat", "concatenate")
def cat(node: Node, tensors: Sequence[Value], dim: int = 0) -> Value:
    # An empty vector may stand among tensors of any shape.
    parts = [part for part in tensors if part.shape != (0,)]
    return nn.concat(*(arith.cast(part, node.dtype) for part in parts), axis=dim) if parts else tensors[0]


@converts("stack")
def stack(node: Node, tensors: Sequence[Value], dim: int = 0) -> Value:
    return nn.stack(*(arith.cast(part, node.dtype) for part in tensors), axis=dim)


@converts("flip")
def flip(x: Value, dims: Sequence[int]) -> Value:
    return nn.flip(x, axes=axes_of(x, dims)) if dims else x


def _rolled(x: Value, shift: Dim, axis: int) -> Value:
    length = x.shape[axis]
    shift = shapes.as_size(dims.mod(shift, dims.maximum(length, 1)))
    front, back = nn.split(x, axis=axis, sizes=[length - shift, shift])
    return tensor.conform(nn.concat(back, front, axis=axis), x.shape)


@converts("roll")
def roll(x: Value, shifts: Sequence[Dim], dims: Sequence[int] = ()) -> Value:
    result = x if dims and x.rank else idioms.flattened(x)
    for shift, axis in zip(shifts, dims or [0], strict=True):
        result = _rolled(result, shift, axis)
    return tensor.reshape(result, shape=x.shape)


converts("repeat")(lambda x, repeats: nn.tile(x, repeats=repeats))
converts("tile")(lambda x, dims: nn.tile(x, repeats=dims))


@converts("repeat_interleave")
def repeat_interleave(
    repeats: Value | Dim, x: Value | None = None, dim: int | None = None, output_size: Dim | None = None
) -> Value:
    """`output_size` only repeats what the result is declared with."""
    if x is None:
        assert isinstance(repeats, Value)
        return nn.repeated_positions(idioms.flattened(repeats))
    x, axis = (idioms.flattened(x), 0) if dim is None or x.rank == 0 else (x, axis_of(x, dim))
    length = x.shape[axis]
    if isinstance(repeats, Value):
        return nn.take(x, nn.repeated_positions(tensor.broadcast_to(repeats, [length])), axis=axis)
    copies = nn.broadcast_to(nn.unsqueeze(x, axes=[axis + 1]), shape=replaced(x.shape, axis, length, repeats))
    return tensor.reshape(copies, shape=replaced(x.shape, axis, length * copies.shape[axis + 1]))


_PAD_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@converts("pad", "constant_pad_nd")
def pad_(x: Value, pad: Sequence[Dim], mode: str = "constant", value: Scalar | None = None) -> Value:
    check(len(pad) % 2 == 0 and len(pad) <= 2 * x.rank, f"{len(pad)} amounts cannot pad {x.type}")
    unpadded = [0] * (x.rank - len(pad) // 2)
    low, high = ([*unpadded, *reversed(pad[side::2])] for side in range(2))
    if mode == "constant":
        return idioms.padded_with(x, low, high, as_tensor(0 if value is None else value, x.dtype))
    # A circle is cropped before it is extended, and the others afterwards.
    if mode == "circular" or all(dims.proven(amount >= 0) for amount in pad):
        return nn.pad(x, low=low, high=high, mode=_PAD_MODES[mode])
    more_low, more_high = ([dims.maximum(amount, 0) for amount in side] for side in (low, high))
    less_low, less_high = ([dims.minimum(amount, 0) for amount in side] for side in (low, high))
    return nn.pad(
        nn.pad(x, low=more_low, high=more_high, mode=_PAD_MODES[mode]), low=less_low, high=less_high
    )


converts(*(f"reflection_pad{n}d" for n in (1, 2, 3)))(lambda x, padding: pad_(x, padding, "reflect"))
converts(*(f"replication_pad{n}d" for n in (1, 2, 3)))(lambda x, padding: pad_(x, padding, "replicate"))
converts("triu")(lambda x, diagonal=0: nn.band_part(x, low=diagonal))
converts("tril")(lambda x, diagonal=0: nn.band_part(x, high=diagonal))


def _as_images(x: Value, function: Callable[[Value], Value]) -> Value:
    result = function(nn.reshape(x, shape=[dims.product(x.shape[:-3]), *x.shape[-3:]]))
    return nn.reshape(result, shape=[*x.shape[:-3], *result.shape[1:]])


@converts("pixel_shuffle")
def pixel_shuffle(x: Value, upscale_factor: int) -> Value:
    return _as_images(x, lambda images: nn.depth_to_space(images, block=upscale_factor, channel_major=True))


@converts("pixel_unshuffle")
def pixel_unshuffle(x: Value, downscale_factor: int) -> Value:
    return _as_images(x, lambda images: nn.space_to_depth(images, block=downscale_factor, channel_major=True))


def _with_part(x: Value, part: Value, view: Callable[[Value], Value]) -> Value:
    """x with new elements where a view of it reads."""
    places = view(tensor.reshape(tensor.iota(size=x.size), shape=x.shape))
    part = tensor.broadcast_to(arith.cast(part, x.dtype), places.shape)
    return tensor.reshape(tensor.scatter(idioms.flattened(x), part, places, axes=[None]), shape=x.shape)


@converts("slice_scatter")
def slice_scatter(
    x: Value, src: Value, dim: int = 0, start: Dim | None = None, end: Dim | None = None, step: Dim = 1
) -> Value:
    return _with_part(x, src, lambda places: views.slice_(places, dim, start, end, step))


@converts("select_scatter")
def select_scatter(x: Value, src: Value, dim: int, index: Dim) -> Value:
    return _with_part(x, src, lambda places: views.select(places, dim, index))


@converts("diagonal_scatter")
def diagonal_scatter(x: Value, src: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    return _with_part(x, src, lambda places: views.diagonal(places, offset, dim1, dim2))


@converts("as_strided_scatter")
def as_strided_scatter(
    node: Node,
    x: Value,
    src: Value,
    size: Sequence[Dim],
    stride: Sequence[Dim],
    storage_offset: Dim | None = None,
) -> Value:
    return _with_part(x, src, lambda places: views.as_strided(node, places, size, stride, storage_offset))

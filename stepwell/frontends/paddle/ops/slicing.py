"""Reading and writing slices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from stepwell.dialects import arith, flow, nn, tensor
from stepwell.dialects.define import normalize_axis
from stepwell.frontends.paddle.op import PaddleOp, Results, converts
from stepwell.frontends.paddle.ops.creation import listed_values
from stepwell.frontends.paddle.ops.lists import slice_list
from stepwell.ir import Dim, Value, dims


class _Range(NamedTuple):
    axis: int
    start: Dim
    stop: Dim
    step: Dim
    is_dropped: bool


def _ranges(op: PaddleOp, first_operand: int) -> list[_Range]:
    rank = op.x.rank
    axes = [normalize_axis(axis, rank) for axis in op.integers("axes")]
    dropped = {normalize_axis(a, rank) for a in op.integers("decrease_axis", "decrease_axes", default=())}
    starts = op.sizes(first_operand, "StartsTensor", "StartsTensorList", "starts")
    stops = op.sizes(first_operand + 1, "EndsTensor", "EndsTensorList", "ends")
    slots = ("StridesTensor", "StridesTensorList", "StepsTensorList", "strides", "steps")
    steps = op.sizes(first_operand + 2, *slots, default=[1] * len(axes))
    bounds = zip(axes, starts, stops, steps, strict=True)
    ranges = [_Range(axis, start, stop, step, axis in dropped) for axis, start, stop, step in bounds]
    if op.is_before_paddle_3:
        return [_as_in_paddle_2(op, r) for r in ranges]
    return ranges


def _as_in_paddle_2(op: PaddleOp, r: _Range) -> _Range:
    """Going backwards, -1 lay before the first element, and `strided_slice` moved lower bounds up to it."""
    start, stop, first = r.start, r.stop, -op.x.shape[r.axis]
    if op.kind == "strided_slice" and dims.proven(r.step < 0):
        start = start if r.is_dropped else dims.maximum(start, first)
        stop = dims.select(stop < first, 0, stop)
    runs_to_first = dims.all_of(r.step < 0, dims.equal(r.stop, -1))
    return r._replace(start=start, stop=dims.select(runs_to_first, -dims.MAX_SIZE, stop))


def _sliced(x: Value, ranges: Sequence[_Range]) -> Value:
    """x within the ranges. A dropped axis is indexed by its start, and keeps the size 1."""
    for axis, index, *_ in (r for r in ranges if r.is_dropped):
        size = x.shape[axis]
        is_inside = dims.all_of(index >= -size, index < size)
        flow.require(is_inside, "index {} is out of range for an axis of size {}", index, size)
        x = nn.slice_axis(x, axis, dims.select(index < 0, index + size, index), 1)
    if kept := [r for r in ranges if not r.is_dropped]:
        axes, starts, stops, steps, _ = zip(*kept, strict=True)
        x = nn.slice_(x, axes=axes, starts=starts, stops=stops, steps=steps)
    return x


@converts("slice", "strided_slice")
def slice_(op: PaddleOp) -> Results:
    if not isinstance(op.item(0, "Input"), Value):
        return slice_list(op)
    ranges = _ranges(op, 1)
    result, dropped = _sliced(op.x, ranges), [r.axis for r in ranges if r.is_dropped]
    return nn.squeeze(result, axes=dropped) if dropped else result


@converts("crop", "crop_tensor")
def crop(op: PaddleOp) -> Value:
    x = op.x
    offsets = op.sizes(2, "OffsetsTensor", "Offsets", "offsets", default=()) or [0] * x.rank
    sizes = op.sizes(1, "ShapeTensor", "Shape", "shape")
    for axis, (offset, size, held) in enumerate(zip(offsets, sizes, x.shape, strict=True)):
        size = dims.select(size < 0, held - offset, size)
        x = nn.split(x, axis=axis, sizes=[offset, size, held - offset - size])[1]
    return x


@converts("set_value", "set_value_with_tensor")
def set_value(op: PaddleOp) -> Value:
    x, has_tensor = op.x, op.kind == "set_value_with_tensor"
    value = op.input(1) if has_tensor else op.optional("ValueTensor")
    value = listed_values(op, x.dtype) if value is None else arith.cast(value, x.dtype)
    ranges = sorted(_ranges(op, 1 + has_tensor), key=lambda r: r.axis)
    places = [_sliced(tensor.iota(size=x.shape[r.axis]), [r._replace(axis=0)]) for r in ranges]
    shape = list(x.shape)
    for r, place in zip(ranges, places, strict=True):
        shape[r.axis] = place.size

    # The value broadcasts against the slice as Python sees it: without its indexed axes, and with new ones.
    dropped, added = {r.axis for r in ranges if r.is_dropped}, op.integers("none_axes", default=())
    seen: list[Dim] = []
    for axis, size in enumerate(shape):
        while len(seen) + sum(other < axis for other in dropped) in added:
            seen.append(1)
        seen += [] if axis in dropped else [size]
    seen += [1] * (x.rank - len(dropped) + len(added) - len(seen))
    updates = tensor.reshape(tensor.broadcast_to(value, [1] * (value.rank - len(seen)) + seen), shape=shape)
    if not ranges:
        return updates
    indices = [tensor.spread(place, shape, [r.axis]) for r, place in zip(ranges, places, strict=True)]
    sliced = {r.axis for r in ranges}
    return tensor.scatter(x, updates, *indices, axes=[None if k in sliced else k for k in range(x.rank)])

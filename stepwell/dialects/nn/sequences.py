"""Counting along an axis: ranges, one-hot rows, and sequences of unequal length."""

from __future__ import annotations

from stepwell.dialects import arith, flow, tensor
from stepwell.dialects.define import check, composite, normalize_axis
from stepwell.dialects.nn.creation import positions
from stepwell.dialects.nn.elementwise import require_all, widened
from stepwell.dialects.nn.movement import unsqueeze
from stepwell.dialects.shapes import as_size, dim_of
from stepwell.ir import Dim, Value, dims
from stepwell.ir.types import I64, is_float, is_integer

__all__ = ["arange", "linspace", "one_hot", "reverse_sequence", "sequence_mask"]


def _scalars(*values: Value) -> list[Value]:
    check(all(value.size == 1 for value in values), "each bound of a range must be one number")
    check(len({value.dtype for value in values}) == 1, "the bounds of a range differ in dtype")
    return [widened(tensor.reshape(value, shape=()) if value.rank else value) for value in values]


@composite
def arange(start: Value, stop: Value, step: Value) -> Value:
    """start, start + step, ... short of stop. It is empty if the step leads away from stop."""
    dtype = start.dtype
    start, stop, step = _scalars(start, stop, step)
    if is_float(dtype):
        require_all(arith.not_equal(step, 0), "a range's step is zero")
        steps = arith.ceil((stop - start) / step)
        require_all(steps <= dims.MAX_SIZE, "a range is too long, or has a bound that is not a number")
        count = dim_of(arith.maximum(steps, 0))
    else:
        stride = dim_of(step)
        flow.require(dims.absolute(stride) >= 1, "a range's step is zero")
        span = dim_of(arith.cast(stop, I64) - arith.cast(start, I64))
        count = dims.maximum(span if stride == 1 else -dims.floordiv(-span, stride), 0)
    return arith.cast(positions([as_size(count, "a range's length")], 0, step.dtype) * step + start, dtype)


@composite
def linspace(start: Value, stop: Value, *, count: Dim) -> Value:
    """`count` evenly spaced floats from start to stop, both included. A count of 1 gives start."""
    check(is_float(start.dtype), f"evenly spaced values must be floats, not {start.dtype}")
    dtype, count = start.dtype, as_size(count, "the count")
    start, stop = _scalars(start, stop)
    steps, last = positions([count], 0), dims.maximum(count - 1, 1)
    spaced = arith.cast(steps, start.dtype) * ((stop - start) / last) + start
    return arith.cast(arith.where(arith.equal(steps, last), stop, spaced), dtype)


@composite
def one_hot(indices: Value, on: Value, off: Value, *, depth: Dim, axis: int = -1) -> Value:
    """Add an axis that holds the scalar `on` at each index that lies within it, and `off` elsewhere."""
    check(is_integer(indices.dtype), f"indices must be integers, not {indices.dtype}")
    check(on.rank == off.rank == 0, "the on and off values must be scalars")
    axis = normalize_axis(axis, indices.rank + 1)
    shape = (*indices.shape[:axis], as_size(depth, "the depth"), *indices.shape[axis:])
    is_hot = arith.equal(unsqueeze(arith.cast(indices, I64), axes=[axis]), positions(shape, axis))
    return arith.where(is_hot, on, off)


@composite
def sequence_mask(lengths: Value, *, width: Dim | None = None) -> Value:
    """Add a last axis of bools, true before each length. By default it is as wide as the greatest length."""
    lengths = arith.cast(lengths, I64)
    if width is None:
        width = tensor.to_dim(tensor.reduce(lengths, axes=range(lengths.rank), combine="max"))
    return positions((*lengths.shape, as_size(width, "the width")), -1) < unsqueeze(lengths, axes=[-1])


@composite
def reverse_sequence(x: Value, lengths: Value, *, axis: int, batch_axis: int) -> Value:
    """Reverse the first `lengths[b]` elements along `axis`, for each position b along `batch_axis`."""
    axis, batch_axis = normalize_axis(axis, x.rank), normalize_axis(batch_axis, x.rank)
    check(axis != batch_axis, f"axis {axis} cannot be both the sequence and the batch")
    message = "there are {} lengths for {} sequences"
    lengths = tensor.conform(arith.cast(lengths, I64), [x.shape[batch_axis]], message)
    fits = (lengths >= 0) & (lengths <= x.shape[axis])
    require_all(fits, "a length is negative or longer than its sequence")
    ends, steps = tensor.spread(lengths, x.shape, [batch_axis]), positions(x.shape, axis)
    sources = arith.where(steps < ends, ends - 1 - steps, steps)
    return tensor.gather(x, sources, axes=[None if k == axis else k for k in range(x.rank)])

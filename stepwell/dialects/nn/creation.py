"""Tensors made from sizes and numbers."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import arith, tensor
from stepwell.dialects.define import building_block, check
from stepwell.dialects.shapes import as_size
from stepwell.ir import Dim, DType, Value
from stepwell.ir.types import I64

__all__ = ["full", "full_like", "positions", "shape_of", "zeros_like"]


@building_block
def full(fill: Value, *, shape: Sequence[Dim]) -> Value:
    """A tensor that holds the one element of `fill` everywhere."""
    check(fill.size == 1, "the fill value must have one element")
    return tensor.view(fill, shape=[as_size(size) for size in shape], index=[0] * fill.rank)


def full_like(x: Value, fill: float) -> Value:
    return tensor.broadcast_to(arith.scalar(fill, x.dtype), x.shape)


def zeros_like(x: Value) -> Value:
    return full_like(x, 0)


def shape_of(x: Value, dtype: DType = I64) -> Value:
    """The sizes of x as a vector."""
    return tensor.from_dims(values=x.shape, shape=[x.rank], dtype=dtype)


def positions(shape: Sequence[Dim], axis: int, dtype: DType = I64) -> Value:
    """A tensor of this shape in which each element is its own position along `axis`."""
    return tensor.spread(arith.cast(tensor.iota(size=shape[axis]), dtype), shape, [axis % len(shape)])

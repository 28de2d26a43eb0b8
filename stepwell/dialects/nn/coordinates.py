"""Converting between coordinates, row-major offsets and dense tensors."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import arith, tensor
from stepwell.dialects.define import check, composite
from stepwell.dialects.nn.creation import full
from stepwell.dialects.nn.elementwise import require_all
from stepwell.dialects.nn.indexing import checked_indices, scatter_nd
from stepwell.dialects.nn.movement import slice_axis, stack
from stepwell.dialects.shapes import as_size
from stepwell.ir import Dim, Value, dims
from stepwell.ir.types import I64

__all__ = ["sparse_to_dense", "unravel_index"]


@composite
def sparse_to_dense(
    indices: Value, values: Value, default: Value, *, shape: Sequence[Dim], ordered: bool = False
) -> Value:
    """A tensor with `values` at the rows of `indices`, and `default` elsewhere. The last duplicate wins.

    Indices into a vector may be a vector or a scalar. If `ordered`, they must increase in row-major order.
    """
    check(indices.rank <= 2 and values.rank <= 1, "indices may have two axes at most, and values one")
    dense = full(default, shape=shape)
    rows = indices if indices.rank == 2 else tensor.reshape(indices, shape=(indices.size, 1))
    count = rows.shape[0]
    rows = tensor.conform(rows, (count, len(shape)), "an index has {} coordinates, but the result {} axes")
    values = values if values.rank else tensor.broadcast_to(values, [count])
    result = scatter_nd(dense, rows, values, wrap=False)
    if ordered:
        strides = tensor.from_dims(values=dims.row_major_strides(dense.shape), shape=[len(shape)])
        offsets = tensor.reduce(arith.cast(rows, I64) * strides, axes=[1], combine="add")
        pairs = dims.maximum(count - 1, 0)
        increases = slice_axis(offsets, 0, 0, pairs) < slice_axis(offsets, 0, 1, pairs)
        require_all(increases, "the indices are out of order or repeated")
    return result


@composite
def unravel_index(offsets: Value, *, shape: Sequence[Dim]) -> Value:
    """The coordinates of row-major offsets into a shape, stacked along a new first axis."""
    sizes = [as_size(size) for size in shape]
    wide = checked_indices(offsets, dims.product(sizes), wrap=False)
    strides = dims.row_major_strides(sizes)
    coordinates = [arith.rem(wide / stride, size) for stride, size in zip(strides, sizes, strict=True)]
    return arith.cast(stack(*coordinates, axis=0), offsets.dtype)

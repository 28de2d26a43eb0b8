"""Cutting boxes out of images."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import arith, tensor
from stepwell.dialects.define import check, composite
from stepwell.dialects.nn.creation import positions
from stepwell.dialects.nn.indexing import checked_indices
from stepwell.dialects.nn.movement import unstack
from stepwell.dialects.shapes import as_size
from stepwell.ir import Dim, Value, dims
from stepwell.ir.types import I64

__all__ = ["crop_and_resize"]


@composite
def crop_and_resize(
    x: Value, boxes: Value, images: Value, *, size: Sequence[Dim], mode: str = "linear", fill: float = 0.0
) -> Value:
    """Resample boxes (y1, x1, y2, x2) of x [n, h, w, c] to [boxes, *size, c]. `images` places each box.

    Corners run from 0 at the first pixel to 1 at the last. The mode is linear or nearest, and a sample
    outside the image gives `fill`.
    """
    check(x.rank == 4 and boxes.rank == 2 and len(size) == 2, "expected images of rank 4 and a list of boxes")
    check(mode in ("linear", "nearest"), f"there is no interpolation {mode!r}")
    count, size = boxes.shape[0], [as_size(side) for side in size]
    shape = (count, *size, x.shape[3])
    images = tensor.conform(images, [count], "there are {} image indices for {} boxes")
    images = tensor.spread(checked_indices(images, x.shape[0], wrap=False, what="image"), shape, [0])
    corners = unstack(boxes, axis=1, count=4)

    def places(axis: int) -> tuple[Value, Value]:
        grid, last = (count, size[axis]), x.shape[1 + axis] - 1
        start, end = (tensor.spread(corner, grid, [0]) for corner in corners[axis::2])
        step = (end - start) * last / dims.maximum(size[axis] - 1, 1)
        spaced = start * last + positions(grid, 1, boxes.dtype) * step
        at = arith.where(arith.scalar(size[axis], I64) > 1, spaced, (start + end) * 0.5 * last)
        is_inside = (at >= 0) & (at <= last)
        return arith.where(is_inside, at, 0), tensor.spread(is_inside, shape, [0, 1 + axis])

    def read(rows: Value, columns: Value) -> Value:
        indices = [tensor.spread(arith.cast(v, I64), shape, [0, k]) for k, v in enumerate((rows, columns), 1)]
        return tensor.gather(x, images, *indices, axes=[None, None, None, 3])

    def blend(a: Value, b: Value, at: Value, axis: int) -> Value:
        return a + (b - a) * tensor.spread(at - arith.floor(at), shape, [0, 1 + axis])

    (ys, has_row), (xs, has_column) = places(0), places(1)
    if mode == "nearest":
        result = read(arith.floor(ys + 0.5), arith.floor(xs + 0.5))
    else:
        above, below = (
            blend(read(rows, arith.floor(xs)), read(rows, arith.ceil(xs)), xs, 1)
            for rows in (arith.floor(ys), arith.ceil(ys))
        )
        result = blend(above, below, ys, 0)
    return arith.where(has_row & has_column, result, fill)

"""Winograd's method in float32.

The transforms mix a whole tile, so a result would take on the rounding error of values outside its window.
Each tile is therefore measured, and one whose magnitudes are uneven or not finite is computed directly.
"""

from __future__ import annotations

import math

import numpy as np

from stepwell.dialects import arith, kernel, tensor
from stepwell.ir import Array, Dim, Value, dims
from stepwell.lowering.products.winograd.transforms import TILE, Points, by_transforms, squares, tile_counts
from stepwell.lowering.tensor.ranges import has_coarse_filter

# These are exact in binary, and err several times less than the usual 1 and 2.
_POINTS = Points(0.625, 1.5)

# A tile is computed directly if one block has this many times the Euclidean norm of another. Rounding errors
# follow that norm: a sum of magnitudes would let one outlier hide among many channels.
_MOST_UNEVEN = 16
# Within these, no square is lost, and the transforms cannot overflow where a direct sum would not.
_LEAST_ENERGY, _MOST_ENERGY, _LARGEST_WEIGHT = 2.0**-100, 2.0**100, 2.0**32


def result_tiles(image: Value, taps: Array, height: Dim, width: Dim) -> Value | None:
    # Whole numbers sum exactly, which the transforms would spoil.
    if not np.abs(taps).max() < _LARGEST_WEIGHT or has_coarse_filter(taps, range(3)):
        return None
    down, across = tile_counts(height, width)
    shape = (image.shape[0], down, TILE, across, TILE, taps.shape[-1])
    is_doubtful = tensor.spread(_doubtful_tiles(image, height, width), shape, [0, 1, 3])
    direct = kernel.only_where(_direct(image, taps, down, across), is_doubtful)
    transformed = by_transforms(image, (down, across), _POINTS, _POINTS.transformed_weights(taps))
    return arith.where(is_doubtful, direct, transformed)


def _direct(image: Value, taps: Array, down: Dim, across: Dim) -> Value:
    sample, row, i, column, j, tap_row, tap_column, channel = dims.indices(8)
    shape = (image.shape[0], down, TILE, across, TILE, *taps.shape[:3])
    index = [sample, row * TILE + i + tap_row, column * TILE + j + tap_column, channel]
    windows = tensor.view(image, shape=shape, index=index)
    return tensor.contract(windows, tensor.constant(taps), spec="nyixjpqc,pqco->nyixjo")


def _doubtful_tiles(image: Value, height: Dim, width: Dim) -> Value:
    """A tile is 3x3 blocks of 2x2 pixels, and each of its windows holds one whole block.

    So if no block is far smaller than another, the tile's magnitude is bounded by that of each window.
    """
    down, across = tile_counts(height, width)
    blocks = squares(image, (2 * down + 1, 2 * across + 1), 2, 2)
    energies = squares(tensor.reduce(blocks * blocks, axes=[3, 4, 5], combine="add"), (down, across), 3, 2)
    most = tensor.reduce(energies, axes=[3, 4], combine="max")
    # The blocks of padding that fill up the last tiles lie in no window of the result.
    for axis, side in ((1, height), (2, width)):
        if side % TILE != 0:
            block = tensor.view(
                tensor.iota(size=2 * energies.shape[axis] + 1),
                shape=energies.shape,
                index=[dims.index(axis) * 2 + dims.index(axis + 2)],
            )
            energies = arith.where(block <= side // 2, energies, math.inf)
    least = tensor.reduce(energies, axes=[3, 4], combine="min")
    return ~((most <= least * _MOST_UNEVEN**2) & (least > _LEAST_ENERGY) & (most < _MOST_ENERGY))

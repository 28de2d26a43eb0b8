"""Winograd's F(4x4, 3x3): 16 results of a 3x3 convolution from 36 products rather than 144.

The method is a transform of each 6x6 tile of the image, a product at each of its 36 points, and a transform
back. Those are ordinary ops, which the `chain` pass then keeps in the cache.

The transforms mix a whole tile, so a result would take on the rounding error of values outside its window.
Each tile is therefore measured, and one whose magnitudes are uneven or not finite is computed directly.
"""

from __future__ import annotations

import math

import numpy as np

from stepwell.dialects import arith, kernel, tensor
from stepwell.dialects.kernel import Matrix
from stepwell.ir import Array, Dim, Module, Op, Value, dims
from stepwell.ir.rewriter import Replacement, rewrite, rule
from stepwell.ir.types import F32
from stepwell.lowering.tensor import views
from stepwell.lowering.tensor.folding import fixed_array, is_fixed
from stepwell.lowering.tensor.ranges import has_coarse_filter
from stepwell.lowering.tensor.simplify import STRUCTURAL
from stepwell.target import Target, target_named

_TILE, _SPAN = 4, 6
"""The results along one side of a tile, and the inputs that they need."""

# The polynomials are evaluated at these points and at infinity. They are exact in binary, and err several
# times less than the usual +-1 and +-2.
_POINTS = (0, 0.625, -0.625, 1.5, -1.5)

# A tile is computed directly if one block has this many times the Euclidean norm of another. Rounding errors
# follow that norm: a sum of magnitudes would let one outlier hide among many channels.
_MOST_UNEVEN = 16
# Within these, no square is lost, and the transforms cannot overflow where a direct sum would not.
_LEAST_ENERGY, _MOST_ENERGY, _LARGEST_WEIGHT = 2.0**-100, 2.0**100, 2.0**32

# Cycles for one vector of channels of one tile: to measure and transform it, or to transform and choose it.
_TRANSFORM_CYCLES = 330
# What one core reads from main memory in a cycle while the others read too.
_BYTES_PER_CYCLE = 4
# The transformed weights are four times the size of the others.
_MOST_WEIGHT_BYTES = 16 << 20
_TYPICAL_IMAGE_SIDE = 512


def use_winograd(module: Module) -> None:
    """Use Winograd's method for the 3x3 convolutions where a cost model expects a gain."""
    target = target_named(module.target)

    @rule("tensor.contract")
    def winograd_convolution(op: Op) -> Replacement:
        order = _order_of_taps(op)
        if order is None:
            return None
        weights, (_, height, width, columns) = op.operands[1], op.result.shape
        if not _pays(target, height, width, dims.estimate(weights.shape[order[2]]), dims.estimate(columns)):
            return None
        taps = fixed_array(weights).transpose(order)
        # Whole numbers sum exactly, which the transforms would spoil.
        if not np.abs(taps).max() < _LARGEST_WEIGHT or has_coarse_filter(taps, range(3)):
            return None
        return _convolution(_padded_image(op.operands[0]), taps, height, width)

    rewrite(module, [*STRUCTURAL, winograd_convolution])


def _order_of_taps(op: Op) -> list[int] | None:
    """The weights' axes as [3, 3, channels, columns], if this is a 3x3 convolution with fixed ones."""
    windows, weights = op.operands
    left, right, out = tensor.contraction_labels(op["spec"])
    order = left[3:] + out[-1:]
    is_convolution = len(left) == 6 and out[:-1] == left[:3] and sorted(right) == sorted(order)
    if not is_convolution or not is_fixed(weights) or weights.dtype != F32 or not _slides_by_one(windows):
        return None
    return [right.index(label) for label in order]


def _slides_by_one(windows: Value) -> bool:
    view = views.producer(windows, "tensor.view")
    if view is None or windows.shape[3:5] != (3, 3) or not views.is_affine(view):
        return False
    _, row, column, tap_row, tap_column, _ = dims.indices(6)
    pairs = ((row, tap_row), (column, tap_column))
    return all(dims.coefficient(i, a) == dims.coefficient(i, b) for i in view["index"] for a, b in pairs)


def _pays(target: Target, height: Dim, width: Dim, channels: int, columns: int) -> bool:
    """Compares the cycles for one image."""
    lanes = target.lanes(F32.itemsize)
    weight_bytes = _SPAN**2 * channels * columns * F32.itemsize
    rows, across = (dims.estimate(side, _TYPICAL_IMAGE_SIDE) for side in (height, width))
    tile_count = dims.ceildiv(rows, _TILE) * dims.ceildiv(across, _TILE)
    if channels < lanes or tile_count < 16 or not 0 < weight_bytes <= _MOST_WEIGHT_BYTES:
        return False
    vectors = max(columns / lanes, 0.5)  # few columns share theirs between several terms
    direct = rows * across * 9 * channels * vectors / 2
    transforms = (dims.ceildiv(channels, lanes) + math.ceil(vectors)) * _TRANSFORM_CYCLES
    products = max(tile_count * _SPAN**2 * channels * vectors / 2 * 1.2, weight_bytes / _BYTES_PER_CYCLE)
    return tile_count * transforms + products < 0.8 * direct


def _padded_image(windows: Value) -> Value:
    """The image [batch, rows, columns, channels] under the windows, padded to whole tiles."""
    assert windows.op is not None
    batch, height, width, _, _, channels = windows.shape
    *pixel, channel = dims.indices(4)
    index = views.source_position(windows.op, (*pixel, 0, 0, channel))
    image = tensor.view(windows.op.operands[0], shape=(batch, height + 2, width + 2, channels), index=index)
    spare = [dims.round_up(side, _TILE) - side for side in (height, width)]
    return tensor.pad(image, low=[0] * 4, high=[0, *spare, 0])


def _convolution(image: Value, taps: Array, height: Dim, width: Dim) -> Value:
    batch, columns = image.shape[0], taps.shape[-1]
    down, across = dims.ceildiv(height, _TILE), dims.ceildiv(width, _TILE)
    shape = (batch, down, _TILE, across, _TILE, columns)
    is_doubtful = tensor.spread(_doubtful_tiles(image, height, width), shape, [0, 1, 3])
    direct = kernel.only_where(_direct(image, taps, down, across), is_doubtful)
    tiles = arith.where(is_doubtful, direct, _by_transforms(image, taps, down, across))
    pixels = tensor.reshape(tiles, shape=(batch, down * _TILE, across * _TILE, columns))
    return tensor.view(pixels, shape=(batch, height, width, columns), index=dims.indices(4))


def _squares(image: Value, counts: tuple[Dim, Dim], side: int, step: int) -> Value:
    """[batch, rows, columns, ...] as [batch, *counts, side, side, ...]."""
    sample, row, column, i, j, *rest = dims.indices(image.rank + 2)
    shape = (image.shape[0], *counts, side, side, *image.shape[3:])
    return tensor.view(image, shape=shape, index=[sample, row * step + i, column * step + j, *rest])


def _by_transforms(image: Value, taps: Array, down: Dim, across: Dim) -> Value:
    spectra = kernel.transform(
        _squares(image, (down, across), _SPAN, _TILE), axes=[3, 4], matrices=_input_matrices()
    )
    products = tensor.contract(
        spectra, tensor.constant(_transformed_weights(taps)), spec="nyxpqc,pqco->nyxpqo"
    )
    return kernel.transform(
        tensor.permute(products, [0, 1, 3, 2, 4, 5]), axes=[2, 4], matrices=_output_matrices()
    )


def _direct(image: Value, taps: Array, down: Dim, across: Dim) -> Value:
    sample, row, i, column, j, tap_row, tap_column, channel = dims.indices(8)
    shape = (image.shape[0], down, _TILE, across, _TILE, *taps.shape[:3])
    index = [sample, row * _TILE + i + tap_row, column * _TILE + j + tap_column, channel]
    windows = tensor.view(image, shape=shape, index=index)
    return tensor.contract(windows, tensor.constant(taps), spec="nyixjpqc,pqco->nyixjo")


def _doubtful_tiles(image: Value, height: Dim, width: Dim) -> Value:
    """A tile is 3x3 blocks of 2x2 pixels, and each of its windows holds one whole block.

    So if no block is far smaller than another, the tile's magnitude is bounded by that of each window.
    """
    down, across = dims.ceildiv(height, _TILE), dims.ceildiv(width, _TILE)
    blocks = _squares(image, (2 * down + 1, 2 * across + 1), 2, 2)
    energies = _squares(tensor.reduce(blocks * blocks, axes=[3, 4, 5], combine="add"), (down, across), 3, 2)
    most = tensor.reduce(energies, axes=[3, 4], combine="max")
    # The blocks of padding that fill up the last tiles lie in no window of the result.
    for axis, side in ((1, height), (2, width)):
        if side % _TILE != 0:
            block = tensor.view(
                tensor.iota(size=2 * energies.shape[axis] + 1),
                shape=energies.shape,
                index=[dims.index(axis) * 2 + dims.index(axis + 2)],
            )
            energies = arith.where(block <= side // 2, energies, math.inf)
    least = tensor.reduce(energies, axes=[3, 4], combine="min")
    return ~((most <= least * _MOST_UNEVEN**2) & (least > _LEAST_ENERGY) & (most < _MOST_ENERGY))


def _input_matrices() -> list[Matrix]:
    """Row k of their product has the coefficients of the polynomial whose roots are all points but the k-th.

    Those of two opposite points share an even and an odd part, which the first matrix gives.
    """
    p, q = _POINTS[1], _POINTS[3]
    all_four = [p * p * q * q, 0, -p * p - q * q, 0, 1]
    parts = [
        [*all_four, 0],
        [0, 0, -q * q, 0, 1, 0],
        [0, -q * q, 0, 1, 0, 0],
        [0, 0, -p * p, 0, 1, 0],
        [0, -p * p, 0, 1, 0, 0],
        [0, *all_four],
    ]
    return [parts, _butterflies(p, q)]


def _output_matrices() -> list[Matrix]:
    """Row k of their product has the k-th powers of the points, which take sums and differences in turn."""
    p, q = _POINTS[1], _POINTS[3]
    powers: Matrix = [
        [1, 1, 0, 1, 0, 0],
        [0, 0, p, 0, q, 0],
        [0, p**2, 0, q**2, 0, 0],
        [0, 0, p**3, 0, q**3, 1],
    ]
    return [_butterflies(1, 1), powers]


def _butterflies(p: float, q: float) -> Matrix:
    return [
        [1, 0, 0, 0, 0, 0],
        [0, 1, p, 0, 0, 0],
        [0, 1, -p, 0, 0, 0],
        [0, 0, 0, 1, q, 0],
        [0, 0, 0, 1, -q, 0],
        [0, 0, 0, 0, 0, 1],
    ]


def _transformed_weights(taps: Array) -> Array:
    """[3, 3, ...] to [6, 6, ...]."""
    rows = [np.array([1, p, p * p]) / math.prod(p - q for q in _POINTS if q != p) for p in _POINTS]
    matrix = np.array([*rows, [0, 0, 1]])
    flat = np.kron(matrix, matrix).astype(taps.dtype) @ taps.reshape(9, -1)
    return np.asarray(flat).reshape(_SPAN, _SPAN, *taps.shape[2:])

"""Winograd's F(4x4, 3x3): 16 results of a 3x3 convolution from 36 products rather than 144.

The method is a transform of each 6x6 tile of the image, a product at each of its 36 points, and a transform
back. Those are ordinary ops, which the `chain` pass then keeps in the cache.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from stepwell.dialects import tensor
from stepwell.ir import Array, Dim, Module, Op, Shape, Value, dims
from stepwell.ir.rewriter import Replacement, rewrite, rule
from stepwell.ir.types import F32, I32
from stepwell.lowering.products.winograd import floats, integers
from stepwell.lowering.products.winograd.transforms import SPAN, TILE
from stepwell.lowering.tensor import views
from stepwell.lowering.tensor.folding import fixed_array, is_fixed
from stepwell.lowering.tensor.simplify import STRUCTURAL
from stepwell.target import Target, target_named


class _Method(NamedTuple):
    result_tiles: Callable[[Value, Array, Dim, Dim], Value | None]
    """From the padded image, the taps and the result's sides. None where their values rule it out."""
    weight_bytes: int
    term_cycles: float
    """For one vector of sums."""
    transform_cycles: int
    """For one vector of channels of one tile, on the way in or out."""


_FLOATS = _Method(floats.result_tiles, 4, 0.5, 330)
_INTEGERS = _Method(integers.result_tiles, 2, 0.37, 150)

# What one core reads from main memory in a cycle while the others read too.
_BYTES_PER_CYCLE = 4
# The transformed weights are four or eight times the size of the others.
_MOST_WEIGHT_BYTES = 16 << 20
_TYPICAL_IMAGE_SIDE = 512


def use_winograd(module: Module) -> None:
    """Use Winograd's method for the 3x3 convolutions where a cost model expects a gain."""
    target = target_named(module.target)

    @rule("tensor.contract")
    def winograd_convolution(op: Op) -> Replacement:
        order, method = _order_of_taps(op), _method_for(op, target)
        if order is None or method is None:
            return None
        windows, weights = op.operands
        _, height, width, _ = op.result.shape
        if not _pays(method, target, op.result.shape, dims.estimate(weights.shape[order[2]])):
            return None
        taps = fixed_array(weights).transpose(order)
        tiles = method.result_tiles(_padded_image(windows), taps, height, width)
        return None if tiles is None else _as_pixels(tiles, height, width)

    rewrite(module, [*STRUCTURAL, winograd_convolution])


def _method_for(op: Op, target: Target) -> _Method | None:
    """An exact dot product of bytes already does four terms at once."""
    if op.result.dtype == F32:
        return _FLOATS if op.operands[1].dtype == F32 else None
    has_byte_dots = any(dot.group == 4 and dot.pair_limit is None for dot in target.dots)
    is_narrow = op.result.dtype == I32 and op.operands[0].dtype != I32
    return _INTEGERS if is_narrow and not has_byte_dots else None


def _order_of_taps(op: Op) -> list[int] | None:
    """The weights' axes as [3, 3, channels, columns], if this is a 3x3 convolution with fixed ones."""
    windows, weights = op.operands
    left, right, out = tensor.contraction_labels(op["spec"])
    order = left[3:] + out[-1:]
    is_convolution = len(left) == 6 and out[:-1] == left[:3] and sorted(right) == sorted(order)
    if not is_convolution or not is_fixed(weights) or not _slides_by_one(windows):
        return None
    return [right.index(label) for label in order]


def _slides_by_one(windows: Value) -> bool:
    view = views.producer(windows, "tensor.view")
    if view is None or windows.shape[3:5] != (3, 3) or not views.is_affine(view):
        return False
    _, row, column, tap_row, tap_column, _ = dims.indices(6)
    pairs = ((row, tap_row), (column, tap_column))
    return all(dims.coefficient(i, a) == dims.coefficient(i, b) for i in view["index"] for a, b in pairs)


def _pays(method: _Method, target: Target, shape: Shape, channels: int) -> bool:
    """Compares the cycles for a result of this shape. An open batch is taken to be one image."""
    images, columns = dims.estimate(shape[0], 1), dims.estimate(shape[3])
    lanes = target.lanes(F32.itemsize)
    weight_bytes = SPAN**2 * channels * columns * method.weight_bytes
    rows, across = (dims.estimate(side, _TYPICAL_IMAGE_SIDE) for side in shape[1:3])
    tile_count = images * dims.ceildiv(rows, TILE) * dims.ceildiv(across, TILE)
    if channels < lanes or tile_count < 16 or not 0 < weight_bytes <= _MOST_WEIGHT_BYTES:
        return False
    vectors = max(columns / lanes, 0.5)  # few columns share theirs between several terms
    sum_cycles = channels * vectors * method.term_cycles
    direct = images * rows * across * 9 * sum_cycles
    transforms = (dims.ceildiv(channels, lanes) + math.ceil(vectors)) * method.transform_cycles
    products = max(tile_count * SPAN**2 * sum_cycles * 1.2, weight_bytes / _BYTES_PER_CYCLE)
    return tile_count * transforms + products < 0.8 * direct


def _padded_image(windows: Value) -> Value:
    """The image [batch, rows, columns, channels] under the windows, padded to whole tiles."""
    assert windows.op is not None
    batch, height, width, _, _, channels = windows.shape
    *pixel, channel = dims.indices(4)
    index = views.source_position(windows.op, (*pixel, 0, 0, channel))
    image = tensor.view(windows.op.operands[0], shape=(batch, height + 2, width + 2, channels), index=index)
    spare = [dims.round_up(side, TILE) - side for side in (height, width)]
    return tensor.pad(image, low=[0] * 4, high=[0, *spare, 0])


def _as_pixels(tiles: Value, height: Dim, width: Dim) -> Value:
    batch, down, _, across, _, columns = tiles.shape
    pixels = tensor.reshape(tiles, shape=(batch, down * TILE, across * TILE, columns))
    return tensor.view(pixels, shape=(batch, height, width, columns), index=dims.indices(4))

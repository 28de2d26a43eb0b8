"""Computes 3x3 convolutions by Winograd's method where a cost model expects that to be faster.

It rounds differently from a direct sum, and spreads a NaN or an infinity over a whole tile, so the pass is
optional.
"""

from __future__ import annotations

import numpy as np

from stepwell.dialects import kernel, tensor
from stepwell.dialects.winograd import SPAN, TILE, transform_weights
from stepwell.ir import Array, Dim, Module, Op, Value, dims
from stepwell.ir.rewriter import Replacement, rewrite, rule
from stepwell.ir.types import F32
from stepwell.lowering.products import tiles
from stepwell.lowering.tensor import views
from stepwell.lowering.tensor.simplify import STRUCTURAL
from stepwell.target import Target, target_named

# Cycles to transform one vector of channels of one tile, on the way in and on the way out.
_INPUT_CYCLES, _OUTPUT_CYCLES = 110, 90
# What one core reads from main memory in a cycle while the others read too.
_BYTES_PER_CYCLE = 4
# The transformed weights are four times the size of the others.
_MOST_WEIGHT_BYTES = 16 << 20
_TYPICAL_IMAGE_SIDE = 512


def use_winograd(module: Module) -> None:
    target = target_named(module.target)

    @rule("tensor.contract")
    def winograd_convolution(op: Op) -> Replacement:
        taps = _taps(op)
        if taps is None:
            return None
        _, height, width, _ = op.result.shape
        if not _pays(target, height, width, *taps.shape[2:]) or not np.isfinite(taps).all():
            return None
        image, panels = _padded_image(op.operands[0]), _as_panels(taps, target)
        return kernel.winograd(image, panels, height=height, width=width, columns=taps.shape[-1])

    rewrite(module, [*STRUCTURAL, winograd_convolution])


def _taps(op: Op) -> Array | None:
    """The weights as [3, 3, channels, columns], if a contraction is a 3x3 convolution with fixed ones."""
    windows, weights = op.operands
    left, right, out = tensor.contraction_labels(op["spec"])
    order = left[3:] + out[-1:]
    is_convolution = len(left) == 6 and out[:-1] == left[:3] and sorted(right) == sorted(order)
    if not is_convolution or weights.constant is None or weights.dtype != F32 or not _slides_by_one(windows):
        return None
    return weights.constant.transpose([right.index(label) for label in order])


def _as_panels(taps: Array, target: Target) -> Value:
    channels, columns = taps.shape[2:]
    width = tiles.panel_width(target, columns, F32)
    transformed = transform_weights(np.pad(taps, [(0, 0)] * 3 + [(0, -columns % width)]))
    return tensor.constant(transformed.reshape(SPAN * SPAN, channels, -1, width).transpose(2, 0, 1, 3))


def _slides_by_one(windows: Value) -> bool:
    view = views.producer(windows, "tensor.view")
    if view is None or windows.shape[3:5] != (3, 3) or not views.is_affine(view):
        return False
    _, row, column, tap_row, tap_column, _ = dims.indices(6)
    pairs = ((row, tap_row), (column, tap_column))
    return all(dims.coefficient(i, a) == dims.coefficient(i, b) for i in view["index"] for a, b in pairs)


def _padded_image(windows: Value) -> Value:
    assert windows.op is not None
    batch, height, width, _, _, channels = windows.shape
    *pixel, channel = dims.indices(4)
    index = views.source_position(windows.op, (*pixel, 0, 0, channel))
    image = tensor.view(windows.op.operands[0], shape=(batch, height + 2, width + 2, channels), index=index)
    spare = [dims.round_up(side, TILE) - side for side in (height, width)]
    return tensor.pad(image, low=[0] * 4, high=[0, *spare, 0])


def _pays(target: Target, height: Dim, width: Dim, channels: int, columns: int) -> bool:
    """Compares the cycles for one image."""
    lanes, weight_bytes = target.lanes(4), SPAN * SPAN * channels * columns * 4
    rows, across = (dims.estimate(side, _TYPICAL_IMAGE_SIDE) for side in (height, width))
    tile_count = dims.ceildiv(rows, TILE) * dims.ceildiv(across, TILE)
    if channels < lanes or tile_count < 16 or not 0 < weight_bytes <= _MOST_WEIGHT_BYTES:
        return False
    vectors = dims.ceildiv(columns, lanes)
    direct = rows * across * 9 * channels * vectors / 2
    transforms = dims.ceildiv(channels, lanes) * _INPUT_CYCLES + vectors * _OUTPUT_CYCLES
    products = max(tile_count * SPAN * SPAN * channels * vectors / 2 * 1.2, weight_bytes / _BYTES_PER_CYCLE)
    return tile_count * transforms + products < 0.8 * direct

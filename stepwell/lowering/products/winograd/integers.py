"""Winograd's method on integers as small as bytes, where it is exact.

With whole points, the transformed inputs and weights fit int16. Leaving out the weights' denominators makes
each result 576 = 9 * 64 times too large, and sums may wrap around. But 9 has an inverse modulo 2^32, and the
six bits of the 64 are spare in any result below 2^25.
"""

from __future__ import annotations

import numpy as np

from stepwell.dialects import arith
from stepwell.ir import Array, Dim, Value
from stepwell.ir.types import F64, I16, I32, value_range
from stepwell.lowering.products.winograd.transforms import Points, by_transforms, tile_counts
from stepwell.lowering.tensor.ranges import element_range
from stepwell.lowering.tensor.views import before_padding

_POINTS = Points(1, 2, last_factor=2)
# The most by which transforming can enlarge an input.
_INPUT_GAIN = 100
_ODD_FACTOR, _SPARE_BITS = 9, 6


def result_tiles(image: Value, taps: Array, height: Dim, width: Dim) -> Value | None:
    low, high = element_range(image)
    weights = np.rint(_POINTS.transformed_weights(taps.astype(F64)) * (_ODD_FACTOR << _SPARE_BITS))
    largest_factor = max(max(-low, high) * _INPUT_GAIN, np.abs(weights).max())
    if largest_factor > value_range(I16)[1] or _largest_sum(taps, low, high) >= 2 ** (31 - _SPARE_BITS):
        return None
    image = before_padding(image, lambda x: arith.cast(x, I16), int)
    scaled = by_transforms(image, tile_counts(height, width), _POINTS, weights.astype(I16))
    inverse: int = np.array(pow(_ODD_FACTOR, -1, 2**32)).astype(I32).item()
    return (scaled * inverse) >> _SPARE_BITS


def _largest_sum(taps: Array, low: float, high: float) -> float:
    """In magnitude, for any inputs in a range."""
    positive, negative = (part.sum((0, 1, 2), F64) for part in (taps.clip(min=0), taps.clip(max=0)))
    return float(np.abs([positive * high + negative * low, positive * low + negative * high]).max())

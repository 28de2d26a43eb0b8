"""Winograd's F(4x4, 3x3): 16 results of a 3x3 convolution from 36 products rather than 144.

The transforms take lists of anything that has arithmetic, so the evaluator and the emitter share them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from stepwell.ir import Array

TILE, SPAN = 4, 6
"""The results along one side of a tile, and the inputs that they need."""

# The polynomials are evaluated at 0, +-A, +-B and infinity. These points are exact in binary, and err
# several times less than the usual +-1 and +-2.
_A, _B = 0.625, 1.5


def transform_weights(weights: Array) -> Array:
    """[3, 3, ...] to [36, ...]."""
    points = [0, _A, -_A, _B, -_B]
    rows = [np.array([1, p, p * p]) / math.prod(p - q for q in points if q != p) for p in points]
    matrix = np.array([*rows, [0, 0, 1]])
    flat = np.kron(matrix, matrix).astype(weights.dtype) @ weights.reshape(9, -1)
    return np.asarray(flat).reshape(SPAN * SPAN, *weights.shape[2:])


def transform_input(d: Sequence[Any]) -> list[Any]:
    def pair(point: float, other: float) -> list[Any]:
        even, odd = d[2] * -(other**2) + d[4], d[1] * -(other**2) + d[3]
        return [odd * point + even, odd * -point + even]

    def end(k: int) -> Any:
        return d[k] * (_A * _B) ** 2 + (d[k + 2] * -(_A**2 + _B**2) + d[k + 4])

    return [end(0), *pair(_A, _B), *pair(_B, _A), end(1)]


def transform_output(m: Sequence[Any]) -> list[Any]:
    sum_a, sum_b, gap_a, gap_b = m[1] + m[2], m[3] + m[4], m[1] - m[2], m[3] - m[4]
    return [
        m[0] + sum_a + sum_b,
        gap_a * _A + gap_b * _B,
        sum_a * _A**2 + sum_b * _B**2,
        gap_a * _A**3 + (gap_b * _B**3 + m[5]),
    ]


def evaluate(image: Array, panels: Array, *, height: int, width: int, columns: int) -> Array:
    batch, channels = image.shape[0], image.shape[-1]
    if 0 in (batch, height, width):
        return np.zeros((batch, height, width, columns), image.dtype)
    windows = np.lib.stride_tricks.sliding_window_view(image, (SPAN, SPAN), (1, 2))[:, ::TILE, ::TILE]
    data = np.moveaxis(windows, (4, 5), (0, 1))
    for _ in range(2):
        data = np.stack(transform_input(list(data)), 1)
    weights = panels.transpose(1, 2, 0, 3).reshape(SPAN, SPAN, channels, -1)[..., :columns]
    data = (data.reshape(SPAN, SPAN, -1, channels) @ weights).reshape(*data.shape[:-1], columns)
    for _ in range(2):
        data = np.stack(transform_output(list(data)), 1)
    pixels = data.transpose(2, 3, 0, 4, 1, 5)
    return pixels.reshape(batch, pixels.shape[1] * TILE, -1, columns)[:, :height, :width]

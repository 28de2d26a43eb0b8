"""Fourier transforms of the last axes, as TensorFlow and TFLite have them.

Complex numbers are pairs: a last axis holds their real and imaginary parts.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from stepwell.dialects import arith, nn, tensor
from stepwell.ir import Dim, Value
from stepwell.ir.types import F32, F64

_LONGEST_PRODUCT = 4096
"""Up to this length a real float32 transform is a product with a constant, which takes at most 67 MB.

96 frames of 512 points take about 1 ms that way, and 8 ms through `nn.dft`, which sums in float64.
"""


def transform(pairs: Value, lengths: Sequence[Dim], *, inverse: bool = False, skipped: int = 0) -> Value:
    """`nn.dft` along one axis for each length: the last ones but for the parts' and `skipped` others."""
    for axis, length in enumerate(lengths, -1 - skipped - len(lengths)):
        if (length, pairs.shape[axis]) != (1, 1):
            pairs = nn.dft(pairs, axis=axis, length=length, inverse=inverse)
    return pairs


def real_transform(x: Value, lengths: Sequence[Dim]) -> Value:
    """NumPy's `rfftn`."""
    *outer, length = lengths
    if x.dtype == F32 and isinstance(length, int) and 1 <= length <= _LONGEST_PRODUCT:
        half = _by_product(x, length)
    else:
        half = nn.dft(nn.unsqueeze(x, axes=[-1]), axis=-2, length=length, onesided=True)
    return transform(half, outer, skipped=1)


def _by_product(x: Value, length: int) -> Value:
    count = length // 2 + 1
    angles = np.arange(length) * (-2 * np.pi / length)
    roots = np.stack([np.cos(angles), np.sin(angles)], axis=-1).astype(F32)
    waves = roots[np.outer(np.arange(length), np.arange(count)) % length].reshape(length, 2 * count)
    x = nn.pad(x, low=[0] * x.rank, high=[*[0] * (x.rank - 1), length - x.shape[-1]])
    return nn.reshape(nn.matmul(x, tensor.constant(waves)), shape=(*x.shape[:-1], count, 2))


def inverse_real_transform(pairs: Value, lengths: Sequence[Dim]) -> Value:
    """NumPy's `irfftn`."""
    *outer, length = lengths
    half = transform(pairs, outer, inverse=True, skipped=1)
    return nn.squeeze(nn.dft(half, axis=-2, length=length, inverse=True, onesided=True), axes=[-1])


def magnitude(real: Value, imaginary: Value) -> Value:
    """The size of a complex number. Its squares are float64, where those of a float32 cannot overflow."""
    a, b = arith.cast(real, F64), arith.cast(imaginary, F64)
    return arith.cast(arith.sqrt(a * a + b * b), real.dtype)

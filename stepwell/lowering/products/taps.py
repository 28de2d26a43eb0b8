"""Finds the taps of a convolution that read only padding, as most do of a dilated one on a small image."""

from __future__ import annotations

import numpy as np

from stepwell.ir import Dim, Value, dims
from stepwell.ir.types import is_float
from stepwell.lowering.tensor.views import producer

# A tap of fewer channels is too short to pay for asking whether a register tile needs it.
_LEAST_CHANNELS = 96
_TYPICAL_SIDE = 32


def needed_terms(windows: Value, weights: Value) -> Dim:
    """A dim of the positions in `windows` that is negative in padding, if that is wide enough to matter."""
    view = producer(windows, "tensor.view")
    pad = view and producer(view.operands[0], "tensor.pad")
    if not view or not pad or pad["fill"] != 0 or dims.estimate(windows.shape[-1]) < _LEAST_CHANNELS:
        return 0
    margins: list[Dim] = []
    for index, low, size, high in zip(
        view["index"], pad["low"], pad.operands[0].shape, pad["high"], strict=True
    ):
        if 2 * dims.estimate(low + high, _TYPICAL_SIDE) >= dims.estimate(size, _TYPICAL_SIDE):
            margins += [index - low, low + size - 1 - index]
    return dims.minimum(*margins) if margins and _are_finite(weights) else 0


def _are_finite(weights: Value) -> bool:
    """Zero times an infinite weight is not zero."""
    return (
        weights.constant is not None and is_float(weights.dtype) and bool(np.isfinite(weights.constant).all())
    )

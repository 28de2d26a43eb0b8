"""The inverse of the error function."""

from __future__ import annotations

import math

from stepwell.dialects import arith
from stepwell.dialects.arith import where
from stepwell.dialects.define import composite
from stepwell.dialects.nn.elementwise import widened
from stepwell.ir import Value
from stepwell.ir.types import F64

__all__ = ["erf_inv"]

_WINITZKI = 0.147
"""The constant of Winitzki's approximation, whose relative error is at most 0.002."""


@composite
def erf_inv(x: Value) -> Value:
    """The y for which `erf(y)` is x. It is infinite at 1 and -1, and NaN beyond them."""
    size = abs(widened(x))
    log = arith.log1p(size) + arith.log1p(-size)
    shift = log / 2 + 2 / (math.pi * _WINITZKI)
    y = arith.sqrt(arith.maximum(arith.sqrt(shift * shift - log / _WINITZKI) - shift, 0))
    y = where(size < 0.1, size * (math.sqrt(math.pi) / 2), y)
    for _ in range(3 if x.dtype == F64 else 2):  # Halley's steps, each of which triples the digits
        excess = where(size < 0.5, arith.erf(y) - size, (1 - size) - arith.erfc(y))
        step = excess * arith.exp(y * y) * (math.sqrt(math.pi) / 2)
        y = y - step / (1 + y * step)
    y = where(arith.equal(size, 1), math.inf, y)
    return arith.cast(where(x < 0, -y, y), x.dtype)

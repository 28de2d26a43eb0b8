"""Sums products of small integers as floats, where no dot instruction serves, as in a depthwise convolution.

One fused multiply-add then does the work of a widening, a product and a sum. That measured even on Zen 3.
On Skylake a product of integers alone takes twice as long as it does.
"""

from __future__ import annotations

import math

from stepwell.dialects import arith
from stepwell.ir import Dim, Value, dims
from stepwell.ir.types import F32, is_integer
from stepwell.lowering.tensor.ranges import element_range, fits
from stepwell.lowering.tensor.views import before_padding, is_expanding, producer

_LARGEST_EXACT = 2**24


def sums_exactly(windows: Value, weights: Value, terms: Dim) -> bool:
    """Whether these are integers, each used in several windows, whose sums float32 holds exactly."""
    view = producer(windows, "tensor.view")
    if not is_integer(windows.dtype) or view is None or not is_expanding(view):
        return False
    largest_term = math.prod(max(map(abs, element_range(x))) for x in (windows, weights))
    return dims.proven(terms * int(largest_term) <= _LARGEST_EXACT)


def converted(x: Value) -> Value:
    """Integers as float32."""
    return before_padding(x, _as_float, float)


def _as_float(x: Value) -> Value:
    """Rounded floats need not become integers first."""
    source = cast.operands[0] if (cast := producer(x, "arith.cast")) else x
    if source.dtype == F32 and producer(source, "arith.round") and fits(source, x.dtype):
        # A NaN may become any of the integers, but must become one.
        return arith.where(arith.equal(source, source), source, element_range(source)[0])
    return arith.cast(x, F32)

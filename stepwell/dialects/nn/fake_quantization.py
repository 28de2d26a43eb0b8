"""Rounding floats as quantisation would, which models trained for quantisation do."""

from __future__ import annotations

from stepwell.dialects import arith
from stepwell.dialects.define import check, composite
from stepwell.dialects.nn.elementwise import clip
from stepwell.ir import Value

__all__ = ["fake_quant"]


@composite
def fake_quant(x: Value, low: Value, high: Value, *, bits: int = 8, narrow_range: bool = False) -> Value:
    """The nearest of 2^bits even levels from low to high, or one fewer if `narrow_range`. Ties go up.

    The range is first moved so that zero is a level. Its bounds broadcast against x.
    """
    check(2 <= bits <= 16, f"values cannot be quantised to {bits} bits")
    first, last = int(narrow_range), 2**bits - 1
    scale, inverse = (high - low) / (last - first), (last - first) / (high - low)
    zero_point = arith.floor(arith.minimum(arith.maximum(first - low / scale, first), last) + 0.5)
    least, most = (first - zero_point) * scale, (last - zero_point) * scale
    steps = arith.floor((clip(x, least, most) - least) * inverse - (zero_point - first) + 0.5)
    return arith.where(arith.equal(low, high), 0, steps * scale)

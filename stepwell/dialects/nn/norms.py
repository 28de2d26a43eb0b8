"""Reductions that measure size. Where `axes` is None, all axes are reduced."""

from __future__ import annotations

import math
from collections.abc import Sequence

from stepwell.dialects import arith, tensor
from stepwell.dialects.define import composite
from stepwell.dialects.nn.elementwise import is_inf, widened
from stepwell.dialects.nn.reduction import reduce
from stepwell.ir import Value

__all__ = ["log_sum_exp", "p_norm"]


@composite
def p_norm(x: Value, *, p: float = 2.0, axes: Sequence[int] | None = None, keep_dims: bool = False) -> Value:
    """sum(|x|^p)^(1/p). With p = 0 it counts non-zeros, and with +-inf it is the largest or least |x|."""
    size = abs(widened(x))

    def combined(terms: Value, combine: str = "add") -> Value:
        return reduce(terms, combine=combine, axes=axes, keep_dims=keep_dims)

    if math.isinf(p):
        result = combined(size, "max" if p > 0 else "min")
    elif p == 0:
        result = combined(arith.cast(arith.not_equal(size, 0), size.dtype))
    elif p in (1, 2):
        result = combined(size) if p == 1 else arith.sqrt(combined(size * size))
    else:
        result = arith.pow_(combined(arith.pow_(size, p)), 1 / p)
    return arith.cast(result, x.dtype)


@composite
def log_sum_exp(x: Value, *, axes: Sequence[int] | None = None, keep_dims: bool = False) -> Value:
    """log(sum(exp(x))), without overflow."""
    largest = reduce(widened(x), combine="max", axes=axes, keep_dims=True)
    shift = arith.where(is_inf(largest), 0, largest)
    total = reduce(arith.exp(widened(x) - shift), combine="add", axes=axes, keep_dims=keep_dims)
    return arith.cast(arith.log(total) + tensor.reshape(shift, shape=total.shape), x.dtype)

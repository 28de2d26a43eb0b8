"""Splits a large reduction over several axes in two, so that threads can share its first part."""

from __future__ import annotations

from stepwell.dialects import tensor
from stepwell.ir import Module, Op, dims
from stepwell.ir.rewriter import Replacement, rewrite, rule
from stepwell.ir.types import is_half
from stepwell.lowering.tensor import views

# Below this many elements for each result, a second kernel costs more than it saves.
_LEAST_TO_SPLIT = 256


def split_reductions(module: Module) -> None:
    """Split each large reduction in two, so that threads share the first part."""
    rewrite(module, [split_reduction])


@rule("tensor.reduce")
def split_reduction(op: Op) -> Replacement:
    (x,) = op.operands
    moving = views.moving_axes(x.shape)
    reduced = [axis for axis in moving if axis in op["axes"]]
    count = dims.estimate(dims.product(x.shape[axis] for axis in reduced))
    # Rows that lie one after another in memory are already a good unit of work.
    is_by_rows = len(reduced) < len(moving) and moving[-len(reduced) :] == reduced
    if len(reduced) < 2 or count < _LEAST_TO_SPLIT or is_by_rows or is_half(x.dtype):
        return None
    first = max(reversed(reduced), key=lambda axis: dims.estimate(x.shape[axis]))
    if x.dtype.kind != "f" and reduced == moving:
        return None  # checks of indices: small, and better served by one kernel
    partial = tensor.reduce(x, axes=[first], combine=op["combine"])
    others = [axis - (axis > first) for axis in op["axes"] if axis != first]
    return tensor.reduce(partial, axes=others, combine=op["combine"])

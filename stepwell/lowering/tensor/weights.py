"""Folds constant scales and shifts into the contraction before them.

This reassociates float arithmetic, so it assumes finite data, and the pass is optional.
"""

from __future__ import annotations

import numpy as np

from stepwell.dialects import tensor
from stepwell.ir import Module, Op, Value, builder, located
from stepwell.ir.rewriter import Replacement, rewrite, rule, use_count
from stepwell.ir.types import F32, F64
from stepwell.lowering.tensor import views
from stepwell.lowering.tensor.folding import stored_constant
from stepwell.lowering.tensor.simplify import RULES
from stepwell.lowering.tensor.views import producer

# How many ops are followed back to find weights: to fold a scale in, to merge two shifts, and to tell that an
# op lies in a layer's epilogue.
_SCALE_STEPS, _SHIFT_STEPS, _EPILOGUE_STEPS = 6, 4, 10


def fold_weights(module: Module) -> None:
    rewrite(module, [*RULES, fold_scale, merge_shifts], merge=True)


def _with_constant(op: Op | None) -> tuple[Value, Value] | None:
    """The operands of a float op on a tensor and a finite constant, with the constant second."""
    if op is None or op.result.dtype not in (F32, F64) or 0 in op.result.shape:
        return None
    x, constant = op.operands
    if op.name in ("arith.add", "arith.mul") and stored_constant(constant) is None:
        x, constant = constant, x
    array = stored_constant(constant)
    if array is None or x.type != op.result.type or not np.isfinite(array).all():
        return None
    return x, constant


def _as_shift(value: Value) -> tuple[Value, Value] | None:
    """`value` as x + constant, if nothing else reads it."""
    op = producer(value, "arith.add") or producer(value, "arith.sub")
    if op is None or use_count(value) > 1 or (operands := _with_constant(op)) is None:
        return None
    return operands if op.name == "arith.add" else (operands[0], -operands[1])


@rule("arith.mul", "arith.div")
def fold_scale(op: Op) -> Replacement:
    if (operands := _with_constant(op)) is None:
        return None
    x, factor = operands
    if op.name == "arith.div":
        array = stored_constant(factor)
        if array is None or not (np.abs(array) > 1e-30).all():
            return None
        factor = 1 / factor
    scaled = _scaled(x, factor, _SCALE_STEPS)
    if scaled is not None or not _follows_weights(x, _EPILOGUE_STEPS):
        return scaled
    if op.name == "arith.div":  # in an epilogue, a product is several times cheaper than a quotient
        return x * factor
    inner = _with_constant(producer(x, "arith.mul"))
    return inner[0] * (inner[1] * factor) if inner and inner[1].rank == factor.rank == 0 else None


def _follows_weights(x: Value, steps: int) -> bool:
    if x.op is None or steps == 0:
        return False
    if x.op.name == "tensor.contract":
        return stored_constant(x.op.operands[1]) is not None
    is_transparent = x.op.dialect == "arith" or x.op.name in ("tensor.reshape", "tensor.view")
    return is_transparent and any(_follows_weights(value, steps - 1) for value in x.op.operands if value.rank)


def _scaled(x: Value, factor: Value, steps: int) -> Value | None:
    """x * factor, with the factor taken into the weights that x was computed with."""
    if x.op is None or steps == 0 or use_count(x) > 1:
        return None
    with located(x.op.location.merge(builder.current().location)):
        return _scaled_result(x, x.op, factor, steps)


def _scaled_result(x: Value, op: Op, factor: Value, steps: int) -> Value | None:
    if op.name == "tensor.contract":
        return _scaled_contraction(op, factor)
    if op.name == "tensor.reshape" or (op.name == "tensor.view" and views.permutation(op) is not None):
        moved = _moved_before(op, factor)
        inner = None if moved is None else _scaled(op.operands[0], moved, steps - 1)
        return None if inner is None else builder.emit_like(op, [inner])
    if shift := _as_shift(x):
        inner = _scaled(shift[0], factor, steps - 1)
        return None if inner is None else inner + shift[1] * factor
    return None


def _varying_axes(factor: Value) -> list[int]:
    view = producer(factor, "tensor.view")
    return [k for k in views.moving_axes(factor.shape) if view is None or k in views.used_axes(view)]


def _moved_before(op: Op, factor: Value) -> Value | None:
    """A factor for a reshape's or transpose's result, as a factor for its operand."""
    if factor.rank == 0:
        return factor
    source, varying = op.operands[0].shape, _varying_axes(factor)
    if op.name == "tensor.view":
        origin = {result: axis for axis, result in (views.permutation(op) or {}).items()}
        return tensor.spread(views.with_only(factor, varying), source, [origin[axis] for axis in varying])
    runs = [run for run in views.matching_runs(source, factor.shape) if set(run[1]) & set(varying)]
    old, new = ([axis for run in runs for axis in run[side]] for side in (0, 1))
    if not all(isinstance(source[axis], int) for axis in old):
        return None
    compact = tensor.reshape(views.with_only(factor, new), shape=[source[axis] for axis in old])
    return tensor.spread(compact, source, old)


def _scaled_contraction(op: Op, factor: Value) -> Value | None:
    a, weights = op.operands
    _, right, out = tensor.contraction_labels(op["spec"])
    varying = _varying_axes(factor)
    if weights.constant is None or any(out[axis] not in right for axis in varying):
        return None
    weight_axes = [right.index(out[axis]) for axis in varying]
    per_weight = tensor.spread(views.with_only(factor, varying), weights.shape, weight_axes)
    return tensor.contract(a, weights * per_weight, spec=op["spec"])


@rule("arith.add", "arith.sub")
def merge_shifts(op: Op) -> Replacement:
    operands = _with_constant(op)
    if operands is None or not _follows_weights(operands[0], _SHIFT_STEPS):
        return None
    if (shift := _as_shift(operands[0])) is None:
        return None
    total = shift[1] + operands[1] if op.name == "arith.add" else shift[1] - operands[1]
    return shift[0] + total if stored_constant(total) is not None else None

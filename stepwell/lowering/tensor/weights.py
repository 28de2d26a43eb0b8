"""Folds constant scales and shifts into the contraction before them.

That changes how a result rounds, so it is done only where rounding is all that changes. Sums that would have
been exact, values that go on to a step such as `floor`, weights that would overflow and shifts that cancel
are left as the model has them.
"""

from __future__ import annotations

import numpy as np

from stepwell.dialects import tensor
from stepwell.ir import Module, Op, Trait, Value, builder, located
from stepwell.ir.rewriter import Replacement, rewrite, rule, use_count
from stepwell.ir.types import F32, F64
from stepwell.lowering.tensor import views
from stepwell.lowering.tensor.folding import constant_array, scalar_of, stored_constant
from stepwell.lowering.tensor.ranges import has_coarse_filter, is_step
from stepwell.lowering.tensor.simplify import STRUCTURAL, compute_before_broadcast
from stepwell.lowering.tensor.views import producer

# How many ops are followed back to find weights: to fold a scale in, to merge two shifts, and to tell that an
# op lies in a layer's epilogue.
_SCALE_STEPS, _SHIFT_STEPS, _EPILOGUE_STEPS = 6, 4, 10
# A shift this many times larger than what is left of it has itself rounded four bits off the data.
_MOST_CANCELLATION = 16


def fold_weights(module: Module) -> None:
    """Take constant scales and shifts into the weights and biases before them."""
    # Only what the model itself wrote is folded: an op that a rule emits may stand for one that is held.
    free = set(module.body.walk()) - _ops_before_steps(module)

    @rule("arith.mul", "arith.div")
    def fold_scale(op: Op) -> Replacement:
        return _with_scale_folded(op) if op in free else None

    @rule("arith.add", "arith.sub")
    def merge_shifts(op: Op) -> Replacement:
        return _with_shifts_merged(op) if op in free else None

    rewrite(module, [*STRUCTURAL, compute_before_broadcast, fold_scale, merge_shifts], merge=True)


def _ops_before_steps(module: Module) -> set[Op]:
    """The ops whose last bit may decide a `floor`, a comparison or the like, before any contraction."""
    decisive: set[Value] = set()
    found = set()
    for op in reversed(list(module.body.walk())):
        is_handed_on = op.regions or (op.name == "flow.yield" and op is not module.main.regions[0].ops[-1])
        if (
            is_handed_on
            or is_step(op, scalar_of)
            or (op.name != "tensor.contract" and decisive.intersection(op.results))
        ):
            found.add(op)
            decisive.update(op.operands)
    return found


def _keeps_range(before: Value, scaled: Value) -> bool:
    """Whether scaling made no number infinite, and none too small to keep its digits."""
    # A bias repeats along the other axes, whose sizes may be open.
    axes = _varying_axes(scaled)
    old, new = (constant_array(views.with_only(x, axes) if x.rank else x) for x in (before, scaled))
    if old is None or new is None:
        return False
    is_normal = np.abs(new) >= np.finfo(new.dtype).smallest_normal
    return bool(np.isfinite(new).all() and (is_normal | (old == 0)).all())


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


def _with_scale_folded(op: Op) -> Value | None:
    if (operands := _with_constant(op)) is None or not _follows_inexact_sum(operands[0], _EPILOGUE_STEPS):
        return None
    x, factor = operands
    if op.name == "arith.div":
        divisor, factor = factor, 1 / factor
        if not _keeps_range(divisor, factor):
            return None
    if (scaled := _scaled(x, factor, _SCALE_STEPS)) is not None:
        return scaled
    inner = _with_constant(producer(x, "arith.mul"))
    if inner and inner[1].rank == factor.rank == 0 and _keeps_range(factor, inner[1] * factor):
        return inner[0] * (inner[1] * factor)
    # In an epilogue, a product is several times cheaper than a quotient.
    return x * factor if op.name == "arith.div" else None


def _follows_inexact_sum(x: Value, steps: int) -> bool:
    """Whether x comes from a sum over constant weights that has rounded already."""
    if x.op is None or steps == 0:
        return False
    if x.op.name == "tensor.contract":
        return _is_inexact(x.op)
    is_transparent = x.op.dialect == "arith" or x.op.has(Trait.MOVES)
    return is_transparent and any(
        _follows_inexact_sum(value, steps - 1) for value in x.op.operands if value.rank
    )


def _is_inexact(contraction: Op) -> bool:
    """Every op in the steps after a layer asks, so the answer is kept."""
    known, key = builder.current().memo, (_is_inexact, contraction)
    if key not in known:
        weights = contraction.operands[1].constant
        _, right, out = tensor.contraction_labels(contraction["spec"])
        summed = [axis for axis, label in enumerate(right) if label not in out]
        known[key] = weights is not None and not has_coarse_filter(weights, summed)
    return bool(known[key])


def _scaled(x: Value, factor: Value, steps: int) -> Value | None:
    """x * factor, with the factor taken into the weights that x was computed with."""
    if x.op is None or steps == 0 or use_count(x) > 1:
        return None
    with located(x.op.location.merge(builder.current().location)):
        return _scaled_result(x, x.op, factor, steps)


def _scaled_result(x: Value, op: Op, factor: Value, steps: int) -> Value | None:
    if op.name == "tensor.contract":
        return _scaled_contraction(op, factor)
    if views.moves_each_once(op):
        moved = _moved_before(op, factor)
        inner = None if moved is None else _scaled(op.operands[0], moved, steps - 1)
        return None if inner is None else builder.emit_like(op, [inner])
    if shift := _as_shift(x):
        bias = shift[1] * factor
        if not _keeps_range(shift[1], bias):
            return None
        inner = _scaled(shift[0], factor, steps - 1)
        return None if inner is None else inner + bias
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
    scaled = weights * per_weight
    return tensor.contract(a, scaled, spec=op["spec"]) if _keeps_range(weights, scaled) else None


def _with_shifts_merged(op: Op) -> Value | None:
    operands = _with_constant(op)
    if operands is None or not _follows_inexact_sum(operands[0], _SHIFT_STEPS):
        return None
    if (shift := _as_shift(operands[0])) is None:
        return None
    total = shift[1] + operands[1] if op.name == "arith.add" else shift[1] - operands[1]
    first, left = stored_constant(shift[1]), stored_constant(total)
    if first is None or left is None or not np.isfinite(left).all():
        return None
    # Adding and taking away a large number is how programs round.
    is_kept = np.abs(first).max() <= _MOST_CANCELLATION * np.abs(left)
    return shift[0] + total if is_kept.mean() >= 0.5 else None

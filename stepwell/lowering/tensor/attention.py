"""Rewrites of a softmax and the product after it, found by their structure however they were exported.

They leave less work in an attention's stages. It is the `chain` pass that makes those one kernel.
"""

from __future__ import annotations

import math

from stepwell.dialects import arith, kernel, tensor
from stepwell.ir import Module, Op, Trait, Value, builder, dims
from stepwell.ir.rewriter import Replacement, rewrite, rule
from stepwell.ir.types import is_float
from stepwell.lowering.tensor import masks, views
from stepwell.lowering.tensor.folding import scalar_of
from stepwell.lowering.tensor.heads import share_heads
from stepwell.lowering.tensor.views import producer


def tighten_attention(module: Module) -> None:
    """Let grouped heads share their reads, skip what a causal mask hides, and divide after the product."""
    if any(op.name == "arith.exp" for op in module.body.walk()):
        share_heads(module)
        rewrite(module, [bound_exponent, divide_after_product, skip_masked_terms, skip_masked_products])


def _row_reduction(spread: Value, combine: str) -> Value | None:
    """The tensor x, if this value is x combined along its last axis and repeated along it again."""
    position = dims.indices(spread.rank)
    own = tuple(0 if size == 1 else index for index, size in zip(position, spread.shape, strict=True))
    found, at = views.behind_moves(spread, own)
    reduction = producer(found, "tensor.reduce")
    if reduction is None or (reduction["combine"], reduction["axes"]) != (combine, (spread.rank - 1,)):
        return None
    x = reduction.operands[0]
    x = band.operands[0] if (band := producer(x, "kernel.band")) else x
    return x if at == own[:-1] and x.shape[:-1] == spread.shape[:-1] else None


@rule("arith.exp")
def bound_exponent(op: Op) -> Replacement:
    """`x - max(x)` is never positive. Saying so lets a shorter form of `exp` serve."""
    shift = producer(op.operands[0], "arith.sub")
    if (
        shift is None
        or not op.result.rank
        or _row_reduction(shift.operands[1], "max") is not shift.operands[0]
    ):
        return None
    return arith.exp(arith.minimum(shift.result, 0))


def _exponentials_of(weights: Value) -> Value | None:
    """The exponentials, none of them above 1, of which these are each row's shares."""
    op = producer(weights, "arith.mul") or producer(weights, "arith.div")
    if op is None or op.operands[1].shape != weights.shape or not weights.rank:
        return None
    exponentials, total = op.operands
    if op.name == "arith.mul":
        view = producer(total, "tensor.view")
        inverse = view and producer(view.operands[0], "arith.div")
        if not view or not inverse or scalar_of(inverse.operands[0]) != 1:
            return None
        total = tensor.view(inverse.operands[1], **view.attributes)
    exp = producer(exponentials, "arith.exp")
    bound = exp and producer(exp.operands[0], "arith.min")
    shift = bound and producer(bound.operands[0], "arith.sub")
    is_shifted = shift and _row_reduction(shift.operands[1], "max") is shift.operands[0]
    return exponentials if is_shifted and _row_reduction(total, "add") is exponentials else None


def _without_nans(value: Value) -> Value | None:
    """x, if this is `where(x != x, 0, x)`, with which PyTorch gives zeros for a row that sees no key."""
    choice = producer(value, "arith.where")
    negation = choice and producer(choice.operands[0], "arith.not")
    test = negation and producer(negation.operands[0], "arith.equal")
    if choice and test and scalar_of(choice.operands[1]) == 0 and {*test.operands} == {choice.operands[2]}:
        return choice.operands[2]
    return None


@rule("tensor.contract")
def divide_after_product(op: Op) -> Replacement:
    weights, values = op.operands
    left, _, out = tensor.contraction_labels(op["spec"])
    if [label for label in left if label not in out] != list(left[-1:]):
        return None
    moves = []
    while weights.op is not None and weights.op.has(Trait.MOVES) and _keeps_rows(weights.op):
        moves.append(weights.op)
        weights = weights.op.operands[0]
    unguarded = _without_nans(weights)
    if (exponentials := _exponentials_of(weights if unguarded is None else unguarded)) is None:
        return None
    for move in reversed(moves):
        exponentials = builder.emit_like(move, [exponentials])
    # A row's total is at least 1, unless the row is empty.
    total = arith.maximum(tensor.reduce(exponentials, axes=[len(left) - 1], combine="add"), 1)
    share = tensor.spread(1 / total, op.result.shape, [out.index(label) for label in left[:-1]])
    result = tensor.contract(exponentials, values, spec=op["spec"]) * share
    return result if unguarded is None else arith.where(arith.equal(share, share), result, 0)


def _keeps_rows(move: Op) -> bool:
    source, rank = move.operands[0], move.result.rank
    if not (rank and source.rank) or source.shape[-1] != move.result.shape[-1]:
        return False
    *others, last = views.source_position(move, dims.indices(rank))
    return last == dims.index(rank - 1) and all(dims.coefficient(index, last) == 0 for index in others)


def _banded(x: Value, axis: int, neutral: float) -> Value | None:
    if (
        producer(x, "kernel.band")
        or not is_float(x.dtype)
        or (stop := masks.end_of(x, axis, neutral)) is None
    ):
        return None
    return kernel.band(x, axis=axis, stop=stop)


@rule("tensor.reduce")
def skip_masked_terms(op: Op) -> Replacement:
    neutral = {"max": -math.inf, "add": 0}.get(op["combine"])
    if (
        neutral is None
        or len(op["axes"]) != 1
        or (x := _banded(op.operands[0], op["axes"][0], neutral)) is None
    ):
        return None
    return builder.emit_like(op, [x])


@rule("tensor.contract")
def skip_masked_products(op: Op) -> Replacement:
    left, _, out = tensor.contraction_labels(op["spec"])
    summed = [axis for axis, label in enumerate(left) if label not in out]
    if len(summed) != 1 or (weights := _banded(op.operands[0], summed[0], 0)) is None:
        return None
    return builder.emit_like(op, [weights, op.operands[1]])

"""Rewrites that only remove work. None of them changes a NaN, an infinity, a wrap-around or a lossy cast."""

from __future__ import annotations

import numpy as np

from stepwell.dialects import arith, tensor
from stepwell.ir import Module, Op, Value, builder, dims
from stepwell.ir.rewriter import Replacement, inline, rewrite, rule, use_count
from stepwell.ir.types import BOOL, F32, F64, is_float, is_half, is_integer
from stepwell.lowering.tensor import views
from stepwell.lowering.tensor.folding import FOLDING, scalar_of, stored_constant
from stepwell.lowering.tensor.ranges import fits
from stepwell.lowering.tensor.views import producer


def simplify(module: Module) -> None:
    """Fold constants, compose views, and drop repeated and dead ops."""
    rewrite(module, RULES, merge=True)


@rule("flow.require")
def drop_proven_check(op: Op) -> Replacement:
    return () if dims.proven(op["not_negative"] >= 0) else None


@rule("flow.if")
def take_known_branch(op: Op) -> Replacement:
    condition = op.operands[0].constant
    return None if condition is None else inline(op.regions[0 if condition else 1])


@rule("tensor.view")
def compose_views(op: Op) -> Replacement:
    (x,), shape = op.operands, op.result.shape
    own = [0 if size == 1 else i for size, i in zip(shape, dims.indices(len(shape)), strict=True)]
    index = views.source_position(op, own)
    if shape == x.shape and index == tuple(own):
        return x
    inner = producer(x, "tensor.view")
    # A window over an irregular view would repeat its index arithmetic for every tap.
    if inner and (views.is_affine(inner) or op.result.rank <= x.rank or not views.is_expanding(op)):
        composed = views.source_position(inner, index)
        if not views.is_intricate(composed) or views.is_affine(inner):
            return tensor.view(inner.operands[0], shape=shape, index=composed)
    return None if index == op["index"] else tensor.view(x, shape=shape, index=index)


@rule("tensor.reshape")
def simplify_reshape(op: Op) -> Replacement:
    (x,), shape = op.operands, op.result.shape
    if inner := producer(x, "tensor.reshape"):
        return tensor.reshape(inner.operands[0], shape=shape)
    view = producer(x, "tensor.view")
    if view and views.keeps_order(view):
        return tensor.reshape(view.operands[0], shape=shape)
    if view and not views.used_axes(view):
        return tensor.view(view.operands[0], shape=shape, index=view["index"])
    old, new = views.moving_axes(x.shape), views.moving_axes(shape)
    if [x.shape[axis] for axis in old] != [shape[axis] for axis in new]:
        return None
    index = [dims.index(new[old.index(axis)]) if axis in old else 0 for axis in range(x.rank)]
    return tensor.view(x, shape=shape, index=index)


@rule("tensor.pad")
def merge_pads(op: Op) -> Replacement:
    (x,), inner = op.operands, producer(op.operands[0], "tensor.pad")
    if all(amount == 0 for amount in op["low"] + op["high"]):
        return x
    if inner is None or float(inner["fill"]).hex() != float(op["fill"]).hex():
        return None
    low, high = ([a + b for a, b in zip(op[side], inner[side], strict=True)] for side in ("low", "high"))
    return tensor.pad(inner.operands[0], low=low, high=high, fill=op["fill"])


@rule("arith.cast", "arith.add", "arith.sub", "arith.mul")
def compute_before_pad(op: Op) -> Replacement:
    """The kernel before a pad can then do the op as it writes the interior."""
    x, *others = op.operands
    pad = producer(x, "tensor.pad")
    if pad is None or use_count(x) > 1 or any(scalar_of(value) is None for value in others):
        return None
    fill = builder.emit_like(op, [tensor.constant(pad["fill"], x.dtype), *others])
    interior = builder.emit_like(op, [pad.operands[0], *others])
    return tensor.pad(interior, low=pad["low"], high=pad["high"], fill=scalar_of(fill))


@rule("tensor.concat")
def drop_empty_parts(op: Op) -> Replacement:
    parts = [part for part in op.operands if part.shape[op["axis"]] != 0] or [op.operands[0]]
    if len(parts) == 1:
        return parts[0]
    return tensor.concat(*parts, axis=op["axis"]) if len(parts) < len(op.operands) else None


@rule("tensor.reduce")
def drop_unit_reduction(op: Op) -> Replacement:
    (x,) = op.operands
    return tensor.reshape(x, shape=op.result.shape) if all(x.shape[k] == 1 for k in op["axes"]) else None


@rule("arith.")
def compute_before_broadcast(op: Op) -> Replacement:
    """An element op on operands that all repeat along an axis need only run once along it."""
    if op.result.rank == 0 or 0 in op.result.shape:
        return None
    operands = [_scalar_behind(value) for value in op.operands]
    spread = [producer(value, "tensor.view") for value in operands if value.rank]
    used = {axis for view in spread for axis in (views.used_axes(view) if view else range(op.result.rank))}
    shape = op.result.shape
    kept = [axis for axis in range(len(shape)) if axis in used]
    if spread and all(axis in used for axis in views.moving_axes(shape)):
        is_same = all(a is b for a, b in zip(operands, op.operands, strict=True))
        return None if is_same else builder.emit_like(op, operands)
    narrowed = [views.with_only(value, kept) if value.rank else value for value in operands]
    return tensor.spread(builder.emit_like(op, narrowed), shape, kept)


def _scalar_behind(value: Value) -> Value:
    view = producer(value, "tensor.view")
    if view and value.rank and view.operands[0].size == 1:
        return views.with_only(view.operands[0], [])
    is_one_number = value.rank and value.size == 1 and value.constant is not None
    return views.with_only(value, []) if is_one_number else value


@rule("arith.add", "arith.sub", "arith.mul", "arith.div", "arith.pow")
def drop_neutral_operand(op: Op) -> Replacement:
    x, y = op.operands
    if op.name in ("arith.add", "arith.mul") and scalar_of(y) is None:
        x, y = y, x
    number = scalar_of(y)
    if number is None or x.type != op.result.type:
        return None
    if op.name in ("arith.add", "arith.sub"):
        # Adding +0.0 turns -0.0 into +0.0, so it stays.
        is_neutral = number == 0 and (not is_float(x.dtype) or np.signbit(number) == (op.name == "arith.add"))
        return x if is_neutral else None
    return x if number == 1 else None


@rule("arith.sub")
def share_equal_offsets(op: Op) -> Replacement:
    """Symmetric weights have a zero point for each column, and all are the same."""
    x, offset = op.operands
    stored = stored_constant(offset)
    if stored is None or not (x.rank and offset.rank and is_integer(x.dtype)):
        return None
    return x - stored.item(0) if stored.size and stored.min() == stored.max() else None


@rule("arith.add", "arith.sub")
def merge_integer_offsets(op: Op) -> Replacement:
    """As where one layer adds a zero point and the next takes it off."""
    x, offset = op.operands
    inner = producer(x, "arith.add") or producer(x, "arith.sub")
    if inner is None or not is_integer(x.dtype) or None in (scalar_of(offset), scalar_of(inner.operands[1])):
        return None
    first, second = (o.operands[1] if o.name == "arith.add" else -o.operands[1] for o in (inner, op))
    return inner.operands[0] + (first + second)


@rule("arith.pow")
def expand_small_power(op: Op) -> Replacement:
    x, exponent = op.operands[0], scalar_of(op.operands[1])
    if x.type != op.result.type or is_half(x.dtype):
        return None
    return x * x if exponent == 2 else x * x * x if exponent == 3 else None


@rule("arith.div")
def divide_by_power_of_two(op: Op) -> Replacement:
    x, divisor = op.operands[0], scalar_of(op.operands[1])
    if divisor is None or x.dtype not in (F32, F64) or not 2**-60 < abs(divisor) < 2**60:
        return None
    return x * (1 / divisor) if abs(np.frexp(divisor)[0]) == 0.5 else None


@rule("arith.cast")
def skip_lossless_cast(op: Op) -> Replacement:
    inner = producer(op.operands[0], "arith.cast")
    if inner is None:
        return None
    source, middle = inner.operands[0].dtype, inner.result.dtype
    if is_float(source):
        is_lossless = is_float(middle) and middle.itemsize > source.itemsize
    else:
        is_lossless = source == BOOL or fits(inner.operands[0], middle)
    return arith.cast(inner.operands[0], op.result.dtype) if is_lossless else None


@rule("arith.where")
def choose_known_side(op: Op) -> Replacement:
    condition, a, b = op.operands
    known = scalar_of(condition)
    return None if known is None else tensor.broadcast_to(a if known else b, op.result.shape)


STRUCTURAL = [*FOLDING, compose_views, simplify_reshape, merge_pads]
"""The rules that later passes run beside their own, to tidy what they emit."""

RULES = [
    *STRUCTURAL,
    drop_proven_check,
    take_known_branch,
    compute_before_pad,
    drop_empty_parts,
    drop_unit_reduction,
    compute_before_broadcast,
    drop_neutral_operand,
    share_equal_offsets,
    merge_integer_offsets,
    expand_small_power,
    divide_by_power_of_two,
    skip_lossless_cast,
    choose_known_side,
]

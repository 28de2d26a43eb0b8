"""Attention, for the formats that name it. Its tensors are [..., heads, steps, depth].

It expands to the products and the softmax that other exports spell out, so both become the same kernel.
"""

from __future__ import annotations

import functools
import math

from stepwell.dialects import arith, flow, tensor
from stepwell.dialects.define import check, composite, replaced
from stepwell.dialects.nn.creation import positions
from stepwell.dialects.nn.elementwise import widened
from stepwell.dialects.nn.linear import matmul
from stepwell.dialects.nn.movement import concat, move_axis, slice_axis
from stepwell.dialects.nn.normalization import softmax
from stepwell.dialects.nn.reduction import reduce
from stepwell.ir import Dim, DType, Shape, Value, dims


@composite
def attention(
    query: Value,
    key: Value,
    value: Value,
    bias: Value | None = None,
    is_seen: Value | None = None,
    sinks: Value | None = None,
    *,
    scale: float | None = None,
    cap: float | None = None,
    causal_past: Dim | None = None,
    precision: DType | None = None,
) -> Value:
    """The values, mixed by the `attention_weights` of the `attention_scores`.

    Runs of heads may share a key and a value. A query that is left with no key gives zeros.
    """
    scores = attention_scores(query, key, bias, is_seen, scale=scale, cap=cap, causal_past=causal_past)
    mixed = _product_by_head(attention_weights(scores, sinks, precision=precision), value)
    if bias is not None or is_seen is not None:  # a causal mask alone always leaves a key
        is_finite = None if bias is None else arith.not_equal(bias, -math.inf)
        is_left = _all_of(is_finite, is_seen, _is_earlier(scores.shape, causal_past))
        assert is_left is not None
        sees_any = reduce(is_left, combine="max", axes=[-1], keep_dims=True) if is_left.rank else is_left
        mixed = arith.where(tensor.broadcast_to(sees_any, mixed.shape), mixed, 0)
    return arith.cast(mixed, query.dtype)


@composite
def attention_scores(
    query: Value,
    key: Value,
    bias: Value | None = None,
    is_seen: Value | None = None,
    *,
    scale: float | None = None,
    cap: float | None = None,
    causal_past: Dim | None = None,
) -> Value:
    """Each query times each key and `scale`, limited to +-`cap` by a tanh, plus `bias`, in float32 or wider.

    `scale` is 1/sqrt(depth) unless given. A score is minus infinity where `is_seen` is false, and, if the
    first query has `causal_past` keys before its own, for each key after a query's own.
    """
    check(min(query.rank, key.rank) >= 2, "queries and keys need an axis of steps and one of depth")
    scores = _product_by_head(query, move_axis(key, -1, -2))
    depth = arith.scalar(dims.maximum(query.shape[-1], 1), scores.dtype)
    scores = scores * (1 / arith.sqrt(depth) if scale is None else scale)
    if cap is not None:
        scores = arith.tanh(scores / cap) * cap
    if bias is not None:
        scores = scores + tensor.broadcast_to(arith.cast(bias, scores.dtype), scores.shape)
    if (is_left := _all_of(is_seen, _is_earlier(scores.shape, causal_past))) is not None:
        scores = arith.where(tensor.broadcast_to(is_left, scores.shape), scores, -math.inf)
    return scores


@composite
def attention_weights(scores: Value, sinks: Value | None = None, *, precision: DType | None = None) -> Value:
    """A softmax along the keys, in `precision`. A sink is one more score, whose share goes nowhere."""
    keys = scores.shape[-1]
    if sinks is not None:
        column = tensor.broadcast_to(arith.cast(sinks, scores.dtype), (*scores.shape[:-1], 1))
        scores = concat(scores, column, axis=-1)
    weights = softmax(scores if precision is None else arith.cast(scores, precision))
    return arith.cast(
        weights if sinks is None else slice_axis(weights, scores.rank - 1, 0, keys), scores.dtype
    )


def _is_earlier(shape: Shape, past: Dim | None) -> Value | None:
    return None if past is None else positions(shape[-2:], 1) <= positions(shape[-2:], 0) + past


def _all_of(*conditions: Value | None) -> Value | None:
    given = [condition for condition in conditions if condition is not None]
    return functools.reduce(arith.and_, given) if given else None


def _product_by_head(a: Value, b: Value) -> Value:
    has_groups = min(a.rank, b.rank) >= 3 and a.shape[-3] != b.shape[-3]
    return matmul(widened(a), with_heads(widened(b), a.shape[-3]) if has_groups else widened(b))


def with_heads(x: Value, heads: Dim) -> Value:
    """[..., groups, steps, depth] with each group repeated, by a view, for the heads that share it."""
    axis = x.rank - 3
    groups = x.shape[axis]
    repeats = dims.floordiv(heads, groups)
    flow.require(dims.equal(groups * repeats, heads), "{} heads cannot share {} groups", heads, groups)
    position = dims.indices(x.rank)
    index = replaced(position, axis, dims.floordiv(position[axis], repeats))
    return tensor.view(x, shape=replaced(x.shape, axis, heads), index=index)

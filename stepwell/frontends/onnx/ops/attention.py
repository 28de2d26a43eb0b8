"""The standard's Attention, and the steps that `com.microsoft`'s share with it.

Inside, all tensors are [batch, heads, steps, depth].
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from stepwell.dialects import arith, nn, tensor
from stepwell.dialects.define import check
from stepwell.frontends import idioms
from stepwell.frontends.onnx.node import Node, converts
from stepwell.ir import Dim, Shape, Value, dims
from stepwell.ir.types import BOOL, F64, I64


def split_heads(x: Value, count: Dim) -> Value:
    """[batch, steps, heads * depth] with its heads apart. A tensor of rank 4 already has them so."""
    if x.rank == 4:
        return x
    check(x.rank == 3, f"{x.type} must have rank 3")
    batch, steps, width = x.shape
    return nn.move_axis(nn.reshape(x, shape=[batch, steps, count, dims.floordiv(width, count)]), 2, 1)


def joined_heads(x: Value) -> Value:
    batch, heads, steps, depth = x.shape
    return nn.reshape(nn.move_axis(x, 1, 2), shape=[batch, steps, heads * depth])


def grouped_product(a: Value, b: Value) -> Value:
    """A product for each head of a, where runs of its heads share one of b's."""
    return nn.matmul(nn.widened(a), idioms.with_heads(nn.widened(b), a.shape[1]))


def scaled_scores(query: Value, key: Value, scale: float | None) -> Value:
    products = grouped_product(query, nn.move_axis(key, 3, 2))
    return products * (
        1 / arith.sqrt(arith.scalar(query.shape[3], products.dtype)) if scale is None else scale
    )


def capped(scores: Value, cap: float | None) -> Value:
    return arith.tanh(scores / cap) * cap if cap and cap > 0 else scores


def _covering_mask(node: Node, keys: Dim) -> Value | None:
    """The mask with a column for every key. It hides those that it does not reach."""
    if (mask := node.optional(3)) is None:
        return None
    mask = nn.unsqueeze(mask, axes=range(4 - mask.rank))
    if mask.shape[3] == keys or (mask.shape[3] == 1 and node.opset < 24):
        return mask
    high = [0, 0, 0, dims.maximum(keys - mask.shape[3], 0)]
    padded = nn.pad(mask, low=[0] * 4, high=high, fill=0 if mask.dtype == BOOL else -math.inf)
    return tensor.conform(padded, (*mask.shape[:3], keys), "the mask covers {} keys, but there are {}")


def _within_reach(node: Node, shape: Shape, past: Dim) -> list[Value]:
    """The conditions on positions that a key must meet to count for a query."""
    batch, _, steps, keys = shape
    grid = (1, 1, steps, keys)
    columns, places = nn.positions(grid, 3), nn.positions(grid, 2)
    conditions = []
    if (given := node.optional(6)) is None:
        places = places + past
    else:
        lengths = nn.reshape(arith.cast(given, I64), shape=[batch, 1, 1, 1])
        places = places + lengths - steps
        conditions.append(columns < lengths)
    if node.flag("is_causal"):
        conditions.append(columns <= places)
    if (left := node.get("left_window_size", -1)) >= 0:
        conditions.append(columns >= places - left)
    if (right := node.get("right_window_size", -1)) >= 0:
        conditions.append(columns <= places + right)
    return conditions


@converts("Attention")
def attention(node: Node) -> Sequence[Value]:
    query, key, value = map(node.input, range(3))
    if query.rank == 3:
        query = split_heads(query, node["q_num_heads"])
        key, value = (split_heads(x, node["kv_num_heads"]) for x in (key, value))
    check(query.rank == key.rank == value.rank == 4, "its operands must all have rank 3, or all rank 4")
    past: Dim = 0
    if (past_key := node.optional(4)) is not None:
        key, value = nn.concat(past_key, key, axis=2), nn.concat(node.input(5), value, axis=2)
        past = past_key.shape[2]

    products = scaled_scores(query, key, node.get("scale"))
    limited = scores = capped(products, node.get("softcap"))
    mask = _covering_mask(node, key.shape[2])
    conditions = _within_reach(node, scores.shape, past)
    if mask is not None and mask.dtype == BOOL:
        conditions.append(mask)
    elif mask is not None:
        scores = scores + tensor.broadcast_to(arith.cast(mask, scores.dtype), scores.shape)
    if conditions:
        is_seen = tensor.broadcast_to(functools.reduce(arith.and_, conditions), scores.shape)
        scores = arith.where(is_seen, scores, -math.inf)
    precision = F64 if node.dtype("softmax_precision", scores.dtype) == F64 else scores.dtype
    weights = arith.cast(nn.softmax(arith.cast(scores, precision)), scores.dtype)
    result = grouped_product(weights, value)

    # A query that sees no key gives zeros. The causal condition alone always leaves it one.
    if mask is not None and mask.dtype != BOOL:
        conditions.append(arith.not_equal(mask, -math.inf))
    if len(conditions) > node.flag("is_causal"):
        sees_any = nn.reduce(
            functools.reduce(arith.and_, conditions), combine="max", axes=[3], keep_dims=True
        )
        result, weights = (
            arith.where(tensor.broadcast_to(sees_any, x.shape), x, 0) for x in (result, weights)
        )
    result = arith.cast(result, query.dtype)
    shown = node.choice("qk_matmul_output_mode", dict(enumerate([products, limited, scores, weights])), 0)
    return [joined_heads(result) if node.x.rank == 3 else result, key, value, arith.cast(shown, query.dtype)]

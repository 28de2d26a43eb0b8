"""The standard's Attention, and the steps that `com.microsoft`'s share with it.

Inside, all tensors are [batch, heads, steps, depth].
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from stepwell.dialects import arith, nn, tensor
from stepwell.dialects.define import check
from stepwell.frontends.onnx.node import Node, converts
from stepwell.ir import Dim, Value, dims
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


def softcap_of(node: Node) -> float | None:
    cap: float = node.get("softcap", 0)
    return cap if cap > 0 else None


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


def _within_reach(node: Node, query: Value, keys: Dim, past: Dim) -> list[Value]:
    """The conditions on positions that a key must meet to count for a query, but for a plain causal one."""
    batch, _, steps, _ = query.shape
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

    bias = _covering_mask(node, key.shape[2])
    conditions = _within_reach(node, query, key.shape[2], past)
    if bias is not None and bias.dtype == BOOL:
        conditions.append(bias)
        bias = None
    is_seen = functools.reduce(arith.and_, conditions) if conditions else None
    scale, cap = node.get("scale"), softcap_of(node)
    causal_past = past if node.flag("is_causal") and node.optional(6) is None else None
    precision = F64 if node.dtype("softmax_precision", query.dtype) == F64 else None
    result = nn.attention(
        query, key, value, bias, is_seen, scale=scale, cap=cap, causal_past=causal_past, precision=precision
    )
    results = [joined_heads(result) if node.x.rank == 3 else result, key, value]

    # The last output shows the scores after the products, the cap, the masks or the softmax.
    stage = node.choice("qk_matmul_output_mode", dict(enumerate(["products", "cap", "masks", "softmax"])), 0)
    if not node.is_wanted(3):
        return results
    if stage in ("products", "cap"):
        shown = nn.attention_scores(query, key, scale=scale, cap=cap if stage == "cap" else None)
    else:
        shown = nn.attention_scores(query, key, bias, is_seen, scale=scale, cap=cap, causal_past=causal_past)
    if stage == "softmax":
        shown = arith.where(
            arith.equal(shown, -math.inf), 0, nn.attention_weights(shown, precision=precision)
        )
    return [*results, arith.cast(shown, query.dtype)]

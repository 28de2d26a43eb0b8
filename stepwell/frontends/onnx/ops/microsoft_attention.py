"""The attention ops of the domain `com.microsoft`. Inside, all tensors are [batch, heads, steps, depth]."""

from __future__ import annotations

import math
from collections.abc import Sequence

from stepwell.dialects import arith, flow, nn, shapes, tensor
from stepwell.dialects.define import check, replaced
from stepwell.frontends import idioms
from stepwell.frontends.onnx.node import Node, converts
from stepwell.frontends.onnx.ops.microsoft import plus
from stepwell.ir import Dim, Shape, Value, dims
from stepwell.ir.types import I64

_MASKED = -10000.0
"""What a mask adds to the scores that it hides, unless the node says otherwise."""


def _split_heads(x: Value, count: Dim) -> Value:
    """[batch, steps, heads * depth] with its heads apart. A tensor of rank 4 already has them so."""
    if x.rank == 4:
        return x
    check(x.rank == 3, f"{x.type} must have rank 3")
    batch, steps, width = x.shape
    return nn.move_axis(nn.reshape(x, shape=[batch, steps, count, dims.floordiv(width, count)]), 2, 1)


def _joined_heads(x: Value) -> Value:
    batch, heads, steps, depth = x.shape
    return nn.reshape(nn.move_axis(x, 1, 2), shape=[batch, steps, heads * depth])


def _grouped_product(a: Value, b: Value) -> Value:
    """A product for each head of a, where runs of its heads share one of b's."""
    (batch, heads, rows, inner), groups = a.shape, b.shape[1]
    stacked = nn.reshape(nn.widened(a), shape=[batch, groups, dims.floordiv(heads, groups) * rows, inner])
    return nn.reshape(nn.matmul(stacked, nn.widened(b)), shape=[batch, heads, rows, b.shape[3]])


def _scores(node: Node, query: Value, key: Value) -> Value:
    products = _grouped_product(query, nn.move_axis(key, 3, 2))
    scale = node.get("scale") or 1 / arith.sqrt(arith.scalar(query.shape[3], products.dtype))
    return products * scale


def _biased(scores: Value, bias: Value | None) -> Value:
    return scores if bias is None else scores + tensor.broadcast_to(nn.widened(bias), scores.shape)


def _mixed(weights: Value, value: Value) -> Value:
    return arith.cast(_joined_heads(_grouped_product(weights, value)), value.dtype)


def _unmasked(mask: Value, scores: Value) -> Value:
    """Which keys count, given each sample's length, or flags for its keys and perhaps for each query."""
    check(1 <= mask.rank <= 3, f"the mask must have rank 1, 2 or 3, but is {mask.type}")
    if mask.rank == 1:
        return nn.positions(scores.shape, 3) < nn.along_axis(arith.cast(mask, I64), scores, 0)
    return tensor.broadcast_to(nn.unsqueeze(mask > 0, axes=range(1, 5 - mask.rank)), scores.shape)


def _attend(
    node: Node, query: Value, key: Value, value: Value, mask: Value | None, bias: Value | None, past: Dim
) -> Value:
    """The first `past` keys come before the first query."""
    scores = _biased(_scores(node, query, key), bias)
    if mask is not None:
        scores = arith.where(_unmasked(mask, scores), scores, scores + node.get("mask_filter_value", _MASKED))
    if node.flag("unidirectional"):
        # A lone query sees every key, even those of another sequence.
        is_earlier = nn.positions(scores.shape, 3) <= nn.positions(scores.shape, 2) + past
        scores = arith.where(is_earlier | (arith.scalar(query.shape[2], I64) <= 1), scores, -math.inf)
    return _mixed(nn.softmax(scores), value)


def self_attention(
    node: Node, projected: Value, mask: Value | None, cache: Value | None, bias: Value | None = None
) -> Sequence[Value | None]:
    """Attention among queries, keys and values that lie side by side. A cache stacks keys and values."""
    node.refuse("do_rotary", "past_present_share_buffer")
    widths = node.get("qkv_hidden_sizes") or [projected.shape[-1] // 3] * 3
    parts = nn.split(projected, axis=2, sizes=widths)
    query, key, value = (_split_heads(part, node["num_heads"]) for part in parts)
    if cache is not None:
        past_key, past_value = nn.unstack(cache, axis=0, count=2)
        key, value = nn.concat(past_key, key, axis=2), nn.concat(past_value, value, axis=2)
    result = _attend(node, query, key, value, mask, bias, past=key.shape[2] - query.shape[2])
    return [result, nn.stack(key, value, axis=0) if node.is_wanted(1) else None]


@converts("com.microsoft.Attention")
def attention(node: Node) -> Sequence[Value | None]:
    projected = plus(nn.matmul(node.x, node.input(1)), node.optional(2))
    return self_attention(node, projected, node.optional(3), node.optional(4), node.optional(5))


@converts("com.microsoft.MultiHeadAttention")
def multi_head_attention(node: Node) -> Sequence[Value]:
    node.refuse(inputs=[8, 9], outputs=[3])
    operands = [node.input(position) for position in range(3)]
    if (biases := node.optional(3)) is not None:
        width = node.x.shape[-1]
        parts = nn.split(biases, axis=0, sizes=[width, width, biases.size - 2 * width])
        # Keys and values whose heads are apart come from a cache, and have had their bias.
        operands = [x + part if x.rank == 3 else x for x, part in zip(operands, parts, strict=True)]
    query, key, value = (_split_heads(x, node["num_heads"]) for x in operands)
    past: Dim = 0
    if (past_key := node.optional(6)) is not None:
        key, value = nn.concat(past_key, key, axis=2), nn.concat(node.input(7), value, axis=2)
        past = past_key.shape[2]
    return [_attend(node, query, key, value, node.optional(4), node.optional(5), past), key, value]


def _rotated(x: Value, places: Value, cosines: Value, sines: Value, is_interleaved: bool) -> Value:
    """Turn pairs of x by the angles at `places` [batch, steps]. What the tables do not cover stays."""
    cos, sin = (nn.unsqueeze(nn.take(nn.widened(t), places, wrap=False), axes=[1]) for t in (cosines, sines))
    pairs, outer = cosines.shape[1], x.shape[:3]
    turned, rest = nn.split(nn.widened(x), axis=3, sizes=[2 * pairs, x.shape[3] - 2 * pairs])
    axis, layout = (4, [pairs, 2]) if is_interleaved else (3, [2, pairs])
    a, b = nn.unstack(nn.reshape(turned, shape=[*outer, *layout]), axis=axis, count=2)
    turned = nn.reshape(nn.stack(a * cos - b * sin, a * sin + b * cos, axis=axis), shape=turned.shape)
    return arith.cast(nn.concat(turned, rest, axis=3), x.dtype)


@converts("com.microsoft.RotaryEmbedding")
def rotary_embedding(node: Node) -> Value:
    node.refuse("is_packed_batching")
    x, places, cosines, sines = node.operands
    if width := node.get("rotary_embedding_dim"):
        cosines = tensor.conform(cosines, [cosines.shape[0], width // 2], "the tables have {} angles, not {}")
    heads = _split_heads(x, node.get("num_heads") or dims.floordiv(x.shape[-1], 2 * cosines.shape[1]))
    if places.rank < 2:
        places = nn.reshape(places, shape=()) + nn.positions([1, heads.shape[2]], 1)
    result = _rotated(heads, places, cosines, sines, node.flag("interleaved"))
    return result if x.rank == 4 else _joined_heads(result)


def _cached(past: Value | None, new: Value, starts: Value, total: Dim) -> Value:
    """Each sample's past up to its start, then its new steps, then zeros. A cache never gets shorter."""
    length = shapes.as_size(total if past is None else dims.maximum(total, past.shape[2]))
    shape = replaced(new.shape, 2, length)
    cache = nn.full(arith.scalar(0, new.dtype), shape=shape)
    if past is not None:
        extended = tensor.conform(nn.pad(past, low=[0] * 4, high=[0, 0, length - past.shape[2], 0]), shape)
        cache = arith.where(nn.positions(shape, 2) < nn.along_axis(starts, cache, 0), extended, cache)
    places = nn.positions(new.shape, 2) + nn.along_axis(starts, new, 0)
    return nn.put_along_axis(cache, places, new, axis=2, wrap=False)


def _grouped_operands(node: Node) -> Sequence[Value]:
    counts = [node["num_heads"], node["kv_num_heads"], node["kv_num_heads"]]
    if node.optional(1) is None:
        return nn.split(_split_heads(node.x, sum(counts)), axis=1, sizes=counts)
    return [_split_heads(node.input(position), count) for position, count in enumerate(counts)]


def _seen_keys(node: Node, shape: Shape, places: Value, ends: Value) -> Value:
    """Which keys count for the queries at `places`, in samples whose keys stop at `ends`."""
    columns = nn.positions(shape, 3)
    ages = tensor.spread(places, shape, [0, 2]) - columns
    is_seen = columns < tensor.spread(ends, shape, [0])
    if node.get("causal", 1):
        is_seen &= ages >= 0
    if (window := node.get("local_window_size", -1)) > 0:
        is_seen &= ages < window
    return is_seen


def _softmax_with_sinks(node: Node, scores: Value) -> Value:
    """A sink is one more score for each head, whose share of the weight goes nowhere."""
    if (given := node.optional(11)) is not None:
        sinks = nn.along_axis(nn.widened(given), scores, 1)
    elif node.get("smooth_softmax") == 1:
        sinks = arith.scalar(0, scores.dtype)
    else:
        return nn.softmax(scores)
    column = tensor.broadcast_to(sinks, replaced(scores.shape, 3, 1))
    return nn.slice_axis(nn.softmax(nn.concat(scores, column, axis=3)), 3, 0, scores.shape[3])


def _rotary_places(given: Value | None, places: Value, total: Dim) -> Value:
    """A first prompt counts on from the first of the given positions, and ignores the others."""
    if given is None:
        return places
    is_first_prompt = arith.equal(arith.scalar(total, I64), places.shape[1])
    return arith.where(is_first_prompt, places + idioms.box(given, [0, 0], [1, 1]), given)


@converts("com.microsoft.GroupQueryAttention")
def group_query_attention(node: Node) -> Sequence[Value]:
    node.refuse("sliding_window_cache", inputs=range(12, len(node.inputs)), outputs=[3])
    query, key, value = _grouped_operands(node)
    batch, _, steps, _ = query.shape
    flow.require(dims.equal(key.shape[2], steps), "there are {} keys for {} queries", key.shape[2], steps)
    total = shapes.dim_of(node.input(6))
    # The new steps are each sample's last, but a first prompt may be padded past its end.
    ends = nn.reshape(arith.cast(node.input(5), I64), shape=[batch]) + 1
    starts = arith.maximum(ends - steps, 0)
    places = nn.unsqueeze(starts, axes=[1]) + nn.positions([batch, steps], 1)
    if node.flag("do_rotary"):
        angles = _rotary_places(node.optional(9), places, total), node.input(7), node.input(8)
        query, key = (_rotated(x, *angles, node.flag("rotary_interleaved")) for x in (query, key))
    key = _cached(node.optional(3), key, starts, total)
    value = _cached(node.optional(4), value, starts, total)

    scores = _scores(node, query, key)
    if cap := node.get("softcap"):
        scores = arith.tanh(scores / cap) * cap
    if (bias := node.optional(10)) is not None:
        scores = _biased(scores, nn.pad(bias, low=[0] * 4, high=[0, 0, 0, key.shape[2] - bias.shape[3]]))
    is_seen = _seen_keys(node, scores.shape, places, ends)
    weights = _softmax_with_sinks(node, arith.where(is_seen, scores, -math.inf))
    # A padded query may see no key at all, which makes its softmax NaN.
    return [_mixed(arith.where(is_seen, weights, 0), value), key, value]

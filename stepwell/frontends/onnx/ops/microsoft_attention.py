"""The attention ops of the domain `com.microsoft`. Inside, all tensors are [batch, heads, steps, depth]."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from stepwell.dialects import arith, flow, nn, shapes, tensor
from stepwell.dialects.define import check, replaced
from stepwell.frontends import idioms
from stepwell.frontends.onnx.node import Node, converts
from stepwell.frontends.onnx.ops.attention import joined_heads, softcap_of, split_heads
from stepwell.frontends.onnx.ops.microsoft import plus
from stepwell.ir import Dim, Shape, Value, dims
from stepwell.ir.types import F32, I64, float_info

_MASKED = -10000.0
"""What a mask adds to the scores that it hides, unless the node says otherwise."""


def _between_bounds(mask: Value, batch: Dim, keys: Dim) -> Value:
    """Which keys count, given where each sample ends and then, for left padding, where each starts."""
    count, columns = mask.size, nn.positions((batch, 1, 1, keys), 3)
    is_known = dims.any_of(*(dims.equal(count, size) for size in (batch, 2 * batch, 3 * batch + 2)))
    flow.require(is_known, "a mask of {} positions does not fit a batch of {}", count, batch)

    def bounds(first: Dim) -> Value:
        return nn.along_axis(nn.slice_axis(arith.cast(mask, I64), 0, first, batch), columns, 0)

    if dims.proven(dims.equal(count, batch)):
        return columns < bounds(0)
    has_starts = dims.select(dims.equal(count, 2 * batch), 1, 0)
    return (columns < bounds(0)) & (columns >= bounds(count - batch) * has_starts)


def _unmasked(mask: Value, query: Value, keys: Dim, past: Dim) -> Value:
    """Which keys count, given bounds, or flags for each sample's keys and perhaps for each query."""
    check(1 <= mask.rank <= 4, f"the mask must have rank 1 to 4, but is {mask.type}")
    batch, _, steps, _ = query.shape
    if mask.rank == 1:
        return _between_bounds(mask, batch, keys)
    if mask.rank == 4:
        # It covers the longest sequence, of which these queries are a part.
        mask = idioms.box(mask, [0, 0, past, 0], [*mask.shape[:2], steps, keys])
    return nn.unsqueeze(mask > 0, axes=range(1, 5 - mask.rank))


class _Attended(NamedTuple):
    result: Value
    scores: Callable[[], Value]
    """Builds them, for the node that shows them."""


def _attended(
    node: Node, query: Value, key: Value, value: Value, mask: Value | None, bias: Value | None, past: Dim
) -> _Attended:
    """The first `past` keys come before the first query."""
    steps, keys = query.shape[2], key.shape[2]
    if mask is not None:
        filler = arith.scalar(node.get("mask_filter_value", _MASKED), F32)
        penalty = arith.where(_unmasked(mask, query, keys, past), 0, filler)
        bias = plus(penalty, None if bias is None else nn.widened(bias))
    causal_past = past if node.flag("unidirectional") else None
    is_seen = None
    if causal_past is not None and not dims.proven(keys <= past + steps):
        # The last query sees every key, even where there are more keys than queries.
        rows = nn.positions((steps, keys), 0)
        is_seen = (nn.positions((steps, keys), 1) <= rows + past) | (rows >= steps - 1)
        causal_past = None
    scale = node.get("scale") or None
    result = nn.attention(query, key, value, bias, is_seen, scale=scale, causal_past=causal_past)
    scores = functools.partial(
        nn.attention_scores, query, key, bias, is_seen, scale=scale, causal_past=causal_past
    )
    return _Attended(joined_heads(result), scores)


class _Cached(NamedTuple):
    kept: Value
    """The cache to give back."""
    used: Value
    """The steps in it that count."""


def _appended(past: Value | None, new: Value, filled: Value | None) -> _Cached:
    """A cache with new steps. If `filled` says how many it holds, it has room for them already."""
    if past is None or filled is None:
        joined = new if past is None else nn.concat(past, new, axis=2)
        return _Cached(joined, joined)
    start = shapes.as_size(shapes.dim_of(filled), "the length of the past")
    kept = nn.put_along_axis(past, nn.positions(new.shape, 2) + start, new, axis=2, wrap=False)
    return _Cached(kept, idioms.box(kept, [0] * 4, replaced(kept.shape, 2, start + new.shape[2])))


def _turned_by_step(node: Node, x: Value, past: Dim) -> Value:
    """Rotate with the usual angles, which fall from 1 towards 1/10000 of a radian for each step."""
    pairs = (node.get("rotary_embedding_dim") or x.shape[3]) // 2
    grid = (past + x.shape[2], pairs)
    angles = nn.positions(grid, 0, F32) * arith.exp(nn.positions(grid, 1, F32) * -math.log(10000) / pairs)
    places = nn.positions([1, x.shape[2]], 1) + past
    return _rotated(x, places, arith.cos(angles), arith.sin(angles), is_interleaved=False)


def self_attention(
    node: Node, projected: Value, mask: Value | None, cache: Value | None, bias: Value | None = None
) -> Sequence[Value | None]:
    """Attention among queries, keys and values that lie side by side. A cache stacks keys and values."""
    widths = node.get("qkv_hidden_sizes") or [projected.shape[-1] // 3] * 3
    parts = nn.split(projected, axis=2, sizes=widths)
    query, key, value = (split_heads(part, node["num_heads"]) for part in parts)
    past_key, past_value = (None, None) if cache is None else nn.unstack(cache, axis=0, count=2)
    is_shared = node.flag("past_present_share_buffer")
    check(not is_shared or node.kind == "Attention", "its past_present_share_buffer needs the past's length")
    filled = node.input(6) if is_shared else None
    values = _appended(past_value, value, filled)
    past = values.used.shape[2] - query.shape[2]
    if node.flag("do_rotary"):
        query, key = (_turned_by_step(node, x, past) for x in (query, key))
    keys = _appended(past_key, key, filled)
    result = _attended(node, query, keys.used, values.used, mask, bias, past).result
    return [result, nn.stack(keys.kept, values.kept, axis=0) if node.is_wanted(1) else None]


@converts("com.microsoft.Attention")
def attention(node: Node) -> Sequence[Value | None]:
    projected = plus(nn.matmul(node.x, node.input(1)), node.optional(2))
    return self_attention(node, projected, node.optional(3), node.optional(4), node.optional(5))


def _separate_operands(node: Node) -> list[Value]:
    """Queries, keys and values. Those that are packed come as [batch, steps, heads, which, depth]."""
    operands: list[Value] = []
    for given in (x for x in node.inputs[:3] if x is not None):
        if given.rank != 5:
            operands.append(given)
            continue
        for part in nn.unstack(given, axis=3, count=3 - len(operands)):
            operands.append(nn.reshape(part, shape=[*part.shape[:2], dims.product(part.shape[2:])]))
    return operands


def _from_beams(x: Value, beams: Value, past: Dim) -> Value:
    """Each past step from the beam that it came from. `beams` is [samples, beams, most steps]."""
    width, batch, steps = beams.shape[1], x.shape[0], x.shape[2]
    origins = idioms.box(nn.reshape(arith.cast(beams, I64), shape=[batch, -1]), [0, 0], [batch, steps])
    own = nn.positions(origins.shape, 0)
    rows = arith.where(nn.positions(origins.shape, 1) < past, own / width * width + origins, own)
    return nn.take_along_axis(x, tensor.spread(rows, x.shape, [0, 2]), axis=0, wrap=False)


@converts("com.microsoft.MultiHeadAttention")
def multi_head_attention(node: Node) -> Sequence[Value]:
    operands = _separate_operands(node)
    if (biases := node.optional(3)) is not None:
        width = operands[0].shape[-1]
        parts = nn.split(biases, axis=0, sizes=[width, width, biases.size - 2 * width])
        # Keys and values whose heads are apart come from a cache, and have had their bias.
        operands = [x + part if x.rank == 3 else x for x, part in zip(operands, parts, strict=True)]
    query, new_key, new_value = (split_heads(x, node["num_heads"]) for x in operands)
    kept_key, key = _appended(node.optional(6), new_key, node.optional(8))
    kept_value, value = _appended(node.optional(7), new_value, node.optional(8))
    past = key.shape[2] - new_key.shape[2]
    if (beams := node.optional(9)) is not None:
        key, value = (_from_beams(x, beams, past) for x in (key, value))
    result, scores = _attended(node, query, key, value, node.optional(4), node.optional(5), past)
    results = [result, kept_key, kept_value]
    if not node.is_wanted(3):
        return results
    # ONNX Runtime shows a hidden key's score as the least finite float.
    return [*results, arith.cast(arith.maximum(scores(), float(float_info(query.dtype).min)), query.dtype)]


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
    x, places, cosines, sines = node.operands
    if width := node.get("rotary_embedding_dim"):
        cosines = tensor.conform(cosines, [cosines.shape[0], width // 2], "the tables have {} angles, not {}")
    heads = split_heads(x, node.get("num_heads") or dims.floordiv(x.shape[-1], 2 * cosines.shape[1]))
    if places.rank < 2:
        places = nn.reshape(places, shape=()) + nn.positions([1, heads.shape[2]], 1)
    result = _rotated(heads, places, cosines, sines, node.flag("interleaved"))
    return result if x.rank == 4 else joined_heads(result)


def _cached(past: Value | None, new: Value, starts: Value, total: Dim) -> Value:
    """A cache never gets shorter."""
    past = nn.slice_axis(new, 2, 0, 0) if past is None else past
    return nn.write_rows(past, new, starts, axis=2, length=shapes.as_size(dims.maximum(total, past.shape[2])))


def _normalized(node: Node, x: Value, position: int, role: str) -> Value:
    epsilon = node.get(f"{role}_norm_epsilon", node.get("qk_norm_epsilon", 1e-6))
    return nn.rms_norm(x, epsilon=epsilon) * node.input(position)


def _grouped_operands(node: Node) -> Sequence[Value]:
    counts = [node["num_heads"], node["kv_num_heads"], node["kv_num_heads"]]
    if node.optional(1) is None:
        return nn.split(split_heads(node.x, sum(counts)), axis=1, sizes=counts)
    return [split_heads(node.input(position), count) for position, count in enumerate(counts)]


def _seen_keys(node: Node, shape: Shape, places: Value, ends: Value) -> Value:
    """Which keys count for the queries at `places`, in samples whose keys stop at `ends`."""
    columns = nn.positions(shape, 3)
    ages = tensor.spread(places, shape, [0, 2]) - columns
    is_seen = columns < tensor.spread(ends, shape, [0])
    if node.get("causal", 1):
        # The second bound follows from the first, and holds whatever the places are.
        is_seen &= (ages >= 0) & (columns <= nn.positions(shape, 2) + arith.scalar(shape[3] - shape[2], I64))
    if (window := node.get("local_window_size", -1)) > 0:
        is_seen &= ages < window
    return is_seen


def _sinks(node: Node, query: Value) -> Value | None:
    if (given := node.optional(11)) is not None:
        return nn.along_axis(given, query, 1)
    return arith.scalar(0, F32) if node.get("smooth_softmax") == 1 else None


def _rotary_places(given: Value | None, places: Value, total: Dim) -> Value:
    """A first prompt counts on from the first of the given positions, and ignores the others."""
    if given is None:
        return places
    is_first_prompt = arith.equal(arith.scalar(total, I64), places.shape[1])
    return arith.where(is_first_prompt, places + idioms.box(given, [0, 0], [1, 1]), given)


@converts("com.microsoft.GroupQueryAttention")
def group_query_attention(node: Node) -> Sequence[Value]:
    query, key, value = _grouped_operands(node)
    batch, _, steps, _ = query.shape
    flow.require(dims.equal(key.shape[2], steps), "there are {} keys for {} queries", key.shape[2], steps)
    total = shapes.dim_of(node.input(6))
    # The new steps are each sample's last, but a first prompt may be padded past its end.
    ends = nn.reshape(arith.cast(node.input(5), I64), shape=[batch]) + 1
    counts = node.optional(16)
    starts = arith.maximum(ends - (steps if counts is None else arith.cast(counts, I64)), 0)
    places = nn.unsqueeze(starts, axes=[1]) + nn.positions([batch, steps], 1)
    if node.optional(14) is not None:
        query, key = _normalized(node, query, 14, "q"), _normalized(node, key, 15, "k")
    if node.flag("do_rotary"):
        given = node.optional(9)
        turns = _rotary_places(given, places, total) if counts is None or given is None else given
        angles = turns, node.input(7), node.input(8)
        query, key = (_rotated(x, *angles, node.flag("rotary_interleaved")) for x in (query, key))
    key = _cached(node.optional(3), key, starts, total)
    value = _cached(node.optional(4), value, starts, total)
    if (bias := node.optional(10)) is not None:
        bias = nn.pad(bias, low=[0] * 4, high=[0, 0, 0, key.shape[2] - bias.shape[3]])
    is_seen = _seen_keys(node, (batch, 1, steps, key.shape[2]), places, ends)
    scale, cap, sinks = node.get("scale") or None, softcap_of(node), _sinks(node, query)
    result = nn.attention(query, key, value, bias, is_seen, sinks, scale=scale, cap=cap)
    results = [joined_heads(result), key, value]
    if not node.is_wanted(3):
        return results
    scores = nn.attention_scores(query, key, bias, is_seen, scale=scale, cap=cap)
    weights = nn.attention_weights(scores, sinks)
    shown = arith.where(is_seen, node.choice("qk_output", {1: scores, 2: weights}), 0)
    return [*results, arith.cast(idioms.box(shown, [0] * 4, [*shown.shape[:3], total]), query.dtype)]

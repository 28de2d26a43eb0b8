"""Transformers as ONNX Runtime's optimiser and model builder write them."""

import numpy as np
from onnx import TensorProto as T

from tests.generators.onnx.builder import i32, i64, scalar
from tests.generators.onnx.microsoft import MS, grid, scales, stored
from tests.generators.onnx.table import SUMS, case


@case(tolerance=SUMS, is_in_reference=False)
def microsoft_encoder(g):
    """Embeddings give the length of each mask, and attention takes a mask as lengths or as flags."""
    ids, segments, mask = (g.input(name, ["b", "t"], T.INT32) for name in ("ids", "segments", "mask"))
    tables = g.rand(7, 8), g.rand(5, 8), g.rand(2, 8)
    x, lengths, total = g.EmbedLayerNormalization(ids, segments, *tables, *g.rand(2, 8), mask, n=3, **MS)
    heads = {"num_heads": 2, **MS}
    g.output(total, g.Attention(x, g.rand(8, 24) / 3, g.rand(24), lengths, **heads))
    g.output(g.Attention(x, g.rand(8, 22) / 3, g.rand(22), mask, qkv_hidden_sizes=[8, 8, 6], **heads))
    g.output(g.MultiHeadAttention(x, total, g.Neg(x), g.rand(24), mask, scale=0.2, **heads))
    scale, zero = grid(0.02, 128)
    operands = g.QuantizeLinear(total, scale, zero), stored(g, 8, 24, dtype=np.int8), g.rand(24)
    g.output(g.QAttention(*operands, scale, scales(g, 24), lengths, zero, **heads))
    g.runs = [
        {"ids": g.rng.integers(0, 7, flags.shape, np.int32), "segments": 1 - flags, "mask": flags}
        for flags in (i32([1, 1, 1, 1], [1, 1, 0, 0]), i32([1]))
    ]


@case(tolerance=SUMS, is_in_reference=False)
def microsoft_decoder(g):
    """Queries see the cache and the steps before them, and rotate by given positions or from an offset."""
    x, past = g.input("x", [2, "t", 8]), g.input("past", [2, 2, "p", 4])
    bias, places = g.input("bias", [1, 2, "t", "all"]), g.input("places", [2, "t"], T.INT64)
    causal = {"num_heads": 2, "unidirectional": 1, **MS}
    query = g.RotaryEmbedding(x, places, *g.rand(2, 9, 2), **MS)
    partly = {"num_heads": 1, "rotary_embedding_dim": 4, "interleaved": 1, **MS}
    key = g.RotaryEmbedding(x, i64(3), *g.rand(2, 9, 2), **partly)
    g.output(*g.MultiHeadAttention(query, key, x, "", "", bias, past, g.Neg(past), n=3, **causal))
    both = g.Concat(g.Unsqueeze(past, i64(0)), g.Unsqueeze(g.Neg(past), i64(0)), axis=0)
    g.output(*g.Attention(x, g.rand(8, 24) / 3, g.rand(24), "", both, n=2, **causal))
    g.runs = [
        {
            "x": g.rand(2, t, 8),
            "past": g.rand(2, 2, p, 4),
            "bias": g.rand(1, 2, t, p + t),
            "places": g.rng.integers(0, 9, (2, t)),
        }
        for t, p in ((3, 0), (1, 4), (2, 1))
    ]


@case(tolerance=SUMS, is_in_reference=False)
def microsoft_grouped_queries(g):
    """Each sample has its own length, in a cache that grows or has room to spare. Prompts may be padded."""
    q, k, past = (
        g.input("q", ["b", "t", 64]),
        g.input("k", ["b", "t", 32]),
        g.input("past", ["b", 2, "p", 16]),
    )
    cache = past, g.Neg(past), g.input("lasts", ["b"], T.INT32), g.input("total", [], T.INT32)
    heads = {"num_heads": 4, "kv_num_heads": 2, "n": 3, **MS}
    angles = g.rand(2, 9, 8) / 2
    local = {"do_rotary": 1, "local_window_size": 2, **heads}
    g.output(*g.GroupQueryAttention(q, k, g.Abs(k), *cache, *angles, **local))
    packed, sinks = g.Concat(q, k, g.Abs(k), axis=2), g.rand(4)
    g.output(*g.GroupQueryAttention(packed, "", "", *cache, "", "", "", "", sinks, softcap=1.5, **heads))
    g.runs = [
        {
            "q": g.rand(len(lasts), t, 64),
            "k": g.rand(len(lasts), t, 32),
            "past": g.rand(len(lasts), 2, p, 16),
            "lasts": i32(*lasts),
            "total": scalar(max(lasts) + 1, np.int32),
        }
        for t, p, lasts in ((4, 0, (3, 0)), (1, 4, (4, 1)), (2, 8, (4,)))
    ]

"""Attributes, inputs and outputs that few files use, and that are easy to pass over."""

import ml_dtypes
import numpy as np
from onnx import TensorProto as T

from tests.generators.onnx.builder import MAX64, f32, i32, i64, scalar
from tests.generators.onnx.microsoft import MS, scales, stored
from tests.generators.onnx.table import SUMS, case

only_in_runtime = case(tolerance=SUMS, is_in_reference=False)


def pools_of_small_maps(g):
    x, window = g.input("x", [1, 2, "h", "w"]), {"kernel_shape": [5, 4], "strides": [5, 3]}
    g.output(g.AveragePool(x, **window), *g.MaxPool(x, n=2, **window), g.LpPool(x, **window))
    g.output(g.AveragePool(x, pads=[1, 0, 0, 1], count_include_pad=1, **window))
    g.runs = [{"x": g.rand(1, 2, *sizes)} for sizes in ((2, 2), (3, 9), (11, 3), (5, 4))]


@only_in_runtime
def windows_overhang_dynamic_maps(g):
    """A window that is less than a stride too long still gives a result, and counts its overhang."""
    pools_of_small_maps(g)


@case(tolerance=SUMS, opset=19, is_in_reference=False)
def windows_overhang_from_opset_19(g):
    """The same, but an average counts only the padding."""
    pools_of_small_maps(g)


@only_in_runtime
def open_ends_and_empty_sequences(g):
    """A backward slice to the largest integer runs to the start, and an empty sequence ends in zeros."""
    x = g.given("x", g.rand(3, 2, 4))
    g.output(g.Slice(x, i64(-1), i64(MAX64), i64(0), i64(-1)))
    weights = g.rand(1, 8, 4), g.rand(1, 8, 2), g.rand(1, 16)
    g.output(*g.LSTM(x, *weights, g.given("lengths", i32(0, 2)), *g.rand(2, 1, 2, 2), hidden_size=2, n=3))


@only_in_runtime
def causal_attention_with_more_keys(g):
    """The last query sees every key, and the others only those up to their own place."""
    query, key, past = g.input("q", [1, "t", 8]), g.input("k", [1, "s", 8]), g.rand(1, 2, 2, 4)
    causal = {"num_heads": 2, "unidirectional": 1, **MS}
    g.output(g.MultiHeadAttention(query, key, g.Neg(key), **causal))
    g.output(*g.MultiHeadAttention(query, key, key, "", "", "", past, -past, n=3, **causal))
    g.runs = [{"q": g.rand(1, t, 8), "k": g.rand(1, s, 8)} for t, s in ((3, 5), (1, 3), (4, 2))]


@only_in_runtime
def attention_masks_of_positions(g):
    """A mask holds ends, or ends and starts, or ends and running totals."""
    x, mask = g.input("x", ["b", 4, 8]), g.input("mask", ["n"], T.INT32)
    g.output(g.Attention(x, g.rand(8, 24) / 3, g.rand(24), mask, num_heads=2, **MS))
    masks = i32(3, 4), i32(4, 3, 2, 0), i32(2, 4, 0, 4, 8, 0, 2, 6)
    g.runs = [{"x": g.rand(2, 4, 8), "mask": mask} for mask in masks]


@only_in_runtime
def attention_in_a_shared_cache(g):
    """A cache with room to spare is written at a given length, and read from the beams that made it."""
    x, past, filled = g.input("x", [4, 1, 8]), g.input("past", [4, 2, 5, 4]), g.input("filled", [1], T.INT32)
    operands = x, g.Neg(x), x, "", "", "", past, g.Neg(past), filled
    beams = g.input("beams", [2, 2, 5], T.INT32)
    g.output(g.MultiHeadAttention(*operands, beams, num_heads=2, n=3, **MS)[0])
    g.runs = [
        {
            "x": g.rand(4, 1, 8),
            "past": g.rand(4, 2, 5, 4),
            "filled": i32(length),
            "beams": g.rng.integers(0, 2, (2, 2, 5), np.int32),
        }
        for length in (1, 3)
    ]


@only_in_runtime
def grouped_queries_show_scores_and_take_chunks(g):
    """Scores come out before or after the softmax, and a padded chunk appends only its valid steps."""
    q, k = g.given("q", g.rand(2, 3, 32)), g.given("k", g.rand(2, 3, 16))
    heads = {"num_heads": 2, "kv_num_heads": 1, **MS}
    for stage in (1, 2):
        prompt = q, k, g.Neg(k), "", "", i32(2, 2), scalar(3, np.int32)
        g.output(g.GroupQueryAttention(*prompt, qk_output=stage, softcap=2.0, n=4, **heads)[3])
    past, tables = g.given("past", g.rand(2, 1, 6, 16)), g.rand(2, 6, 8)
    chunk = q, k, g.Neg(k), past, g.Neg(past), i32(4, 2), scalar(6, np.int32), *tables, *[""] * 7, i32(2, 3)
    result, *_ = g.GroupQueryAttention(*chunk, do_rotary=1, n=3, **heads)
    g.output(g.Slice(result, i64(0), i64(2), i64(1)))


@only_in_runtime
def statistics_of_norms(g):
    """Norms without a mean also give the inverse of their deviation."""
    x = g.given("x", g.rand(2, 3, 8))
    g.output(*g.SkipSimplifiedLayerNormalization(x, g.Abs(x), *g.rand(2, 8), n=4, **MS))
    g.output(*g.SimplifiedLayerNormalization(x, g.rand(8), n=2))


@only_in_runtime
def scales_and_groups_in_any_order(g):
    """A product's scales may be swapped, and the numbers of a block may lie anywhere in their row."""
    a, b = g.given("a", stored(g, 4, 8)), stored(g, 8, 4, dtype=np.int8) // 2
    for factors in ((scales(g, 4), scalar(0.5)), (scalar(0.5), scales(g, 4).reshape(4, 1))):
        g.output(g.MatMulIntegerToFloat(a, b, *factors, **MS))
    x, sizes = g.given("x", g.rand(3, 64)), {"K": 64, "N": 4, "bits": 4, "block_size": 16, **MS}
    groups = g.rng.permutation(np.arange(64, dtype=np.int32) // 16)
    for zeros in ("", g.rand(16) + 8):
        g.output(g.MatMulNBits(x, stored(g, 4, 4, 8), scales(g, 16), zeros, groups, **sizes))


@case(tolerance=SUMS, opset=7, is_in_reference=False)
def retired_ops(g):
    """The experimental ops that conversions from Core ML and Caffe2 wrote."""
    x = g.given("x", g.rand(2, 2, 4, 5))
    g.output(g.Crop(x, border=[1, 0, 2, 1]), g.Crop(x, border=[1, 2, 0, 0], scale=[1, 3]))
    g.output(
        g.Affine(x, alpha=2.0, beta=-1.0), g.Scale(x, scale=3.0), g.DynamicSlice(x, i64(1), i64(3), i64(3))
    )
    g.output(g.ScaledTanh(x, alpha=2.0, beta=0.5), g.ParametricSoftplus(x, alpha=2.0, beta=0.5))
    g.output(g.MeanVarianceNormalization(x, across_channels=1, normalize_variance=0))


@case(tolerance=SUMS, opset=21, is_in_reference=False)
def four_bit_tensors(g):
    """Tensors of four bits lie in another file, have zero points, are gathered, and come from quantising."""

    def nibbles(dtype, *shape):
        return g.rng.integers(0, 16, shape).astype(dtype)

    g.weights_file = "weights.bin"
    x, ids = g.given("x", g.rand(3, 33)), g.given("ids", i64([2, 0], [-1, 1]))
    grid = scales(g, 15).reshape(3, 5), nibbles(ml_dtypes.uint4, 3, 5)
    g.output(g.MatMul(x, g.DequantizeLinear(nibbles(ml_dtypes.uint4, 33, 5), *grid, axis=0, block_size=16)))
    grid = f32(0.2), nibbles(ml_dtypes.int4, 1)
    g.output(g.DequantizeLinear(g.QuantizeLinear(x, *grid), *grid))
    for dtype, axis, shape in ((ml_dtypes.uint4, 1, (32, 2)), (ml_dtypes.int4, 0, (2, 32))):
        grid = scales(g, 64).reshape(shape), nibbles(dtype, *shape)
        g.output(
            g.GatherBlockQuantized(
                nibbles(dtype, 32, 32), ids, *grid, quantize_axis=axis, block_size=16, **MS
            )
        )

"""Shapes, slices and sequences."""

import numpy as np
from onnx import TensorProto as T

from tests.generators.onnx.builder import MIN64, f32, i64, scalar
from tests.generators.onnx.table import EXACT, case


@case()
def scalars_keep_rank_zero(g):
    """Rank-0 values stay rank 0 through Expand, Reshape and Gather, and become rank 1 only by
    broadcasting.
    """
    s, v = g.given("s", scalar(2.5)), g.given("v", f32(4, 5, 6))
    g.output(
        g.Expand(s, i64()),
        g.Reshape(g.Slice(v, i64(1), i64(2)), i64()),
        g.Gather(v, scalar(2, np.int64)),
        g.Shape(s),
        g.Mul(s, f32(1)),
        g.MatMul(v, v),
        g.Add(s, f32([0])),
    )


@case()
def slice_with_negative_steps(g):
    """Slices with a negative step start where told, clamp huge bounds and may be empty."""
    x = g.given("x", np.arange(22, dtype=np.float32).reshape(2, 11))
    for start, end, step in ((8, 1, -1), (10, 2, -3), (-1, MIN64, -1), (99, -99, -4), (2, 6, -1)):
        g.output(g.Slice(x, i64(start), i64(end), i64(-1), i64(step)))


@case()
def reshape_target_given_at_run_time(g):
    """A target shape supplied at run time may hold -1 and 0, and may differ on each call."""
    g.output(g.Transpose(g.Reshape(g.input("x", [3, 2, 6]), g.input("target", [2], T.INT64)), perm=[1, 0]))
    g.runs = [{"x": g.rand(3, 2, 6), "target": i64(*t)} for t in ((4, -1), (-1, 2), (0, -1), (6, 6))]


@case(tolerance=EXACT)
def dynamic_dim_broadcasts_when_one(g):
    """Two differently named dynamic sizes broadcast against each other when either turns out to be 1."""
    g.output(g.Sub(g.input("a", ["m", 3]), g.input("b", ["n", 3])))
    g.runs = [{"a": g.rand(m, 3), "b": g.rand(n, 3)} for m, n in ((4, 4), (1, 5), (2, 1), (1, 0))]


@case(opset=9)
def opset9_attribute_forms(g):
    """At opset 9, bounds, axes and pads are attributes, and Upsample is the resize operator."""
    x = g.given("x", g.rand(1, 2, 3, 4))
    first, second = g.Split(x, axis=3, split=[1, 3], n=2)
    g.output(
        g.Clip(x, max=0.25),
        g.Pad(first, pads=[0, 0, 1, 0, 0, 0, 0, 2], value=1.5),
        g.Slice(second, starts=[1], ends=[1000], axes=[2]),
        g.Unsqueeze(g.Squeeze(first, axes=[3]), axes=[0]),
        g.ReduceSum(x, axes=[1, 3], keepdims=0),
        g.Upsample(x, f32(1, 1, 2, 2), mode="nearest"),
    )


@case(tolerance=EXACT, is_in_reference=False)
def sequences_of_known_length(g):
    """A sequence may have a short last part, a length that follows a shape, and a reader inside a loop."""
    x, position = g.input("x", ["n", 2]), g.input("position", [], T.INT64)
    pairs, columns = g.SplitToSequence(x, scalar(2, np.int64)), g.SplitToSequence(x, axis=-1, keepdims=0)
    edited = g.SequenceInsert(g.SequenceErase(pairs, scalar(0, np.int64)), g.Neg(x), scalar(-1, np.int64))
    g.output(g.SequenceLength(pairs), g.SequenceAt(pairs, scalar(-1, np.int64)))
    g.output(g.ConcatFromSequence(edited, axis=0), g.SequenceAt(columns, position))
    g.output(g.ConcatFromSequence(g.SequenceInsert(g.SequenceEmpty(), x), axis=-1, new_axis=1))
    body = g.subgraph(lambda b, k, going: [going, b.SequenceAt(columns, k)], (T.INT64, []), (T.BOOL, []))
    g.output(g.Loop(g.SequenceLength(columns), "", body=body))
    g.runs = [{"x": g.rand(n, 2), "position": scalar(k, np.int64)} for n, k in ((5, -1), (4, 0))]

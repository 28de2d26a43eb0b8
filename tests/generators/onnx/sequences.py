"""Sequences whose length, or whose elements' sizes, only the run tells."""

import numpy as np
from onnx import TensorProto as T

from tests.generators.onnx.builder import i64, scalar
from tests.generators.onnx.table import case

COUNT, CONDITION, FLOATS = (T.INT64, []), (T.BOOL, []), ([T.FLOAT], None)
ALWAYS, ZERO, ONE = scalar(True, bool), scalar(0, np.int64), scalar(1, np.int64)
only_in_runtime = case(is_in_reference=False)


@only_in_runtime
def sequence_of_unequal_parts(g):
    """A tensor is cut on an inner axis, and its parts are moved, dropped, mapped and joined."""
    x, lengths = g.input("x", [2, "n", 3]), g.input("lengths", ["k"], T.INT64)
    place = g.input("place", [], T.INT64)
    parts = g.SplitToSequence(x, lengths, axis=1)
    moved = g.SequenceErase(g.SequenceInsert(parts, g.Neg(g.SequenceAt(parts, place)), ONE), place)
    body = g.subgraph(
        lambda b, part: [b.ReduceSum(part, i64(1))], (T.FLOAT, [2, None, 3]), outputs=[(T.FLOAT, None)]
    )
    g.output(g.ConcatFromSequence(moved, axis=1), g.SequenceLength(moved))
    g.output(g.ConcatFromSequence(g.SequenceMap(moved, body=body), axis=-1, new_axis=1))
    pairs = g.SplitToSequence(x, scalar(2, np.int64), axis=-2)
    g.output(
        g.SequenceAt(pairs, scalar(-1, np.int64)), g.ConcatFromSequence(g.SequenceErase(pairs, ZERO), axis=1)
    )
    g.output(g.ConcatFromSequence(g.SplitToSequence(x, axis=1, keepdims=0), axis=1))
    columns = g.SplitToSequence(x, ONE, axis=1, keepdims=0)
    g.output(g.SequenceAt(columns, ZERO), g.ReduceMean(g.SequenceAt(moved, scalar(-1, np.int64)), axes=[1]))
    g.runs = [
        {"x": g.rand(2, sum(sizes), 3), "lengths": i64(*sizes), "place": scalar(place, np.int64)}
        for sizes, place in (((2, 0, 3), -1), ((4,), 0), ((3, 0), 0), ((1, 1, 2, 3), 2))
    ]


@only_in_runtime
def sequence_through_branches_and_loops(g):
    """A loop that also stacks rows appends to a sequence in one branch, and reads the last element back."""
    x, count = g.input("x", [2, "n"]), g.input("count", [], T.INT64)

    def step(b, number, going, items):
        last = b.SequenceAt(items, scalar(-1, np.int64))
        grows = b.subgraph(lambda c: [c.SequenceInsert(items, c.Concat(last, c.Neg(x), axis=1))])
        is_even = b.Equal(b.Mod(number, scalar(2, np.int64)), ZERO)
        chosen = b.If(is_even, then_branch=grows, else_branch=b.subgraph(lambda c: [items]))
        return [going, chosen, b.ReduceSum(last, i64(1), keepdims=0)]

    items, sums = g.Loop(
        count,
        ALWAYS,
        g.SequenceConstruct(x),
        body=g.subgraph(step, COUNT, CONDITION, FLOATS, outputs=[CONDITION]),
        n=2,
    )
    g.output(g.ConcatFromSequence(items, axis=1), g.SequenceLength(items), sums)

    def double(b, number, going, items):
        longer = b.SequenceInsert(items, b.Mul(x, b.Cast(number, to=T.FLOAT)), ZERO)
        return [b.Less(b.SequenceLength(longer), count), longer]

    items = g.Loop(
        "", ALWAYS, g.SequenceEmpty(dtype=T.FLOAT), body=g.subgraph(double, COUNT, CONDITION, FLOATS)
    )
    g.output(g.ConcatFromSequence(items, axis=0, new_axis=1))
    g.runs = [{"x": g.rand(2, n), "count": scalar(count, np.int64)} for n, count in ((3, 1), (1, 6), (2, 19))]

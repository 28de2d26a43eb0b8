"""If, Loop and Scan."""

import numpy as np
from onnx import TensorProto as T

from tests.generators.onnx.builder import MAX64, f32, i64, scalar
from tests.generators.onnx.table import EXACT, case

COUNT, CONDITION = (T.INT64, []), (T.BOOL, [])


@case(is_in_reference=False)
def loop_ends_on_its_data(g):
    """A Loop that stops on its data stacks as many rows as it ran, few or many, and obeys its limit."""

    def step(b, count, _, total):
        total = b.Add(total, "x")
        return b.Less(b.ReduceSum(total, keepdims=0), "goal"), total, total, count

    x, _, limit = g.input("x", ["n"]), g.input("goal", []), g.input("limit", [], T.INT64)
    body = g.subgraph(step, COUNT, CONDITION, (T.FLOAT, ["n"]))
    g.output(*g.Loop(limit, scalar(True, bool), x, body=body, n=3))
    calls = ((f32(1, 2), 10, 100), (f32(1), 70, MAX64), (f32(1, 1, 1), 1000, 17), (f32(5), 0, 9))
    g.runs = [{"x": x, "goal": scalar(goal), "limit": scalar(n, np.int64)} for x, goal, n in calls]


@case(is_in_reference=False)
def loop_value_grows(g):
    """A carried value grows at each iteration, and the rows have a size that depends on the data."""

    def step(b, count, condition, grown):
        chosen = b.Compress("x", b.Greater("x", scalar(0)), axis=0)
        return condition, b.Concat(grown, chosen, axis=0), b.Mul(chosen, b.Cast(count, to=T.FLOAT))

    x, limit = g.input("x", ["n"]), g.input("limit", [], T.INT64)
    g.output(*g.Loop(limit, "", x, body=g.subgraph(step, COUNT, CONDITION, (T.FLOAT, [None])), n=2))
    g.runs = [{"x": x, "limit": scalar(n, np.int64)} for x, n in ((f32(1, -2, 3), 3), (f32(4), 1))]


@case(is_in_reference=False)
def loop_ends_on_a_growing_size(g):
    """A condition on the length of a growing value holds at first, but must not be taken to hold for ever."""

    def step(b, count, _, grown):
        grown = b.Concat(grown, "x", axis=0)
        return b.Less(b.Size(grown), scalar(7, np.int64)), grown, count

    x = g.given("x", f32(1, 2))
    body = g.subgraph(step, COUNT, CONDITION, (T.FLOAT, [None]))
    g.output(*g.Loop(scalar(50, np.int64), scalar(True, bool), x, body=body, n=2))


@case(is_in_reference=False)
def nested_control_flow(g):
    """An If inside a Loop inside a Scan reads values from every level, and scans backwards along axis 1."""

    def scan_step(s, state, column):
        def loop_step(b, count, condition, value):
            is_odd = b.Cast(b.Mod(count, scalar(2, np.int64)), to=T.BOOL)
            then = b.subgraph(lambda branch: [branch.Add(value, column)])
            otherwise = b.subgraph(lambda branch: [branch.Mul(value, "gain")])
            return condition, b.If(is_odd, then_branch=then, else_branch=otherwise)

        state = s.Loop(scalar(3, np.int64), "", state, body=s.subgraph(loop_step, COUNT, CONDITION, vector))
        return state, s.Neg(state)

    vector, gain, x = (T.FLOAT, [2]), g.input("gain", [2]), g.input("x", [2, "t"])
    layout = {"scan_input_axes": [1], "scan_input_directions": [1], "scan_output_axes": [-1]}
    body = g.subgraph(scan_step, vector, vector, outputs=[vector] * 2)
    g.output(*g.Scan(gain, x, body=body, num_scan_inputs=1, n=2, **layout))
    g.runs = [{"gain": g.rand(2), "x": g.rand(2, steps)} for steps in (4, 1)]


@case(tolerance=EXACT)
def branch_changes_rank(g):
    """An If that squeezes an axis only when its size is 1 gives either rank."""
    x = g.input("x", ["n", 3])
    is_single = g.Equal(g.Gather(g.Shape(x), scalar(0, np.int64)), scalar(1, np.int64))
    then, otherwise = g.subgraph(lambda b: [b.Squeeze(x, i64(0))]), g.subgraph(lambda b: [x])
    g.output(g.If(is_single, then_branch=then, else_branch=otherwise), g.Squeeze(x))
    g.runs = [{"x": g.rand(n, 3)} for n in (1, 4, 1)]

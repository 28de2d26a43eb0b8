"""Unusual inputs, outputs and weights."""

import numpy as np
from onnx import TensorProto as T

from tests.generators.onnx.builder import f32, i64, scalar
from tests.generators.onnx.table import EXACT, case


@case()
def input_is_also_output(g):
    """An input may itself be an output, next to a value computed from it."""
    x, s = g.input("x", [2, 3]), g.input("s", [])
    g.output(x, g.Neg(x), s, g.Reshape(x, i64(6)))
    g.runs = [{"x": g.rand(2, 3), "s": scalar(v)} for v in (7.5, -1)]


@case()
def names_differing_only_in_punctuation(g):
    """Inputs whose names differ only in punctuation stay distinct and are fed by their original names."""
    names = ["in:0", "in_0", "in.0", "in/0", "in 0", "%in-0", "0", "lambda"]
    g.output(
        g.Concat(*[g.given(n, f32(i + 1)) for i, n in enumerate(names)], axis=0, out="/head/out:0"),
        g.Sub("in:0", "in.0", out='say "main"'),
    )


@case()
def weights_in_external_file(g):
    """Weights of two types in one side file are found next to the model, each at its own offset."""
    hidden = g.Relu(g.Gemm(g.given("x", g.rand(2, 5)), g.rand(5, 7), g.rand(7)))
    g.output(g.Add(g.MatMul(hidden, g.rand(7, 6)), g.Cast(np.int8([1, -2, 3, -4, 5, -6]), to=T.FLOAT)))
    g.weights_file = "model.onnx.data"


@case(tolerance=EXACT)
def duplicate_outputs(g):
    """One value listed twice as an output, copied by Identity and computed a second time fills all four
    outputs.
    """
    x = g.given("x", g.rand(2, 3))
    g.given("unused", f32(1, 2))
    y = g.Relu(x)
    g.output(y, y, g.Identity(y), g.Relu(x))


@case(tolerance=EXACT)
def initializer_default_can_be_overridden(g):
    """From IR 4 on, an initializer that is also an input is a default that the caller may replace."""
    x, gain = g.input("x", [3]), g.input("gain", [3])
    g.const(f32(1, 2, 4), "gain")
    g.output(g.Mul(x, g.Neg(gain)))
    g.runs = [{"x": g.rand(3)}, {"x": g.rand(3), "gain": f32(8, 0.5, -1)}, {"x": g.rand(3)}]

"""Element ops and reductions at the edges of their types."""

import numpy as np
from onnx import TensorProto as T

from tests.generators.onnx.builder import f32, i32, i64, scalar
from tests.generators.onnx.table import EXACT, case

NAN, INF = np.nan, np.inf


@case()
def lossy_cast_chains(g):
    """Each Cast in a chain loses what it must: fractions through int32, magnitude through bool, high bits
    through uint8.
    """
    x, k = g.given("x", f32(-2.75, -0.5, 0, 0.25, 0.99, 1, 41.5)), g.given("k", i32(-1, 0, 255, 256, 513))
    g.output(
        g.Cast(g.Cast(x, to=T.INT32), to=T.BOOL),
        g.Cast(g.Cast(x, to=T.INT32), to=T.FLOAT),
        g.Cast(g.Cast(x, to=T.BOOL), to=T.FLOAT),
        g.Cast(g.Cast(k, to=T.UINT8), to=T.INT32),
    )


@case()
def nan_through_max_min_relu_clip(g):
    """NaN passes through Max and Min from either side, and through Relu and Clip."""
    a = g.given("a", np.resize(f32(NAN, 2, NAN, -INF, -3, INF), 19))
    b = g.given("b", np.resize(f32(5, NAN, NAN, 1, -4, 0), 19))
    g.output(g.Max(a, b), g.Min(a, b), g.Relu(a), g.Clip(a, scalar(-1), scalar(6)))


@case()
def activations_at_large_magnitude(g):
    """Softplus, Sigmoid and Tanh stay finite for inputs far beyond the range of exp."""
    v = f32(-3e4, -250, -90, -15, 0, 15, 90, 250, 3e4)
    x = g.given("x", v)
    g.output(g.Softplus(x), g.Sigmoid(x), g.Tanh(x))
    w = v.astype(np.float64)
    g.formula = lambda r: [
        a.astype(np.float32) for a in (np.logaddexp(0, w), np.exp(-np.logaddexp(0, -w)), np.tanh(w))
    ]


@case()
def integer_div_and_mod_signs(g):
    """Integer Div rounds toward zero and Mod takes the divisor's sign, whether operands are inputs or
    constants.
    """
    top, bottom = i32(17, -17, 17, -17, -1, 0, -20), i32(5, 5, -5, -5, 4, -3, 4)
    a, b = g.given("a", top), g.given("b", bottom)
    g.output(
        g.Div(a, b),
        g.Div(a, scalar(4, np.int32)),
        g.Add(g.Div(top, bottom), a),
        g.Mod(a, b),
        g.Mod(a, scalar(4, np.int32)),
        g.Mod(a, b, fmod=1),
    )


@case()
def eight_bit_arithmetic_wraps(g):
    """8-bit Add, Sub and Mul wrap around, also in the middle of a chain."""
    u, v = g.given("u", np.uint8([250, 3, 17, 129])), g.given("v", np.uint8([9, 7, 16, 127]))
    s = g.given("s", np.int8([120, -120, 64, -7]))
    g.output(
        g.Add(u, v),
        g.Sub(u, v),
        g.Mul(u, v),
        g.Div(g.Add(u, v), np.uint8([2])),
        g.Cast(g.Add(s, s), to=T.INT32),
    )


@case()
def reduce_over_empty_axis(g):
    """Summing over an axis of length zero gives zeros of the right shape, and a product gives ones."""
    x = g.input("x", ["n", 3])
    g.output(
        g.ReduceSum(x, i64(0)),
        g.ReduceSum(x, keepdims=0),
        g.ReduceSum(x, i64(1), keepdims=0),
        g.ReduceProd(x, axes=[0], keepdims=0),
    )
    g.runs = [{"x": g.rand(n, 3)} for n in (4, 0, 1)]


@case(tolerance=EXACT)
def float_identities_that_do_not_hold(g):
    """x*0, x-x, x/x and x==x are not constants when x is NaN, infinite or zero, and x+0 clears a negative
    zero.
    """
    x = g.given("x", f32(NAN, INF, -INF, 0, -0.0, 4))
    g.output(
        g.Mul(x, scalar(0)),
        g.Sub(x, x),
        g.Div(x, x),
        g.Equal(x, x),
        g.Reciprocal(g.Add(x, scalar(0))),
        g.Not(g.Less(x, scalar(1))),
        g.GreaterOrEqual(x, scalar(1)),
    )


@case(tolerance=EXACT)
def halves_and_ties(g):
    """Halves round to even in Round and QuantizeLinear, and ties pick the first index in ArgMax and TopK."""
    x = g.given("x", f32(-2.5, -1.5, -0.5, 0.49999997, 0.5, 1.5, 2.5, 300))
    t = g.given("t", f32([1, 7, 7, 0, 7], [2, 2, 2, 2, 2]))
    g.output(
        g.Round(x),
        g.QuantizeLinear(x, scalar(1), scalar(3, np.uint8)),
        g.ArgMax(t, axis=1),
        g.ArgMax(t, axis=1, select_last_index=1),
        *g.TopK(t, i64(3), n=2),
    )


@case()
def range_length_is_counted_in_float64(g):
    """Where the stop is a whole number of steps away, the exact float32 values decide the length."""
    g.output(g.Range(*(g.input(name, []) for name in ("start", "stop", "step"))))
    bounds = ((-1.7, 0.3, 0.1), (0, 0.3, 0.1), (0, 1, 0.1), (0.3, 0, -0.1))
    g.runs = [{"start": scalar(a), "stop": scalar(b), "step": scalar(c)} for a, b, c in bounds]


@case(tolerance=EXACT)
def scattered_bools_add_and_multiply(g):
    """Among bools, a scatter's sum is "or" and its product "and"."""
    x, updates = g.given("x", np.array([True, True, False, False])), np.array([False, True, True, False])
    for reduction in ("add", "mul"):
        g.output(g.ScatterND(x, i64([0], [1], [2], [2]), updates, reduction=reduction))

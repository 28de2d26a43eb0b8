"""Sound ONNX models of the kinds that compilers get wrong. A case's docstring says what must hold."""

import numpy as np
from onnx import TensorProto as T

from tests.generators.onnx_graph import f32, i32, i64, scalar

NAN, INF = np.nan, np.inf
MIN64, MAX64 = -(2**63), 2**63 - 1
EXACT, SUMS = (0, 0), (1e-4, 1e-5)
CASES = []


def case(tolerance=(1e-5, 1e-6), opset=17, is_in_reference=True):
    """`is_in_reference` is false where onnx.reference lacks a feature, which leaves ONNX Runtime alone."""
    return lambda build: CASES.append((build, tolerance, opset, is_in_reference))


@case()
def identity_transpose_before_matmul(g):
    """A Transpose whose permutation changes nothing must not flip a square matrix product."""
    a, b, bias = g.given("a", g.rand(5, 5)), g.given("b", g.rand(5, 5)), g.const(g.rand(5))
    g.output(
        g.Add(g.MatMul(g.Transpose(a, perm=[0, 1]), b), bias),
        g.Gemm(a, g.Transpose(b, perm=[0, 1]), bias, transB=1),
        g.Gemm(g.Transpose(a, perm=[1, 0]), b, g.Transpose(b), transA=1, alpha=0.5, beta=2.0),
    )


@case()
def grouped_conv_plus_spatial_constant(g):
    """A constant added after a grouped convolution counts in full, also when it varies over space."""
    x = g.given("x", g.rand(1, 6, 6, 6))
    g.output(
        g.Add(g.Conv(x, g.rand(6, 2, 1, 1), g.rand(6), group=3), g.rand(1, 6, 6, 6)),
        g.Add(g.Conv(x, g.rand(6, 3, 3, 3), group=2, pads=[1] * 4), g.rand(6)),
    )


@case()
def fused_intermediates_are_outputs(g):
    """Values in the middle of fusable chains are also outputs and must hold their own, unfused numbers."""
    conv = g.Conv(g.given("x", g.rand(1, 2, 4, 4)), g.rand(3, 2, 3, 3), pads=[1] * 4)
    norm = g.BatchNormalization(conv, g.rand(3), g.rand(3), g.rand(3), f32(0.5, 1.5, 2))
    product = g.MatMul(g.Flatten(g.Relu(norm)), g.rand(48, 2) / 8)
    g.output(g.Add(product, g.rand(2)), conv, norm, product)


@case()
def cumsum_scaled_by_own_last_element(g):
    """A running total, scaled by its own last element and compared, gives the right bucket when all steps
    are fused.
    """
    weights = g.given("weights", f32([1, 4, 2, 1, 8], [6, 1, 1, 5, 3]))
    total = g.CumSum(g.Div(weights, g.ReduceSum(weights, i64(1))), scalar(1, np.int64))
    share = g.Div(total, g.Slice(total, i64(-1), i64(MAX64), i64(1)))
    below = g.Cast(g.Less(share, g.given("draw", f32([0.4], [0.6]))), to=T.INT64)
    g.output(share, g.ReduceSum(below, i64(1), keepdims=0))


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
def layer_norm_large_offset(g):
    """LayerNormalization is accurate for a constant row and for a small spread on a large offset."""
    v = np.stack([np.full(16, 3000.0), 8192 + np.arange(16) % 4, np.arange(16) - 5.0]).astype(np.float32)
    scale, bias = g.rand(16), g.rand(16)
    g.output(g.LayerNormalization(g.given("x", v), scale, bias))
    w = v.astype(np.float64)
    g.formula = lambda r: [
        ((w - w.mean(1, keepdims=True)) / np.sqrt(w.var(1, keepdims=True) + 1e-5) * scale + bias).astype(
            np.float32
        )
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


@case(opset=11)
def softmax_opset11_flattens(g):
    """Before opset 13, Softmax and LogSoftmax normalise over all axes from `axis` on, and `axis` defaults
    to 1.
    """
    v = g.rand(2, 4, 3, 2)
    x = g.given("x", v)
    g.output(g.Softmax(x), g.LogSoftmax(x, axis=2))
    e = np.exp(v)
    g.formula = lambda r: [e / e.sum((1, 2, 3), keepdims=True), np.log(e / e.sum((2, 3), keepdims=True))]


@case()
def resize_nearest_clamps_at_border(g):
    """Nearest Resize clamps source positions that floor or ceil pushes outside the image."""
    x = g.given("x", np.arange(1, 16, dtype=np.float32).reshape(1, 1, 3, 5))
    for rounding in ("floor", "ceil"):
        g.output(
            g.Resize(
                x,
                "",
                f32(1, 1, 2, 4),
                mode="nearest",
                coordinate_transformation_mode="half_pixel",
                nearest_mode=rounding,
            )
        )


@case(opset=19)
def average_pool_ceil_mode_divisor(g):
    """With ceil_mode and padding not counted, a window that overhangs the edge averages only its real
    elements.
    """
    x = g.given("x", g.rand(1, 2, 6, 5) + 3)
    g.output(
        g.AveragePool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, ceil_mode=1),
        g.AveragePool(x, kernel_shape=[3, 2], strides=[2, 2], ceil_mode=1),
    )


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


@case()
def zero_pad_before_pool(g):
    """Explicit zero padding wins a MaxPool over negative data and counts in an average, unlike the pool's
    own padding.
    """
    x = g.given("x", -np.abs(g.rand(1, 2, 4, 4)) - 1)
    pads = i64(0, 0, 1, 1, 0, 0, 1, 1)
    g.output(
        g.MaxPool(g.Pad(x, pads), kernel_shape=[3, 3]),
        g.AveragePool(g.Pad(x, pads), kernel_shape=[3, 3], pads=[1] * 4),
    )


@case(tolerance=SUMS)
def shared_weight_two_batch_norms(g):
    """Folding one BatchNormalization into a weight must not alter another convolution that shares the
    weight.
    """
    x, w = g.given("x", g.rand(1, 2, 4, 4)), g.const(g.rand(3, 2, 2, 2))
    for epsilon in (1e-5, 0.1):
        g.output(
            g.BatchNormalization(
                g.Conv(x, w), g.rand(3), g.rand(3), g.rand(3), f32(0.25, 1, 2), epsilon=epsilon
            )
        )
    g.output(g.Conv(x, w))


@case(tolerance=EXACT)
def near_twins_are_not_merged(g):
    """Nodes and constants that look alike but differ in an attribute, operand order, shape or sign of
    zero are not merged.
    """
    x, y = g.given("x", f32([1, -2], [4, 8])), g.given("y", f32([2, 2], [-1, 0.5]))
    g.output(
        g.LeakyRelu(x, alpha=-1.0),
        g.LeakyRelu(x, alpha=-2.0),
        g.Concat(x, y, axis=-1),
        g.Concat(x, y, axis=-2),
        g.Sub(x, y),
        g.Sub(y, x),
        g.Add(x, f32([1, 2])),
        g.Add(x, f32([1], [2])),
        g.Div(x, scalar(0.0)),
        g.Div(x, scalar(-0.0)),
    )


@case()
def value_reread_in_another_order(g):
    """A value read again transposed, reversed or after its own reduction cannot be overwritten in place."""
    y = g.Tanh(g.given("x", g.rand(5, 5)))
    z = g.Sub(y, g.Transpose(y))
    z = g.Add(z, g.Slice(z, i64(-1), i64(MIN64), i64(1), i64(-1)))
    g.output(g.Sub(z, g.ReduceMax(z, axes=[0])), g.ScatterND(y, i64([1, 1]), f32(9)), g.Neg(y))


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
def dynamic_dim_broadcasts_when_one(g):
    """Two differently named dynamic sizes broadcast against each other when either turns out to be 1."""
    g.output(g.Sub(g.input("a", ["m", 3]), g.input("b", ["n", 3])))
    g.runs = [{"a": g.rand(m, 3), "b": g.rand(n, 3)} for m, n in ((4, 4), (1, 5), (2, 1), (1, 0))]


@case(tolerance=EXACT)
def initializer_default_can_be_overridden(g):
    """From IR 4 on, an initializer that is also an input is a default that the caller may replace."""
    x, gain = g.input("x", [3]), g.input("gain", [3])
    g.const(f32(1, 2, 4), "gain")
    g.output(g.Mul(x, g.Neg(gain)))
    g.runs = [{"x": g.rand(3)}, {"x": g.rand(3), "gain": f32(8, 0.5, -1)}, {"x": g.rand(3)}]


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


@case()
def resize_linear_to_and_from_one(g):
    """Linear Resize to or from a length of 1 does not divide by zero."""
    x, row = g.given("x", g.rand(1, 1, 4, 3)), g.given("row", g.rand(1, 1, 1, 3))
    for source, mode, size in (
        (x, "align_corners", (1, 5)),
        (row, "align_corners", (3, 1)),
        (row, "half_pixel", (4, 6)),
    ):
        g.output(
            g.Resize(source, "", "", i64(1, 1, *size), mode="linear", coordinate_transformation_mode=mode)
        )


@case(tolerance=EXACT)
def halves_and_ties(g):
    """Halves round to even in Round and QuantizeLinear, and ties pick the first index in ArgMax and TopK."""
    x, t = (
        g.given("x", f32(-2.5, -1.5, -0.5, 0.49999997, 0.5, 1.5, 2.5, 300)),
        g.given("t", f32([1, 7, 7, 0, 7], [2, 2, 2, 2, 2])),
    )
    g.output(
        g.Round(x),
        g.QuantizeLinear(x, scalar(1), scalar(3, np.uint8)),
        g.ArgMax(t, axis=1),
        g.ArgMax(t, axis=1, select_last_index=1),
        *g.TopK(t, i64(3), n=2),
    )


@case(tolerance=EXACT)
def long_chain(g):
    """A chain of 1200 steps compiles without running out of stack."""
    x, one = g.given("x", f32(1, 2, 3)), g.const(scalar(1))
    for i in range(1200):
        x = g.Neg(x) if i % 7 == 0 else g.Add(x, one)
    g.output(x)


@case(tolerance=SUMS)
def repeated_reuse_does_not_blow_up(g):
    """Forty steps that each use the previous value three times compile without the expression tripling at
    each step.
    """
    x, half = g.given("x", g.rand(2, 4)), g.const(scalar(0.5))
    for _ in range(40):
        x = g.Mul(g.Add(g.Max(x, g.Neg(x)), g.Cos(x)), half)
    g.output(x)


def recurrent_weights(g, gates, directions=2, features=3, units=4):
    rows = gates * units
    return (
        g.rand(directions, rows, features),
        g.rand(directions, rows, units) / 2,
        g.rand(directions, 2 * rows),
    )


def sequence_runs(g):
    return [
        {"x": g.rand(steps, len(lengths), 3), "lengths": i32(*lengths), "state": g.rand(2, len(lengths), 4)}
        for steps, lengths in ((5, (5, 2, 3)), (1, (1,)))
    ]


def sequence_inputs(g):
    g.runs = sequence_runs(g)
    return g.input("x", ["t", "b", 3]), g.input("lengths", ["b"], T.INT32), g.input("state", [2, "b", 4])


@case(tolerance=SUMS, is_in_reference=False)
def recurrent_layers_with_unequal_lengths(g):
    """Both directions of LSTM, GRU and RNN keep their state past the end of each sequence."""
    x, lengths, state = sequence_inputs(g)
    both = {"direction": "bidirectional", "hidden_size": 4}
    g.output(*g.LSTM(x, *recurrent_weights(g, 4), lengths, state, g.Neg(state), g.rand(2, 12), n=3, **both))
    for form in (0, 1):
        g.output(*g.GRU(x, *recurrent_weights(g, 3), lengths, state, linear_before_reset=form, n=2, **both))
    g.output(*g.RNN(x, *recurrent_weights(g, 1), lengths, state, n=2, **both))


@case(tolerance=SUMS, is_in_reference=False)
def recurrent_activations_and_clip(g):
    """Activations take their parameters in order, `clip` bounds the gates, and gates can be coupled."""
    x, lengths, _ = sequence_inputs(g)
    functions = {"activations": ["HardSigmoid", "Tanh", "LeakyRelu"], "activation_beta": [0.4]}
    lstm = g.LSTM(
        x, *recurrent_weights(g, 4, 1), hidden_size=4, activation_alpha=[0.3, 0.1], n=3, **functions
    )
    clipped = g.LSTM(x, *recurrent_weights(g, 4, 1), lengths, hidden_size=4, clip=0.7, input_forget=1, n=3)
    g.output(*lstm, *clipped, *g.GRU(x, *recurrent_weights(g, 3, 1), hidden_size=4, clip=0.5, n=2))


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
def max_roi_pool_at_the_border(g):
    """MaxRoiPool rounds its boxes to pixels, and gives zero for the bins that lie outside the image."""
    boxes = g.given("boxes", f32([0, 1, 1, 9, 12], [1, 5, 3, 30, 5], [1, 4, 4, 2, 2], [0, -9, -7, 3, 4]))
    g.output(g.MaxRoiPool(g.given("x", g.rand(2, 2, 7, 6)), boxes, pooled_shape=[2, 3], spatial_scale=0.5))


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
    g.output(
        *g.Scan(
            gain,
            x,
            body=g.subgraph(scan_step, vector, vector, outputs=[vector] * 2),
            num_scan_inputs=1,
            n=2,
            **layout,
        )
    )
    g.runs = [{"gain": g.rand(2), "x": g.rand(2, steps)} for steps in (4, 1)]


@case(tolerance=EXACT)
def branch_changes_rank(g):
    """An If that squeezes an axis only when its size is 1 gives either rank."""
    x = g.input("x", ["n", 3])
    is_single = g.Equal(g.Gather(g.Shape(x), scalar(0, np.int64)), scalar(1, np.int64))
    then, otherwise = g.subgraph(lambda b: [b.Squeeze(x, i64(0))]), g.subgraph(lambda b: [x])
    g.output(g.If(is_single, then_branch=then, else_branch=otherwise), g.Squeeze(x))
    g.runs = [{"x": g.rand(n, 3)} for n in (1, 4, 1)]


@case(tolerance=SUMS, opset=23)
def attention_with_a_growing_cache(g):
    """Attention with shared key heads, after RotaryEmbedding, runs on an empty cache and on a filled one."""
    q, k = g.input("q", ["b", 4, "t", 8]), g.input("k", ["b", 2, "t", 8])
    past, places = g.input("past", ["b", 2, "p", 8]), g.input("places", ["b", "t"], T.INT64)
    q = g.RotaryEmbedding(q, g.rand(9, 4), g.rand(9, 4), places)
    g.output(*g.Attention(q, k, g.Neg(k), "", past, past, is_causal=1, n=3))
    g.runs = [
        {
            "q": g.rand(b, 4, t, 8),
            "k": g.rand(b, 2, t, 8),
            "past": g.rand(b, 2, p, 8),
            "places": np.tile(p + np.arange(t), (b, 1)),
        }
        for b, t, p in ((2, 3, 0), (1, 1, 5))
    ]


@case(tolerance=SUMS, opset=18)
def resize_with_dynamic_sizes(g):
    """Resize by uneven scales and to given sizes follows an image whose size changes between calls."""
    x, sizes = g.input("x", [1, 2, "h", "w"]), g.input("sizes", [4], T.INT64)
    for mode in ("nearest", "linear", "cubic"):
        g.output(g.Resize(x, "", f32(1, 1, 1.7, 0.6), mode=mode), g.Resize(x, "", "", sizes, mode=mode))
    g.output(g.Resize(x, "", "", sizes, mode="linear", antialias=1), g.Resize(x, "", f32(1, 1, 3, 2)))
    g.runs = [
        {"x": g.rand(1, 2, h, w), "sizes": i64(1, 2, *to)} for h, w, to in ((7, 9, (3, 13)), (4, 11, (9, 3)))
    ]


@case(tolerance=SUMS, opset=19)
def quantized_layers_between_dequantize_and_quantize(g):
    """Conv and Gemm on dequantised operands, with a scale for each filter, pad with the zero point."""

    def real(stored, scale, zero, **axis):
        return g.DequantizeLinear(stored, scale, zero, **axis)

    def weights(*shape):
        stored, count = g.rng.integers(-128, 128, shape, np.int8), shape[0]
        return real(stored, np.abs(g.rand(count)) / 100 + 0.01, np.zeros(count, np.int8), axis=0)

    x = real(
        g.given("x", g.rng.integers(0, 256, (2, 4, 5, 5), np.uint8)), scalar(0.02), scalar(119, np.uint8)
    )
    g.output(g.Conv(x, weights(6, 4, 3, 3), g.rand(6), pads=[1] * 4), g.Conv(x, weights(4, 1, 3, 3), group=4))
    g.output(g.Gemm(g.Flatten(x), weights(3, 100), g.rand(3), transB=1), g.MatMul(x, weights(5, 2)))


@case(tolerance=EXACT, opset=10, is_in_reference=False)
def resize_nearest_before_opset_11(g):
    """In opset 10 a position is rounded up on an axis that shrinks, and down on one that grows."""
    x = g.given("x", g.rand(1, 1, 7, 9))
    g.output(g.Resize(x, f32(1, 1, 0.6, 1.7)), g.Resize(x, f32(1, 1, 2, 0.4)))
    g.output(g.Resize(x, g.given("scales", f32(1, 1, 1.3, 0.7))))

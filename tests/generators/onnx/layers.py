"""Norms, attention, and quantised and recurrent layers."""

import numpy as np
from onnx import TensorProto as T

from tests.generators.onnx.builder import i32, scalar
from tests.generators.onnx.table import SUMS, case


@case()
def layer_norm_large_offset(g):
    """LayerNormalization is accurate for a constant row and for a small spread on a large offset."""
    v = np.stack([np.full(16, 3000.0), 8192 + np.arange(16) % 4, np.arange(16) - 5.0]).astype(np.float32)
    scale, bias = g.rand(16), g.rand(16)
    g.output(g.LayerNormalization(g.given("x", v), scale, bias))
    w = v.astype(np.float64)
    standard = (w - w.mean(1, keepdims=True)) / np.sqrt(w.var(1, keepdims=True) + 1e-5)
    g.formula = lambda r: [(standard * scale + bias).astype(np.float32)]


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


@case(tolerance=SUMS, opset=19)
def quantized_layers_between_dequantize_and_quantize(g):
    """Conv and Gemm on dequantised operands, with a scale for each filter, pad with the zero point."""

    def real(stored, scale, zero, **axis):
        return g.DequantizeLinear(stored, scale, zero, **axis)

    def weights(*shape):
        stored, count = g.rng.integers(-128, 128, shape, np.int8), shape[0]
        return real(stored, np.abs(g.rand(count)) / 100 + 0.01, np.zeros(count, np.int8), axis=0)

    image = g.given("x", g.rng.integers(0, 256, (2, 4, 5, 5), np.uint8))
    x = real(image, scalar(0.02), scalar(119, np.uint8))
    g.output(g.Conv(x, weights(6, 4, 3, 3), g.rand(6), pads=[1] * 4), g.Conv(x, weights(4, 1, 3, 3), group=4))
    g.output(g.Gemm(g.Flatten(x), weights(3, 100), g.rand(3), transB=1), g.MatMul(x, weights(5, 2)))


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

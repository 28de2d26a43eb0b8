"""Layers that keep their state in variable tensors."""

from tests.generators.tflite.builder import Tensor, variable
from tests.generators.tflite.parts import CLOSE, RELU, TANH, bias_for, case, floats, weights


def lstm_weights(features, units, outputs=None, coupled=False, peepholes=False):
    """An LSTM's 17 weights. With `outputs`, it has a projection."""

    def gates(count, *shape):
        return [None if coupled else floats(*shape) / 2, *(floats(*shape) / 2 for _ in range(count - 1))]

    peeks = gates(3, units) if peepholes else [None] * 3
    projection = [floats(outputs, units), floats(outputs)] if outputs else [None] * 2
    return [
        *gates(4, units, features),
        *gates(4, units, outputs or units),
        *peeks,
        *gates(4, units),
        *projection,
    ]


@case(CLOSE)
def lstm_fused(g):
    """UNIDIRECTIONAL_SEQUENCE_LSTM starts from zeroed state tensors and omits optional inputs."""
    states = [variable((2, 4)), variable((2, 4))]
    inputs = [g.input("float32", (2, 5, 3)), *lstm_weights(3, 4), *states, *[None] * 4]
    fields = {"FusedActivationFunction": TANH, "CellClip": 10}
    g.op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, options="UnidirectionalSequenceLSTM", **fields)


@case(CLOSE, runs=3)
def lstm_variants_keep_state(g):
    """Peepholes, a projection, coupled gates, layer norms, clipping and both directions."""
    x, row = g.input("float32", (2, 3, 4)), g.input("float32", (2, 4))
    tanh, name = {"FusedActivationFunction": TANH}, "UnidirectionalSequenceLSTM"
    inputs = [x, *lstm_weights(4, 5, 3, peepholes=True), variable((2, 3)), variable((2, 5))]
    g.op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, options=name, CellClip=0.6, ProjClip=1.2, **tanh)
    inputs = [x, *lstm_weights(4, 5, coupled=True), variable((3, 5)), variable((3, 5)), None, *floats(3, 5)]
    g.op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, options=name, TimeMajor=True, **tanh)
    inputs = [row, *lstm_weights(4, 5), variable((2, 5)), variable((2, 5)), *floats(4, 5)]
    g.op("LSTM", inputs, options="LSTM", FusedActivationFunction=RELU)
    # LiteRT misplaces the state of a merged layer unless time is the first axis.
    for merged in (False, True):
        states = [variable((2 + merged, 5)) for _ in range(4)]
        inputs = [x, *lstm_weights(4, 5), *lstm_weights(4, 5), *states, *[None] * 9]
        fields = {"MergeOutputs": merged, "TimeMajor": merged, **tanh}
        g.op(
            "BIDIRECTIONAL_SEQUENCE_LSTM",
            inputs,
            ["float32"] * (2 - merged),
            "BidirectionalSequenceLSTM",
            **fields,
        )


@case((0, 2), runs=3)
def int8_lstm_keeps_state(g):
    """An LSTM with int8 activations and an int16 memory."""
    x, hidden = g.input("int8", (2, 4, 6), (0.02, -5)), (0.007, 3)
    fed, held = ([weights(5, size, scale=scale) for scale in (0.004, 0.005, 0.006, 0.003)] for size in (6, 5))
    states = [variable((2, 5), "int8", hidden), variable((2, 5), "int16", (2**-12, 0))]
    biases = [bias_for(x, matrix, 5) for matrix in fed]
    inputs = [x, *fed, *held, *[None] * 3, *biases, None, None, *states, *[None] * 4]
    extra = [*(Tensor(shape=(0,)) for _ in range(4)), Tensor("int8", (0,), hidden)]
    fields = {"FusedActivationFunction": TANH, "CellClip": 10}
    g.op(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        inputs,
        Tensor("int8", grid=hidden),
        "UnidirectionalSequenceLSTM",
        extra,
        **fields,
    )


@case(CLOSE, runs=4)
def rnn_and_svdf_keep_state(g):
    """The simple recurrent layers, and SVDF's sliding memory."""
    x, row = g.input("float32", (2, 3, 4)), g.input("float32", (2, 4))

    def layer(batch):
        return [floats(5, 4) / 2, floats(5, 5) / 2, floats(5), variable((batch, 5))]

    tanh = {"FusedActivationFunction": TANH}
    g.op("RNN", [row, *layer(2)], options="RNN", FusedActivationFunction=RELU)
    g.op("UNIDIRECTIONAL_SEQUENCE_RNN", [x, *layer(2)], options="SequenceRNN", **tanh)
    inputs = [x, *layer(3), *layer(3), None, None, None]
    g.op(
        "BIDIRECTIONAL_SEQUENCE_RNN",
        inputs,
        ["float32"] * 2,
        "BidirectionalSequenceRNN",
        TimeMajor=True,
        **tanh,
    )
    inputs = [row, floats(6, 4), floats(6, 3), floats(3), variable((2, 18))]
    g.op("SVDF", inputs, options="SVDF", Rank=2, FusedActivationFunction=RELU)

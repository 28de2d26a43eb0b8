"""Recurrent layers, and the decoders that loop over their cells."""

import paddle
import paddle.nn.functional as F
from paddle import nn

from tests.generators.paddle.case import EXACT, LAYERS, Case, i32, normal, on


class Recurrent(nn.Layer):
    """Flattens the nested outputs of an LSTM."""

    def __init__(self, *args, **kwargs):
        super().__init__()
        self.lstm = nn.LSTM(*args, **kwargs)

    def forward(self, x):
        y, (h, c) = self.lstm(x)
        return y, h, c


class Layers(nn.Layer):
    def __init__(self, kind, **options):
        super().__init__()
        self.layers = kind(3, 2, **options)

    def forward(self, x, lengths):
        y, states = self.layers(x, sequence_length=lengths)
        return y, *paddle.utils.flatten(states)


def with_lengths():
    return [{"x": normal(2, 4, 3), "lengths": i32([4, 2])}, {"x": normal(1, 3, 3), "lengths": i32([3])}]


class GreedyDecoder(nn.Layer):
    """An attention head of a text recogniser: each step reads the last step's best class."""

    def __init__(self):
        super().__init__()
        self.cell, self.classes = nn.GRUCell(7, 2), nn.Linear(2, 4)

    def forward(self, x):
        batch = paddle.shape(x)[0]
        hidden, best = paddle.zeros([batch, 2]), paddle.zeros([batch], "int32")
        scores = paddle.zeros([batch, 5, 4])
        for step in range(paddle.shape(x)[1]):
            hidden, _ = self.cell(paddle.concat([x[:, step], F.one_hot(best, 4)], 1), hidden)
            logits = self.classes(hidden)
            best = logits.argmax(1, dtype="int32")
            scores[:, step, :] = logits
        return scores


class BeamSearch(nn.Layer):
    def __init__(self):
        super().__init__()
        self.embedding, self.cell, self.classes = nn.Embedding(5, 2), nn.GRUCell(2, 3), nn.Linear(3, 5)

    def forward(self, x):
        decoder = nn.BeamSearchDecoder(self.cell, 0, 1, 2, self.embedding, self.classes)
        return nn.dynamic_decode(decoder, x, max_step_num=3)[0]


CASES = [
    Case(
        "lstm",
        "A one-layer LSTM with dynamic batch and length returns its sequence and both states.",
        lambda: Recurrent(3, 4),
        on(normal(2, 5, 3), normal(1, 2, 3)),
        LAYERS,
        jit=True,
    ),
    Case(
        "lstm_stacked_bidirectional",
        "Two bidirectional LSTM layers over sequences of different lengths.",
        lambda: Layers(nn.LSTM, num_layers=2, direction="bidirect"),
        with_lengths(),
        LAYERS,
        jit=True,
    ),
    Case(
        "gru_bidirectional",
        "A bidirectional GRU over sequences of different lengths.",
        lambda: Layers(nn.GRU, direction="bidirect"),
        with_lengths(),
        LAYERS,
        jit=True,
    ),
    Case(
        "simple_rnn",
        "Two Elman layers.",
        lambda: Layers(nn.SimpleRNN, num_layers=2),
        with_lengths(),
        LAYERS,
        jit=True,
    ),
    Case(
        "greedy_decoder",
        "A recurrent cell in a loop writes each step's scores into a tensor.",
        GreedyDecoder,
        [{"x": normal(n, steps, 3)} for n, steps in ((1, 2), (2, 5))],
        LAYERS,
        jit=True,
    ),
    Case(
        "beam_search",
        "Paddle's own beam search decoder.",
        BeamSearch,
        on(normal(1, 3), normal(2, 3)),
        EXACT,
        jit=True,
        only="legacy",
    ),
]

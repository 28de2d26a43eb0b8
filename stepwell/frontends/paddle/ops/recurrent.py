"""Recurrent layers."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import nn
from stepwell.dialects.define import check
from stepwell.frontends.paddle.op import PaddleOp, converts
from stepwell.ir import Value


@converts("rnn", results=("Out", "", "State"))
def rnn(op: PaddleOp) -> list[Value | None]:
    """A stack of layers. Its list of weights has two matrices for each direction, and then two biases."""
    x, weights, lengths = op.x, op.inputs(2, "WeightList"), op.optional(3, "SequenceLength")
    layers, directions = op.integer("num_layers", default=1), 1 + op.flag("is_bidirec")
    count = layers * directions
    check(len(weights) == 4 * count, f"{count} layers and directions need {4 * count} weights and biases")
    initial = [nn.unstack(state, axis=0, count=count) for state in op.inputs(1, "PreState")]
    if layers == 1 or not op.number("dropout_prob", default=0):
        op.attributes.waive("is_test")
    mode = op.choice("mode", {"LSTM": "lstm", "GRU": "gru", "RNN_TANH": "tanh", "RNN_RELU": "relu"})

    def direction(x: Value, k: int) -> Sequence[Value]:
        fed, held = weights[2 * k : 2 * k + 2]
        bias, held_bias = weights[2 * (count + k) : 2 * (count + k) + 2]
        hidden, reverse = initial[0][k], k % directions == 1
        if mode == "lstm":
            return nn.lstm(x, fed, held, bias + held_bias, hidden, initial[1][k], lengths, reverse=reverse)
        if mode == "gru":
            return nn.gru(x, fed, held, bias, held_bias, hidden, lengths, reverse=reverse)
        return nn.rnn(x, fed, held, bias + held_bias, hidden, lengths, reverse=reverse, activations=[mode])

    states = []
    for first in range(0, count, directions):
        results = [direction(x, k) for k in range(first, first + directions)]
        x = nn.concat(*(result[0] for result in results), axis=-1)
        states += [result[1:] for result in results]
    return [x, None, *(nn.stack(*parts, axis=0) for parts in zip(*states, strict=True))]

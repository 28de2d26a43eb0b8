"""Recurrent layers: stacked, in one direction or in both."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from stepwell.dialects import nn
from stepwell.frontends.torch.node import Node, converts
from stepwell.frontends.torch.ops.activation import refuse_dropout
from stepwell.frontends.torch.ops.linear import factor
from stepwell.frontends.torch.program import Call
from stepwell.ir import Value

Layer = Callable[[Value, Sequence[Value], Sequence[Value], bool], Sequence[Value]]
"""From an input, the weights and biases, the states and whether to reverse, to the outputs and the states."""


def _one_bias(weights: Sequence[Value]) -> tuple[Value, Value, Value | None]:
    return weights[0], weights[1], weights[2] + weights[3] if len(weights) > 2 else None


def _lstm(x: Value, weights: Sequence[Value], states: Sequence[Value], reverse: bool) -> Sequence[Value]:
    return nn.lstm(x, *_one_bias(weights), *states, reverse=reverse)


def _gru(x: Value, weights: Sequence[Value], states: Sequence[Value], reverse: bool) -> Sequence[Value]:
    bias, recurrence_bias = weights[2:] or (None, None)
    return nn.gru(x, weights[0], weights[1], bias, recurrence_bias, states[0], reverse=reverse)


def _elman(activation: str) -> Layer:
    return lambda x, weights, states, reverse: nn.rnn(
        x, *_one_bias(weights), states[0], reverse=reverse, activations=[activation]
    )


def _has_no_projection(call: Call) -> bool:
    layers = call.named["num_layers"] * (1 + call.named["bidirectional"])
    return bool(len(call.named["params"]) == layers * (4 if call.named["has_biases"] else 2))


def _recurrent(kind: str, layer: Layer) -> None:
    @converts(kind, when=_has_no_projection)
    def stacked(
        node: Node,
        x: Value,
        hx: Value | Sequence[Value],
        params: Sequence[Value],
        has_biases: bool,
        num_layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
        batch_first: bool,
    ) -> list[Value]:
        refuse_dropout(dropout, train and num_layers > 1)
        directions = [False, True] if bidirectional else [False]
        count = num_layers * len(directions)
        given = [hx] if isinstance(hx, Value) else hx
        starts = zip(*(nn.unstack(factor(node, state), axis=0, count=count) for state in given), strict=True)
        each = 4 if has_biases else 2
        weights = ([factor(node, w) for w in params[k : k + each]] for k in range(0, len(params), each))
        x, ends = nn.move_axis(factor(node, x), int(batch_first), 0), []
        for _ in range(num_layers):
            results = [layer(x, next(weights), next(starts), reverse) for reverse in directions]
            x = nn.concat(*(result[0] for result in results), axis=2)
            ends += [result[1:] for result in results]
        states = [nn.stack(*state, axis=0) for state in zip(*ends, strict=True)]
        return [nn.move_axis(x, 0, int(batch_first)), *states]


_recurrent("lstm", _lstm)
_recurrent("gru", _gru)
_recurrent("rnn_tanh", _elman("tanh"))
_recurrent("rnn_relu", _elman("relu"))

"""RNN, GRU and LSTM."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import arith, nn
from stepwell.dialects.define import check
from stepwell.dialects.nn.recurrent import Activation
from stepwell.errors import quoted
from stepwell.frontends.onnx.node import Node, converts
from stepwell.ir import Value

_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}

_ACTIVATIONS = {
    "affine": ("affine", 2),
    "elu": ("elu", 1),
    "hardsigmoid": ("hard_sigmoid", 2),
    "leakyrelu": ("leaky_relu", 1),
    "relu": ("relu", 0),
    "scaledtanh": ("scaled_tanh", 2),
    "sigmoid": ("sigmoid", 0),
    "softplus": ("softplus", 0),
    "softsign": ("softsign", 0),
    "tanh": ("tanh", 0),
    "thresholdedrelu": ("thresholded_relu", 1),
}
"""Each activation's name in the `nn` dialect, and how many of alpha and beta it takes."""


def _activations(node: Node) -> list[Activation]:
    """The activations of all directions. Each takes the next alpha and beta, if it has a use for them."""
    supplies = [iter(node.get("activation_alpha", ())), iter(node.get("activation_beta", ()))]
    found: list[Activation] = []
    for written in node.get("activations", ()):
        check(written.lower() in _ACTIVATIONS, f"there is no activation {quoted(written)}")
        name, count = _ACTIVATIONS[written.lower()]
        parameters = [p for supply in supplies[:count] if (p := next(supply, None)) is not None]
        found.append((name, *parameters) if parameters else name)
    return found


@converts("RNN", "GRU", "LSTM")
def recurrent(node: Node) -> Sequence[Value]:
    is_batch_first = node.flag("layout")
    x = nn.move_axis(node.x, 0, 1) if is_batch_first else node.x
    reversals = node.choice("direction", _DIRECTIONS)
    outputs, *states = zip(*(_direction(node, x, k, reversals) for k in range(len(reversals))), strict=True)
    joined = nn.stack(*outputs, axis=1)
    last_states = [nn.stack(*state, axis=int(is_batch_first)) for state in states]
    if (lengths := node.optional(4)) is not None:
        # As in ONNX Runtime, an empty sequence ends in zeros and not in its first state.
        batch_axis = 0 if is_batch_first else 1
        last_states = [arith.where(nn.along_axis(lengths, s, batch_axis) > 0, s, 0) for s in last_states]
    return [nn.move_axis(joined, 2, 0) if is_batch_first else joined, *last_states]


def _direction(node: Node, x: Value, k: int, reversals: Sequence[bool]) -> Sequence[Value]:
    def share(stacked: Value, axis: int = 0) -> Value:
        return nn.unstack(stacked, axis=axis, count=len(reversals))[k]

    def optional_share(position: int, axis: int = 0) -> Value | None:
        return None if (stacked := node.optional(position)) is None else share(stacked, axis)

    weights, recurrence, both = share(node.input(1)), share(node.input(2)), optional_share(3)
    hidden, memory = (optional_share(position, node.get("layout", 0)) for position in (5, 6))
    biases = () if both is None else nn.split(both, axis=0, sizes=[both.shape[0] // 2] * 2)
    options = {
        "hidden": hidden,
        "lengths": node.optional(4),
        "reverse": reversals[k],
        "clip": node.get("clip"),
    }
    if activations := _activations(node):
        count = {"RNN": 1, "GRU": 2, "LSTM": 3}[node.kind]
        options["activations"] = activations[k * count : (k + 1) * count]
    if node.kind == "GRU":
        reset_after = node.flag("linear_before_reset")
        return nn.gru(x, weights, recurrence, *biases, gates="zrh", reset_after=reset_after, **options)
    bias = biases[0] + biases[1] if biases else None
    if node.kind == "RNN":
        return nn.rnn(x, weights, recurrence, bias, **options)
    options |= {"memory": memory, "peepholes": optional_share(7), "coupled": node.flag("input_forget")}
    return nn.lstm(x, weights, recurrence, bias, gates="iofc", **options)

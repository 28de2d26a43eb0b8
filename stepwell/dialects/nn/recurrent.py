"""Recurrent layers, each of one direction. A bidirectional layer is two of them.

x is [steps, batch, features] and states are [batch, units], zero unless given. `weights` [gates * units,
features], `recurrence` [gates * units, units] and biases stack the gates in the order that `gates` spells.
Past its length in `lengths`, a sequence keeps its state and its outputs are zero. `clip` bounds what the
gates' activations are given. A layer returns its outputs [steps, batch, units] and then its last states.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from stepwell.dialects import arith, flow, tensor
from stepwell.dialects.define import check, composite
from stepwell.dialects.nn import activation
from stepwell.dialects.nn.elementwise import require_all, widened
from stepwell.dialects.nn.indexing import row_of, with_row
from stepwell.dialects.nn.linear import matmul
from stepwell.dialects.nn.movement import slice_axis, transpose
from stepwell.ir import Dim, Value
from stepwell.ir.types import I64

__all__ = ["gru", "lstm", "rnn"]

Activation = str | tuple[Any, ...]
"""A name in `ACTIVATIONS`, or a tuple of such a name and its parameters."""

ACTIVATIONS: dict[str, Callable[..., Value]] = {
    "affine": lambda x, scale=1.0, offset=0.0: x * scale + offset,
    "clip": lambda x, low, high: arith.minimum(arith.maximum(x, low), high),
    "elu": lambda x, alpha=1.0: activation.elu(x, alpha=alpha),
    "hard_sigmoid": lambda x, slope=0.2, offset=0.5: activation.hard_sigmoid(x, slope=slope, offset=offset),
    "leaky_relu": lambda x, slope=0.01: activation.leaky_relu(x, slope=slope),
    "relu": activation.relu,
    "scaled_tanh": lambda x, outer=1.0, inner=1.0: arith.tanh(x * inner) * outer,
    "sigmoid": activation.sigmoid,
    "softplus": activation.softplus,
    "softsign": activation.softsign,
    "tanh": arith.tanh,
    "thresholded_relu": lambda x, threshold=1.0: activation.thresholded_relu(x, threshold=threshold),
}


def _activate(x: Value, function: Activation, clip: float | None = None) -> Value:
    name, *parameters = (function,) if isinstance(function, str) else function
    check(name in ACTIVATIONS, f"there is no activation {name!r}")
    return ACTIVATIONS[name](x if clip is None else ACTIVATIONS["clip"](x, -clip, clip), *parameters)


def _fitted(x: Value, shape: Sequence[Dim], what: str) -> Value:
    return widened(tensor.conform(x, shape, f"an axis of the {what} has size {{}} where {{}} is needed"))


def _prepared(
    x: Value, weights: Value, recurrence: Value, bias: Value | None, gates: str, known: str
) -> tuple[Value, Value]:
    """The input's share of the gates at all steps, as one product, and the matrix for the state's share."""
    check(sorted(gates) == sorted(known), f"{gates!r} is not an order of the gates {known!r}")
    check(x.rank == 3 and recurrence.rank == 2, "the input must have rank 3 and the weights rank 2")
    units = recurrence.shape[1]
    rows = len(gates) * units
    fed = matmul(widened(x), transpose(_fitted(weights, [rows, x.shape[2]], "weights"), order=[1, 0]))
    fed = fed if bias is None else fed + _fitted(bias, [rows], "bias")
    return fed, transpose(_fitted(recurrence, [rows, units], "recurrence"), order=[1, 0])


def _by_gate(stacked: Value, gates: str) -> dict[str, Value]:
    units = stacked.shape[-1] // len(gates)
    return {gate: slice_axis(stacked, -1, k * units, units) for k, gate in enumerate(gates)}


def _recur(
    x: Value,
    fed: Value,
    units: Dim,
    initial: Sequence[Value | None],
    lengths: Value | None,
    reverse: bool,
    cell: Callable[..., Sequence[Value]],
) -> tuple[Value, ...]:
    """Call `cell` on each step of `fed` and the states. It gives the next states; the first is its output."""
    steps, batch, _ = fed.shape
    zero = arith.scalar(0, fed.dtype)
    blank = tensor.broadcast_to(zero, [batch, units])
    states = [blank if state is None else _fitted(state, blank.shape, "state") for state in initial]
    if lengths is not None:
        lengths = arith.cast(_fitted(lengths, [batch], "sequence lengths"), I64)
        require_all((lengths >= 0) & (lengths <= steps), "a sequence length is negative or beyond the input")

    def advance(time: Value, states: Sequence[Value]) -> Sequence[Value]:
        updated = cell(row_of(fed, tensor.to_dim(time)), *states)
        if lengths is None:
            return [updated[0], *updated]
        is_running = tensor.spread(time < lengths, [batch, units], [0])
        output = arith.where(is_running, updated[0], zero)
        return [output, *(arith.where(is_running, a, b) for a, b in zip(updated, states, strict=True))]

    def body(count: Value, outputs: Value, *states: Value) -> Sequence[Value]:
        time = steps - 1 - count if reverse else count
        output, *updated = advance(time, states)
        return [count + 1 < steps, count + 1, with_row(outputs, time, output), *updated]

    start, shape = arith.scalar(0, I64), [steps, batch, units]
    if steps == 1:
        output, *states = advance(start, states)
        outputs = tensor.broadcast_to(output, shape)
    else:
        outputs = tensor.broadcast_to(zero, shape)
        _, outputs, *states = flow.while_(start < steps, [start, outputs, *states], body)
    return tuple(arith.cast(result, x.dtype) for result in (outputs, *states))


@composite
def rnn(
    x: Value,
    weights: Value,
    recurrence: Value,
    bias: Value | None = None,
    hidden: Value | None = None,
    lengths: Value | None = None,
    *,
    reverse: bool = False,
    activations: Sequence[Activation] = ("tanh",),
    clip: float | None = None,
) -> tuple[Value, ...]:
    """An Elman layer: hidden = activation(x @ weights' + hidden @ recurrence' + bias)."""
    check(len(activations) == 1, "a simple recurrent layer takes one activation")
    fed, matrix = _prepared(x, weights, recurrence, bias, "h", "h")

    def cell(fed: Value, hidden: Value) -> Sequence[Value]:
        return [_activate(fed + matmul(hidden, matrix), activations[0], clip)]

    return _recur(x, fed, matrix.shape[0], [hidden], lengths, reverse, cell)


@composite
def gru(
    x: Value,
    weights: Value,
    recurrence: Value,
    bias: Value | None = None,
    recurrence_bias: Value | None = None,
    hidden: Value | None = None,
    lengths: Value | None = None,
    *,
    gates: str = "rzh",
    reset_after: bool = True,
    reverse: bool = False,
    activations: Sequence[Activation] = ("sigmoid", "tanh"),
    clip: float | None = None,
) -> tuple[Value, ...]:
    """A gated recurrent unit, with a reset gate r, an update gate z and a candidate h.

    The reset gate scales the state's product and `recurrence_bias` if `reset_after`, and else the state.
    """
    check(len(activations) == 2, "a GRU takes two activations")
    fed, matrix = _prepared(x, weights, recurrence, bias, gates, "rzh")
    offset = None if recurrence_bias is None else _fitted(recurrence_bias, matrix.shape[1:], "bias")
    if offset is not None and not reset_after:
        fed, offset = fed + offset, None
    matrices = _by_gate(matrix, gates)

    def cell(fed: Value, hidden: Value) -> Sequence[Value]:
        given = _by_gate(fed, gates)
        if reset_after:
            product = matmul(hidden, matrix)
            held = _by_gate(product if offset is None else product + offset, gates)
        else:
            held = {gate: matmul(hidden, matrices[gate]) for gate in "rz"}
        reset, update = (_activate(given[gate] + held[gate], activations[0], clip) for gate in "rz")
        recalled = reset * held["h"] if reset_after else matmul(reset * hidden, matrices["h"])
        candidate = _activate(given["h"] + recalled, activations[1], clip)
        return [(1 - update) * candidate + update * hidden]

    return _recur(x, fed, matrix.shape[0], [hidden], lengths, reverse, cell)


@composite
def lstm(
    x: Value,
    weights: Value,
    recurrence: Value,
    bias: Value | None = None,
    hidden: Value | None = None,
    memory: Value | None = None,
    lengths: Value | None = None,
    peepholes: Value | None = None,
    *,
    gates: str = "ifco",
    reverse: bool = False,
    activations: Sequence[Activation] = ("sigmoid", "tanh", "tanh"),
    clip: float | None = None,
    memory_clip: float | None = None,
    coupled: bool = False,
) -> tuple[Value, ...]:
    """A long short-term memory, with input, forget and output gates i, f and o, and a candidate c.

    The activations are those of the gates, the candidate and the memory. `peepholes` stacks the three gates
    in the order of `gates`. If `coupled`, the forget gate is 1 less the input gate.
    """
    check(len(activations) == 3, "an LSTM takes three activations")
    fed, matrix = _prepared(x, weights, recurrence, bias, gates, "ifco")
    units = matrix.shape[0]
    peeks = {}
    if peepholes is not None:
        peeks = _by_gate(_fitted(peepholes, [3 * units], "peepholes"), gates.replace("c", ""))

    def cell(fed: Value, hidden: Value, memory: Value) -> Sequence[Value]:
        sums = _by_gate(fed + matmul(hidden, matrix), gates)

        def gate(name: str, memory: Value) -> Value:
            return _activate(sums[name] + peeks[name] * memory if peeks else sums[name], activations[0], clip)

        admitted = gate("i", memory)
        kept = 1 - admitted if coupled else gate("f", memory)
        memory = kept * memory + admitted * _activate(sums["c"], activations[1], clip)
        memory = memory if memory_clip is None else _activate(memory, ("clip", -memory_clip, memory_clip))
        return [gate("o", memory) * _activate(memory, activations[2]), memory]

    return _recur(x, fed, units, [hidden, memory], lengths, reverse, cell)

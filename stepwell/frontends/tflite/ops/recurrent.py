"""Recurrent layers, which keep their state in variable tensors.

With 8-bit activations the products are integer sums and the gates are floats. The state is rounded to its
tensor's scale after each step, as LiteRT stores it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from stepwell.dialects import arith, flow, nn, tensor
from stepwell.dialects.define import check
from stepwell.errors import UnsupportedError
from stepwell.frontends.tflite.model import Tensor
from stepwell.frontends.tflite.node import Node, activated, clipped, converts, grid_of, real, stored
from stepwell.frontends.tflite.ops.layers import centered
from stepwell.ir import Dim, Value, dims
from stepwell.ir.types import F32, I64

Step = Callable[..., Sequence[Value]]
"""From the input's share of one step and the states, the next states. The first is the step's output."""

Layer = Callable[[Value, bool], Value]
"""From inputs [steps, batch, features] and whether to run backwards, outputs [steps, batch, units]."""


def _product(node: Node, declared: Tensor, positions: Sequence[int]) -> Callable[[Value], Value]:
    """What multiplies a tensor's stored values with several stacked matrices at once, giving real values."""
    check(all(node.input(k).rank == 2 for k in positions), "the weights must be matrices")

    def stacked(matrices: Sequence[Value]) -> Value:
        return nn.transpose(nn.concat(*matrices, axis=0), order=(1, 0))

    if declared.dtype.itemsize > 1:
        weights = stacked([node.weights(k) for k in positions])
        return lambda x: nn.matmul(real(x, declared), weights)
    weights = stacked([centered(node.input(k), node.declared(k)) for k in positions])
    columns = {k: (node.input(k).shape[0], 1) for k in positions}
    scales = [tensor.broadcast_to(grid_of(node.declared(k))[0], shape) for k, shape in columns.items()]
    factors = nn.squeeze(nn.concat(*scales, axis=0), axes=[1]) * grid_of(declared)[0]
    return lambda x: arith.cast(nn.matmul(centered(x, declared), weights), F32) * factors


def _scanned(
    node: Node, fed: Value, states: Sequence[int], units: Sequence[Dim], backwards: bool, step: Step
) -> Value:
    """Run `step` along the first axis of `fed`, on the states at these inputs."""
    steps, batch, _ = fed.shape
    initial = []
    for position, count in zip(states, units, strict=True):
        state = node.input(position)
        message = "the state holds {} values, but a batch of {} needs {} each"
        flow.require(dims.equal(state.size, batch * count), message, state.size, batch, count)
        initial.append(tensor.reshape(state, shape=(batch, count)))

    def body(count: Value, outputs: Value, *current: Value) -> list[Value]:
        time = steps - 1 - count if backwards else count
        updated = step(nn.row_of(fed, tensor.to_dim(time)), *current)
        return [count + 1 < steps, count + 1, nn.with_row(outputs, time, updated[0]), *updated]

    if steps == 1:
        final = step(nn.row_of(fed, 0), *initial)
        outputs = nn.unsqueeze(final[0], axes=[0])
    else:
        start = arith.scalar(0, I64)
        blank = nn.full(arith.scalar(0, initial[0].dtype), shape=(steps, batch, units[0]))
        _, outputs, *final = flow.while_(start < steps, [start, blank, *initial], body)
    for position, state in zip(states, final, strict=True):
        node.importer.update(node.declared(position), state)
    return outputs


def _limited(x: Value, bound: float) -> Value:
    return clipped(x, -bound, bound) if bound > 0 else x


def _lstm(node: Node, first: int, states: tuple[int, int], norms: int | None = None) -> Layer:
    """An LSTM whose 17 weights start at input `first`, and whose layer norms' scales start at `norms`.

    Without weights of its own, the input gate is 1 less the forget gate.
    """

    def by_gate(start: int, gates: str = "ifco") -> dict[str, int]:
        return {gate: position for position, gate in enumerate(gates, start) if node.has(position)}

    def vectors(start: int, gates: str = "ifco") -> dict[str, Value]:
        return {gate: node.weights(position) for gate, position in by_gate(start, gates).items()}

    weights, recurrence, projection = by_gate(first), by_gate(first + 4), first + 15
    check(list(weights) == list(recurrence) and set(weights) >= set("fco"), "a gate has no weights")
    peepholes, biases = vectors(first + 8, "ifo"), vectors(first + 11)
    scales = {} if norms is None else vectors(norms)
    units = node.input(weights["o"]).shape[0]
    outputs = node.input(projection).shape[0] if node.has(projection) else units
    kept_hidden, kept_memory = (node.declared(position) for position in states)
    product = _diagonal_product if node.option("DiagonalRecurrentTensors") else _product
    recall = product(node, kept_hidden, list(recurrence.values()))

    def step(fed: Value, hidden: Value, memory: Value) -> list[Value]:
        parts = nn.split(fed + recall(hidden), axis=1, sizes=[units] * len(weights))
        sums = dict(zip(weights, parts, strict=True))
        memory = real(memory, kept_memory)

        def total(gate: str, memory: Value) -> Value:
            x = sums[gate] + peepholes[gate] * memory if gate in peepholes else sums[gate]
            x = nn.layer_norm(x, scales[gate], epsilon=1e-8) if gate in scales else x
            return x + biases[gate] if gate in biases else x

        kept = nn.sigmoid(total("f", memory))
        admitted = nn.sigmoid(total("i", memory)) if "i" in sums else 1 - kept
        memory = kept * memory + admitted * activated(total("c", memory), node.activation)
        memory = stored(_limited(memory, node.option("CellClip")), kept_memory)
        rounded = real(memory, kept_memory)
        hidden = nn.sigmoid(total("o", rounded)) * activated(rounded, node.activation)
        if node.has(projection):
            hidden = nn.matmul(hidden, nn.transpose(node.weights(projection), order=(1, 0)))
            hidden = hidden + node.real(projection + 1) if node.has(projection + 1) else hidden
            hidden = _limited(hidden, node.option("ProjClip"))
        return [stored(hidden, kept_hidden), memory]

    feed = _product(node, node.declared(0), list(weights.values()))
    return lambda x, backwards: _scanned(node, feed(x), states, (outputs, units), backwards, step)


def _diagonal_product(node: Node, declared: Tensor, positions: Sequence[int]) -> Callable[[Value], Value]:
    """`_product` for matrices of which only the diagonals are stored."""
    diagonals = [node.weights(position) for position in positions]
    return lambda x: nn.concat(*(real(x, declared) * diagonal for diagonal in diagonals), axis=1)


def _rnn(node: Node, first: int) -> Layer:
    """A simple layer whose weights, recurrent weights, bias and state start at input `first`."""
    state, bias = node.declared(first + 3), node.real(first + 2)
    feed, recall = _product(node, node.declared(0), [first]), _product(node, state, [first + 1])

    def step(fed: Value, hidden: Value) -> list[Value]:
        return [stored(activated(fed + recall(hidden), node.activation), state)]

    return lambda x, backwards: _scanned(node, feed(x) + bias, [first + 3], [bias.size], backwards, step)


def _over_time(node: Node, *layers: Layer) -> list[Value]:
    """Run a forward layer, and perhaps a backward one, on the node's input."""
    x = node.input(0)
    check(x.rank == 3, f"a sequence must have rank 3, but is {x.type}")
    time = 0 if node.option("TimeMajor") else 1
    x = nn.move_axis(x, time, 0)
    results = [nn.move_axis(layer(x, bool(k)), 0, time) for k, layer in enumerate(layers)]
    return [nn.concat(*results, axis=2)] if node.option("MergeOutputs") else results


@converts("UNIDIRECTIONAL_SEQUENCE_LSTM")
def sequence_lstm(node: Node) -> list[Value]:
    return _over_time(node, _lstm(node, 1, (18, 19), norms=20))


@converts("UNIDIRECTIONAL_SEQUENCE_RNN")
def sequence_rnn(node: Node) -> list[Value]:
    return _over_time(node, _rnn(node, 1))


@converts("BIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_RNN")
def bidirectional(node: Node) -> list[Value]:
    is_lstm = node.kind.endswith("LSTM")
    if node.has(39 if is_lstm else 9):
        raise UnsupportedError("an auxiliary input is not supported")
    if is_lstm:
        return _over_time(node, _lstm(node, 1, (35, 36)), _lstm(node, 18, (37, 38)))
    return _over_time(node, _rnn(node, 1), _rnn(node, 5))


@converts("LSTM", "RNN")
def single_step(node: Node) -> Value:
    if node.option("KernelType"):
        raise UnsupportedError("the basic LSTM kernel is not supported")
    layer = _lstm(node, 1, (18, 19), norms=20) if node.kind == "LSTM" else _rnn(node, 1)
    x = node.input(0)
    check(x.rank == 2, f"one step's input must have rank 2, but is {x.type}")
    return nn.squeeze(layer(nn.unsqueeze(x, axes=[0]), False), axes=[0])


@converts("SVDF")
def svdf(node: Node) -> Value:
    """Each filter remembers its last few responses and weighs them. A unit sums `Rank` filters."""
    responses = stored(_product(node, node.declared(0), [1])(node.input(0)), node.declared(4))
    batch, filters = responses.shape
    weights, rank = node.weights(2), node.option("Rank")
    length = weights.shape[1]
    check(rank >= 1 and not dims.refuted(length >= 1), "its rank and its memory's length must be positive")
    earlier = nn.slice_axis(nn.reshape(node.input(4), shape=(batch, filters, length)), 2, 1, length - 1)
    memory = nn.concat(earlier, nn.unsqueeze(responses, axes=[2]), axis=2)
    node.importer.update(node.declared(4), memory)
    weighted = real(memory, node.declared(4)) * weights
    terms = nn.reshape(weighted, shape=(batch, filters // rank, rank * length))
    result = nn.reduce(terms, combine="add", axes=[2])
    return stored(activated(result + node.real(3) if node.has(3) else result, node.activation), node.output)

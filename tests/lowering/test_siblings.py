"""Products that read the same rows become one."""

import numpy as np
import pytest

import stepwell
from stepwell.dialects import arith, nn, tensor
from stepwell.ir.types import F32, I8

DEPTH = 320
RANDOM = np.random.default_rng


def layer(x, columns, seed, *, is_narrow=False):
    """The layer on x, and its formula."""
    stored = RANDOM(seed).integers(-8, 8, (columns, DEPTH // 32, 32), I8)
    scales, bias = RANDOM(seed).random((columns, DEPTH // 32, 1), F32) / 64, RANDOM(seed).random(columns, F32)
    exact = (stored * scales).reshape(columns, DEPTH)
    if is_narrow:
        weights = nn.reshape(
            arith.cast(tensor.constant(stored), F32) * tensor.constant(scales), shape=exact.shape
        )
    else:
        weights = tensor.constant(exact)
    y = tensor.constant(bias) + nn.matmul(x, nn.transpose(weights, order=[1, 0]))
    return y, lambda x: x @ exact.T.astype(float) + bias


def count(name, module, until="merge-products"):
    return sum(op.name == name for op in stepwell.Pipeline.default().until(until).run(module).body.walk())


@pytest.mark.parametrize("is_narrow", [False, True])
def test_queries_keys_and_values_are_one_kernel_with_their_biases(is_narrow):
    with stepwell.Graph() as graph:
        x = graph.input("x", F32, ["steps", DEPTH])
        layers = [layer(x, columns, k, is_narrow=is_narrow) for k, columns in enumerate([224, 224, 240])]
        graph.output("y", nn.attention(*(y for y, _ in layers)))
    assert count("tile.product", graph.module, "tile") == 3
    assert (
        count("tile.launch", graph.module, "tile") == 4
    )  # with the attention, and its keys' and values' panels
    x = RANDOM(9).standard_normal((7, DEPTH), F32)
    q, k, v = (formula(x) for _, formula in layers)
    weights = np.exp(q @ k.T / 224**0.5)
    expected = weights / weights.sum(axis=1, keepdims=True) @ v
    np.testing.assert_allclose(stepwell.compile(graph.module)(x), expected, atol=1e-5)


@pytest.mark.parametrize("rows", [1, 64, "rows"])
def test_a_gate_and_its_up_are_one_product(rows):
    with stepwell.Graph() as graph:
        x = graph.input("x", F32, [rows, DEPTH])
        (gate, gate_formula), (up, up_formula) = layer(x, 96, 0), layer(x, 96, 1)
        graph.output("y", arith.tanh(gate) * up)
    assert count("tensor.contract", graph.module) == 1
    x = RANDOM(9).standard_normal((5 if rows == "rows" else rows, DEPTH), F32)
    np.testing.assert_allclose(
        stepwell.compile(graph.module)(x), np.tanh(gate_formula(x)) * up_formula(x), atol=1e-5
    )


@pytest.mark.parametrize(("rows", "products"), [(1, 1), (64, 2), ("rows", 2)])
def test_layers_that_go_their_own_ways_give_up_their_epilogues_only_for_a_few_rows(rows, products):
    with stepwell.Graph() as graph:
        x = graph.input("x", F32, [rows, DEPTH])
        for seed in (0, 1):
            graph.output(f"y{seed}", arith.tanh(layer(x, 96, seed)[0]))
    assert count("tensor.contract", graph.module) == products


def test_weights_that_share_bytes_are_joined_as_they_are_stored():
    stored = RANDOM(0).integers(0, 256, (2, 512, DEPTH // 2, 1), np.uint8)
    shifts = np.array([0, 4], np.uint8)
    with stepwell.Graph() as graph:
        x = graph.input("x", F32, ["rows", DEPTH])
        halves = [
            nn.reshape(tensor.constant(w) >> tensor.constant(shifts) & 15, shape=[512, DEPTH]) for w in stored
        ]
        gate, up = (nn.matmul(x, nn.transpose(arith.cast(w, F32), order=[1, 0])) for w in halves)
        graph.output("y", abs(gate) * up)
    assert count("tensor.contract", graph.module) == 1
    x = RANDOM(9).integers(-2, 3, (5, DEPTH)).astype(F32)
    gate, up = (x @ (w >> shifts & 15).reshape(512, DEPTH).T for w in stored)
    np.testing.assert_array_equal(stepwell.compile(graph.module)(x), abs(gate) * up)

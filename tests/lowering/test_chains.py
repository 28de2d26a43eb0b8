"""Chains give the same result however they are cut into tiles."""

import numpy as np
import pytest

import stepwell
from stepwell.dialects import arith, nn, tensor
from stepwell.driver.job import Job
from stepwell.ir import dims
from stepwell.ir.types import F32
from stepwell.lowering.kernels.chain_costs import Tilings
from tests.fuzz.guards import GuardedModel


@pytest.mark.parametrize("rows", [2, 3, 7])
def test_a_tile_may_end_between_rows_that_share_one_earlier_row(rows, monkeypatch):
    monkeypatch.setattr(Tilings, "best", lambda tilings, units: ((rows, None), len(tilings.costs.stages) - 1))
    with stepwell.Graph() as graph:
        x = graph.input("x", F32, [10, 16])
        product = nn.matmul(x, tensor.constant(2 * np.eye(16, dtype=F32)))
        tripled = tensor.view(product, shape=[30, 16], index=[dims.index(0) // 3, dims.index(1)])
        graph.output("y", -tripled)
    assert "kernel.chain" in str(stepwell.Pipeline.default().until("chain").run(graph.module))
    x = np.arange(160, dtype=F32).reshape(10, 16)
    np.testing.assert_array_equal(stepwell.compile(graph.module)(x), -2 * np.repeat(x, 3, axis=0))


@pytest.mark.parametrize("rows", [2, 6, 8])
def test_a_tile_starts_where_a_repeated_run_of_rows_does(rows, monkeypatch):
    monkeypatch.setattr(
        Tilings, "best", lambda tilings, units: ((rows, None, None), len(tilings.costs.stages) - 1)
    )
    with stepwell.Graph() as graph:
        product = nn.matmul(graph.input("x", F32, [12, 16]), tensor.constant(2 * np.eye(16, dtype=F32)))
        row, member, column = dims.indices(3)
        graph.output("y", -tensor.view(product, shape=[24, 4, 16], index=[row // 8 * 4 + member, column]))
    assert "kernel.chain" in str(stepwell.Pipeline.default().until("chain").run(graph.module))
    x = np.arange(192, dtype=F32).reshape(12, 16)
    expected = -2 * np.repeat(x.reshape(3, 4, 16), 8, axis=0)
    np.testing.assert_array_equal(stepwell.compile(graph.module)(x), expected)


@pytest.mark.parametrize(("channels", "is_chained"), [(32, True), (768, False)])
def test_a_feed_forward_block_is_chained_if_its_traffic_outweighs_its_weights(channels, is_chained):
    up, down = np.random.default_rng(0).standard_normal((2, channels, 4 * channels), F32) / channels
    with stepwell.Graph() as graph:
        x = graph.input("x", F32, ["batch", "tokens", channels])
        graph.output("y", x + nn.matmul(nn.relu(nn.matmul(x, tensor.constant(up))), tensor.constant(down.T)))
    chained = stepwell.Pipeline.default().until("chain").run(graph.module, target="x86-64-v3")
    assert ("kernel.chain" in str(chained)) == is_chained
    x = np.random.default_rng(1).standard_normal((2, 101, channels), F32)
    np.testing.assert_allclose(
        stepwell.compile(graph.module)(x), x + np.maximum(x @ up, 0) @ down.T, atol=1e-5
    )


@pytest.mark.parametrize("is_narrow", [False, True])
def test_a_product_that_takes_groups_of_terms_gets_whole_rows_of_a_causal_softmax(is_narrow, monkeypatch):
    monkeypatch.setattr(
        Tilings, "best", lambda tilings, units: ((6, None), len(tilings.costs.stages) ** 2 - 1)
    )
    random = np.random.default_rng(0)
    values = random.integers(-8, 8, (96, 704 if is_narrow else 2), np.int8)
    with stepwell.Graph() as graph:
        scores = graph.input("scores", F32, [96, 96])
        row, column = (tensor.spread(tensor.iota(size=96), [96, 96], [axis]) for axis in (0, 1))
        weights = nn.softmax(arith.where(column <= row, arith.tanh(scores), -np.inf))
        graph.output("y", nn.matmul(weights, arith.cast(tensor.constant(values), F32)))
    x = random.standard_normal((96, 96), F32)
    powers = np.tril(np.exp(np.tanh(x.astype(float))))
    model = GuardedModel(Job(graph.module), graph.module.copy())
    (y,) = model.run({"scores": x}, threads=2, at_end=True)
    np.testing.assert_allclose(y, powers / powers.sum(1, keepdims=True) @ values, atol=1e-5)


def chains_of(build, shape):
    with stepwell.Graph() as graph:
        graph.output("y", build(graph.input("x", "float32", shape)))
    chained = stepwell.Pipeline.default().until("chain").run(graph.module, target="x86-64-v3")
    return [op for op in chained.walk() if op.name == "kernel.chain"]


@pytest.mark.parametrize("shape", [["batch", 64], ["batch", "length", 64], ["batch", 64, 64, 64]])
@pytest.mark.parametrize(
    "build",
    [lambda x: nn.softmax(x, axis=0), lambda x: x / nn.reduce(abs(x), combine="max", keep_dims=True)],
    ids=["softmax", "scaled"],
)
def test_no_tile_repeats_a_reduction_over_the_batch(build, shape):
    for chain in chains_of(build, shape):
        reductions = [op for op in chain.walk() if op.name == "tensor.reduce"]
        assert chain["tile"][:1] in [(), (None,)] or not any(0 in op["axes"] for op in reductions)


def test_a_batch_of_small_samples_has_many_in_a_tile():
    def layers(x):
        for width in 32, 32, 4:
            x = nn.relu(nn.matmul(x, tensor.constant(np.ones((x.shape[1], width), np.float32))))
        return x

    (chain,) = chains_of(layers, ["batch", 16])
    assert chain["tile"][0] >= 24


def test_a_chain_that_loses_much_is_not_costed_any_further(monkeypatch):
    lengths = []

    def best(tilings, units, own=Tilings.best):
        lengths.append(len(tilings.costs.stages))
        return own(tilings, units)

    def layers(x):
        for _ in range(8):
            x = nn.softmax(nn.softmax(x, axis=0), axis=1)
        return x

    monkeypatch.setattr(Tilings, "best", best)
    chains_of(layers, ["batch", 64])
    assert 2 <= max(lengths) < 10

"""`fold-weights` changes nothing but rounding."""

import numpy as np
import pytest

import stepwell
from stepwell import nn

RANDOM = np.random.default_rng(0)
TRAINED = RANDOM.standard_normal((6, 8)).astype(np.float32)
WHOLE = RANDOM.integers(-9, 10, (6, 8)).astype(np.float32)
COUNTS = RANDOM.integers(0, 50, (200, 6)).astype(np.float32)
ONE_HOT = np.eye(6, dtype=np.float32)
F = np.float32


def layer(weights, after):
    with stepwell.Graph() as graph:
        graph.output("y", after(nn.matmul(graph.input("x", F, ["n", 6]), nn.constant(weights)), nn))
    return graph.module


def ops_after_folding(module):
    return [op.name for op in stepwell.Pipeline.default().until("fold-weights").run(module).body.walk()]


@pytest.mark.parametrize(
    ("weights", "x", "after"),
    [
        (TRAINED, ONE_HOT * 8, lambda y, m: (y + 1.5 * 2**23) - 1.5 * 2**23),
        (TRAINED, ONE_HOT * 8, lambda y, m: (y + 1.5 * 2**14) - (1.5 * 2**14 - 3)),
        (WHOLE, COUNTS, lambda y, m: m.floor(y / 7)),
        (WHOLE, COUNTS, lambda y, m: y / 41),
        (WHOLE / 4, COUNTS, lambda y, m: m.ceil(y * 0.1 + 0.3 - 0.3)),
        (WHOLE * F(0.7), ONE_HOT, lambda y, m: m.floor(abs(y / 0.7))),
        (TRAINED * F(1e30), ONE_HOT * F(2**-100), lambda y, m: y * 2.0**40),
        (TRAINED * F(1e-30), ONE_HOT * F(2**100), lambda y, m: y * 2.0**-60),
    ],
    ids=["rounding", "rounding and shift", "floor", "exact sum", "ceil", "one term", "overflow", "underflow"],
)
def test_what_is_exact_stays_so(weights, x, after):
    np.testing.assert_array_equal(stepwell.compile(layer(weights, after))(x), after(x @ weights, np))


def test_a_batch_norm_before_a_leaky_relu_is_still_folded():
    def after(y, m):
        y = (y - 0.3) * 1.7 + 0.2
        return m.where(y < 0, y * 0.0, y)

    assert [
        ops_after_folding(layer(TRAINED, after)).count(f"arith.{name}") for name in ("add", "sub", "mul")
    ] == [1, 0, 1]


def test_a_scale_after_a_bias_is_folded_where_sizes_are_open():
    bias, scale = RANDOM.uniform(1, 2, (2, 8)).astype(F)
    module = layer(TRAINED, lambda y, m: (y + m.constant(bias)) / m.constant(scale) * 1.3 + 0.2)
    assert [name for name in ops_after_folding(module) if name.startswith("arith.")] == ["arith.add"]
    expected = (ONE_HOT @ np.float64(TRAINED) + bias) / scale * 1.3 + 0.2
    np.testing.assert_allclose(stepwell.compile(module)(ONE_HOT), expected, atol=1e-6)

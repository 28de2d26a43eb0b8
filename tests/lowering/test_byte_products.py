"""Sums of bytes must be exact, also where the fastest instruction would saturate."""

import numpy as np
import pytest

import stepwell
from stepwell import nn
from stepwell.ir.types import name_of
from stepwell.target import TARGETS
from tests.fuzz.emulation import emulated_model


def product(weights):
    with stepwell.Graph() as graph:
        x = graph.input("x", np.uint8, ["rows", len(weights)])
        zero_point = graph.input("zero_point", np.uint8, [])
        graph.output("y", nn.matmul(nn.centered(x, zero_point), nn.centered(nn.constant(weights))))
    return graph.module


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("extreme", "depth"), [(64, 3), (-64, 67), (65, 64), (127, 3), (-128, 67)])
def test_extreme_operands_sum_exactly(extreme, depth, target):
    random = np.random.default_rng(0)
    weights = random.integers(-64, 64, (depth, 19)).astype(np.int8)
    x = random.integers(0, 256, (8, depth)).astype(np.uint8)
    weights[:, 0], x[0] = extreme, 255
    model = emulated_model(product(weights), target)
    for zero_point in (0, 131, 255):
        expected = (x.astype(int) - zero_point) @ weights.astype(int)
        np.testing.assert_array_equal(model(x, np.uint8(zero_point)), expected)


@pytest.mark.parametrize(
    ("target", "extreme", "packed"),
    [
        ("x86-64-v3", 64, "i8"),
        ("x86-64-v3", 65, "i16"),
        ("x86-64-v4-vnni", 127, "i8"),
        ("aarch64", 64, "i16"),
    ],
)
def test_bytes_are_multiplied_only_where_that_is_exact(target, extreme, packed):
    module = product(np.full((64, 32), extreme, np.int8))
    lowered = stepwell.Pipeline.default().until("pack").run(module, target=target)
    (matmul,) = [op for op in lowered.body.walk() if op.name == "kernel.matmul"]
    assert name_of(matmul.operands[1].dtype) == packed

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


def with_outliers(outliers):
    """Small weights, but for some neighbours in one column after another."""
    weights = np.random.default_rng(0).integers(-50, 50, (256, 24)).astype(np.int16)
    for column, (row, *neighbours) in enumerate(outliers):
        weights[row : row + 2, column] = neighbours
    return weights


def centred_product(weights):
    with stepwell.Graph() as graph:
        x = graph.input("x", np.uint8, ["batch", "rows", len(weights)])
        graph.output("y", nn.matmul(nn.centered(x), nn.constant(weights)))
    return graph.module


OUTLIERS = [(0, 127, 2), (0, -128, -128), (30, 64, 65), (101, 127, 127), (140, 255, 255), (254, -255, 255)]


@pytest.mark.parametrize("target", TARGETS)
def test_outliers_sum_exactly(target):
    weights = with_outliers(OUTLIERS)
    x = np.random.default_rng(1).integers(0, 256, (2, 7, 256)).astype(np.uint8)
    x[0, 0] = 255
    np.testing.assert_array_equal(
        emulated_model(centred_product(weights), target)(x), x.astype(int) @ weights
    )


@pytest.mark.parametrize(
    ("outliers", "terms", "packed"),
    [
        ([(0, 127, 1), (2, -128, 127), (5, 70, 70)], 256, "i8"),
        (OUTLIERS[:3], 256 + 16, "i8"),
        ([(2 * k, 100, 100) for k in range(9)], 256 + 32, "i8"),
        ([(2 * k, 100, 100) for k in range(24)], 256, "i16"),
    ],
    ids=["safe", "few", "more", "many"],
)
def test_a_few_outliers_lengthen_the_sum_and_leave_it_bytes(outliers, terms, packed):
    module = centred_product(with_outliers(outliers))
    lowered = stepwell.Pipeline.default().until("pack").run(module, target="x86-64-v3")
    (matmul,) = [op for op in lowered.body.walk() if op.name == "kernel.matmul"]
    assert (matmul.operands[1].shape[0], name_of(matmul.operands[1].dtype)) == (terms, packed)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_rows_that_were_narrowed_have_wrapped_around(dtype, target):
    weights = np.full((8, 32), 100, dtype)
    with stepwell.Graph() as graph:
        x = graph.input("x", np.int16, ["rows", 8])
        graph.output("y", nn.matmul(nn.cast(x, dtype), nn.constant(weights)))
    x = np.array([[300] * 8, [-200] * 8], np.int16)
    expected = x.astype(dtype).astype(int) @ weights.astype(int)
    np.testing.assert_array_equal(emulated_model(graph.module, target)(x), expected)

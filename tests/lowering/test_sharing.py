"""Kernels that differ only in the names of their sizes are written once."""

import numpy as np
import pytest

import stepwell
from stepwell.dialects import nn


def joining(count, axis):
    with stepwell.Graph() as graph:
        shapes = [[f"n{k}", 3] if axis == 0 else [3, f"n{k}"] for k in range(count)]
        parts = [graph.input(f"x{k}", "float32", shape) for k, shape in enumerate(shapes)]
        graph.output("y", nn.concat(*parts, axis=axis))
    return graph.module


@pytest.mark.parametrize("axis", [0, 1])
def test_a_concat_of_open_sizes_has_code_in_proportion_to_its_parts(axis):
    small, large = (stepwell.Pipeline.default().run(joining(count, axis)) for count in (40, 160))
    assert len(large.body.ops) == 2
    assert len(list(large.walk())) < 4 * len(list(small.walk()))
    parts = [np.random.default_rng(k).random((k % 5, 3), np.float32).swapaxes(0, axis) for k in range(40)]
    tiles = stepwell.parse(str(stepwell.Pipeline.default().until("tile").run(joining(40, axis))))
    np.testing.assert_array_equal(stepwell.compile(tiles)(*parts), np.concatenate(parts, axis))


def test_each_launch_of_a_shared_kernel_gets_scratch_for_its_own_sizes():
    with stepwell.Graph() as graph:
        for name in "ab":
            x = graph.input(name, "float32", [2, f"{name}_steps", 8])
            graph.output(f"{name}_mixed", nn.attention(x, x, x))
    functions = stepwell.Pipeline.default().until("tile").run(graph.module).body.ops
    assert sum(op.name == "tile.grid" for function in functions for op in function.walk()) == 1
    inputs = [np.random.default_rng(n).standard_normal((2, n, 8), np.float32) for n in (2, 900)]
    for x, y in zip(inputs, stepwell.compile(graph.module)(*inputs), strict=True):
        weights = np.exp(x.astype(float) @ x.swapaxes(1, 2) / 8**0.5)
        np.testing.assert_allclose(y, weights / weights.sum(axis=2, keepdims=True) @ x, atol=2e-5)

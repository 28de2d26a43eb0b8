"""Loads whose addresses are straight only piece by piece, as at a reflected or wrapped border."""

import numpy as np
import pytest

import stepwell
from stepwell.dialects import nn

MODES = ["edge", "reflect", "symmetric", "wrap"]


def padding(mode, length):
    with stepwell.Graph() as graph:
        graph.output("y", nn.pad(graph.input("x", "float32", [length]), low=[19], high=[30], mode=mode))
    return graph.module


@pytest.mark.parametrize("mode", MODES)
def test_borders_are_numpys_at_any_length(mode):
    model = stepwell.compile(padding(mode, "n"))
    for length in range(1, 70):
        x = np.arange(length, dtype=np.float32)
        np.testing.assert_array_equal(model(x), np.pad(x, (19, 30), mode))
    np.testing.assert_array_equal(stepwell.compile(padding(mode, len(x)))(x), np.pad(x, (19, 30), mode))


@pytest.mark.parametrize("length", [500, "n"])
@pytest.mark.parametrize("mode", MODES)
def test_the_interior_is_read_as_vectors(mode, length):
    loops = stepwell.Pipeline.default().run(padding(mode, length))
    assert any(op.name == "loop.load" and op["lanes"] > 1 for op in loops.body.walk())

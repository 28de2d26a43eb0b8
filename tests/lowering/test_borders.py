"""Borders: those that are reflected or wrapped, where addresses bend, and those that are filled."""

import numpy as np
import pytest

import stepwell
from stepwell.debug.profiling import profile
from stepwell.dialects import nn
from stepwell.driver.job import Job
from stepwell.ir import dims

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


def loads_of_longest_stage(module):
    """Each address that the stage with the most points reads, with that stage's last axis."""
    stages = [
        op for op in stepwell.Pipeline.default().until("tile").run(module).walk() if op.name == "tile.map"
    ]
    longest = max(stages, key=lambda stage: dims.estimate(stage["axes"][-1][1], 500))
    return [(op["address"], longest["axes"][-1][0]) for op in longest.walk() if op.name == "tile.load"]


@pytest.mark.parametrize("length", [500, "n"])
@pytest.mark.parametrize("mode", MODES)
def test_the_interior_has_a_stage_with_plain_strides(mode, length):
    ((address, position),) = loads_of_longest_stage(padding(mode, length))
    assert dims.coefficient(address, position) == 1


@pytest.mark.parametrize("mode", MODES)
def test_a_border_is_still_read_as_vectors_where_it_is_straight(mode):
    loops = stepwell.Pipeline.default().run(padding(mode, 30))
    assert any(op.name == "loop.load" and op["lanes"] > 1 for op in loops.body.walk())


@pytest.mark.parametrize("mode", MODES)
def test_a_sum_of_views_that_bend_at_different_places(mode):
    with stepwell.Graph() as graph:
        x = graph.input("x", "float32", [3, "n"])
        early = nn.pad(x, low=[0, 1], high=[1, 12], mode=mode)
        late = nn.pad(x, low=[1, 8], high=[0, 5], mode="reflect")
        graph.output("y", nn.slice_axis(early + nn.flip(late, axes=[1]), 1, 1, (x.shape[1] + 13) // 2, 2))
    model = stepwell.compile(graph.module)
    for length in (1, 2, 7, 12, 13, 100, 333):
        x = np.arange(3 * length, dtype=np.float32).reshape(3, length) ** 2
        expected = np.pad(x, [(0, 1), (1, 12)], mode) + np.pad(x, [(1, 0), (8, 5)], "reflect")[:, ::-1]
        np.testing.assert_array_equal(model(x), expected[:, 1::2])


def blurs(fills, *, keeps_first=False):
    """Sums of three neighbours, again and again, and their formula."""

    def blurred(m, x, fill):
        padded = np.pad(x, 1, constant_values=fill) if m is np else nn.pad(x, low=[1], high=[1], fill=fill)
        parts = [padded[k : k + 9] if m is np else nn.slice_axis(padded, 0, k, 9) for k in range(3)]
        return parts[0] + parts[1] + parts[2]

    def network(m, x):
        first = x = x * 2
        for fill in fills:
            x = blurred(m, x, fill)
        return x + first if keeps_first else x

    with stepwell.Graph() as graph:
        graph.output("y", network(nn, graph.input("x", "float32", [9])))
    return graph.module, lambda x: network(np, x)


@pytest.mark.parametrize(
    ("fills", "keeps_first", "filled"),
    [([1] * 5, False, 2), ([1] * 5, True, 3), ([1, 2, 1, 3, 2], False, 3)],
    ids=["alike", "residual", "unlike"],
)
def test_a_pad_takes_over_a_border_that_nothing_needs_any_more(fills, keeps_first, filled):
    module, formula = blurs(fills, keeps_first=keeps_first)
    pipeline = stepwell.Pipeline.default().without("chain")
    placed = pipeline.until("place").run(module)
    assert sum(op.name == "memory.fill_border" for op in placed.walk()) == filled
    x = np.arange(9, dtype=np.float32)
    np.testing.assert_array_equal(stepwell.compile(module, pipeline=pipeline)(x), formula(x))
    np.testing.assert_array_equal(stepwell.evaluate(placed, {"x": x})[0], formula(x))
    calls = profile(Job(module, pipeline=pipeline), {"x": x}, threads=1, seconds=0)
    assert sum(call.kernel.startswith("border") for call in calls) == filled

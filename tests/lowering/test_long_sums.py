"""A float sum stays accurate when its total has grown far beyond its terms."""

import math

import numpy as np
import pytest

import stepwell
from stepwell import nn

TENTH = np.float32(0.1)


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [((1_000_003, 8), [0]), ((8_000_003,), [0]), ((2, 1500, 1501), [1, 2]), ((300_001, 3, 9), [0, 1])],
    ids=["columns", "row", "images", "short rows"],
)
def test_millions_of_equal_terms(shape, axes, is_dynamic):
    with stepwell.Graph() as graph:
        x = graph.input("x", np.float32, [None] * len(shape) if is_dynamic else shape)
        # The slice keeps the axes from running as one.
        kept = nn.slice_(x, axes=[-1], starts=[1], stops=[None])
        graph.output("y", nn.reduce(kept, combine="add", axes=axes))
    ones = np.ones(shape, np.uint8)[..., 1:]
    total = stepwell.compile(graph.module)(np.full(shape, TENTH))
    np.testing.assert_allclose(total, ones.sum(tuple(axes)) * float(TENTH), rtol=1e-4)


def test_the_evaluator_is_a_reference_for_float64_too():
    with stepwell.Graph() as graph:
        graph.output("y", nn.reduce(graph.input("x", np.float64, [2000, 2]), combine="add", axes=[0]))
    (total,) = stepwell.evaluate(graph.module, {"x": np.full((2000, 2), 0.1)})
    np.testing.assert_allclose(total, math.fsum([0.1] * 2000), rtol=1e-15)


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize("has_fixed_weights", [False, True])
@pytest.mark.parametrize(("rows", "depth"), [(1, [2_000_003]), (7, [300_001]), (2, [3, 400_000])])
def test_long_products(rows, depth, has_fixed_weights, is_dynamic):
    summed = "kl"[: len(depth)]
    weights = np.full([*depth, 3], TENTH)
    with stepwell.Graph() as graph:
        x = graph.input("x", np.float32, [None if is_dynamic else rows, *depth[:-1], depth[-1] + 1])
        sizes = [None] * len(depth) if is_dynamic else depth
        w = nn.constant(weights) if has_fixed_weights else graph.input("w", np.float32, [*sizes, 3])
        kept = nn.slice_(x, axes=[-1], starts=[1], stops=[None])
        graph.output("y", nn.einsum(kept, w, equation=f"m{summed},{summed}n->mn"))
    inputs = [np.ones([rows, *depth[:-1], depth[-1] + 1], np.float32), *[weights] * (not has_fixed_weights)]
    np.testing.assert_allclose(
        stepwell.compile(graph.module)(*inputs), math.prod(depth) * float(TENTH), rtol=1e-4
    )


def test_terms_that_all_round_one_way_stay_within_ten_last_places():
    x = (np.random.default_rng(0).integers(0, 17, (918, 17)) + np.float32(0.4663606)).astype(np.float32)
    with stepwell.Graph() as graph:
        rows = graph.input("x", "float32", ["rows", "columns"])
        graph.output("y", nn.reduce(rows + graph.input("shift", "float32", ["columns"]), combine="add"))
    model = stepwell.compile(graph.module, pipeline=stepwell.Pipeline.default().without("split-reductions"))
    np.testing.assert_allclose(model(x, np.zeros(17, np.float32)), x.sum(dtype=float), rtol=10 * 2.0**-23)

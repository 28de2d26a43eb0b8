"""The compiled sort, against NumPy's stable one."""

import numpy as np
import pytest

import stepwell
from stepwell.dialects import tensor

SPECIAL = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-7, -1e-7]


def rows(dtype, length):
    """With many ties, both ends of the dtype's range, and one row that is in order already."""
    rng = np.random.default_rng(length)
    if np.dtype(dtype).kind == "f":
        choices = np.array([*SPECIAL, *rng.standard_normal(30)], dtype)
    else:
        limits = np.iinfo(dtype)
        choices = np.append(
            rng.integers(limits.min, limits.max, 30, dtype), np.array([limits.min, limits.max], dtype)
        )
    x = rng.choice(choices, (3, length))
    x[0].sort()
    return x


def stable_order(x, descending):
    if not descending:
        return np.argsort(x, kind="stable")
    return x.shape[1] - 1 - np.argsort(x[:, ::-1], kind="stable")[:, ::-1]


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "uint32", "int64", "uint64"])
def test_the_first_positions_are_those_of_a_stable_sort(dtype, descending):
    with stepwell.Graph() as graph:
        x, counter = graph.input("x", dtype, [3, "n"]), graph.input("counter", bool, ["count"])
        graph.output("y", tensor.argsort(x, descending=descending, count=counter.shape[0]))
    model = stepwell.compile(graph.module)
    for length, count in (0, 0), (1, 1), (5, 0), (7, 1), (7, 4), (300, 2), (300, 37), (1001, 1001), (5000, 3):
        x = rows(dtype, length)
        np.testing.assert_array_equal(model(x, np.zeros(count, bool)), stable_order(x, descending)[:, :count])


@pytest.mark.parametrize(("count", "skips"), [(5, True), (500, False)])
def test_vectors_with_no_candidate_are_skipped_where_few_are_kept(count, skips):
    with stepwell.Graph() as graph:
        graph.output(
            "y", tensor.argsort(graph.input("x", "float32", [2, 2000]), descending=True, count=count)
        )
    loops = stepwell.Pipeline.default().run(graph.module)
    assert any(op.name == "loop.load" and op["lanes"] > 1 for op in loops.walk()) == skips
    x = np.random.default_rng(0).random((2, 2000), np.float32)
    x[0, [15, 16, 1983, 1984, 1999]] = 2
    np.testing.assert_array_equal(stepwell.compile(graph.module)(x), stable_order(x, True)[:, :count])

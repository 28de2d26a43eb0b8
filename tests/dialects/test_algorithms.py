"""Composites whose worth is their algorithm: their results, and how many elements they compute on the way."""

import numpy as np
import pytest

import stepwell
from stepwell.dialects import nn
from stepwell.dialects.evaluator import Evaluator
from stepwell.frontends.graph import Graph

RANDOM = np.random.default_rng


def module_of(function, arrays, *, is_fixed=False):
    with Graph() as graph:
        shapes = [x.shape if is_fixed else [None] * x.ndim for x in arrays]
        results = function(*(graph.input(f"x{k}", x.dtype, shapes[k]) for k, x in enumerate(arrays)))
        for k, result in enumerate(results if isinstance(results, tuple) else [results]):
            graph.output(f"y{k}", result)
    return graph.module


def named(arrays):
    return {f"x{k}": x for k, x in enumerate(arrays)}


def run(function, *arrays, is_fixed=False):
    return stepwell.evaluate(module_of(function, arrays, is_fixed=is_fixed), named(arrays))


@pytest.fixture
def work(monkeypatch):
    """The name, the operands' sizes and the result's size of each primitive that the evaluator runs."""
    done, run_op = [], Evaluator.run_op

    def counted(self, op):
        results = run_op(self, op)
        if op.dialect in ("tensor", "arith") and op.name != "tensor.to_dim":
            done.append((op.name, [np.size(self.arrays[x]) for x in op.operands], np.size(results[0])))
        return results

    monkeypatch.setattr(Evaluator, "run_op", counted)
    return done


def elements(work):
    return sum(size for _, _, size in work)


def sorted_counts(work):
    return [size for name, _, size in work if name == "tensor.argsort"]


@pytest.mark.parametrize("largest", [True, False])
def test_the_one_best_element_needs_no_sort(work, largest):
    nan, inf = np.nan, np.inf
    x = np.float32([[1, 3, 3, 1], [nan, inf, inf, nan], [nan] * 4, [2, nan, -inf, -inf], [0.0, -0.0, 0, 0]])
    values, places = run(lambda x: nn.top_k(x, k=1, largest=largest), x)
    assert places[:, 0].tolist() == ([1, 0, 0, 1, 0] if largest else [0, 1, 0, 2, 0])
    np.testing.assert_array_equal(values, np.take_along_axis(x, places, 1))
    assert work
    assert not sorted_counts(work)


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.int64, np.float16, np.float64])
@pytest.mark.parametrize("shape", [(1,), (900,), (500, 3)])
def test_distinct_slices_are_numpys(dtype, shape):
    x = RANDOM(0).integers(-400 if len(shape) == 1 else -4, 5, shape).astype(dtype)
    expected = np.unique(x, return_index=True, return_inverse=True, return_counts=True, axis=0)
    for got, wanted in zip(run(nn.unique, x), expected, strict=True):
        np.testing.assert_array_equal(got, wanted)


def test_zeros_are_equal_and_nans_are_not():
    x = np.float32([np.nan, -0.0, 2, np.nan, 0.0, 2])
    _, firsts, inverse, counts = stepwell.compile(module_of(nn.unique, [x])).run(named([x]))
    assert firsts.tolist() == [1, 2, 0, 3]
    assert inverse.tolist() == [2, 0, 1, 3, 0, 1]
    assert counts.tolist() == [2, 2, 1, 1]


def test_only_distinct_elements_are_sorted(work):
    run(nn.unique, np.arange(5000) % 7)
    assert sorted_counts(work) == [7]


@pytest.mark.parametrize("x", [np.arange(4096) << 40, np.arange(4096.0), np.full(4096, np.nan)])
def test_hashing_settles_in_linear_work(work, x):
    run(lambda x: nn.unique(x, ascending=False), x)
    hashed = [sizes[1] for name, sizes, _ in work if name == "tensor.scatter"]
    assert not sorted_counts(work)
    assert x.size < sum(hashed) < 10 * x.size


def greedy_picks(boxes, scores, threshold, least, limit):
    picks = []
    for k in np.argsort(-scores, kind="stable"):
        others = boxes[picks]
        sides = np.minimum(others[:, 2:], boxes[k, 2:]) - np.maximum(others[:, :2], boxes[k, :2])
        shared = sides.clip(0).prod(1)
        union = (others[:, 2:] - others[:, :2]).prod(1) + (boxes[k, 2:] - boxes[k, :2]).prod() - shared
        if scores[k] > least and len(picks) < limit and (shared / union <= threshold).all():
            picks.append(k)
    return picks


def detections(count, spread):
    """Boxes with whole corners, and scores with many ties."""
    corners = RANDOM(1).integers(spread, size=(count, 2))
    boxes = np.hstack([corners, corners + RANDOM(2).integers(8, 16, (count, 2))])
    return np.float32(boxes), np.float32(RANDOM(3).integers(500, size=count))


def options(threshold, least, limit):
    return [np.array(threshold, np.float32), np.array(least, np.float32), np.array(limit)]


def test_suppression_in_blocks_picks_what_the_greedy_rule_does():
    model = stepwell.compile(module_of(nn.non_max_suppression, [*detections(1, 1), *options(0, 0, 0)]))
    # In a row of boxes that each overlap the next, every decision hangs on the one before.
    row = np.float32(np.arange(200)[:, None] * [2, 0, 2, 0] + [0, 0, 8, 8]), np.zeros(200, np.float32)
    for boxes, scores in (detections(0, 1), detections(1500, 6), detections(1001, 90), row):
        for settings in ((0.5, -1, 10**6), (0.25, 100, 9), (0.5, 490, 70), (1, 0, 70), (0.5, 0, 0)):
            picks, kept = model.run(named([boxes, scores, *options(*settings)]))
            assert picks.tolist() == greedy_picks(boxes, scores, *settings)
            np.testing.assert_array_equal(kept, scores[picks])


def test_suppression_leaves_alone_the_boxes_that_it_does_not_reach(work):
    picks, _ = run(nn.non_max_suppression, *detections(100_000, 500), *options(0.5, -1, 100))
    assert len(picks) == 100
    assert sum(sorted_counts(work)) < 500
    assert elements(work) < 50 * 100_000


def test_suppression_sorts_few_of_the_scores_that_fail(work):
    run(nn.non_max_suppression, *detections(100_000, 500), *options(0.5, 498, 100))
    assert [sizes[0] < 10_000 for name, sizes, _ in work if name == "tensor.argsort"] == [True]


def transform(x, **options):
    x = nn.reshape(x, shape=[*x.shape[:2], 2])
    return nn.dft(x, axis=1, length=x.shape[1], **options)


@pytest.mark.parametrize("is_fixed", [True, False])
@pytest.mark.parametrize("length", [1, 2, 31, 37, 400, 2 * 251, 257, 3 * 1021, 2048, 3**9, 2**15])
def test_transforms_are_numpys(length, is_fixed):
    x = RANDOM(0).standard_normal((2, length, 2))
    forward, back = run(lambda x: (transform(x), transform(x, inverse=True)), x, is_fixed=is_fixed)
    np.testing.assert_allclose(forward @ [1, 1j], np.fft.fft(x @ [1, 1j]), atol=1e-10)
    np.testing.assert_allclose(back @ [1, 1j], np.fft.ifft(x @ [1, 1j]), atol=1e-13)


@pytest.mark.parametrize("is_fixed", [True, False])
@pytest.mark.parametrize(("length", "passes"), [(512, 2), (2**15, 3), (4099, 6)])
def test_a_transform_is_a_few_products_with_small_matrices(work, length, passes, is_fixed):
    run(transform, np.zeros((1, length, 2)), is_fixed=is_fixed)
    matrices = [sizes[1] for name, sizes, _ in work if name == "tensor.contract"]
    assert len(matrices) == passes
    assert max(matrices) <= 64 * 64

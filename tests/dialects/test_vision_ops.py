"""Detection, sampling and adaptive pooling, against plain loops and ONNX's reference evaluator."""

import itertools
import math

import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

import stepwell
from stepwell.dialects import nn
from stepwell.frontends.graph import Graph


def run(function, *arrays, dynamic=(0,)):
    with Graph() as graph:
        shapes = [[None if k in dynamic else n for k, n in enumerate(array.shape)] for array in arrays]
        results = function(*(graph.input(f"x{i}", a.dtype, shapes[i]) for i, a in enumerate(arrays)))
        for k, result in enumerate(results if isinstance(results, tuple) else [results]):
            graph.output(f"y{k}", result)
    return stepwell.evaluate(graph.module, {f"x{i}": array for i, array in enumerate(arrays)})


def reference(kind, *arrays, **attributes):
    names = [f"x{i}" for i in range(len(arrays))]
    node = helper.make_node(kind, names, ["y"], **attributes)
    return ReferenceEvaluator(node).run(None, dict(zip(names, arrays, strict=True)))[0]


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize(("count", "limit"), [(0, 5), (1, 5), (40, 0), (40, 3), (40, 100)])
def test_suppression_picks_what_onnx_picks(count, limit):
    boxes, scores = noise(count, 4), noise(count, seed=1)
    overlap, least, limit = np.float32(0.2), np.float32(-0.5), np.int64(limit)
    picks, kept = run(nn.non_max_suppression, boxes, scores, overlap, least, limit)
    operands = boxes[None], scores[None, None], limit[None], overlap[None], least[None]
    assert picks.tolist() == [row[2] for row in reference("NonMaxSuppression", *operands)]
    np.testing.assert_array_equal(kept, scores[picks])


def test_soft_suppression_lowers_scores():
    boxes = np.float32([[0, 0, 2, 2], [0, 0, 2, 1], [5, 5, 6, 6]])
    options = np.float32(1), np.float32(0), np.int64(3), np.float32(0.25)
    picks, scores = run(nn.non_max_suppression, boxes, np.float32([0.9, 0.8, 0.6]), *options)
    assert picks.tolist() == [0, 2, 1]
    np.testing.assert_allclose(scores, [0.9, 0.6, 0.8 * math.exp(-0.5)], 1e-6)


@pytest.mark.parametrize("options", list(itertools.product(["mean", "max"], [0, 2], [True, False])), ids=str)
def test_roi_align(options):
    combine, samples, aligned = options
    x, images = noise(2, 2, 6, 7), np.int64([1, 0, 1])
    boxes = np.float32([[1, 2, 11, 9], [-5, -4, 17, 15], [3, 3, 3.5, 3.5]])
    settings = {"size": (2, 3), "scale": 0.5, "samples": samples, "aligned": aligned, "combine": combine}
    (got,) = run(lambda *values: nn.roi_align(*values, **settings), x, boxes, images)
    attributes = {
        "output_height": 2,
        "output_width": 3,
        "spatial_scale": 0.5,
        "sampling_ratio": samples,
        "mode": combine.replace("mean", "avg"),
        "coordinate_transformation_mode": "half_pixel" if aligned else "output_half_pixel",
    }
    np.testing.assert_allclose(got, reference("RoiAlign", x, boxes, images, **attributes), atol=1e-5)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("corners", [True, False])
def test_grid_sample(mode, padding, corners):
    x, grid = noise(2, 2, 4, 5), noise(2, 3, 2, 2, seed=1)
    # Beyond the border, ONNX's reference clamps a cubic sample's centre as well as its taps.
    grid = np.tanh(grid) if (mode, padding) == ("cubic", "border") else grid * 2
    settings = {"mode": mode, "padding": padding, "align_corners": corners}
    (got,) = run(lambda x, grid: nn.grid_sample(x, grid, **settings), x, grid, dynamic=(0, 2))
    expected = reference("GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=int(corners))
    np.testing.assert_allclose(got, expected, atol=1e-5)


@pytest.mark.parametrize("size", [(3, 4), (2, 3, 4)])
@pytest.mark.parametrize("corners", [True, False])
def test_affine_grid(size, corners):
    theta = noise(2, len(size), len(size) + 1)
    (got,) = run(lambda theta: nn.affine_grid(theta, size=size, align_corners=corners), theta)
    expected = reference("AffineGrid", theta, np.int64([2, 1, *size]), align_corners=int(corners))
    np.testing.assert_allclose(got, expected, atol=1e-5)


@pytest.mark.parametrize("size", [(1, 1), (3, 2), (4, 1), (8, 5)])
@pytest.mark.parametrize("dynamic", [(), (2, 3)])
def test_adaptive_pooling(size, dynamic):
    x = noise(2, 2, 6, 7)

    def pools(x):
        plain = (nn.adaptive_pool(x, combine=combine, size=size) for combine in ("mean", "max"))
        return (*plain, *nn.adaptive_max_pool_with_indices(x, size=size))

    means, maxima, indexed, indices = run(pools, x, dynamic=dynamic)
    for cell in np.ndindex(size):
        bounds = [slice(i * m // n, -(-(i + 1) * m // n)) for i, m, n in zip(cell, (6, 7), size, strict=True)]
        np.testing.assert_allclose(means[..., *cell], x[..., *bounds].mean((2, 3)), atol=1e-6)
        np.testing.assert_array_equal(maxima[..., *cell], x[..., *bounds].max((2, 3)))
    np.testing.assert_array_equal(indexed, maxima)
    np.testing.assert_array_equal(
        np.take_along_axis(x.reshape(2, 2, -1), indices.reshape(2, 2, -1), 2).flat, maxima.flat
    )


def test_max_pool_indices_name_the_first_maximum_and_never_the_padding():
    x = np.full((1, 1, 4, 4), -np.inf, np.float32)
    x[0, 0, 3, 2:] = 1
    settings = {"kernel": (3, 3), "strides": (2, 2), "padding": [(1, 1), (1, 1)], "ceil_mode": True}
    _, indices = run(lambda x: nn.max_pool_with_indices(x, **settings), x, dynamic=(2, 3))
    assert indices[0, 0].tolist() == [[0, 1, 3], [4, 14, 15], [12, 14, 15]]

"""Segment, diagonal, sequence and strided ops against NumPy, on inputs whose sizes are not fixed."""

import numpy as np
import pytest

import stepwell
from stepwell.dialects import nn
from stepwell.dialects.shapes import dim_of
from stepwell.frontends.graph import Graph

MATRICES = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def run(function, *arrays):
    inputs = {f"x{k}": np.asarray(array) for k, array in enumerate(arrays)}
    with Graph() as graph:
        values = [graph.input(name, array.dtype, [None] * array.ndim) for name, array in inputs.items()]
        graph.output("y", function(*values))
    return stepwell.evaluate(graph.module, inputs)[0]


def assert_same(got, expected):
    np.testing.assert_allclose(got, expected, rtol=1e-6, strict=True)


@pytest.mark.parametrize("k", [-2, 0, 1, 5])
def test_triangles_and_eyes_take_an_offset_at_run_time(k):
    assert_same(run(lambda x, k: nn.band_part(x, low=dim_of(k)), MATRICES, k), np.triu(MATRICES, k))
    assert_same(run(lambda x, k: nn.band_part(x, high=dim_of(k)), MATRICES, k), np.tril(MATRICES, k))
    eye = run(lambda k: nn.eye(rows=3, columns=4, offset=dim_of(k), dtype=MATRICES.dtype), k)
    assert_same(eye, np.eye(3, 4, k, np.float32))


@pytest.mark.parametrize("k", [-2, 0, 3])
def test_one_diagonal(k):
    vector = MATRICES[0, 1]
    assert_same(run(lambda x, k: nn.diag(x, low=dim_of(k)), vector, k), np.diag(vector, k))
    assert_same(run(lambda x, k: nn.diag_part(x, low=dim_of(k)), MATRICES, k), MATRICES.diagonal(k, 1, 2))


@pytest.mark.parametrize("align", ["left_left", "left_right", "right_left", "right_right"])
@pytest.mark.parametrize(("low", "high"), [(-2, 3), (-1, 1), (1, 3), (-2, -1)])
def test_a_packed_band_goes_back_where_it_came_from(align, low, high):
    def round_trip(x):
        band = {"low": low, "high": high, "align": align}
        return nn.set_diag(nn.zeros_like(x), nn.diag_part(x, **band), **band)

    assert_same(run(round_trip, MATRICES), np.tril(np.triu(MATRICES, low), high))


@pytest.mark.parametrize(
    "bounds", [(0, 5, 1), (7, -3, -4), (3, 1, 2), (2**50, 2**50 + 3, 2), (0.5, 2.0, 0.4)]
)
def test_arange(bounds):
    assert_same(run(nn.arange, *bounds), np.arange(*bounds))


@pytest.mark.parametrize("count", [0, 1, 2, 7])
def test_linspace(count):
    got = run(lambda a, b, n: nn.linspace(a, b, count=dim_of(n)), 1.0, -2.5, count)
    assert_same(got, np.linspace(1.0, -2.5, count))


def test_sequences_of_unequal_length():
    assert_same(run(nn.sequence_mask, [1, 0, 2]), np.array([[1, 0], [0, 0], [1, 1]], bool))
    got = run(lambda x, n: nn.reverse_sequence(x, n, axis=1, batch_axis=0), [[1, 2, 3], [4, 5, 6]], [2, 3])
    assert_same(got, np.array([[2, 1, 3], [6, 5, 4]]))


@pytest.mark.parametrize(("combine", "empty"), [("add", 0), ("mul", 1), ("max", 0), ("min", 0), ("mean", 0)])
def test_sorted_segments(combine, empty):
    rows, reference = MATRICES[0] - 20, getattr(np, {"add": "sum", "mul": "prod"}.get(combine, combine))
    got = run(lambda x, ids: nn.segment_reduce(x, ids, combine=combine), rows, [0, 0, 2])
    assert_same(got, np.array([reference(rows[:2], 0), [empty] * 4, rows[2]], np.float32))


def test_unsorted_segments_drop_negative_ids():
    rows = MATRICES[0]
    got = run(lambda x, ids: nn.unsorted_segment_reduce(x, ids, combine="sqrt_n", count=2), rows, [1, -1, 1])
    assert_same(got, np.array([np.zeros(4), (rows[0] + rows[2]) / np.sqrt(2)], np.float32))


def test_strided_slice_masks():
    masks = {"new_axis_mask": 1, "ellipsis_mask": 2, "shrink_mask": 4, "begin_mask": 8}
    lists = {"starts": [0, 0, -1, 0], "stops": [0, 0, 0, 0], "steps": [1, 1, 1, -2]}
    assert_same(
        run(lambda x: nn.strided_slice(x, **lists, **masks), MATRICES), MATRICES[None, ..., -1, :0:-2]
    )


def test_space_to_batch_and_back():
    def split(x):
        return nn.space_to_batch(x, block=[2], padding=[(1, 0)])

    padded = np.pad(MATRICES, [(0, 0), (1, 0), (0, 0)])
    assert_same(run(split, MATRICES), np.concatenate([padded[:, 0::2], padded[:, 1::2]]))
    assert_same(run(lambda x: nn.batch_to_space(split(x), block=[2], crop=[(1, 0)]), MATRICES), MATRICES)


def test_coordinates():
    got = run(lambda x: nn.unravel_index(x, shape=[2, 3, 4]), [0, 7, 23])
    assert_same(got, np.array(np.unravel_index([0, 7, 23], (2, 3, 4))))
    got = run(lambda *xs: nn.sparse_to_dense(*xs, shape=[2, 2], ordered=True), [[0, 1], [1, 0]], [5, 6], 9)
    assert_same(got, np.array([[9, 5], [6, 9]]))


def test_lrn():
    got = run(
        lambda x: nn.local_response_norm(x, axis=1, before=0, after=1, bias=2.0, alpha=0.5, beta=0.75),
        MATRICES,
    )
    squares = np.pad(MATRICES**2, [(0, 0), (0, 1), (0, 0)])
    assert_same(got, MATRICES / (2 + 0.5 * (squares[:, :-1] + squares[:, 1:])) ** 0.75)


def test_fake_quant_moves_the_range_to_hold_zero():
    got = run(lambda *xs: nn.fake_quantize(*xs, bits=2), [-5.0, -0.4, 0.5, 9.0], -0.8, 2.2)
    assert_same(got, np.array([-1.0, 0.0, 1.0, 2.0]))


def test_floats_are_searched_for_among_integers_without_truncation():
    rows, values = np.array([1, 2, 3]), np.array([1.5, 2, -0.5], np.float32)
    assert_same(run(nn.search_sorted, rows, values), np.searchsorted(rows, values))

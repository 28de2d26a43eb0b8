"""Slices, gathers, scatters and segments."""

import paddle
import paddle.nn.functional as F
from paddle import geometric

from tests.generators.paddle.case import (
    EXACT,
    Case,
    Function,
    i32,
    i64,
    ints,
    normal,
    on,
    parameter,
)


def segments(x, ids, kinds=("sum", "mean", "max", "min")):
    return [getattr(geometric, f"segment_{kind}")(x, ids) for kind in kinds]


def fancy_indexing(x, i):
    return (
        x[i],
        x[:, i],
        x[i, i],
        x[x > 0],
        x[None, ..., 1],
        x[i[0]],
        x[:, i[1]],
        x[:, -1:0:-2],
        x[:, ::-1, 1:],
    )


def run_time_index(x, i):
    return x[:, i[1]]


def assignments(x, i):
    a, b, c, d, e = x + 1, x + 2, x + 3, x + 4, x + 5
    a[i] = 1.5
    b[b > 2] = 2.0
    c[:, 1:3] = x[:, :2]
    c[0] = 3
    d[:, ::-2, 1] = x[:, :2, 0]
    e[:, None, i[0]] = x[:, :1]
    return a, b, c, d, e


def indexed():
    return [{"x": normal(n, 4, 3), "i": i64(i)} for n, i in ((2, [1, 0]), (3, [2, -1]))]


CASES = [
    Case(
        "strided_slice_bounds",
        "Backward slices whose bounds are negative or beyond the axis.",
        lambda x: [
            paddle.strided_slice(x, [1], [a], [b], [s])
            for a, b, s in ((4, -1, -1), (-2, -5, -2), (9, 0, -3), (-9, 9, 2), (3, -9, -1), (-9, -1, -1))
        ],
        on(normal(1, 6)),
        EXACT,
    ),
    Case(
        "fancy_indexing",
        "Indexing by tensors, masks and run-time scalars.",
        lambda: Function(fancy_indexing),
        [{"x": normal(n, 4, 3), "i": i64(i)} for n, i in ((2, [1, 0]), (3, [2, 1]))],
        EXACT,
        jit=True,
    ),
    Case(
        "run_time_index_from_end",
        "An index that turns out to be -1 reads the last element.",
        lambda: Function(run_time_index),
        indexed(),
        EXACT,
        jit=True,
    ),
    Case(
        "assignments",
        "Assignment to slices, indices and masks.",
        lambda: Function(assignments),
        indexed(),
        jit=True,
    ),
    Case(
        "index_select_axes",
        "Index select with repeated int32 and int64 indices on axes 0, 1 and -1.",
        lambda x, i, j: [
            paddle.index_select(x, i, 0),
            paddle.index_select(x, j, 1),
            paddle.index_select(x, i, -1),
        ],
        [{"x": normal(3, 4, 5), "i": i32(i), "j": i64([3, 0])} for i in ([2, 0, 2], [1])],
        EXACT,
    ),
    Case(
        "index_select_out_of_range",
        "An index past the end is an error rather than a stray read.",
        paddle.index_select,
        [{"x": normal(3, 2), "i": i64([0, 3])}],
        EXACT,
        refuse=["index"],
    ),
    Case(
        "negative_indices",
        "Negative indices count from the end in index_select and take_along_axis.",
        lambda x, i: [paddle.index_select(x, i, 1), paddle.take_along_axis(x, i.reshape([2, 1]), 1)],
        [{"x": normal(2, 4), "i": i64([-1, -4])}],
        EXACT,
        only="pir",
    ),
    Case(
        "take_along_axis",
        "Take along axes 1 and -1, with full and with broadcast indices.",
        lambda x, i, j: [paddle.take_along_axis(x, i, 1), paddle.take_along_axis(x, j, -1)],
        [{"x": normal(2, 3, 4), "i": ints(0, 3, 2, 5, 4), "j": ints(0, 4, 1, 3, 2, dtype="int32")}],
        EXACT,
    ),
    Case(
        "gather_and_scatter",
        "Gathers and scatters, with an index that repeats.",
        lambda x, i: [
            paddle.gather(x, i, 1),
            paddle.gather_nd(x, i.reshape([2, 2])),
            paddle.index_sample(x, i.reshape([4, 1])),
            F.one_hot(i, 4),
            paddle.scatter(x, i, x * 2),
            paddle.scatter(x, i, x * 2, False),
            paddle.scatter_nd_add(x, i.reshape([4, 1]), x),
            paddle.index_add(x, i, 0, x),
            F.sequence_mask(i),
            paddle.masked_fill(x, x > 0, 7.0),
            *(
                paddle.put_along_axis(x, i.reshape([4, 1]), x[:, :1] + 1, 1, how)
                for how in ("assign", "add", "mul")
            ),
        ],
        [{"x": normal(4, 3), "i": i64([2, 0, 2, 1])}],
    ),
    Case(
        "gather_tree",
        "A beam search is followed back through its parents.",
        F.gather_tree,
        [{"ids": ints(0, 9, n, 2, 3), "parents": ints(0, 3, n, 2, 3)} for n in (1, 4)],
        EXACT,
    ),
    Case(
        "embedding_padding_index",
        "Embedding lookup gives zeros for padding_idx although the stored row is not zero.",
        lambda x: F.embedding(x, parameter([7, 4], "float32"), padding_idx=2),
        on(i64([[0, 2, 6], [2, 5, 5]]), i64([[1, 2]])),
        EXACT,
    ),
    Case(
        "segment_reductions",
        "Segment sum, mean, max and min; the last id sets the number of rows.",
        segments,
        [{"x": normal(len(ids), 3), "ids": i32(ids)} for ids in ([0, 0, 1, 2, 2, 2], [0, 1, 1])],
    ),
    Case(
        "segment_empty_segments",
        "Skipped int64 ids give rows of zeros, even for max of negative values.",
        segments,
        [{"x": normal(5, 2, 2, mean=-3), "ids": i64([1, 1, 4, 4, 5])}],
    ),
    Case(
        "segment_unsorted_ids",
        "Segment ids that decrease are an error.",
        geometric.segment_sum,
        [{"x": normal(3, 2), "ids": i32([1, 0, 1])}],
        refuse=["sorted"],
    ),
    Case(
        "put_along_axis_integer_mean",
        "The mean of integers is rounded down by Paddle 3, and truncated by Paddle 2.",
        lambda x, i, values: paddle.put_along_axis(x, i, values, 0, "mean"),
        [{"x": i64([1, 4]), "i": i64([0, 1]), "values": i64([-2, 3])}],
        EXACT,
    ),
    Case(
        "bincount",
        "Counts and sums of weights, for as many bins as the data needs.",
        lambda i, x: [paddle.bincount(i, minlength=3), paddle.bincount(i, x)],
        [{"i": i32(i), "x": normal(len(i))} for i in ([1, 0, 1], [4, 1, 4, 4])],
    ),
]

"""Segment reductions, and the sparse ops that come down to them."""

# The Writer calls each function before the loop that made it moves on.
# ruff: noqa: B023

import numpy as np

from tests.generators.tensorflow.writer import CLOSE, EXACT, f32, i32, i64, tf


def segment(op):
    return getattr(tf.math, f"segment_{op}")


def unsorted(op):
    return getattr(tf.math, f"unsorted_segment_{op}")


def tolerance(op, dtype="float32"):
    return EXACT if op in ("max", "min") or dtype != "float32" else CLOSE


def sorted_segments(w):
    for op in ("sum", "mean", "max", "min", "prod"):
        runs = [
            {"data": w.floats(len(ids), 3), "ids": i32(ids)}
            for ids in ([0, 0, 1, 2, 2, 2], [1, 1, 4, 6], [0])
        ]
        w.graph(
            f"segment_{op}_runtime_ids",
            f"The last id fixes the row count of a segment {op}; skipped ids are empty.",
            lambda data, ids: segment(op)(data, ids),
            runs,
            tolerance(op),
        )
    for op, dtype, tail, ids in [
        ("sum", "int32", (), i32),
        ("mean", "float32", (2, 3), i64),
        ("max", "int32", (2,), i64),
        ("min", "float32", (3, 2), i32),
        ("prod", "int32", (), i64),
    ]:
        w.graph(
            f"segment_{op}_constant_ids",
            f"Segment {op} of rank-{len(tail) + 1} {dtype} with constant ids that leave gaps.",
            lambda data: segment(op)(data, ids([1, 1, 1, 3, 5, 5])),
            [{"data": w.values(dtype, 6, *tail)}],
            tolerance(op, dtype),
            text=op == "sum",
        )
    w.graph(
        "segment_mean_int32",
        "An integer segment mean rounds towards zero.",
        tf.math.segment_mean,
        [{"data": i32([-3, -4, 3, 4, -1, 0, 0]), "ids": i64([0, 0, 1, 1, 3, 3, 3])}],
        EXACT,
    )
    w.graph(
        "segment_max_min_extremes",
        "Sorted max and min keep infinities and same-sign values; unsorted ones stop at the finite limits.",
        lambda x, ids: (
            [segment(op)(x, ids) for op in ("max", "min")]
            + [unsorted(op)(x, ids, 5) for op in ("max", "min")]
        ),
        [{"data": f32([-5, -2, 7, 3, -np.inf, np.inf]), "ids": i32([0, 0, 1, 1, 2, 4])}],
        EXACT,
    )

    def then_used(data, ids):
        sums = tf.math.segment_sum(data, ids)
        return tf.nn.softmax(sums), tf.shape(sums)

    w.both(
        "segment_sum_size_from_values",
        "Static input shapes give different output shapes, and later ops read that size.",
        then_used,
        [{"data": w.floats(4, 3), "ids": i32(ids)} for ids in ([0, 0, 0, 0], [0, 1, 1, 2], [0, 1, 2, 3])],
    )
    w.graph(
        "segment_sum_no_rows",
        "No input rows give no output rows.",
        tf.math.segment_sum,
        [{"data": w.floats(len(ids), 2), "ids": i32(ids)} for ids in ([], [0, 2])],
    )
    w.both(
        "refuse_segment_ids_not_sorted",
        "Ids that decrease are an error for a sorted segment op.",
        tf.math.segment_sum,
        [{"data": w.floats(4, 2), "ids": i32([0, 1, 0, 1])}],
        refuse=["segment", "sorted"],
        compiles=True,
    )
    w.graph(
        "refuse_segment_id_negative",
        "A sorted segment op does not drop negative ids.",
        tf.math.segment_max,
        [{"data": w.floats(3), "ids": i32([-1, 0, 1])}],
        refuse=["segment", "negative"],
        compiles=True,
    )
    w.lite(
        "segment_sum_runtime_ids",
        "SEGMENT_SUM with a dynamic row count.",
        tf.math.segment_sum,
        [{"data": w.floats(len(ids), 3), "ids": i32(ids)} for ids in ([0, 0, 1, 2, 2], [0, 1, 1], [0])],
    )
    w.lite(
        "segment_sum_constant_ids_int32",
        "SEGMENT_SUM of rank-3 int32 with constant ids.",
        lambda data: tf.math.segment_sum(data, [0, 0, 1, 2, 2]),
        [{"data": w.ints(5, 2, 2)}],
        EXACT,
    )


def unsorted_segments(w):
    for op in ("sum", "mean", "max", "min", "prod", "sqrt_n"):
        runs = [
            {"data": w.floats(6, 3), "ids": i32(ids)} for ids in ([3, 0, 3, 1, 0, 3], [2, -1, 0, 2, -4, 0])
        ]
        w.both(
            f"unsorted_segment_{op}_empty_and_negative",
            f"Unsorted segment {op} fills empty segments and drops negative ids.",
            lambda data, ids: unsorted(op)(data, ids, 5),
            runs,
            tolerance(op),
        )
    w.both(
        "unsorted_segment_max_min_int32",
        "Empty int32 segments hold the type's limits.",
        lambda data, ids: [unsorted(op)(data, ids, 4) for op in ("max", "min")],
        [{"data": w.ints(5), "ids": i32([2, 0, 2, 2, 0])}],
        EXACT,
    )
    w.both(
        "unsorted_segment_sum_2d_ids",
        "Rank-2 ids consume two leading dimensions of the data.",
        lambda data, ids: unsorted("sum")(data, ids, 4),
        [{"data": w.floats(2, 3, 2), "ids": i32([[3, 0, 1], [-1, 3, 0]])}],
    )
    w.both(
        "unsorted_segment_prod_runtime_count",
        "A scalar input fixes the number of output rows.",
        unsorted("prod"),
        [{"data": w.floats(4, 2), "ids": i32([1, 0, 1, 1]), "count": i32(n)} for n in (2, 5)],
    )
    w.graph(
        "unsorted_segment_mean_constant_ids",
        "The mean's helper graph slices constant shapes; ids are int64.",
        lambda data: unsorted("mean")(data, i64([2, 0, 2, 4]), 5),
        [{"data": w.floats(4, 2, 3)}],
        text=True,
    )
    w.graph(
        "unsorted_segment_mean_runtime_count",
        "Unsorted mean with rank-2 int64 ids and an int64 count input.",
        unsorted("mean"),
        [
            {
                "data": w.floats(rows, 2, 3),
                "ids": w.ints(rows, 2, low=-1, high=n, dtype="int64"),
                "count": i64(n),
            }
            for rows, n in ((3, 4), (5, 2))
        ],
    )
    w.graph(
        "strided_slice_of_constant",
        "StridedSlice of a one-element constant supplies a segment count.",
        lambda data, ids: (
            unsorted("sum")(data, ids, tf.constant([3])[0]) * tf.constant([[1.0, 2.0], [3.0, 4.0]])[-1]
        ),
        [{"data": w.floats(4, 2), "ids": i32([2, 0, 0, 2])}],
    )
    w.both(
        "refuse_segment_id_too_large",
        "An id equal to the segment count is an error.",
        lambda data, ids: unsorted("sum")(data, ids, 3),
        [{"data": w.floats(3, 2), "ids": i32([0, 3, 1])}],
        refuse=["segment", "range"],
        compiles=True,
    )


def sparse_products(w):
    def sparse(x, places, values):
        matrix, (rows, columns) = tf.SparseTensor(places, values, [4, 4]), tf.unstack(places, axis=1)
        segments = (tf.sparse.segment_sum, tf.sparse.segment_mean, tf.sparse.segment_sqrt_n)
        return [
            tf.sparse.sparse_dense_matmul(matrix, x),
            tf.sparse.sparse_dense_matmul(matrix, x, True, True),
            *(op(x, columns, rows, num_segments=count) for op in segments for count in (None, 5)),
        ]

    w.graph(
        "sparse_products_and_segments",
        "A sparse matrix product, and segment ops over gathered rows.",
        sparse,
        [
            {"x": w.floats(4, 4), "places": i64(p), "values": w.floats(len(p))}
            for p in ([[0, 1], [0, 3], [2, 2]], [[3, 0]])
        ],
    )


GROUPS = [sorted_segments, unsorted_segments, sparse_products]

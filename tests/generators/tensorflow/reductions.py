"""Reductions, sorting and counting."""

import numpy as np

from tests.generators.tensorflow.writer import EXACT, LAYERS, f32, i32, raw, tf


def reductions(w):
    w.graph(
        "sorting_and_counting",
        "Sorts, searches, distinct values and histograms.",
        lambda x: [
            tf.sort(x),
            tf.argsort(x, direction="DESCENDING", stable=True),
            *tf.unique_with_counts(x),
            tf.math.bincount(x),
            tf.math.bincount(x, tf.cast(x, tf.float32), maxlength=3),
            tf.math.bincount(tf.stack([x, x // 2]), axis=-1, binary_output=True),
            *(tf.searchsorted(tf.sort(x), tf.range(-1, 7), side) for side in ("left", "right")),
            raw.Bucketize(input=x, boundaries=[1.0, 2.5, 4.0]),
            tf.math.invert_permutation(tf.argsort(x, stable=True)),
        ],
        [{"x": w.ints(n, low=0, high=6)} for n in (9, 4, 1)],
        EXACT,
    )
    w.graph(
        "reductions",
        "Reductions and running totals.",
        lambda x: [
            tf.reduce_prod(x, 0),
            tf.reduce_min(x, [0, -1], True),
            tf.reduce_any(x > 1, 1),
            tf.reduce_all(x > -1),
            tf.reduce_sum(x, []),
            tf.math.reduce_euclidean_norm(x, 1),
            tf.nn.l2_loss(x),
            tf.reduce_logsumexp(x, 1),
            tf.cumsum(x, 1, True, True),
            tf.math.cumprod(x),
            tf.math.in_top_k(tf.range(tf.shape(x)[0]), x, 2),
            tf.linalg.det(tf.matmul(x, x, transpose_b=True)),
        ],
        [{"x": w.floats(n, 4)} for n in (3, 1)],
        LAYERS,
    )
    w.graph(
        "set_difference_and_histogram",
        "ListDiff keeps order and repeats; a histogram's outer bins are open.",
        lambda x, y: [
            *raw.ListDiff(x=x, y=y),
            tf.histogram_fixed_width(tf.cast(x, tf.float32), [-4.0, 6.0], 4),
        ],
        [{"x": w.ints(12), "y": w.ints(n)} for n in (9, 0)],
        EXACT,
    )
    w.both(
        "argmin_argmax_ties",
        "The first index wins a tie, for int32 and int64 results.",
        lambda x: [tf.argmax(x, -1), tf.argmin(x, 0, output_type=tf.int32)],
        [{"x": w.ints(4, 5, low=0, high=3, dtype="float32")}],
        EXACT,
    )
    w.graph(
        "argmin_argmax_pass_over_nan",
        "NaN is never the position of the largest or the least, unless there is nothing else.",
        lambda x: [tf.argmax(x, 1), tf.argmin(x, 1)],
        [{"x": f32([[np.nan, 1, 2, 0], [1, 3, np.nan, 5], [np.inf, -np.inf, 0, np.nan], [np.nan] * 4])}],
        EXACT,
    )
    w.graph(
        "integer_norms_and_order",
        "An integer norm is rounded down, and NthElement counts from either end.",
        lambda x, n: [
            tf.math.reduce_euclidean_norm(x, 1),
            *(raw.NthElement(input=x, n=n, reverse=reverse) for reverse in (False, True)),
        ],
        [{"x": w.ints(3, 5), "n": i32(n)} for n in (0, 3)],
        EXACT,
    )


GROUPS = [reductions]

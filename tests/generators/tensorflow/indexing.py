"""Reading and writing at positions that are data."""

from tests.generators.tensorflow.writer import EXACT, each, i32, raw, tf


def gathers_and_scatters(w):
    runs = [{"x": w.floats(n, 4, 2), "i": w.ints(n, 3, low=0, high=n)} for n in (2, 4)]
    w.graph(
        "gathers",
        "Gather with batch axes, and GatherNd.",
        lambda x, i: [
            tf.gather(x, i, axis=1),
            tf.gather(x, i, batch_dims=1),
            tf.gather(x, i % 2, axis=-1, batch_dims=1),
            tf.gather_nd(x, i[:, :2]),
            tf.gather_nd(x, i[..., None], batch_dims=1),
        ],
        runs,
        EXACT,
    )
    scatters = each(
        "TensorScatterAdd TensorScatterSub TensorScatterMax TensorScatterMin", "tensor", "indices", "updates"
    )
    w.graph(
        "scatters",
        "Scatters that combine repeated indices.",
        lambda x, i: [
            *scatters(x, i[:, :2], x[:, 0]),
            tf.scatter_nd(i[:, :1], x, [5, 4, 2]),
            tf.tensor_scatter_nd_update(x, [[1, 3]], [[8.0, 9.0]]),
        ],
        runs,
    )

    def partitioned(x, parts):
        places = tf.dynamic_partition(tf.range(tf.size(parts)), parts, 3)
        rows = tf.dynamic_partition(x, parts, 3)
        return *rows, tf.dynamic_stitch(places, [row * k for k, row in enumerate(rows)])

    w.graph(
        "partition_and_stitch",
        "Rows are parted, some parts empty, and put back.",
        partitioned,
        [{"x": w.floats(len(p), 2), "parts": i32(p)} for p in ([2, 0, 0, 1, 2], [1, 1])],
        EXACT,
    )


def coordinates(w):
    w.both(
        "one_hot_axes",
        "One-hot on the last and a middle axis; indices outside the depth give all-off rows.",
        lambda i: [tf.one_hot(i, 4), tf.one_hot(i, 3, on_value=5, off_value=-1, axis=1)],
        [{"indices": i32([[0, 2, -1], [3, 1, 7]])}],
        EXACT,
    )
    w.both(
        "sparse_to_dense_default",
        "SparseToDense with rank-2 coordinates and a non-zero default.",
        lambda i, v: raw.SparseToDense(
            sparse_indices=i, output_shape=[3, 4], sparse_values=v, default_value=3.5
        ),
        [{"indices": i32([[0, 1], [1, 3], [2, 0]]), "values": w.floats(3)}],
        EXACT,
    )
    w.graph(
        "unravel_index_vector_and_scalar",
        "UnravelIndex gives one row per dimension, and a vector for a scalar index.",
        lambda i, j: [tf.unravel_index(i, [3, 4, 5]), tf.unravel_index(j, [7, 6])],
        [{"indices": i32([0, 22, 41, 59]), "index": i32(37)}],
        EXACT,
    )
    w.both(
        "sequence_mask_widths",
        "A mask of fixed width and one as wide as the longest length.",
        lambda n: [tf.sequence_mask(n, 4, tf.float32), tf.sequence_mask(n)],
        [{"lengths": i32(n)} for n in ([1, 3, 0], [6, 2, 4])],
        EXACT,
    )
    w.both(
        "where_coordinates",
        "Where lists true coordinates, so its row count depends on the values.",
        lambda x: [tf.where(x > 0), tf.gather_nd(x, tf.where(x > 0))],
        [{"x": w.floats(3, 4)}, {"x": w.floats(3, 4) + 1}],
        EXACT,
    )


GROUPS = [gathers_and_scatters, coordinates]

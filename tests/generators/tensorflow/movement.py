"""Ops that rearrange elements."""

from tests.generators.tensorflow.writer import EXACT, i32, raw, tf


def cuts_and_pads(w):
    runs = [{"x": w.floats(n, 4, 3)} for n in (2, 3)]
    amounts = [[0, 1], [2, 1], [1, 0]]
    w.graph(
        "pad_modes",
        "Constant, reflected and symmetric padding, with a fill that is data.",
        lambda x: [
            tf.pad(x, amounts, "REFLECT"),
            tf.pad(x, amounts, "SYMMETRIC"),
            tf.pad(x, amounts, constant_values=2.0),
            tf.pad(x, amounts, constant_values=x[0, 0, 0]),
        ],
        runs,
        EXACT,
    )
    w.graph(
        "cuts_and_rolls",
        "Slice, Split, SplitV, Roll, BroadcastTo and a strided update.",
        lambda x: [
            tf.slice(x, [1, 1, 0], [-1, 2, -1]),
            *tf.split(x, 2, 1),
            *tf.split(x, [1, -1], 0),
            tf.roll(x, [1, -5], [0, 1]),
            tf.broadcast_to(x[:, :1], tf.shape(x)),
            tf.repeat(x, 2, axis=1),
            tf.reverse_sequence(x, tf.range(tf.shape(x)[0]) + 2, 1),
            raw.TensorStridedSliceUpdate(
                input=x, begin=[0, 3], end=[2, 0], strides=[1, -2], value=-x[:2, :2]
            ),
        ],
        runs,
        EXACT,
    )
    w.graph(
        "sizes_from_data",
        "Starts, sizes, pads, repeats and ranges that are inputs.",
        lambda x, n: [
            x[n:],
            x[::n],
            x[n],
            tf.slice(x, [n], [n]),
            tf.pad(x, [[n, 1]]),
            tf.tile(x, [n]),
            tf.reshape(x, [n, -1]),
            tf.range(9, -n, -n),
            tf.range(0.5, tf.cast(n, tf.float32), 0.5),
            tf.eye(n),
            tf.linspace(x[0], x[1], n),
            raw.LinSpace(start=x[0], stop=x[1], num=n),
            tf.math.top_k(x, n).values,
        ],
        [{"x": w.floats(6), "n": i32(n)} for n in (1, 3)],
    )
    w.graph(
        "squeeze_depends_on_sizes",
        "Squeeze without axes has a rank that depends on the batch.",
        tf.squeeze,
        [{"x": w.floats(n, 1, 3)} for n in (1, 2)],
        EXACT,
    )
    w.graph(
        "blocks",
        "Moving blocks between space, depth and the batch, and cutting patches.",
        lambda x: [
            tf.nn.space_to_depth(x, 2),
            tf.nn.depth_to_space(x, 2),
            raw.SpaceToBatch(input=x, paddings=[[1, 1], [0, 2]], block_size=2),
            raw.BatchToSpace(input=tf.tile(x, [4, 1, 1, 1]), crops=[[1, 0], [0, 2]], block_size=2),
            tf.image.extract_patches(x, [1, 2, 3, 1], [1, 2, 1, 1], [1, 1, 2, 1], "SAME"),
        ],
        [{"x": w.floats(n, 2 * n, 4, 4)} for n in (1, 2)],
        EXACT,
    )


def axes(w):
    w.both(
        "reverse_v2_axes",
        "ReverseV2 on one negative axis and on two axes.",
        lambda x: [tf.reverse(x, [-1]), tf.reverse(x, [0, 1])],
        [{"x": w.floats(2, 3, 4)}],
        EXACT,
    )
    w.both(
        "expand_dims_size_concat",
        "ExpandDims, Fill, Size and concatenation on a dynamic shape.",
        lambda x: [
            tf.concat([tf.expand_dims(x, -1), tf.expand_dims(tf.fill(tf.shape(x), 2.5), 2)], 2),
            tf.size(x),
        ],
        [{"x": w.floats(n, 3)} for n in (2, 5)],
        EXACT,
    )
    w.both(
        "strided_slice_masks",
        "Begin, end, ellipsis, new-axis and shrink masks, negative strides and clamped bounds.",
        lambda x: [x[1:, :, ::-2], x[..., -1], x[:, None, 1, 1:100], x[-1, 3:0:-1, None]],
        [{"x": w.floats(3, 4, 5)}],
        EXACT,
    )
    w.both(
        "tile_pack_unpack",
        "Unpack along a middle axis, pack in another order on the last, then tile.",
        lambda x: tf.tile(tf.stack(tf.unstack(x, axis=1)[::-1], -1), [2, 1, 3]),
        [{"x": w.floats(2, 3, 2)}],
        EXACT,
    )


GROUPS = [cuts_and_pads, axes]

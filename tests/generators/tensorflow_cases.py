"""The cases that TensorFlow and TFLite share, and those that the TFLite converter writes.

Each group takes a Writer. A run is a dict of input arrays, in the order of the function's arguments.
"""

# The Writer calls each function before the loop that made it moves on.
# ruff: noqa: B023

from functools import partial

from tests.generators.tensorflow_writer import (
    CLOSE,
    EXACT,
    LAYERS,
    graph_def,
    keras,
    np,
    schema,
    single_op,
    tensor,
    tf,
)

layers, raw = keras.layers, tf.raw_ops
i32, i64, f32 = (partial(np.array, dtype=dtype) for dtype in (np.int32, np.int64, np.float32))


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


def diagonals(w):
    shapes = [(4, 4), (5, 4, 3, 4), (4, 4, 2)]

    def operands(dtype, shape):
        return {"x": w.values(dtype, *shape), "diagonal": w.values(dtype, *shape[:-2], min(shape[-2:]))}

    def quantised(dtype, shape, x, diagonal, out):
        run = operands(dtype, shape)
        return single_op(
            "MATRIX_SET_DIAG",
            [tensor("x", dtype, shape, x), tensor("diagonal", dtype, run["diagonal"].shape, diagonal)],
            tensor("y", dtype, shape, out),
        ), [run]

    for shape, label, dtype in zip(
        shapes, ("square", "wide", "tall"), ("float32", "int32", "float32"), strict=False
    ):
        w.graph(
            f"matrix_set_diag_v1_{label}",
            f"MatrixSetDiag on {dtype} {label} matrices.",
            lambda x, d: raw.MatrixSetDiag(input=x, diagonal=d),
            [operands(dtype, shape)],
            EXACT,
            text=label == "square",
        )
        for kind in ("float32", "int32"):
            w.lite(
                f"matrix_set_diag_{kind}_{label}",
                f"MATRIX_SET_DIAG on {kind} {label} matrices.",
                tf.linalg.set_diag,
                [operands(kind, shape)],
                EXACT,
            )
        w.lite_file(
            f"matrix_set_diag_uint8_{label}",
            f"MATRIX_SET_DIAG on quantised uint8 {label} matrices.",
            *quantised("uint8", shape, *[(200 / 255, 128)] * 3),
            EXACT,
        )
    w.lite_file(
        "matrix_set_diag_int8",
        "MATRIX_SET_DIAG on quantised int8 matrices.",
        *quantised("int8", (2, 3, 5), *[(0.05, -7)] * 3),
        EXACT,
    )
    w.lite_file(
        "matrix_set_diag_mismatched_scales",
        "LiteRT copies stored values without rescaling when the three scales differ.",
        *quantised("int8", (3, 4), (0.5, 0), (0.125, 10), (0.25, -3)),
        EXACT,
    )
    w.both(
        "matrix_set_diag_dynamic",
        "The main diagonal is replaced when batch, rows and columns are all dynamic.",
        tf.linalg.set_diag,
        [operands("float32", shape) for shape in ((2, 3, 5), (1, 4, 2), (3, 1, 1))],
        EXACT,
    )
    w.graph(
        "matrix_set_diag_v2_band",
        "V2 has no align attribute and packs every diagonal to the left.",
        lambda x, d: raw.MatrixSetDiagV2(input=x, diagonal=d, k=[-1, 2]),
        [{"x": w.floats(2, 3, 4), "diagonal": w.floats(2, 4, 3)}],
        EXACT,
    )
    w.graph(
        "matrix_set_diag_v3_offsets",
        "A scalar k selects one diagonal above or below the main one.",
        lambda x, d: [tf.linalg.set_diag(x, d, k=k) for k in (3, -1)],
        [{"x": w.ints(2, 3, 5), "diagonal": w.ints(2, 2, low=20, high=40)}],
        EXACT,
    )
    for align in ("LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT"):
        w.graph(
            f"matrix_set_diag_v3_{align.lower()}",
            f"A band with short diagonals on both sides, packed {align}.",
            lambda x, d: tf.linalg.set_diag(x, d, k=(-2, 2), align=align),
            [{"x": w.floats(2, 3, 4), "diagonal": w.floats(2, 5, 3)}],
            EXACT,
        )
    w.graph(
        "matrix_diag_versions",
        "MatrixDiag V1, V2 and V3, with inferred and given sizes and a padding value.",
        lambda d: [
            raw.MatrixDiag(diagonal=d),
            raw.MatrixDiagV2(diagonal=d, k=1, num_rows=-1, num_cols=-1, padding_value=0.0),
            tf.linalg.diag(d, k=(0, 1), num_rows=4, num_cols=3, padding_value=9.0),
        ],
        [{"diagonal": w.floats(2, 2, 3)}],
        EXACT,
    )
    w.graph(
        "matrix_diag_part_versions",
        "MatrixDiagPart V1, V2 and V3 pad short diagonals on the side that align selects.",
        lambda x: [
            raw.MatrixDiagPart(input=x),
            raw.MatrixDiagPartV2(input=x, k=[-1, 2], padding_value=-1.0),
            tf.linalg.diag_part(x, k=(-1, 2), padding_value=7.0, align="RIGHT_RIGHT"),
        ],
        [{"x": w.floats(2, 3, 4)}],
        EXACT,
    )
    w.lite(
        "matrix_diag_batch",
        "MATRIX_DIAG builds square matrices from a batch of vectors.",
        tf.linalg.diag,
        [{"diagonal": w.floats(2, 3)}],
        EXACT,
    )
    w.graph(
        "refuse_diagonal_wrong_length",
        "A diagonal longer than the matrix allows is an error.",
        tf.linalg.set_diag,
        [{"x": w.floats(3, n), "diagonal": w.floats(n)} for n in (4, 5)],
        refuse=["diagonal"],
    )


def array_ops(w):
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
    w.both(
        "reverse_v2_axes",
        "ReverseV2 on one negative axis and on two axes.",
        lambda x: [tf.reverse(x, [-1]), tf.reverse(x, [0, 1])],
        [{"x": w.floats(2, 3, 4)}],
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
        "argmin_argmax_ties",
        "The first index wins a tie, for int32 and int64 results.",
        lambda x: [tf.argmax(x, -1), tf.argmin(x, 0, output_type=tf.int32)],
        [{"x": w.ints(4, 5, low=0, high=3, dtype="float32")}],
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
    for dtype, scale in (("int32", 1), ("float32", 0.25)):
        a, b = (
            np.array(v, dtype) * scale for v in ([7, -7, 7, -7, 6, -6, 0, 1], [2, 2, -2, -2, -3, 3, -5, -9])
        )
        w.both(
            f"floor_div_mod_{dtype}",
            "The quotient rounds down and the remainder takes the divisor's sign.",
            lambda a, b: [raw.FloorDiv(x=a, y=b), raw.FloorMod(x=a, y=b)],
            [{"a": a, "b": b}],
            EXACT,
        )
    w.both(
        "tile_pack_unpack",
        "Unpack along a middle axis, pack in another order on the last, then tile.",
        lambda x: tf.tile(tf.stack(tf.unstack(x, axis=1)[::-1], -1), [2, 1, 3]),
        [{"x": w.floats(2, 3, 2)}],
        EXACT,
    )
    w.both(
        "select_rows_and_broadcast",
        "Select reads a vector condition by rows, while SelectV2 broadcasts it over columns.",
        lambda c, a, b: [
            raw.Select(condition=c, x=a, y=b),
            tf.where(tf.logical_or(tf.logical_not(c), a > 1), a, b[0]),
        ],
        [{"c": np.array([True, False, False]), "a": w.floats(3, 3), "b": w.floats(3, 3)}],
        EXACT,
    )
    w.both(
        "where_coordinates",
        "Where lists true coordinates, so its row count depends on the values.",
        lambda x: [tf.where(x > 0), tf.gather_nd(x, tf.where(x > 0))],
        [{"x": w.floats(3, 4)}, {"x": w.floats(3, 4) + 1}],
        EXACT,
    )
    w.graph(
        "fake_quant_min_max",
        "FakeQuantWithMinMaxArgs nudges its range so that zero is exact.",
        lambda x: tf.quantization.fake_quant_with_min_max_args(x, -100, 100),
        [{"x": w.floats(4, 4) * 60}],
        (1e-5, 1e-5),
    )


def float_layers(w):
    message = w.stack((8,), layers.Dense(6, "relu"))
    update = w.stack((10,), layers.Dense(4, "tanh"))

    def message_passing(nodes, senders, receivers):
        messages = message(tf.concat([tf.gather(nodes, senders), tf.gather(nodes, receivers)], 1))
        return update(tf.concat([nodes, unsorted("mean")(messages, receivers, tf.shape(nodes)[0])], 1))

    w.both(
        "gnn_message_passing",
        "Gather, dense and unsorted mean with dynamic node and edge counts and isolated nodes.",
        message_passing,
        [
            {
                "nodes": w.floats(n, 4),
                "senders": w.ints(e, low=0, high=n),
                "receivers": w.ints(e, low=0, high=n),
            }
            for n, e in ((5, 9), (8, 4), (1, 1))
        ],
        LAYERS,
        freeze="functional",
    )
    w.both(
        "conv_bn_relu6_same_stride2",
        "SAME padding at stride 2 puts the odd pixel last; the batch is dynamic.",
        w.stack((8, 7, 3), layers.Conv2D(4, 3, 2, "same"), layers.BatchNormalization(), layers.ReLU(6.0)),
        [{"x": w.floats(n, 8, 7, 3) * 4} for n in (1, 3)],
        LAYERS,
        freeze="functional",
    )
    w.both(
        "depthwise_multiplier_pools",
        "Dilated depthwise convolution with multiplier 2, then SAME average and VALID max pools.",
        w.stack(
            (7, 7, 3),
            layers.DepthwiseConv2D(3, padding="same", depth_multiplier=2, dilation_rate=2),
            layers.AveragePooling2D(3, 2, "same"),
            layers.MaxPooling2D(2, 1),
        ),
        [{"x": w.floats(1, 7, 7, 3)}],
        LAYERS,
        freeze="functional",
    )
    w.both(
        "conv_transpose_same_valid",
        "Transposed convolutions at stride 2 with SAME and VALID padding.",
        w.stack(
            (3, 2, 3),
            layers.Conv2DTranspose(4, 3, 2, "same", activation="relu"),
            layers.Conv2DTranspose(2, (3, 2), 2),
        ),
        [{"x": w.floats(1, 3, 2, 3)}],
        LAYERS,
        freeze="functional",
    )
    modes = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
    w.both(
        "resize_coordinate_modes",
        "Bilinear and nearest resize in the legacy, align-corners and half-pixel modes.",
        lambda x: [
            op(images=x, size=[7, 3], **mode)
            for op in (raw.ResizeBilinear, raw.ResizeNearestNeighbor)
            for mode in modes
        ],
        [{"x": w.floats(1, 4, 5, 2)}],
        (1e-5, 1e-5),
    )
    w.both(
        "group_norm",
        "Keras group normalisation with three groups.",
        w.stack((3, 4, 6), layers.GroupNormalization(3)),
        [{"x": w.floats(2, 3, 4, 6)}],
        LAYERS,
        freeze="functional",
    )
    x = keras.Input((5, 8))
    block = w.randomise(
        keras.Model(
            x, layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True))
        )
    )
    w.both(
        "attention_causal",
        "Two-head causal self-attention with a residual and layer normalisation.",
        lambda x: block(x),
        [{"x": w.floats(2, 5, 8)}],
        LAYERS,
        freeze="functional",
    )


def control_flow(w):
    lstm = w.stack((None, 3), layers.LSTM(4, return_sequences=True))
    runs = [{"x": w.floats(*shape, 3)} for shape in ((2, 5), (1, 2))]
    w.graph(
        "lstm_while",
        "A Keras LSTM as a functional while loop over tensor lists, with dynamic batch and time.",
        lstm,
        runs,
        LAYERS,
        freeze="functional",
    )
    w.graph(
        "lstm_while_lowered",
        "The same LSTM frozen the default way, into Enter, Merge, Switch and Exit nodes.",
        lstm,
        runs,
        LAYERS,
        freeze="lowered",
    )
    w.lite("lstm_while", "A Keras LSTM as a WHILE operator with two more subgraphs.", lstm, runs[:1], LAYERS)

    def branch(x):
        return tf.cond(tf.reduce_sum(x) > 0, lambda: tf.tanh(x) * 2, lambda: tf.abs(x) - 1)

    runs = [{"x": w.floats(2, 3) + shift} for shift in (2, -2)]
    w.both(
        "cond_branches",
        "Each run takes a different branch of a conditional.",
        branch,
        runs,
        freeze="functional",
    )
    w.graph(
        "cond_branches_lowered", "A conditional as Switch and Merge nodes.", branch, runs, freeze="lowered"
    )

    def constant(name, *shape):
        return tensor(name, "float32", data=w.floats(*shape) / 3)

    gates = [
        [constant(f"{kind}_{gate}", *shape) for gate in "ifco"]
        for kind, shape in (("input", (4, 3)), ("recurrent", (4, 4)), ("bias", (4,)))
    ]
    state = [tensor(name, "float32", (2, 4), variable=True) for name in ("hidden", "cell")]
    operands = [
        tensor("x", "float32", (2, 5, 3)),
        *gates[0],
        *gates[1],
        *[None] * 3,
        *gates[2],
        None,
        None,
        *state,
        *[None] * 4,
    ]
    w.lite_file(
        "lstm_fused",
        "UNIDIRECTIONAL_SEQUENCE_LSTM starts from zeroed state tensors and omits optional inputs.",
        single_op(
            "UNIDIRECTIONAL_SEQUENCE_LSTM",
            operands,
            tensor("y", "float32", (2, 5, 4)),
            "UnidirectionalSequenceLSTMOptions",
            fusedActivationFunction=schema.ActivationFunctionType.TANH,
            cellClip=10.0,
        ),
        [{"x": w.floats(2, 5, 3)}],
        LAYERS,
    )


def files(w):
    model = w.randomise(
        keras.Sequential(
            [
                keras.Input((6, 6, 2), name="image"),
                layers.Conv2D(3, 3, activation="relu"),
                layers.BatchNormalization(),
                layers.Flatten(),
                layers.Dense(4, "softmax"),
            ]
        )
    )
    w.saved_model(
        "saved_model_keras_variables",
        "A Keras export whose weights live in the variables folder.",
        partial(model.export, verbose=False),
        [{"image": w.floats(n, 6, 6, 2)} for n in (1, 3)],
    )
    module = tf.Module()
    module.weights, module.shift = tf.Variable(w.floats(3, 2)), tf.Variable(w.floats(2))
    spec = tf.TensorSpec([None, 3], name="features")
    serve = tf.function(
        lambda x, ids: {
            "total": tf.math.segment_sum(x @ module.weights, ids),
            "each": x @ module.weights + module.shift,
        },
        autograph=False,
    )
    other = tf.function(lambda x: {"embedding": -x @ module.weights}, autograph=False)
    signatures = {
        "embed": other.get_concrete_function(spec),
        "serving_default": serve.get_concrete_function(spec, tf.TensorSpec([None], tf.int32, "group")),
    }
    w.saved_model(
        "saved_model_two_signatures",
        "serving_default is chosen over another signature, and its outputs sort by key.",
        lambda path: tf.saved_model.save(module, path, signatures),
        [{"features": w.floats(len(g), 3), "group": i32(g)} for g in ([0, 0, 2], [0, 1])],
    )

    run = {"x": w.floats(3)}
    proto, outputs = graph_def(tf.tanh, [run])
    proto.node[1].op = "HouseBlend"
    w.graph_file(
        "refuse_unknown_op",
        "An op that TensorFlow does not define is named in the error.",
        proto,
        outputs,
        [],
        refuse=["HouseBlend"],
    )
    custom = single_op("HouseBlend", [tensor("x", "float32", (3,))], tensor("y", "float32", (3,)))
    w.lite_file(
        "refuse_custom_op", "A custom operator is named in the error.", custom, [run], EXACT, ["HouseBlend"]
    )


def quantised(w):
    def images(*shape, batches=(1, 1)):
        return [{"x": w.floats(n, *shape)} for n in batches]

    def classifier():
        return w.stack(
            (8, 8, 3),
            layers.Conv2D(6, 3, 2, "same"),
            layers.BatchNormalization(),
            layers.ReLU(6.0),
            layers.DepthwiseConv2D(3, padding="same", activation="relu"),
            layers.Conv2D(8, 1),
            layers.GlobalAveragePooling2D(),
            layers.Dense(5),
        )

    w.lite(
        "float16_weights",
        "Weights stored as float16 pass through DEQUANTIZE.",
        classifier(),
        images(8, 8, 3),
        LAYERS,
        quantise="float16",
    )
    w.lite(
        "dynamic_range_dense",
        "A dense layer with int8 weights and float activations.",
        w.stack((48,), layers.Dense(24)),
        images(48, batches=(1, 4)),
        quantise="dynamic",
    )
    w.lite(
        "dynamic_range_conv",
        "A convolution with per-channel int8 weights and float activations.",
        w.stack((5, 5, 8), layers.Conv2D(16, 3)),
        images(5, 5, 8),
        quantise="dynamic",
    )
    for name, about, shape, stack in [
        (
            "conv",
            "A strided per-channel convolution pads with the input's zero point.",
            (7, 6, 3),
            [layers.Conv2D(4, 3, 2, "same", activation="relu6")],
        ),
        (
            "depthwise",
            "Depthwise scales run along the last weight axis.",
            (6, 6, 3),
            [layers.DepthwiseConv2D(3, padding="same", depth_multiplier=2)],
        ),
        ("fully_connected", "A fully connected layer with an int32 bias.", (12,), [layers.Dense(16)]),
        (
            "mean",
            "A spatial mean rescales to its own output range.",
            (5, 5, 8),
            [layers.GlobalAveragePooling2D()],
        ),
        ("softmax", "Softmax writes at scale 1/256 and zero point -128.", (4, 6), [layers.Softmax()]),
        ("logistic", "The logistic function on stored integers.", (64,), [layers.Activation("sigmoid")]),
        (
            "average_pool",
            "A SAME average pool divides by the number of real pixels.",
            (5, 6, 3),
            [layers.AveragePooling2D(3, 2, "same")],
        ),
    ]:
        w.lite(f"int8_{name}", about, w.stack(shape, *stack), images(*shape), quantise="int8")
    w.lite(
        "int8_max_pool",
        "A max pool keeps stored values as they are.",
        lambda x: tf.nn.max_pool2d(x, 3, 2, "SAME"),
        images(5, 6, 3),
        EXACT,
        quantise="int8",
    )
    w.lite(
        "int8_add",
        "A broadcast add of inputs with different scales and zero points.",
        tf.add,
        [{"a": w.floats(4, 5, 3), "b": w.floats(5, 1) * 0.3 + 0.5} for _ in range(2)],
        quantise="int8",
    )
    w.lite(
        "int8_classifier_dynamic_batch",
        "A fully int8 network with a dynamic batch.",
        classifier(),
        images(8, 8, 3, batches=(1, 4)),
        quantise="int8",
    )
    w.lite(
        "int8_float_edges",
        "QUANTIZE and DEQUANTIZE wrap an int8 body.",
        w.stack((6,), layers.Dense(8, "relu"), layers.Dense(5)),
        images(6, batches=(4, 4)),
        quantise="int8",
        io="float32",
    )
    w.lite(
        "int16_conv_dense",
        "int16 activations with int8 weights and int64 biases.",
        w.stack((5, 5, 2), layers.Conv2D(3, 3, activation="relu"), layers.Flatten(), layers.Dense(8)),
        images(5, 5, 2),
        quantise="int16",
    )
    operands = [
        tensor("x", "uint8", (1, 5, 5, 2), (0.02, 120)),
        tensor("filter", "uint8", quant=(0.01, 135), data=w.values("uint8", 3, 3, 3, 2)),
        tensor("bias", "int32", quant=(0.0002, 0), data=w.ints(3, low=-4000, high=4000)),
    ]
    w.lite_file(
        "uint8_conv_per_tensor",
        "The older uint8 scheme, where weights have a zero point too.",
        single_op(
            "CONV_2D",
            operands,
            tensor("y", "uint8", (1, 5, 5, 3), (0.09, 110)),
            "Conv2DOptions",
            strideW=1,
            strideH=1,
        ),
        [{"x": w.values("uint8", 1, 5, 5, 2)}],
    )
    operands = [
        tensor("x", "int8", (6, 4), (0.02, -5)),
        tensor("weights", "int8", quant=(0.03, 0), data=w.values("int8", 5, 4)),
        None,
    ]
    w.lite_file(
        "int8_fused_relu6_clamp",
        "A fused ReLU6 clamps well inside the int8 range; the bias is omitted.",
        single_op(
            "FULLY_CONNECTED",
            operands,
            tensor("y", "int8", (6, 5), (0.1, -20)),
            "FullyConnectedOptions",
            fusedActivationFunction=schema.ActivationFunctionType.RELU6,
        ),
        [{"x": w.values("int8", 6, 4)}],
    )


def other_ops(w):
    stats = [w.floats(4), w.floats(4), w.floats(4), w.floats(4) + 2.5]

    def activations(x):
        y = tf.compat.v1.nn.fused_batch_norm(
            tf.pad(x, [[0, 0], [1, 0], [0, 2], [0, 0]]), *stats, is_training=False
        )[0]
        return tf.nn.elu(y), tf.exp(-tf.abs(y)), tf.nn.silu(y), tf.nn.gelu(y)

    w.both(
        "fused_batch_norm_activations",
        "Padding and fused batch norm feed ELU, exp, SiLU and exact GELU.",
        activations,
        [{"x": w.floats(1, 2, 3, 4)}],
        LAYERS,
        freeze="functional",
    )
    w.both(
        "while_runtime_trip_count",
        "A stateless loop runs as many times as a scalar input says.",
        lambda x, n: tf.while_loop(lambda i, y: i < n, lambda i, y: (i + 1, y * 0.5 + x), (0, x))[1],
        [{"x": w.floats(3), "steps": i32(n)} for n in (4, 0)],
        freeze="functional",
    )


GROUPS = [
    sorted_segments,
    unsorted_segments,
    diagonals,
    array_ops,
    float_layers,
    control_flow,
    files,
    quantised,
    other_ops,
]

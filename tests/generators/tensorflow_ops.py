"""GraphDef cases that each try a family of ops, most of them at two sizes."""

from tests.generators.tensorflow_cases import f32, i32, i64, raw
from tests.generators.tensorflow_writer import EXACT, LAYERS, np, tf


def each(names, *keywords):
    """A function that gives its arguments to each of these raw ops."""
    return lambda *xs: [getattr(raw, name)(**dict(zip(keywords, xs, strict=True))) for name in names.split()]


def element_ops(w):
    functions = each(
        "Abs Neg Square Sign Floor Ceil Round Rint Exp Expm1 Sin Cos Tan Atan Sinh Cosh Asinh Erf Erfc", "x"
    )
    activations = each("Relu6 Selu Softplus Softsign LeakyRelu", "features")
    w.graph(
        "unary_functions",
        "Functions of one float.",
        lambda x: [
            *functions(x),
            *activations(x * 4),
            *each("Sqrt Rsqrt Log Log1p Acosh Reciprocal Inv", "x")(x + 3),
            *each("Asin Acos Atanh", "x")(x / 3),
        ],
        [{"x": np.append(w.floats(7), f32([0.5, 1.5, 0]))}],
        LAYERS,
    )
    binary = each(
        "Maximum Minimum SquaredDifference Atan2 DivNoNan Xdivy Mod TruncateDiv "
        "Equal NotEqual LessEqual GreaterEqual",
        "x",
        "y",
    )
    w.graph(
        "binary_functions",
        "Functions of two floats, with zeros among the divisors.",
        lambda a, b: [
            *binary(a, b),
            tf.pow(tf.abs(a), b),
            tf.math.xlogy(a, b),
            tf.math.xlog1py(a, b),
            tf.math.multiply_no_nan(1 / b, b),
            tf.add_n([a, a, a]),
            tf.clip_by_value(a, -1, 1),
            raw.ClipByValue(t=a, clip_value_min=-1.0, clip_value_max=1.0),
            *each("IsNan IsInf IsFinite", "x")(a / b),
        ],
        [{"a": f32([[0], [-3.5], [2]]), "b": f32([0, 2, 0.75])}],
    )
    integers = each(
        "BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift Div TruncateDiv TruncateMod", "x", "y"
    )
    w.graph(
        "integer_functions",
        "Shifts saturate, and divisions round towards zero.",
        lambda a, b: [*integers(a, b), raw.Invert(x=a), tf.pow(a, 3), tf.sign(a), tf.reduce_mean(a)],
        [{"a": i32([7, -7, 100, -9, 1]), "b": i32([2, 2, -3, 40, 31])}],
        EXACT,
    )
    w.graph(
        "casts",
        "Casts between dtypes, and bitcasts that change the width.",
        lambda x: [
            *(tf.cast(x * 20, t) for t in ("int8", "int64", "bool", "float16", "float64")),
            tf.bitcast(x, tf.int32),
            tf.bitcast(x, tf.uint8),
            tf.bitcast(x, tf.int64),
            tf.cast(tf.cast(x, tf.bfloat16), tf.float32),
        ],
        [{"x": w.floats(3, 2)}],
        EXACT,
    )
    w.graph(
        "constant_encodings",
        "Constants as raw bytes, typed lists, one repeated value and no value.",
        lambda x: [
            x + tf.constant(2.5, shape=[2, 3]),
            tf.constant(-1.5, tf.float16),
            tf.constant([True, False]),
            tf.constant(-3, tf.int8),
            tf.constant(2**63 + 1, tf.uint64),
            tf.constant(7.0, shape=[9, 9]),
            tf.constant([], shape=[0, 2]),
        ],
        [{"x": w.floats(3)}],
        EXACT,
        text=True,
    )
    w.graph(
        "fake_quant_variables",
        "FakeQuant with ranges that are tensors, narrow and per channel.",
        lambda x: [
            tf.quantization.fake_quant_with_min_max_vars(x, -1.1, 1.7, 4, True),
            tf.quantization.fake_quant_with_min_max_vars_per_channel(x, [-1.0, 0.2, -3.0], [1.3, 2.0, -1.0]),
        ],
        [{"x": w.floats(5, 3)}],
    )


def movement(w):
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


def indexing(w):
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
    w.graph(
        "diagonals_at_run_time",
        "Diagonals and triangles whose offsets are inputs.",
        lambda x, k: [
            tf.linalg.band_part(x, k, 1),
            tf.linalg.diag(x[0], k=k),
            tf.linalg.diag_part(x, k=k),
            tf.linalg.set_diag(x, -tf.linalg.diag_part(x, k=(k, 2)), k=(k, 2)),
            tf.linalg.tensor_diag(x),
            tf.linalg.tensor_diag_part(x[:, :3]),
        ],
        [{"x": w.floats(3, 4), "k": i32(k)} for k in (-1, 0, 1)],
        EXACT,
    )


def layers(w):
    images = [{"x": w.floats(n, 5 + n, 8 - n, 4)} for n in (1, 2)]
    kernel, grouped, cube = w.floats(3, 2, 4, 3), w.floats(2, 2, 2, 6), w.floats(2, 2, 3, 1, 2)
    w.graph(
        "convolution_forms",
        "Dilated, grouped, explicitly padded, 1-D and 3-D convolutions.",
        lambda x: [
            tf.nn.conv2d(x, kernel, 1, "SAME", dilations=2),
            tf.nn.conv2d(x, grouped, 2, "VALID"),
            tf.nn.conv2d(x, kernel, [2, 1], [[0, 0], [1, 2], [0, 1], [0, 0]]),
            tf.nn.conv1d(x[:, 0], kernel[0], 2, "SAME"),
            tf.nn.conv3d(x[..., None], cube, [1, 1, 2, 1, 1], "SAME"),
            tf.nn.atrous_conv2d(x, kernel, 2, "SAME"),
            tf.nn.depthwise_conv2d(x, kernel, [1, 2, 2, 1], "SAME"),
        ],
        images,
        LAYERS,
    )

    def there_and_back(x):
        results = []
        for stride, padding in ((2, "SAME"), (3, "VALID"), (4, "SAME")):
            y = tf.nn.conv2d(x, kernel, stride, padding)
            results.append(tf.nn.conv2d_transpose(y, kernel / 8, tf.shape(x), stride, padding))
        volume = tf.nn.conv3d(x[..., None], cube, [1, 2, 2, 2, 1], "SAME")
        return *results, tf.nn.conv3d_transpose(volume, cube / 8, tf.shape(x[..., None]), 2, "SAME")

    w.graph(
        "conv_transpose_to_any_size",
        "The output's size is given, and need not be a multiple of the stride.",
        there_and_back,
        images,
        LAYERS,
    )
    scale, bias = w.floats(4), w.floats(4)
    w.graph(
        "pools_and_norms",
        "3-D pools, LRN, and batch norm on the batch's own statistics.",
        lambda x: [
            tf.nn.max_pool3d(x[..., None], 2, 2, "SAME"),
            tf.nn.avg_pool3d(x[..., None], 3, 2, "SAME"),
            raw.MaxPoolV2(input=x, ksize=[1, 3, 2, 1], strides=[1, 2, 2, 1], padding="SAME"),
            tf.nn.lrn(x, 1, 2.0, 0.3, 0.75),
            tf.compat.v1.nn.fused_batch_norm(x, scale, bias, is_training=True)[0],
            tf.nn.log_softmax(x),
            tf.nn.bias_add(tf.transpose(x, [0, 3, 1, 2]), bias, "NCHW"),
        ],
        images,
        LAYERS,
    )
    w.graph(
        "matrix_products",
        "Transposed and broadcast products, tensordot and cross entropy.",
        lambda a, b: [
            tf.matmul(a, b, transpose_b=True),
            tf.matmul(a[0], a[0], transpose_a=True),
            tf.tensordot(a, b, [[2], [1]]),
            tf.einsum("bij,kj->kb", a, b),
            tf.nn.softmax_cross_entropy_with_logits(tf.nn.softmax(-b), b),
            tf.nn.sparse_softmax_cross_entropy_with_logits([3, 0], b),
        ],
        [{"a": w.floats(n, 3, 4), "b": w.floats(2, 4)} for n in (1, 2)],
        LAYERS,
    )


def detection(w):
    w.graph(
        "resize_bicubic",
        "Bicubic resizing with both of TensorFlow's kernels.",
        lambda x: [
            raw.ResizeBicubic(images=x, size=[8, 12], half_pixel_centers=centred) for centred in (False, True)
        ],
        [{"x": w.floats(1, 4, 3, 2)}],
        LAYERS,
    )
    boxes = f32([[0.1, 0.2, 0.7, 0.9], [0.8, -0.3, 0.15, 1.2], [0, 0, 1, 1]])
    w.graph(
        "crop_and_resize",
        "Boxes that are flipped or overhang, and crops one pixel high.",
        lambda x, b: [
            tf.image.crop_and_resize(x, b, [1, 0, 1], size, method, 9.0)
            for size in ([3, 5], [1, 3])
            for method in ("bilinear", "nearest")
        ],
        [{"x": w.floats(2, 5, 9, 2), "boxes": boxes}],
        LAYERS,
    )

    def suppress(boxes, scores):
        given = {"boxes": boxes, "scores": scores, "max_output_size": 5, "iou_threshold": 0.3}
        return [
            raw.NonMaxSuppression(**given),
            raw.NonMaxSuppressionV3(**given, score_threshold=0.0),
            *raw.NonMaxSuppressionV4(**given, score_threshold=1.0, pad_to_max_output_size=True),
            *raw.NonMaxSuppressionV5(
                **{**given, "iou_threshold": 1.0}, score_threshold=0.1, soft_nms_sigma=0.5
            ),
        ]

    w.graph(
        "non_max_suppression_versions",
        "Hard, padded and soft suppression.",
        suppress,
        [{"boxes": w.floats(n, 4) / 2 + f32([0, 0, 2, 2]), "scores": w.floats(n)} for n in (12, 3, 0)],
        LAYERS,
    )

    def combined(boxes, scores):
        suppress = tf.image.combined_non_max_suppression
        return [
            *suppress(boxes[:, :, :1], scores, 2, 5, 0.3, 0.0),
            *suppress(boxes, scores, 3, 20, 0.5, -1.0, True, False),
        ]

    w.graph(
        "combined_non_max_suppression",
        "Shared and per-class boxes, clipped or not, with room to spare.",
        combined,
        [
            {"boxes": w.floats(n, m, 3, 4) / 8 + f32([0, 0, 1, 1]), "scores": w.floats(n, m, 3)}
            for n, m in ((2, 7), (1, 1))
        ],
        EXACT,
    )


def rarer_ops(w):
    kernel, ones, four = w.floats(2, 3, 3), [1, 1, 1, 1], [w.floats(3) + 3 for _ in range(4)]
    w.graph(
        "rarer_image_ops",
        "Pooling with positions, grey dilation, and running statistics.",
        lambda x: [
            *tf.nn.max_pool_with_argmax(x, 3, 2, "SAME"),
            tf.nn.max_pool_with_argmax(x, 2, 1, "VALID", include_batch_in_index=True)[1],
            tf.nn.dilation2d(x, kernel, ones, "SAME", "NHWC", [1, 2, 1, 1]),
            tf.linalg.cross(x, x[::-1] + 1),
            raw.Reverse(tensor=x, dims=[False, True, False, True]),
            *(
                y
                for share in (1.0, 0.25)
                for y in tf.compat.v1.nn.fused_batch_norm(x, *four, exponential_avg_factor=share)
            ),
        ],
        [{"x": w.floats(n, 4, 3 + n, 3)} for n in (1, 2)],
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


GROUPS = [element_ops, movement, indexing, layers, detection, rarer_ops]

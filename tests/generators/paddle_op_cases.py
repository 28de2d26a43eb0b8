"""Paddle cases that go through each family of ops."""

import paddle
import paddle.nn.functional as F
from paddle import nn

from tests.generators.paddle_writer import (
    EXACT,
    INF,
    LAYERS,
    NAN,
    PIR,
    Case,
    const,
    f32,
    i32,
    i64,
    ints,
    legacy_op,
    normal,
    on,
    parameter,
    raw_op,
    uniform,
)


def each(names, *operands):
    return [getattr(paddle, name)(*operands) for name in names.split()]


class Function(nn.Layer):
    """Lets `jit.save` turn a Python function's control flow and indexing into ops."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, i):
        return self.function(x, i)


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


def list_in_loop(x, i):
    rows, kept = [], []
    for k in range(paddle.shape(x)[0]):
        rows.append(x[k] * 2)
        kept.append(x[: k + 1] + i.astype("float32"))
    # Paddle 3 cannot join tensors of different sizes.
    return paddle.stack(rows, 1), paddle.concat(rows), kept[-1], kept[0] if PIR else paddle.concat(kept)


def nested_control_flow(x, i):
    total = paddle.zeros([1, 3])
    while paddle.shape(total)[0] < i[0]:
        step = x[:1] - 1 if total.sum() > 1 else x[:1] * x[:1] + 1
        total = paddle.concat([total, step])
    return total


def early_return(x, i):
    if i[0] > 1:
        return x[:1] * 2
    return x - 1


class Layers(nn.Layer):
    def __init__(self, kind, **options):
        super().__init__()
        self.layers = kind(3, 2, **options)

    def forward(self, x, lengths):
        y, states = self.layers(x, sequence_length=lengths)
        return y, *paddle.utils.flatten(states)


def quantized(x, axis=-1, rounding=0, bits=8):
    scale = const([2.5] if axis < 0 else [1.0, 2.5, 4.0], "float32")
    zero, largest = const([0], "float32"), 2 ** (bits - 1) - 1
    if PIR:
        # Paddle 3.3 runs `dequantize_linear` as a second `quantize_linear`, so it is no reference.
        options = axis, bits, -largest - 1, largest, rounding, True, False
        return paddle._C_ops.quantize_linear(x, scale, zero, zero, zero, *options)[:1]
    results, options = [], {"quant_axis": axis, "bit_length": bits, "round_type": rounding, "is_test": True}
    for kind in ("quantize_linear", "dequantize_linear"):
        (x,) = raw_op(kind, {"X": x, "Scale": scale, "ZeroPoint": zero}, {"Y": "float32"}, **options)
        results.append(x)
    return results


def first_versions(x, w):
    def op(kind, extra=(), **attributes):
        return legacy_op(kind, {"X": x, **dict(extra)}, **attributes)

    return [
        op("mul", {"Y": w}, x_num_col_dims=3),
        op("matmul", {"Y": x}, transpose_X=True, alpha=0.5),
        op("expand", expand_times=[1, 2, 1, 1]),
        op("bilinear_interp", scale=1.5, interp_method="bilinear", align_corners=False, align_mode=0),
        op("nearest_interp", out_h=5, out_w=3, interp_method="nearest"),
        op("shuffle_channel", group=2),
        op("mean"),
        raw_op("flatten2", {"X": x}, {"Out": "float32", "XShape": "float32"}, axis=2)[0],
        raw_op("norm", {"X": x}, {"Out": "float32", "Norm": "float32"}, axis=1)[0],
    ]


def sampled(x, grid):
    return [
        F.grid_sample(x, grid, mode, padding, corners)
        for mode in ("bilinear", "nearest")
        for padding in ("zeros", "border", "reflection")
        for corners in (True, False)
    ]


def with_lengths():
    return [{"x": normal(2, 4, 3), "lengths": i32([4, 2])}, {"x": normal(1, 3, 3), "lengths": i32([3])}]


def indexed():
    return [{"x": normal(n, 4, 3), "i": i64(i)} for n, i in ((2, [1, 0]), (3, [2, -1]))]


CASES = [
    Case(
        "unary_functions",
        "Every function of one float.",
        lambda x: [
            *each("abs sqrt rsqrt exp expm1 log log2 log10 log1p erf reciprocal square sin cos tan asin", x),
            *each("acos atan sinh cosh tanh asinh atanh", x),
            paddle.acosh(x + 1),
            paddle.logit(x, 0.2),
            x**1.5,
            x**2,
        ],
        on(uniform(0.05, 0.95, 6)),
        (1e-5, 2e-6),
    ),
    Case(
        "rounding_and_classes",
        "Rounding at ties, signs, and the tests for NaN and infinity.",
        lambda x, y: [
            *each("round floor ceil trunc sign", x),
            *each("isnan isinf isfinite", y),
            paddle.isclose(x, y),
            paddle.equal_all(x, x),
        ],
        [{"x": f32([-2.5, -0.5, 0, 0.5, 1.5, 2.6]), "y": f32([-2.5, NAN, INF, -INF, 1.500001, 2])}],
        EXACT,
    ),
    Case(
        "binary_functions",
        "Arithmetic and comparisons that broadcast.",
        lambda x, y: [
            *each("maximum minimum fmax fmin remainder heaviside equal not_equal less_than less_equal", x, y),
            *each("greater_than greater_equal", x, y),
            paddle.atan2(x, x * y),
            x.abs() ** y,
            paddle.lerp(x, y, 0.3),
            paddle.add_n([x, x, x]),
            paddle.scale(x, 2, 1, False),
            paddle.clip(x, y[0]),
            paddle.clip(x, max=0.5),
        ],
        [{"x": normal(2, 3), "y": normal(3)}],
    ),
    Case(
        "integer_and_logic",
        "Integer arithmetic, bits, logic and sums of bools.",
        lambda x, y: [
            *each("bitwise_and bitwise_or bitwise_xor", x, y),
            *each("logical_and logical_or logical_xor", x, y),
            ~x,
            x * 3 - 2,
            paddle.clip(x, -1),
            x.sum(),
            (x > 0).sum(1),
            (x > 0).any(0),
            (x > 0).all(),
            x**2,
            paddle.numel(x),
            x.astype("bool"),
        ],
        [{"x": ints(-3, 4, 2, 3, dtype="int32"), "y": ints(-3, 4, 3, dtype="int32")}],
        EXACT,
    ),
    Case(
        "more_activations",
        "The less common activations, and dropout in both modes.",
        lambda x: [
            F.celu(x, 0.7),
            F.selu(x),
            F.hardshrink(x),
            F.hardtanh(x),
            F.tanhshrink(x),
            F.log_sigmoid(x),
            F.softsign(x),
            F.relu6(x),
            paddle.stanh(x),
            F.maxout(x, 2),
            F.log_softmax(x, 1),
            F.glu(x, 1),
            F.prelu(x, parameter([1], "float32")),
            F.prelu(x, parameter([4], "float32")),
            F.prelu(x, parameter([2], "float32"), "NHWC"),
            F.dropout(x, 0.25, training=False, mode="downscale_in_infer"),
        ],
        on(normal(1, 4, 1, 2, std=4)),
        (1e-5, 2e-6),
    ),
    Case(
        "reductions_and_norms",
        "Reductions over no, one and several axes, with a dynamic dim.",
        lambda x: [
            *each("max min amax amin prod sum mean logsumexp var std", x, [0, 2]),
            x.max(),
            x.mean(-1, keepdim=True),
            x.argmin(1, True, "int32"),
            x.argmax(keepdim=True),
            paddle.norm(x),
            paddle.norm(x, 3, 1),
            F.normalize(x),
            paddle.cumprod(x, 1),
            *paddle.cummax(x, 1),
        ],
        on(normal(2, 3, 2), normal(1, 3, 2)),
    ),
    Case(
        "sorting_and_searching",
        "Sorts, a run-time k, unique values and insertion points.",
        lambda x, i, k: [
            x.sort(0),
            x.argsort(descending=True),
            *paddle.topk(x, k),
            *paddle.kthvalue(x, 2),
            *paddle.unique(i, True, True, True),
            paddle.unique(i),
            paddle.searchsorted(x.sort(), x),
            paddle.searchsorted(i.sort(), i, right=True),
            paddle.nonzero(x > 0),
        ],
        [{"x": normal(2, n), "i": ints(0, 4, n), "k": i32([n - 2])} for n in (4, 7)],
        EXACT,
    ),
    Case(
        "reshaping",
        "Squeezing, flattening, expanding, rolling and repeating under a dynamic dim.",
        lambda x: [
            x.squeeze([1, 2]),
            x.unsqueeze([0, -1, 2]),
            x.flatten(1),
            x.expand([2, -1, 2, 3]),
            paddle.expand_as(x[:, :, :1], x),
            x.flip([0, 2]),
            x.roll([1, -4], [0, 2]),
            x.roll(2),
            *x.unbind(2),
            *x.chunk(3, 2),
            x.repeat_interleave(2, 2),
            x.repeat_interleave(const([2, 0, 1], "int32"), 2),
            *paddle.meshgrid(x[0, 0], x[:, 0, 0]),
            paddle.crop(x, [1, 1, 2], [1, 0, 1]),
        ],
        on(normal(2, 1, 3), normal(3, 1, 3)),
        EXACT,
    ),
    Case(
        "padding_modes",
        "Padding in every mode, in both layouts, and by run-time amounts.",
        lambda x, p: [
            *(F.pad(x, [1, 2, 0, 1], mode, 0.5) for mode in ("constant", "reflect", "replicate", "circular")),
            F.pad(x, [1, 0, 0, 1], "reflect", data_format="NHWC"),
            F.pad(x, [0, 1, 0, 0, 1, 0, 0, 2], value=2.0),
            F.pad(x, p),
        ],
        [{"x": normal(1, 2, 2, n), "p": i32([n, 0, 1, 2])} for n in (3, 4)],
        EXACT,
    ),
    Case(
        "triangles_and_diagonals",
        "Triangles and diagonals away from the main one.",
        lambda x: [
            paddle.tril(x, 1),
            paddle.triu(x, -1),
            paddle.diag(x[0], 1),
            paddle.diag(x[0, 0], -1, 2.0),
            paddle.diagonal(x, 1, 0, 2),
            paddle.trace(x, 0, 1, 2),
            F.diag_embed(x[0], 1, 0, 2),
        ],
        on(normal(2, 3, 4)),
    ),
    Case(
        "strided_slice_bounds",
        "Backward slices whose bounds are negative or beyond the axis.",
        lambda x: [
            paddle.strided_slice(x, [1], [a], [b], [s])
            for a, b, s in ((4, -1, -1), (-2, -5, -2), (9, 0, -3), (-9, 9, 2), (3, -9, -1))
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
        "matrix_products",
        "Products with transposes, vectors, batches and einsum.",
        lambda x, y: [
            paddle.matmul(x, y, False, True),
            paddle.matmul(x, x, True),
            paddle.bmm(x, x.transpose([0, 2, 1])),
            paddle.mv(y, y[0]),
            paddle.dot(y, y),
            paddle.addmm(y[:, :1], y, y.T, 0.5, 2.0),
            paddle.einsum("bij,kj->kbi", x, y),
            paddle.einsum("...j,...j", x, x),
            nn.Bilinear(3, 3, 2)(y, y),
        ],
        [{"x": normal(n, 2, 3), "y": normal(4, 3)} for n in (1, 2)],
        LAYERS,
    ),
    Case(
        "conv_other_ranks",
        "Convolutions of one and three axes, a given output size, and patches.",
        lambda x: [
            nn.Conv1D(2, 2, 3, 2, 1)(x[:, :, 0]),
            nn.Conv3D(1, 2, 2, padding=1)(x[None]),
            nn.Conv3DTranspose(1, 1, 2, 2)(x[None]),
            nn.Conv2DTranspose(2, 2, 3, 2, groups=2)(x, [8, 9]),
            nn.Conv2DTranspose(2, 1, 3, 2, "SAME")(x),
            nn.Conv2DTranspose(4, 1, 2, 2, data_format="NHWC")(x),
            nn.Conv2D(2, 1, 3, 1, "SAME", 2)(x),
            F.unfold(x, [2, 3], 2, [1, 0, 0, 1]),
        ],
        on(normal(1, 2, 3, 4)),
        LAYERS,
    ),
    Case(
        "pool_dynamic_sizes",
        "Adaptive, SAME and indexed pooling on dynamic sizes, and in other layouts.",
        lambda x: [
            F.adaptive_avg_pool2d(x, (3, 2)),
            *F.adaptive_max_pool2d(x, (2, 3), True),
            *F.max_pool2d(x, 3, 2, 1, return_mask=True),
            F.avg_pool2d(x, 3, 2, "SAME"),
            F.max_pool2d(x, 2, data_format="NHWC"),
            F.avg_pool3d(x[None], 2),
            F.max_pool1d(x[0], 2),
            F.max_pool2d(x, 2, 2, 1, ceil_mode=True),
        ],
        on(normal(1, 2, 5, 4), normal(1, 2, 4, 7)),
    ),
    Case(
        "pool_window_beyond_input",
        "A window larger than its axis is cut down, and unpooling puts maxima back.",
        lambda x: [
            F.avg_pool2d(x, (3, 2)),
            F.max_pool2d(x, (3, 2)),
            F.max_unpool2d(*F.max_pool2d(x, 2, return_mask=True), 2),
        ],
        on(normal(1, 2, 2, 4)),
    ),
    Case(
        "interpolate_other_forms",
        "Resizing one and three axes, in NHWC, to one pixel, and by run-time scales.",
        lambda x, s: [
            F.interpolate(x[0], [7], mode="linear", data_format="NCW"),
            F.interpolate(x[None], [3, 2, 5], mode="trilinear", data_format="NCDHW"),
            F.interpolate(x, [3, 5], mode="bilinear", data_format="NHWC"),
            F.interpolate(x, [1, 1], mode="bilinear"),
            F.interpolate(x, scale_factor=0.7),
            F.interpolate(x, scale_factor=s, mode="bilinear"),
            F.interpolate(x, [paddle.shape(x)[3], 2]),
        ],
        [{"x": normal(1, 2, 3, n), "s": f32(s)} for n, s in ((4, [1.5, 2]), (5, [2, 0.7]))],
        LAYERS,
    ),
    Case(
        "grid_sample_modes",
        "Sampling in every mode, at points in and beyond the image.",
        sampled,
        [{"x": normal(1, 2, 3, 4), "grid": normal(1, 2, 4, 2, std=1.2)}],
        LAYERS,
    ),
    Case(
        "image_shuffles",
        "Pixel and channel shuffles in both layouts, temporal shift and affine grids.",
        lambda x: [
            *(
                f(x, 2, layout)
                for f in (F.pixel_shuffle, F.pixel_unshuffle, F.channel_shuffle)
                for layout in ("NCHW", "NHWC")
            ),
            F.temporal_shift(x, 2),
            *(F.affine_grid(x[:, 0, :, :3], [2, 1, 2, 3], corners) for corners in (True, False)),
        ],
        on(normal(2, 4, 2, 4)),
    ),
    Case(
        "other_norms",
        "Instance, local response and channels-last batch normalisation.",
        lambda: nn.Sequential(
            nn.InstanceNorm2D(3), nn.LocalResponseNorm(3, 0.5), nn.BatchNorm2D(4, data_format="NHWC")
        ),
        [{"input": normal(n, 3, 2, 4)} for n in (1, 2)],
        LAYERS,
        jit=True,
    ),
    Case(
        "lstm_stacked_bidirectional",
        "Two bidirectional LSTM layers over sequences of different lengths.",
        lambda: Layers(nn.LSTM, num_layers=2, direction="bidirect"),
        with_lengths(),
        LAYERS,
        jit=True,
    ),
    Case(
        "gru_bidirectional",
        "A bidirectional GRU over sequences of different lengths.",
        lambda: Layers(nn.GRU, direction="bidirect"),
        with_lengths(),
        LAYERS,
        jit=True,
    ),
    Case(
        "simple_rnn",
        "Two Elman layers.",
        lambda: Layers(nn.SimpleRNN, num_layers=2),
        with_lengths(),
        LAYERS,
        jit=True,
    ),
    Case(
        "quantize_linear",
        "Quantising per tensor and per channel, with both roundings and 4 bits.",
        lambda x: [*quantized(x), *quantized(x, 1), *quantized(x, rounding=1), *quantized(x, bits=4)],
        on(normal(4, 3, std=2)),
    ),
    Case(
        "list_in_loop",
        "A loop appends tensors of equal and of growing sizes to lists.",
        lambda: Function(list_in_loop),
        [{"x": normal(n, 3), "i": i64([n])} for n in (1, 3)],
        jit=True,
    ),
    Case(
        "nested_control_flow",
        "A branch inside a loop whose value grows.",
        lambda: Function(nested_control_flow),
        [{"x": normal(2, 3), "i": i32([n])} for n in (1, 4)],
        jit=True,
    ),
    Case(
        "early_return",
        "The branches return different sizes.",
        lambda: Function(early_return),
        [{"x": normal(2, 3), "i": i64([n])} for n in (1, 2)],
        jit=True,
    ),
    Case(
        "first_op_versions",
        "The ops that Paddle 1 saved, which later got a second version.",
        first_versions,
        [{"x": normal(1, 4, 2, 3), "w": normal(3, 2)}],
        LAYERS,
        only="legacy",
    ),
]

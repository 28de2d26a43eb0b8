"""Paddle cases for common layers, the edge cases of single ops, control flow and file layouts."""

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import geometric, nn, static

from tests.generators.paddle_writer import (
    EXACT,
    INF,
    LAYERS,
    NAN,
    PIR,
    Case,
    around,
    bools,
    const,
    f32,
    i32,
    i64,
    ints,
    legacy_op,
    nonzero,
    normal,
    on,
    parameter,
    raw_op,
    scalar,
)


def mish(x, threshold):
    if PIR:
        return paddle._C_ops.mish(x, threshold)
    return legacy_op("mish", {"X": x}, threshold=threshold)


def at_axis(op_type, x, y, axis):
    return legacy_op(op_type, {"X": x, "Y": y}, axis=axis)


def group_norm(x, groups, layout="NCHW", epsilon=1e-5, scale=True, bias=True):
    channels = x.shape[1 if layout == "NCHW" else -1]
    inputs = {"X": x}
    for slot, wanted in (("Scale", scale), ("Bias", bias)):
        if wanted:
            inputs[slot] = parameter([channels], x.dtype)
    if PIR:
        weights = inputs.get("Scale"), inputs.get("Bias")
        return paddle._C_ops.group_norm(x, *weights, epsilon, groups, layout)
    outputs = dict.fromkeys(("Y", "Mean", "Variance"), x.dtype)
    return raw_op("group_norm", inputs, outputs, epsilon=epsilon, groups=groups, data_layout=layout)[0]


def segments(x, ids, kinds=("sum", "mean", "max", "min")):
    return [getattr(geometric, f"segment_{kind}")(x, ids) for kind in kinds]


def cut_params(folder):
    path = folder / "model.pdiparams"
    path.write_bytes(path.read_bytes()[:-10])


def drop_params(folder):
    (folder / "model.pdiparams").unlink()


class ResBlock(nn.Layer):
    """The residual block of a diffusion U-Net, with a time embedding."""

    def __init__(self, c_in, c_out, groups, t_dim):
        super().__init__()
        self.norm1, self.conv1 = nn.GroupNorm(groups, c_in), nn.Conv2D(c_in, c_out, 3, padding=1)
        self.norm2, self.conv2 = nn.GroupNorm(groups, c_out), nn.Conv2D(c_out, c_out, 3, padding=1)
        self.time, self.skip = nn.Linear(t_dim, c_out), nn.Conv2D(c_in, c_out, 1)

    def forward(self, x, t):
        h = self.conv1(F.silu(self.norm1(x))) + self.time(F.silu(t)).unsqueeze([2, 3])
        return self.conv2(F.silu(self.norm2(h))) + self.skip(x)


class InvertedResidual(nn.Layer):
    """A MobileNetV3 block: expand, depthwise, squeeze-and-excite, project."""

    def __init__(self, channels, wide, kernel):
        super().__init__()
        self.expand = nn.Sequential(
            nn.Conv2D(channels, wide, 1, bias_attr=False),
            nn.BatchNorm2D(wide),
            nn.Hardswish(),
            nn.Conv2D(wide, wide, kernel, padding=kernel // 2, groups=wide, bias_attr=False),
            nn.BatchNorm2D(wide),
            nn.ReLU6(),
        )
        self.gate = nn.Sequential(
            nn.AdaptiveAvgPool2D(1), nn.Conv2D(wide, 2, 1), nn.ReLU(), nn.Conv2D(2, wide, 1), nn.Hardsigmoid()
        )
        self.project = nn.Conv2D(wide, channels, 1)

    def forward(self, x):
        h = self.expand(x)
        return x + self.project(h * self.gate(h))


class Recurrent(nn.Layer):
    """Flattens the nested outputs of an LSTM."""

    def __init__(self, *args, **kwargs):
        super().__init__()
        self.lstm = nn.LSTM(*args, **kwargs)

    def forward(self, x):
        y, (h, c) = self.lstm(x)
        return y, h, c


def branches(x):
    layer = nn.Linear(3, 3)
    return static.nn.cond(x.sum() > 0, lambda: layer(x), lambda: x * x - 1)


CASES = [
    # tile
    Case(
        "tile_repeats_attribute",
        "Constant repeats as long as, shorter than and longer than the rank.",
        lambda x: [paddle.tile(x, r) for r in ([2, 3], [2], [2, 1, 2, 1])],
        on(normal(2, 3)),
        EXACT,
    ),
    Case(
        "tile_repeats_constant_tensor",
        "Repeats held in one constant tensor, int32 and int64.",
        lambda x: [paddle.tile(x, const([3, 2], "int32")), paddle.tile(x, const([2, 1, 1, 2], "int64"))],
        on(normal(2, 1, 3)),
        EXACT,
    ),
    Case(
        "tile_repeats_runtime_int32",
        "Repeats shorter than the rank arrive as an int32 input and set the output shape.",
        paddle.tile,
        [{"x": normal(2, 2, 3), "repeats": i32(r)} for r in ([2, 1], [1, 3])],
        EXACT,
    ),
    Case(
        "tile_repeats_runtime_int64",
        "Repeats longer than the rank arrive as an int64 input.",
        paddle.tile,
        [{"x": ints(-9, 9, 3), "repeats": i64(r)} for r in ([2, 1, 2], [1, 3, 1])],
        EXACT,
    ),
    Case(
        "tile_repeats_tensor_list",
        "Repeats are a list of a runtime tensor, a literal and a constant tensor.",
        lambda x, n: paddle.tile(x, [n, 2, scalar(3, "int32")]),
        [{"x": normal(b, 2), "n": i32([n])} for b, n in ((1, 2), (3, 1))],
        EXACT,
    ),
    # activations
    Case(
        "mish_threshold_and_extremes",
        "Mish around its threshold of 20 and out to +-100 stays finite.",
        F.mish,
        on(np.concatenate([around(20), f32([-100, -30, -16, -5, -1.2, 0, 0.5, 5, 23.1, 45, 89, 100])])),
        (1e-5, 2e-6),
    ),
    Case(
        "mish_low_threshold",
        "With threshold 1, inputs strictly above 1 give x*tanh(x), so the attribute matters.",
        lambda x: mish(x, 1.0),
        on(f32([-3, -1, 0, 0.5, 1, 1.01, 1.5, 3])),
    ),
    Case(
        "silu_extremes",
        "Silu on ordinary values and out to +-100.",
        F.silu,
        on(f32([-100, -88, -20, -1.3, 0, 0.7, 20, 89, 100]), normal(17, std=3)),
    ),
    Case(
        "softshrink_at_threshold",
        "Softshrink with thresholds 0.5, 0 and 1.25, at and next to +-threshold.",
        lambda x: [F.softshrink(x), F.softshrink(x, 0.0), F.softshrink(x, 1.25)],
        on(np.concatenate([around(0.5, 1.25), f32([0, 0.2, -0.2, 7, -7])])),
        EXACT,
    ),
    Case(
        "softshrink_nan",
        "Softshrink passes NaN through instead of turning it into 0.",
        F.softshrink,
        on(f32([NAN, -2, 0.25, 2])),
        EXACT,
    ),
    Case(
        "thresholded_relu_at_threshold",
        "Thresholded relu keeps only values strictly above the threshold.",
        lambda x: [F.thresholded_relu(x), F.thresholded_relu(x, -0.5)],
        on(around(1, 0.5, 3)),
        EXACT,
    ),
    Case(
        "thresholded_relu_nan",
        "Thresholded relu passes NaN through.",
        F.thresholded_relu,
        on(f32([NAN, -2, 2])),
        EXACT,
    ),
    Case(
        "thresholded_relu_value",
        "The value attribute replaces entries at or below the threshold.",
        lambda x: F.thresholded_relu(x, 0.5, -2.0),
        on(around(0.5, 2)),
        EXACT,
        only="pir",
    ),
    Case(
        "activation_attributes",
        "Common activations with their attributes away from the defaults.",
        lambda x: [
            F.gelu(x),
            F.gelu(x, True),
            F.leaky_relu(x, 0.2),
            F.elu(x, 0.7),
            F.hardswish(x),
            F.hardsigmoid(x, 0.2, 0.4),
            F.softplus(x, 2, 5),
            F.swish(x),
            paddle.clip(x, -1, 2),
        ],
        on(normal(3, 8, std=3)),
        (1e-5, 2e-6),
    ),
    # stack, unstack, where
    Case(
        "stack_axes",
        "Three tensors stacked on the first, a middle, the last and a negative axis.",
        lambda *xs: [paddle.stack(xs, axis) for axis in (0, 1, 2, -1, -3)],
        [{name: normal(2, 4) for name in "abc"}],
        EXACT,
    ),
    Case(
        "stack_single_and_repeated",
        "Stack of one int32 tensor, and of one tensor used twice, with a dynamic dim.",
        lambda x: [paddle.stack([x], 1), paddle.stack([x, x], -1)],
        on(ints(-9, 9, 2, 3, dtype="int32"), ints(-9, 9, 4, 3, dtype="int32")),
        EXACT,
    ),
    Case(
        "unstack_negative_axes",
        "Unstack on axes 0, -1 and -2, one of which has length 1.",
        lambda x: [*paddle.unstack(x), *paddle.unstack(x, -1), *paddle.unstack(x, -2)],
        on(normal(2, 1, 3)),
        EXACT,
    ),
    Case(
        "unstack_then_stack_dynamic",
        "Unstacked pieces are dropped, reordered and stacked under a dynamic batch.",
        lambda x: paddle.stack(paddle.unstack(x, 1)[::-2], -1),
        on(normal(1, 3, 2), normal(4, 3, 2)),
        EXACT,
    ),
    Case(
        "where_selects_past_nan",
        "Where selects, so NaN and inf in the side not taken do not leak.",
        paddle.where,
        [
            {
                "c": np.array([True, False, True, False]),
                "x": f32([1, NAN, 3, INF]),
                "y": f32([NAN, 2, -INF, 4]),
            }
        ],
        EXACT,
    ),
    Case(
        "where_broadcast",
        "Condition, x and y have three different shapes.",
        paddle.where,
        [{"c": bools(3, 1), "x": normal(2, 1, 4), "y": normal(4)}],
        EXACT,
    ),
    Case(
        "where_int64_dynamic",
        "Where on a computed condition with int64 values past 2**53 and a dynamic dim.",
        lambda x, y: paddle.where(x > y, x, y),
        [{"x": ints(-(2**60), 2**60, n, 3), "y": ints(-(2**60), 2**60, 1, 3)} for n in (2, 5)],
        EXACT,
    ),
    # group_norm
    Case(
        "group_norm_nchw_groups",
        "Group norm with 1, 2 and one-per-channel groups.",
        lambda x: [group_norm(x, g) for g in (1, 2, 6)],
        on(normal(2, 6, 3, 4)),
        LAYERS,
    ),
    Case(
        "group_norm_nhwc",
        "Channels-last group norm.",
        lambda x: group_norm(x, 3, "NHWC"),
        on(normal(2, 3, 4, 6)),
        LAYERS,
    ),
    Case(
        "group_norm_ranks",
        "Channels-first group norm on ranks 2, 3 and 5.",
        lambda *xs: [group_norm(x, 2) for x in xs],
        [{"a": normal(3, 12), "b": normal(2, 4, 5), "c": normal(1, 4, 2, 3, 2)}],
        LAYERS,
    ),
    Case(
        "group_norm_nhwc_ranks",
        "Channels-last group norm on ranks 3 and 5.",
        lambda *xs: [group_norm(x, 2, "NHWC") for x in xs],
        [{"a": normal(2, 5, 4), "b": normal(1, 2, 3, 2, 4)}],
        LAYERS,
    ),
    Case(
        "group_norm_optional_weights",
        "Group norm without scale, without bias and without both.",
        lambda x: [group_norm(x, 2, scale=s, bias=b) for s, b in ((0, 1), (1, 0), (0, 0))],
        on(normal(2, 4, 3, 3)),
        LAYERS,
    ),
    Case(
        "group_norm_epsilon",
        "Epsilon is added under the root, and dominates on near-constant input.",
        lambda x: [group_norm(x, 2, epsilon=e) for e in (1e-8, 1e-5, 0.5)],
        on(normal(1, 4, 3, 3, std=0.003), np.zeros((1, 4, 3, 3), "float32")),
        LAYERS,
    ),
    Case(
        "group_norm_large_mean",
        "Mean 100 and deviation 0.1 need a stable variance, which Paddle's float32 kernel lacks.",
        lambda x: group_norm(x, 2),
        on(normal(2, 4, 4, 4, mean=100, std=0.1)),
        (1e-3, 2e-3),
        float64_twin=True,
    ),
    Case(
        "group_norm_dynamic",
        "Group norm with dynamic batch, height and width.",
        lambda x: nn.GroupNorm(2, 4)(x),
        on(normal(1, 4, 3, 5), normal(3, 4, 2, 2)),
        LAYERS,
    ),
    # floor_divide
    Case(
        "floor_divide_signs_int32",
        "Every sign combination rounds toward minus infinity.",
        paddle.floor_divide,
        [
            {
                "x": i32([7, -7, 7, -7, -4, -6, 0, -1, -(2**31), 2**31 - 1]),
                "y": i32([2, 2, -2, -2, 3, 3, -5, 9, 3, -2]),
            }
        ],
        EXACT,
    ),
    Case(
        "floor_divide_int64_broadcast",
        "Both operands broadcast, with int64 values that float64 cannot hold.",
        paddle.floor_divide,
        [{"x": ints(-(2**62), 2**62, 2, 1, 4), "y": nonzero(7, 3, 1)}],
        EXACT,
    ),
    Case(
        "floor_divide_float",
        "Float floor division follows fmod, so 1 // 0.1 is 9, and a zero divisor gives inf or NaN.",
        paddle.floor_divide,
        [{"x": f32([7.5, -7.5, 7.5, -7.5, 1, 6, 3, -3, 0]), "y": f32([2, 2, -2, -2, 0.1, 0.2, 0, 0, 0])}],
        EXACT,
    ),
    Case(
        "floor_divide_legacy_axis",
        "The legacy axis attribute lines y up with a leading or middle dim of x.",
        lambda x, y, z: [at_axis("elementwise_floordiv", x, y, 1), at_axis("elementwise_floordiv", x, z, 0)],
        [{"x": ints(-30, 30, 2, 3, 4, 4), "y": nonzero(5, 3, 4), "z": nonzero(5, 2)}],
        EXACT,
        only="legacy",
    ),
    Case(
        "floor_divide_with_remainder",
        "Operators // and % by a literal agree with Python on negative values.",
        lambda x: [x // 3, x % 3, x // -4, x % -4],
        on(i64(range(-6, 7))),
        EXACT,
    ),
    Case(
        "floor_divide_by_zero",
        "An integer zero divisor is an error rather than a crash.",
        paddle.floor_divide,
        [{"x": i32([4, 5]), "y": i32([2, 0])}],
        EXACT,
        refuse=["zero"],
    ),
    # indexing, creation and segments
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
        "eye_shapes",
        "Square, wide and tall identity matrices in three dtypes.",
        lambda x: [x + paddle.eye(3), paddle.eye(2, 4, "int32"), paddle.eye(4, 2, "int64")],
        on(normal(3, 3)),
        EXACT,
    ),
    Case(
        "eye_runtime_size",
        "The row count of eye comes from a dynamic dim.",
        lambda x: x + paddle.eye(paddle.shape(x)[:1], 3),
        on(normal(2, 3), normal(5, 3)),
        EXACT,
    ),
    Case(
        "linspace_constant",
        "Linspace rising, falling, of one point, and truncated to int32.",
        lambda x: [
            x + paddle.linspace(0, 1, 7),
            paddle.linspace(3, -2, 4),
            paddle.linspace(2, 9, 1),
            paddle.linspace(-7, 3, 5, "int32"),
        ],
        on(normal(7)),
    ),
    Case(
        "linspace_runtime",
        "Start, stop and count of linspace are all inputs.",
        paddle.linspace,
        [{"start": f32([a]), "stop": f32([b]), "num": i32([n])} for a, b, n in ((-1, 2.5, 6), (4, 1, 3))],
    ),
    Case(
        "take_along_axis",
        "Take along axes 1 and -1, with full and with broadcast indices.",
        lambda x, i, j: [paddle.take_along_axis(x, i, 1), paddle.take_along_axis(x, j, -1)],
        [{"x": normal(2, 3, 4), "i": ints(0, 3, 2, 5, 4), "j": ints(0, 4, 1, 3, 2, dtype="int32")}],
        EXACT,
    ),
    Case(
        "dist_orders",
        "Dist of broadcast operands for p = 0, 0.5, 1, 2, 3, inf and -inf gives 0-D results.",
        lambda x, y: [paddle.dist(x, y, p) for p in (0, 0.5, 1, 2, 3, INF, -INF)],
        [{"x": normal(2, 3), "y": normal(3)}, {"x": f32([[1, 2, 3], [4, 2, -6]]), "y": f32([1, 2, 0])}],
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
    # layers
    Case(
        "conv_bn_activation",
        "Two conv, batch norm and activation stages and a classifier head, with a dynamic batch.",
        lambda: nn.Sequential(
            nn.Conv2D(3, 4, 3, stride=2, padding=1),
            nn.BatchNorm2D(4),
            nn.ReLU(),
            nn.Conv2D(4, 6, 3, padding=2, dilation=2, groups=2, bias_attr=False),
            nn.BatchNorm2D(6),
            nn.Mish(),
            nn.AdaptiveAvgPool2D(1),
            nn.Flatten(),
            nn.Dropout(0.3),
            nn.Linear(6, 3),
            nn.Softmax(),
        ),
        [{"input": normal(n, 3, 8, 8)} for n in (1, 2)],
        LAYERS,
        jit=True,
    ),
    Case(
        "conv_padding_forms",
        "Conv with SAME, VALID and four-sided padding, and in NHWC.",
        lambda x: [
            nn.Conv2D(2, 2, 3, 2, "SAME")(x),
            nn.Conv2D(2, 2, (2, 3), 1, "VALID")(x),
            nn.Conv2D(2, 2, 3, 1, [0, 1, 2, 0])(x),
            nn.Conv2D(5, 2, 2, data_format="NHWC")(x),
        ],
        on(normal(1, 2, 6, 5)),
        LAYERS,
    ),
    Case(
        "depthwise_inverted_residual",
        "A MobileNetV3 block with depthwise conv and squeeze-and-excite.",
        lambda: InvertedResidual(3, 6, 3),
        on(normal(1, 3, 6, 6)),
        LAYERS,
        jit=True,
    ),
    Case(
        "conv_transpose",
        "Transposed conv with stride, output padding, groups and dilation.",
        lambda x: [
            nn.Conv2DTranspose(4, 2, 3, 2, 1, output_padding=1)(x),
            nn.Conv2DTranspose(4, 6, 2, groups=2, dilation=2)(x),
        ],
        on(normal(1, 4, 3, 4)),
        LAYERS,
    ),
    Case(
        "pool_ceil_and_exclusive",
        "Max and average pooling with ceil_mode, and padding counted or not.",
        lambda x: [
            F.max_pool2d(x, 3, 2, 1),
            F.max_pool2d(x, 3, 2, ceil_mode=True),
            F.avg_pool2d(x, 3, 2, 1),
            F.avg_pool2d(x, 3, 2, 1, exclusive=False),
            F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
            F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, exclusive=False),
        ],
        on(normal(1, 2, 6, 8, mean=-1)),
    ),
    Case(
        "pool_adaptive",
        "Adaptive pooling where the windows are even, uneven and global.",
        lambda x: [
            F.adaptive_avg_pool2d(x, (3, 1)),
            F.adaptive_avg_pool2d(x, (4, 3)),
            F.adaptive_avg_pool2d(x, 1),
            F.adaptive_max_pool2d(x, (4, 2)),
        ],
        on(normal(1, 2, 6, 7)),
    ),
    Case(
        "interpolate_nearest",
        "Nearest resize by size and by scale factor, up and down.",
        lambda x: [
            F.interpolate(x, size=[7, 3]),
            F.interpolate(x, scale_factor=2),
            F.interpolate(x, scale_factor=[1.5, 0.5]),
        ],
        on(normal(1, 2, 4, 5)),
        EXACT,
    ),
    Case(
        "interpolate_bilinear",
        "Bilinear resize with align_corners, both align_mode values and a fractional scale.",
        lambda x: [
            F.interpolate(x, [7, 3], mode="bilinear", align_corners=True),
            F.interpolate(x, [7, 3], mode="bilinear", align_mode=0),
            F.interpolate(x, [7, 3], mode="bilinear", align_mode=1),
            F.interpolate(x, scale_factor=1.5, mode="bilinear"),
        ],
        on(normal(1, 2, 4, 5)),
        LAYERS,
    ),
    Case(
        "interpolate_bicubic",
        "Bicubic resize with and without align_corners.",
        lambda x: [F.interpolate(x, [6, 7], mode="bicubic", align_corners=a) for a in (False, True)],
        on(normal(1, 1, 4, 5)),
        LAYERS,
    ),
    Case(
        "interpolate_to_runtime_size",
        "A feature map is resized to the dynamic size of another and added to it.",
        lambda x, y: y + F.interpolate(x, paddle.shape(y)[2:], mode="bilinear"),
        [{"x": normal(1, 2, 2, 3), "y": normal(1, 2, h, w)} for h, w in ((4, 6), (5, 4))],
        LAYERS,
    ),
    Case(
        "layer_norm",
        "Layer norm over one and two dims, with and without weights.",
        lambda x: [nn.LayerNorm(6)(x), nn.LayerNorm([3, 6], 1e-3)(x), F.layer_norm(x, [6])],
        on(normal(2, 3, 6)),
        LAYERS,
    ),
    Case(
        "transformer_encoder_layer",
        "One transformer encoder layer with dynamic batch and length.",
        lambda: nn.TransformerEncoderLayer(8, 2, 16, activation="gelu"),
        [{"src": normal(*s, 8)} for s in ((1, 5), (2, 3))],
        LAYERS,
        jit=True,
    ),
    Case(
        "embedding_padding_index",
        "Embedding lookup gives zeros for padding_idx although the stored row is not zero.",
        lambda x: F.embedding(x, parameter([7, 4], "float32"), padding_idx=2),
        on(i64([[0, 2, 6], [2, 5, 5]]), i64([[1, 2]])),
        EXACT,
    ),
    Case(
        "lstm",
        "A one-layer LSTM with dynamic batch and length returns its sequence and both states.",
        lambda: Recurrent(3, 4),
        on(normal(2, 5, 3), normal(1, 2, 3)),
        LAYERS,
        jit=True,
    ),
    Case(
        "diffusion_resblock",
        "A diffusion residual block of group norm, silu and conv with a time embedding.",
        lambda: ResBlock(4, 6, 2, 5),
        [{"x": normal(n, 4, 5, 5), "t": normal(n, 5)} for n in (1, 2)],
        LAYERS,
        jit=True,
    ),
    # shapes and control flow
    Case(
        "shape_arithmetic",
        "Reshape, full and arange take sizes computed from dynamic dims.",
        lambda x: [
            x.reshape([paddle.shape(x)[0] * 2, paddle.shape(x)[1] // 2, -1]),
            x.reshape([0, -1]),
            paddle.full([paddle.shape(x)[1], 2], 1.5),
            paddle.arange(paddle.shape(x)[0], dtype="int32"),
        ],
        on(normal(1, 4, 3), normal(3, 6, 3)),
        EXACT,
    ),
    Case(
        "slice_split_concat",
        "Indexing with negative bounds and strides, uneven split, concat and transpose.",
        lambda x: [
            x[:, 1:-1],
            x[-1],
            x[:, ::-2],
            paddle.concat(paddle.split(x, [1, -1, 2], 1)[::-1], 1),
            x.transpose([2, 0, 1]),
        ],
        on(normal(2, 6, 3), normal(3, 6, 3)),
        EXACT,
    ),
    Case(
        "cond_both_branches",
        "Each branch of cond reads outer values, and one reads a parameter.",
        branches,
        on(normal(2, 3, mean=2), normal(2, 3, mean=-2)),
        LAYERS,
    ),
    Case(
        "while_loop_runtime_count",
        "A while loop runs a number of times given as input, including zero.",
        lambda x, n: static.nn.while_loop(
            lambda i, h: i < n, lambda i, h: [i + 1, paddle.tanh(h) + x], [scalar(0), x * 2]
        ),
        [{"x": normal(2, 3), "n": i64([n])} for n in (3, 0, 7)],
    ),
    Case(
        "zero_dim_tensors",
        "0-D tensors as input, as a broadcast operand, in stack and tile, and as output.",
        lambda s, x: [s * x, F.silu(s), x.mean() + s, paddle.stack([s, x.max()]), paddle.tile(s, [3])],
        [{"s": normal(), "x": normal(2, 3)}],
    ),
    Case(
        "topk_argmax_cumsum",
        "Top-k both ways, argmax with and without an axis, and cumsum.",
        lambda x: [
            *paddle.topk(x, 2),
            *paddle.topk(x, 1, 0, largest=False),
            x.argmax(1),
            x.argmax(),
            x.cumsum(-1),
            x.cumsum(),
        ],
        on(normal(3, 5)),
    ),
    # files
    Case(
        "no_parameters_file",
        "A model without parameters has no parameters file; its last output is an input unchanged.",
        lambda z, a: [z - a, a / z, z],
        [{"z": normal(2, 2, mean=4), "a": normal(2, 2)}],
    ),
    Case(
        "parameter_order",
        "Twelve equal-shaped layers load correctly only if names sort as text, 10 before 2.",
        lambda x: nn.Sequential(*[nn.Linear(2, 2) for _ in range(12)])(x),
        on(normal(3, 2, std=30)),
        LAYERS,
    ),
    Case(
        "one_file_per_parameter",
        "A folder holds __model__ and one file named after each parameter.",
        lambda x: nn.Linear(4, 2)(F.relu(nn.Linear(3, 4)(x))),
        on(normal(2, 3)),
        LAYERS,
        separate_params=True,
    ),
    Case(
        "parameters_truncated",
        "A parameters file that ends early is an error that names the file, although Paddle loads it.",
        lambda x: nn.Linear(3, 4)(x),
        on(normal(1, 3)),
        refuse=["pdiparams"],
        damage=cut_params,
    ),
    Case(
        "parameters_missing",
        "A model that needs parameters and has no file for them is an error that names the file.",
        lambda x: nn.Linear(3, 4)(x),
        on(normal(1, 3)),
        refuse=["pdiparams"],
        damage=drop_params,
    ),
]

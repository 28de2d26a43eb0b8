"""Ops that the predictor's optimiser and the quantisation tools write, and corners of plainer ones."""

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional as F

from tests.generators.paddle.case import (
    EXACT,
    LAYERS,
    PIR,
    Case,
    Random,
    bools,
    const,
    f32,
    i32,
    legacy_op,
    normal,
    on,
    raw_op,
)


class Mixed(nn.Layer):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2D(3, 4, 3, padding=1), nn.BatchNorm2D(4), nn.ReLU())
        self.second = nn.Conv2D(4, 4, 1)
        self.up = nn.Sequential(
            nn.Conv2D(4, 4, 3, padding=1, groups=4), nn.Swish(), nn.Conv2DTranspose(4, 4, 2, 2)
        )
        self.dense = nn.Sequential(nn.Linear(4, 8), nn.ReLU())
        self.encoder = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu")

    def forward(self, x):
        y = self.first(x)
        y = self.up(F.hardswish(self.second(y) + y))
        return F.softplus(self.encoder(self.dense(F.max_pool2d(y, 2).flatten(2).transpose([0, 2, 1])))).tanh()


def fused_layers(x, w):
    bias, rows = w[0], x.flatten(0, 2)
    repeated = {"X": rows, "W": [w, w], "Bias": [bias, bias]}
    squares = dict.fromkeys(("SquaredX", "SquaredY", "SquaredXY", "Out"), "float32")
    return [
        raw_op("fusion_repeated_fc_relu", repeated, {"ReluOut": "float32", "Out": "float32"})[1],
        raw_op("fusion_squared_mat_sub", {"X": rows, "Y": w}, squares, scalar=0.5)[3],
        raw_op(
            "fc",
            {"Input": x, "W": w, "Bias": bias},
            {"Out": "float32"},
            in_num_col_dims=3,
            activation_type="relu",
        )[0],
    ]


def frozen_quantisation(x, w):
    def quantized(kind, inputs, **attributes):
        return raw_op(kind, inputs, {"Out": "float32", "OutScale": "float32"}, **attributes)

    def dequantized(kind, inputs, **attributes):
        return raw_op(kind, inputs, {"Out": "float32"}, **attributes)[0]

    known = const([2.5], "float32")
    steps, _ = quantized("fake_quantize_moving_average_abs_max", {"X": x, "InScale": known}, is_test=True)
    weights, scales = paddle.round(w * 50), const([1.0, 2.5, 4.0], "float32")
    layer = {"X": paddle.matmul(steps, weights), "Scales": [scales, known]}
    own, scale = quantized("fake_quantize_abs_max", {"X": x}, bit_length=4)
    return [
        dequantized(
            "fake_channel_wise_dequantize_max_abs", layer, quant_bits=[8, 8], quant_axis=1, x_num_col_dims=3
        ),
        dequantized("fake_channel_wise_dequantize_max_abs", {"X": weights, "Scales": [scales]}, quant_axis=1),
        dequantized("fake_dequantize_max_abs", {"X": own, "Scale": scale}, max_range=7.0),
    ]


def corners(x, flags, bases):
    means = flags.mean(1) if PIR else legacy_op("reduce_mean", {"X": flags}, dim=[1])
    powers = paddle.pow(bases, paddle.flip(bases, [0]))
    return [
        paddle.logit(x, 0.7),
        paddle.trace(x, 1, -1, -2),
        paddle.trace(x, 1, -1, 0),
        means,
        powers,
    ]


class Running(nn.Layer):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", paddle.zeros([3]))
        self.register_buffer("last", paddle.zeros([3]))

    def forward(self, x):
        result = self.total + self.last * 2 - x
        if x.sum() > 0:
            paddle.assign(self.total + x, self.total)
        paddle.assign(x, self.last)
        return result


def polygons(count, corners):
    """Star-shaped ones, which need not be convex, and turn either way."""

    def draw(rng):
        turns = (np.arange(corners) + rng.uniform(0, 0.8, (1, count, corners))) * rng.choice(
            [-1, 1], (1, count, 1)
        )
        points = rng.uniform(1, 3, turns.shape) * np.exp(2j * np.pi * turns / corners)
        points += rng.uniform(0, 5, (1, count, 1)) + 1j * rng.uniform(0, 5, (1, count, 1))
        return points.view("float64").astype("float32")

    return Random(draw)


def suppressed(boxes, scores):
    return paddle._C_ops.multiclass_nms3(boxes, scores, None, -9.0, -1, -1, 0.25, True, 1.0, -1)[0]


SMALL = [{"x": normal(1, 3, 2, 3), "w": normal(3, 3)}]
IMAGES = on(normal(2, 3, 4, 4), normal(1, 3, 4, 4))

CASES = [
    Case("optimised", "As the predictor saves it.", Mixed, IMAGES, LAYERS, jit=True, optimiser="plain"),
    Case(
        "optimised_for_onednn",
        "As the predictor saves it for oneDNN.",
        Mixed,
        IMAGES,
        LAYERS,
        jit=True,
        optimiser="onednn",
    ),
    Case(
        "fused_layers",
        "Dense layers that the optimiser has joined.",
        fused_layers,
        SMALL,
        LAYERS,
        only="legacy",
    ),
    Case(
        "frozen_quantisation",
        "Layers between separate quantising and dequantising ops.",
        frozen_quantisation,
        SMALL,
        LAYERS,
        only="legacy",
    ),
    Case(
        "corners_of_plain_ops",
        "A logit whose margins cross, traces with their axes swapped, a mean of bools, powers that overflow.",
        corners,
        [{"x": normal(2, 3, 4), "flags": bools(6, 2), "bases": i32([39, -7, 2, 10, 25, 3])}],
    ),
    Case(
        "buffers_are_state",
        "Buffers are written after the result is found, one of them in a branch.",
        Running,
        on(f32([1, 2, 3]), f32([-4, 1, 0]), f32([2, 0, 1]), f32([0, 0, 0])),
        jit=True,
    ),
    Case(
        "multiclass_nms_of_polygons",
        "Boxes of eight corners.",
        suppressed,
        [{"boxes": polygons(n, 8), "scores": normal(1, 2, n)} for n in (30, 9)],
        EXACT,
        only="pir",
    ),
]

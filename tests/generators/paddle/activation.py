"""Activation functions."""

import numpy as np
import paddle
import paddle.nn.functional as F

from tests.generators.paddle.case import (
    EXACT,
    NAN,
    PIR,
    Case,
    around,
    f32,
    legacy_op,
    normal,
    on,
    parameter,
)


def mish(x, threshold):
    if PIR:
        return paddle._C_ops.mish(x, threshold)
    return legacy_op("mish", {"X": x}, threshold=threshold)


CASES = [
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
        "hardshrink_at_threshold",
        "The threshold itself is kept by Paddle 3 and zeroed by Paddle 2.",
        F.hardshrink,
        on(around(0.5)),
        EXACT,
    ),
]

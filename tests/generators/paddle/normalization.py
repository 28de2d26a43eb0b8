"""The normalisation layers."""

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn

from tests.generators.paddle.case import (
    LAYERS,
    PIR,
    Case,
    normal,
    on,
    parameter,
    raw_op,
)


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


CASES = [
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
    Case(
        "layer_norm",
        "Layer norm over one and two dims, with and without weights.",
        lambda x: [nn.LayerNorm(6)(x), nn.LayerNorm([3, 6], 1e-3)(x), F.layer_norm(x, [6])],
        on(normal(2, 3, 6)),
        LAYERS,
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
        "batch_norm_own_statistics",
        "With use_global_stats=False, a batch norm takes the batch's statistics at inference too.",
        lambda: nn.BatchNorm2D(3, use_global_stats=False),
        [{"input": normal(n, 3, 2, 2, mean=2)} for n in (1, 2)],
        LAYERS,
        jit=True,
        only="pir",
    ),
    Case(
        "spectral_norm",
        "Weights are divided by an estimate of their largest singular value.",
        lambda x: nn.SpectralNorm([2, 3, 2], 1, 2)(x),
        on(normal(2, 3, 2)),
        LAYERS,
    ),
]

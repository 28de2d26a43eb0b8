"""Convolutions."""

import paddle.nn.functional as F
from paddle import nn
from paddle.vision import ops

from tests.generators.paddle.case import LAYERS, Case, normal, on, parameter, uniform

CASES = [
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
        "deformable_conv",
        "Deformable convolution with and without a mask.",
        lambda x, offsets, mask: [
            ops.deform_conv2d(x, offsets, parameter([2, 2, 2, 2], "float32"), None, 2, 1, mask=m)
            for m in (None, mask)
        ],
        [{"x": normal(1, 2, 4, 3), "offsets": normal(1, 8, 3, 2), "mask": uniform(0, 1, 1, 4, 3, 2)}],
        LAYERS,
    ),
    Case(
        "conv_window_beyond_input",
        "A window that overhangs its axis by less than a stride reads zeros there.",
        lambda x: [
            nn.Conv2D(2, 1, (4, 2), 2)(x),
            nn.Conv2D(2, 1, (3, 4), 3, dilation=(2, 1))(x),
            F.unfold(x, 4, 2),
        ],
        on(normal(1, 2, 3, 4)),
        LAYERS,
    ),
]

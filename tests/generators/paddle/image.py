"""Resampling and shuffling images."""

import paddle
import paddle.nn.functional as F

from tests.generators.paddle.case import (
    EXACT,
    LAYERS,
    Case,
    f32,
    ints,
    normal,
    on,
)


def sampled(x, grid):
    return [
        F.grid_sample(x, grid, mode, padding, corners)
        for mode in ("bilinear", "nearest")
        for padding in ("zeros", "border", "reflection")
        for corners in (True, False)
    ]


CASES = [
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
        "interpolate_inexact_scales",
        "Scales that float32 rounds, and one too close to 1 to change a small image's size.",
        lambda x: [
            *(F.interpolate(x, scale_factor=[1.0, scale]) for scale in (0.29, 0.7, 1.7)),
            F.interpolate(x, scale_factor=1.05, mode="bilinear"),
        ],
        on(normal(1, 1, 2, 10), normal(1, 1, 1, 100)),
        (1e-4, 1e-4),
    ),
    Case(
        "interpolate_to_one_sample",
        "Where a lone sample lies depends on the mode and on the release.",
        lambda x: [
            F.interpolate(x[0], [1], mode="linear", data_format="NCW"),
            F.interpolate(x, [1, 3], mode="bicubic"),
            F.interpolate(x[None], [1, 2, 1], mode="trilinear", data_format="NCDHW"),
        ],
        on(normal(1, 2, 4, 5)),
        LAYERS,
    ),
    Case(
        "interpolate_antialiased",
        "Antialiased shrinking, and bytes, which are truncated.",
        lambda x, pixels: [
            F.interpolate(x, [3, 4], mode="bilinear", antialias=True),
            F.interpolate(x, scale_factor=0.6, mode="bicubic", antialias=True),
            F.interpolate(pixels, scale_factor=2, mode="bilinear"),
        ],
        [{"x": normal(1, 1, 7, 9), "pixels": ints(0, 256, 1, 1, 2, 3, dtype="uint8")}],
        LAYERS,
        only="pir",
    ),
    Case(
        "grid_sample_ties",
        "Points halfway between pixels go to the even one in Paddle 3, and away from 0 in Paddle 2.",
        sampled,
        [
            {
                "x": normal(1, 1, 5, 4),
                "grid": f32([[[[a / 2, b / 4] for a in range(-4, 5)] for b in range(-7, 8)]]),
            }
        ],
        LAYERS,
    ),
]

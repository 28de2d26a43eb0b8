"""Resampling and pooling."""

import numpy as np
from onnx import TensorProto as T

from tests.generators.onnx.builder import f32, i64
from tests.generators.onnx.table import EXACT, SUMS, case


@case()
def resize_nearest_clamps_at_border(g):
    """Nearest Resize clamps source positions that floor or ceil pushes outside the image."""
    x = g.given("x", np.arange(1, 16, dtype=np.float32).reshape(1, 1, 3, 5))
    for rounding in ("floor", "ceil"):
        g.output(g.Resize(x, "", f32(1, 1, 2, 4), mode="nearest", nearest_mode=rounding))


@case()
def resize_linear_to_and_from_one(g):
    """Linear Resize to or from a length of 1 does not divide by zero."""
    x, row = g.given("x", g.rand(1, 1, 4, 3)), g.given("row", g.rand(1, 1, 1, 3))
    for source, mode, size in (
        (x, "align_corners", (1, 5)),
        (row, "align_corners", (3, 1)),
        (row, "half_pixel", (4, 6)),
    ):
        g.output(
            g.Resize(source, "", "", i64(1, 1, *size), mode="linear", coordinate_transformation_mode=mode)
        )


@case(tolerance=SUMS, opset=18)
def resize_with_dynamic_sizes(g):
    """Resize by uneven scales and to given sizes follows an image whose size changes between calls."""
    x, sizes = g.input("x", [1, 2, "h", "w"]), g.input("sizes", [4], T.INT64)
    for mode in ("nearest", "linear", "cubic"):
        g.output(g.Resize(x, "", f32(1, 1, 1.7, 0.6), mode=mode), g.Resize(x, "", "", sizes, mode=mode))
    g.output(g.Resize(x, "", "", sizes, mode="linear", antialias=1), g.Resize(x, "", f32(1, 1, 3, 2)))
    g.runs = [
        {"x": g.rand(1, 2, h, w), "sizes": i64(1, 2, *to)} for h, w, to in ((7, 9, (3, 13)), (4, 11, (9, 3)))
    ]


@case(tolerance=EXACT, opset=10, is_in_reference=False)
def resize_nearest_before_opset_11(g):
    """In opset 10 a position is rounded up on an axis that shrinks, and down on one that grows."""
    x = g.given("x", g.rand(1, 1, 7, 9))
    g.output(g.Resize(x, f32(1, 1, 0.6, 1.7)), g.Resize(x, f32(1, 1, 2, 0.4)))
    g.output(g.Resize(x, g.given("scales", f32(1, 1, 1.3, 0.7))))


@case(opset=19)
def average_pool_ceil_mode_divisor(g):
    """With ceil_mode and padding not counted, a window that overhangs the edge averages only its real
    elements.
    """
    x = g.given("x", g.rand(1, 2, 6, 5) + 3)
    g.output(
        g.AveragePool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, ceil_mode=1),
        g.AveragePool(x, kernel_shape=[3, 2], strides=[2, 2], ceil_mode=1),
    )


@case(is_in_reference=False)
def max_roi_pool_at_the_border(g):
    """MaxRoiPool rounds its boxes to pixels, and gives zero for the bins that lie outside the image."""
    boxes = g.given("boxes", f32([0, 1, 1, 9, 12], [1, 5, 3, 30, 5], [1, 4, 4, 2, 2], [0, -9, -7, 3, 4]))
    g.output(g.MaxRoiPool(g.given("x", g.rand(2, 2, 7, 6)), boxes, pooled_shape=[2, 3], spatial_scale=0.5))

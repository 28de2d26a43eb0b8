"""Resampling, colours and the ops of object detectors."""

from tests.generators.tensorflow.writer import EXACT, LAYERS, f32, raw, tf


def resizing(w):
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


def filters_and_warps(w):
    images = [{"x": w.floats(n, 5 + n, 7, 2)} for n in (1, 2)]
    w.graph(
        "resize_with_filters",
        "Area and antialiased resizing, which shrinks one axis and stretches the other.",
        lambda x: [
            *(
                tf.image.resize(x, [4, 9], method, antialias=True)
                for method in ("area", "bilinear", "bicubic", "lanczos3", "gaussian", "mitchellcubic")
            ),
            tf.image.resize(x, [1, 3], "lanczos5"),
            raw.ResizeArea(images=x, size=[4, 1], align_corners=True),
            raw.ScaleAndTranslate(
                images=x, size=[5, 9], scale=[0.7, 1.6], translation=[1.3, -2.0], kernel_type="box"
            ),
        ],
        images,
        LAYERS,
    )
    warp = {"transforms": [[1.7, 0.6, -6.1, -0.8, 1.9, 2.3, 0.01, -0.02]], "output_shape": [8, 9]}
    w.graph(
        "projective_transforms",
        "Each interpolation with each way to fill what lies outside the image.",
        lambda x: [
            raw.ImageProjectiveTransformV3(
                images=x, fill_value=3.0, interpolation=how, fill_mode=fill, **warp
            )
            for how in ("NEAREST", "BILINEAR")
            for fill in ("CONSTANT", "NEAREST", "REFLECT", "WRAP")
        ],
        images,
        (1e-4, 1e-4),
    )


def colours(w):
    pixels = w.floats(2, 3, 4, 3) / 4 + 0.5
    pixels[0, 0] = [[0, 0, 0], [0.5, 0.5, 0.5], [1, 1, 0], [1, 0, 1]]
    w.graph(
        "colour_spaces",
        "HSV and the adjustments, with black, grey and colours whose largest channels tie.",
        lambda x: [
            tf.image.rgb_to_hsv(x),
            tf.image.hsv_to_rgb(x),
            tf.image.adjust_hue(x, -0.3),
            tf.image.adjust_saturation(x, 1.7),
            tf.image.adjust_contrast(x, 0.4),
        ],
        [{"x": pixels}],
        LAYERS,
    )


def suppression(w):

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


GROUPS = [resizing, filters_and_warps, colours, suppression]

"""The ops of object detectors."""

import numpy as np
import paddle
from paddle.vision import ops

from tests.generators.paddle.case import (
    EXACT,
    LAYERS,
    PIR,
    Case,
    Random,
    f32,
    i32,
    ints,
    normal,
    raw_op,
    uniform,
)


def boxes(*shape, side=20):
    def draw(rng):
        corner = rng.uniform(0, side / 2, (*shape, 2))
        return f32(np.concatenate([corner, corner + rng.uniform(side / 4, side, corner.shape)], -1))

    return Random(draw)


def multiclass_nms(boxes, scores, counts=None, **changes):
    options = {
        "score_threshold": 0.3,
        "nms_top_k": 6,
        "keep_top_k": 5,
        "nms_threshold": 0.4,
        "normalized": True,
        "nms_eta": 1.0,
        "background_label": -1,
    } | changes
    if PIR:
        return list(paddle._C_ops.multiclass_nms3(boxes, scores, counts, *options.values()))
    inputs = {"BBoxes": boxes, "Scores": scores} | ({} if counts is None else {"RoisNum": counts})
    return raw_op(
        "multiclass_nms3", inputs, {"Out": "float32", "Index": "int32", "NmsRoisNum": "int32"}, **options
    )


def pyramid(boxes, counts):
    parts, places, totals = ops.distribute_fpn_proposals(boxes, 2, 4, 3, 12, rois_num=counts)
    return [*parts, places, *totals]


def priors(x, image):
    first = ops.prior_box(x, image, [2.0, 4.0], [3.0, 6.0], [2.0], flip=True, clip=True)
    second = ops.prior_box(
        x, image, [2.0], [3.0], [1.0, 3.0], steps=[3.0, 2.0], min_max_aspect_ratios_order=True
    )
    return [*first, *second]


def coded(anchors, targets):
    deltas = ops.box_coder(anchors, [0.1, 0.1, 0.2, 0.2], targets, box_normalized=False)
    return [
        deltas,
        ops.box_coder(anchors, anchors / 50, deltas / 9, "decode_center_size"),
        ops.box_coder(targets, [0.1, 0.1, 0.2, 0.2], deltas, "decode_center_size", False, 1),
    ]


def detections():
    return [
        {"boxes": boxes(n, 8), "scores": uniform(0, top, n, 3, 8)} for n, top in ((2, 1), (1, 1), (1, 0.2))
    ]


CASES = [
    Case(
        "roi_align",
        "Boxes in two images, aligned or not, with fixed and adaptive sampling.",
        lambda x, boxes, counts: [
            ops.roi_align(x, boxes, counts, (2, 3), 0.3, samples, aligned)
            for samples in (-1, 2)
            for aligned in (True, False)
        ],
        [
            {"x": normal(2, 2, 5, 6), "boxes": boxes(sum(counts)), "counts": i32(counts)}
            for counts in ([1, 2], [0, 1])
        ],
        LAYERS,
    ),
    Case(
        "yolo_box",
        "A YOLO head with and without clipping, stretch and predicted overlaps.",
        lambda x, sizes: [
            *ops.yolo_box(x[:, 2:], sizes, [10, 13, 16, 30], 2, 0.4, 8),
            *ops.yolo_box(x, sizes, [10, 13, 16, 30], 2, 0.4, 8, False, None, 1.1, True, 0.3),
        ],
        [{"x": normal(n, 16, h, 3), "sizes": ints(20, 60, n, 2, dtype="int32")} for n, h in ((1, 3), (2, 2))],
        LAYERS,
    ),
    Case(
        "multiclass_nms",
        "Suppression with limits, a background, pixel boxes, a falling threshold, and no box left.",
        lambda boxes, scores: [
            *multiclass_nms(boxes, scores),
            *multiclass_nms(
                boxes,
                scores,
                nms_top_k=-1,
                keep_top_k=-1,
                nms_threshold=0.8,
                normalized=False,
                nms_eta=0.7,
                background_label=0,
            ),
        ],
        detections(),
        EXACT,
    ),
    Case(
        "multiclass_nms_per_class_boxes",
        "Suppression where each class has its own boxes, as in Faster R-CNN.",
        multiclass_nms,
        [
            {"boxes": boxes(sum(counts), 3), "scores": uniform(0, 1, sum(counts), 3), "counts": i32(counts)}
            for counts in ([4, 0, 5], [3])
        ],
        EXACT,
    ),
    Case(
        "matrix_nms",
        "Matrix suppression with linear and Gaussian decay.",
        lambda boxes, scores: [
            *ops.matrix_nms(boxes, scores, 0.3, 0.25, 6, 7, return_index=True),
            *ops.matrix_nms(boxes, scores, 0.3, 0.2, -1, -1, True, 1.5, -1, False, True),
        ],
        detections(),
    ),
    Case(
        "nms",
        "Plain suppression, with and without scores.",
        lambda boxes, scores: [ops.nms(boxes, 0.3), ops.nms(boxes, 0.4, scores)],
        [{"boxes": boxes(n), "scores": uniform(0, 1, n)} for n in (3, 9)],
        EXACT,
    ),
    Case(
        "generate_proposals",
        "Region proposals, with and without pixel offsets, and with every box too small.",
        lambda *xs: [
            y
            for side, offset in ((4, False), (4, True), (99, False))
            for y in ops.generate_proposals(*xs, 10, 4, 0.5, side, 1.0, offset, True)
        ],
        [
            {
                "scores": uniform(0, 1, n, 2, 2, 3),
                "deltas": normal(n, 8, 2, 3),
                "sizes": uniform(15, 25, n, 2),
                "anchors": boxes(2, 3, 2),
                "variances": uniform(0.1, 0.5, 2, 3, 2, 4),
            }
            for n in (1, 2)
        ],
        LAYERS,
    ),
    Case(
        "distribute_fpn_proposals",
        "Boxes go to the pyramid levels that suit their sizes.",
        pyramid,
        [
            {"boxes": boxes(sum(counts), side=side), "counts": i32(counts)}
            for counts, side in (([3, 5], 30), ([2], 4))
        ],
        EXACT,
    ),
    Case(
        "prior_box",
        "SSD anchors in both orders, on dynamic sizes.",
        priors,
        [{"x": normal(1, 1, 2, n), "image": normal(1, 1, 6, 3 * n)} for n in (2, 3)],
    ),
    Case(
        "box_coder",
        "Encoding boxes against anchors, and decoding along either axis.",
        coded,
        [{"anchors": boxes(3), "targets": boxes(2)}],
        LAYERS,
    ),
    Case(
        "roi_pool",
        "The largest value in each bin of boxes in two images.",
        lambda x, boxes, counts: ops.roi_pool(x, boxes, counts, (2, 3), 0.3),
        [{"x": normal(2, 2, 5, 6), "boxes": boxes(3), "counts": i32([1, 2])}],
        EXACT,
    ),
    Case(
        "nms_inside_out",
        "A box whose corners are swapped overlaps nothing.",
        ops.nms,
        [{"boxes": f32([[0, 0, 4, 4], [4, 4, 0, 0], [0, 0, 4, 3], [4, 0, 0, 4]])}],
        EXACT,
    ),
]

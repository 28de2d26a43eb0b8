"""Pooling."""

import paddle.nn.functional as F

from tests.generators.paddle.case import (
    INF,
    Case,
    normal,
    on,
)

CASES = [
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
        "pool_lopsided_padding",
        "A mean that counts padding counts as much after an axis as before it.",
        lambda x: [
            F.avg_pool2d(x, 2, 1, "SAME", exclusive=False),
            F.avg_pool2d(x, 3, 2, [0, 1, 1, 0], exclusive=False),
            F.avg_pool2d(x, 3, 2, [2, 0, 0, 1], ceil_mode=True, exclusive=False),
        ],
        on(normal(1, 1, 5, 4), normal(1, 1, 4, 7)),
    ),
    Case(
        "pool_late_windows",
        "With ceil_mode a window may start beyond the input; one that overhangs by a stride gives nothing.",
        lambda x: [
            *F.max_pool2d(x, 2, 2, 1, True, True),
            *F.max_pool2d(x, 4, 2, return_mask=True),
            F.avg_pool2d(x, (5, 2), 2),
        ],
        on(normal(1, 2, 3, 5)),
        only="pir",
    ),
    Case(
        "pool_norms",
        "Pooling by p-norms.",
        lambda x: [F.lp_pool2d(x, 2, 2), F.lp_pool2d(x.abs(), 3, 3, 2, 1, True), F.lp_pool2d(x, INF, 2)],
        on(normal(1, 2, 4, 5)),
        only="pir",
    ),
]

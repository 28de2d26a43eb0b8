"""Tensors made from sizes and numbers."""

import paddle
from paddle import static

from tests.generators.paddle.case import (
    EXACT,
    Case,
    each,
    f32,
    i32,
    i64,
    normal,
    on,
    scalar,
)


def facts_about_draws(n):
    """What holds whatever the generator, since ours is not Paddle's."""
    shape = [40000]
    draws = [
        paddle.uniform(shape, min=2.0, max=3.0),
        paddle.randint(-1, 2, shape).astype("float32"),
        paddle.bernoulli(paddle.full(shape, 0.2)),
    ]
    bell = paddle.normal(3.0, 0.5, shape)
    _, walk = static.nn.while_loop(
        lambda k, _: k < n,
        lambda k, total: [k + 1, total + paddle.rand(shape)],
        [scalar(0), paddle.zeros(shape)],
    )
    return [*(fact for x in draws for fact in each("min max mean", x)), bell.mean(), bell.std(), walk.std()]


CASES = [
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
        "random_numbers",
        "Draws lie in range, have the right moments, and differ between the steps of a loop.",
        facts_about_draws,
        [{"n": i64([n])} for n in (2, 3)],
        (0, 0.05),
    ),
]

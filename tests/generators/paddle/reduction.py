"""Reductions, norms, running totals and sorting."""

import paddle
import paddle.nn.functional as F

from tests.generators.paddle.case import (
    EXACT,
    INF,
    NAN,
    Case,
    each,
    f32,
    i32,
    i64,
    ints,
    normal,
    on,
)

CASES = [
    Case(
        "reductions_and_norms",
        "Reductions over no, one and several axes, with a dynamic dim.",
        lambda x: [
            *each("max min amax amin prod sum mean logsumexp var std", x, [0, 2]),
            x.max(),
            x.mean(-1, keepdim=True),
            x.argmin(1, True, "int32"),
            x.argmax(keepdim=True),
            paddle.norm(x),
            paddle.norm(x, 3, 1),
            F.normalize(x),
            paddle.cumprod(x, 1),
            *paddle.cummax(x, 1),
        ],
        on(normal(2, 3, 2), normal(1, 3, 2)),
    ),
    Case(
        "dist_orders",
        "Dist of broadcast operands for p = 0, 0.5, 1, 2, 3, inf and -inf gives 0-D results.",
        lambda x, y: [paddle.dist(x, y, p) for p in (0, 0.5, 1, 2, 3, INF, -INF)],
        [{"x": normal(2, 3), "y": normal(3)}, {"x": f32([[1, 2, 3], [4, 2, -6]]), "y": f32([1, 2, 0])}],
    ),
    Case(
        "topk_argmax_cumsum",
        "Top-k both ways, argmax with and without an axis, and cumsum.",
        lambda x: [
            *paddle.topk(x, 2),
            *paddle.topk(x, 1, 0, largest=False),
            x.argmax(1),
            x.argmax(),
            x.cumsum(-1),
            x.cumsum(),
        ],
        on(normal(3, 5)),
    ),
    Case(
        "sorting_and_searching",
        "Sorts, a run-time k, unique values and insertion points.",
        lambda x, i, k: [
            x.sort(0),
            x.argsort(descending=True),
            *paddle.topk(x, k),
            *paddle.kthvalue(x, 2),
            *paddle.unique(i, True, True, True),
            paddle.unique(i),
            paddle.searchsorted(x.sort(), x),
            paddle.searchsorted(i.sort(), i, right=True),
            paddle.nonzero(x > 0),
        ],
        [{"x": normal(2, n), "i": ints(0, 4, n), "k": i32([n - 2])} for n in (4, 7)],
        EXACT,
    ),
    Case(
        "ordering_scalars",
        "A 0-D tensor counts as a vector of one element.",
        lambda x: [
            *paddle.kthvalue(x, 1),
            *paddle.cummax(x, 0),
            x.sort(),
            x.cumsum(0),
            x.argmax(0, True),
            x.argmin(None, True),
        ],
        on(normal()),
        EXACT,
    ),
    Case(
        "medians",
        "Medians of odd and even counts, with NaN spreading or left out.",
        lambda x: [x.median(0), x.median(1, True), *x.median(1, mode="min"), x.nanmedian(), x.nanmedian(1)],
        on(f32([[4, 1, 3, 2], [0, NAN, 7, 5], [9, -1, 6, 8]])),
        EXACT,
        only="pir",
    ),
    Case(
        "unique_consecutive",
        "Runs of equal elements and of equal rows.",
        lambda x: [*paddle.unique_consecutive(x, True, True), *paddle.unique_consecutive(x, True, True, 0)],
        on(i64([[1, 1], [1, 1], [2, 1], [1, 1]]), i64([[3, 0]])),
        EXACT,
    ),
]

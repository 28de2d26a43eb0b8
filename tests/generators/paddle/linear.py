"""Matrix products and inverses."""

import paddle
import paddle.nn.functional as F
from paddle import nn

from tests.generators.paddle.case import (
    LAYERS,
    Case,
    normal,
    on,
)

CASES = [
    Case(
        "matrix_products",
        "Products with transposes, vectors, batches and einsum.",
        lambda x, y: [
            paddle.matmul(x, y, False, True),
            paddle.matmul(x, x, True),
            paddle.bmm(x, x.transpose([0, 2, 1])),
            paddle.mv(y, y[0]),
            paddle.dot(y, y),
            paddle.addmm(y[:, :1], y, y.T, 0.5, 2.0),
            paddle.einsum("bij,kj->kbi", x, y),
            paddle.einsum("...j,...j", x, x),
            nn.Bilinear(3, 3, 2)(y, y),
        ],
        [{"x": normal(n, 2, 3), "y": normal(4, 3)} for n in (1, 2)],
        LAYERS,
    ),
    Case(
        "inverse_and_fold",
        "Matrix inverses that need pivoting, folded patches, and less common reductions.",
        lambda x: [
            paddle.inverse(x * (1 - paddle.eye(4))),
            F.fold(x, [3, 3], 2),
            F.fold(x, [3, 3], 2, 2, 1),
            *paddle.cummin(x, 0),
            paddle.allclose(x, x),
            paddle.is_empty(x),
            paddle.increment(x.max() + 0, 2.0),
            *F.max_pool3d(x[None, None], (1, 2, 2), return_mask=True),
        ],
        on(normal(2, 4, 4)),
        LAYERS,
    ),
    Case(
        "linear_algebra",
        "Determinants, powers, chains, and Kronecker and cross products.",
        lambda x, y: [
            paddle.linalg.det(x),
            *(paddle.linalg.matrix_power(x, n) for n in (0, 5, -2)),
            paddle.linalg.multi_dot([y, x[0], y[0]]),
            paddle.kron(y, x),
            paddle.cross(y, y * y),
            paddle.cross(x, x * x, -1),
        ],
        [{"x": normal(2, 3, 3), "y": normal(2, 3)}],
        LAYERS,
    ),
]

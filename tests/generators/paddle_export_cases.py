"""Paddle cases in the style of whole exports, and the ops that only a direct call reaches."""

import paddle
import paddle.nn.functional as F
from paddle import nn, static

from tests.generators.paddle_op_cases import Function
from tests.generators.paddle_writer import (
    EXACT,
    LAYERS,
    PIR,
    Case,
    const,
    i32,
    i64,
    legacy_op,
    normal,
    on,
    raw_op,
    scalar,
)


def rescaled_boxes(boxes, counts):
    """A detector's last step: each image's scale is repeated for its boxes."""
    scales = []
    for image in range(paddle.shape(counts)[0]):
        scales.append(paddle.expand(boxes[image : image + 1, :1], [counts[image], 4]))
    boxes = boxes / (paddle.concat(scales).abs() + 1)
    if paddle.shape(boxes)[0] > 2:
        boxes = paddle.gather(boxes, paddle.nonzero(boxes[:, 0] > 0))
    return boxes


def loop_with_break(x, i):
    last = None
    for step in range(i[0]):
        last = x * step.astype("float32")
        if last.abs().max() > 3:
            break
    return last


def edited_list(x, i):
    rows = paddle.tensor.create_array("float32")
    for k in range(3):
        paddle.tensor.array_write(x + k, scalar(k), rows)
    paddle.tensor.array_write(x * 9, i, rows)
    static.nn.control_flow.Assert(i >= 0)
    return [
        paddle.tensor.array_read(rows, scalar(1) - i),
        paddle.tensor.array_length(rows),
        paddle.concat(rows, 1),
        paddle.stack(rows[1:3]),
    ]


class GreedyDecoder(nn.Layer):
    """An attention head of a text recogniser: each step reads the last step's best class."""

    def __init__(self):
        super().__init__()
        self.cell, self.classes = nn.GRUCell(7, 2), nn.Linear(2, 4)

    def forward(self, x):
        batch = paddle.shape(x)[0]
        hidden, best = paddle.zeros([batch, 2]), paddle.zeros([batch], "int32")
        scores = paddle.zeros([batch, 5, 4])
        for step in range(paddle.shape(x)[1]):
            hidden, _ = self.cell(paddle.concat([x[:, step], F.one_hot(best, 4)], 1), hidden)
            logits = self.classes(hidden)
            best = logits.argmax(1, dtype="int32")
            scores[:, step, :] = logits
        return scores


class BeamSearch(nn.Layer):
    def __init__(self):
        super().__init__()
        self.embedding, self.cell, self.classes = nn.Embedding(5, 2), nn.GRUCell(2, 3), nn.Linear(3, 5)

    def forward(self, x):
        decoder = nn.BeamSearchDecoder(self.cell, 0, 1, 2, self.embedding, self.classes)
        return nn.dynamic_decode(decoder, x, max_step_num=3)[0]


def rare_pir_ops(x, w):
    ops, vector = paddle._C_ops, w[:, 0]
    return [
        ops.affine_channel(x, vector, vector, "NCHW"),
        ops.matmul_with_flatten(x, w, 3, 1),
        ops.linear_v2(x, w, w[0], False),
        ops.mean_all(x),
        ops.reverse(x, [1]),
        ops.rint(x * 3),
        ops.var(x, [1], False, True, 1),
        ops.std(x, [], True, False, 0),
        ops.swiglu(x, x + 1),
        ops.trunc_divide(x * 9, vector),
        ops.share_data(x),
        paddle.baddbmm(x[0], x[0], w[None].tile([3, 1, 1])),
        ops.full_batch_size_like(x, [1, 2], paddle.float32, 3.0, 1, 0, paddle.CPUPlace()),
    ]


def rare_legacy_ops(x, w):
    vector, ids = w[:, 0], const([[2], [0]], "int64")
    pair = {"Out": "float32", "OutScale": "float32"}
    return [
        legacy_op("affine_channel", {"X": x, "Scale": vector, "Bias": vector}),
        legacy_op("fill_zeros_like", {"X": x}),
        legacy_op("reverse", {"X": x}, axis=[1]),
        legacy_op("share_data", {"X": x}),
        raw_op("lrn", {"X": x}, {"Out": "float32", "MidOut": "float32"}, n=3, alpha=0.1)[0],
        *raw_op("top_k", {"X": x}, {"Out": "float32", "Indices": "int64"}, k=2),
        *raw_op("lookup_table", {"W": w, "Ids": ids}, {"Out": "float32"}),
        *raw_op(
            "fill_constant_batch_size_like",
            {"Input": x},
            {"Out": "float32"},
            shape=[1, 2],
            value=3.0,
            input_dim_idx=1,
        ),
        raw_op("fake_quantize_dequantize_abs_max", {"X": x}, pair)[0],
        raw_op("fake_channel_wise_quantize_dequantize_abs_max", {"X": x}, pair, quant_axis=1)[0],
        raw_op(
            "fake_quantize_dequantize_moving_average_abs_max",
            {"X": x, "InScale": const([1.5], "float32")},
            pair,
            is_test=True,
        )[0],
    ]


def small_tensors():
    return [{"x": normal(1, 3, 2, 3), "w": normal(3, 3)}]


CASES = [
    Case(
        "detector_post_processing",
        "A list of parts of different sizes is joined, and a branch filters boxes.",
        lambda: Function(rescaled_boxes),
        [
            {"x": normal(sum(counts), 4), "i": i32(counts)}
            for counts in ([1, 1], [2, 2, 2] if PIR else [3, 1, 2])
        ],
        jit=True,
    ),
    Case(
        "loop_with_break",
        "A loop sets a variable that was undefined before it, and may stop early.",
        lambda: Function(loop_with_break),
        [{"x": normal(3), "i": i64([n])} for n in (2, 30)],
        jit=True,
        only="legacy",
    ),
    Case(
        "list_edits",
        "An element of a list is replaced and read at run-time positions.",
        edited_list,
        [{"x": normal(2, 2), "i": i64([k])} for k in (0, 1)],
    ),
    Case(
        "switch_case",
        "A choice among three branches.",
        lambda x, i: static.nn.switch_case(i, {0: lambda: x + 1, 2: lambda: x * x}, lambda: -x),
        [{"x": normal(3), "i": i32([k])} for k in range(3)],
    ),
    Case(
        "greedy_decoder",
        "A recurrent cell in a loop writes each step's scores into a tensor.",
        GreedyDecoder,
        [{"x": normal(n, steps, 3)} for n, steps in ((1, 2), (2, 5))],
        LAYERS,
        jit=True,
    ),
    Case(
        "beam_search",
        "Paddle's own beam search decoder.",
        BeamSearch,
        on(normal(1, 3), normal(2, 3)),
        EXACT,
        jit=True,
        only="legacy",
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
        "rare_pir_ops",
        "Ops that the Python API seldom writes.",
        rare_pir_ops,
        small_tensors(),
        LAYERS,
        only="pir",
    ),
    Case(
        "rare_legacy_ops",
        "Ops that Paddle 1 and the quantisation tools wrote.",
        rare_legacy_ops,
        small_tensors(),
        LAYERS,
        only="legacy",
    ),
]

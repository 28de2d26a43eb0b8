"""Branches, loops and lists of tensors."""

import paddle
from paddle import nn, static

from tests.generators.paddle.case import (
    LAYERS,
    PIR,
    Case,
    Function,
    i32,
    i64,
    normal,
    on,
    scalar,
)


def branches(x):
    layer = nn.Linear(3, 3)
    return static.nn.cond(x.sum() > 0, lambda: layer(x), lambda: x * x - 1)


def list_in_loop(x, i):
    rows, kept = [], []
    for k in range(paddle.shape(x)[0]):
        rows.append(x[k] * 2)
        kept.append(x[: k + 1] + i.astype("float32"))
    # Paddle 3 cannot join tensors of different sizes.
    return paddle.stack(rows, 1), paddle.concat(rows), kept[-1], kept[0] if PIR else paddle.concat(kept)


def nested_control_flow(x, i):
    total = paddle.zeros([1, 3])
    while paddle.shape(total)[0] < i[0]:
        step = x[:1] - 1 if total.sum() > 1 else x[:1] * x[:1] + 1
        total = paddle.concat([total, step])
    return total


def early_return(x, i):
    if i[0] > 1:
        return x[:1] * 2
    return x - 1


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


def popped_list(x, i):
    rows = []
    for k in range(i[0]):
        rows.append(x * k.astype("float32"))
    last = rows.pop()
    return last, paddle.concat(rows)


CASES = [
    Case(
        "cond_both_branches",
        "Each branch of cond reads outer values, and one reads a parameter.",
        branches,
        on(normal(2, 3, mean=2), normal(2, 3, mean=-2)),
        LAYERS,
    ),
    Case(
        "while_loop_runtime_count",
        "A while loop runs a number of times given as input, including zero.",
        lambda x, n: static.nn.while_loop(
            lambda i, h: i < n, lambda i, h: [i + 1, paddle.tanh(h) + x], [scalar(0), x * 2]
        ),
        [{"x": normal(2, 3), "n": i64([n])} for n in (3, 0, 7)],
    ),
    Case(
        "switch_case",
        "A choice among three branches.",
        lambda x, i: static.nn.switch_case(i, {0: lambda: x + 1, 2: lambda: x * x}, lambda: -x),
        [{"x": normal(3), "i": i32([k])} for k in range(3)],
    ),
    Case(
        "nested_control_flow",
        "A branch inside a loop whose value grows.",
        lambda: Function(nested_control_flow),
        [{"x": normal(2, 3), "i": i32([n])} for n in (1, 4)],
        jit=True,
    ),
    Case(
        "early_return",
        "The branches return different sizes.",
        lambda: Function(early_return),
        [{"x": normal(2, 3), "i": i64([n])} for n in (1, 2)],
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
        "list_in_loop",
        "A loop appends tensors of equal and of growing sizes to lists.",
        lambda: Function(list_in_loop),
        [{"x": normal(n, 3), "i": i64([n])} for n in (1, 3)],
        jit=True,
    ),
    Case(
        "list_edits",
        "An element of a list is replaced and read at run-time positions.",
        edited_list,
        [{"x": normal(2, 2), "i": i64([k])} for k in (0, 1)],
    ),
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
        "list_pop",
        "The last element of a list that a loop built is popped.",
        lambda: Function(popped_list),
        [{"x": normal(1, 2), "i": i64([n])} for n in (2, 4)],
        jit=True,
    ),
]

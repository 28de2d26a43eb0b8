"""Ops that rearrange elements."""

import paddle
import paddle.nn.functional as F

from tests.generators.paddle.case import EXACT, Case, const, i32, i64, ints, normal, on, scalar

CASES = [
    Case(
        "tile_repeats_attribute",
        "Constant repeats as long as, shorter than and longer than the rank.",
        lambda x: [paddle.tile(x, r) for r in ([2, 3], [2], [2, 1, 2, 1])],
        on(normal(2, 3)),
        EXACT,
    ),
    Case(
        "tile_repeats_constant_tensor",
        "Repeats held in one constant tensor, int32 and int64.",
        lambda x: [paddle.tile(x, const([3, 2], "int32")), paddle.tile(x, const([2, 1, 1, 2], "int64"))],
        on(normal(2, 1, 3)),
        EXACT,
    ),
    Case(
        "tile_repeats_runtime_int32",
        "Repeats shorter than the rank arrive as an int32 input and set the output shape.",
        paddle.tile,
        [{"x": normal(2, 2, 3), "repeats": i32(r)} for r in ([2, 1], [1, 3])],
        EXACT,
    ),
    Case(
        "tile_repeats_runtime_int64",
        "Repeats longer than the rank arrive as an int64 input.",
        paddle.tile,
        [{"x": ints(-9, 9, 3), "repeats": i64(r)} for r in ([2, 1, 2], [1, 3, 1])],
        EXACT,
    ),
    Case(
        "tile_repeats_tensor_list",
        "Repeats are a list of a runtime tensor, a literal and a constant tensor.",
        lambda x, n: paddle.tile(x, [n, 2, scalar(3, "int32")]),
        [{"x": normal(b, 2), "n": i32([n])} for b, n in ((1, 2), (3, 1))],
        EXACT,
    ),
    Case(
        "stack_axes",
        "Three tensors stacked on the first, a middle, the last and a negative axis.",
        lambda *xs: [paddle.stack(xs, axis) for axis in (0, 1, 2, -1, -3)],
        [{name: normal(2, 4) for name in "abc"}],
        EXACT,
    ),
    Case(
        "stack_single_and_repeated",
        "Stack of one int32 tensor, and of one tensor used twice, with a dynamic dim.",
        lambda x: [paddle.stack([x], 1), paddle.stack([x, x], -1)],
        on(ints(-9, 9, 2, 3, dtype="int32"), ints(-9, 9, 4, 3, dtype="int32")),
        EXACT,
    ),
    Case(
        "unstack_negative_axes",
        "Unstack on axes 0, -1 and -2, one of which has length 1.",
        lambda x: [*paddle.unstack(x), *paddle.unstack(x, -1), *paddle.unstack(x, -2)],
        on(normal(2, 1, 3)),
        EXACT,
    ),
    Case(
        "unstack_then_stack_dynamic",
        "Unstacked pieces are dropped, reordered and stacked under a dynamic batch.",
        lambda x: paddle.stack(paddle.unstack(x, 1)[::-2], -1),
        on(normal(1, 3, 2), normal(4, 3, 2)),
        EXACT,
    ),
    Case(
        "reshaping",
        "Squeezing, flattening, expanding, rolling and repeating under a dynamic dim.",
        lambda x: [
            x.squeeze([1, 2]),
            x.unsqueeze([0, -1, 2]),
            x.flatten(1),
            x.expand([2, -1, 2, 3]),
            paddle.expand_as(x[:, :, :1], x),
            x.flip([0, 2]),
            x.roll([1, -4], [0, 2]),
            x.roll(2),
            *x.unbind(2),
            *x.chunk(3, 2),
            x.repeat_interleave(2, 2),
            x.repeat_interleave(const([2, 0, 1], "int32"), 2),
            *paddle.meshgrid(x[0, 0], x[:, 0, 0]),
            paddle.crop(x, [1, 1, 2], [1, 0, 1]),
        ],
        on(normal(2, 1, 3), normal(3, 1, 3)),
        EXACT,
    ),
    Case(
        "padding_modes",
        "Padding in every mode, in both layouts, and by run-time amounts.",
        lambda x, p: [
            *(F.pad(x, [1, 2, 0, 1], mode, 0.5) for mode in ("constant", "reflect", "replicate", "circular")),
            F.pad(x, [1, 0, 0, 1], "reflect", data_format="NHWC"),
            F.pad(x, [0, 1, 0, 0, 1, 0, 0, 2], value=2.0),
            F.pad(x, p),
        ],
        [{"x": normal(1, 2, 2, n), "p": i32([n, 0, 1, 2])} for n in (3, 4)],
        EXACT,
    ),
    Case(
        "triangles_and_diagonals",
        "Triangles and diagonals away from the main one.",
        lambda x: [
            paddle.tril(x, 1),
            paddle.triu(x, -1),
            paddle.diag(x[0], 1),
            paddle.diag(x[0, 0], -1, 2.0),
            paddle.diagonal(x, 1, 0, 2),
            paddle.trace(x, 0, 1, 2),
            F.diag_embed(x[0], 1, 0, 2),
        ],
        on(normal(2, 3, 4)),
    ),
    Case(
        "slice_split_concat",
        "Indexing with negative bounds and strides, uneven split, concat and transpose.",
        lambda x: [
            x[:, 1:-1],
            x[-1],
            x[:, ::-2],
            paddle.concat(paddle.split(x, [1, -1, 2], 1)[::-1], 1),
            x.transpose([2, 0, 1]),
        ],
        on(normal(2, 6, 3), normal(3, 6, 3)),
        EXACT,
    ),
]

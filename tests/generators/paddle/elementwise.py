"""Arithmetic, comparisons, logic and selection."""

import numpy as np
import paddle
import paddle.nn.functional as F

from tests.generators.paddle.case import (
    EXACT,
    INF,
    NAN,
    Case,
    bools,
    each,
    f32,
    i32,
    i64,
    ints,
    legacy_op,
    nonzero,
    normal,
    on,
    uniform,
)


def at_axis(op_type, x, y, axis):
    return legacy_op(op_type, {"X": x, "Y": y}, axis=axis)


CASES = [
    Case(
        "unary_functions",
        "Every function of one float.",
        lambda x: [
            *each("abs sqrt rsqrt exp expm1 log log2 log10 log1p erf reciprocal square sin cos tan asin", x),
            *each("acos atan sinh cosh tanh asinh atanh", x),
            paddle.acosh(x + 1),
            paddle.logit(x, 0.2),
            x**1.5,
            x**2,
        ],
        on(uniform(0.05, 0.95, 6)),
        (1e-5, 2e-6),
    ),
    Case(
        "rounding_and_classes",
        "Rounding at ties, signs, and the tests for NaN and infinity.",
        lambda x, y: [
            *each("round floor ceil trunc sign", x),
            *each("isnan isinf isfinite", y),
            paddle.isclose(x, y),
            paddle.equal_all(x, x),
        ],
        [{"x": f32([-2.5, -0.5, 0, 0.5, 1.5, 2.6]), "y": f32([-2.5, NAN, INF, -INF, 1.500001, 2])}],
        EXACT,
    ),
    Case(
        "binary_functions",
        "Arithmetic and comparisons that broadcast.",
        lambda x, y: [
            *each("maximum minimum fmax fmin remainder heaviside equal not_equal less_than less_equal", x, y),
            *each("greater_than greater_equal", x, y),
            paddle.atan2(x, x * y),
            x.abs() ** y,
            paddle.lerp(x, y, 0.3),
            paddle.add_n([x, x, x]),
            paddle.scale(x, 2, 1, False),
            paddle.clip(x, y[0]),
            paddle.clip(x, max=0.5),
        ],
        [{"x": normal(2, 3), "y": normal(3)}],
    ),
    Case(
        "integer_and_logic",
        "Integer arithmetic, bits, logic and sums of bools.",
        lambda x, y: [
            *each("bitwise_and bitwise_or bitwise_xor", x, y),
            *each("logical_and logical_or logical_xor", x, y),
            ~x,
            x * 3 - 2,
            paddle.clip(x, -1),
            x.sum(),
            (x > 0).sum(1),
            (x > 0).any(0),
            (x > 0).all(),
            x**2,
            paddle.numel(x),
            x.astype("bool"),
        ],
        [{"x": ints(-3, 4, 2, 3, dtype="int32"), "y": ints(-3, 4, 3, dtype="int32")}],
        EXACT,
    ),
    Case(
        "where_selects_past_nan",
        "Where selects, so NaN and inf in the side not taken do not leak.",
        paddle.where,
        [
            {
                "c": np.array([True, False, True, False]),
                "x": f32([1, NAN, 3, INF]),
                "y": f32([NAN, 2, -INF, 4]),
            }
        ],
        EXACT,
    ),
    Case(
        "where_broadcast",
        "Condition, x and y have three different shapes.",
        paddle.where,
        [{"c": bools(3, 1), "x": normal(2, 1, 4), "y": normal(4)}],
        EXACT,
    ),
    Case(
        "where_int64_dynamic",
        "Where on a computed condition with int64 values past 2**53 and a dynamic dim.",
        lambda x, y: paddle.where(x > y, x, y),
        [{"x": ints(-(2**60), 2**60, n, 3), "y": ints(-(2**60), 2**60, 1, 3)} for n in (2, 5)],
        EXACT,
    ),
    Case(
        "floor_divide_signs_int32",
        "Every sign combination rounds toward minus infinity.",
        paddle.floor_divide,
        [
            {
                "x": i32([7, -7, 7, -7, -4, -6, 0, -1, -(2**31), 2**31 - 1]),
                "y": i32([2, 2, -2, -2, 3, 3, -5, 9, 3, -2]),
            }
        ],
        EXACT,
    ),
    Case(
        "floor_divide_int64_broadcast",
        "Both operands broadcast, with int64 values that float64 cannot hold.",
        paddle.floor_divide,
        [{"x": ints(-(2**62), 2**62, 2, 1, 4), "y": nonzero(7, 3, 1)}],
        EXACT,
    ),
    Case(
        "floor_divide_float",
        "Float floor division follows fmod, so 1 // 0.1 is 9, and a zero divisor gives inf or NaN.",
        paddle.floor_divide,
        [{"x": f32([7.5, -7.5, 7.5, -7.5, 1, 6, 3, -3, 0]), "y": f32([2, 2, -2, -2, 0.1, 0.2, 0, 0, 0])}],
        EXACT,
    ),
    Case(
        "floor_divide_legacy_axis",
        "The legacy axis attribute lines y up with a leading or middle dim of x.",
        lambda x, y, z: [at_axis("elementwise_floordiv", x, y, 1), at_axis("elementwise_floordiv", x, z, 0)],
        [{"x": ints(-30, 30, 2, 3, 4, 4), "y": nonzero(5, 3, 4), "z": nonzero(5, 2)}],
        EXACT,
        only="legacy",
    ),
    Case(
        "floor_divide_with_remainder",
        "Operators // and % by a literal agree with Python on negative values.",
        lambda x: [x // 3, x % 3, x // -4, x % -4],
        on(i64(range(-6, 7))),
        EXACT,
    ),
    Case(
        "floor_divide_by_zero",
        "An integer zero divisor is an error rather than a crash.",
        paddle.floor_divide,
        [{"x": i32([4, 5]), "y": i32([2, 0])}],
        EXACT,
        refuse=["zero"],
    ),
    Case(
        "zero_dim_tensors",
        "0-D tensors as input, as a broadcast operand, in stack and tile, and as output.",
        lambda s, x: [s * x, F.silu(s), x.mean() + s, paddle.stack([s, x.max()]), paddle.tile(s, [3])],
        [{"s": normal(), "x": normal(2, 3)}],
    ),
    Case(
        "narrow_integers_wrap",
        "A number that does not fit a byte wraps, so that negating bytes works.",
        lambda x: [-x, x - 3, x * 300],
        on(ints(0, 256, 5, dtype="uint8")),
        EXACT,
    ),
    Case(
        "atan2_of_integers",
        "The angle of integers is a float64.",
        paddle.atan2,
        [{"x": i64([1, -2, 0]), "y": i64([3, -1, -4])}],
    ),
    Case(
        "shifts_and_signs",
        "Arithmetic and logical shifts, and signs copied from zeros.",
        lambda i, n, x: [
            *each("bitwise_left_shift bitwise_right_shift", i, n),
            paddle.bitwise_right_shift(i, n, False),
            paddle.copysign(x + 2, x),
            paddle.copysign(n, i),
            x.conj(),
        ],
        [{"i": i32([-9, 9, -1, 5]), "n": i32([1, 2, 31, 40]), "x": f32([0.0, -0.0, -5, 1])}],
        EXACT,
        only="pir",
    ),
]

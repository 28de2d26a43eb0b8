"""Arithmetic, casts and constants."""

import numpy as np

from tests.generators.tensorflow.writer import EXACT, LAYERS, each, f32, i32, raw, tf


def functions(w):
    functions = each(
        "Abs Neg Square Sign Floor Ceil Round Rint Exp Expm1 Sin Cos Tan Atan Sinh Cosh Asinh Erf Erfc", "x"
    )
    activations = each("Relu6 Selu Softplus Softsign LeakyRelu", "features")
    w.graph(
        "unary_functions",
        "Functions of one float.",
        lambda x: [
            *functions(x),
            *activations(x * 4),
            *each("Sqrt Rsqrt Log Log1p Acosh Reciprocal Inv", "x")(x + 3),
            *each("Asin Acos Atanh", "x")(x / 3),
        ],
        [{"x": np.append(w.floats(7), f32([0.5, 1.5, 0]))}],
        LAYERS,
    )
    binary = each(
        "Maximum Minimum SquaredDifference Atan2 DivNoNan Xdivy Mod TruncateDiv "
        "Equal NotEqual LessEqual GreaterEqual",
        "x",
        "y",
    )
    w.graph(
        "binary_functions",
        "Functions of two floats, with zeros among the divisors.",
        lambda a, b: [
            *binary(a, b),
            tf.pow(tf.abs(a), b),
            tf.math.xlogy(a, b),
            tf.math.xlog1py(a, b),
            tf.math.multiply_no_nan(1 / b, b),
            tf.add_n([a, a, a]),
            tf.clip_by_value(a, -1, 1),
            raw.ClipByValue(t=a, clip_value_min=-1.0, clip_value_max=1.0),
            *each("IsNan IsInf IsFinite", "x")(a / b),
        ],
        [{"a": f32([[0], [-3.5], [2]]), "b": f32([0, 2, 0.75])}],
    )
    integers = each(
        "BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift Div TruncateDiv TruncateMod", "x", "y"
    )
    w.graph(
        "integer_functions",
        "Shifts saturate, and divisions round towards zero.",
        lambda a, b: [*integers(a, b), raw.Invert(x=a), tf.pow(a, 3), tf.sign(a), tf.reduce_mean(a)],
        [{"a": i32([7, -7, 100, -9, 1]), "b": i32([2, 2, -3, 40, 31])}],
        EXACT,
    )
    w.graph(
        "casts",
        "Casts between dtypes, and bitcasts that change the width.",
        lambda x: [
            *(tf.cast(x * 20, t) for t in ("int8", "int64", "bool", "float16", "float64")),
            tf.bitcast(x, tf.int32),
            tf.bitcast(x, tf.uint8),
            tf.bitcast(x, tf.int64),
            tf.cast(tf.cast(x, tf.bfloat16), tf.float32),
        ],
        [{"x": w.floats(3, 2)}],
        EXACT,
    )
    w.graph(
        "constant_encodings",
        "Constants as raw bytes, typed lists, one repeated value and no value.",
        lambda x: [
            x + tf.constant(2.5, shape=[2, 3]),
            tf.constant(-1.5, tf.float16),
            tf.constant([True, False]),
            tf.constant(-3, tf.int8),
            tf.constant(2**63 + 1, tf.uint64),
            tf.constant(7.0, shape=[9, 9]),
            tf.constant([], shape=[0, 2]),
        ],
        [{"x": w.floats(3)}],
        EXACT,
        text=True,
    )
    w.graph(
        "fake_quant_variables",
        "FakeQuant with ranges that are tensors, narrow and per channel.",
        lambda x: [
            tf.quantization.fake_quant_with_min_max_vars(x, -1.1, 1.7, 4, True),
            tf.quantization.fake_quant_with_min_max_vars_per_channel(x, [-1.0, 0.2, -3.0], [1.3, 2.0, -1.0]),
        ],
        [{"x": w.floats(5, 3)}],
    )


def rounding_and_choosing(w):
    for dtype, scale in (("int32", 1), ("float32", 0.25)):
        a = np.array([7, -7, 7, -7, 6, -6, 0, 1], dtype) * scale
        b = np.array([2, 2, -2, -2, -3, 3, -5, -9], dtype) * scale
        w.both(
            f"floor_div_mod_{dtype}",
            "The quotient rounds down and the remainder takes the divisor's sign.",
            lambda a, b: [raw.FloorDiv(x=a, y=b), raw.FloorMod(x=a, y=b)],
            [{"a": a, "b": b}],
            EXACT,
        )
    w.both(
        "select_rows_and_broadcast",
        "Select reads a vector condition by rows, while SelectV2 broadcasts it over columns.",
        lambda c, a, b: [
            raw.Select(condition=c, x=a, y=b),
            tf.where(tf.logical_or(tf.logical_not(c), a > 1), a, b[0]),
        ],
        [{"c": np.array([True, False, False]), "a": w.floats(3, 3), "b": w.floats(3, 3)}],
        EXACT,
    )
    w.graph(
        "fake_quant_min_max",
        "FakeQuantWithMinMaxArgs nudges its range so that zero is exact.",
        lambda x: tf.quantization.fake_quant_with_min_max_args(x, -100, 100),
        [{"x": w.floats(4, 4) * 60}],
        (1e-5, 1e-5),
    )
    w.graph(
        "erfc_in_the_tail",
        "Erfc keeps its relative accuracy where 1 - erf is zero.",
        tf.math.erfc,
        [{"x": f32([-3, 0, 0.5, 3, 5, 9])}],
        (1e-5, 0),
    )
    w.graph(
        "cast_truncates",
        "With Truncate, a narrowing cast drops digits where it would round.",
        lambda x: [
            tf.cast(raw.Cast(x=x, DstT=dtype, Truncate=True), tf.float32) for dtype in (tf.bfloat16, tf.half)
        ],
        [{"x": np.append(w.floats(9), f32([np.inf, np.nan]))}],
        EXACT,
    )


GROUPS = [functions, rounding_and_choosing]

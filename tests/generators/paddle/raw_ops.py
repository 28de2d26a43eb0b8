"""Ops that only tools, old releases or a direct call write."""

import paddle

from tests.generators.paddle.case import LAYERS, PIR, Case, const, legacy_op, normal, on, raw_op


def quantized(x, axis=-1, rounding=0, bits=8):
    scale = const([2.5] if axis < 0 else [1.0, 2.5, 4.0], "float32")
    zero, largest = const([0], "float32"), 2 ** (bits - 1) - 1
    if PIR:
        # Paddle 3.3 runs `dequantize_linear` as a second `quantize_linear`, so it is no reference.
        options = axis, bits, -largest - 1, largest, rounding, True, False
        return paddle._C_ops.quantize_linear(x, scale, zero, zero, zero, *options)[:1]
    results, options = [], {"quant_axis": axis, "bit_length": bits, "round_type": rounding, "is_test": True}
    for kind in ("quantize_linear", "dequantize_linear"):
        (x,) = raw_op(kind, {"X": x, "Scale": scale, "ZeroPoint": zero}, {"Y": "float32"}, **options)
        results.append(x)
    return results


def first_versions(x, w):
    def op(kind, extra=(), **attributes):
        return legacy_op(kind, {"X": x, **dict(extra)}, **attributes)

    return [
        op("mul", {"Y": w}, x_num_col_dims=3),
        op("matmul", {"Y": x}, transpose_X=True, alpha=0.5),
        op("expand", expand_times=[1, 2, 1, 1]),
        op("bilinear_interp", scale=1.5, interp_method="bilinear", align_corners=False, align_mode=0),
        op("nearest_interp", out_h=5, out_w=3, interp_method="nearest"),
        op("shuffle_channel", group=2),
        op("mean"),
        raw_op("flatten2", {"X": x}, {"Out": "float32", "XShape": "float32"}, axis=2)[0],
        raw_op("norm", {"X": x}, {"Out": "float32", "Norm": "float32"}, axis=1)[0],
    ]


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
        "quantize_linear",
        "Quantising per tensor and per channel, with both roundings and 4 bits.",
        lambda x: [*quantized(x), *quantized(x, 1), *quantized(x, rounding=1), *quantized(x, bits=4)],
        on(normal(4, 3, std=2)),
    ),
    Case(
        "first_op_versions",
        "The ops that Paddle 1 saved, which later got a second version.",
        first_versions,
        [{"x": normal(1, 4, 2, 3), "w": normal(3, 2)}],
        LAYERS,
        only="legacy",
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

"""Models with the ops that ONNX Runtime's optimiser and quantiser write."""

import numpy as np

from tests.generators.onnx.builder import i64, scalar
from tests.generators.onnx.table import SUMS, case

MS = {"domain": "com.microsoft"}
ONE_STEP = (0, 1)


def stored(g, *shape, dtype=np.uint8):
    """Signed values have seven bits, so that ONNX Runtime's products cannot saturate."""
    return g.rng.integers(*((0, 256) if dtype == np.uint8 else (-64, 64)), shape, dtype)


def grid(scale, zero_point, dtype=np.uint8):
    return scalar(scale), scalar(zero_point, dtype)


def scales(g, *shape):
    return np.abs(g.rand(*shape)) / 200 + 0.004


@case(tolerance=SUMS, is_in_reference=False)
def microsoft_fused_products(g):
    """A fused activation follows the bias and the residual, and batch axes move before a transpose."""
    x, m, t = g.given("x", g.rand(1, 2, 5, 5)), g.given("m", g.rand(3, 4)), g.given("t", g.rand(2, 3, 4))
    conv = (x, g.rand(3, 2, 3, 3), g.rand(3))
    g.output(
        g.FusedConv(*conv, g.rand(1, 3, 5, 5), pads=[1] * 4, activation="Relu", **MS),
        g.FusedConv(*conv, strides=[2, 1], activation="Clip", activation_params=[-1.0, 2.0], **MS),
        g.FusedConv(*conv, activation="HardSigmoid", activation_params=[0.1, 0.3], **MS),
        g.FusedGemm(m, g.rand(5, 4), g.rand(5), transB=1, activation="LeakyRelu", activation_alpha=0.3, **MS),
        g.FusedMatMul(t, g.rand(5, 4), transB=1, alpha=0.5, **MS),
        g.FusedMatMul(t, g.rand(2, 3, 5), transA=1, transBatchA=1, transBatchB=1, **MS),
        g.Inverse(g.given("square", g.rand(2, 3, 3)), **MS),
    )


@case(tolerance=SUMS, is_in_reference=False)
def microsoft_transformer_layers(g):
    """The GELUs differ in their curves, and a skip connection's sum is an output of its norm."""
    x, skip = g.input("x", [2, "n", 8]), g.input("skip", [2, "n", 8])
    g.output(g.Gelu(x, **MS), g.BiasGelu(x, g.rand(8), **MS), g.FastGelu(x, g.rand(8), **MS))
    g.output(g.QuickGelu(x, **MS), g.QuickGelu(x, alpha=1.0, **MS))
    g.output(g.SimplifiedLayerNormalization(x, g.rand(8), epsilon=0.1))
    g.output(*g.SkipLayerNormalization(x, skip, *g.rand(3, 8), epsilon=0.1, n=4, **MS)[::3])
    g.output(*g.SkipSimplifiedLayerNormalization(x, skip, *g.rand(2, 8), n=4, **MS)[::3])
    g.runs = [{"x": g.rand(2, n, 8), "skip": g.rand(2, n, 8)} for n in (1, 5)]


@case(tolerance=ONE_STEP, is_in_reference=False)
def microsoft_quantized_layers(g):
    """Each operand and result has its own scale and zero point."""
    x, y = (g.given("x", stored(g, 2, 3, 4, 4)), *grid(0.03, 120)), (stored(g, 3, 1, 4), *grid(0.01, 90))
    signed, out = (g.given("s", stored(g, 3, 5, dtype=np.int8)), *grid(0.05, -3, np.int8)), grid(0.04, 110)
    window = {"kernel_shape": [2, 3], "pads": [1, 1, 0, 1], "strides": [2, 1]}
    g.output(
        g.QLinearAdd(*x, *y, *out, **MS),
        g.QLinearMul(*x, *y, *out, **MS),
        g.QLinearSigmoid(*x, *grid(1 / 256, 0), **MS),
        g.QLinearLeakyRelu(*signed, *grid(0.03, -20, np.int8), alpha=0.2, **MS),
        g.QLinearSoftmax(*x, *grid(1 / 256, 0), axis=1, opset=13, **MS),
        g.QLinearAveragePool(*x, *out, **window, **MS),
        g.QLinearAveragePool(*x, *out, **window, count_include_pad=1, channels_last=1, **MS),
        g.QLinearGlobalAveragePool(*x, *grid(0.01, 128), channels_last=0, **MS),
        g.QLinearWhere(g.rand(4, 4) > 0, *x, *y, *out, **MS),
        g.QLinearConcat(*out, *x, stored(g, 2, 1, 4, 4), *grid(0.02, 7), axis=1, **MS),
    )
    weights = stored(g, 4, 5, dtype=np.int8), scales(g, 4), np.zeros(4, np.int8)
    bias = g.rng.integers(-900, 900, 4, np.int32)
    g.output(g.QGemm(*signed, *weights, bias, *grid(0.03, 5, np.int8), transB=1, **MS))


@case(tolerance=SUMS, is_in_reference=False)
def microsoft_quantized_products_give_floats(g):
    """Weights have a scale for each column. QGemm's bias is added to the sums, and the others' after."""
    x, a = g.given("x", g.rand(2, 3, 8)), g.given("a", stored(g, 3, 8))
    b, b_scale, b_zero, (a_scale, a_zero) = stored(g, 8, 5), scales(g, 5), stored(g, 5), grid(0.02, 100)
    bias = g.rng.integers(-900, 900, 5, np.int32)
    g.output(
        g.DynamicQuantizeMatMul(x, b, b_scale, b_zero, g.rand(5), **MS),
        g.DynamicQuantizeMatMul(x, stored(g, 8, 5, dtype=np.int8), scalar(0.01), **MS),
        g.MatMulIntegerToFloat(a, b, a_scale, b_scale, a_zero, b_zero, g.rand(5), **MS),
        g.QGemm(a, a_scale, a_zero, b, b_scale, b_zero, bias, alpha=0.5, **MS),
        g.DequantizeLinear(
            g.QuantizeLinear(x, *grid(0.003, 9, np.int16), **MS), *grid(0.003, 9, np.int16), **MS
        ),
    )


@case(tolerance=(0, 0.01), is_in_reference=False)
def microsoft_dynamically_quantized_lstm(g):
    """The tolerance is for ONNX Runtime's rounding of the activations to 8 bits."""
    weights = stored(g, 2, 5, 12, dtype=np.int8), stored(g, 2, 3, 12, dtype=np.int8)
    grids = scales(g, 2, 12), np.zeros((2, 12), np.int8), scales(g, 2), np.zeros(2, np.int8)
    operands = g.given("x", g.rand(4, 2, 5)), *weights, g.rand(2, 24), "", "", "", "", *grids
    g.output(*g.DynamicQuantizeLSTM(*operands, hidden_size=3, direction="bidirectional", n=3, **MS))


@case(tolerance=SUMS, is_in_reference=False)
def microsoft_weights_in_blocks(g):
    """The last block may be short, and zero points may be packed, real or left to the middle of the range."""
    x, ids = g.given("x", g.rand(2, 3, 40)), g.given("ids", i64([4, 0], [-1, 2]))
    for bits, zeros in (
        (4, ""),
        (4, stored(g, 5, 2)),
        (4, g.rand(5, 3)),
        (2, stored(g, 5)),
        (8, stored(g, 15)),
    ):
        weights = stored(g, 5, 3, 2 * bits), scales(g, 15), zeros
        g.output(g.MatMulNBits(x, *weights, "", g.rand(5), K=40, N=5, bits=bits, block_size=16, **MS))
    table = stored(g, 5, 24), ids, scales(g, 5, 3), stored(g, 5, 2)
    g.output(g.GatherBlockQuantized(*table, block_size=16, **MS))

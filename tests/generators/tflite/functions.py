"""Element functions, normalisation and Fourier transforms."""

import numpy as np

from tests.generators.tflite.builder import Tensor
from tests.generators.tflite.parts import (
    CLOSE,
    EXACT,
    ONE_STEP,
    RELU6,
    RELU_N1_TO_1,
    case,
    floats,
    weights,
)


@case(CLOSE)
def float_functions(g):
    """The element functions and activations of one operand."""
    x = g.input("float32", (3, 7))
    activations = ("HARD_SWISH", "RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1", "LOG_SOFTMAX")
    for kind in ("CEIL", "FLOOR", "ROUND", "SIN", "COS", "SIGN", *activations):
        g.op(kind, [g.op("MUL", [x, 4.0])])
    positive = g.op("EXP", [x])
    g.op("LOG", [positive])
    g.op("SQRT", [positive])
    g.op("POW", [positive, x])
    g.op("ATAN2", [x, floats(3, 7)])
    g.op("ADD_N", [x, positive, x])
    g.op("PRELU", [x, floats(7)])
    g.op("LEAKY_RELU", [x], options="LeakyRelu", Alpha=0.3)
    g.op("GELU", [x], options="Gelu", Approximate=True)
    g.op("SOFTMAX", [x], options="Softmax", Beta=0.4)
    g.op("SUB", [x, floats(3, 1)], options="Sub", FusedActivationFunction=RELU_N1_TO_1)
    g.op("L2_NORMALIZATION", [x], options="L2Norm")
    g.op("FAKE_QUANT", [x], options="FakeQuant", Min=-1.1, Max=1.7, NumBits=5)
    g.op("BUCKETIZE", [x], "int32", "Bucketize", Boundaries=np.float32([-1, 0, 0.5]))


@case(EXACT)
def integer_functions(g):
    """Comparisons, bits, casts, and integer arithmetic with a fused activation."""
    a, b = g.input("int32", (4, 6)), g.input("int32", (6,))
    for kind in ("EQUAL", "NOT_EQUAL", "LESS_EQUAL", "GREATER_EQUAL"):
        g.op(kind, [a, b], "bool")
    g.op("BITWISE_XOR", [a, b])
    g.op("RIGHT_SHIFT", [a, [0, 1, 2, 31, 3, 1]])
    g.op("MINIMUM", [a, b])
    g.op("DIV", [a, [2, -2, 3, -3, 1, 4]])
    g.op("ADD", [a, b], options="Add", FusedActivationFunction=RELU6)
    g.op("MEAN", [a, [1]], options="Reducer")
    g.op("BITCAST", [a], "uint32")
    g.op("BITCAST", [g.op("BITCAST", [a], "int8")], "float32")
    g.op("BITCAST", [a], "int16")
    for kind in ("REDUCE_ANY", "REDUCE_ALL"):
        g.op(kind, [g.op("CAST", [a], "bool"), [0, -2]], options="Reducer", KeepDims=True)


@case(ONE_STEP)
def int8_functions(g):
    """Quantised ops that are computed on real values."""
    x, y = g.input("int8", (2, 4, 5, 3), (0.02, -7)), g.input("int8", (5, 3), (0.03, 20))

    def like(scale, zero_point, type="int8"):
        return Tensor(type, grid=(scale, zero_point))

    for kind in ("SUB", "MUL", "SQUARED_DIFFERENCE"):
        g.op(kind, [x, y], like(0.05, -30))
    for kind in ("ABS", "HARD_SWISH", "RELU", "RELU6", "ELU", "EXP"):
        g.op(kind, [x], like(0.015, -90))
    g.op("TANH", [x], like(1 / 128, 0))
    g.op("L2_NORMALIZATION", [x], like(1 / 128, 0), "L2Norm")
    g.op("LOG_SOFTMAX", [x], like(1 / 16, 127))
    g.op("LEAKY_RELU", [x], like(0.015, -60), "LeakyRelu", Alpha=0.2)
    g.op("PRELU", [x, weights(3)], like(0.025, 3))
    g.op("SUM", [x, [1, 2]], like(0.1, 5), "Reducer")
    g.op("RESIZE_BILINEAR", [x, [7, 9]], options="ResizeBilinear", HalfPixelCenters=True)
    g.op("QUANTIZE", [x], like(0.03, 100, "uint8"))


@case(CLOSE, kernels="optimised")
def local_response_norm(g):
    """The window reaches equally far on both sides. LiteRT's reference kernel alone stops one short."""
    fields = {"Radius": 2, "Bias": 2, "Alpha": 0.3, "Beta": 0.7}
    g.op(
        "LOCAL_RESPONSE_NORMALIZATION",
        [g.input("float32", (1, 2, 3, 7))],
        options="LocalResponseNormalization",
        **fields,
    )


@case((1e-4, 1e-4))
def fourier_magnitudes(g):
    """RFFT2D crops or pads its input, and its complex result passes through a reshape."""
    x = g.input("float32", (2, 3, 20))
    for lengths in ([4, 16], [1, 32]):
        spectrum = g.op("RESHAPE", [g.op("RFFT2D", [x, lengths], "complex64"), [2, -1]])
        for kind in ("COMPLEX_ABS", "REAL", "IMAG"):
            g.op(kind, [spectrum], "float32")

"""Convolutions and matrix products, and the forms in which weights are stored."""

from tests.generators.tflite.builder import Table, Tensor, constant, ints
from tests.generators.tflite.parts import (
    CLOSE,
    ONE_STEP,
    RELU,
    RELU6,
    RELU_N1_TO_1,
    SAME,
    VALID,
    bias_for,
    case,
    floats,
    rng,
    values,
    weights,
    window,
)


@case(CLOSE)
def float_layers(g):
    """Grouped, dilated and 3-D convolutions, and the rarer pools."""
    x, volume = g.input("float32", (2, 6, 7, 4)), g.input("float32", (1, 3, 4, 5, 2))
    dilated = window(SAME, {}, (1, 1), DilationHFactor=2, DilationWFactor=3)
    g.op("CONV_2D", [x, floats(6, 3, 2, 2), floats(6)], options="Conv2D", **dilated)
    g.op("L2_POOL_2D", [x], options="Pool2D", **window(SAME, (3, 2), (2, 1)))
    for padding, shape in ((SAME, [2, 11, 21, 3]), (VALID, [2, 14, 20, 3])):
        inputs = [shape, floats(3, 3, 2, 4), x, floats(3)]
        g.op(
            "TRANSPOSE_CONV",
            inputs,
            "float32",
            "TransposeConv",
            **window(padding, {}, (2, 3), FusedActivationFunction=RELU),
        )
    strided = window(SAME, {}, (2, 1), StrideD=2)
    g.op("CONV_3D", [volume, floats(2, 3, 2, 2, 3), floats(3)], options="Conv3D", **strided)
    g.op(
        "CONV_3D_TRANSPOSE",
        [[1, 6, 7, 5, 3], floats(2, 3, 2, 3, 2), volume, floats(3)],
        "float32",
        "Conv3D",
        **strided,
    )
    g.op("FULLY_CONNECTED", [x, floats(3, 28), None], options="FullyConnected")
    g.op("BATCH_MATMUL", [x, floats(6, 3, 7)], options="BatchMatMul", AdjX=True, AdjY=True)


@case(ONE_STEP)
def int8_layers(g):
    """Transposed and grouped convolutions, a product of two activations, and 4-bit weights."""
    x, y = g.input("int8", (1, 4, 5, 6), (0.02, 11)), g.input("int8", (4, 3, 6), (0.03, -40))

    def result():
        return Tensor("int8", grid=(0.08, -9))

    kernel = weights(3, 3, 3, 6, axis=0)
    inputs = [[1, 8, 10, 3], kernel, x, bias_for(x, kernel, 3)]
    g.op("TRANSPOSE_CONV", inputs, result(), "TransposeConv", **window(SAME, {}, (2, 2)))
    kernel = weights(4, 2, 2, 3, axis=0)
    clamped = window(SAME, {}, (1, 2), FusedActivationFunction=RELU_N1_TO_1)
    g.op("CONV_2D", [x, kernel, bias_for(x, kernel, 4)], result(), "Conv2D", **clamped)
    g.op("BATCH_MATMUL", [x, y], result(), "BatchMatMul", AdjY=True)
    nibbles = Tensor("int4", (5, 6), (0.1, 0), values("uint8", 15))
    g.op(
        "FULLY_CONNECTED", [x, nibbles, bias_for(x, nibbles, 5)], result(), "FullyConnected", KeepNumDims=True
    )


@case(ONE_STEP)
def uint8_conv_per_tensor(g):
    """The older uint8 scheme, where weights have a zero point too."""
    x, kernel = (
        g.input("uint8", (1, 5, 5, 2), (0.02, 120)),
        constant(values("uint8", 3, 3, 3, 2), (0.01, 135)),
    )
    result = Tensor("uint8", grid=(0.09, 110))
    g.op("CONV_2D", [x, kernel, bias_for(x, kernel, 3)], result, "Conv2D", **window(SAME, {}, (1, 1)))


@case(ONE_STEP)
def int8_fused_relu6_clamp(g):
    """A fused ReLU6 clamps well inside the int8 range; the bias is omitted."""
    inputs = [g.input("int8", (6, 4), (0.02, -5)), weights(5, 4, scale=0.03), None]
    result = Tensor("int8", grid=(0.1, -20))
    g.op("FULLY_CONNECTED", inputs, result, "FullyConnected", FusedActivationFunction=RELU6)


@case(ONE_STEP)
def int16_sums_past_int32(g):
    """A dense layer whose sums need more than 32 bits."""
    x = g.op("ABS", [g.input("int16", (2, 1500), (1e-4, 0))])
    kernel = constant(rng.integers(100, 128, (3, 1500)).astype("int8"), (0.01, 0))
    inputs = [x, kernel, bias_for(x, kernel, 3, "int64")]
    g.op("FULLY_CONNECTED", inputs, Tensor("int16", grid=(0.1, 0)), "FullyConnected")


@case(CLOSE)
def packed_weights(g):
    """Constants of 2 and 4 bits, whose last byte is not full."""
    for type, size, zero_point in (("int2", 4, 0), ("int4", 8, 0), ("uint4", 8, 5)):
        stored = Tensor(type, (3, 5), (0.25, zero_point), values("uint8", size))
        g.op("ADD", [g.input("float32", (5,)), g.op("DEQUANTIZE", [stored], "float32")])


def sparse(dense, block):
    """A matrix stored as the blocks of it that are not zero."""
    rows, columns = (size // side for size, side in zip(dense.shape, block, strict=True))
    blocks = dense.reshape(rows, block[0], columns, block[1]).transpose(0, 2, 1, 3)
    is_kept = rng.random((rows, columns)) < 0.5
    kept = Table(
        "DimensionMetadata",
        Format=1,
        ArraySegmentsType=1,
        ArraySegments=Table("Int32Vector", Values=ints([0, *is_kept.sum(1).cumsum()])),
        ArrayIndicesType=3,
        ArrayIndices=Table("Uint8Vector", Values=is_kept.nonzero()[1].astype("uint8")),
    )
    blocked = [axis for axis in range(2) if block[axis] > 1]
    first, *inner = (Table("DimensionMetadata", DenseSize=n) for n in (rows, *(block[a] for a in blocked)))
    layout = {
        "TraversalOrder": ints(range(2 + len(blocked))),
        "BlockMap": ints(blocked),
        "DimMetadata": [first, kept, *inner],
    }
    return Tensor(dense.dtype.name, dense.shape, data=blocks[is_kept], sparsity=layout)


@case(CLOSE)
def sparse_weights(g):
    """Sparse weights with and without blocks, given to DENSIFY or straight to a layer."""
    x = g.input("float32", (2, 12))
    g.op("FULLY_CONNECTED", [x, sparse(floats(6, 12), (1, 4)), floats(6)], options="FullyConnected")
    g.op("DENSIFY", [sparse(floats(6, 12), (2, 3))])
    g.op("DEQUANTIZE", [g.op("DENSIFY", [sparse(values("float16", 5, 7), (1, 1))])], "float32")

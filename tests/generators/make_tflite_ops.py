"""Writes the TFLite cases that are built operator by operator, with LiteRT's answers.

    python -m tests.generators.make_tflite_ops [NAME]...

One interpreter serves all the runs of a case, so later runs show the state that earlier ones left.
"""

import json
import sys
import zlib
from importlib.metadata import version
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from flatbuffers import flexbuffers

from tests.generators.tflite_builder import (
    Graph,
    Table,
    Tensor,
    constant,
    ints,
    model_table,
    packed,
    variable,
)

ROOT = Path(__file__).parents[1] / "cases" / "tflite"
EXACT, CLOSE, ONE_STEP = (0, 0), (1e-4, 1e-5), (0, 1)  # (rtol, atol)
SAME, VALID = 0, 1
RELU, RELU_N1_TO_1, RELU6, TANH = 1, 2, 3, 4
KERNELS = {
    "reference": OpResolverType.BUILTIN_REF,
    "optimised": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
}
CASES = {}
rng = np.random.default_rng()


def case(tolerance, runs=1, kernels="reference"):
    """Register a function that fills a graph, and returns any subgraphs. Its docstring describes the case."""
    return lambda build: CASES.setdefault(build.__name__, (build, tolerance, runs, kernels))


def values(type, *shape):
    if type == "bool":
        return np.asarray(rng.random(shape) < 0.5)
    if type.startswith("float"):
        return np.asarray(rng.uniform(-2, 2, shape), type)
    limits = np.iinfo(type)
    low, high = (limits.min, limits.max) if limits.bits <= 16 else (max(limits.min, -9), 9)
    return np.asarray(rng.integers(low, high, shape, endpoint=True), type)


def floats(*shape):
    return values("float32", *shape)


def weights(*shape, scale=0.01, axis=None):
    """Symmetric int8 weights, with a scale for each position on `axis`."""
    data = np.maximum(values("int8", *shape), -127)
    return constant(data, (scale, 0) if axis is None else (scale * rng.uniform(0.5, 1, shape[axis]), 0, axis))


def bias_for(x, kernel, count, type="int32"):
    return constant(
        rng.integers(-3000, 3000, count).astype(type), (x.grid[0] * np.float32(kernel.grid[0]), 0)
    )


def window(padding, size, stride, **fields):
    strides = {"StrideH": stride[0], "StrideW": stride[1]}
    return {
        "Padding": padding,
        **strides,
        **(size and {"FilterHeight": size[0], "FilterWidth": size[1]}),
        **fields,
    }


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


@case(EXACT)
def shapes_and_moves(g):
    """Ops that only rearrange values, and those that read a shape."""
    x = g.input("float32", (2, 4, 6, 4))
    g.op("RANK", [x], "int32")
    g.op("ZEROS_LIKE", [x])
    g.op("BROADCAST_TO", [floats(6, 1), g.op("BROADCAST_ARGS", [[3, 1, 1], [6, 2]])])
    g.op(
        "SQUEEZE", [g.op("RESHAPE", [x], options="Reshape", NewShape=ints([1, -1, 1, 8]))], options="Squeeze"
    )
    g.op("SPLIT_V", [x, [1, -1, 2], -2], ["float32"] * 3, "SplitV", NumSplits=3)
    g.op("SLICE", [x, [1, 0, 2, 1], [-1, 2, -1, 0]])
    g.op("STRIDED_SLICE", [x, [0, 1, 2, 1], [1, 2, 3, 2], [1, 1, 2, 1]], options="StridedSlice", Offset=True)
    amounts = [[0, 0], [1, 2], [3, 0], [0, 1]]
    g.op("PADV2", [x, amounts, 1.5])
    g.op("PADV2", [x, amounts, g.input("float32", ())])
    for mode in range(2):
        g.op("MIRROR_PAD", [x, amounts], options="MirrorPad", Mode=mode)
    g.op("SPACE_TO_DEPTH", [x], options="SpaceToDepth", BlockSize=2)
    g.op("DEPTH_TO_SPACE", [x], options="DepthToSpace", BlockSize=2)
    blocks = g.op("SPACE_TO_BATCH_ND", [x, [2, 3], [[1, 1], [2, 1]]])
    g.op("BATCH_TO_SPACE_ND", [blocks, [2, 3], [[0, 1], [1, 3]]])
    g.op("REVERSE_SEQUENCE", [x, [5, 2]], options="ReverseSequence", SeqDim=2, BatchDim=0)


@case(CLOSE, runs=3)
def positions_from_data(g):
    """Sorting, running sums, and reads and writes at computed places."""
    x, ids = g.input("float32", (4, 5)), g.input("int32", (12,))
    g.op("UNIQUE", [ids], ["int32", "int64"], "Unique", IdxOutType=4)
    g.op("TOPK_V2", [ids, 5], ["int32", "int32"])
    g.op("REDUCE_MIN", [x, 0], options="Reducer")
    g.op("CUMSUM", [x, 1], options="Cumsum", Exclusive=True, Reverse=True)
    g.op("DYNAMIC_UPDATE_SLICE", [x, floats(2, 2), g.input("int32", (2,))])
    g.op("SCATTER_ND", [[[1], [3], [1], [0]], x, [6, 5]], "float32")
    g.op("GATHER", [x, [[0, 4], [1, 1], [3, 2], [4, 0]]], options="Gather", Axis=1, BatchDims=-1)
    rows = g.op("FLOOR_MOD", [ids, 7])
    for table in (floats(7, 3), weights(7, 3), weights(7, 3, axis=0)):
        g.op("EMBEDDING_LOOKUP", [rows, table], "float32")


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


@case(EXACT)
def int8_stored_values(g):
    """Padding is the zero point, a mean's ties go away from zero, and comparisons see real values."""
    x, y = g.input("int8", (1, 6, 6, 2), (0.1, -20)), g.input("int8", (6, 2), (0.07, 9))
    g.op("PAD", [x, [[0, 0], [1, 0], [0, 2], [0, 0]]])
    g.op("SPACE_TO_BATCH_ND", [x, [2, 2], [[1, 1], [0, 2]]])
    g.op("AVERAGE_POOL_2D", [x], options="Pool2D", **window(SAME, (2, 3), (1, 2)))
    g.op("MAX_POOL_2D", [x], options="Pool2D", **window(VALID, (2, 1), (2, 1), FusedActivationFunction=RELU6))
    g.op("RESIZE_NEAREST_NEIGHBOR", [x, [9, 4]], options="ResizeNearestNeighbor", AlignCorners=True)
    g.op("REDUCE_MAX", [x, [1]], options="Reducer")
    g.op("GREATER", [x, y], "bool")


@case(ONE_STEP)
def uint8_concat_rescales(g):
    """Parts whose scale is not the output's are brought to it."""
    parts = [g.input("uint8", (3, 4), grid) for grid in ((0.1, 128), (0.04, 17))]
    g.op("CONCATENATION", parts, options="Concatenation", Axis=-1)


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
def int16_sums_past_int32(g):
    """A dense layer whose sums need more than 32 bits."""
    x = g.op("ABS", [g.input("int16", (2, 1500), (1e-4, 0))])
    kernel = constant(rng.integers(100, 128, (3, 1500)).astype("int8"), (0.01, 0))
    inputs = [x, kernel, bias_for(x, kernel, 3, "int64")]
    g.op("FULLY_CONNECTED", inputs, Tensor("int16", grid=(0.1, 0)), "FullyConnected")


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


def lstm_weights(features, units, outputs=None, coupled=False, peepholes=False):
    """An LSTM's 17 weights. With `outputs`, it has a projection."""

    def gates(count, *shape):
        return [None if coupled else floats(*shape) / 2, *(floats(*shape) / 2 for _ in range(count - 1))]

    peeks = gates(3, units) if peepholes else [None] * 3
    projection = [floats(outputs, units), floats(outputs)] if outputs else [None] * 2
    return [
        *gates(4, units, features),
        *gates(4, units, outputs or units),
        *peeks,
        *gates(4, units),
        *projection,
    ]


@case(CLOSE, runs=3)
def lstm_variants_keep_state(g):
    """Peepholes, a projection, coupled gates, layer norms, clipping and both directions."""
    x, row = g.input("float32", (2, 3, 4)), g.input("float32", (2, 4))
    tanh, name = {"FusedActivationFunction": TANH}, "UnidirectionalSequenceLSTM"
    inputs = [x, *lstm_weights(4, 5, 3, peepholes=True), variable((2, 3)), variable((2, 5))]
    g.op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, options=name, CellClip=0.6, ProjClip=1.2, **tanh)
    inputs = [x, *lstm_weights(4, 5, coupled=True), variable((3, 5)), variable((3, 5)), None, *floats(3, 5)]
    g.op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, options=name, TimeMajor=True, **tanh)
    inputs = [row, *lstm_weights(4, 5), variable((2, 5)), variable((2, 5)), *floats(4, 5)]
    g.op("LSTM", inputs, options="LSTM", FusedActivationFunction=RELU)
    # LiteRT misplaces the state of a merged layer unless time is the first axis.
    for merged in (False, True):
        inputs = [
            x,
            *lstm_weights(4, 5),
            *lstm_weights(4, 5),
            *(variable((2 + merged, 5)) for _ in range(4)),
            *[None] * 9,
        ]
        fields = {"MergeOutputs": merged, "TimeMajor": merged, **tanh}
        g.op(
            "BIDIRECTIONAL_SEQUENCE_LSTM",
            inputs,
            ["float32"] * (2 - merged),
            "BidirectionalSequenceLSTM",
            **fields,
        )


@case((0, 2), runs=3)
def int8_lstm_keeps_state(g):
    """An LSTM with int8 activations and an int16 memory."""
    x, hidden = g.input("int8", (2, 4, 6), (0.02, -5)), (0.007, 3)
    fed, held = ([weights(5, size, scale=scale) for scale in (0.004, 0.005, 0.006, 0.003)] for size in (6, 5))
    states = [variable((2, 5), "int8", hidden), variable((2, 5), "int16", (2**-12, 0))]
    inputs = [
        x,
        *fed,
        *held,
        *[None] * 3,
        *(bias_for(x, w, 5) for w in fed),
        None,
        None,
        *states,
        *[None] * 4,
    ]
    extra = [*(Tensor(shape=(0,)) for _ in range(4)), Tensor("int8", (0,), hidden)]
    fields = {"FusedActivationFunction": TANH, "CellClip": 10}
    g.op(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        inputs,
        Tensor("int8", grid=hidden),
        "UnidirectionalSequenceLSTM",
        extra,
        **fields,
    )


@case(CLOSE, runs=4)
def rnn_and_svdf_keep_state(g):
    """The simple recurrent layers, and SVDF's sliding memory."""
    x, row = g.input("float32", (2, 3, 4)), g.input("float32", (2, 4))

    def layer(batch):
        return [floats(5, 4) / 2, floats(5, 5) / 2, floats(5), variable((batch, 5))]

    tanh = {"FusedActivationFunction": TANH}
    g.op("RNN", [row, *layer(2)], options="RNN", FusedActivationFunction=RELU)
    g.op("UNIDIRECTIONAL_SEQUENCE_RNN", [x, *layer(2)], options="SequenceRNN", **tanh)
    inputs = [x, *layer(3), *layer(3), None, None, None]
    g.op(
        "BIDIRECTIONAL_SEQUENCE_RNN",
        inputs,
        ["float32"] * 2,
        "BidirectionalSequenceRNN",
        TimeMajor=True,
        **tanh,
    )
    inputs = [row, floats(6, 4), floats(6, 3), floats(3), variable((2, 18))]
    g.op("SVDF", inputs, options="SVDF", Rank=2, FusedActivationFunction=RELU)


@case(CLOSE, runs=3)
def variable_tensor_as_a_result(g):
    """A variable tensor that one operator reads and a later one writes."""
    earlier = variable((2, 3))
    g.outputs = [g.op("ADD", [g.input("float32", (2, 3)), earlier])]
    g.op("MUL", [*g.outputs, 0.5], earlier)


@case(CLOSE, runs=4)
def variables_through_control_flow(g):
    """A resource variable that CALL_ONCE sets, and that a loop and a branch change."""

    def handle(graph):
        return graph.op("VAR_HANDLE", [], "resource", "VarHandle", Container="", SharedName="total")

    def read(graph, resource):
        return graph.op("READ_VARIABLE", [resource], "float32")

    def arguments():
        return Tensor("int32"), Tensor("float32", (3,))

    start, test, body = Graph(), Graph(*arguments()), Graph(*arguments())
    start.op("ASSIGN_VARIABLE", [handle(start), floats(3)], [])
    test.op("LESS", [test.inputs[0], 3], "bool")
    (count, step), total = body.inputs, handle(body)
    body.op("ASSIGN_VARIABLE", [total, body.op("ADD", [read(body, total), step])], [])
    body.outputs = [body.op("ADD", [count, 1]), body.op("MUL", [step, 0.5], Tensor("float32", (3,)))]
    halve, keep = Graph(Tensor("float32", (3,))), Graph(Tensor("float32", (3,)))
    total = handle(halve)
    halve.op("ASSIGN_VARIABLE", [total, halve.op("MUL", [read(halve, total), 0.5])], [])
    halve.op("NEG", halve.inputs)
    keep.op("ABS", keep.inputs)

    x, flag = g.input("float32", (3,)), g.input("bool", (1,))
    g.op("CALL_ONCE", [], [], "CallOnce", InitSubgraphIndex=1)
    g.op("WHILE", [0, x], list(arguments()), "While", CondSubgraphIndex=2, BodySubgraphIndex=3)
    g.op("IF", [flag, x], "float32", "If", ThenSubgraphIndex=4, ElseSubgraphIndex=5)
    read(g, handle(g))
    return start, test, body, halve, keep


@case(CLOSE)
def composite_runs_its_decomposition(g):
    """STABLEHLO_COMPOSITE means whatever its subgraph computes."""
    inner = Graph(Tensor("float32", (2, 3)))
    inner.op("MUL", [inner.inputs[0], inner.op("LOGISTIC", inner.inputs)])
    fields = {
        "Name": "example.swish",
        "DecompositionSubgraphIndex": 1,
        "CompositeAttributes": np.frombuffer(flexbuffers.Dumps({}), "uint8"),
    }
    g.op("STABLEHLO_COMPOSITE", [g.input("float32", (2, 3))], options="StableHLOComposite", **fields)
    return [inner]


@case(CLOSE, runs=2)
def non_max_suppression(g):
    """Hard and soft suppression, with results padded to the size that was asked for."""
    boxes, scores = g.input("float32", (20, 4)), g.input("float32", (20,))
    g.op("NON_MAX_SUPPRESSION_V4", [boxes, scores, 12, 0.2, 0.1], ["int32", "int32"])
    g.op("NON_MAX_SUPPRESSION_V5", [boxes, scores, 4, 0.4, 0.1, 0.3], ["int32", "float32", "int32"])


def detections(g, inputs, **options):
    scales = {"y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0}
    options = {
        "num_classes": 3,
        "max_classes_per_detection": 1,
        "nms_iou_threshold": 0.3,
        **scales,
        **options,
    }
    g.op("TFLite_Detection_PostProcess", inputs, ["float32"] * 4, bytes(flexbuffers.Dumps(options)))


@case(CLOSE, runs=2)
def detection_post_process(g):
    """SSD's last op, with both kinds of suppression, and with two classes for each box."""
    anchors = rng.uniform(0.2, 0.6, (30, 4)).astype("float32")
    inputs = [g.input("float32", (1, 30, 4)), g.input("float32", (1, 30, 4)), anchors]
    detections(g, inputs, max_detections=5, nms_score_threshold=0.0)
    detections(g, inputs, max_detections=3, nms_score_threshold=0.0, max_classes_per_detection=2)
    detections(
        g, inputs, max_detections=7, nms_score_threshold=0.0, use_regular_nms=True, detections_per_class=3
    )
    detections(g, inputs, max_detections=20, nms_score_threshold=1.6, use_regular_nms=True)


@case(CLOSE, runs=2)
def detection_post_process_uint8(g):
    """Quantised boxes, scores and anchors. Equal scores keep their order."""
    anchors = constant(rng.integers(50, 150, (60, 4)).astype("uint8"), (0.004, 0))
    inputs = [g.input("uint8", (1, 60, 4), (0.02, 128)), g.input("uint8", (1, 60, 3), (1 / 256, 0)), anchors]
    detections(g, inputs, max_detections=6, nms_score_threshold=0.5)


def write(name):
    global rng
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    (build, (rtol, atol), runs, kernels), graph = CASES[name], Graph()
    content = packed(model_table(graph, *(build(graph) or ())))
    interpreter = Interpreter(model_content=content, experimental_op_resolver_type=KERNELS[kernels])
    interpreter.allocate_tensors()
    folder = ROOT / name
    folder.mkdir(exist_ok=True)
    for run in range(runs):
        arrays = {}
        for details, tensor in zip(interpreter.get_input_details(), graph.inputs, strict=True):
            arrays[f"in:{details['name']}"] = array = values(tensor.type, *tensor.shape)
            interpreter.set_tensor(details["index"], array)
        interpreter.invoke()
        for position, details in enumerate(interpreter.get_output_details()):
            arrays[f"out:{position}"] = interpreter.get_tensor(details["index"])
        np.savez_compressed(folder / f"run{run}.npz", **arrays)
    (folder / "model.tflite").write_bytes(content)
    reference = f"ai-edge-litert {version('ai-edge-litert')}, {kernels} kernels"
    spec = {
        "model": "model.tflite",
        "about": build.__doc__,
        "reference": reference,
        "rtol": rtol,
        "atol": atol,
    }
    (folder / "case.json").write_text(json.dumps(spec, indent=2) + "\n")


if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        write(name)

"""Ops that rearrange, pick or search stored values."""

import numpy as np

from tests.generators.tflite.builder import constant, ints
from tests.generators.tflite.parts import (
    CLOSE,
    EXACT,
    ONE_STEP,
    RELU6,
    SAME,
    VALID,
    case,
    floats,
    values,
    weights,
    window,
)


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


@case(EXACT)
def labels_and_masks_that_mislead(g):
    """A symmetric table that is labelled uint8 holds int8, and the begin mask of a dropped axis counts."""
    x = g.input("float32", (4, 3))
    for grid in ((0.5, 0), ([0.5, 2.0, 0.25], 0, 0)):
        table = constant(values("uint8", 3, 4), grid)
        g.op("EMBEDDING_LOOKUP", [[2, 0], table], "float32")
    g.op("STRIDED_SLICE", [x, [2], [3], [1]], options="StridedSlice", BeginMask=1, ShrinkAxisMask=1)
    g.op("CAST", [g.op("MUL", [x, np.float32([1e3, 3e9, 1e19])], options="Mul")], ["int32"])

"""Pooling, and MediaPipe's pair of ops that undo it."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import arith, nn, tensor
from stepwell.dialects.define import check
from stepwell.dialects.nn.windows import explicit_padding, per_axis, sliding_windows
from stepwell.frontends.tflite.node import NONE, Node, activated, clipped, computes, converts, stored_range
from stepwell.frontends.tflite.ops.layers import c_padding, c_struct
from stepwell.ir import Value
from stepwell.ir.types import F32, I64, is_float, value_range


def _pooled(node: Node, x: Value, combine: str) -> Value:
    kernel = [node.option("FilterHeight"), node.option("FilterWidth")]
    strides = [node.option("StrideH"), node.option("StrideW")]
    padding = node.padding
    return nn.pool(x, combine=combine, kernel=kernel, strides=strides, padding=padding, channels_last=True)


@converts("MAX_POOL_2D", "AVERAGE_POOL_2D")
def pool(node: Node) -> Value:
    x, combine = node.input(0), "max" if node.kind == "MAX_POOL_2D" else "mean"
    if is_float(x.dtype):
        return activated(_pooled(node, x, combine), node.activation)
    if combine == "max":
        result = _pooled(node, x, combine)
    else:
        # A mean of stored values is often a tie, and all of LiteRT's kernels round those away from zero.
        mean = _pooled(node, arith.cast(x, F32), combine)
        result = arith.cast(arith.where(mean < 0, mean - 0.5, mean + 0.5), x.dtype)
    return result if node.activation == NONE else clipped(result, *stored_range(node.activation, node.output))


@computes("L2_POOL_2D")
def l2_pool(node: Node) -> Value:
    x = node.input(0)
    return arith.sqrt(_pooled(node, x * x, "mean"))


def _mediapipe_window(node: Node) -> tuple[Sequence[int], Sequence[int], str]:
    """The kernel, the strides and the padding."""
    padding, across, down, width, height = c_struct(node, 5)
    check(node.input(0).rank == 4, f"the input must have rank 4, but is {node.input(0).type}")
    kernel = per_axis((height, width), 2, "window sizes")
    return kernel, per_axis((down, across), 2, "strides"), c_padding(padding)


@converts("MaxPoolingWithArgmax2D")
def max_pool_with_taps(node: Node) -> tuple[Value, Value]:
    """The second result numbers each maximum's place in its window. MediaPipe adds 0.1 to that."""
    x, (kernel, strides, padding) = node.input(0), _mediapipe_window(node)
    amounts = explicit_padding(padding, x.shape[1:3], kernel, strides)
    windows = sliding_windows(x, kernel, strides, (1, 1), amounts, value_range(x.dtype)[0])
    windows = nn.reshape(windows, shape=(*windows.shape[:3], kernel[0] * kernel[1], x.shape[3]))
    taps = arith.cast(nn.arg_reduce(windows, combine="max", axis=3), F32) + 0.1
    return activated(nn.reduce(windows, combine="max", axes=[3]), c_struct(node, 6)[5]), taps


@converts("MaxUnpooling2D")
def max_unpool(node: Node) -> Value:
    x, (kernel, strides, padding) = node.input(0), _mediapipe_window(node)
    check(node.input(1).dtype == F32, "only MediaPipe's form, whose indices are float32, is supported")
    taps = tensor.conform(arith.cast(node.input(1), I64), x.shape)
    sizes = [size * count for size, count in zip(x.shape[1:3], kernel, strict=True)]
    (top, _), (left, _) = explicit_padding(padding, sizes, kernel, strides)
    rows = nn.positions(x.shape, 1) * strides[0] - top + taps / kernel[1]
    columns = nn.positions(x.shape, 2) * strides[1] - left + arith.rem(taps, kernel[1])
    blank = nn.full(arith.scalar(0, x.dtype), shape=(x.shape[0], *sizes, x.shape[3]))
    return tensor.scatter(blank, x, rows, columns, axes=[0, None, None, 3])

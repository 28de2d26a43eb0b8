"""Convolutions, and cutting images into their windows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from stepwell.dialects import nn
from stepwell.dialects.nn.windows import sliding_windows
from stepwell.frontends.torch.node import Node, converts, per_axis
from stepwell.frontends.torch.ops.linear import factor
from stepwell.ir import Dim, Value, dims

_NAMED_PADDINGS = {"same": "same_upper", "valid": "valid"}


def batched(x: Value, spatial: int, layer: Callable[[Value], Value | Sequence[Value]]) -> Sequence[Value]:
    """Apply a layer of [batch, channels, *space] to an input that may lack the batch."""
    is_single = x.rank == spatial + 1
    found = layer(nn.unsqueeze(x, axes=[0]) if is_single else x)
    results = [found] if isinstance(found, Value) else found
    return [nn.squeeze(result, axes=[0]) for result in results] if is_single else results


def on_both_sides(padding: Sequence[Dim] | Dim, count: int) -> list[tuple[Dim, Dim]]:
    return [(amount, amount) for amount in per_axis(padding, count)]


@converts("convolution", "_convolution", "conv1d", "conv2d", "conv3d")
def convolution(
    node: Node,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Sequence[int] = (1,),
    padding: Sequence[Dim] | str = (0,),
    dilation: Sequence[int] = (1,),
    transposed: bool = False,
    output_padding: Sequence[Dim] = (0,),
    groups: int = 1,
) -> Sequence[Value]:
    rank = weight.rank - 2
    weight = factor(node, weight)
    bias = None if bias is None else factor(node, bias)
    strides, dilations = per_axis(stride, rank), per_axis(dilation, rank)
    options: dict[str, Any] = {"strides": strides, "dilations": dilations, "groups": groups}

    def layer(x: Value) -> Value:
        if isinstance(padding, str):
            return nn.conv(x, weight, bias, padding=_NAMED_PADDINGS[padding], **options)
        if not transposed:
            return nn.conv(x, weight, bias, padding=on_both_sides(padding, rank), **options)
        amounts = zip(per_axis(padding, rank), per_axis(output_padding, rank), strict=True)
        return nn.conv_transpose(
            x, weight, bias, crop=[(cut, cut - more) for cut, more in amounts], **options
        )

    return batched(factor(node, x), rank, layer)


@converts("conv_transpose1d", "conv_transpose2d", "conv_transpose3d")
def conv_transpose(
    node: Node,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Sequence[int] = (1,),
    padding: Sequence[Dim] = (0,),
    output_padding: Sequence[Dim] = (0,),
    groups: int = 1,
    dilation: Sequence[int] = (1,),
) -> Sequence[Value]:
    return convolution(node, x, weight, bias, stride, padding, dilation, True, output_padding, groups)


@converts("im2col")
def im2col(
    x: Value,
    kernel_size: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
    stride: Sequence[int],
) -> Sequence[Value]:
    def layer(x: Value) -> Value:
        kernel, strides, dilations = (per_axis(sizes, 2) for sizes in (kernel_size, stride, dilation))
        windows = sliding_windows(
            nn.move_axis(x, 1, -1), kernel, strides, dilations, on_both_sides(padding, 2)
        )
        columns = nn.transpose(windows, order=[0, 5, 3, 4, 1, 2])
        batch, *sizes = columns.shape
        return nn.reshape(columns, shape=[batch, dims.product(sizes[:3]), dims.product(sizes[3:])])

    return batched(x, 2, layer)


@converts("col2im")
def col2im(
    x: Value,
    output_size: Sequence[Dim],
    kernel_size: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
    stride: Sequence[int],
) -> Sequence[Value]:
    def layer(x: Value) -> Value:
        return nn.fold_windows(
            x,
            size=per_axis(output_size, 2),
            kernel=per_axis(kernel_size, 2),
            strides=per_axis(stride, 2),
            dilations=per_axis(dilation, 2),
            padding=on_both_sides(padding, 2),
        )

    return batched(x, 1, layer)

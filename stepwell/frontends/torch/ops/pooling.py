"""Pooling over one, two or three axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from stepwell.dialects import nn
from stepwell.frontends.torch.node import Node, converts, per_axis
from stepwell.frontends.torch.ops.convolution import batched, on_both_sides
from stepwell.ir import Dim, Value


def _pooling(rank: int) -> None:
    def window(kernel: Sequence[Dim], stride: Sequence[int], padding: Sequence[Dim], ceil_mode: bool) -> Any:
        return {
            "kernel": per_axis(kernel, rank),
            "strides": per_axis(stride or kernel, rank),
            "padding": on_both_sides(padding, rank),
            "ceil_mode": ceil_mode,
        }

    @converts(f"max_pool{rank}d", f"max_pool{rank}d_with_indices")
    def max_pool(
        node: Node,
        x: Value,
        kernel_size: Sequence[Dim],
        stride: Sequence[int] = (),
        padding: Sequence[Dim] = (0,),
        dilation: Sequence[int] = (1,),
        ceil_mode: bool = False,
    ) -> Sequence[Value]:
        options = window(kernel_size, stride, padding, ceil_mode) | {"dilations": per_axis(dilation, rank)}
        if len(node.call.results) > 1:
            return batched(x, rank, lambda x: nn.max_pool_with_indices(x, **options))
        return batched(x, rank, lambda x: nn.pool(x, combine="max", **options))

    @converts(f"avg_pool{rank}d")
    def avg_pool(
        x: Value,
        kernel_size: Sequence[Dim],
        stride: Sequence[int] = (),
        padding: Sequence[Dim] = (0,),
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Sequence[Value]:
        options = window(kernel_size, stride, padding, ceil_mode)
        if divisor_override is not None:
            return batched(x, rank, lambda x: nn.pool(x, combine="add", **options) / divisor_override)
        return batched(
            x, rank, lambda x: nn.pool(x, combine="mean", count_padding=count_include_pad, **options)
        )

    @converts(f"adaptive_avg_pool{rank}d", *[f"_adaptive_avg_pool{rank}d"] * (rank > 1))
    def adaptive_avg_pool(x: Value, output_size: Sequence[Dim]) -> Sequence[Value]:
        return batched(
            x, rank, lambda x: nn.adaptive_pool(x, combine="mean", size=per_axis(output_size, rank))
        )

    @converts(f"adaptive_max_pool{rank}d")
    def adaptive_max_pool(x: Value, output_size: Sequence[Dim]) -> Sequence[Value]:
        return batched(
            x, rank, lambda x: nn.adaptive_max_pool_with_indices(x, size=per_axis(output_size, rank))
        )


_pooling(1)
_pooling(2)
_pooling(3)

"""Turning products of dequantised tensors into integer products.

Quantised models are often written as float layers between `dequantize` and `quantize`. A scale that is the
same all along the summed axes can be applied after the sum, which is then exact and in narrow integers.
This must run before constants are folded, while the weights are still 8-bit.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from stepwell.dialects import arith, nn, tensor
from stepwell.ir import Dim, Module, Op, Value, dims
from stepwell.ir.rewriter import Replacement, rewrite, rule
from stepwell.ir.types import F32

_LONGEST_SUM = (2**31 - 1) // 255**2
"""More products of centred 8-bit values than this could overflow int32."""


class _Quantized(NamedTuple):
    """Real values as `steps * scale`. The scale has the rank of the steps, and broadcasts against them."""

    steps: Value
    scale: Value

    def is_uniform_along(self, axes: Iterable[int]) -> bool:
        return all(self.scale.shape[axis] == 1 for axis in axes)


def use_integer_ops(module: Module) -> None:
    """Compute convolutions and matrix products of dequantised 8-bit tensors in integers."""
    if any(op.name == "nn.dequantize" for op in module.body.walk()):
        rewrite(module, [integer_conv, integer_matmul])


def _as_quantized(value: Value) -> _Quantized | None:
    """The integers behind a dequantised 8-bit tensor, which may since have been transposed or reshaped."""
    moves, source = [], value.op
    while source is not None and source.name in ("nn.transpose", "nn.reshape"):
        moves.append(source)
        source = source.operands[0].op
    if source is None or source.name != "nn.dequantize":
        return None
    stored, scale, *zero_point = source.operands
    if stored.dtype.itemsize != 1 or scale.dtype != F32 or stored.shape != source.result.shape:
        return None
    steps = nn.centered(stored, *zero_point)
    scale = tensor.reshape(scale, shape=[1] * (steps.rank - scale.rank) + list(scale.shape))
    for move in reversed(moves):
        if move.name == "nn.transpose":
            steps, scale = (nn.transpose(x, order=move["order"]) for x in (steps, scale))
        elif scale.size == 1:
            steps = tensor.reshape(steps, shape=move.result.shape)
            scale = tensor.reshape(scale, shape=[1] * steps.rank)
        else:
            return None
    return _Quantized(steps, scale)


def _cannot_overflow(terms: Dim) -> bool:
    return dims.proven(terms <= _LONGEST_SUM)


@rule("nn.conv")
def integer_conv(op: Op) -> Replacement:
    x, weights, bias = _as_quantized(op.operands[0]), _as_quantized(op.operands[1]), op.operands[2:]
    if x is None or weights is None or not _cannot_overflow(dims.product(weights.steps.shape[1:])):
        return None
    if x.scale.size != 1 or not weights.is_uniform_along(range(1, weights.steps.rank)):
        return None
    sums, axis = nn.conv(x.steps, weights.steps, **op.attributes), -1 if op["channels_last"] else 1
    scale = x.scale * weights.scale
    scale = tensor.reshape(scale, shape=()) if scale.size == 1 else nn.along_axis(scale, sums, axis)
    result = arith.cast(sums, F32) * scale
    return result + nn.along_axis(bias[0], result, axis) if bias else result


@rule("nn.matmul")
def integer_matmul(op: Op) -> Replacement:
    a, b = map(_as_quantized, op.operands)
    if a is None or b is None or min(a.steps.rank, b.steps.rank) < 2:
        return None
    if not (a.is_uniform_along([-1]) and b.is_uniform_along([-2]) and _cannot_overflow(b.steps.shape[-2])):
        return None
    return arith.cast(nn.matmul(a.steps, b.steps), F32) * (a.scale * b.scale)

"""Fourier transforms. Complex numbers lie along a last axis of size 2."""

from __future__ import annotations

from stepwell.dialects import arith, nn, shapes, tensor
from stepwell.dialects.define import check, normalize_axis
from stepwell.frontends.onnx.node import Node, converts
from stepwell.ir import Value


def _with_fixed_parts(x: Value) -> Value:
    parts = shapes.static_dims(x.shape[-1:], "whether the signal is real or complex")
    return tensor.conform(x, (*x.shape[:-1], *parts))


@converts("DFT")
def dft(node: Node) -> Value:
    x, given = _with_fixed_parts(node.x), node.optional(1)
    axis = normalize_axis(node.axis(2, default=-2), x.rank)
    inverse, onesided = node.flag("inverse"), node.flag("onesided")
    implied = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
    length = implied if given is None else shapes.dim_of(given)
    return nn.dft(x, axis=axis, length=length, inverse=inverse, onesided=onesided)


@converts("STFT")
def stft(node: Node) -> Value:
    x, window, given = node.x, node.optional(2), node.optional(3)
    # PyTorch exports a real signal without the last axis.
    x = nn.unsqueeze(x, axes=[2]) if x.rank == 2 else _with_fixed_parts(x)
    check(x.rank == 3, f"the signal must have rank 3, but is {x.type}")
    implied = x.shape[1] if window is None else window.size
    length = implied if given is None else shapes.dim_of(given)
    step = shapes.dim_of(node.input(1))
    return nn.stft(x, window, length=length, step=step, onesided=node.flag("onesided"))


@converts("MelWeightMatrix")
def mel_weight_matrix(node: Node) -> Value:
    bands, length, rate, low, high = (nn.reshape(x, shape=()) for x in node.operands)
    filters = nn.mel_filters(rate, low, high, bands=shapes.dim_of(bands), length=shapes.dim_of(length))
    return arith.cast(filters, node.dtype("output_datatype"))

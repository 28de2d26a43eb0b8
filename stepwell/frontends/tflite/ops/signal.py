"""Resampling images, and the Fourier transform with which audio models begin.

A complex64 is held as the uint64 that has its bits.
"""

from __future__ import annotations

import numpy as np

from stepwell.dialects import arith, nn, shapes, tensor
from stepwell.dialects.define import check
from stepwell.errors import UnsupportedError
from stepwell.frontends.tflite.node import Node, computes, converts
from stepwell.ir import Array, Value
from stepwell.ir.types import F32, U32, U64

LONGEST_TRANSFORM = 4096
"""A transform is a product with a matrix, whose size is the square of this."""


def _resized(node: Node, mode: str, centred: str, rounding: str) -> Value:
    check(node.input(0).rank == 4, f"the input must have rank 4, but is {node.input(0).type}")
    coordinates = "asymmetric"
    if node.option("AlignCorners"):
        coordinates, rounding = "align_corners", "round_prefer_ceil"
    elif node.option("HalfPixelCenters"):
        coordinates = centred
    return nn.resize(
        node.input(0), axes=(1, 2), sizes=node.dims(1), mode=mode, coordinates=coordinates, rounding=rounding
    )


@computes("RESIZE_BILINEAR")
def resize_bilinear(node: Node) -> Value:
    return _resized(node, "linear", "half_pixel", "floor")


@converts("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest(node: Node) -> Value:
    return _resized(node, "nearest", "tf_half_pixel_for_nn", "floor")


def _waves(length: int, count: int) -> tuple[Array, Array]:
    """The real and imaginary parts of the matrix that gives the first `count` terms of a transform."""
    turns = np.outer(np.arange(length), np.arange(count)) % length
    angles = np.arange(length) * (-2 * np.pi / length)
    return np.cos(angles).astype(F32)[turns], np.sin(angles).astype(F32)[turns]


@converts("RFFT2D")
def real_fourier_transform(node: Node) -> Value:
    x, lengths = node.input(0), shapes.static_ints(node.input(1), "the transform's lengths")
    check(
        x.rank >= 2 and len(lengths) == 2 and min(lengths) >= 1, "it needs matrices and two positive lengths"
    )
    if max(lengths) > LONGEST_TRANSFORM:
        raise UnsupportedError(f"transforms of more than {LONGEST_TRANSFORM} points are not supported")
    rows, columns = lengths
    x = nn.pad(x, low=[0] * x.rank, high=[*[0] * (x.rank - 2), rows - x.shape[-2], columns - x.shape[-1]])
    real, imaginary = (nn.matmul(x, tensor.constant(part)) for part in _waves(columns, columns // 2 + 1))
    if rows > 1:
        cosines, sines = map(tensor.constant, _waves(rows, rows))
        real, imaginary = (
            nn.matmul(cosines, real) - nn.matmul(sines, imaginary),
            nn.matmul(cosines, imaginary) + nn.matmul(sines, real),
        )
    low, high = (arith.cast(arith.bitcast(part, U32), U64) for part in (real, imaginary))
    return low | (high << 32)


@converts("REAL", "IMAG", "COMPLEX_ABS")
def from_complex(node: Node) -> Value:
    x = node.input(0)
    check(node.declared(0).type == "COMPLEX64", f"the input must be complex, but is {x.type}")
    real, imaginary = (arith.bitcast(arith.cast(bits, U32), F32) for bits in (x, x >> 32))
    if node.kind == "COMPLEX_ABS":
        return arith.sqrt(real * real + imaginary * imaginary)
    return real if node.kind == "REAL" else imaginary

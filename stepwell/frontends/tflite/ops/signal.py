"""Resampling images, and the Fourier transform with which audio models begin.

A complex64 is held as the uint64 that has its bits.
"""

from __future__ import annotations

from stepwell.dialects import nn
from stepwell.dialects.define import check
from stepwell.frontends import idioms, spectra
from stepwell.frontends.tflite.node import Node, computes, converts
from stepwell.ir import Value
from stepwell.ir.types import F32, U64


@converts("RESIZE_NEAREST_NEIGHBOR")
@computes("RESIZE_BILINEAR")
def resize(node: Node) -> Value:
    mode = "linear" if node.kind == "RESIZE_BILINEAR" else "nearest"
    corners, centres = node.option("AlignCorners"), node.option("HalfPixelCenters")
    return idioms.resized_image(node.input(0), node.dims(1), mode, corners=corners, centres=centres)


@converts("RFFT2D")
def real_fourier_transform(node: Node) -> Value:
    lengths = node.dims(1)
    check(node.input(0).rank >= 2 and len(lengths) == 2, "it needs matrices and two lengths")
    return idioms.reinterpreted(spectra.real_transform(node.input(0), lengths), U64)


@converts("REAL", "IMAG", "COMPLEX_ABS")
def from_complex(node: Node) -> Value:
    x = node.input(0)
    check(node.declared(0).type == "COMPLEX64", f"the input must be complex, but is {x.type}")
    real, imaginary = nn.unstack(idioms.reinterpreted(x, F32), axis=-1, count=2)
    if node.kind == "COMPLEX_ABS":
        return spectra.magnitude(real, imaginary)
    return real if node.kind == "REAL" else imaginary

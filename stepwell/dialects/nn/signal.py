"""Fourier transforms and filter banks. A signal's last axis has size 1 if it is real and 2 if complex."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from stepwell.dialects import arith, flow, tensor
from stepwell.dialects.arith import where
from stepwell.dialects.define import check, composite, normalize_axis
from stepwell.dialects.nn.creation import positions, zeros_like
from stepwell.dialects.nn.linear import matmul
from stepwell.dialects.nn.movement import move_axis, pad, stack, unstack
from stepwell.dialects.shapes import as_size, dim_of
from stepwell.ir import Dim, Value, dims
from stepwell.ir.types import F64

__all__ = ["dft", "mel_filters", "stft"]

_LONGEST_DIRECT = 2048
"""Up to this length a transform is one matrix product, whose matrices take at most 64 MB."""


@dataclass(frozen=True)
class _Complex:
    real: Value
    imaginary: Value

    def __mul__(self, other: _Complex) -> _Complex:
        a, b, c, d = self.real, self.imaginary, other.real, other.imaginary
        return _Complex(a * c - b * d, a * d + b * c)

    def __matmul__(self, other: _Complex) -> _Complex:
        a, b, c, d = self.real, self.imaginary, other.real, other.imaginary
        return _Complex(matmul(a, c) - matmul(b, d), matmul(a, d) + matmul(b, c))

    def conjugate(self) -> _Complex:
        return _Complex(self.real, -self.imaginary)

    def map(self, function: Callable[[Value], Value]) -> _Complex:
        return _Complex(function(self.real), function(self.imaginary))


def _roots(exponents: Value, order: Dim) -> _Complex:
    """exp(-2 pi i exponents / order)."""
    angle = arith.cast(arith.rem(exponents, order), F64) * -math.tau / order
    return _Complex(arith.cos(angle), arith.sin(angle))


def _matrix(rows: Dim, columns: Dim, order: Dim) -> _Complex:
    return _roots(positions([rows, columns], 0) * positions([rows, columns], 1), order)


def _with_length(x: Value, length: Dim) -> Value:
    """x with its last axis cut, or extended by zeros."""
    zeros = [0] * x.rank
    return tensor.conform(pad(x, low=zeros, high=[*zeros[1:], length - x.shape[-1]]), [*x.shape[:-1], length])


def _by_chirps(x: _Complex, count: Dim) -> _Complex:
    """The first `count` frequencies of the last axis, in memory linear in its length.

    Bluestein's identity makes the transform a circular convolution, of any length that is long enough. A
    square one is chosen, which products with small matrices along its two sides can transform.
    """
    *batch, length = x.real.shape
    side = as_size(dim_of(arith.ceil(arith.sqrt(arith.scalar(2 * length, F64)))))
    area = side * side
    matrix, twist = _matrix(side, side, side), _matrix(side, side, area)

    def as_square(part: Value) -> Value:
        return tensor.reshape(_with_length(part, area), shape=[*part.shape[:-1], side, side])

    def spectrum(signal: _Complex) -> _Complex:
        return ((matrix @ signal.map(as_square)) * twist) @ matrix

    def chirp(steps: Value) -> _Complex:
        return _roots(steps * steps, 2 * length)

    around = tensor.iota(size=area)
    kernel = chirp(arith.minimum(around, area - around)).conjugate()
    product = spectrum(x * chirp(tensor.iota(size=length))) * spectrum(kernel)
    convolved = (matrix @ ((product.conjugate() @ matrix) * twist)).conjugate()
    wanted = convolved.map(lambda v: _with_length(tensor.reshape(v, shape=[*batch, area]), count) / area)
    return wanted * chirp(tensor.iota(size=count))


def _transform(real: Value, imaginary: Value | None, count: Dim) -> _Complex:
    length = real.shape[-1]
    if not dims.proven(length <= _LONGEST_DIRECT):
        return _by_chirps(_Complex(real, zeros_like(real) if imaginary is None else imaginary), count)
    matrix = _matrix(length, count, length)
    if imaginary is None:
        return matrix.map(lambda part: matmul(real, part))
    return _Complex(real, imaginary) @ matrix


@composite
def dft(x: Value, *, axis: int, length: Dim, inverse: bool = False, onesided: bool = False) -> Value:
    """The discrete Fourier transform along an axis, which is first cut or extended by zeros to `length`.

    A `onesided` transform gives only the frequencies up to length / 2; its inverse takes just those, and
    gives a real signal. Sums are taken in float64.
    """
    axis, length = normalize_axis(axis, x.rank), as_size(length, "the length")
    has_parts = axis < x.rank - 1 and x.shape[-1] in (1, 2)
    check(has_parts, "the last axis must hold one or two parts of each number")
    flow.require(length >= 1, "a transform cannot have the length 0")
    count = length // 2 + 1 if onesided and not inverse else length
    split = unstack(move_axis(arith.cast(x, F64), axis, -2), axis=-1, count=1 if x.shape[-1] == 1 else 2)
    parts = [_with_length(part, length) for part in split]
    if inverse and onesided:
        # Each frequency but the first and the middle one also stands for its mirror image.
        twice = tensor.iota(size=length) * 2
        copies = arith.cast((twice > 0) & (twice < length), F64) + arith.cast(twice <= length, F64)
        parts = [part * copies for part in parts]
    imaginary = parts[1] if len(parts) == 2 else None
    if inverse and imaginary is not None:
        imaginary = -imaginary
    result = _transform(parts[0], imaginary, count)
    result = result.conjugate().map(lambda part: part / length) if inverse else result
    kept = [result.real] if inverse and onesided else [result.real, result.imaginary]
    return arith.cast(move_axis(stack(*kept, axis=-1), -2, axis), x.dtype)


@composite
def stft(x: Value, window: Value | None = None, *, length: Dim, step: Dim, onesided: bool = True) -> Value:
    """The `dft` of each frame of [batch, samples, parts], as [batch, frames, frequencies, 2]."""
    check(x.rank == 3, "the signal must have rank 3")
    batch, samples, parts = x.shape
    length, step = as_size(length, "the length"), as_size(step, "the step")
    flow.require(step >= 1, "frames cannot be 0 samples apart")
    flow.require(length <= samples, "a frame of {} samples does not fit a signal of {}", length, samples)
    sample, frame, offset, part = dims.indices(4)
    shape = [batch, as_size(dims.floordiv(samples - length, step) + 1), length, parts]
    frames = tensor.view(x, shape=shape, index=[sample, frame * step + offset, part])
    if window is not None:
        window = tensor.conform(window, [length], "the window has {} samples, but a frame has {}")
        frames = frames * tensor.spread(window, shape, [2])
    return dft(frames, axis=2, length=length, onesided=onesided)


@composite
def mel_filters(rate: Value, low: Value, high: Value, *, bands: Dim, length: Dim) -> Value:
    """Triangular filters [length // 2 + 1, bands] in float64, evenly spaced in mels from `low` to `high` Hz.

    Their corners are rounded down to whole frequencies of a transform of `length` samples, as in ONNX.
    """
    grid = [as_size(length, "the length") // 2 + 1, as_size(bands, "the number of bands")]
    first, last = (arith.log1p(arith.cast(edge, F64) / 700) for edge in (low, high))

    def corner(offset: int) -> Value:
        mels = (positions(grid[1:], 0, F64) + offset) * ((last - first) / (bands + 2)) + first
        hertz = arith.expm1(mels) * 700
        return arith.floor(hertz * (length + 1) / arith.cast(rate, F64))

    left, peak, right = map(corner, range(3))
    frequency = positions(grid, 0, F64)
    slope = where(frequency < peak, (frequency - left) / (peak - left), (right - frequency) / (right - peak))
    return where(arith.equal(frequency, peak), 1, where((frequency > left) & (frequency < right), slope, 0))

"""Fourier transforms and filter banks. A signal's last axis has size 1 if it is real and 2 if complex."""

from __future__ import annotations

from stepwell.dialects import arith, flow, tensor
from stepwell.dialects.arith import where
from stepwell.dialects.define import check, composite, normalize_axis
from stepwell.dialects.nn.creation import positions
from stepwell.dialects.nn.fourier import conjugate, fft
from stepwell.dialects.nn.movement import move_axis, pad, slice_axis
from stepwell.dialects.shapes import as_size
from stepwell.ir import Dim, Value, dims
from stepwell.ir.types import F64

__all__ = ["dft", "mel_filters", "stft"]


def _with_length(x: Value, length: Dim) -> Value:
    """x with its last axis cut, or extended by zeros."""
    zeros = [0] * x.rank
    return tensor.conform(pad(x, low=zeros, high=[*zeros[1:], length - x.shape[-1]]), [*x.shape[:-1], length])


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
    signals = _with_length(move_axis(arith.cast(x, F64), axis, -1), length)
    *batch, parts, _ = signals.shape
    rows = tensor.reshape(signals, shape=[dims.product(batch), parts, length])
    if inverse and onesided:
        # Each frequency but the first and the middle one also stands for its mirror image.
        twice = tensor.iota(size=length) * 2
        rows = rows * (arith.cast((twice > 0) & (twice < length), F64) + arith.cast(twice <= length, F64))
    spectra = conjugate(fft(conjugate(rows))) / length if inverse else fft(rows)
    kept = slice_axis(tensor.reshape(spectra, shape=[*batch, 2, length]), -1, 0, count)
    kept = slice_axis(kept, -2, 0, 1) if inverse and onesided else kept
    return arith.cast(move_axis(kept, -1, axis), x.dtype)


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

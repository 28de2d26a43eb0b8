"""The fast Fourier transform of float64 rows [rows, parts, length], which have one part if they are real.

It is Stockham's form of the mixed-radix algorithm, whose passes each are one product with a small matrix.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from stepwell.dialects import arith, flow, tensor
from stepwell.dialects.nn.creation import positions
from stepwell.dialects.nn.movement import concat, flip, slice_axis, stack
from stepwell.ir import Dim, Value, dims
from stepwell.ir.types import F64, I64

_USUAL_RADIX = 32
"""A pass takes 8 * radix flops for each number, and one trip through memory."""

_LARGEST_RADIX = 256
"""About here, one pass takes as many flops as the longer transforms of `_by_chirps`."""

_TABLE_ROWS = 256
"""A longer table of roots is the product of two short ones, which saves nearly all sines and cosines."""


class _Roots(NamedTuple):
    cosine: Value
    sine: Value


def fft(x: Value) -> Value:
    """The spectrum of each row, as [rows, 2, length], in time n log n. The length must not be 0."""
    length = x.shape[2]
    if isinstance(length, int):
        radices = _radices(length)
        return _by_chirps(x) if radices is None else _by_passes(x, radices)
    size = arith.scalar(length, I64)
    is_power_of_two = arith.equal(size & (size - 1), 0)
    return flow.if_(is_power_of_two, lambda: [_by_loop(x)], lambda: [_by_chirps(x)])[0]


def conjugate(x: Value) -> Value:
    return x if x.shape[1] == 1 else x * _for_each_part(x, 1, -1)


def _radices(length: int) -> list[int] | None:
    """Factors of the length that are few and about equal, or None if a prime one is too large."""
    if length <= _USUAL_RADIX:
        return [length]
    divisors = [n for n in range(2, _LARGEST_RADIX + 1) if length % n == 0]
    if not divisors:
        return None
    ideal = length ** (1 / math.ceil(math.log2(length) / math.log2(_USUAL_RADIX)))
    radix = min(divisors, key=lambda n: (n > _USUAL_RADIX, abs(n - ideal)))
    rest = [] if radix == length else _radices(length // radix)
    return None if rest is None else [radix, *rest]


def _by_passes(x: Value, radices: Sequence[int]) -> Value:
    for k, radix in enumerate(radices):
        x = _pass(x, radix, left=math.prod(radices[k + 1 :]), done=math.prod(radices[:k]))
    return x


def _by_loop(x: Value) -> Value:
    """For a power of two that only run time knows."""
    length = x.shape[2]

    def step(done: Value, x: Value) -> list[Value]:
        radix = arith.minimum(length / done, _USUAL_RADIX)
        left = length / (done * radix)
        x = _pass(x, tensor.to_dim(radix), left=tensor.to_dim(left), done=tensor.to_dim(done))
        return [left > 1, done * radix, x]

    one = arith.scalar(1, I64)
    return flow.while_(one < length, [one, _resized(x, length)], step)[1]


def _pass(x: Value, radix: Dim, *, left: Dim, done: Dim) -> Value:
    """Split each of `done` interleaved transforms into `radix` shorter ones, of length `left`."""
    rows, parts, length = x.shape
    cosine, sine = _table(tensor.iota(size=radix), radix, radix)
    from_real = stack(cosine, sine, axis=1)
    from_imaginary = stack(-sine, cosine, axis=1)
    matrix = slice_axis(stack(from_real, from_imaginary, axis=0), 0, 0, parts)
    digits = tensor.reshape(x, shape=[rows, parts, radix, left, done])
    split = tensor.contract(digits, matrix, spec="rcpjk,cpdq->rdjqk")
    if left != 1:
        twiddles = (tensor.spread(part, split.shape, [2, 3]) for part in _twiddles(left, radix))
        split = _times(split, *twiddles)
    return tensor.reshape(split, shape=[rows, 2, length])


def _by_chirps(x: Value) -> Value:
    """Bluestein's identity makes a transform a circular convolution, of any length that is long enough."""
    rows, _, length = x.shape
    if isinstance(length, int):
        size: Dim = 1 << (2 * length - 2).bit_length()
    else:
        one = arith.scalar(1, I64)
        size = tensor.to_dim(flow.while_(one < 2 * length, [one], lambda n: [n < length, n * 2])[0])
    transform = fft if isinstance(size, int) else _by_loop

    steps, around = tensor.iota(size=length), tensor.iota(size=size)
    chirp = _roots(steps * steps, 2 * length)
    mirrored = arith.minimum(around, size - around)
    cosine, sine = (tensor.gather(part, mirrored, axes=[None]) for part in chirp)
    kernel = tensor.reshape(stack(cosine, -sine, axis=0), shape=[1, 2, size])

    spectra = transform(concat(kernel, _resized(_times(_resized(x, length), *chirp), size), axis=0))
    response = (tensor.view(spectra, shape=[size], index=[0, part, dims.index(0)]) for part in range(2))
    product = _times(slice_axis(spectra, 0, 1, rows), *response)
    convolved = conjugate(slice_axis(transform(conjugate(product)), 2, 0, length)) / size
    return _times(convolved, *chirp)


def _resized(x: Value, length: Dim) -> Value:
    """x as complex rows, extended by zeros to this length."""
    if x.shape[1:] == (2, length):
        return x
    padded = tensor.pad(x, low=[0, 0, 0], high=[0, 2 - x.shape[1], length - x.shape[2]])
    return tensor.conform(padded, [x.shape[0], 2, length])


def _times(x: Value, real: Value, imaginary: Value) -> Value:
    return x * real + flip(x, axes=[1]) * _for_each_part(x, -1, 1) * imaginary


def _for_each_part(x: Value, real: float, imaginary: float) -> Value:
    return tensor.spread(tensor.constant([real, imaginary], F64), x.shape, [1])


def _roots(exponents: Value, order: Dim) -> _Roots:
    """exp(-2 pi i exponents / order)."""
    angle = arith.cast(arith.rem(exponents, order), F64) * -math.tau / order
    return _Roots(arith.cos(angle), arith.sin(angle))


def _table(steps: Value, columns: Dim, order: Dim) -> _Roots:
    """A row for each step, of the powers of its root."""
    shape = [steps.size, columns]
    return _roots(tensor.spread(steps, shape, [0]) * positions(shape, 1), order)


def _twiddles(rows: Dim, columns: Dim) -> _Roots:
    """The `_table` of the first steps of the order `rows * columns`."""
    order = rows * columns
    if dims.proven(rows <= _TABLE_ROWS):
        return _table(tensor.iota(size=rows), columns, order)
    blocks, inner = dims.ceildiv(rows, _TABLE_ROWS), dims.minimum(rows, _TABLE_ROWS)
    coarse = _table(tensor.iota(size=blocks) * _TABLE_ROWS, columns, order)
    fine = _table(tensor.iota(size=inner), columns, order)
    row, column = dims.indices(2)
    a, b = (tensor.view(part, shape=[rows, columns], index=[row // _TABLE_ROWS, column]) for part in coarse)
    c, d = (tensor.view(part, shape=[rows, columns], index=[row % _TABLE_ROWS, column]) for part in fine)
    return _Roots(a * c - b * d, a * d + b * c)

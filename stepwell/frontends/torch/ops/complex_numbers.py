"""Arithmetic on complex tensors, and Fourier transforms. A complex argument is a pair of parts."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from stepwell.dialects import arith, nn, tensor
from stepwell.frontends import spectra
from stepwell.frontends.torch.node import Node, converts
from stepwell.frontends.torch.ops.elementwise import copy, hypot
from stepwell.frontends.torch.scalars import Scalar, as_tensor
from stepwell.ir import Dim, DType, Value, dims

Pair = tuple[Value, Value]
Operand = Scalar | tuple[Scalar, Scalar]


def _pair(node: Node, x: Operand) -> Pair:
    if isinstance(x, tuple):
        return node.operand(x[0]), node.operand(x[1])
    return node.operand(x), nn.zeros_like(node.operand(x))


def _product(node: Node, x: Operand, y: Operand, times: Callable[[Value, Value], Value] = arith.mul) -> Pair:
    (a, b), (c, d) = _pair(node, x), _pair(node, y)
    if not isinstance(y, tuple):
        return times(a, c), times(b, c)
    if not isinstance(x, tuple):
        return times(a, c), times(a, d)
    return times(a, c) - times(b, d), times(a, d) + times(b, c)


def _sum(function: arith.Binary, name: str) -> None:
    @converts(f"complex.{name}")
    def combined(node: Node, x: Operand, other: Operand, alpha: Operand = 1) -> list[Value]:
        other = other if alpha == 1 else _product(node, _pair(node, other), alpha)
        return _broadcast(*map(function, _pair(node, x), _pair(node, other)))


def _broadcast(*parts: Value) -> list[Value]:
    shape = tensor.broadcast_shapes(*(part.shape for part in parts))
    return [tensor.broadcast_to(part, shape) for part in parts]


_sum(arith.add, "add")
_sum(arith.sub, "sub")
converts("complex.mul")(lambda node, x, other: _product(node, x, other))
converts("complex.matmul")(lambda node, x, other: _product(node, x, other, nn.matmul))
converts("complex.mm", "complex.bmm")(lambda node, x, mat2: _product(node, x, mat2, nn.matmul))
converts("complex.complex")(lambda real, imag: _broadcast(real, imag))
converts("complex.polar")(lambda abs, angle: [abs * arith.cos(angle), abs * arith.sin(angle)])
converts("complex.abs")(lambda x: hypot(*x))
converts("complex.angle")(lambda x: arith.atan2(x[1], x[0]))
converts("complex.exp")(lambda x: [arith.exp(x[0]) * of(x[1]) for of in (arith.cos, arith.sin)])
converts("complex.conj_physical", "complex._conj_physical")(lambda x: [x[0], -x[1]])


@converts("complex.div")
def div(node: Node, x: Operand, other: Operand) -> Sequence[Value]:
    if not isinstance(other, tuple):
        return [part / node.operand(other) for part in _pair(node, x)]
    c, d = _pair(node, other)
    size = hypot(c, d)
    return [part / size for part in _product(node, x, (c / size, -d / size))]


@converts("complex.copy")
def copy_(x: Value | Pair, src: Operand) -> list[Value]:
    parts = src if isinstance(src, tuple) else (src, 0.0)
    return list(map(copy, x if isinstance(x, tuple) else [x], parts))


@converts("complex._to_copy", "complex.to", "complex.type_as")
def to(
    node: Node, x: Operand, dtype: DType | None = None, other: Operand | None = None, copy: bool = False
) -> Sequence[Value]:
    if node.dtype.kind == "b" and isinstance(x, tuple):
        return [as_tensor(x[0], node.dtype) | as_tensor(x[1], node.dtype)]
    return _pair(node, x)


@converts("complex.conj", "complex._conj")
def conj(node: Node, x: Pair) -> Pair:
    node.copies_a_view = True
    return x[0], -x[1]


@converts("complex.view_as_real")
def view_as_real(node: Node, x: Pair) -> Value:
    node.copies_a_view = True
    return nn.stack(*x, axis=-1)


def _transformed(
    x: Value, axes: Sequence[int], lengths: Sequence[Dim], exponent: float, transform: Callable[..., Value]
) -> Value:
    """Apply one of `spectra`'s transforms along any axes, and scale by a power of their element count."""
    rank = x.rank - (transform is not spectra.real_transform)
    order = [*(axis for axis in range(rank) if axis not in axes), *axes]
    result = transform(nn.transpose(x, order=[*order, *range(rank, x.rank)]), lengths)
    result = nn.transpose(result, order=[*map(order.index, range(rank)), *range(rank, result.rank)])
    return result * arith.pow_(arith.scalar(dims.product(lengths), x.dtype), exponent) if exponent else result


# A normalization of 0, 1 or 2 divides by that many square roots of the count. Inverses have divided by it.


@converts("complex._fft_r2c")
def real_fft(x: Value, dim: Sequence[int], normalization: int, onesided: bool) -> Sequence[Value]:
    if not onesided:
        return fft((x, nn.zeros_like(x)), dim, normalization, forward=True)
    pairs = _transformed(x, dim, [x.shape[axis] for axis in dim], -normalization / 2, spectra.real_transform)
    return nn.unstack(pairs, axis=-1, count=2)


@converts("complex._fft_c2c")
def fft(x: Pair, dim: Sequence[int], normalization: int, forward: bool) -> Sequence[Value]:
    def transform(pairs: Value, lengths: Sequence[Dim]) -> Value:
        return spectra.transform(pairs, lengths, inverse=not forward)

    lengths, exponent = [x[0].shape[axis] for axis in dim], (not forward) - normalization / 2
    return nn.unstack(
        _transformed(nn.stack(*x, axis=-1), dim, lengths, exponent, transform), axis=-1, count=2
    )


@converts("complex._fft_c2r")
def inverse_real_fft(x: Pair, dim: Sequence[int], normalization: int, last_dim_size: Dim) -> Value:
    lengths = [*(x[0].shape[axis] for axis in dim[:-1]), last_dim_size]
    return _transformed(
        nn.stack(*x, axis=-1), dim, lengths, 1 - normalization / 2, spectra.inverse_real_transform
    )

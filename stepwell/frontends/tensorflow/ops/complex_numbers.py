"""Fourier transforms, and the complex arithmetic around them. A complex tensor is a pair of real ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from operator import mul, truediv
from typing import ClassVar

from stepwell.dialects import arith, nn, tensor
from stepwell.dialects.define import check
from stepwell.frontends import spectra
from stepwell.frontends.stated import Operands
from stepwell.frontends.tensorflow import protos
from stepwell.frontends.tensorflow.translation import CONVERTERS, Item, TfOp, converts, converts_complex
from stepwell.ir import Value


@dataclass(frozen=True)
class Complex:
    description: ClassVar[str] = "complex tensor"

    real: Value
    imaginary: Value

    @staticmethod
    def of_pairs(x: Value) -> Complex:
        return Complex(*nn.unstack(x, axis=-1, count=2))

    def pairs(self) -> Value:
        return nn.stack(self.real, self.imaginary, axis=-1)

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imaginary)

    def __mul__(self, other: Complex) -> Complex:
        a, b, c, d = self.real, self.imaginary, other.real, other.imaginary
        return Complex(a * c - b * d, a * d + b * c)

    def __truediv__(self, other: Complex) -> Complex:
        size = spectra.magnitude(other.real, other.imaginary)
        turned = self * Complex(other.real / size, -other.imaginary / size)
        return Complex(turned.real / size, turned.imaginary / size)


def _exp(z: Complex) -> Complex:
    size = arith.exp(z.real)
    return Complex(size * arith.cos(z.imaginary), size * arith.sin(z.imaginary))


_ONLY_COMPLEX: dict[str, Callable[..., Item]] = {
    "Angle": lambda z: arith.atan2(z.imaginary, z.real),
    "ComplexAbs": lambda z: spectra.magnitude(z.real, z.imaginary),
    "Conj": Complex.conjugate,
    "Imag": lambda z: z.imaginary,
    "Real": lambda z: z.real,
}

_ALSO_COMPLEX: dict[str, Callable[..., Item]] = {"Exp": _exp, "Mul": mul, "RealDiv": truediv}


@converts(*_ONLY_COMPLEX)
@converts_complex(*_ALSO_COMPLEX)
def function(op: TfOp) -> list[Item]:
    operands = [op.item(position, Complex) for position in range(len(op.items))]
    return [(_ONLY_COMPLEX | _ALSO_COMPLEX)[op.kind](*operands)]


@converts_complex(
    *("Add", "AddV2", "Sub", "Neg", "Sum", "Mean", "ZerosLike"),
    *("Reshape", "Transpose", "ExpandDims", "Squeeze", "Tile", "Pad", "Roll", "ReverseV2"),
    *("ConcatV2", "Pack", "Unpack", "Split", "SplitV", "Slice", "StridedSlice", "GatherV2", "SelectV2"),
)
def linear(op: TfOp) -> list[Item]:
    """These ops treat the real and the imaginary parts alike, and apart."""
    return list(map(Complex, _on_part(op, "real"), _on_part(op, "imaginary")))


@converts_complex("Shape", "Size", "Rank")
def measure(op: TfOp) -> Sequence[Item]:
    return _on_part(op, "real")


def _on_part(op: TfOp, part: str) -> Sequence[Item]:
    items = [getattr(item, part) if isinstance(item, Complex) else item for item in op.items]
    return CONVERTERS.convert(op.node.name, op.kind, replace(op, items=Operands(items)))


@converts("Complex")
def from_parts(op: TfOp) -> list[Item]:
    shape = tensor.broadcast_shapes(op.input(0).shape, op.input(1).shape)
    return [Complex(*(tensor.broadcast_to(part, shape) for part in op.inputs))]


@converts_complex("Const")
def const(op: TfOp) -> list[Item]:
    array = protos.to_complex_array(op.attr("value"))
    return [Complex(tensor.constant(array.real.copy()), tensor.constant(array.imag.copy()))]


@converts_complex("Cast")
def cast(op: TfOp) -> list[Item]:
    z = op.items[0] if isinstance(op.items[0], Complex) else Complex(op.input(0), nn.zeros_like(op.input(0)))
    dtype = protos.COMPLEX_PARTS.get(op.attr("DstT"))
    if dtype is None:
        return [arith.cast(z.real, op.dtype("DstT"))]
    return [Complex(arith.cast(z.real, dtype), arith.cast(z.imaginary, dtype))]


_RANKS = {"": 1, "2D": 2, "3D": 3}


@converts(*(name + rank for name in ("FFT", "IFFT") for rank in _RANKS))
def transform(op: TfOp) -> list[Item]:
    direction, _, suffix = op.kind.partition("FFT")
    z, rank = op.item(0, Complex), _RANKS[suffix]
    check(z.real.rank >= rank, f"the input needs at least {rank} axes")
    pairs = spectra.transform(z.pairs(), z.real.shape[-rank:], inverse=direction == "I")
    return [Complex.of_pairs(pairs)]


@converts(*("RFFT" + rank for rank in _RANKS))
def real_transform(op: TfOp) -> list[Item]:
    return [Complex.of_pairs(spectra.real_transform(op.input(0), op.dims(1)))]


@converts(*("IRFFT" + rank for rank in _RANKS))
def inverse_real_transform(op: TfOp) -> Value:
    return spectra.inverse_real_transform(op.item(0, Complex).pairs(), op.dims(1))

"""Fourier transforms, and the complex arithmetic around them. A complex tensor is a pair of real ones."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from stepwell.dialects import arith, nn, tensor
from stepwell.errors import UnsupportedError
from stepwell.frontends import spectra
from stepwell.frontends.stablehlo.node import COMPLEX_CONVERTERS, CONVERTERS, Complex, Item, Node, converts
from stepwell.frontends.stablehlo.ops.elementwise import alike, converted
from stepwell.frontends.stablehlo.ops.regions import combiner_of
from stepwell.ir import Value


def _kinds(names: str) -> list[str]:
    return [f"stablehlo.{name}" for name in names.split()]


def _as_real(node: Node, *items: Value) -> Item:
    result: Item = CONVERTERS.converters[node.kind](replace(node, items=items))
    return result


@COMPLEX_CONVERTERS.converts(
    *_kinds("""add broadcast broadcast_in_dim concatenate dynamic_broadcast_in_dim dynamic_gather dynamic_pad
    dynamic_reshape dynamic_slice dynamic_update_slice gather negate pad real_dynamic_slice reshape reverse
    select slice subtract transpose""")
)
def by_parts(node: Node) -> Item:
    """The ops that treat the real and the imaginary parts alike, and apart."""
    parts = ([item[k] if isinstance(item, Complex) else item for item in node.items] for k in range(2))
    return Complex(*(_as_real(node, *items) for items in parts))


@COMPLEX_CONVERTERS.converts("stablehlo.reduce")
def reduce(node: Node) -> Item:
    if combiner_of(node.op.regions[0]) != "add":
        raise UnsupportedError("complex numbers can only be reduced by adding them")
    x, initial = node.items
    sums = (nn.reduce(part, combine="add", axes=node["dimensions"]) for part in x)
    return Complex(*map(arith.add, sums, initial))


@COMPLEX_CONVERTERS.converts(*_kinds("convolution dot dot_general multiply"))
def product(node: Node) -> Item:
    (a, b), (c, d) = node.items
    return Complex(_as_real(node, a, c) - _as_real(node, b, d), _as_real(node, a, d) + _as_real(node, b, c))


def _divide(z: Complex, w: Complex) -> Complex:
    a, b, c, d = alike([*z, *w])
    size = spectra.magnitude(c, d)
    c, d = c / size, d / size
    return Complex((a * c + b * d) / size, (b * c - a * d) / size)


def _polar(size: Value, angle: Value) -> Complex:
    return Complex(size * arith.cos(angle), size * arith.sin(angle))


def _angle(z: Complex) -> Value:
    return arith.atan2(z.imaginary, z.real)


_FUNCTIONS: dict[str, Callable[..., Item]] = {
    "stablehlo.abs": lambda z: spectra.magnitude(*z),
    "stablehlo.divide": _divide,
    "stablehlo.exponential": lambda z: _polar(arith.exp(z.real), z.imaginary),
    "stablehlo.imag": lambda z: z.imaginary,
    "stablehlo.log": lambda z: Complex(arith.log(spectra.magnitude(*z)), _angle(z)),
    "stablehlo.real": lambda z: z.real,
    "stablehlo.sqrt": lambda z: _polar(arith.sqrt(spectra.magnitude(*z)), _angle(z) / 2),
}


@COMPLEX_CONVERTERS.converts(*_FUNCTIONS)
def function(node: Node) -> Item:
    return _FUNCTIONS[node.kind](*node.items)


@COMPLEX_CONVERTERS.converts("stablehlo.compare")
def compare(node: Node) -> Value:
    a, b, c, d = alike([*node.items[0], *node.items[1]])
    direction, is_equal = node["comparison_direction"], arith.equal(a, c) & arith.equal(b, d)
    if direction not in ("EQ", "NE") or node.get("compare_type", "FLOAT") != "FLOAT":
        raise UnsupportedError("complex numbers can only be compared for equality")
    return is_equal if direction == "EQ" else ~is_equal


@converts("stablehlo.complex")
def from_parts(node: Node) -> Item:
    return Complex(*alike(node.operands))


@COMPLEX_CONVERTERS.converts("stablehlo.constant")
def constant(node: Node) -> Item:
    parts = node["value"].real.copy(), node["value"].imag.copy()
    return Complex(*(tensor.broadcast_to(tensor.constant(part), node.shape) for part in parts))


@COMPLEX_CONVERTERS.converts("stablehlo.iota", "stablehlo.dynamic_iota")
def iota(node: Node) -> Item:
    real = _as_real(node, *node.items)
    return Complex(real, nn.zeros_like(real))


@COMPLEX_CONVERTERS.converts("stablehlo.convert")
def convert(node: Node) -> Item:
    (z,) = node.items
    parts = [converted(part, node.dtype) for part in (z if isinstance(z, Complex) else (z, nn.zeros_like(z)))]
    return Complex(*parts) if node.op.results[0].dtype.kind == "c" else parts[0]


@converts("stablehlo.fft")
def fft(node: Node) -> Item:
    kind, lengths = node["fft_type"], node["fft_length"]
    if kind == "RFFT":
        pairs = spectra.real_transform(node.x, lengths)
    elif kind == "IRFFT":
        return spectra.inverse_real_transform(nn.stack(*node.items[0], axis=-1), lengths)
    else:
        pairs = spectra.transform(nn.stack(*node.items[0], axis=-1), lengths, inverse=kind == "IFFT")
    return Complex(*nn.unstack(pairs, axis=-1, count=2))

"""Ops on the bits of numbers, and random bits."""

from __future__ import annotations

import numpy as np

from stepwell.dialects import arith, nn, tensor
from stepwell.dialects.arith import bitcast, where
from stepwell.frontends import idioms
from stepwell.frontends.stablehlo.node import Node, converts
from stepwell.frontends.stablehlo.ops.elementwise import alike
from stepwell.ir import Value, dims
from stepwell.ir.types import U64, float_info


def _as(kind: str, x: Value) -> Value:
    return bitcast(x, np.dtype(f"{kind}{x.dtype.itemsize}"))


def _width(x: Value) -> int:
    return 8 * x.dtype.itemsize


@converts("stablehlo.shift_left", "stablehlo.shift_right_logical")
def shift(node: Node) -> Value:
    x, amount = (_as("u", value) for value in alike(node.operands))
    return bitcast(x << amount if node.kind.endswith("left") else x >> amount, node.dtype)


@converts("stablehlo.shift_right_arithmetic")
def shift_keeping_sign(node: Node) -> Value:
    x, amount = alike(node.operands)
    return bitcast(_as("i", x) >> _as("i", arith.minimum(_as("u", amount), _width(x) - 1)), node.dtype)


def _doublings(x: Value) -> list[int]:
    return [1 << k for k in range(_width(x).bit_length() - 1)]


def _ones_in(x: Value) -> Value:
    """Neighbouring fields are added until one is as wide as the number."""
    for field in _doublings(x):
        mask = (2 ** _width(x) - 1) // (2**field + 1)
        x = (x & mask) + ((x >> field) & mask)
    return x


@converts("stablehlo.popcnt")
def count_ones(node: Node) -> Value:
    return bitcast(_ones_in(_as("u", node.x)), node.dtype)


@converts("stablehlo.count_leading_zeros")
def count_leading_zeros(node: Node) -> Value:
    x = _as("u", node.x)
    for distance in _doublings(x):
        x = x | (x >> distance)
    return bitcast(_ones_in(~x), node.dtype)


@converts("stablehlo.bitcast_convert")
def bitcast_convert(node: Node) -> Value:
    return idioms.reinterpreted(node.x, node.dtype)


@converts("stablehlo.reduce_precision")
def reduce_precision(node: Node) -> Value:
    """Round to even. What is then too large for the exponent is infinite, and what is too small is zero."""
    x, info = node.x, float_info(node.dtype)
    bits, sign = _as("u", x), 1 << (_width(x) - 1)
    if (dropped := int(info.nmant) - node["mantissa_bits"]) > 0:
        bits = ((bits + ((bits >> dropped) & 1) + ((1 << (dropped - 1)) - 1)) >> dropped) << dropped
    if node["exponent_bits"] < info.nexp:
        own_bias, bias = 2 ** (int(info.nexp) - 1) - 1, 2 ** (node["exponent_bits"] - 1) - 1
        exponent, infinity = (bits & (sign - 1)) >> int(info.nmant), (2 * own_bias + 1) << int(info.nmant)
        bits = where(exponent > own_bias + bias, (bits & sign) | infinity, bits)
        bits = where(exponent <= own_bias - bias, bits & sign, bits)
    return where(nn.is_nan(x), x, bitcast(bits, x.dtype))


@converts("stablehlo.rng_bit_generator", "custom_call.stablehlo.dynamic_rng_bit_generator")
def random_bits(node: Node) -> list[Value]:
    """The state's first word is a key, and its second counts the numbers drawn."""
    state, drawn = node.x, node.op.results[1]
    shape = node.dims(1) if len(node.items) > 1 else [size or 0 for size in drawn.shape or ()]
    key, counter = (nn.row_of(arith.cast(state, U64), position) for position in range(2))
    count = dims.product(shape)
    words = nn.random_key(nn.random_key(key, counter), tensor.iota(size=count))
    bits = bitcast(arith.cast(words, np.dtype(f"u{drawn.dtype.itemsize}")), drawn.dtype)
    is_counter = arith.equal(nn.positions(state.shape, 0), 1)
    return [where(is_counter, state + count, state), nn.reshape(bits, shape=shape)]

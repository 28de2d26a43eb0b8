"""Arithmetic, comparisons, activations and changes of type."""

from __future__ import annotations

import functools
from collections.abc import Callable

from stepwell.dialects import arith, nn, tensor
from stepwell.dialects.define import check
from stepwell.frontends import idioms
from stepwell.frontends.tflite.node import Node, clipped, computes, converts, stored
from stepwell.ir import Value
from stepwell.ir.types import F32, I32, is_float, is_integer


def _square(x: Value) -> Value:
    return x * x


_UNARY: dict[str, Callable[[Value], Value]] = {
    "ABS": arith.abs_,
    "CEIL": arith.ceil,
    "COS": arith.cos,
    "ELU": nn.elu,
    "EXP": arith.exp,
    "FLOOR": arith.floor,
    "HARD_SWISH": nn.hard_swish,
    "LOG": arith.log,
    "LOGICAL_NOT": arith.not_,
    "LOGISTIC": nn.sigmoid,
    "NEG": arith.neg,
    "RELU": nn.relu,
    "RELU6": lambda x: clipped(x, 0, 6),
    "RELU_0_TO_1": lambda x: clipped(x, 0, 1),
    "RELU_N1_TO_1": lambda x: clipped(x, -1, 1),
    "ROUND": arith.round_,
    "RSQRT": lambda x: 1 / arith.sqrt(x),
    "SIGN": nn.sign,
    "SIN": arith.sin,
    "SQRT": arith.sqrt,
    "SQUARE": _square,
    "TANH": arith.tanh,
}

_BINARY: dict[str, Callable[[Value, Value], Value]] = {
    "ADD": arith.add,
    "ATAN2": arith.atan2,
    "BITWISE_XOR": arith.xor,
    "DIV": nn.divide,
    "EQUAL": arith.equal,
    "FLOOR_DIV": nn.floor_divide,
    "FLOOR_MOD": nn.floor_mod,
    "GREATER": lambda a, b: a > b,
    "GREATER_EQUAL": lambda a, b: a >= b,
    "LESS": arith.less,
    "LESS_EQUAL": arith.less_equal,
    "LOGICAL_AND": arith.and_,
    "LOGICAL_OR": arith.or_,
    "MUL": arith.mul,
    "NOT_EQUAL": arith.not_equal,
    "POW": arith.pow_,
    "PRELU": nn.prelu,
    "RIGHT_SHIFT": lambda a, b: a >> idioms.shift_amount(b),
    "SQUARED_DIFFERENCE": lambda a, b: _square(a - b),
    "SUB": arith.sub,
}


@computes(*_UNARY)
def unary(node: Node) -> Value:
    return _UNARY[node.kind](node.input(0))


@computes(*_BINARY)
def binary(node: Node) -> Value:
    return _BINARY[node.kind](node.input(0), node.input(1))


@converts("MAXIMUM", "MINIMUM")
def extremum(node: Node) -> Value:
    return (arith.maximum if node.kind == "MAXIMUM" else arith.minimum)(node.input(0), node.input(1))


@computes("ADD_N")
def add_n(node: Node) -> Value:
    return functools.reduce(arith.add, node.inputs)


@computes("LEAKY_RELU")
def leaky_relu(node: Node) -> Value:
    return nn.leaky_relu(node.input(0), slope=node.option("Alpha"))


@computes("GELU")
def gelu(node: Node) -> Value:
    return nn.gelu(node.input(0), approximate=bool(node.option("Approximate")))


@converts("SELECT", "SELECT_V2")
def select(node: Node) -> Value:
    condition, a, b = node.inputs
    is_by_rows = node.kind == "SELECT" and a.rank > 1
    return idioms.selected_rows(condition, a, b) if is_by_rows else arith.where(condition, a, b)


@converts("BUCKETIZE")
def bucketize(node: Node) -> Value:
    x, boundaries = node.input(0), tensor.constant(node.options["Boundaries"].copy())
    check(boundaries.dtype == F32, "it has no boundaries")
    return arith.cast(nn.search_sorted(boundaries, x, right=True), I32)


@converts("QUANTIZE", "DEQUANTIZE")
def change_grid(node: Node) -> Value:
    return stored(node.real(0), node.output)


@computes("FAKE_QUANT")
def fake_quant(node: Node) -> Value:
    low, high = (arith.scalar(node.option(bound), F32) for bound in ("Min", "Max"))
    bits, narrow_range = node.option("NumBits"), bool(node.option("NarrowRange"))
    return nn.fake_quantize(node.input(0), low, high, bits=bits, narrow_range=narrow_range)


@converts("CAST")
def cast(node: Node) -> Value:
    check(node.output.type != "COMPLEX64", "a cast to complex numbers is not supported")
    x, dtype = node.input(0), node.output.dtype
    return idioms.saturated(x, dtype) if is_float(x.dtype) and is_integer(dtype) else arith.cast(x, dtype)


@converts("BITCAST")
def bitcast(node: Node) -> Value:
    return idioms.reinterpreted(node.input(0), node.output.dtype)

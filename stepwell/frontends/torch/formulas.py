"""The formulas that a program states for its sizes and guards. They are parsed as Python, and never run."""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

from stepwell.errors import ModelError
from stepwell.frontends.torch.program import TYPICAL_SIZE
from stepwell.frontends.torch.scalars import FUNCTIONS, Scalar, function_name
from stepwell.ir import Dim


class Unknown(Exception):
    """A formula uses a symbol that has no value, or something that is not arithmetic."""

    def __init__(self, symbol: str | None = None) -> None:
        self.symbol = symbol


_OPERATORS = {
    **{"Add": "add", "Sub": "sub", "Mult": "mul", "Div": "truediv", "FloorDiv": "floordiv", "Mod": "mod"},
    **{"Pow": "pow", "USub": "neg", "UAdd": "pos", "Not": "not", "And": "and", "Or": "or"},
    **{
        "Eq": "eq",
        "NotEq": "ne",
        "Lt": "lt",
        "LtE": "le",
        "Gt": "gt",
        "GtE": "ge",
        "BitAnd": "and",
        "BitOr": "or",
    },
}

# A size that is worked out in floats is left unknown, since the ops that find it give it already.
_SYMPY_FUNCTIONS = {
    **{"Integer": "pos", "Identity": "pos", "Add": "sum", "Mul": "product", "Max": "max", "Min": "min"},
    **{"FloorDiv": "floordiv", "CleanDiv": "floordiv", "Mod": "mod", "PythonMod": "mod"},
    **{"Pow": "pow", "PowByNatural": "pow", "Abs": "abs"},
}

SizeOf = Callable[[list[str], int | None], Scalar]
"""Given the keys that lead to an input and an axis, that size; or with no axis, the input's own value."""


def _function_of(op: ast.AST) -> str | None:
    return _OPERATORS.get(type(op).__name__)


def _no_inputs(keys: list[str], axis: int | None) -> Scalar:
    raise Unknown


@functools.lru_cache(maxsize=1 << 12)
def _parsed(text: str) -> ast.expr:
    try:
        return ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise Unknown from None


def symbol_in(text: str) -> str | None:
    """The name of the symbol that a formula consists of, if it is nothing more."""
    try:
        return _as_symbol(_parsed(text))
    except Unknown:
        return None


def _as_symbol(tree: ast.expr) -> str | None:
    match tree:
        case ast.Name(name) | ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))]):
            return name
    return None


def evaluate(text: str, symbols: Mapping[str, Dim], size_of: SizeOf = _no_inputs) -> Scalar:
    """The value of a formula as Python or sympy writes it."""

    def apply(name: str | None, *operands: ast.expr) -> Scalar:
        if name is None or name not in FUNCTIONS:
            raise Unknown
        return FUNCTIONS[name](*map(value, operands))

    def value(tree: ast.expr) -> Scalar:
        if (symbol := _as_symbol(tree)) is not None:
            if symbol not in symbols:
                raise Unknown(symbol)
            return symbols[symbol]
        match tree:
            case ast.Constant(int(number) | float(number)):
                return number
            case ast.UnaryOp(op, operand):
                return apply(_function_of(op), operand)
            case ast.BinOp(left, op, right):
                return apply(_function_of(op), left, right)
            case ast.BoolOp(op, operands):
                return apply(_function_of(op), *operands)
            case ast.IfExp(condition, then, otherwise):
                return apply("ite", condition, then, otherwise)
            case ast.Compare(left, ops, rest):
                links = zip(ops, [left, *rest], rest, strict=False)
                return FUNCTIONS["and"](*(apply(_function_of(op), a, b) for op, a, b in links))
            case ast.Call(ast.Name(name), operands, []) if name in _SYMPY_FUNCTIONS:
                return apply(_SYMPY_FUNCTIONS[name], *operands)
            case ast.Call(ast.Name(name) | ast.Attribute(attr=name), operands, []):
                return apply(function_name(name), *operands)
            case ast.Subscript(ast.Call(ast.Attribute(source, "size"), []), ast.Constant(int(axis))):
                return size_of(_keys(source), axis)
        return size_of(_keys(tree), None)

    try:
        return value(_parsed(text))
    except (TypeError, ValueError, ArithmeticError, RecursionError):
        raise Unknown from None


def example(text: str, examples: Mapping[str, int]) -> int:
    """A value that a size may have, given those of some symbols."""
    symbols = {name: examples.get(name, TYPICAL_SIZE) for name in re.findall(r"\w+", text)}
    try:
        size = evaluate(text, symbols)
    except (Unknown, ModelError):
        return TYPICAL_SIZE
    return size if isinstance(size, int) else TYPICAL_SIZE


def _keys(tree: Any) -> list[str]:
    """["x", "0"] for `L['x'][0]`, where L holds the arguments."""
    match tree:
        case ast.Name("L"):
            return []
        case ast.Subscript(outer, ast.Constant(key)) | ast.Attribute(outer, key):
            return [*_keys(outer), str(key)]
    raise Unknown

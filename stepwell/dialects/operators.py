"""The operators of values that stand for composites, which take no plain numbers themselves."""

from __future__ import annotations

from collections.abc import Callable

from stepwell.dialects import arith, nn
from stepwell.ir.core import OPERATORS, Operand, Value


def _taking_numbers(build: Callable[[Value, Value], Value]) -> Callable[[Operand, Operand], Value]:
    def apply(*operands: Operand) -> Value:
        dtype = next(x.dtype for x in operands if isinstance(x, Value))
        return build(*(x if isinstance(x, Value) else arith.scalar(x, dtype) for x in operands))

    return apply


OPERATORS["nn.floor_divide"] = _taking_numbers(nn.floor_divide)
OPERATORS["nn.floor_mod"] = _taking_numbers(nn.floor_mod)
OPERATORS["nn.matmul"] = _taking_numbers(nn.matmul)

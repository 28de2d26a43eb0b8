"""Branches, loops and assertions. A graph arrives as a function of values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from stepwell.dialects import arith, flow, nn
from stepwell.frontends import idioms
from stepwell.frontends.torch.node import converts
from stepwell.frontends.torch.scalars import Scalar, as_tensor, as_truth, dtype_of
from stepwell.frontends.torch.sizes import as_message
from stepwell.ir import Dim, DType, Value, dims
from stepwell.ir.types import BOOL

Body = Callable[..., Sequence[Scalar]]


def _condition(x: Scalar) -> Value:
    return idioms.as_scalar(as_tensor(x, BOOL))


def _tensors(values: Sequence[Scalar]) -> list[Value]:
    return [as_tensor(value, dtype_of(value)) for value in values]


@converts("higher_order.cond")
def cond(predicate: Scalar, then: Body, otherwise: Body, operands: Sequence[Scalar]) -> Sequence[Value]:
    return flow.if_(
        _condition(predicate), lambda: _tensors(then(*operands)), lambda: _tensors(otherwise(*operands))
    )


@converts("higher_order.while_loop")
def while_loop(
    test: Body, body: Body, carried: Sequence[Scalar], others: Sequence[Scalar]
) -> Sequence[Value]:
    def holds(values: Sequence[Value]) -> Value:
        return _condition(test(*values, *others)[0])

    def step(*values: Value) -> list[Value]:
        following = _tensors(body(*values, *others))
        return [holds(following), *following]

    return flow.while_(holds(_tensors(carried)), _tensors(carried), step)


@converts("_assert_scalar")
def assert_scalar(x: Scalar, assert_msg: str) -> None:
    flow.require(as_truth(x), as_message(assert_msg))


@converts("_assert_async")
def assert_tensor(x: Value, assert_msg: str = "an assertion failed") -> None:
    nn.require_all(arith.cast(x, BOOL), as_message(assert_msg))


@converts("sym_constrain_range", "sym_constrain_range_for_size")
def constrain_range(size: Dim, min: int | None = None, max: int | None = None) -> None:
    if min is not None:
        flow.require(size >= min, f"{{}} is less than {min}", size)
    if max is not None and max < dims.MAX_SIGNED:
        flow.require(size <= max, f"{{}} is more than {max}", size)


@converts("_assert_tensor_metadata")
def assert_metadata(a: Value, size: Any = None, stride: Any = None, dtype: DType | None = None) -> None:
    """Every tensor is held to what was traced already."""

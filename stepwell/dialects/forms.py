"""The text form of the ops whose Python functions take something else, such as callables for regions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from stepwell.ir import Dim, DType, Region, Value
from stepwell.ir.attributes import Blob
from stepwell.ir.forms import SIGNATURES


def _form_of(*names: str) -> Callable[[Callable[..., None]], None]:
    def declare(function: Callable[..., None]) -> None:
        SIGNATURES.update(dict.fromkeys(names, function))

    return declare


@_form_of("tensor.constant")
def _constant(*, value: Blob) -> None: ...


@_form_of("arith.cast", "arith.bitcast")
def _cast(x: Value, *, dtype: DType) -> None: ...


@_form_of("flow.func")
def _func(body: Region, *, name: str, **others: Any) -> None: ...


@_form_of("flow.require")
def _require(*, not_negative: Dim, message: str, values: Sequence[Dim]) -> None: ...


@_form_of("flow.if")
def _if(condition: Value, then: Region, otherwise: Region, *, slots: Sequence[int] | None = None) -> None: ...


@_form_of("flow.while")
def _while(condition: Value, body: Region, *initial: Value, slots: Sequence[int] | None = None) -> None: ...


@_form_of("kernel.group")
def _group(body: Region, *operands: Value) -> None: ...


@_form_of("kernel.chain")
def _chain(body: Region, *operands: Value, tile: Sequence[int | None]) -> None: ...


@_form_of("memory.write")
def _write(
    body: Region, *operands_and_destination: Value, tile: Sequence[int | None] | None = None
) -> None: ...


@_form_of("tile.lookup")
def _lookup(formula: Region, *indices: Value, axes: Sequence[Any]) -> None: ...


@_form_of("loop.for")
def _for(count: Value, body: Region, *initial: Value) -> None: ...

"""An MLIR module as plain data, so that only the reader knows jaxlib."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stepwell.errors import UnsupportedError, quoted
from stepwell.ir import DType
from stepwell.ir.types import DTYPE_NAMES, dtype_named

TOKEN = "!stablehlo.token"

_COMPLEX: dict[str, DType] = {"complex<f32>": np.dtype(np.complex64), "complex<f64>": np.dtype(np.complex128)}


def dtype_of(element: str) -> DType:
    """The dtype of an element type as MLIR spells it."""
    name = "bool" if element == "i1" else element.replace("ui", "u").removeprefix("s")
    if element not in _COMPLEX and name not in DTYPE_NAMES:
        raise UnsupportedError(f"the type {quoted(element)} is not supported")
    return _COMPLEX[element] if element in _COMPLEX else dtype_named(name)


@dataclass(eq=False, slots=True)
class Slot:
    """An SSA value, with its declared type."""

    element: str
    """The whole type, if it is not a tensor."""
    shape: tuple[int | None, ...] | None
    """None for a tuple, a token or an unranked tensor."""
    name: str = ""
    """What the program's author called an argument."""
    producer: Operation | None = field(default=None, repr=False)

    @property
    def dtype(self) -> DType:
        return dtype_of(self.element)


@dataclass(eq=False, slots=True)
class Operation:
    kind: str
    """The op's name. That of a custom call is "custom_call.TARGET"."""
    name: str
    operands: Sequence[Slot]
    results: Sequence[Slot]
    attributes: Mapping[str, Any]
    regions: Sequence[Block]


@dataclass(frozen=True)
class Block:
    """A function's body or an op's region. A region may read the values around it."""

    arguments: Sequence[Slot]
    ops: Sequence[Operation]
    results: Sequence[Slot]

    def walk(self) -> Iterator[Operation]:
        for op in self.ops:
            yield op
            for region in op.regions:
                yield from region.walk()


@dataclass(frozen=True)
class Program:
    functions: Mapping[str, Block]
    entry: str
    argument_notes: Sequence[Mapping[str, Any]]
    """The attributes of each of the entry's arguments."""
    result_notes: Sequence[Mapping[str, Any]]

    @property
    def main(self) -> Block:
        return self.functions[self.entry]

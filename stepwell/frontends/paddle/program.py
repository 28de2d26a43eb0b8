"""A Paddle program as both readers give it: ops that read and write named variables."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from stepwell.errors import UnsupportedError, quoted
from stepwell.frontends.graph import Input
from stepwell.ir import DType
from stepwell.ir.types import BOOL, F16, F32, F64, I8, I16, I32, I64, U8, dtype_named

Key = int | str
"""Where an op keeps something: a position in PIR, or the name of a legacy slot or of an attribute."""

_DTYPE_CODES = {0: BOOL, 1: I16, 2: I32, 3: I64, 4: F16, 5: F32, 6: F64, 20: U8, 21: I8}
_DTYPES: dict[Key, DType] = {
    **{key: dtype for code, dtype in _DTYPE_CODES.items() for key in (code, dtype.name)},
    **{f"0.t_{dtype.kind}{8 * dtype.itemsize}": dtype for dtype in (I8, I16, I32, I64, F16, F32, F64)},
    **{"0.t_bool": BOOL, "0.t_ui8": U8},
}


def as_dtype(written: Key) -> DType:
    """The dtype for a legacy type code, a PIR type or a PIR attribute."""
    if written in (22, "bfloat16", "0.t_bf16"):
        return dtype_named("bf16")
    if written not in _DTYPES:
        raise UnsupportedError(f"tensors of the type {quoted(str(written))} are not supported")
    return _DTYPES[written]


@dataclass
class Node:
    name: str
    kind: str
    inputs: dict[Key, list[str]]
    outputs: dict[Key, list[str]]
    attributes: dict[str, Any]
    blocks: list[Block] = field(default_factory=list)

    @property
    def reads(self) -> set[str]:
        return set[str]().union(*self.inputs.values(), *(block.reads for block in self.blocks))

    @property
    def writes(self) -> set[str]:
        return set[str]().union(*self.outputs.values(), *(block.writes for block in self.blocks))


@dataclass
class Block:
    """Ops in order. Only PIR blocks have arguments and results; any block may assign to outer variables."""

    nodes: list[Node] = field(default_factory=list)
    arguments: list[str] = field(default_factory=list)
    results: list[str] = field(default_factory=list)

    @functools.cached_property
    def reads(self) -> set[str]:
        return set(self.results).union(*(node.reads for node in self.nodes))

    @property
    def writes(self) -> set[str]:
        return set[str]().union(*(node.writes for node in self.nodes))

    def walk(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            for block in node.blocks:
                yield from block.walk()

    def pruned(self, wanted: Set[str], *, keep_checks: bool) -> Block:
        """The block without the ops that the wanted variables do not depend on."""
        needed, kept = set(wanted), []
        for node in reversed(self.nodes):
            is_check = keep_checks and any(inner.kind == "assert" for inner in Block([node]).walk())
            if is_check or not needed.isdisjoint(node.writes):
                kept.append(node)
                needed |= node.reads
        return Block(kept[::-1])


class Declared(NamedTuple):
    """What a program says that a parameter is."""

    dtype: DType
    shape: tuple[int, ...]


@dataclass
class Program:
    body: Block
    inputs: list[Input]
    outputs: list[tuple[str, str]]
    """The name of each output, and the variable that holds it."""
    parameters: dict[str, Declared]
    aliases: dict[str, str] = field(default_factory=dict)
    """The variables behind PIR values that have none of their own."""
    legacy_version: int | None = None
    """2006002 for Paddle 2.6.2, 0 where a legacy file has no stamp, and None for PIR."""
    one_element_vectors: Set[str] = frozenset()
    """The variables that would be scalars, had the program not been saved before Paddle had scalars."""
    op_versions: Mapping[str, int] = field(default_factory=dict)

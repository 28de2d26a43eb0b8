"""A model as one graph: its functions are inlined, and its branches and loops are nodes that hold blocks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from stepwell.dialects.define import check
from stepwell.frontends.graph import Input
from stepwell.frontends.tensorflow.protos import Proto
from stepwell.ir import Array
from stepwell.ir.builder import MAX_NESTING

REFERENCE_VARIABLES = ("Variable", "VariableV2")


@dataclass(eq=False, slots=True)
class Scope:
    """The top level, one branch of a conditional, or the inside of a loop."""

    parent: Scope | None = None
    depth: int = 0

    def nested(self) -> Scope:
        check(self.depth < MAX_NESTING, f"control flow nests more than {MAX_NESTING} deep")
        return Scope(self, self.depth + 1)


class Tensor(NamedTuple):
    """One result of a node."""

    node: Node
    port: int = 0

    def source(self) -> Tensor:
        """The tensor that this one is a copy of."""
        tensor = self
        while tensor.node.kind in ("Identity", "IdentityN") and tensor.port < len(tensor.node.inputs):
            tensor = tensor.node.inputs[tensor.port]
        return tensor


@dataclass(eq=False, slots=True)
class Block:
    """The nodes of a scope that some results depend on. They may read the tensors of outer scopes."""

    scope: Scope
    results: list[Tensor] = field(default_factory=list)
    after: list[Node] = field(default_factory=list)
    """Nodes that must run although no result reads them."""
    nodes: list[Node] = field(default_factory=list)
    """The nodes in order, once they are scheduled."""

    def dependencies(self) -> list[Node]:
        return [*(tensor.node for tensor in self.results), *self.after]


@dataclass(eq=False, slots=True)
class Node:
    """One op. Two kinds hold blocks.

    "Case" runs the block that its input counts to, and has that block's results. "While" starts from its
    inputs and repeats its second block while its first gives true. Inside both, the node's own results stand
    for the values that the loop carries.
    """

    name: str
    kind: str
    scope: Scope
    inputs: list[Tensor] = field(default_factory=list)
    after: list[Node] = field(default_factory=list)
    attributes: Mapping[str, Proto] = field(default_factory=dict)
    blocks: Sequence[Block] = ()

    def dependencies(self) -> list[Node]:
        """The nodes that come first, leaving out those that only its blocks need."""
        return [*(tensor.node for tensor in self.inputs), *self.after]

    def walk(self) -> Iterator[Node]:
        """This node and those scheduled inside it."""
        yield self
        for block in self.blocks:
            for node in block.nodes:
                yield from node.walk()


class Resources(Protocol):
    """What the variable or the table that a node stands for holds once the model is loaded."""

    def variable(self, node: Node) -> Array: ...

    def table(self, node: Node) -> tuple[Array, Array]:
        """Its keys and its values."""


@dataclass(frozen=True)
class Program:
    """What either kind of file comes to."""

    inputs: Mapping[Node, Input]
    output_names: Sequence[str]
    main: Block
    resources: Resources

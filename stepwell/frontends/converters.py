"""What the frontends share: a table of converters, and the order in which to run them."""

from __future__ import annotations

import re
import sys
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from stepwell.errors import ModelError, StepwellError, UnsupportedError, quoted
from stepwell.frontends import provenance, survey
from stepwell.frontends.stated import Stated, Waiver, require_read
from stepwell.ir import Location, Value, located
from stepwell.ir.location import Source

Node = TypeVar("Node")
Key = TypeVar("Key", bound=Hashable)
Converter = Callable[[Node], Value | Sequence[Value | None] | None]

# A file can give a node any operands and attributes at all.
_FAULTS_OF_A_NODE = (
    ArithmeticError,
    AttributeError,
    LookupError,
    MemoryError,
    StopIteration,
    TypeError,
    ValueError,
)


class UnsupportedOps(UnsupportedError):
    """A model has ops that no converter handles. `nodes` lists every one."""

    def __init__(self, nodes: Sequence[Source]) -> None:
        counts = Counter(node.kind for node in nodes)
        examples = {node.kind: node.name for node in reversed(nodes)}
        lines = [
            f"  {quoted(kind)[1:-1]}: node {quoted(examples[kind])}" + f" and {count - 1} more" * (count > 1)
            for kind, count in sorted(counts.items())
        ]
        super().__init__("\n".join(["the model has ops that are not supported:", *lines]))
        self.nodes = nodes

    def __reduce__(self) -> tuple[object, ...]:
        return UnsupportedOps, (self.nodes,)


class ConverterTable(Generic[Node]):
    """The converters of one format, by the format's own op names."""

    def __init__(self, format: str) -> None:
        self.format = format
        self.converters: dict[str, Converter[Node]] = {}
        self._waivers: dict[str, list[Waiver]] = {}

    def converts(self, *kinds: str) -> Callable[[Converter[Node]], Converter[Node]]:
        """Register a function that builds these ops and returns their results."""
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if not caller.startswith("stepwell."):
            provenance.extenders.add(caller)

        def add(converter: Converter[Node]) -> Converter[Node]:
            self.converters.update(dict.fromkeys(kinds, converter))
            return converter

        return add

    def waive(self, kinds: str, *names: str, **idle_values: object) -> None:
        """Let the converters of these ops, or with "*" of all, leave some of what a node states unread.

        `names` are regular expressions; one for an input by position reads "input 2". A keyword waives an
        entry only where it has that value.
        """
        waiver = Waiver(re.compile("|".join(names) or "(?!)"), idle_values)
        for kind in kinds.split():
            self._waivers.setdefault(kind, []).append(waiver)

    def require_read(self, kind: str, stated: Sequence[Stated[Any, Any]]) -> None:
        """Refuse by name whatever a node states that has been neither read nor waived."""
        if any(part.unread for part in stated):
            require_read(stated, [*self._waivers.get(kind, ()), *self._waivers.get("*", ())])

    def require_support(self, nodes: Iterable[tuple[str, str]]) -> None:
        """Given each node's name and kind, refuse in one message all that have no converter."""
        missing = [
            Source(name, f"{self.format} {kind}") for name, kind in nodes if kind not in self.converters
        ]
        if missing and survey.current.get() is None:
            raise UnsupportedOps(missing)

    def convert(
        self, name: str, kind: str, node: Node, stated: Sequence[Stated[Any, Any]] = ()
    ) -> Sequence[Value | None]:
        with self.at_node(name, kind):
            results = self.converters[kind](node)
            self.require_read(kind, stated)
        return [results] if isinstance(results, Value) else results or ()

    @contextmanager
    def at_node(self, name: str, kind: str) -> Iterator[None]:
        """Locate the ops built inside at this node, and blame it for whatever goes wrong."""
        with located(Location.of(name, f"{self.format} {kind}")):
            try:
                yield
            except StepwellError:
                raise
            except _FAULTS_OF_A_NODE as error:
                raise ModelError(f"its inputs or attributes are not valid ({error!r})") from error


def dependency_order(
    nodes: Sequence[Key], edges: Iterable[tuple[Key, Key]], name: Callable[[Key], str]
) -> list[Key]:
    """The nodes with each edge's source before its target, and otherwise in the order given."""
    position, edges = {node: k for k, node in enumerate(nodes)}, list(edges)
    if all(position[source] < position[target] for source, target in edges):
        return list(nodes)
    import networkx as nx  # slow to import, and most files are already in order

    graph: nx.DiGraph[Key] = nx.DiGraph()
    graph.add_nodes_from(nodes)
    graph.add_edges_from(edges)
    try:
        return list(nx.lexicographical_topological_sort(graph, key=position.__getitem__))
    except nx.NetworkXUnfeasible:
        cycle = " -> ".join(quoted(name(edge[0])) for edge in nx.find_cycle(graph)[:10])
        raise ModelError(f"the graph has a cycle: {cycle}") from None

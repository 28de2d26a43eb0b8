"""Which nodes a graph needs, and in what order. Nothing here builds IR."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, SparseTensorProto, TensorProto

from stepwell.dialects.define import check
from stepwell.errors import quoted
from stepwell.frontends.converters import dependency_order
from stepwell.frontends.onnx.reader import STANDARD_DOMAINS

MOST_INLINED_NODES = 10**6
MOST_NESTED_CALLS = 32


def kind_of(node: NodeProto | FunctionProto) -> str:
    """The op that a node calls or a function defines, with its domain unless that is the standard one."""
    name = node.op_type if isinstance(node, NodeProto) else node.name
    domain = "" if node.domain in STANDARD_DOMAINS else f"{node.domain}."
    overload = f":{node.overload}" if node.overload else ""
    return f"{domain}{name}{overload}"


def name_of(node: NodeProto) -> str:
    """Nodes need no names, so an output's name stands in for a missing one."""
    return str(node.name or next(filter(None, node.output), ""))


def initializers(graph: GraphProto) -> dict[str, TensorProto | SparseTensorProto]:
    return {t.name: t for t in graph.initializer} | {t.values.name: t for t in graph.sparse_initializer}


def output_names(graph: GraphProto) -> list[str]:
    return [info.name for info in graph.output]


def _subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.type == AttributeProto.GRAPH]


def names_read(node: NodeProto) -> list[str]:
    """The node's inputs, and the outer tensors that its subgraphs use."""
    names = list(node.input)
    for graph in _subgraphs(node):
        own = {*(info.name for info in graph.input), *initializers(graph)}
        own.update(name for inner in graph.node for name in inner.output)
        used = [*(name for inner in graph.node for name in names_read(inner)), *output_names(graph)]
        names += [name for name in used if name not in own]
    return names


def needed_nodes(nodes: Sequence[NodeProto], outputs: Iterable[str]) -> list[NodeProto]:
    """The nodes that these tensors depend on, each after those that it reads."""
    producers: dict[str, int] = {}
    for position, node in enumerate(nodes):
        for name in filter(None, node.output):
            check(producers.setdefault(name, position) == position, f"two nodes give {quoted(str(name))}")
    sources: dict[int, list[int]] = {}
    pending = [producers[name] for name in outputs if name in producers]
    while pending:
        if (position := pending.pop()) not in sources:
            sources[position] = [producers[name] for name in names_read(nodes[position]) if name in producers]
            pending += sources[position]
    edges = [(source, target) for target, found in sources.items() for source in found]
    return [nodes[k] for k in dependency_order(sorted(sources), edges, lambda k: name_of(nodes[k]))]


def _with_subgraphs(nodes: Sequence[NodeProto], outputs: Iterable[str]) -> Iterator[NodeProto]:
    for node in needed_nodes(nodes, outputs):
        yield node
        for graph in _subgraphs(node):
            yield from _with_subgraphs(graph.node, output_names(graph))


def reached_ops(
    graph: GraphProto, outputs: Sequence[str], functions: Mapping[str, FunctionProto]
) -> list[tuple[str, str]]:
    """The name and kind of each node behind these outputs, in subgraphs and the model's functions too."""
    bodies: dict[str, list[tuple[str, str]]] = {}
    pending = [""]
    while pending:
        if (caller := pending.pop()) not in bodies:
            body = functions.get(caller, graph)
            nodes = _with_subgraphs(body.node, outputs if isinstance(body, GraphProto) else body.output)
            bodies[caller] = [(name_of(node), kind_of(node)) for node in nodes]
            pending += [kind for _, kind in bodies[caller] if kind in functions]
    _check_calls({caller: [kind for _, kind in body] for caller, body in bodies.items()}, functions)
    return [(name, kind) for body in bodies.values() for name, kind in body if kind not in functions]


def _check_calls(bodies: Mapping[str, Sequence[str]], functions: Collection[str]) -> None:
    """Refuse functions that cannot be inlined: recursive ones, and those that multiply without bound."""
    calls = [(kind, caller) for caller, body in bodies.items() for kind in body if kind in functions]
    inlined: dict[str, int] = {}
    depths: dict[str, int] = {}
    for caller in dependency_order(list(bodies), calls, str):
        callees = [kind for kind in bodies[caller] if kind in functions]
        added = inlined[caller] = sum(len(bodies[kind]) + inlined[kind] for kind in callees)
        depth = depths[caller] = max((depths[kind] + 1 for kind in callees), default=0)
        check(added <= MOST_INLINED_NODES, f"the model's functions add over {MOST_INLINED_NODES} nodes")
        check(depth <= MOST_NESTED_CALLS, f"the model's functions nest over {MOST_NESTED_CALLS} deep")

"""Which nodes of a graph have to be converted, and in what order."""

from __future__ import annotations

import re
from collections.abc import Iterator

from stepwell.errors import ModelError, quoted
from stepwell.frontends.tensorflow.nodes import Block, Node, Tensor

_VARIABLE_WRITES = re.compile(r"(Resource)?(Assign|Scatter(?!Nd$)|Apply|CountUpTo|StridedSliceAssign|Rng).*")
_TABLE_WRITES = re.compile(r"(InitializeTable|LookupTable(Import|Insert|Remove)).*")


def writes_variable(node: Node) -> bool:
    return bool(node.inputs and _VARIABLE_WRITES.fullmatch(node.kind))


def writes_resource(node: Node) -> bool:
    return writes_variable(node) or bool(node.inputs and _TABLE_WRITES.fullmatch(node.kind))


def resource_of(node: Node) -> Node:
    """The node that stands for the variable or the table that is an op's first input."""
    source, port = node.inputs[0].source()
    while source.kind == "While" and port < len(source.inputs):
        source, port = source.inputs[port].source()
    return (
        resource_of(source)
        if source.kind in ("Assign", "AssignAdd", "AssignSub") and source.inputs
        else source
    )


def _has_effect(node: Node) -> bool:
    """Whether a node matters without its results."""
    return node.kind == "Assert" or writes_resource(node)


def schedule(main: Block) -> set[Tensor]:
    """Fill each block with the nodes that it needs, and give the tensors that are read.

    A function, conditional or loop often has results that serve training alone. They are left out.
    """
    nodes = ancestors(main)
    effects = [node for node in nodes if any(map(_has_effect, node.walk()))]
    needed, read = set(effects), set[Tensor]()
    pending = [*main.results, *(tensor for node in effects for tensor in _always_read(node))]
    while pending:
        tensor = pending.pop()
        if tensor not in read:
            read.add(tensor)
            pending += _read_for(tensor)
            if tensor.node not in needed:
                needed.add(tensor.node)
                pending += _always_read(tensor.node)
    for block in (main, *(block for node in nodes for block in node.blocks)):
        block.nodes = [node for node in block.nodes if node in needed]
    return read


def ancestors(main: Block) -> list[Node]:
    """Fill each block with all the nodes that its results read or wait for, and list them."""
    if strays := _order(main):
        raise ModelError(f"node {quoted(strays[0].name)} is read outside its branch or loop")
    return list(dict.fromkeys(inner for node in main.nodes for inner in node.walk()))


def _always_read(node: Node) -> list[Tensor]:
    if node.kind == "While" and node.blocks:
        return node.blocks[0].results
    if node.kind == "IdentityN":
        return []
    return node.inputs[:1] if node.kind == "Assert" else node.inputs


def _read_for(tensor: Tensor) -> list[Tensor]:
    """What only this one result of a node needs."""
    node, own = tensor.node, slice(tensor.port, tensor.port + 1)
    if node.kind == "While" and node.blocks:
        return node.inputs[own] + node.blocks[1].results[own]
    if node.kind == "IdentityN":
        return node.inputs[own]
    return [result for block in node.blocks for result in block.results[own]]


def _order(block: Block) -> list[Node]:
    """Put a block's nodes after those that they depend on, and give the outer nodes that it depends on."""

    def dependencies(node: Node) -> Iterator[Node]:
        inside = [other for inner in node.blocks for other in _order(inner) if other is not node]
        return iter([*node.dependencies(), *inside])

    block.nodes = []
    outer: dict[Node, None] = {}
    is_placed: dict[Node, bool] = {}
    path: list[tuple[Node | None, Iterator[Node]]] = [(None, iter(block.dependencies()))]
    while path:
        node, remaining = path[-1]
        following = next(remaining, None)
        if following is None:
            path.pop()
            if node is not None:
                is_placed[node] = True
                block.nodes.append(node)
        elif following.scope is not block.scope:
            outer[following] = None
        elif following not in is_placed:
            is_placed[following] = False
            path.append((following, dependencies(following)))
        elif not is_placed[following]:
            raise ModelError(f"the graph has a cycle through node {quoted(following.name)}")
    return list(outer)

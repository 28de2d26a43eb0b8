"""Recovering branches and loops from Switch, Merge, Enter, Exit, NextIteration and LoopCond.

A node lies in the deepest scope of those that it reads from. Switch and Enter lead into a scope, and Merge
and Exit lead out. Each of them becomes an Identity, around the Case or While node that does its work.
"""

from __future__ import annotations

from collections.abc import Callable

from stepwell.errors import UnsupportedError, quoted
from stepwell.frontends.tensorflow.nodes import Block, Node, Scope, Tensor

_FREE_TO_REPEAT = ("Const", "Identity", "NoOp")


class Frames:
    """Takes the nodes of one graph, each after its inputs."""

    def __init__(self) -> None:
        self._loops: dict[Scope, Node] = {}
        self._loop_scopes: dict[tuple[Scope, bytes], Scope] = {}
        self._branches: dict[Scope, tuple[Tensor, int, int]] = {}
        """For each branch: the selector, the value of it that leads there, and how many branches it has."""
        self._branch_scopes: dict[tuple[Scope, Tensor, int], Scope] = {}
        self._switches: dict[Node, tuple[Tensor, int]] = {}
        self._merges: list[Node] = []

    def add(self, node: Node, *, closes_loop: bool) -> None:
        steps: dict[str, Callable[[Node], None]] = {
            "Enter": self._enter,
            "Exit": self._exit,
            "LoopCond": self._loop_condition,
            "Merge": self._carry if closes_loop else self._merge,
            "NextIteration": lambda node: None,
            "Switch": self._switch,
            "_SwitchN": self._switch,
        }
        if step := steps.get(node.kind.removeprefix("Ref")):
            _expect(node.inputs, node)
            step(node)
            node.kind = "Merge" if step == self._merge and len(node.inputs) > 1 else "Identity"

    def result(self, node: Node, port: int) -> Tensor:
        """A node's result. That of a Switch lies in the branch that it leads to."""
        if node not in self._switches:
            return Tensor(node, port)
        selector, count = self._switches[node]
        if count == 0:
            return Tensor(node)
        _expect(port < count, node)
        if (key := (node.scope, selector, port)) not in self._branch_scopes:
            self._branch_scopes[key] = node.scope.nested()
            self._branches[self._branch_scopes[key]] = (selector, port, count)
        return Tensor(Node(node.name, "Identity", self._branch_scopes[key], [Tensor(node)]))

    def repeat(self, merge: Node, following: Tensor) -> None:
        """Set what a loop's Merge holds in the next iteration."""
        loop, position = merge.inputs[0]
        _expect(position == len(loop.blocks[1].results), merge)
        loop.blocks[1].results.append(following)

    def finish(self) -> None:
        for loop in self._loops.values():
            _expect(len(loop.blocks[0].results) == 1 or not loop.inputs, loop)
        for depth in sorted({merge.scope.depth for merge in self._merges}, reverse=True):
            for group in self._grouped([merge for merge in self._merges if merge.scope.depth == depth]):
                self._make_case(group)

    def _enter(self, node: Node) -> None:
        frame = node.attributes["frame_name"].s
        if (key := (node.scope, frame)) not in self._loop_scopes:
            scope = self._loop_scopes[key] = node.scope.nested()
            blocks = [Block(scope), Block(scope)]
            self._loops[scope] = Node(frame.decode(errors="replace"), "While", node.scope, blocks=blocks)
        node.scope = self._loop_scopes[key]

    def _loop_around(self, node: Node) -> Node:
        _expect(node.scope in self._loops, node)
        return self._loops[node.scope]

    def _carry(self, node: Node) -> None:
        loop, enter = self._loop_around(node), node.inputs[0].node
        _expect(len(node.inputs) == 1 and enter.kind == "Identity" and enter.inputs, node)
        node.inputs = [Tensor(loop, len(loop.inputs))]
        loop.inputs.append(enter.inputs[0])
        loop.after += enter.after

    def _loop_condition(self, node: Node) -> None:
        self._loop_around(node).blocks[0].results.append(Tensor(node))

    def _exit(self, node: Node) -> None:
        loop, carried = self._loop_around(node), node.inputs[0].source()
        _expect(carried.node is loop, node)
        node.scope, node.inputs, node.after = loop.scope, [carried], []

    def _switch(self, node: Node) -> None:
        _expect(len(node.inputs) == 2, node)
        selector, loop = node.inputs.pop(), self._loops.get(node.scope)
        if loop is not None and selector in loop.blocks[0].results:
            count = 0
        else:
            count = node.attributes["num_outs"].i if node.kind == "_SwitchN" else 2
        self._switches[node] = (selector.source(), count)

    def _merge(self, node: Node) -> None:
        if len(node.inputs) == 1:
            return
        _expect(all(tensor.node.scope in self._branches for tensor in node.inputs), node)
        node.inputs.sort(key=lambda tensor: self._branches[tensor.node.scope][1])
        first = node.inputs[0].node.scope
        (selector, _, count), outer = self._branches[first], first.parent
        assert outer is not None
        scopes = [self._branch_scopes.get((outer, selector, k)) for k in range(len(node.inputs))]
        _expect(count == len(scopes) and scopes == [tensor.node.scope for tensor in node.inputs], node)
        node.scope, node.after = outer, [other for other in node.after if other.scope.depth <= outer.depth]
        self._merges.append(node)

    def _grouped(self, merges: list[Node]) -> list[list[Node]]:
        """The Merges whose branches share work, which are those of one conditional.

        The selector cannot tell: one flag often steers many conditionals that follow each other.
        """
        import networkx as nx  # slow to import, and most graphs have no Switch

        sharing: nx.Graph[Node] = nx.Graph()
        sharing.add_nodes_from(merges)
        first_reader: dict[Node, Node] = {}
        for merge in merges:
            seen, pending = set[Node](), merge.dependencies()
            while pending:
                node = pending.pop()
                if node in seen or node.scope.depth <= merge.scope.depth:
                    continue
                seen.add(node)
                if node.kind in _FREE_TO_REPEAT or first_reader.setdefault(node, merge) is merge:
                    pending += node.dependencies()
                    pending += [inner for block in node.blocks for inner in block.dependencies()]
                elif first_reader[node].inputs[0].node.scope is merge.inputs[0].node.scope:
                    sharing.add_edge(merge, first_reader[node])
        position = {merge: k for k, merge in enumerate(merges)}
        return [sorted(group, key=position.__getitem__) for group in nx.connected_components(sharing)]

    def _make_case(self, merges: list[Node]) -> None:
        branches = zip(*(merge.inputs for merge in merges), strict=True)
        blocks = [Block(results[0].node.scope, list(results)) for results in branches]
        selector = self._branches[blocks[0].scope][0]
        case = Node(merges[0].name, "Case", merges[0].scope, [selector], blocks=blocks)
        for position, merge in enumerate(merges):
            merge.kind, merge.inputs = "Identity", [Tensor(case, position)]


def _expect(holds: object, node: Node) -> None:
    if not holds:
        raise UnsupportedError(
            f"node {quoted(node.name)} ({node.kind}) is not part of a well-formed conditional or loop"
        )

"""From the nodes in a file to one graph of `Node`s: names are resolved, and functions are inlined."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from stepwell.dialects.define import check
from stepwell.errors import ModelError, UnsupportedError, quoted
from stepwell.frontends.converters import dependency_order
from stepwell.frontends.tensorflow.frames import Frames
from stepwell.frontends.tensorflow.nodes import Block, Node, Scope, Tensor
from stepwell.frontends.tensorflow.protos import Proto

NEWEST_VERSION = 2474
"""The version of graphs that TensorFlow 2.22 writes."""

MOST_NODES = 1_000_000
"""How many nodes a function may come to once its calls are inlined."""

MOST_CALLS = 64
"""How deep calls may nest."""

Address: TypeAlias = tuple[str, int]
"""A node's name, and the position of one of its results."""

_BATCH_NORM = ("y", "batch_mean", "batch_variance", "reserve_space_1", "reserve_space_2", "reserve_space_3")
_RESULT_NAMES: dict[str, Sequence[str]] = {
    "CombinedNonMaxSuppression": ("nmsed_boxes", "nmsed_scores", "nmsed_classes", "valid_detections"),
    "FusedBatchNorm": _BATCH_NORM,
    "ListDiff": ("out", "idx"),
    "MaxPoolWithArgmax": ("output", "argmax"),
    "Merge": ("output", "value_index"),
    "NonMaxSuppressionV4": ("selected_indices", "valid_outputs"),
    "NonMaxSuppressionV5": ("selected_indices", "selected_scores", "valid_outputs"),
    "SoftmaxCrossEntropyWithLogits": ("loss", "backprop"),
    "SparseSoftmaxCrossEntropyWithLogits": ("loss", "backprop"),
    "StatelessRandomGetKeyCounter": ("key", "counter"),
    "Switch": ("output_false", "output_true"),
    "TensorArrayConcatV3": ("value", "lengths"),
    "TensorArrayV3": ("handle", "flow"),
    "TensorListConcat": ("tensor", "lengths"),
    "TensorListPopBack": ("output_handle", "tensor"),
    "TopK": ("values", "indices"),
    "Unique": ("y", "idx"),
    "UniqueWithCounts": ("y", "idx", "count"),
}
"""Inside a function, results go by name. These ops, and their later versions, have several names."""

_FUNCTION_ATTRIBUTES = {
    "PartitionedCall": ("f",),
    "If": ("else_branch", "then_branch"),
    "Case": ("branches",),
    "While": ("cond", "body"),
}


def plain_kind(kind: str) -> str:
    """An op's name without the prefixes that make no difference to inference."""
    plain = kind.removeprefix("Stateless").removeprefix("Stateful")
    return plain if plain in _FUNCTION_ATTRIBUTES else kind


def node_name(reference: str) -> str:
    """The node behind `node`, `node:1`, `node:result:0` or `^node`."""
    return reference.removeprefix("^").partition(":")[0]


def by_name(definitions: Iterable[Proto]) -> dict[str, Proto]:
    found: dict[str, Proto] = {}
    for definition in definitions:
        if found.setdefault(definition.name, definition) is not definition:
            raise ModelError(f"two nodes are named {quoted(definition.name)}")
    return found


class Library:
    """The functions of a graph."""

    def __init__(self, graph: Proto) -> None:
        if (needed := graph.versions.min_consumer) > NEWEST_VERSION:
            raise UnsupportedError(
                f"the graph needs version {needed}; the newest that is supported is {NEWEST_VERSION}"
            )
        self.functions = {function.signature.name: function for function in graph.library.function}
        self._sizes: dict[str, tuple[int, int]] = {}

    def callees(self, definition: Proto) -> list[Proto]:
        """The functions that a node runs."""
        if definition.op in self.functions:
            return [self.functions[definition.op]]
        names = []
        for key in _FUNCTION_ATTRIBUTES.get(plain_kind(definition.op), ()):
            attribute = definition.attr[key]
            names += [function.name for function in attribute.list.func or [attribute.func]]
        if missing := [name for name in names if name not in self.functions]:
            raise ModelError(
                f"node {quoted(definition.name)} calls the function {quoted(missing[0])}, which is missing"
            )
        return [self.functions[name] for name in names]

    def inline(self, function: Proto, arguments: Sequence[Tensor], scope: Scope) -> Block:
        """A new copy of a function's nodes, in this scope."""
        signature, name = function.signature, quoted(function.signature.name)
        if self._measure(function, 0)[0] > MOST_NODES:
            raise UnsupportedError(f"the function {name} comes to more than {MOST_NODES:,} nodes")
        expected, given = len(signature.input_arg), len(arguments)
        check(expected == given, f"the function {name} takes {expected} inputs, not {given}")
        fed = {(arg.name, 0): tensor for arg, tensor in zip(signature.input_arg, arguments, strict=True)}
        results = [function.ret.get(arg.name, "") for arg in signature.output_arg]
        effects = [f"^{node}" for node in sorted(function.control_ret.values())]
        return Reader(self, by_name(function.node_def), fed, scope).read([*results, *effects])

    def _measure(self, function: Proto, callers: int) -> tuple[int, int]:
        """How many nodes a function comes to, and how deep its calls nest."""
        name = function.signature.name
        if name not in self._sizes and callers < MOST_CALLS:
            inner = [self._measure(f, callers + 1) for node in function.node_def for f in self.callees(node)]
            depth = 1 + max((depth for _, depth in inner), default=0)
            self._sizes[name] = len(function.node_def) + sum(size for size, _ in inner), depth
        if name not in self._sizes or callers + self._sizes[name][1] > MOST_CALLS:
            raise UnsupportedError(
                f"the function {quoted(name)} calls itself, or calls nest more than {MOST_CALLS} deep"
            )
        return self._sizes[name]


class Reader:
    """Makes the nodes of a graph, or of one call to a function. `fed` tensors replace those in the file."""

    def __init__(
        self, library: Library, definitions: Mapping[str, Proto], fed: Mapping[Address, Tensor], scope: Scope
    ) -> None:
        self.library, self.definitions, self.fed, self.scope = library, definitions, fed, scope
        self.nodes: dict[str, Node] = {}
        self._frames = Frames()

    def read(self, references: Sequence[str]) -> Block:
        """Make the nodes that these references reach, and give the block that has them as its results."""
        for name in self._reached(references):
            self._add(self.definitions[name])
        for name, node in self.nodes.items():
            for reference in self._back_edges(self.definitions[name]):
                self._frames.repeat(node, self._tensor(reference))
        self._frames.finish()
        return Block(self.scope, *self._resolve(references))

    def address(self, reference: str) -> Address:
        name, *rest = reference.removeprefix("^").split(":")
        if len(rest) > 2 or (rest and not (rest[-1].isdecimal() and len(rest[-1]) < 10)):
            raise ModelError(f"{quoted(reference)} is not the name of a tensor")
        port = int(rest[-1]) if rest else 0
        if len(rest) == 2 and name in self.definitions:
            kind = self.definitions[name].op
            if kind in self.library.functions:
                names: Sequence[str] = [a.name for a in self.library.functions[kind].signature.output_arg]
            else:
                names = _RESULT_NAMES.get(kind) or _RESULT_NAMES.get(kind.rpartition("V")[0], ())
            port += names.index(rest[0]) if rest[0] in names else 0
        return name, port

    def _back_edges(self, definition: Proto) -> list[str]:
        """The inputs that close a loop."""
        if definition.op not in ("Merge", "RefMerge"):
            return []
        sources = {r: self.definitions.get(node_name(r)) for r in definition.input if not r.startswith("^")}
        return [r for r, source in sources.items() if source and source.op.endswith("NextIteration")]

    def _reached(self, references: Sequence[str]) -> list[str]:
        """The names of the nodes that the references depend on, each after its inputs."""
        seen: set[str] = set()
        edges = []
        pending: list[tuple[str, str | None, bool]] = [(reference, None, False) for reference in references]
        while pending:
            reference, reader, is_forward = pending.pop()
            name, port = self.address(reference)
            if (name, port) in self.fed:
                continue
            if name not in self.definitions:
                who = "a result is" if reader is None else f"node {quoted(reader)} reads"
                raise ModelError(f"{who} {quoted(reference)}, which does not exist")
            if is_forward and reader is not None:
                edges.append((name, reader))
            if name not in seen:
                seen.add(name)
                back = self._back_edges(self.definitions[name])
                pending += [(r, name, r not in back) for r in self.definitions[name].input]
        return dependency_order([name for name in self.definitions if name in seen], edges, str)

    def _tensor(self, reference: str) -> Tensor:
        name, port = self.address(reference)
        return self.fed.get((name, port)) or self._frames.result(self.nodes[name], port)

    def _resolve(self, references: Sequence[str]) -> tuple[list[Tensor], list[Node]]:
        """The tensors among the references, and the nodes among them that only say what comes first."""
        addresses = [self.address(r) for r in references if r.startswith("^")]
        after = [self.fed[a].node if a in self.fed else self.nodes[a[0]] for a in addresses]
        return [self._tensor(r) for r in references if not r.startswith("^")], after

    def _add(self, definition: Proto) -> None:
        back = self._back_edges(definition)
        node = Node(definition.name, plain_kind(definition.op), self.scope, attributes=definition.attr)
        node.inputs, node.after = self._resolve([r for r in definition.input if r not in back])
        scopes = [self.scope, *(other.scope for other in node.dependencies())]
        node.scope = max(scopes, key=lambda scope: scope.depth)
        self.nodes[node.name] = node
        if functions := self.library.callees(definition):
            self._inline(node, functions)
        else:
            self._frames.add(node, closes_loop=bool(back))

    def _inline(self, node: Node, functions: Sequence[Proto]) -> None:
        if node.kind == "While":
            scope, carried = node.scope.nested(), [Tensor(node, k) for k in range(len(node.inputs))]
            condition, body = node.blocks = [self.library.inline(f, carried, scope) for f in functions]
            fits = len(condition.results) == 1 and len(body.results) == len(carried)
            check(fits, f"the functions of the loop {quoted(node.name)} give the wrong number of results")
        elif node.kind in ("If", "Case"):
            node.kind, node.inputs, arguments = "Case", node.inputs[:1], node.inputs[1:]
            node.blocks = [self.library.inline(f, arguments, node.scope.nested()) for f in functions]
        else:
            # The function's nodes wait, through their arguments, for whatever the call waits for.
            start = Node(node.name, "IdentityN", node.scope, node.inputs, node.after)
            arguments = [Tensor(start, k) for k in range(len(node.inputs))]
            body = self.library.inline(functions[0], arguments, node.scope)
            node.kind, node.inputs, node.after = "IdentityN", body.results, [start, *body.after]

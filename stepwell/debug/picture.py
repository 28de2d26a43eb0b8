"""Lays out a model's own graph for drawing, with the nodes that share a kernel in one box."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import networkx as nx

from stepwell.debug.cases import fixed_values
from stepwell.ir import Module, Op, Value
from stepwell.ir.location import Source

BOX_WIDTH, ROW_HEIGHT, HEADER_HEIGHT = 196, 22, 20
_LANE_WIDTH, _GAP_ACROSS, _GAP_DOWN = 2, 16, 26
_MOVES = ("tensor.view", "tensor.reshape", "tensor.pad", "flow.yield")


@dataclass(eq=False)
class Box:
    """Kernels and nodes drawn together. One with neither is a lane, which takes edges past other boxes."""

    nodes: list[Source] = field(default_factory=list)
    kernels: list[int] = field(default_factory=list)
    x: float = 0
    """Of its middle."""
    y: float = 0
    height: float = 0

    @property
    def is_lane(self) -> bool:
        return not (self.nodes or self.kernels)

    @property
    def width(self) -> int:
        return _LANE_WIDTH if self.is_lane else BOX_WIDTH


def model_graph(module: Module) -> nx.DiGraph[Source]:
    """The nodes that work on the model's data, each with the `type` of its last result."""
    graph: nx.DiGraph[Source] = nx.DiGraph()
    main, fixed = module.main, fixed_values(module)
    body = main.regions[0]
    names = [*main["inputs"], *(f"state{k}" for k in range(len(body.arguments) - len(main["inputs"])))]
    origin: dict[Value, list[Source]] = defaultdict(list)

    def add(node: Source, reads: Sequence[Value], results: Sequence[Value]) -> None:
        graph.add_node(node, **({"type": str(results[0].type)} if results else {}))
        graph.add_edges_from((other, node) for value in reads for other in origin[value] if other != node)

    def visit(op: Op) -> None:
        for region in op.regions:
            carried = op.operands[len(op.operands) - len(region.arguments) :]
            for argument, value in zip(region.arguments, carried, strict=True):
                origin[argument] = origin[value]
            for inner in region.ops:
                visit(inner)
        if not fixed.issuperset(op.results):
            node = op.location.sources[-1]
            yielded = [value for region in op.regions for value in region.yielded]
            add(node, [*op.operands, *yielded], op.results)
            origin.update((value, [node]) for value in op.results)

    for name, value in zip(names, body.arguments, strict=True):
        add(Source(name, "input"), (), [value])
        origin[value] = [Source(name, "input")]
    for op in body.ops:
        visit(op)
    for name, value in zip(main["outputs"], body.yielded, strict=False):
        add(Source(name, "output"), [value], [value])
    return graph


class _Claim(NamedTuple):
    """A kernel has an op of a node."""

    strength: int
    """0 for a move, 1 for arithmetic and 2 for a product."""
    kernel: int
    node: Source


def _claims(kernels: Sequence[Op]) -> list[_Claim]:
    """In program order."""
    return [
        _Claim(2 if op.dialect == "kernel" else int(op.name not in _MOVES), k, source)
        for k, kernel in enumerate(kernels)
        for op in kernel.walk()
        if op.operands and not op.regions and op.name != "flow.yield"
        for source in op.location.sources
    ]


def home_kernels(kernels: Sequence[Op]) -> dict[Source, int]:
    """A node may be spread over kernels. Its home has its product, or else the last of its arithmetic."""
    return {claim.node: claim.kernel for claim in sorted(_claims(kernels))}


def own_nodes(kernels: Sequence[Op]) -> list[Sequence[Source]]:
    """The nodes that each kernel works for. Reading another's result in a different order is no such work."""
    claims = _claims(kernels)
    computed = {claim.node for claim in claims if claim.strength}
    computing = {claim.kernel for claim in claims if claim.strength}
    own: dict[int, list[Source]] = defaultdict(list)
    for strength, k, node in claims:
        if strength or node not in computed or k not in computing:
            own[k].append(node)
    return [own[k] or kernel.location.sources for k, kernel in enumerate(kernels)]


def lay_out(graph: nx.DiGraph[Source], kernels: Sequence[Op]) -> tuple[list[Box], list[tuple[Box, Box]]]:
    """The boxes and lanes, placed, and the edges between those of one layer and the next."""
    boxes = _boxes(graph, kernels)
    depth = _depths(boxes)
    lanes: dict[tuple[Box, int], Box] = {}
    routes: nx.DiGraph[Box] = nx.DiGraph()
    routes.add_nodes_from(boxes)
    for source in boxes:
        # All the edges from one box share a lane, so that a mask which every layer reads costs one line.
        for layer in range(depth[source] + 1, max(map(depth.__getitem__, boxes[source]), default=0)):
            lanes[source, layer] = lane = Box()
            depth[lane] = layer
            routes.add_edge(lanes.get((source, layer - 1), source), lane)
        routes.add_edges_from((lanes.get((source, depth[box] - 1), source), box) for box in boxes[source])
    layers: dict[int, list[Box]] = defaultdict(list)
    for box in routes:
        layers[depth[box]].append(box)
    top = 0.0
    for _, members in sorted(layers.items()):
        for box in members:
            box.x = statistics.fmean([other.x for other in routes.pred[box]] or [0])
            box.y, box.height = top, HEADER_HEIGHT * len(box.kernels) + ROW_HEIGHT * len(box.nodes)
        _spread(members)
        height = max(box.height for box in members)
        for box in members:
            box.height = box.height or height
        top += height + _GAP_DOWN
    return list(routes), list(routes.edges)


def _boxes(graph: nx.DiGraph[Source], kernels: Sequence[Op]) -> nx.DiGraph[Box]:
    """Every node and every kernel is in one box.

    A node is drawn with its home, and so is one that was folded away between two nodes of that kernel.
    """
    homes = {node: k for node, k in home_kernels(kernels).items() if node in graph}
    # A kernel that is no node's home, such as a convolution's pad, is drawn with the node that it serves.
    hosts = {k: homes[node] for _, k, node in sorted(_claims(kernels)) if node in homes}
    hosts |= {k: k for k in homes.values()}
    units: nx.DiGraph[Source | int] = nx.DiGraph()
    units.add_nodes_from(
        [*(homes.get(node, node) for node in graph), *(hosts.get(k, k) for k in range(len(kernels)))]
    )
    units.add_edges_from((homes.get(a, a), homes.get(b, b)) for a, b in graph.edges)
    # One that serves no node of the graph, such as a copy, stands between the kernels that it works with.
    for a, b in _handovers(kernels):
        if a not in hosts or b not in hosts:
            units.add_edge(hosts.get(a, a), hosts.get(b, b))
    box_of: dict[Source | int, Box] = {}
    for part in nx.strongly_connected_components(units):
        box_of |= dict.fromkeys(part, Box())
    for node in graph:
        box_of[homes.get(node, node)].nodes.append(node)
    for k in range(len(kernels)):
        box_of[hosts.get(k, k)].kernels.append(k)
    boxes: nx.DiGraph[Box] = nx.DiGraph()
    boxes.add_nodes_from(box_of[unit] for unit in units)
    boxes.add_edges_from((box_of[a], box_of[b]) for a, b in units.edges if box_of[a] is not box_of[b])
    return boxes


def _handovers(kernels: Sequence[Op]) -> Iterator[tuple[int, int]]:
    """Each kernel that gives a tensor to another, with that other."""
    numbers = {kernel: k for k, kernel in enumerate(kernels)}
    for kernel, k in numbers.items():
        for value in kernel.operands:
            while value.op is not None and value.op.name == "tensor.reshape":
                value = value.op.operands[0]
            if value.op in numbers:
                yield numbers[value.op], k


def _depths(boxes: nx.DiGraph[Box]) -> dict[Box, int]:
    return {box: k for k, layer in enumerate(nx.topological_generations(boxes)) for box in layer}


def _spread(layer: list[Box]) -> None:
    """Push the boxes of a layer apart, and then draw them all towards the picture's middle."""
    layer.sort(key=lambda box: box.x)
    for left, right in pairwise(layer):
        right.x = left.x + (left.width + right.width) / 2 + _GAP_ACROSS
    middle = statistics.fmean(box.x for box in layer if not box.is_lane)
    for box in layer:
        box.x -= middle

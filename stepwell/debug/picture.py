"""Lays out a model's own graph for drawing, with the nodes that share a kernel in one box."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import networkx as nx

from stepwell.debug.cases import fixed_values
from stepwell.ir import Module, Op, Value
from stepwell.ir.location import Source

BOX_WIDTH, ROW_HEIGHT, HEADER_HEIGHT = 196, 22, 20
_LANE_WIDTH, _GAP_ACROSS, _GAP_DOWN = 2, 16, 26
_MOVES = ("tensor.view", "tensor.reshape", "tensor.pad", "flow.yield")


@dataclass(eq=False)
class Box:
    """Nodes drawn together. One without nodes is a lane, which takes edges past a layer's boxes."""

    nodes: list[Source] = field(default_factory=list)
    kernels: list[int] = field(default_factory=list)
    x: float = 0
    """Of its middle."""
    y: float = 0
    height: float = 0

    @property
    def width(self) -> int:
        return BOX_WIDTH if self.nodes else _LANE_WIDTH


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


def home_kernels(groups: Sequence[Op]) -> dict[Source, int]:
    """A node may be spread over kernels. Its home has its product, or else the last of its arithmetic."""
    claims = [
        (2 if op.dialect == "kernel" else op.name not in _MOVES, k, source)
        for k, group in enumerate(groups)
        for op in group.regions[0].ops
        if op.operands and op.name != "flow.yield"
        for source in op.location.sources
    ]
    return {source: k for _, k, source in sorted(claims)}


def lay_out(
    graph: nx.DiGraph[Source], homes: Mapping[Source, int]
) -> tuple[list[Box], list[tuple[Box, Box]]]:
    """The boxes and lanes, placed, and the edges between those of one layer and the next."""
    boxes = _boxes(graph, homes)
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
            box.y, box.height = top, HEADER_HEIGHT * bool(box.kernels) + ROW_HEIGHT * len(box.nodes)
        _spread(members)
        height = max(box.height for box in members)
        for box in members:
            box.height = box.height or height
        top += height + _GAP_DOWN
    return list(routes), list(routes.edges)


def _boxes(graph: nx.DiGraph[Source], homes: Mapping[Source, int]) -> nx.DiGraph[Box]:
    """A node that was folded away between two nodes of one kernel is drawn inside it."""
    units: nx.DiGraph[Source | int] = nx.DiGraph()
    units.add_nodes_from(homes.get(node, node) for node in graph)
    units.add_edges_from((homes.get(a, a), homes.get(b, b)) for a, b in graph.edges)
    box_of: dict[Source | int, Box] = {}
    for part in nx.strongly_connected_components(units):
        box_of |= dict.fromkeys(part, Box())
    boxes: nx.DiGraph[Box] = nx.DiGraph()
    for node in graph:
        box = box_of[homes.get(node, node)]
        box.nodes.append(node)
        if node in homes and homes[node] not in box.kernels:
            box.kernels.append(homes[node])
        boxes.add_node(box)
    boxes.add_edges_from((box_of[a], box_of[b]) for a, b in units.edges if box_of[a] is not box_of[b])
    return boxes


def _depths(boxes: nx.DiGraph[Box]) -> dict[Box, int]:
    return {box: k for k, layer in enumerate(nx.topological_generations(boxes)) for box in layer}


def _spread(layer: list[Box]) -> None:
    """Push the boxes of a layer apart, and then draw them all towards the picture's middle."""
    layer.sort(key=lambda box: box.x)
    for left, right in pairwise(layer):
        right.x = left.x + (left.width + right.width) / 2 + _GAP_ACROSS
    middle = statistics.fmean(box.x for box in layer if box.nodes)
    for box in layer:
        box.x -= middle

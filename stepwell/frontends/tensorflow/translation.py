"""Running the converters over a graph, and what a converter sees of its node."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias, TypeVar

import numpy as np

from stepwell.dialects import shapes
from stepwell.dialects.define import check
from stepwell.dialects.tensor import constant
from stepwell.errors import ModelError, UnsupportedError, quoted
from stepwell.frontends.converters import ConverterTable
from stepwell.frontends.graph import Graph
from stepwell.frontends.options import ImportOptions
from stepwell.frontends.stated import Operands, Stated
from stepwell.frontends.tensorflow import protos
from stepwell.frontends.tensorflow.nodes import REFERENCE_VARIABLES, Block, Node, Program, Tensor
from stepwell.frontends.tensorflow.schedule import resource_of, schedule, writes_variable
from stepwell.ir import Array, Dim, DType, Module, Value
from stepwell.ir.types import U64

Item: TypeAlias = Any
"""What flows along an edge: a Value, a complex tensor, a list, a variable, or None if it is not read."""

MOST_RESULTS = 1 << 16

DRAWING = (
    "RandomUniform",
    "RandomUniformInt",
    "RandomStandardNormal",
    "TruncatedNormal",
    "Multinomial",
    "RandomShuffle",
)
"""The random ops that keep state of their own."""

T = TypeVar("T")
_REQUIRED: Any = object()
_CHANNELS_LAST = ("NHWC", "NDHWC", "CHANNELS_LAST")
_CHANNELS_FIRST = ("NCHW", "NCDHW", "CHANNELS_FIRST")


@dataclass(eq=False)
class Variable:
    description: ClassVar[str] = "variable"

    value: Value
    start: Value | None = None
    """Its value at the start of a call, if the model writes it."""


@dataclass(frozen=True, slots=True)
class TfOp:
    """A node, with what its inputs were converted to."""

    node: Node
    items: Operands[Item]
    attributes: Stated[str, protos.Proto]
    within: Translation | None
    """None for an op in a model of another format."""
    drawn: Variable | None = None
    """How far a random op has come in its stream of numbers."""

    @property
    def translation(self) -> Translation:
        if self.within is None:
            raise UnsupportedError("it is supported only in a TensorFlow model")
        return self.within

    @property
    def stated(self) -> Sequence[Stated[Any, Any]]:
        return self.attributes, self.items.stated

    @property
    def kind(self) -> str:
        return self.node.kind

    @property
    def inputs(self) -> list[Value]:
        return [self.input(k) for k in range(len(self.items))]

    @property
    def channels_last(self) -> bool:
        layout = self.attr("data_format", "NHWC")
        check(layout in _CHANNELS_LAST + _CHANNELS_FIRST, f"there is no data format {quoted(layout)}")
        return layout in _CHANNELS_LAST

    def item(self, position: int, kind: type[T]) -> T:
        check(-len(self.items) <= position < len(self.items), f"it has only {len(self.items)} inputs")
        item = self.items[position]
        if not isinstance(item, kind):
            raise ModelError(f"input {position} cannot be a {_described(item)}")
        return item

    def input(self, position: int) -> Value:
        return self.item(position, Value)

    def dims(self, position: int) -> list[Dim]:
        return shapes.dims_of(self.input(position))

    def dim(self, position: int) -> Dim:
        return shapes.dim_of(self.input(position))

    def pairs(self, position: int) -> list[tuple[Dim, Dim]]:
        """The rows of a matrix of amounts before and after each axis."""
        amounts = self.dims(position)
        return list(zip(amounts[::2], amounts[1::2], strict=True))

    def ints(self, position: int, what: str) -> list[int]:
        """An input that must be known when compiling."""
        return shapes.static_ints(self.input(position), what)

    def axis(self, position: int) -> int:
        (axis,) = self.ints(position, "the axis")
        return axis

    def attr(self, name: str, default: Any = _REQUIRED) -> Any:
        """An attribute. SavedModels leave out those that have their default value."""
        if name in self.node.attributes:
            return protos.to_python(self.attributes[name])
        check(default is not _REQUIRED, f"the attribute {name} is missing")
        return default

    def part_count(self, name: str) -> int:
        """An attribute that says how many results the node has."""
        count: int = self.attr(name)
        check(0 <= count <= MOST_RESULTS, f"a node cannot have {count} results; the limit is {MOST_RESULTS}")
        return count

    def dtype(self, name: str, default: DType | None = None) -> DType:
        if default is not None and name not in self.node.attributes:
            return default
        return protos.to_dtype(self.attr(name))


CONVERTERS: ConverterTable[TfOp] = ConverterTable("tensorflow")
converts = CONVERTERS.converts

_COMPLEX_CONVERTERS: ConverterTable[TfOp] = ConverterTable("tensorflow")
converts_complex = _COMPLEX_CONVERTERS.converts
"""Registers a second converter of an op, for the nodes that are typed as complex."""


def _table_for(node: Node) -> ConverterTable[TfOp]:
    if node.kind in _COMPLEX_CONVERTERS.converters:
        for key in ("T", "Tparams", "dtype", "SrcT", "DstT"):
            if key in node.attributes and node.attributes[key].type in protos.COMPLEX_PARTS:
                return _COMPLEX_CONVERTERS
    return CONVERTERS


def convert(
    node: Node, items: Sequence[Item], within: Translation | None, drawn: Variable | None
) -> Sequence[Item]:
    op = TfOp(node, Operands(items), Stated("attribute", node.attributes), within, drawn)
    results = _table_for(node).convert(node.name, node.kind, op)
    with CONVERTERS.at_node(node.name, node.kind):
        CONVERTERS.require_read(node.kind, op.stated)
    return results


def _described(item: Item) -> str:
    return "tensor" if isinstance(item, Value) else getattr(item, "description", "missing value")


class Translation:
    """Holds what each node was last converted to. The nodes of a loop are converted more than once."""

    def __init__(
        self, program: Program, read: set[Tensor], graph: Graph, *, keeps_state: bool = True
    ) -> None:
        self.program, self.read, self.graph = program, read, graph
        self._keeps_state = keeps_state
        self.results: dict[Node, Sequence[Item]] = {}
        nodes = [inner for node in program.main.nodes for inner in node.walk()]
        self.variables: dict[Node, Variable] = {}
        """Those that the model writes, which are its state, by the node that stands for each."""
        self._state_names = {
            resource_of(node): resource_of(node).name for node in nodes if writes_variable(node)
        }
        # Each call of a function has a copy of its nodes, under the same names.
        drawing = dict.fromkeys(node for node in nodes if node.kind in DRAWING)
        self.streams = {node: number for number, node in enumerate(drawing)}
        self._state_names |= {node: f"{node.name} (stream {number})" for node, number in self.streams.items()}

    def variable(self, node: Node, first_value: Callable[[], Array]) -> Variable:
        """The variable that a node stands for. Unless something writes it, it is a constant."""
        if node not in self._state_names:
            return Variable(constant(first_value()))
        if node not in self.variables:
            start = (
                self.graph.state(first_value(), self._state_names[node])
                if self._keeps_state
                else constant(first_value())
            )
            self.variables[node] = Variable(start, start)
        return self.variables[node]

    def _drawn(self, node: Node) -> Variable:
        return self.variable(node, lambda: np.zeros((), U64))

    def written_inside(self, node: Node) -> list[Variable]:
        """The variables that a branch or a loop must carry."""
        found = [self._drawn(inner) for inner in node.walk() if inner.kind in DRAWING]
        sources = [resource_of(inner) for inner in node.walk() if writes_variable(inner)]
        return list(dict.fromkeys([*found, *(self.variables[s] for s in sources if s in self.variables)]))

    def run(self, block: Block) -> list[Item]:
        """Convert a block's nodes, and give its results."""
        for node in block.nodes:
            if node.kind not in CONVERTERS.converters:
                _refuse_unsupported(self.program)
            if node not in self.program.inputs:
                drawn = self._drawn(node) if node.kind in DRAWING else None
                self.results[node] = convert(node, self._items(node.inputs), self, drawn)
        return self._items(block.results)

    def _items(self, tensors: Sequence[Tensor]) -> list[Item]:
        return [self._item(tensor) if tensor in self.read else None for tensor in tensors]

    def _item(self, tensor: Tensor) -> Item:
        if (
            self.variables
            and (source := tensor.source().node).kind in REFERENCE_VARIABLES
            and source in self.variables
        ):
            # A copy of a reference shares its memory, and so shows every write up to now.
            return self.variables[source].value
        results = self.results.get(tensor.node, ())
        if tensor.port >= len(results):
            raise UnsupportedError(
                f"result {tensor.port} of node {quoted(tensor.node.name)} does not exist, or is not supported"
            )
        return results[tensor.port]


def _refuse_unsupported(program: Program) -> None:
    nodes = dict.fromkeys(inner for node in program.main.nodes for inner in node.walk())
    CONVERTERS.require_support((node.name, node.kind) for node in nodes)


def _is_sure_to_fail(node: Node) -> bool:
    """Whether a node is unsupported. A branch does not count: frozen graphs keep those for training."""
    inside = [] if node.kind == "Case" else [inner for block in node.blocks for inner in block.nodes]
    return node.kind not in CONVERTERS.converters or any(map(_is_sure_to_fail, inside))


def translate(program: Program, options: ImportOptions) -> Module:
    read = schedule(program.main)
    if any(map(_is_sure_to_fail, program.main.nodes)):
        _refuse_unsupported(program)
    with Graph(options, output_names=program.output_names) as graph:
        translation = Translation(program, read, graph)
        values = graph.inputs(list(program.inputs.values()))
        for node, value in zip(program.inputs, values, strict=True):
            translation.results[node] = [value]
        for name, item in zip(program.output_names, translation.run(program.main), strict=True):
            if not isinstance(item, Value):
                raise UnsupportedError(f"the output {quoted(name)} is a {_described(item)}, not a tensor")
            graph.output(name, item)
        for variable in translation.variables.values():
            assert variable.start is not None
            graph.update(variable.start, variable.value)
    return graph.module

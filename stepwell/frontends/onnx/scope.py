"""Converting the nodes of a graph, a subgraph or a function's body."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, SparseTensorProto, TensorProto, helper

from stepwell.dialects import tensor
from stepwell.dialects.define import check
from stepwell.errors import UnsupportedError, quoted
from stepwell.frontends import stated
from stepwell.frontends.control import Item
from stepwell.frontends.graph import Graph
from stepwell.frontends.onnx.node import CONVERTERS, Node, defaults_of
from stepwell.frontends.onnx.reader import (
    NEWEST_VERSIONS,
    PACKED_RANGES,
    STANDARD_DOMAINS,
    read_tensor,
    standard_opset,
)
from stepwell.frontends.onnx.structure import (
    initializers,
    kind_of,
    name_of,
    names_read,
    needed_nodes,
    output_names,
)
from stepwell.frontends.stated import Operands, Stated
from stepwell.ir import Value
from stepwell.ir.types import U64

_KEEPING_PACKED = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose")
_READING_PACKED = (
    *("Cast", "DequantizeLinear", "QuantizeLinear", "Shape", "Size", "com.microsoft.DequantizeLinear"),
    *("com.microsoft.QuantizeLinear", "com.microsoft.GatherBlockQuantized"),
)


@dataclass
class Model:
    """What all the scopes of one model share."""

    path: Path | None
    functions: Mapping[str, FunctionProto]
    graph: Graph
    versions: Mapping[str, int]
    """The version of each domain that the model imports."""
    calls: Value | None = None
    """How often the model has run before. Only a model that draws random numbers keeps this state."""
    refused: dict[str, str] = field(default_factory=dict)
    """Why a node could not give one of its outputs. That is an error only if the output is read."""

    def count_calls(self) -> Value:
        if self.calls is None:
            self.calls = self.graph.state(np.zeros((), U64))
        return self.calls


@dataclass(frozen=True)
class Scope:
    """The tensors that nodes can name. Each conversion of a body has its own, so a body can be redone."""

    model: Model
    opset: int
    values: ChainMap[str, Item] = field(default_factory=ChainMap)
    packed: ChainMap[str, tuple[int, int]] = field(default_factory=ChainMap)
    """The range of each tensor that the file gives 2 or 4 bits."""
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)
    """Those of the function call being inlined."""
    absent: frozenset[str] = frozenset()
    """The function's inputs that the call leaves out."""
    prefix: str = ""
    """Goes before the names of nodes, to say which call of a function they belong to."""
    is_library: bool = False
    """Whether the nodes are the standard's and not the user's, so that the caller is blamed for them."""
    iterations: tuple[Value, ...] = ()
    """The counters of the loops around."""

    def subgraph(
        self, graph: GraphProto, arguments: Sequence[Item] = (), iteration: Value | None = None
    ) -> list[Item]:
        """Convert a branch or a loop's body, and give its outputs."""
        constants = initializers(graph)
        names = [info.name for info in graph.input]
        names = names if len(names) == len(arguments) else [name for name in names if name not in constants]
        check(len(names) == len(arguments), f"its body takes {len(names)} inputs, not {len(arguments)}")
        inner = replace(
            self,
            values=self.values.new_child(dict(zip(names, arguments, strict=True))),
            packed=self.packed.new_child(),
            iterations=self.iterations if iteration is None else (*self.iterations, iteration),
        )
        return inner.run(graph.node, constants, output_names(graph))

    def inline(self, function: FunctionProto, call: Node, *, is_library: bool = False) -> list[Value | None]:
        """Convert a function's body in place of a node, and give the outputs that the node names."""
        check(len(call.inputs) <= len(function.input), f"it takes at most {len(function.input)} inputs")
        given = {name: v for name, v in zip(function.input, call.inputs, strict=False) if v is not None}
        inner = replace(
            self,
            opset=standard_opset(function.opset_import, self.opset),
            values=ChainMap(given),
            packed=ChainMap(),
            attributes={**{default.name: default for default in function.attribute_proto}, **call.attributes},
            prefix=f"{call.name}/",
            is_library=is_library,
            absent=frozenset(function.input) - set(given),
        )
        wanted = [name for name, outer in zip(function.output, call.proto.output, strict=False) if outer]
        results = dict(zip(wanted, inner.run(function.node, {}, wanted), strict=True))
        return [results.get(name) for name in function.output]

    def run(
        self,
        nodes: Sequence[NodeProto],
        constants: Mapping[str, TensorProto | SparseTensorProto],
        outputs: Sequence[str],
    ) -> list[Item]:
        """Convert the nodes and constants that these outputs need."""
        needed, own = needed_nodes(nodes, outputs), self.values.maps[0]
        for name in (*(name for node in needed for name in names_read(node)), *outputs):
            if name in constants and name not in own:
                with CONVERTERS.at_node(str(name), "initializer"):
                    own[name] = tensor.constant(read_tensor(constants[name], self.model.path))
                if packed := PACKED_RANGES.get(getattr(constants[name], "data_type", 0)):
                    self.packed[name] = packed
        for node in needed:
            if self.is_library:
                self._convert(node)
            else:
                with CONVERTERS.at_node(self.prefix + name_of(node), kind_of(node)):
                    self._convert(node)
        self._refuse_packed(outputs)
        return [self._value(name) for name in outputs]

    def _value(self, name: str) -> Item:
        if name not in self.values and name in self.model.refused:
            raise UnsupportedError(f"{quoted(str(name))} {self.model.refused[name]}")
        check(name in self.values, f"nothing gives the tensor {quoted(str(name))}")
        return self.values[name]

    def _refuse_packed(self, names: Sequence[str]) -> None:
        if name := next((name for name in names if name in self.packed), None):
            raise UnsupportedError(f"{quoted(str(name))} holds 2 or 4 bits, which is not supported here")

    def _attributes(
        self, proto: NodeProto, defaults: Mapping[str, AttributeProto]
    ) -> Stated[str, AttributeProto]:
        given = {}
        for attribute in proto.attribute:
            if not attribute.ref_attr_name:
                given[attribute.name] = attribute
            elif attribute.ref_attr_name in self.attributes:
                given[attribute.name] = self.attributes[attribute.ref_attr_name]
        plain = helper.get_attribute_value
        unread = {
            name for name in given if name not in defaults or plain(given[name]) != plain(defaults[name])
        }
        return Stated("attribute", {**defaults, **given}, unread, plain)

    def _convert(self, proto: NodeProto) -> None:
        kind = kind_of(proto)
        function = None if self.is_library else self.model.functions.get(kind)
        is_standard = function is None and proto.domain in STANDARD_DOMAINS
        attributes = self._attributes(proto, defaults_of(kind, self.opset) if is_standard else {})
        inputs = [self._value(name) if name and name not in self.absent else None for name in proto.input]
        if kind in _KEEPING_PACKED and proto.input[0] in self.packed:
            self.packed[proto.output[0]] = self.packed[proto.input[0]]
        elif kind not in _READING_PACKED:
            self._refuse_packed(proto.input)
        imported = self.model.versions.get(proto.domain, 1)
        version = stated.version(imported, NEWEST_VERSIONS.get(proto.domain, imported))
        node = Node(proto, self.prefix + name_of(proto), Operands(inputs), attributes, self, version)
        returned = self.inline(function, node) if function else CONVERTERS.converters[kind](node)
        if not function:
            CONVERTERS.require_read(kind, node.stated)
        results = [returned] if isinstance(returned, Value) else returned or ()
        self.values.update({name: v for name, v in zip(proto.output, results, strict=False) if v is not None})

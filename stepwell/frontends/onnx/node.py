"""A node as its converter sees it: inputs as values, and attributes with the defaults of its opset."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import onnx
from onnx import AttributeProto, NodeProto
from onnx.defs import OpSchema, SchemaError

from stepwell.dialects import shapes
from stepwell.dialects.define import check
from stepwell.errors import ModelError, UnsupportedError, quoted
from stepwell.frontends import idioms
from stepwell.frontends.control import Item
from stepwell.frontends.converters import ConverterTable
from stepwell.frontends.lists import TensorList
from stepwell.frontends.onnx.reader import NEWEST_OPSET, dtype_of, read_tensor
from stepwell.frontends.stated import Operands, Stated
from stepwell.ir import Dim, DType, Value

if TYPE_CHECKING:
    from stepwell.frontends.onnx.scope import Scope

OLDEST_OPSET = 7

_WITHOUT_SCHEMA = (
    *("SimplifiedLayerNormalization", "Affine", "Crop", "DynamicSlice", "ImageScaler"),
    *("ParametricSoftplus", "Scale", "ScaledTanh"),
)
"""Ops of the default domain that ONNX Runtime runs, although the standard lacks them or has retired them."""


CONVERTERS: ConverterTable[Node] = ConverterTable("onnx")
converts = CONVERTERS.converts


@functools.cache
def schema_of(kind: str, opset: int) -> OpSchema:
    try:
        schema = onnx.defs.get_schema(kind, opset)
    except SchemaError:
        # Optimisers write ops such as LayerNormalization into models whose opset is too old for them.
        if opset >= NEWEST_OPSET:
            raise UnsupportedError("the installed onnx package is too old to know this op") from None
        return schema_of(kind, opset + 1)
    if opset < OLDEST_OPSET and schema.since_version != schema_of(kind, OLDEST_OPSET).since_version:
        raise UnsupportedError(
            f"its form in opset {opset} is not supported; export at {OLDEST_OPSET} or later"
        )
    return schema


@functools.cache
def defaults_of(kind: str, opset: int) -> Mapping[str, AttributeProto]:
    if kind in _WITHOUT_SCHEMA:
        return {}
    attributes = schema_of(kind, opset).attributes.items()
    return {name: spec.default_value for name, spec in attributes if spec.default_value.type}


@dataclass(frozen=True)
class Node:
    proto: NodeProto
    name: str
    inputs: Operands[Item]
    attributes: Stated[str, AttributeProto]
    scope: Scope
    version: Stated[int, int]

    @property
    def stated(self) -> Sequence[Stated[Any, Any]]:
        return self.version, self.attributes, self.inputs.stated

    @property
    def kind(self) -> str:
        return self.proto.op_type

    @property
    def opset(self) -> int:
        return self.scope.opset

    @property
    def x(self) -> Value:
        """The first input."""
        return self.input(0)

    @property
    def operands(self) -> list[Value]:
        """All the inputs, of a node that may not leave any out."""
        return [self.input(position) for position in range(len(self.inputs))]

    @property
    def sequence(self) -> TensorList:
        """The first input of an op on sequences."""
        if not isinstance(found := self.inputs[0], TensorList):
            raise ModelError("its input 0 is not a sequence")
        return found

    @property
    def output_count(self) -> int:
        return len(self.proto.output)

    def is_wanted(self, position: int) -> bool:
        """Whether the node names this output."""
        return position < self.output_count and bool(self.proto.output[position])

    def optional(self, position: int) -> Value | None:
        found: Value | TensorList | None = self.inputs[position] if position < len(self.inputs) else None
        if isinstance(found, TensorList):
            raise ModelError(f"its input {position} is a sequence, where a tensor is needed")
        return found

    def optional_scalar(self, position: int) -> Value | None:
        value = self.optional(position)
        return None if value is None else idioms.as_scalar(value)

    def input(self, position: int) -> Value:
        if (value := self.optional(position)) is None:
            raise ModelError(f"its input {position} is missing")
        return value

    def __getitem__(self, name: str) -> Any:
        check(name in self.attributes, f"its attribute {quoted(name)} is missing")
        attribute = self.attributes[name]
        value = onnx.helper.get_attribute_value(attribute)
        match attribute.type:
            case AttributeProto.STRING:
                return value.decode()
            case AttributeProto.STRINGS:
                return [item.decode() for item in value]
            case AttributeProto.TENSOR | AttributeProto.SPARSE_TENSOR:
                return read_tensor(value, self.scope.model.path)
        return value

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self.attributes else default

    def flag(self, name: str) -> bool:
        return bool(self.get(name))

    def choice(self, name: str, meanings: Mapping[Any, Any], default: Any = None) -> Any:
        """What the value of an attribute stands for."""
        value = self.get(name, default)
        listed = ", ".join(map(str, meanings))
        check(value in meanings, f"its {name} is {quoted(str(value))}, not one of {listed}")
        return meanings[value]

    def dtype(self, name: str, default: DType | None = None) -> DType:
        return default if default is not None and not self.get(name) else dtype_of(self[name], "its result")

    def dims(self, name: str, position: int) -> list[Dim] | None:
        """Integers that early opsets give as an attribute, and later ones as an input."""
        value = self.optional(position)
        return self.get(name) if value is None else shapes.dims_of(value)

    def axes(self, position: int) -> list[int] | None:
        """Like `dims`, for axes, which must be known when compiling."""
        value = self.optional(position)
        return self.get("axes") if value is None else shapes.static_ints(value, "the axes")

    def packed_range(self, position: int) -> tuple[int, int] | None:
        """The least and greatest values of an input that the file gives 2 or 4 bits. Here it has 8."""
        names = self.proto.input[position : position + 1]
        return self.scope.packed.get(names[0]) if names else None

    def axis(self, position: int, default: int = 0) -> int:
        value = self.optional(position)
        (axis,) = [self.get("axis", default)] if value is None else shapes.static_ints(value, "the axis")
        return int(axis)

    def as_standard(self, kind: str, inputs: Sequence[Value | None], opset: int | None = None) -> list[Value]:
        """The results of a standard op that has this node's attributes, on other inputs."""
        scope = replace(self.scope, opset=opset or self.opset)
        attributes = self.attributes.over(defaults_of(kind, scope.opset))
        proto = NodeProto(op_type=kind, output=self.proto.output)
        node = replace(self, proto=proto, inputs=Operands(inputs), attributes=attributes, scope=scope)
        results = CONVERTERS.converters[kind](node)
        return [results] if isinstance(results, Value) else [v for v in results or () if v is not None]

"""The ops that the standard defines as functions of other ops, and that need no converter of their own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import onnx
from onnx import FunctionProto, NodeProto, TypeProto

from stepwell.dialects.define import check
from stepwell.frontends.onnx.node import Node, converts, schema_of
from stepwell.frontends.stated import Stated
from stepwell.ir import Value


@converts(
    "BlackmanWindow",
    "CausalConvWithState",
    "CenterCropPad",
    "GeGLU",
    "GroupedMatMul",
    "HammingWindow",
    "HannWindow",
    "LinearAttention",
    "LogCumSumExp",
    "NegativeLogLikelihoodLoss",
    "Pack",
    "RotaryEmbedding",
    "SoftmaxCrossEntropyLoss",
    "SwiGLU",
    "Swish",
    "Unpack",
)
def standard_function(node: Node) -> Sequence[Value | None]:
    schema: Any = schema_of(node.kind, node.opset)  # onnx's stubs lack the members on functions

    def newest(versions: Sequence[int]) -> int:
        return max((v for v in versions if v <= node.opset), default=min(versions))

    if schema.has_function:
        version = newest(schema.function_opset_versions)
        body = schema.get_function_with_opset_version(version)
    else:
        version = newest(schema.context_dependent_function_opset_versions)
        types = [_type_of(value).SerializeToString() for value in node.inputs]
        call = _resolved(node).SerializeToString()
        body = schema.get_context_dependent_function_with_opset_version(version, call, types)
    check(body, "the standard does not define it for these inputs and attributes")
    # The body answers for the attributes that its schema has, and for no others.
    known = {name: node.attributes[name] for name in node.attributes if name in schema.attributes}
    known_call = replace(node, attributes=Stated("attribute", known))
    function = FunctionProto.FromString(body)
    return replace(node.scope, opset=version).inline(function, known_call, is_library=True)


def _type_of(value: Value | None) -> TypeProto:
    if value is None:
        return TypeProto()
    sizes = [size if isinstance(size, int) else None for size in value.shape]
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(value.dtype), sizes)


def _resolved(node: Node) -> NodeProto:
    """The node with what a function around it gave for its inputs and attributes."""
    inputs = ["" if value is None else f"input{k}" for k, value in enumerate(node.inputs)]
    proto = NodeProto(op_type=node.kind, input=inputs, output=node.proto.output)
    for written in node.proto.attribute:
        if written.name in node.attributes:
            proto.attribute.append(node.attributes.entries[written.name])
            proto.attribute[-1].name = written.name
    return proto

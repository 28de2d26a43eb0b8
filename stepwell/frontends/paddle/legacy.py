"""Reads the protobuf programs of Paddle 1 and 2: `.pdmodel` and `__model__`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from google.protobuf.message import DecodeError

from stepwell.dialects.define import check
from stepwell.errors import ModelError, quoted
from stepwell.frontends.graph import Input
from stepwell.frontends.paddle.program import Block, Declared, Key, Node, Program, as_dtype
from stepwell.frontends.paddle.schema import ATTRIBUTE_FIELDS, ProgramMessage
from stepwell.ir.builder import MAX_NESTING

_TENSOR, _TENSOR_ARRAY = 7, 13
_FIRST_WITH_SCALARS = 2005000
_SIDE_RESULTS = ("XShape", "Scope", "StepScopes")


def read(data: bytes) -> Program:
    try:
        message = ProgramMessage.FromString(data)
    except DecodeError:
        raise ModelError("it is truncated, damaged or another kind of file") from None
    check(message.blocks, "it holds no program")
    variables = [variable for block in message.blocks for variable in block.variables]
    tensors = {_text(v.name): v.type.dense.tensor for v in variables if v.type.kind == _TENSOR}

    def declared(name: str) -> Declared:
        check(name in tensors, f"the tensor {quoted(name)} is not declared")
        return Declared(as_dtype(tensors[name].dtype), tuple(tensors[name].dims))

    body = _block(dict(enumerate(message.blocks)), 0, 0)
    inputs = [Input(name, *declared(name)) for name in _by_column(body, "feed")]
    outputs = [(name, name) for name in _by_column(body, "fetch")]
    body.nodes = [node for node in body.nodes if node.kind not in ("feed", "fetch")]
    stored = [_text(v.name) for v in variables if v.persistable and v.type.kind == _TENSOR]
    version = message.version.version
    has_scalars = version >= _FIRST_WITH_SCALARS
    vectors = {name for name, tensor in tensors.items() if not has_scalars and tensor.dims == [1]}
    parameters = {name: declared(name) for name in stored}
    op_versions = {_text(entry.name): entry.version.version for entry in message.op_versions.entries}
    return Program(body, inputs, outputs, parameters, {}, version, vectors, op_versions)


def _text(raw: bytes) -> str:
    return raw.decode(errors="backslashreplace")


def _by_column(body: Block, kind: str) -> list[str]:
    columns: list[tuple[int, str]] = []
    for node in (node for node in body.nodes if node.kind == kind):
        names = node.outputs.get("Out", []) if kind == "feed" else node.inputs.get("X", [])
        column = node.attributes.get("col", len(columns))
        check(len(names) == 1 and isinstance(column, int), f"a {kind} op is not valid")
        columns.append((column, names[0]))
    return [name for _, name in sorted(columns)]


def _block(unread: dict[int, Any], index: Any, depth: int) -> Block:
    check(isinstance(index, int) and index in unread, "an op's block is missing, or belongs to another op")
    check(depth <= MAX_NESTING, f"control flow nests more than {MAX_NESTING} deep")
    message = unread.pop(index)
    # A list is empty from its declaration on. PIR says so with an op.
    lists = [_text(v.name) for v in message.variables if v.type.kind == _TENSOR_ARRAY]
    nodes = [Node(name, "create_array", {}, {"Out": [name]}, {}) for name in lists]
    for op in message.ops:
        nodes.append(node := _node(op))
        if "sub_block" in node.attributes:
            node.blocks.append(_block(unread, node.attributes["sub_block"], depth + 1))
    return Block(nodes)


def _node(op: Any) -> Node:
    inputs, outputs, attributes = _slots(op.inputs), _slots(op.outputs), {}
    for attribute in op.attributes:
        name, field = _text(attribute.name), ATTRIBUTE_FIELDS.get(attribute.type)
        if field is None or name == "op_callstack":
            continue
        value = _plain(getattr(attribute, field))
        if field in ("var", "vars"):
            inputs[name] = [value] if field == "var" else value
        else:
            attributes[name] = value
    results = [names[0] for slot, names in outputs.items() if slot not in _SIDE_RESULTS]
    name = (outputs.get("Out") or outputs.get("Y") or results or [_text(op.type)])[0]
    return Node(name, _text(op.type), inputs, outputs, attributes)


def _slots(slots: Iterable[Any]) -> dict[Key, list[str]]:
    return {_text(slot.name): list(map(_text, slot.variables)) for slot in slots if slot.variables}


def _plain(value: Any) -> Any:
    if isinstance(value, int | float):
        return value
    if isinstance(value, bytes):
        return _text(value)
    if hasattr(value, "ListFields"):
        return next((number for _, number in value.ListFields()), None)
    return list(map(_plain, value))

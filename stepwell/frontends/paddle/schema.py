"""The parts of Paddle's `framework.proto` that inference needs, as protobuf message classes."""

from __future__ import annotations

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# Each field is "type name number", and a star marks a repeated one. Enums are read as integers, and strings
# as bytes, because proto2 does not promise that they are UTF-8.
_MESSAGES = {
    "Program": ["Block* blocks 1", "Version version 4", "OpVersions op_versions 5"],
    "OpVersions": ["OpVersion* entries 1"],
    "OpVersion": ["bytes name 1", "Version version 2"],
    "Version": ["int64 version 1"],
    "Block": ["Variable* variables 3", "Op* ops 4"],
    "Variable": ["bytes name 1", "Type type 2", "bool persistable 3"],
    "Type": ["int32 kind 1", "Dense dense 3"],
    "Dense": ["Tensor tensor 1"],
    "Tensor": ["int32 dtype 1", "int64* dims 2"],
    "Op": ["Slot* inputs 1", "Slot* outputs 2", "bytes type 3", "Attribute* attributes 4"],
    "Slot": ["bytes name 1", "bytes* variables 2"],
    "Scalar": ["bool bool 2", "int64 long 3", "double double 4"],
    "Attribute": [
        *("bytes name 1", "int32 type 2", "int32 int 3", "float float 4", "bytes string 5", "int32* ints 6"),
        *("float* floats 7", "bytes* strings 8", "bool bool 10", "bool* bools 11", "int32 block 12"),
        *("int64 long 13", "int32* blocks 14", "int64* longs 15", "double* doubles 16", "bytes var 17"),
        *("bytes* vars 18", "double double 19", "Scalar scalar 20", "Scalar* scalars 21"),
    ],
}

ATTRIBUTE_FIELDS = dict(enumerate(field.split()[1] for field in _MESSAGES["Attribute"][2:]))
"""The field that holds an attribute's value, by the attribute's type code."""


def _pool() -> descriptor_pool.DescriptorPool:
    field_proto = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="paddle.proto")
    for message, fields in _MESSAGES.items():
        declared = file.message_type.add(name=message)
        for written, name, number in map(str.split, fields):
            label = field_proto.LABEL_REPEATED if written.endswith("*") else field_proto.LABEL_OPTIONAL
            field, kind = declared.field.add(name=name, number=int(number), label=label), written.rstrip("*")
            if kind in _MESSAGES:
                field.type, field.type_name = field_proto.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = field_proto.Type.Value(f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


_POOL = _pool()
ProgramMessage: Any = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("Program"))
TensorMessage: Any = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("Tensor"))

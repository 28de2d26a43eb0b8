"""The messages that wrap a SavedModel and its checkpoint, which the schema package leaves out."""

from __future__ import annotations

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from stepwell.frontends.tensorflow.protos import schema

_SCHEMA = """
name: "stepwell/tensorflow_containers.proto"
package: "stepwell"
syntax: "proto3"
message_type {
  name: "SavedModel"
  field { name: "saved_model_schema_version" number: 1 type: TYPE_INT64 }
  field { name: "meta_graphs" number: 2 label: LABEL_REPEATED type_name: ".tensorboard.MetaGraphDef" }
}
message_type {
  name: "BundleHeader"
  field { name: "num_shards" number: 1 type: TYPE_INT32 }
  field { name: "is_big_endian" number: 2 type: TYPE_BOOL }
}
message_type {
  name: "BundleEntry"
  field { name: "dtype" number: 1 type: TYPE_INT32 }
  field { name: "shape" number: 2 type_name: ".tensorboard.TensorShapeProto" }
  field { name: "shard_id" number: 3 type: TYPE_INT32 }
  field { name: "offset" number: 4 type: TYPE_UINT64 }
  field { name: "size" number: 5 type: TYPE_UINT64 }
  field { name: "checksum" number: 6 type: TYPE_FIXED32 }
  field { name: "slices" number: 7 label: LABEL_REPEATED type_name: ".stepwell.Slice" }
}
message_type {
  name: "Slice"
  field { name: "extents" number: 1 label: LABEL_REPEATED type_name: ".stepwell.Extent" }
}
message_type {
  name: "Extent"
  field { name: "start" number: 1 type: TYPE_INT64 }
  field { name: "length" number: 2 type: TYPE_INT64 oneof_index: 0 }
  oneof_decl { name: "unless_whole" }
}
"""


def _message_classes() -> dict[str, Any]:
    file = text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto())
    file.dependency.extend(schema(name).DESCRIPTOR.name for name in ("meta_graph", "tensor_shape"))
    added = descriptor_pool.Default().AddSerializedFile(file.SerializeToString())
    return {name: message_factory.GetMessageClass(kind) for name, kind in added.message_types_by_name.items()}


MESSAGES = _message_classes()

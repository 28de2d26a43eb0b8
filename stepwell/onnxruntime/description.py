"""What an ONNX model says of itself and its inputs and outputs, in ONNX Runtime's terms."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass

import onnx
from onnx import ModelProto, TensorProto, TensorShapeProto, TypeProto, ValueInfoProto

from stepwell.onnxruntime.options import SessionOptions
from stepwell.runtime.spec import TensorSpec

_NO_VERSION = 2**63 - 1
_LONGEST_LIST_OF_SIZES = 64


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    """Such as "tensor(float)"."""
    shape: list[int | str | None]
    """None stands for a size with no name. An unknown rank gives no sizes."""


@dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class Description:
    def __init__(self, model: ModelProto, options: SessionOptions) -> None:
        """It uses the model up."""
        graph = model.graph
        self.metadata = ModelMetadata(
            model.producer_name,
            graph.name,
            model.domain,
            model.doc_string,
            graph.doc_string,
            model.model_version if model.HasField("model_version") else _NO_VERSION,
            {entry.key: entry.value for entry in model.metadata_props},
        )
        weights = {
            tensor.name for tensor in (*graph.initializer, *(t.values for t in graph.sparse_initializer))
        }
        given = [info for info in graph.input if info.name not in weights]
        self.fixed_shapes = {info.name: _described(info).shape for info in given if _fix_sizes(info, options)}
        """Those of the inputs that the options fix a size of."""
        self.inputs = list(map(_described, given))
        self.defaults = [
            _described(info) for info in graph.input if info.name in weights and model.ir_version >= 4
        ]
        self.labels: dict[str, list[int | str]] = {
            node.output[0]: [*attribute.ints, *(text.decode() for text in attribute.strings)]
            for node in graph.node
            if node.op_type == "ZipMap"
            for attribute in node.attribute
        }
        """The keys of each output that is a list of maps."""
        self.outputs = _inferred_outputs(model)

    def complete(self, compiled: Sequence[TensorSpec]) -> None:
        """Take from the compiler the types that neither the file nor the standard's rules give."""
        names = {size for given in self.inputs for size in given.shape}
        for k, spec in enumerate(compiled):
            if (
                self.outputs[k].type == f"tensor({element_name(TensorProto.UNDEFINED)})"
                and spec.dtype is not None
            ):
                type = f"tensor({element_name(onnx.helper.np_dtype_to_tensor_dtype(spec.dtype))})"
                shape = [
                    size if isinstance(size, int) or size in names else None for size in spec.shape or ()
                ]
                self.outputs[k] = NodeArg(spec.name, type, shape)


def _fix_sizes(info: ValueInfoProto, options: SessionOptions) -> bool:
    is_changed = False
    for dim in info.type.tensor_type.shape.dim:
        size = options._sizes_by_name.get(
            dim.dim_param, options._sizes_by_denotation.get(dim.denotation.lower())
        )
        if size is not None and not dim.HasField("dim_value"):
            dim.dim_value, is_changed = size, True
    return is_changed


def _inferred_outputs(model: ModelProto) -> list[NodeArg]:
    """As declared, with the sizes that the standard's own rules add to that."""
    declared = list(map(_described, model.graph.output))
    if all(output.shape and all(isinstance(size, int) for size in output.shape) for output in declared):
        return declared
    names = set(_dim_names([*model.graph.input, *model.graph.output, *model.graph.value_info]))
    for tensor in model.graph.initializer:  # inference copies the model, and reads only the small ones
        if len(tensor.dims) > 1 or sum(tensor.dims) > _LONGEST_LIST_OF_SIZES:
            tensor.CopyFrom(TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type))
    try:
        inferred = onnx.shape_inference.infer_shapes(model)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return declared
    return [_described(info, names) for info in inferred.graph.output]


def _dim_names(infos: Iterable[ValueInfoProto]) -> Iterable[str]:
    return (dim.dim_param for info in infos for dim in info.type.tensor_type.shape.dim)


def _described(info: ValueInfoProto, names: Container[str] | None = None) -> NodeArg:
    """Any name of a dim but these is one that inference made up."""

    def size(dim: TensorShapeProto.Dimension) -> int | str | None:
        if dim.HasField("dim_value"):
            return dim.dim_value if dim.dim_value >= 0 else None
        return dim.dim_param if dim.dim_param and (names is None or dim.dim_param in names) else None

    return NodeArg(info.name, _type_name(info.type), list(map(size, info.type.tensor_type.shape.dim)))


def _type_name(type: TypeProto) -> str:
    match type.WhichOneof("value"):
        case "sequence_type":
            return f"seq({_type_name(type.sequence_type.elem_type)})"
        case "map_type":
            return f"map({element_name(type.map_type.key_type)},{_type_name(type.map_type.value_type)})"
    return f"tensor({element_name(type.tensor_type.elem_type)})"


def element_name(code: int) -> str:
    return (
        str(TensorProto.DataType.Name(code)).lower() if code in TensorProto.DataType.values() else "undefined"
    )

"""Reading an ONNX file: the model, its types, and its tensors wherever they are stored."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import (
    GraphProto,
    ModelProto,
    NodeProto,
    OperatorSetIdProto,
    SparseTensorProto,
    TensorProto,
    ValueInfoProto,
)

from stepwell.dialects.define import check, within_limits
from stepwell.errors import ModelError, UnsupportedError, quoted
from stepwell.frontends.graph import Input
from stepwell.frontends.provenance import consulted, contents, named
from stepwell.ir import Array, DType, TensorType
from stepwell.ir.types import I8, U8, is_supported

STANDARD_DOMAINS = ("", "ai.onnx")

NEWEST_OPSET = min(29, onnx.defs.onnx_opset_version())
"""The converters follow the standard up to here, and take defaults and function bodies from `onnx`."""

NEWEST_VERSIONS = {"com.microsoft": 1, "ai.onnx.ml": 5}
"""The same for the other domains."""

PACKED_RANGES = {21: (0, 15), 22: (-8, 7), 25: (0, 3), 26: (-2, 1)}
"""The least and greatest values of uint4, int4, uint2 and int2, by their codes. They are read as 8 bits."""

_LOOKALIKES = {
    b"version https://git-lfs": "it is a Git LFS pointer; fetch the model with `git lfs pull`",
    b"<": "it is a web page",
    b"pk\x03\x04": "it is a zip archive, as PyTorch checkpoints are",
    b"\x1f\x8b": "it is compressed with gzip",
}


def read_model(source: Path | bytes | ModelProto) -> ModelProto:
    """The model without its external data, which `read_tensor` loads as it is needed."""
    data = b"" if isinstance(source, ModelProto) else contents(source)
    try:
        model = source if isinstance(source, ModelProto) else ModelProto.FromString(data)
        if model.graph.output and model.opset_import:
            return model
        reason = "it has no outputs or no operator set" if data or model.ListFields() else "it is empty"
    except DecodeError:
        reason = "it is damaged or cut short"
    start = data[:64].lstrip().lower()
    reason = next((text for prefix, text in _LOOKALIKES.items() if start.startswith(prefix)), reason)
    raise ModelError(f"{named(source)} is not an ONNX model: {reason}")


def metadata_of(model: ModelProto) -> dict[str, str]:
    return {as_text(entry.key): as_text(entry.value) for entry in model.metadata_props}


def as_text(field: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return field if isinstance(field, str) else field.decode(errors="replace")


def standard_opset(imports: Iterable[OperatorSetIdProto], otherwise: int = NEWEST_OPSET) -> int:
    opset = max((entry.version for entry in imports if entry.domain in STANDARD_DOMAINS), default=otherwise)
    if not 1 <= opset <= NEWEST_OPSET:
        raise UnsupportedError(
            f"the model uses opset {opset}; the newest that is supported is {NEWEST_OPSET}"
        )
    return opset


def dtype_of(code: int, what: str = "a tensor") -> DType:
    check(code and code in TensorProto.DataType.values(), f"{what} has the unknown element type {code}")
    dtype = onnx.helper.tensor_dtype_to_np_dtype(code)
    if not is_supported(dtype):
        raise UnsupportedError(
            f"{what} holds {TensorProto.DataType.Name(code).lower()}, which is not supported"
        )
    return dtype


def declared_input(info: ValueInfoProto, default: Array | None) -> Input:
    what, kind = f"input {quoted(info.name)}", info.type.WhichOneof("value")
    check(kind, f"{what} has no type")
    if kind != "tensor_type":
        raise UnsupportedError(
            f"{what} has the type {str(kind).removesuffix('_type')}, which is not supported"
        )
    declared = info.type.tensor_type
    sizes = [dim.dim_value if dim.HasField("dim_value") else dim.dim_param for dim in declared.shape.dim]
    shape = sizes if declared.HasField("shape") else None
    return Input(info.name, dtype_of(declared.elem_type, what), shape, default=default)


def read_tensor(tensor: TensorProto | SparseTensorProto, path: Path | None) -> Array:
    """The contents of a tensor of the model at `path`, which is None for a model in memory."""
    what = f"the tensor {quoted((tensor if isinstance(tensor, TensorProto) else tensor.values).name)}"
    try:
        if isinstance(tensor, SparseTensorProto):
            return _densified(tensor, path)
        if tensor.data_type in PACKED_RANGES:
            return _unpacked(tensor, path)
        dtype = within_limits(TensorType(dtype_of(tensor.data_type, what), tuple(tensor.dims))).dtype
        if tensor.data_location == TensorProto.EXTERNAL:
            return _read_external(tensor, dtype, math.prod(tensor.dims), path).reshape(tuple(tensor.dims))
        return onnx.numpy_helper.to_array(tensor)
    except (IndexError, MemoryError, TypeError, ValueError):
        raise ModelError(f"{what} does not hold the data that its shape {list(tensor.dims)} needs") from None


def _unpacked(tensor: TensorProto, path: Path | None) -> Array:
    least, most = PACKED_RANGES[tensor.data_type]
    dtype = within_limits(TensorType(I8 if least else U8, tuple(tensor.dims))).dtype
    if tensor.data_location == TensorProto.EXTERNAL:
        size = -(-math.prod(tensor.dims) * (most - least).bit_length() // 8)
        data = _read_external(tensor, U8, size, path).tobytes()
        tensor = TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=data)
    return onnx.numpy_helper.to_array(tensor).astype(dtype)


def _densified(tensor: SparseTensorProto, path: Path | None) -> Array:
    values, indices = read_tensor(tensor.values, path), read_tensor(tensor.indices, path)
    dense = np.zeros(tuple(tensor.dims), values.dtype)
    dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
    return dense


def consult_external_files(model: ModelProto, path: Path) -> None:
    """Note every file of weights now, though only a later variant of the model may read it."""
    tensors = [
        *_tensors_of(model.graph),
        *(t for function in model.functions for t in _tensors_in(function.node)),
    ]
    entries = (entry for tensor in tensors for entry in tensor.external_data)
    for location in {entry.value for entry in entries if entry.key == "location"}:
        with contextlib.suppress(ModelError, OSError, TypeError, ValueError):  # reading it reports the fault
            _external_file(location, path)


def _tensors_of(graph: GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    yield from _tensors_in(graph.node)


def _tensors_in(nodes: Iterable[NodeProto]) -> Iterator[TensorProto]:
    for attribute in (attribute for node in nodes for attribute in node.attribute):
        if attribute.HasField("t"):
            yield attribute.t
        if attribute.HasField("g"):
            yield from _tensors_of(attribute.g)


def _external_file(location: str, path: Path | None) -> Path:
    what = f"the file of weights {quoted(location)}"
    if path is None:
        raise ModelError(f"a model in memory has no folder to find {what} in; give the model's path")
    file = (path.parent / location).resolve()
    # A download cache links both the model and its weights into one other folder, which onnx's own loader
    # refuses. There the weights must lie beside the model's real file.
    is_linked = ".." not in Path(location).parts and file.parent == path.resolve().parent
    is_inside = is_linked or file.is_relative_to(path.parent.resolve())
    check(is_inside and not Path(location).is_absolute(), f"{what} lies outside the model's folder")
    check(consulted(path.parent / location).is_file(), f"{what} is missing from the folder of {named(path)}")
    return file


def _read_external(tensor: TensorProto, dtype: DType, count: int, path: Path | None) -> Array:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location, offset = entries.get("location", ""), int(entries.get("offset", 0))
    what = f"the file of weights {quoted(location)}"
    file = _external_file(location, path)
    size = file.stat().st_size
    end = offset + count * dtype.itemsize
    message = f"{what} has {size} bytes, but {quoted(tensor.name)} ends at byte {end}"
    check(0 <= offset <= end <= size, message)
    if int(entries.get("length", end - offset)) != end - offset:
        raise ValueError
    return np.fromfile(file, dtype, count, offset=offset)

"""TensorFlow's protobuf messages, and the Python values that they hold."""

from __future__ import annotations

import importlib
import math
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from google.protobuf import message, text_format

from stepwell.dialects.define import check, within_limits
from stepwell.errors import ModelError, UnsupportedError, quoted
from stepwell.frontends.provenance import consulted, contents, named
from stepwell.ir import Array, DType, TensorType
from stepwell.ir.types import BOOL, F32, F64, I32, U8, U16, dtype_named, is_half

Proto: TypeAlias = Any
"""A message. The schema package has no type annotations."""

_LARGEST_MESSAGE = 2**31

_DTYPES = {
    "DT_FLOAT": ("f32", "float_val"),
    "DT_DOUBLE": ("f64", "double_val"),
    "DT_HALF": ("f16", "half_val"),
    "DT_BFLOAT16": ("bf16", "half_val"),
    "DT_BOOL": ("bool", "bool_val"),
    "DT_INT8": ("i8", "int_val"),
    "DT_INT16": ("i16", "int_val"),
    "DT_INT32": ("i32", "int_val"),
    "DT_INT64": ("i64", "int64_val"),
    "DT_UINT8": ("u8", "int_val"),
    "DT_UINT16": ("u16", "int_val"),
    "DT_UINT32": ("u32", "uint32_val"),
    "DT_UINT64": ("u64", "uint64_val"),
}
"""Each type's dtype, and the field in which a tensor lists such values."""

COMPLEX_PARTS = {8: F32, 18: F64}
"""The codes of the complex types, with the dtype of their parts."""


def schema(name: str) -> Any:
    """The module for one of TensorFlow's .proto files."""
    try:
        return importlib.import_module(f"tensorboard.compat.proto.{name}_pb2")
    except ModuleNotFoundError:
        raise UnsupportedError(
            "reading TensorFlow models needs the extra stepwell[tensorflow]: pip install tensorboard"
        ) from None


def read_message(path: Path | bytes, kind: Any) -> Proto:
    """Parse a binary file or, if it ends in .pbtxt, a text file."""
    try:
        if isinstance(path, Path) and path.suffix.lower() == ".pbtxt":
            return text_format.Parse(consulted(path).read_text("utf-8-sig"), kind(), allow_unknown_field=True)
        return kind.FromString(contents(path))
    except (message.DecodeError, text_format.ParseError, ValueError, RecursionError) as error:
        cause = quoted(str(error)[:200])[1:-1]
        raise ModelError(f"{named(path)} is not a TensorFlow {kind.DESCRIPTOR.name}: {cause}") from None


def _type_entry(code: int) -> tuple[DType, str]:
    known = schema("types").DataType.DESCRIPTOR.values_by_number
    name = known[code].name.removesuffix("_REF") if code in known else f"type {code}"
    if name not in _DTYPES:
        raise UnsupportedError(f"tensors of {name.removeprefix('DT_').lower()} are not supported")
    dtype, field = _DTYPES[name]
    return dtype_named(dtype), field


def to_dtype(code: int) -> DType:
    return _type_entry(code)[0]


def to_shape(shape: Proto) -> list[int] | None:
    """The sizes, with -1 for each that is unknown. None if even the rank is."""
    return None if shape.unknown_rank else [dim.size for dim in shape.dim]


def from_bytes(content: bytes, dtype: DType) -> Array:
    size = len(content)
    check(size % dtype.itemsize == 0, f"{size} bytes are not a whole number of {dtype} values")
    return np.frombuffer(content, U8) != 0 if dtype == BOOL else np.frombuffer(content, dtype)


def shaped(elements: Array, shape: Proto) -> Array:
    sizes = _fixed_sizes(shape)
    check(elements.size == math.prod(sizes), f"{elements.size} stored values do not fit the shape {sizes}")
    return elements.reshape(sizes)


def _fixed_sizes(shape: Proto) -> list[int]:
    sizes = [dim.size for dim in shape.dim]
    within_limits(TensorType(U8, tuple(sizes)))
    return sizes


def to_array(tensor: Proto) -> Array:
    dtype, field = _type_entry(tensor.dtype)
    if content := tensor.tensor_content:
        return shaped(from_bytes(content, dtype), tensor.tensor_shape)
    listed = np.array(getattr(tensor, field)[:], I32 if field in ("int_val", "half_val") else dtype)
    listed = listed.astype(U16).view(dtype) if is_half(dtype) else listed.astype(dtype, copy=False)
    return _filled_out(listed, tensor.tensor_shape)


def to_complex_array(tensor: Proto) -> Array:
    part = COMPLEX_PARTS[tensor.dtype]
    listed = np.array([*tensor.scomplex_val, *tensor.dcomplex_val], part)
    parts = from_bytes(tensor.tensor_content, part) if tensor.tensor_content else listed
    return _filled_out(parts.view(f"c{2 * part.itemsize}"), tensor.tensor_shape)


def _filled_out(listed: Array, shape: Proto) -> Array:
    """If a constant lists too few values, the last one repeats; if it lists none, all are zero."""
    sizes = _fixed_sizes(shape)
    if listed.size <= 1:
        return np.broadcast_to(listed[0] if listed.size else np.zeros((), listed.dtype), sizes)
    count = math.prod(sizes)
    check(count * listed.itemsize <= _LARGEST_MESSAGE, f"a constant of the shape {sizes} is too large")
    return shaped(np.pad(listed, (0, max(count - listed.size, 0)), "edge"), shape)


def to_python(attribute: Proto) -> Any:
    """An attribute as a number, a string or a list of them. Types stay codes, and messages stay messages."""
    field = attribute.WhichOneof("value")
    check(field not in (None, "placeholder"), "an attribute has no value")
    value = getattr(attribute, field)
    if field == "list":
        return [item for _, items in value.ListFields() for item in items]
    return value.decode(errors="replace") if field == "s" else value

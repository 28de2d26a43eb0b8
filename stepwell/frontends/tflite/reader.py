"""Decoding the flatbuffer. Weights stay views of the file's bytes."""

from __future__ import annotations

import functools
import inspect
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import tflite as schema
from flatbuffers import Builder
from flatbuffers.number_types import Int32Flags, Uint16Flags
from flatbuffers.table import Table

from stepwell.errors import ModelError, UnsupportedError, quoted
from stepwell.frontends.provenance import contents, named
from stepwell.frontends.tflite.model import (
    Blocks,
    Model,
    Operator,
    Quantization,
    Signature,
    SparseAxis,
    Sparsity,
    Subgraph,
    Tensor,
)
from stepwell.ir import Array
from stepwell.ir.types import I64, MAX_RANK, U8

T = TypeVar("T")

_NEWER_TYPES = {19: "INT2", 20: "UINT4"}
"""Those that the converter writes, and the schema package does not know yet."""

_NEWER_FIELDS = {
    ("FullyConnectedOptions", 5): "quant_spec",
    ("Tensor", 10): "external_buffer",
    ("BlockwiseQuantization", 3): "block_shape",
}
"""The same for the fields of tables, by position."""

_BLOCKWISE = 2


def read_model(source: Path | bytes) -> Model:
    content = contents(source)
    if not schema.Model.ModelBufferHasIdentifier(content, 0):
        raise ModelError(f"{named(source)} is not a TFLite model: it lacks the mark TFL3")
    try:
        return _Reader(content).model()
    except (struct.error, TypeError, ValueError, OverflowError) as error:
        # The schema's classes check nothing, so damage shows as a read outside the file.
        cause = error if isinstance(error, _Damage) else "it points outside itself"
        raise ModelError(f"{named(source)} is damaged or cut short: {cause}") from None


class _Damage(ValueError):
    pass


class _Reader:
    def __init__(self, content: bytes) -> None:
        self.content = content
        self.root = schema.Model.GetRootAs(content)
        self.tables_left = len(content) // 4
        self.buffers = [self.buffer(table) for table in self.tables(self.root, "Buffers")]
        self.codes = [(_kind(table), table.Version()) for table in self.tables(self.root, "OperatorCodes")]

    def tables(self, parent: Any, field: str) -> Iterator[Any]:
        count = getattr(parent, field + "Length")()
        self.tables_left -= count
        if self.tables_left < 0:
            raise _Damage(f"it lists more {field.lower()} than it has room for")
        return map(getattr(parent, field), range(count))

    def outside(self, offset: int, size: int) -> Array | None:
        """Files past 2 GiB keep their data after the flatbuffer."""
        return np.frombuffer(self.content, U8, size, offset) if offset > 1 else None

    def buffer(self, table: Any) -> Array | None:
        data = _vector(table.DataAsNumpy())
        return data if data.size else self.outside(table.Offset(), table.Size())

    def model(self) -> Model:
        subgraphs = [self.subgraph(k, table) for k, table in enumerate(self.tables(self.root, "Subgraphs"))]
        if not subgraphs:
            raise _Damage("it has no graph")
        for callee in (k for graph in subgraphs for operator in graph.operators for k in operator.callees):
            _item(subgraphs, callee, "subgraph")
        signatures = {
            _text(table.SignatureKey()): self.signature(table, subgraphs)
            for table in self.tables(self.root, "SignatureDefs")
        }
        return Model(subgraphs, signatures, dict(self.metadata()))

    def metadata(self) -> Iterator[tuple[str, str]]:
        """The entries that are text. Others hold flatbuffers of their own."""
        for table in self.tables(self.root, "Metadata"):
            data = _item(self.buffers, table.Buffer(), "buffer")
            content = b"" if data is None else data.tobytes().rstrip(b"\0")
            if b"\0" not in content and (text := _text(content)).encode() == content:
                yield _text(table.Name()), text

    def signature(self, table: Any, subgraphs: Sequence[Subgraph]) -> Signature:
        graph = _item(subgraphs, table.SubgraphIndex(), "subgraph")

        def by_key(side: str) -> dict[str, Tensor]:
            entries = self.tables(table, side)
            return {_text(e.Name()): _item(graph.tensors, e.TensorIndex(), "tensor") for e in entries}

        return Signature(graph, by_key("Inputs"), by_key("Outputs"))

    def subgraph(self, number: int, table: Any) -> Subgraph:
        entries = list(self.tables(table, "Tensors"))
        tensors = [self.tensor(k, entry, entries) for k, entry in enumerate(entries)]
        return Subgraph(
            _text(table.Name()) or f"subgraph_{number}",
            tensors,
            _chosen(tensors, table.InputsAsNumpy()),
            _chosen(tensors, table.OutputsAsNumpy()),
            [self.operator(k, entry, tensors) for k, entry in enumerate(self.tables(table, "Operators"))],
        )

    def tensor(self, number: int, table: Any, siblings: Sequence[Any] = ()) -> Tensor:
        name = _text(table.Name()) or f"tensor_{number}"
        _refuse_newer_fields(table._tab, "Tensor", _field_count("Tensor"), name)
        shape, signature = _vector(table.ShapeAsNumpy()), _vector(table.ShapeSignatureAsNumpy())
        if shape.size > MAX_RANK:
            raise _Damage(f"tensor {quoted(name)} has {shape.size} axes")
        type = _NEWER_TYPES.get(table.Type()) or _name(schema.TensorType, table.Type())
        quantization = table.Quantization() if "INT" in type else None
        sparsity, buffer = table.Sparsity(), table.Buffer()
        return Tensor(
            name,
            type,
            tuple(shape.tolist()),
            tuple((signature if signature.size == shape.size else shape).tolist()),
            table.HasRank(),
            quantization and _quantization(quantization, self.blocks(quantization, name, siblings)),
            sparsity and self.sparsity(sparsity),
            table.IsVariable(),
            _item(self.buffers, buffer, "buffer") if buffer else None,
        )

    def blocks(self, quantization: Any, name: str, siblings: Sequence[Any]) -> Blocks | None:
        """The schema package lacks this table. Its fields number two other tensors, and give the size."""
        _refuse_newer_fields(
            quantization._tab, "QuantizationParameters", _field_count("QuantizationParameters"), name
        )
        if quantization.DetailsType() != _BLOCKWISE or (table := quantization.Details()) is None:
            return None
        _refuse_newer_fields(table, "BlockwiseQuantization", 3, name)
        scales, zero_points, size = (table.GetSlot(_slot(k), 0, Int32Flags) for k in range(3))
        if size < 1:
            raise _Damage(f"tensor {quoted(name)} has blocks of {size}")

        def sibling(number: int) -> Tensor:
            return self.tensor(number, _item(siblings, number, "tensor"))

        has_zero_points = table.Offset(_slot(1)) and zero_points >= 0
        return Blocks(size, sibling(scales), sibling(zero_points) if has_zero_points else None)

    def sparsity(self, table: Any) -> Sparsity:
        def positions(kind: int, union: Any) -> Array | None:
            return _union(schema.SparseIndexVector, kind, union).get("Values")

        def axis(level: Any) -> SparseAxis:
            if level.Format() == schema.DimensionType.DENSE:
                return SparseAxis(level.DenseSize(), None, None)
            segments = positions(level.ArraySegmentsType(), level.ArraySegments())
            indices = positions(level.ArrayIndicesType(), level.ArrayIndices())
            return SparseAxis(level.DenseSize(), segments, indices)

        levels = [axis(level) for level in self.tables(table, "DimMetadata")]
        order, blocked = _vector(table.TraversalOrderAsNumpy()), _vector(table.BlockMapAsNumpy())
        return Sparsity(order.tolist(), blocked.tolist(), levels)

    def operator(self, number: int, table: Any, tensors: Sequence[Tensor]) -> Operator:
        inputs = [None if k == -1 else _item(tensors, k, "tensor") for k in _vector(table.InputsAsNumpy())]
        outputs = _chosen(tensors, table.OutputsAsNumpy())
        options = _union(schema.BuiltinOptions, table.BuiltinOptionsType(), table.BuiltinOptions())
        options |= _union(schema.BuiltinOptions2, table.BuiltinOptions2Type(), table.BuiltinOptions2())
        options |= dict.fromkeys(_newer_fields(table._tab, "Operator", _field_count("Operator")), True)
        custom = self.outside(table.LargeCustomOptionsOffset(), table.LargeCustomOptionsSize())
        return Operator(
            outputs[0].name if outputs else f"operator_{number}",
            *_item(self.codes, table.OpcodeIndex(), "operator code"),
            inputs,
            outputs,
            _chosen(tensors, table.IntermediatesAsNumpy()),
            options,
            _vector(table.CustomOptionsAsNumpy()) if custom is None else custom,
        )


def _kind(table: Any) -> str:
    # A writer may fill either field, but the package's BuiltinCode() reads only the older one below 127.
    code = max(table._tab.GetSlot(10, 0, Int32Flags), table.DeprecatedBuiltinCode())
    kind = _name(schema.BuiltinOperator, code)
    return _text(table.CustomCode()) or kind if kind == "CUSTOM" else kind


def _quantization(table: Any, blocks: Blocks | None) -> Quantization | None:
    scales, is_affine = _vector(table.ScaleAsNumpy()), not table.DetailsType()
    if is_affine and not scales.view(U8).any():
        return None
    zero_points = _vector(table.ZeroPointAsNumpy())
    zero_points = zero_points.copy() if zero_points.size else np.zeros(1, I64)
    return Quantization(scales.copy(), zero_points, table.QuantizedDimension(), is_affine, blocks)


def _union(kinds: type, kind: int, union: Any) -> dict[str, Any]:
    """The fields of a union's table. Those that are newer than the schema package are True if present."""
    if union is None or not kind:
        return {}
    name = _name(kinds, kind)
    if (table_class := getattr(schema, name, None)) is None:
        return dict.fromkeys(_newer_fields(union, name, 0), True)
    table = table_class()
    table.Init(union.Bytes, union.Pos)
    return {
        field.removesuffix("AsNumpy"): _vector(read(table)) if field.endswith("AsNumpy") else read(table)
        for field, read in _accessors(table_class)
    } | dict.fromkeys(_newer_fields(union, name, _field_count(name)), True)


def _slot(position: int) -> int:
    """Where a table's layout tells of a field. It starts with two sizes, and all take two bytes."""
    return 4 + 2 * position


@functools.cache
def _field_count(table_name: str) -> int:
    """How many fields the schema package knows a table to have."""
    builder = Builder()
    getattr(schema, f"{table_name}Start")(builder)
    return len(builder.current_vtable)


def _newer_fields(table: Table, table_name: str, known: int) -> list[str]:
    """The names of the fields that a table holds beyond those that are known."""
    layout = table.Pos - table.Get(Int32Flags, table.Pos)
    count = (table.Get(Uint16Flags, layout) - _slot(0)) // 2
    present = [k for k in range(known, count) if table.Offset(_slot(k))]
    return [_NEWER_FIELDS.get((table_name, k), f"field {k} of {table_name}") for k in present]


def _refuse_newer_fields(table: Table, table_name: str, known: int, tensor: str) -> None:
    if found := _newer_fields(table, table_name, known):
        raise UnsupportedError(f"tensor {quoted(tensor)} has {quoted(found[0])}, which is not supported")


@functools.cache
def _accessors(table_class: type) -> list[tuple[str, Any]]:
    return [
        (name, function)
        for name, function in inspect.getmembers(table_class, inspect.isfunction)
        if function.__code__.co_argcount == 1 and not name.endswith(("Length", "IsNone"))
    ]


@functools.cache
def _name(enumeration: type, code: int) -> str:
    # From Python 3.13, a class also holds its line number, as `__firstlineno__`.
    names = (name for name, value in vars(enumeration).items() if value == code and name[0] != "_")
    return next(names, f"{enumeration.__name__} {code}")


def _vector(found: Array | int) -> Array:
    """The schema's classes give 0 for a vector that is absent."""
    return np.empty(0, U8) if isinstance(found, int) else found


def _text(found: bytes | None) -> str:
    return (found or b"").decode(errors="replace")


def _item(items: Sequence[T], index: int, what: str) -> T:
    if not 0 <= index < len(items):
        raise _Damage(f"it names {what} {index}, but has only {len(items)}")
    return items[index]


def _chosen(tensors: Sequence[Tensor], indices: Array | int) -> list[Tensor]:
    return [_item(tensors, index, "tensor") for index in _vector(indices)]

"""Looks embeddings up in the packed weights of a tied output layer, so that they are stored only once.

A table is recognised by its contents, so it does not matter how the file ties the two.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from stepwell.dialects import arith, kernel, tensor
from stepwell.ir import Array, Module, Op, Value, builder, dims
from stepwell.ir.attributes import Blob
from stepwell.ir.rewriter import Replacement, rewrite, rule
from stepwell.ir.types import U8

# A smaller table is not worth its slower lookups.
_LEAST_BYTES = 1 << 16
_PANELS_COMPARED_AT_ONCE = 64


def share_tables(module: Module) -> None:
    ops = list(module.body.walk())
    unpacks = {op.operands[0].op: op for op in ops if op.name == "kernel.unpack"}
    candidates = {
        source["value"]: _Packed(source["value"], unpacks[op]["bits"] if op in unpacks else None)
        for op in ops
        if op.name == "kernel.panels" and (source := op.operands[0].op) and source.name == "tensor.constant"
    }
    ties = {
        table: packed
        for table in _lookup_tables(ops)
        for packed in candidates.values()
        if packed.holds(table.array)
    }

    @rule("tensor.constant")
    def read_from_panels(op: Op) -> Replacement:
        return ties[op["value"]].as_table(op.result) if op["value"] in ties else None

    if ties:
        rewrite(module, [read_from_panels])


def _lookup_tables(ops: Sequence[Op]) -> list[Blob]:
    """The large constant matrices that are only ever gathered from."""
    gathered = {op.operands[0] for op in ops if op.name == "tensor.gather"}
    gathered -= {value for op in ops if op.name != "tensor.gather" for value in op.operands}
    tables = [op["value"] for op in ops if op.name == "tensor.constant" and op.result in gathered]
    return [table for table in tables if table.array.ndim == 2 and table.array.nbytes >= _LEAST_BYTES]


class _Packed(NamedTuple):
    """A constant [panels, *steps, width, group]. Each of its columns may be a row of a table."""

    blob: Blob
    bits: int | None
    """Those of a field, if it holds words. A table has unsigned fields, in bytes."""

    def holds(self, table: Array) -> bool:
        panels, *_, width, _ = self.blob.array.shape
        if panels != dims.ceildiv(len(table), width):
            return False
        for first, rows in self.rows():
            part = table[first : first + len(rows)]
            is_alike = (rows.dtype, rows.shape[1]) == (table.dtype, table.shape[1])
            if not is_alike or rows[: len(part)].tobytes() != part.tobytes():
                return False
        return True

    def rows(self) -> Iterator[tuple[int, Array]]:
        """The table, piece by piece, each with the number of its first row."""
        panels, *steps, width, group = self.blob.array.shape
        for first in range(0, panels, _PANELS_COMPARED_AT_ONCE):
            some = self.blob.array[first : first + _PANELS_COMPARED_AT_ONCE]
            by_column = some.reshape(len(some), math.prod(steps), width, group).swapaxes(1, 2)
            rows: Array = by_column.reshape(len(some) * width, -1)
            if self.bits is not None:
                fields = kernel.unpacked(rows, axis=1, bits=self.bits, group=group) + 2 ** (self.bits - 1)
                count = 8 // self.bits
                rows = np.asarray(sum(fields[:, k::count] << k * self.bits for k in range(count)), U8)
            yield first * width, rows

    def as_table(self, table: Value) -> Value:
        _, *steps, width, group = self.blob.array.shape
        row, place = dims.indices(2)
        stored = builder.emit("tensor.constant", (), {"value": self.blob})[0]
        index = [row // width, *dims.delinearize(place // group, tuple(steps)), row % width, place % group]
        rows = kernel.panels(stored, shape=[table.shape[0], math.prod(steps) * group], index=index)
        if (bits := self.bits) is None:
            return rows
        fields = kernel.unpack(rows, axis=1, bits=bits, group=group) + 2 ** (bits - 1)
        count = 8 // bits
        parts = [tensor.view(fields, shape=table.shape, index=[row, place * count + k]) for k in range(count)]
        return arith.cast(functools.reduce(lambda high, low: high * 2**bits + low, reversed(parts)), U8)

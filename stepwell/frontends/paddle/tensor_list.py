"""Paddle's tensor arrays, which loops use for Python lists."""

from __future__ import annotations

from dataclasses import dataclass, replace

from stepwell.dialects import flow, nn, tensor
from stepwell.dialects.define import check
from stepwell.dialects.shapes import as_size, dim_of
from stepwell.ir import Dim, DType, Shape, Value, dims
from stepwell.ir.types import I64


@dataclass(frozen=True)
class EmptyList:
    """A list that has never held a tensor, so that the type of its elements is not known."""


@dataclass(frozen=True)
class TensorList:
    """Tensors that may differ in their first size, joined along it. A scalar counts as one row."""

    rows: Value
    offsets: Value
    """The row at which each element starts, and then the number of rows."""
    holds_scalars: bool

    @staticmethod
    def empty(dtype: DType, shape: Shape) -> TensorList:
        """A list for elements like this one."""
        rows = nn.full(tensor.constant(0, dtype), shape=(0, *shape[1:]))
        return TensorList(rows, tensor.constant([0], I64), not shape)

    @property
    def length(self) -> Dim:
        return self.offsets.shape[0] - 1

    def _from_start(self, position: Dim) -> Dim:
        return dims.select(position < 0, position + self.length, position)

    def _offset(self, position: Dim) -> Dim:
        return dim_of(nn.slice_axis(self.offsets, 0, position, 1))

    def _rows(self, start: Dim, stop: Dim) -> Value:
        return nn.slice_axis(self.rows, 0, start, as_size(stop - start))

    def read(self, position: Dim) -> Value:
        is_inside = dims.all_of(position >= -self.length, position < self.length)
        flow.require(is_inside, "index {} is out of range for a list of {}", position, self.length)
        position = self._from_start(position)
        start = self._offset(position)
        if self.holds_scalars:
            return nn.row_of(self.rows, start)
        return self._rows(start, self._offset(position + 1))

    def part(self, start: Dim, stop: Dim) -> TensorList:
        """The elements that Python's `[start:stop]` gives."""
        start = dims.clamp(self._from_start(start), 0, self.length)
        stop = dims.maximum(start, dims.clamp(self._from_start(stop), 0, self.length))
        first = self._offset(start)
        offsets = nn.slice_axis(self.offsets, 0, start, as_size(stop - start) + 1) - first
        return TensorList(self._rows(first, self._offset(stop)), offsets, self.holds_scalars)

    def written(self, position: Dim, x: Value) -> TensorList:
        """The list with an element replaced, or added at its end."""
        is_inside = dims.all_of(position >= 0, position <= self.length)
        flow.require(is_inside, "index {} is out of range for a list of {}", position, self.length)
        check(x.rank == self.rows.rank - self.holds_scalars, "the tensors in a list differ in rank")
        x = nn.unsqueeze(x, axes=[0]) if self.holds_scalars else x
        count = self.rows.shape[0]
        for size, held in zip(x.shape[1:], self.rows.shape[1:], strict=True):
            message = "the tensors in a list may differ only in their first size, but have sizes {} and {}"
            flow.require(dims.any_of(count <= 0, dims.equal(size, held)), message, held, size)
        fitted = replace(self, rows=tensor.reshape(self.rows, shape=(count, *x.shape[1:])))
        added = TensorList(x, tensor.from_dims(values=[0, x.shape[0]], shape=[2]), self.holds_scalars)
        if position == self.length:
            return fitted + added
        return fitted.part(0, position) + added + fitted.part(position + 1, self.length)

    def without(self, position: Dim) -> TensorList:
        position = self._from_start(position)
        return self.part(0, position) + self.part(position + 1, self.length)

    def __add__(self, other: TensorList) -> TensorList:
        ends = nn.slice_axis(other.offsets, 0, 1, other.length) + self.rows.shape[0]
        rows = nn.concat(self.rows, other.rows, axis=0)
        return TensorList(rows, nn.concat(self.offsets, ends, axis=0), self.holds_scalars)

    def sizes(self) -> Value:
        """The first size of each element."""
        return nn.slice_axis(self.offsets, 0, 1, self.length) - nn.slice_axis(self.offsets, 0, 0, self.length)

    def stacked(self) -> Value:
        """The elements along a new first axis."""
        if self.holds_scalars:
            return self.rows
        size = dims.floordiv(self.rows.shape[0], self.length)
        nn.require_all(self.sizes() <= size, "the tensors in the list differ in size")
        return tensor.reshape(self.rows, shape=(self.length, size, *self.rows.shape[1:]))

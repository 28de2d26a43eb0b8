"""Tensor lists and TensorArrays, built from plain tensors.

A list is one buffer with a row for each element, so that a loop writes it in place. Most lists need no more.
One that grows has spare rows and a length. One whose elements differ in shape pads them, and keeps their
shapes.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from stepwell.dialects import arith, flow, nn, tensor
from stepwell.dialects.define import check
from stepwell.dialects.shapes import as_size, dim_of, dims_of
from stepwell.errors import UnsupportedError
from stepwell.ir import Dim, DType, Shape, Value, dims
from stepwell.ir.types import I64


@dataclass(frozen=True)
class Form:
    """Which tensors a list consists of. Every path out of a branch, or around a loop, must agree on it."""

    element: Shape | None
    """The shape of the buffer's rows, or None if there is no buffer."""
    has_length: bool
    has_shapes: bool

    def covering(self, other: Form) -> Form:
        element = other.element if self.element is None else self.element
        return Form(element, self.has_length or other.has_length, self.has_shapes or other.has_shapes)


@dataclass(frozen=True)
class TensorList:
    description: ClassVar[str] = "tensor list"

    dtype: DType
    capacity: Dim
    declared: Sequence[int] | None = None
    """The elements' shape as far as the model states it, with -1 for an unknown size."""
    grows: bool = False
    """Whether writing past the end extends the list."""
    buffer: Value | None = None
    """[capacity, *element]. None until something tells the elements' shape."""
    length: Value | None = None
    """None if the list fills its buffer."""
    shapes: Value | None = None
    """[capacity, rank]. None if each element fills its row."""

    @staticmethod
    def of_rows(x: Value) -> TensorList:
        check(x.rank > 0, "a scalar has no rows to make a list of")
        return TensorList(x.dtype, x.shape[0], buffer=x)

    @property
    def size(self) -> Dim:
        return self.capacity if self.length is None else as_size(dim_of(self.length))

    @property
    def form(self) -> Form:
        element = None if self.buffer is None else self.buffer.shape[1:]
        return Form(element, self.length is not None, self.shapes is not None)

    def in_form(self, form: Form) -> TensorList:
        """The same list with the tensors that it lacks."""
        buffer, length, shapes = self.buffer, self.length, self.shapes
        if buffer is None and form.element is not None:
            buffer = nn.full(arith.scalar(0, self.dtype), shape=(self.capacity, *form.element))
        if length is None and form.has_length:
            length = arith.scalar(self.capacity, I64)
        if shapes is None and form.has_shapes and buffer is not None:
            element = tensor.from_dims(values=buffer.shape[1:], shape=[buffer.rank - 1])
            shapes = tensor.broadcast_to(element, (self.capacity, buffer.rank - 1))
        return replace(self, buffer=buffer, length=length, shapes=shapes)

    def tensors(self) -> list[Value]:
        """What carries the list into or out of a region."""
        first = arith.scalar(self.capacity, I64) if self.buffer is None else self.buffer
        return [value for value in (first, self.length, self.shapes) if value is not None]

    def with_tensors(self, form: Form, values: Iterator[Value]) -> TensorList:
        """The inverse of `tensors`. It takes as many values as it needs."""
        first = next(values)
        buffer = None if form.element is None else first
        capacity = as_size(dim_of(first)) if buffer is None else buffer.shape[0]
        length = next(values) if form.has_length else None
        shapes = tensor.conform(next(values), (capacity, first.rank - 1)) if form.has_shapes else None
        return replace(self, capacity=capacity, buffer=buffer, length=length, shapes=shapes)

    def get(self, index: Dim) -> Value:
        self._require_inside(index)
        buffer = self._allocated()
        shape = buffer.shape[1:] if self.shapes is None else _as_shape(nn.row_of(self.shapes, index))
        return tensor.view(buffer, shape=shape, index=[index, *dims.indices(len(shape))])

    def set(self, index: Dim, element: Value) -> TensorList:
        check(element.dtype == self.dtype, f"a list of {self.dtype} cannot hold {element.type}")
        result = self.resized(dims.maximum(self.size, index + 1)) if self.grows else self
        result._require_inside(index)
        result = result.in_form(Form(element.shape, False, False))
        row = result._allocated().shape[1:]
        check(len(row) == element.rank, f"the list's elements have rank {len(row)}, not {element.rank}")
        if result.shapes is None and row == element.shape:
            return replace(result, buffer=_with_row(result._allocated(), index, element))
        result = result.in_form(Form(row, False, True))
        assert result.shapes is not None
        buffer = _enlarged(result._allocated(), (result.capacity, *element.shape))
        shapes = _with_row(result.shapes, index, nn.shape_of(element))
        return replace(result, buffer=_with_row(buffer, index, element), shapes=shapes)

    def resized(self, size: Dim) -> TensorList:
        """The list with another length. Its capacity doubles, so that appending takes linear time."""
        length = arith.scalar(size, I64)
        if self.buffer is None:
            return replace(self, capacity=as_size(size), length=length)
        wanted = dims.select(size > self.capacity, dims.maximum(size, 2 * self.capacity), self.capacity)
        buffer = _enlarged(self.buffer, (wanted, *self.buffer.shape[1:]))
        shapes = self.shapes
        if shapes is not None:
            shape = (buffer.shape[0], buffer.rank - 1)
            shapes = tensor.conform(_enlarged(shapes, shape), shape)
        return replace(self, capacity=buffer.shape[0], buffer=buffer, length=length, shapes=shapes)

    def stacked(self) -> Value:
        """The elements along a new first axis."""
        rows, shapes = self._used_rows()
        return rows if shapes is None else _cropped(rows, shapes, first_axis=0)

    def concatenated(self) -> tuple[Value, Value]:
        """The elements joined along their first axis, and their lengths."""
        rows, shapes = self._used_rows()
        check(rows.rank > 1, "scalars cannot be concatenated")
        if shapes is None:
            joined = tensor.reshape(rows, shape=(rows.shape[0] * rows.shape[1], *rows.shape[2:]))
            return joined, nn.full(arith.scalar(rows.shape[1], I64), shape=rows.shape[:1])
        lengths = tensor.view(shapes, shape=rows.shape[:1], index=[dims.index(0), 0])
        places = nn.nonzero(nn.sequence_mask(lengths, width=rows.shape[1]))
        return nn.gather_nd(_cropped(rows, shapes, first_axis=1), places, wrap=False), lengths

    def _require_inside(self, index: Dim) -> None:
        is_inside = dims.all_of(index >= 0, index < self.size)
        flow.require(is_inside, "index {} is out of range for a list of {} elements", index, self.size)

    def _allocated(self) -> Value:
        """The buffer. Elements that were never written are zero."""
        if self.buffer is None and self.declared is not None and min(self.declared, default=0) >= 0:
            return self.in_form(Form(tuple(self.declared), False, False))._allocated()
        if self.buffer is None:
            raise UnsupportedError("a list is read before anything tells the shape of its elements")
        return self.buffer

    def _used_rows(self) -> tuple[Value, Value | None]:
        rows, shapes = self._allocated(), self.shapes
        if self.length is None:
            return rows, shapes
        size = self.size
        return nn.slice_axis(rows, 0, 0, size), None if shapes is None else nn.slice_axis(shapes, 0, 0, size)


def _as_shape(sizes: Value) -> Shape:
    return tuple(as_size(size) for size in dims_of(sizes))


def _with_row(x: Value, index: Dim, row: Value) -> Value:
    return nn.with_row(x, arith.scalar(index, I64), row)


def _enlarged(x: Value, least: Sequence[Dim]) -> Value:
    """x padded to at least this shape. It is copied only if it has to be."""
    extra = [dims.maximum(wanted - size, 0) for wanted, size in zip(least, x.shape, strict=True)]
    is_short = arith.scalar(dims.total(extra), I64) > 0

    def grow(x: Value) -> list[Value]:
        return [tensor.constant(False), nn.pad(x, low=[0] * x.rank, high=extra)]

    if is_short.constant is not None:
        return grow(x)[1] if is_short.constant else x
    # A loop that runs once at most, because a loop takes over its value's memory where a branch copies it.
    return flow.while_(is_short, [x], grow)[0]


def _cropped(rows: Value, shapes: Value, first_axis: int) -> Value:
    """The rows without their padding on the elements' axes from `first_axis` on, where they must agree."""
    shapes = nn.slice_axis(shapes, 1, first_axis, rows.rank - 1 - first_axis)
    largest = arith.maximum(nn.reduce(shapes, combine="max", axes=[0]), 0)
    # A size that no element changed is still known.
    sizes = [
        size if isinstance(size, int) and size else found
        for size, found in zip(rows.shape[1 + first_axis :], _as_shape(largest), strict=True)
    ]
    agrees = arith.equal(shapes, tensor.from_dims(values=sizes, shape=[len(sizes)]))
    nn.require_all(agrees | (shapes <= 0), "the list's elements differ in shape")
    return tensor.view(rows, shape=(*rows.shape[: 1 + first_axis], *sizes), index=dims.indices(rows.rank))

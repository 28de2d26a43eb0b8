"""Lists of tensors, built from plain tensors: ONNX's sequences, TensorFlow's lists and Paddle's arrays.

A list takes the plainest of four shapes that can hold it.

| | Holds | As |
|---|---|---|
| `Unrolled` | Elements whose number is known when compiling | Themselves, with no trace in the IR |
| `Unwritten` | Places that nothing has been put in | Their number |
| `Uniform` | Elements of one shape | A row each |
| `Ragged` | Elements of one rank | One vector, and a table of where each starts and what shape it has |

Buffers have room to spare, which doubles when it runs out. So a loop that appends writes each element once.
"""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, TypeAlias

from stepwell.dialects import arith, flow, nn, tensor
from stepwell.dialects.define import check, normalize_axis, replaced
from stepwell.dialects.shapes import as_size
from stepwell.errors import ModelError
from stepwell.ir import Dim, DType, Shape, Value, dims
from stepwell.ir.types import I64

Sizes: TypeAlias = "tuple[Dim | None, ...]"
"""The shape of a list's elements, with None for a size in which they may differ."""

_UNWRITTEN = -1
"""What the table of a ragged list holds for a place that has no element yet."""


@dataclass(frozen=True)
class Form:
    """Which tensors a list consists of. Every path out of a branch, or around a loop, must agree on it."""

    dtype: DType | None
    element: Sizes | None
    """None if no element has been written."""
    has_room: bool = False
    """Whether its length may be less than that of its buffer."""
    declared: Shape | None = None

    def covering(self, other: Form) -> Form:
        """The plainest form that lists of both can take."""
        if self.element is None or other.element is None:
            known = (
                other if self.element is None and (other.element is not None or self.dtype is None) else self
            )
            return replace(known, has_room=self.has_room or other.has_room)
        check(self.dtype == other.dtype, f"a list of {self.dtype} cannot hold {other.dtype}")
        ranks = len(self.element), len(other.element)
        check(ranks[0] == ranks[1], f"a list cannot hold tensors of both rank {ranks[0]} and rank {ranks[1]}")
        sizes = tuple(a if a == b else None for a, b in zip(self.element, other.element, strict=True))
        return Form(self.dtype, sizes, self.has_room or other.has_room)

    def without(self, is_unknown: Callable[[Dim], bool]) -> Form:
        """The form that makes no use of some sizes."""
        if self.element is None:
            return self
        return replace(self, element=tuple(None if n is None or is_unknown(n) else n for n in self.element))

    def tensors(self, items: TensorList) -> list[Value]:
        """What carries a list into or out of a region."""
        length = arith.scalar(items.size, I64)
        if self.element is None:
            return [length]
        held = items.in_form(self)
        if isinstance(held, Ragged):
            return [held.data, arith.scalar(held.used, I64), held.table, length]
        assert isinstance(held, Uniform)
        return [held.buffer, length] if self.has_room else [held.buffer]

    def list_of(self, tensors: Iterator[Value]) -> TensorList:
        """The inverse of `tensors`. It takes as many as it needs."""
        if self.element is None:
            return Unwritten(tensor.to_dim(next(tensors)), self.dtype, self.declared)
        if None in self.element:
            data, used, table, length = (next(tensors) for _ in range(4))
            return Ragged(data, tensor.to_dim(used), table, tensor.to_dim(length), self.element)
        buffer = next(tensors)
        return Uniform(buffer, tensor.to_dim(next(tensors)) if self.has_room else buffer.shape[0])


class TensorList(ABC):
    """A list never changes: each edit gives a new one, which takes over the old one's memory where it can."""

    description: ClassVar[str] = "list of tensors"

    size: Dim

    @property
    @abstractmethod
    def form(self) -> Form: ...

    @abstractmethod
    def in_form(self, form: Form) -> TensorList:
        """The same list as a `Uniform` or a `Ragged` one, in a form that covers its own."""

    @abstractmethod
    def resized(self, size: Dim) -> TensorList:
        """The list cut short, or with more places. What those hold is open until they are written."""

    @abstractmethod
    def picked(self, positions: Value) -> TensorList:
        """The elements at a vector of positions. If any repeat, the result is not to be written."""

    @abstractmethod
    def stacked(self) -> Value:
        """The elements along a new first axis."""

    @abstractmethod
    def concatenated(self, axis: int) -> tuple[Value, Value]:
        """The elements joined along one of their axes, and their lengths on it."""

    @abstractmethod
    def _read(self, index: Dim) -> Value: ...

    def _write(self, index: Dim, element: Value) -> TensorList:
        """Only a list that is in a form for the element is asked to take it."""
        raise NotImplementedError

    def from_start(self, index: Dim) -> Dim:
        """A position that may count back from the end."""
        return dims.select(index < 0, index + self.size, index)

    def get(self, index: Dim) -> Value:
        self._require_inside(index, self.size)
        return self._read(index)

    def set(self, index: Dim, element: Value) -> TensorList:
        self._require_inside(index, self.size)
        return self.in_form(self.form.covering(Form(element.dtype, element.shape)))._write(index, element)

    def set_or_extend(self, index: Dim, element: Value) -> TensorList:
        if index == self.size:
            return self.appended(element)
        held = self.in_form(self.form.covering(Form(element.dtype, element.shape)))
        return held.resized(dims.maximum(self.size, index + 1)).set(index, element)

    def appended(self, element: Value) -> TensorList:
        held = self.in_form(self.form.covering(Form(element.dtype, element.shape)))
        return held.resized(self.size + 1)._write(self.size, element)

    def inserted(self, index: Dim, element: Value) -> TensorList:
        if index == self.size:
            return self.appended(element)
        self._require_inside(index, self.size + 1)
        places = tensor.iota(size=self.size + 1)
        earlier = arith.where(places < index, places, places - 1)
        return self.appended(element).picked(arith.where(arith.equal(places, index), self.size, earlier))

    def removed(self, index: Dim) -> TensorList:
        self._require_inside(index, self.size)
        shorter = dims.maximum(self.size - 1, 0)
        if index == self.size - 1:
            return self.resized(shorter)
        places = tensor.iota(size=shorter)
        return self.picked(arith.where(places < index, places, places + 1))

    def part(self, start: Dim, stop: Dim) -> TensorList:
        """The elements that Python's `[start:stop]` gives."""
        start, stop = (dims.clamp(self.from_start(bound), 0, self.size) for bound in (start, stop))
        return self.picked(tensor.iota(size=as_size(dims.maximum(stop - start, 0))) + start)

    def _require_inside(self, index: Dim, limit: Dim) -> None:
        is_inside = dims.all_of(index >= 0, index < limit)
        flow.require(is_inside, "index {} is out of range for a list of {} elements", index, self.size)


class Unrolled(TensorList):
    def __init__(self, items: Sequence[Value] = ()) -> None:
        self.items = tuple(items)
        self.size = len(items)

    @property
    def form(self) -> Form:
        return functools.reduce(Form.covering, (Form(x.dtype, x.shape) for x in self.items), Form(None, None))

    def in_form(self, form: Form) -> TensorList:
        if not self.items:
            return Unwritten(0).in_form(form)
        assert form.element is not None
        if None not in form.element:
            return Uniform.of_rows(nn.stack(*self.items, axis=0))
        data = nn.concat(*(tensor.reshape(x, shape=[x.size]) for x in self.items), axis=0)
        shapes = nn.stack(*map(nn.shape_of, self.items), axis=0)
        return Ragged.of_vector(data, shapes, form.element)

    def _packed(self) -> TensorList:
        return self.in_form(self.form) if self.items else Unwritten(0)

    def _read(self, index: Dim) -> Value:
        return self.items[index] if isinstance(index, int) else self._packed()._read(index)

    def set(self, index: Dim, element: Value) -> TensorList:
        if not isinstance(index, int):
            return super().set(index, element)
        self._require_inside(index, self.size)
        return Unrolled([*self.items[:index], element, *self.items[index + 1 :]])

    def set_or_extend(self, index: Dim, element: Value) -> TensorList:
        is_there = isinstance(index, int) and index < len(self.items)
        return self.set(index, element) if is_there else super().set_or_extend(index, element)

    def appended(self, element: Value) -> TensorList:
        return Unrolled([*self.items, element])

    def resized(self, size: Dim) -> TensorList:
        if isinstance(size, int) and size <= len(self.items):
            return Unrolled(self.items[:size])
        return self._packed().resized(size)

    def picked(self, positions: Value) -> TensorList:
        if positions.constant is None:
            return self._packed().picked(positions)
        return Unrolled([self.items[k] for k in positions.constant])

    def stacked(self) -> Value:
        return nn.stack(*self.items, axis=0) if self.items else self._packed().stacked()

    def concatenated(self, axis: int) -> tuple[Value, Value]:
        if not self.items:
            return self._packed().concatenated(axis)
        joined = nn.concat(*self.items, axis=axis)
        return joined, tensor.from_dims(values=[x.shape[axis] for x in self.items], shape=[len(self.items)])


@dataclass(frozen=True)
class Unwritten(TensorList):
    """Its elements read as zeros, if their type is known."""

    size: Dim
    dtype: DType | None = None
    declared: Shape | None = None

    @property
    def form(self) -> Form:
        return Form(self.dtype, None, declared=self.declared)

    def in_form(self, form: Form) -> TensorList:
        assert form.element is not None and form.dtype is not None
        check(
            self.dtype is None or self.dtype == form.dtype, f"a list of {self.dtype} cannot hold {form.dtype}"
        )
        zero, shape = arith.scalar(0, form.dtype), [n for n in form.element if n is not None]
        if len(shape) == len(form.element):
            return Uniform.of_rows(nn.full(zero, shape=(self.size, *shape)))
        table = nn.full(arith.scalar(_UNWRITTEN, I64), shape=(self.size, 1 + len(form.element)))
        return Ragged(nn.full(zero, shape=[0]), 0, table, self.size, form.element)

    def _zeros(self) -> TensorList:
        if self.dtype is None or self.declared is None:
            raise ModelError("a list is read before anything tells the shape of its elements")
        return self.in_form(Form(self.dtype, self.declared))

    def _read(self, index: Dim) -> Value:
        return self._zeros()._read(index)

    def resized(self, size: Dim) -> TensorList:
        return replace(self, size=as_size(size))

    def picked(self, positions: Value) -> TensorList:
        return self.resized(positions.size)

    def stacked(self) -> Value:
        return self._zeros().stacked()

    def concatenated(self, axis: int) -> tuple[Value, Value]:
        return self._zeros().concatenated(axis)


@dataclass(frozen=True)
class Uniform(TensorList):
    buffer: Value
    size: Dim

    @staticmethod
    def of_rows(x: Value) -> Uniform:
        check(x.rank > 0, "a scalar has no rows to make a list of")
        return Uniform(x, x.shape[0])

    @property
    def form(self) -> Form:
        return Form(self.buffer.dtype, self.buffer.shape[1:], has_room=self.size != self.buffer.shape[0])

    def in_form(self, form: Form) -> TensorList:
        assert form.element is not None
        if None not in form.element:
            return self
        rows, rank = self.stacked(), len(form.element)
        shapes = tensor.broadcast_to(tensor.from_dims(values=rows.shape[1:], shape=[rank]), (self.size, rank))
        return Ragged.of_vector(tensor.reshape(rows, shape=[rows.size]), shapes, form.element)

    def _read(self, index: Dim) -> Value:
        return nn.row_of(self.buffer, index)

    def _write(self, index: Dim, element: Value) -> TensorList:
        return Uniform(nn.with_row(self.buffer, arith.scalar(index, I64), element), self.size)

    def resized(self, size: Dim) -> TensorList:
        return Uniform(_with_room(self.buffer, size), as_size(size))

    def picked(self, positions: Value) -> TensorList:
        return Uniform.of_rows(nn.take(self.stacked(), positions, wrap=False))

    def stacked(self) -> Value:
        return nn.slice_axis(self.buffer, 0, 0, self.size) if self.form.has_room else self.buffer

    def concatenated(self, axis: int) -> tuple[Value, Value]:
        element = self.buffer.shape[1:]
        axis = normalize_axis(axis, len(element))
        shape = replaced(element, axis, self.size * element[axis])
        joined = tensor.reshape(nn.move_axis(self.stacked(), 0, axis), shape=shape)
        return joined, nn.full(arith.scalar(element[axis], I64), shape=[self.size])


@dataclass(frozen=True)
class Ragged(TensorList):
    data: Value
    used: Dim
    """How much of the data is taken."""
    table: Value
    """A row for each element: where it starts in the data, and then its shape."""
    size: Dim
    element: Sizes

    @staticmethod
    def of_vector(data: Value, shapes: Value, element: Sizes) -> Ragged:
        """The elements that lie end to end in a vector."""
        counts = nn.reduce(shapes, combine="mul", axes=[1], keep_dims=True)
        starts = nn.cumulate(counts, combine="add", axis=0, exclusive=True)
        return Ragged(data, data.size, nn.concat(starts, shapes, axis=1), shapes.shape[0], element)

    @staticmethod
    def of_parts(x: Value, axis: int, lengths: Value) -> Ragged:
        """x cut along an axis."""
        lengths = arith.cast(lengths, I64)
        total = tensor.to_dim(nn.reduce(lengths, combine="add"))
        flow.require(
            dims.equal(total, x.shape[axis]), "the parts add up to {}, not to {}", total, x.shape[axis]
        )
        is_cut = arith.equal(tensor.iota(size=x.rank), axis)
        shapes = arith.where(is_cut, nn.unsqueeze(lengths, axes=[1]), nn.shape_of(x))
        element = (*x.shape[:axis], None, *x.shape[axis + 1 :])
        parts = Ragged.of_vector(tensor.reshape(x, shape=[x.size]), shapes, element)
        if axis == 0:
            nn.require_all(lengths >= 0, "a part's length is negative")
            return parts
        places = tensor.conform(parts._places(x.shape, axis, lengths), x.shape)
        return replace(parts, data=tensor.scatter(parts.data, x, places, axes=[None]))

    @property
    def form(self) -> Form:
        return Form(self.data.dtype, self.element, has_room=True)

    def in_form(self, form: Form) -> TensorList:
        assert form.element is not None
        return replace(self, element=form.element)

    def _entry(self, index: Dim) -> tuple[Dim, Shape]:
        """Where an element starts, and its shape. One that was never written is empty."""

        def column(k: int) -> Dim:
            return tensor.to_dim(tensor.view(self.table, shape=(), index=[index, k]))

        return column(0), tuple(column(k) if n is None else n for k, n in enumerate(self.element, 1))

    def _read(self, index: Dim) -> Value:
        start, shape = self._entry(index)
        return tensor.reshape(nn.slice_axis(self.data, 0, start, dims.product(shape)), shape=shape)

    def _write(self, index: Dim, element: Value) -> TensorList:
        old_start, old_shape = self._entry(index)
        start = as_size(dims.select(element.size <= dims.product(old_shape), old_start, self.used))
        return self._placed(index, start, element)

    def appended(self, element: Value) -> TensorList:
        longer = replace(self, element=self.form.covering(Form(element.dtype, element.shape)).element or ())
        return longer.resized(self.size + 1)._placed(self.size, self.used, element)

    def _placed(self, index: Dim, start: Dim, element: Value) -> Ragged:
        used = as_size(dims.maximum(self.used, start + element.size))
        places = tensor.iota(size=element.size) + start
        flat = tensor.reshape(element, shape=[element.size])
        entry = tensor.from_dims(values=[start, *element.shape], shape=[1 + element.rank])
        data = tensor.scatter(_with_room(self.data, used), flat, places, axes=[None])
        return replace(
            self, data=data, used=used, table=nn.with_row(self.table, arith.scalar(index, I64), entry)
        )

    def resized(self, size: Dim) -> Ragged:
        return replace(self, table=_with_room(self.table, size, _UNWRITTEN), size=as_size(size))

    def picked(self, positions: Value) -> TensorList:
        table = nn.take(nn.slice_axis(self.table, 0, 0, self.size), positions, wrap=False)
        return replace(self, table=table, size=positions.size)

    def _column(self, k: int) -> Value:
        return tensor.view(self.table, shape=[self.size], index=[dims.index(0), k])

    def _common_shape(self, but_for: int | None = None) -> list[Dim]:
        """The shape that all written elements must have, on all axes or on all but one."""
        shape = []
        for axis, size in enumerate(self.element):
            if size is None and axis != but_for:
                sizes = self._column(1 + axis)
                size = tensor.to_dim(nn.reduce(sizes, combine="max"))
                agrees = arith.equal(sizes, size) | arith.equal(sizes, _UNWRITTEN)
                nn.require_all(agrees, "the list's elements differ in shape")
            shape.append(0 if size is None else size)
        return shape

    def stacked(self) -> Value:
        element = self._common_shape()
        grid = (self.size, dims.product(element))
        starts = tensor.spread(self._column(0), grid, [0])
        found = tensor.gather(self.data, starts + nn.positions(grid, 1), axes=[None])
        return tensor.reshape(arith.where(starts >= 0, found, 0), shape=(self.size, *element))

    def concatenated(self, axis: int) -> tuple[Value, Value]:
        axis = normalize_axis(axis, len(self.element))
        lengths = arith.maximum(self._column(1 + axis), 0)
        places = self._places(self._common_shape(but_for=axis), axis, lengths)
        return tensor.gather(self.data, places, axes=[None]), lengths

    def _places(self, shape: Sequence[Dim], axis: int, lengths: Value) -> Value:
        """Where in the data each value of the elements lies, once they are joined along an axis."""
        owners = nn.repeated_positions(lengths)
        grid = (dims.product(shape[:axis]), owners.size, dims.product(shape[axis + 1 :]))
        firsts = nn.cumulate(lengths, combine="add", axis=0, exclusive=True)
        start, first, length = (
            tensor.spread(tensor.gather(vector, owners, axes=[None]), grid, [1])
            for vector in (self._column(0), firsts, lengths)
        )
        rows = nn.positions(grid, 0) * length + nn.positions(grid, 1) - first
        places = start + rows * grid[2] + nn.positions(grid, 2)
        return tensor.reshape(places, shape=replaced(shape, axis, owners.size))


def _with_room(x: Value, rows: Dim, fill: int = 0) -> Value:
    """x with at least this many rows. It is copied only if it is short, and then at least doubles."""
    held = x.shape[0]
    is_short = arith.scalar(rows - held, I64) > 0

    def grow(x: Value) -> list[Value]:
        extra = as_size(dims.maximum(rows - held, held))
        return [
            tensor.constant(False),
            nn.pad(x, low=[0] * x.rank, high=[extra, *[0] * (x.rank - 1)], fill=fill),
        ]

    if is_short.constant is not None:
        return grow(x)[1] if is_short.constant else x
    # A loop that runs once at most, because a loop takes over its value's memory where a branch copies it.
    return flow.while_(is_short, [x], grow)[0]

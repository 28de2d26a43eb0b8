"""The `tensor` ops in NumPy. Attributes arrive with every size symbol replaced by its value."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from stepwell.errors import ModelError
from stepwell.ir import dims
from stepwell.ir.attributes import Blob
from stepwell.ir.dims.polynomial import Atom, Call, Dim, terms_of
from stepwell.ir.types import (
    BOOL,
    F32,
    F64,
    I32,
    I64,
    Array,
    DType,
    is_float,
    is_half,
    sum_dtype,
    value_range,
)

_OUTSIDE = "a view reads outside its operand"
_UFUNCS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
_DIM_FUNCTIONS: dict[str, Callable[[Any, Any], Any]] = {
    "floordiv": np.floor_divide,
    "mod": lambda a, b: a - np.floor_divide(a, b) * b,
    "min": np.minimum,
    "max": np.maximum,
    "broadcast": lambda a, b: b if a == 1 else a,
}


def identity(combine: str, dtype: DType) -> float:
    """The value that leaves any other unchanged when the two are combined."""
    low, high = value_range(dtype)
    return {"add": 0, "mul": 1, "max": low, "min": high}[combine]


def constant(*, value: Blob) -> Array:
    return value.array


def iota(*, size: int) -> Array:
    return np.arange(size, dtype=I64)


def from_dims(*, values: Sequence[int], shape: Sequence[int], dtype: DType) -> Array:
    return np.array(values, I64).astype(dtype).reshape(shape)


def view(x: Array, *, shape: Sequence[int], index: Sequence[Dim]) -> Array:
    if 0 in shape:
        return np.empty(shape, x.dtype)
    axes = dims.indices(len(shape))
    slopes: list[list[Any]] = [[dims.coefficient(position, axis) for axis in axes] for position in index]
    if x.ndim and x.dtype != object and all(isinstance(slope, int) for row in slopes for slope in row):
        starts = [terms_of(position).get((), 0) for position in index]
        for start, row, size in zip(starts, slopes, x.shape, strict=True):
            reach = [slope * (extent - 1) for slope, extent in zip(row, shape, strict=True)]
            if start + sum(min(r, 0) for r in reach) < 0 or start + sum(max(r, 0) for r in reach) >= size:
                raise ModelError(_OUTSIDE)
        corner = x[tuple(slice(start, None) for start in starts)].view(f"u{x.itemsize}")
        strides = [sum(map(operator.mul, column, x.strides)) for column in zip(*slopes, strict=True)]
        return np.lib.stride_tricks.as_strided(corner, shape, strides, writeable=False).view(x.dtype)
    grids = dict(zip((axis.atom for axis in axes), np.indices(shape, I64, sparse=True), strict=True))
    positions = [on_grids(position, grids) for position in index]
    if any(np.min(p) < 0 or np.max(p) >= size for p, size in zip(positions, x.shape, strict=True)):
        raise ModelError(_OUTSIDE)
    picked = x[(*positions, ...)]
    return np.broadcast_to(picked, shape)


def on_grids(dim: Dim, grids: Mapping[Atom | None, Any]) -> Any:
    """A dim's values, given an array of values for each of its symbols."""

    def atom_value(atom: Atom) -> Any:
        if not isinstance(atom, Call):
            return grids[atom]
        arguments = (on_grids(argument, grids) for argument in atom.arguments)
        return functools.reduce(_DIM_FUNCTIONS[atom.function], arguments)

    return sum(factor * math.prod(map(atom_value, term)) for term, factor in terms_of(dim).items())


def reshape(x: Array, *, shape: Sequence[int]) -> Array:
    return x.reshape(shape)


def pad(x: Array, *, low: Sequence[int], high: Sequence[int], fill: float) -> Array:
    # It keeps the operand's order in memory, so that padding transposed weights does not move them about.
    padded = np.full_like(x, fill, shape=[a + n + b for a, n, b in zip(low, x.shape, high, strict=True)])
    interior: Any = (*(slice(a, a + n) for a, n in zip(low, x.shape, strict=True)), ...)
    padded[interior] = x
    return padded


def concat(*parts: Array, axis: int) -> Array:
    return np.concatenate(parts, axis)


def _positions(indices: Sequence[Array], axes: Sequence[int | None]) -> list[Array]:
    grids, given = np.indices(indices[0].shape, I64, sparse=True), iter(indices)
    return [next(given).astype(I64) if axis is None else grids[axis] for axis in axes]


def gather(x: Array, *indices: Array, axes: Sequence[int | None]) -> Array:
    if x.size == 0:
        return np.zeros(indices[0].shape, x.dtype)
    positions = [np.clip(p, 0, size - 1) for p, size in zip(_positions(indices, axes), x.shape, strict=True)]
    return np.asarray(x[tuple(positions)], x.dtype)


def scatter(x: Array, updates: Array, *indices: Array, axes: Sequence[int | None], combine: str) -> Array:
    positions = [np.broadcast_to(p, updates.shape) for p in _positions(indices, axes)]
    inside = np.all([(p >= 0) & (p < size) for p, size in zip(positions, x.shape, strict=True)], axis=0)
    result, targets = x.copy(), tuple(p[inside] for p in positions)
    if combine == "replace":
        result[targets] = updates[inside]
    else:
        _UFUNCS[combine].at(result, targets, updates[inside])
    return result


def reduce(x: Array, *, axes: Sequence[int], combine: str) -> Any:
    wide = x.astype(F32) if is_half(x.dtype) else x
    dtype = wide.dtype
    if is_float(x.dtype) and combine == "add":  # more digits make it a reference for any order of summation
        dtype = np.dtype(np.longdouble) if x.dtype == F64 else F64
    return _UFUNCS[combine].reduce(wide, tuple(axes), dtype, initial=identity(combine, x.dtype))


def scan(x: Array, *, axis: int, combine: str) -> Array:
    return _UFUNCS[combine].accumulate(x, axis, F32 if is_half(x.dtype) else x.dtype)


def contract(a: Array, b: Array, *, spec: str) -> Array:
    left, right, out = spec.replace("->", ",").split(",")
    sizes = dict(zip(left + right, a.shape + b.shape, strict=True))
    batch = [label for label in out if label in left and label in right]
    rows = [label for label in out if label not in right]
    columns = [label for label in out if label not in left]
    summed = [label for label in left if label not in out]
    # Sums of narrow integers are exact in float64, where NumPy has a fast product.
    is_narrow = sum_dtype(a.dtype) != a.dtype

    def matrices(x: Array, labels: str, *groups: list[str]) -> Array:
        ordered = x.transpose([labels.index(label) for group in groups for label in group])
        ordered = ordered.astype(F64 if is_narrow else x.dtype, order="C", copy=False)
        return ordered.reshape([math.prod(sizes[label] for label in group) for group in groups])

    product = matrices(a, left, batch, rows, summed) @ matrices(b, right, batch, summed, columns)
    order = batch + rows + columns
    shaped = product.reshape([sizes[label] for label in order])
    result: Array = shaped.transpose([order.index(label) for label in out])
    return np.asarray(result.astype(I64), I32) if is_narrow else result


def argsort(x: Array, *, descending: bool, count: int | None) -> Any:
    keys = x.astype(F32) if is_half(x.dtype) or x.dtype == BOOL else x
    if descending:
        return x.shape[-1] - 1 - np.argsort(keys[..., ::-1], kind="stable")[..., ::-1][..., :count]
    return np.argsort(keys, kind="stable")[..., :count]

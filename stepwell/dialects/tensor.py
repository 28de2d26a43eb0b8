"""The `tensor` dialect: the closed set of primitives that move and combine elements.

None of them fails or broadcasts. The composites that use them state their checks with `flow.require`.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from stepwell.dialects import contents, flow, tensor_numpy
from stepwell.dialects.define import check, primitive, register, replaced
from stepwell.errors import ModelError, UnsupportedError
from stepwell.ir import builder, dims
from stepwell.ir.attributes import Blob
from stepwell.ir.core import Op, OpDef, Trait, Value
from stepwell.ir.dims import Shape
from stepwell.ir.dims.polynomial import Dim, Expr, Kind, symbols_of
from stepwell.ir.types import (
    BOOL,
    I64,
    DimType,
    DType,
    TensorType,
    Type,
    is_float,
    is_half,
    is_integer,
    is_supported,
    sum_dtype,
    value_range,
)

COMBINERS = ("add", "mul", "max", "min")

_moves_elements = contents.propagator(contents.moved)


def constant(value: Any, dtype: DType | None = None) -> Value:
    """A tensor with fixed contents. The array is shared, not copied."""
    with np.errstate(over="ignore"):
        array = np.asarray(value, dtype)
    if not is_supported(array.dtype):
        raise UnsupportedError(f"tensors of {array.dtype} are not supported")
    return builder.emit("tensor.constant", (), {"value": Blob.of(array)})[0]


def _propagate_constant(op: Op) -> None:
    op.result.known = op["value"].array if op["value"].is_loaded else None


def _infer_constant(op: Op) -> list[Type]:
    return [op["value"].type]


register(OpDef("tensor.constant", constant, _infer_constant, tensor_numpy.constant, _propagate_constant))


def _checked_shape(shape: Sequence[Dim]) -> Shape:
    if not {int, Expr}.issuperset(map(type, shape)):
        raise ModelError(f"{list(shape)} is not a list of dims")
    return tuple(shape)


@primitive(
    "tensor.iota", evaluate=tensor_numpy.iota, propagate=contents.propagator(), traits=[Trait.GENERATES]
)
def iota(*, size: Dim) -> Type:
    """The int64 vector 0, 1, ... of this size."""
    return TensorType(I64, _checked_shape([size]))


def _held_dims(op: Op) -> Any:
    return np.array(op["values"], object).reshape(op["shape"])


@primitive(
    "tensor.from_dims",
    evaluate=tensor_numpy.from_dims,
    propagate=contents.propagator(_held_dims),
    traits=[Trait.GENERATES],
)
def from_dims(*, values: Sequence[Dim], shape: Sequence[int], dtype: DType = I64) -> Type:
    """A tensor of fixed shape that holds the values of dims."""
    check(len(_checked_shape(values)) == dims.product(shape), f"{len(values)} dims do not fill {list(shape)}")
    return TensorType(dtype, _checked_shape(shape))


def to_dim(x: Value, *, signed: bool = False) -> Dim:
    """Bind a new dim to an integer scalar. It saturates at 0 and 2^31 - 1, or at +-2^40 if `signed`."""
    if x.known is not None:
        low, high = (-dims.MAX_SIGNED, dims.MAX_SIGNED) if signed else (0, dims.MAX_SIZE)
        known: Dim = x.known.item()
        return known if signed and isinstance(known, Expr) else dims.clamp(known + 0, low, high)
    return builder.emit("tensor.to_dim", [x], {"signed": signed})[0].shape[0]


def _infer_to_dim(op: Op) -> list[Type]:
    (x,) = op.operands
    check(x.rank == 0 and not is_float(x.dtype), f"a size must be one integer, not {x.type}")
    return [DimType(I64, (builder.current().new_symbol(Kind.SIGNED if op["signed"] else Kind.SIZE),))]


register(OpDef("tensor.to_dim", to_dim, _infer_to_dim, traits=[Trait.CONTROLS]))


def view_positions(view: Op) -> Iterable[Dim]:
    """The type rule checks which positions an index names, and a shape that names one is no type."""
    return [symbol.dim for symbol in symbols_of(*view["index"]) if symbol.kind is Kind.INDEX]


@primitive(
    "tensor.view",
    evaluate=tensor_numpy.view,
    propagate=_moves_elements,
    traits=[Trait.MOVES],
    binds=view_positions,
)
def view(x: Value, *, shape: Sequence[Dim], index: Sequence[Dim]) -> Type:
    """Read x in another order: `result[#0, #1, ...] = x[index]`, which must lie inside x.

    This one op is transpose, broadcast, slice, flip, tile and sliding window.
    """
    if len(_checked_shape(index)) != x.rank:
        raise ModelError(f"a view of {x.type} needs {x.rank} indices")
    own = symbols_of(*dims.indices(len(shape)))
    check(all(s in own for s in symbols_of(*index) if s.kind is Kind.INDEX), "an index names a missing axis")
    return TensorType(x.dtype, _checked_shape(shape))


@primitive("tensor.reshape", evaluate=tensor_numpy.reshape, propagate=_moves_elements, traits=[Trait.MOVES])
def reshape(x: Value, *, shape: Sequence[Dim]) -> Type:
    """The same elements in the same row-major order, in a shape of the same size."""
    if dims.refuted(dims.equal(dims.product(_checked_shape(shape)), x.size)):
        raise ModelError(f"{x.size} elements do not fit the shape {list(shape)}")
    return TensorType(x.dtype, tuple(shape))


@primitive(
    "tensor.pad", evaluate=tensor_numpy.pad, propagate=_moves_elements, traits=[Trait.WHOLE, Trait.ASSEMBLES]
)
def pad(x: Value, *, low: Sequence[Dim], high: Sequence[Dim], fill: float = 0) -> Type:
    """Surround x with `fill`: `low` elements before and `high` after on each axis, none of them negative."""
    check(len(low) == len(high) == x.rank, f"padding {x.type} needs {x.rank} amounts on each side")
    amounts = _checked_shape([*low, *high])
    check(not any(dims.refuted(amount >= 0) for amount in amounts), "padding is negative")
    least, most = value_range(x.dtype)
    check(not (fill < least or fill > most), f"{fill} is not a value of {x.dtype}")
    return TensorType(x.dtype, tuple(a + size + b for a, size, b in zip(low, x.shape, high, strict=True)))


@primitive(
    "tensor.concat",
    evaluate=tensor_numpy.concat,
    propagate=_moves_elements,
    traits=[Trait.WHOLE, Trait.ASSEMBLES],
)
def concat(*parts: Value, axis: int) -> Type:
    """Join tensors that differ only in their size along `axis`."""
    check(0 <= axis < parts[0].rank, f"axis {axis} does not exist")
    others = {(part.dtype, part.rank, replaced(part.shape, axis)) for part in parts}
    check(len(others) == 1, f"the parts differ in more than axis {axis}")
    size = dims.total(part.shape[axis] for part in parts)
    return TensorType(parts[0].dtype, replaced(parts[0].shape, axis, size))


def _check_indexing(x: Value, indices: Sequence[Value], axes: Sequence[int | None]) -> None:
    check(len(axes) == x.rank and 0 < len(indices) == axes.count(None), "each indexed axis needs its indices")
    check(all(is_integer(i.dtype) and i.shape == indices[0].shape for i in indices), "the indices differ")
    for axis, size in zip(axes, x.shape, strict=True):
        if axis is not None:
            check(axis >= 0 and not dims.refuted(indices[0].shape[axis] <= size), "an axis is too long")


def _gathered_dims(op: Op) -> Any:
    x, *indices = op.operands
    arrays = [index.constant for index in indices if index.constant is not None]
    if len(arrays) < len(indices):
        return None
    return tensor_numpy.gather(contents.as_dims(x), *arrays, axes=op["axes"])


@primitive("tensor.gather", evaluate=tensor_numpy.gather, propagate=contents.propagator(_gathered_dims))
def gather(x: Value, *indices: Value, axes: Sequence[int | None]) -> Type:
    """Read x at computed positions, which are clamped to x. The indices have the result's shape.

    For each axis of x, `axes` gives the result's axis that it follows, or none to take the next index.
    """
    _check_indexing(x, indices, axes)
    return TensorType(x.dtype, indices[0].shape)


@primitive(
    "tensor.scatter", evaluate=tensor_numpy.scatter, propagate=contents.propagator(), traits=[Trait.WHOLE]
)
def scatter(
    x: Value, updates: Value, *indices: Value, axes: Sequence[int | None], combine: str = "replace"
) -> Type:
    """x with each update, in row-major order, combined into the place that `gather` would read it from.

    An update whose position lies outside x is dropped.
    """
    _check_indexing(x, indices, axes)
    check(updates.type == TensorType(x.dtype, indices[0].shape), "the updates do not match x and the indices")
    check(combine == "replace" or combine in COMBINERS, f"updates cannot be combined by {combine}")
    return x.type


def _reduced_dims(op: Op) -> Any:
    elements = list(contents.as_dims(op.operands[0]).flat)
    if op.result.size != 1 or not elements or any(element is None for element in elements):
        return None
    pair = {"add": lambda a, b: a + b, "mul": lambda a, b: a * b, "max": dims.maximum, "min": dims.minimum}
    return np.full(np.array(op.result.shape, I64), functools.reduce(pair[op["combine"]], elements), object)


def _check_combiner(x: Value, combine: str) -> None:
    possible = ("max", "min") if x.dtype == BOOL else COMBINERS
    check(combine in possible, f"{x.dtype} cannot be combined by {combine}")


@primitive("tensor.reduce", evaluate=tensor_numpy.reduce, propagate=contents.propagator(_reduced_dims))
def reduce(x: Value, *, axes: Sequence[int], combine: str) -> Type:
    """Combine the elements along `axes`, which are dropped, by add, mul, max or min, in any order."""
    _check_combiner(x, combine)
    existing = sorted(set(axes) & set(range(x.rank)))
    check(list(axes) == existing, f"{list(axes)} are not sorted axes of {x.type}")
    return TensorType(x.dtype, tuple(size for axis, size in enumerate(x.shape) if axis not in axes))


@primitive("tensor.scan", evaluate=tensor_numpy.scan, propagate=contents.propagator(), traits=[Trait.WHOLE])
def scan(x: Value, *, axis: int, combine: str) -> Type:
    """Each element combined with all those before it along `axis`."""
    _check_combiner(x, combine)
    check(0 <= axis < x.rank, f"axis {axis} does not exist")
    return x.type


def contraction_labels(spec: str) -> tuple[str, str, str]:
    """The labels of the two operands and of the result."""
    left, right, out = spec.replace("->", ",").split(",")
    return left, right, out


@primitive("tensor.contract", evaluate=tensor_numpy.contract, propagate=contents.propagator())
def contract(a: Value, b: Value, *, spec: str) -> Type:
    """A sum of products written as for einsum, such as "mk,kn->mn". 8- and 16-bit integers sum to int32.

    Each label stands in at least two of the three places, and at most once in each.
    """
    left, right, out = contraction_labels(spec)
    check(a.dtype == b.dtype and a.dtype != BOOL and not is_half(a.dtype), "these types cannot be contracted")
    check((len(left), len(right)) == (a.rank, b.rank), f"{spec} does not fit the operands' ranks")
    check(all(len(set(labels)) == len(labels) for labels in (left, right, out)), f"{spec} repeats a label")
    check(all(spec.count(label) > 1 for label in left + right + out), f"{spec} has a lone label")
    sizes = dict(zip(left, a.shape, strict=True))
    for label, size in zip(right, b.shape, strict=True):
        check(sizes.setdefault(label, size) == size, "shared sizes differ")
    return TensorType(sum_dtype(a.dtype), tuple(sizes[label] for label in out))


@primitive(
    "tensor.argsort",
    evaluate=tensor_numpy.argsort,
    propagate=contents.propagator(),
    traits=[Trait.WHOLE, Trait.STEPS],
)
def argsort(x: Value, *, descending: bool = False, count: Dim | None = None) -> Type:
    """The positions that sort the last axis, or the first `count` of them, which must not be more.

    Ties keep their order, and NaN counts as the largest value.
    """
    check(x.rank > 0, "a scalar cannot be sorted")
    check(count is None or not dims.refuted(count <= x.shape[-1]), f"{x.type} has fewer than {count} to sort")
    return TensorType(I64, x.shape if count is None else _checked_shape([*x.shape[:-1], count]))


def permute(x: Value, order: Sequence[int]) -> Value:
    """A view whose axis k is axis `order[k]` of x."""
    if list(order) == list(range(x.rank)):
        return x
    index = [dims.index(list(order).index(axis)) for axis in range(x.rank)]
    return view(x, shape=[x.shape[axis] for axis in order], index=index)


def spread(x: Value, shape: Sequence[Dim], axes: Sequence[int]) -> Value:
    """A view of this shape that has the axes of x at `axes`, and repeats x along the others."""
    if tuple(shape) == x.shape and list(axes) == list(range(x.rank)):
        return x
    index = [0 if size == 1 else dims.index(axis) for axis, size in zip(axes, x.shape, strict=True)]
    return view(x, shape=shape, index=index)


def conform(x: Value, shape: Sequence[Dim], message: str = "sizes {} and {} must be equal") -> Value:
    """x with its sizes spelled as in `shape`, after a check that they are equal."""
    check(x.rank == len(shape), f"{x.type} must have rank {len(shape)}")
    for size, wanted in zip(x.shape, shape, strict=True):
        flow.require(dims.equal(size, wanted), message, size, wanted)
    return spread(x, shape, range(x.rank))


def broadcast_shapes(*shapes: Sequence[Dim]) -> Shape:
    """The shape that NumPy's rules broadcast these to. `broadcast_to` checks that they can be."""
    rank = max(map(len, shapes))
    columns = zip(*((1,) * (rank - len(shape)) + tuple(shape) for shape in shapes), strict=True)
    return tuple(sizes[0] if len(set(sizes)) == 1 else dims.broadcast(*sizes) for sizes in columns)


def broadcast_to(x: Value, shape: Sequence[Dim]) -> Value:
    """Repeat x along new leading axes, and along those where it has size 1, even if only at run time."""
    if x.shape == tuple(shape):
        return x
    check(x.rank <= len(shape), f"{x.type} cannot be broadcast to {list(shape)}")
    index: list[Dim] = []
    for axis, size in enumerate(x.shape, len(shape) - x.rank):
        wanted = shape[axis]
        is_one = False if size == wanted or dims.is_one_only_with(size, wanted) else dims.equal(size, 1)
        fits = dims.any_of(is_one, dims.equal(size, wanted))
        flow.require(fits, "sizes {} and {} cannot be broadcast together", size, wanted)
        index.append(dims.index(axis) * (1 if dims.refuted(is_one) else dims.minimum(size - 1, 1)))
    return view(x, shape=shape, index=index)

"""The `kernel` dialect: tensor ops gathered into kernels, and the ops that exist to suit a target."""

from __future__ import annotations

import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from stepwell.dialects import tensor, tensor_numpy
from stepwell.dialects.define import check, primitive, register, replaced
from stepwell.ir import Array, Dim, Op, Region, TensorType, Trait, Value, builder, dims
from stepwell.ir.core import OpDef
from stepwell.ir.types import BOOL, F32, I16, I32, Type, sum_dtype

Matrix = Sequence[Sequence[float]]


def group(operands: Sequence[Value], body: Region) -> Value:
    """Ops that run as one loop nest. The region sees only its arguments, and yields one tensor."""
    return builder.emit("kernel.group", operands, {}, None, [body])[0]


def chain(operands: Sequence[Value], body: Region, *, tile: Sequence[int | None]) -> Value:
    """Groups that run tile by tile, so that only the last one's result is stored whole.

    `tile` has a tile's greatest size along each axis that the last group loops over, or none for all of it.
    A size is rounded up if an earlier group works in larger steps.
    """
    return builder.emit("kernel.chain", operands, {"tile": tuple(tile)}, None, [body])[0]


def check_arguments(operands: Sequence[Value], body: Region) -> None:
    given = [(value.dtype, value.shape) for value in operands]
    taken = [(value.dtype, value.shape) for value in body.arguments]
    check(given == taken, "the operands and arguments differ")


def _infer_kernel(op: Op) -> list[Type]:
    (body,) = op.regions
    check_arguments(op.operands, body)
    (result,) = body.yielded
    return [result.type]


register(OpDef("kernel.group", group, _infer_kernel))
register(OpDef("kernel.chain", chain, _infer_kernel))


def _matmul(a: Array, b: Array, *scales: Array, batch: Sequence[int], depth: int, **tiling: Any) -> Array:
    if scales:
        a, b = a * scales[0][..., None], b * scales[1][..., None, :]
    left = string.ascii_letters[: a.ndim]
    kept, summed = left[: a.ndim - depth], left[a.ndim - depth :]
    shared = "".join(left[axis] for axis in batch)
    return tensor_numpy.contract(a, b, spec=f"{left},{shared}{summed}0->{kept}0")


def _positions_in_operand(op: Op) -> Sequence[Dim]:
    return dims.indices(op.operands[0].rank)


@primitive("kernel.matmul", evaluate=_matmul, binds=_positions_in_operand)
def matmul(
    a: Value,
    b: Value,
    a_scales: Value | None = None,
    b_scales: Value | None = None,
    *,
    batch: Sequence[int],
    depth: int,
    width: int,
    group: int = 1,
    padded: bool = False,
    needed: Dim = 0,
) -> Type:
    """Sum the last `depth` axes of a against b, which has a's `batch` axes, the summed ones and columns.

    The microkernel takes a panel of `width` columns at a time, and `group` neighbours on the last summed
    axis. If `padded`, b can be read on to the end of its last panel. Integers may have float32 scales, which
    lack the last summed axis, and multiply the sums along it. `needed` may name a's positions, and is
    negative only where a term is zero, as it is in a convolution's padding.
    """
    check(0 < depth <= a.rank, f"{a.type} cannot be summed over {depth} axes")
    kept, summed = a.shape[: a.rank - depth], a.shape[a.rank - depth :]
    check(b.shape[:-1] == (*(kept[axis] for axis in batch), *summed), f"{b.type} does not fit {a.type}")
    check(width > 0 and group > 0 and summed[-1] % group == 0, "the last summed axis must be whole groups")
    given = [scales.type for scales in (a_scales, b_scales) if scales is not None]
    wanted = [TensorType(F32, a.shape[:-1]), TensorType(F32, replaced(b.shape, b.rank - 2))]
    check(not given or (given == wanted and sum_dtype(a.dtype) == I32), "the scales do not fit")
    return TensorType(F32 if given else sum_dtype(a.dtype), (*kept, b.shape[-1]))


@primitive("kernel.panels", evaluate=tensor_numpy.view, traits=[Trait.MOVES], binds=tensor.view_positions)
def panels(packed: Value, *, shape: Sequence[Dim], index: Sequence[Dim]) -> Type:
    """A view that never folds, of a matrix that is stored in the order in which the microkernel reads it."""
    check(len(index) == packed.rank, f"a view of {packed.type} needs {packed.rank} indices")
    return TensorType(packed.dtype, tuple(shape))


def unpacked(words: Array, *, axis: int, bits: int, group: int = 1) -> Array:
    before, after = words.shape[:axis], words.shape[axis + 1 :]
    spare = 8 * words.itemsize - bits
    shifts = np.arange(spare, -1, -bits, dtype=words.dtype).reshape(-1, 1, *[1] * len(after))
    fields = words.reshape(*before, words.shape[axis] // group, 1, group, *after) << shifts >> spare
    return np.reshape(fields, (*before, words.shape[axis] * len(shifts), *after))


@primitive("kernel.unpack", evaluate=unpacked)
def unpack(words: Value, *, axis: int, bits: int, group: int = 1) -> Type:
    """The signed fields of `bits` bits in each word, lowest first, as neighbours along an axis.

    A `group` of neighbouring words take turns, so that one shift of them gives neighbouring fields.
    """
    check(words.dtype in (I16, I32) and bits in (1, 2, 4, 8, 16), "the fields must fill int16 or int32 words")
    check(group > 0 and words.shape[axis] % group == 0, "the words must be whole groups")
    count = 8 * words.dtype.itemsize // bits
    return TensorType(words.dtype, replaced(words.shape, axis, words.shape[axis] * count))


def word_and_field(unpack: Op, index: Dim) -> tuple[Dim, Dim]:
    """Where on its axis an unpacked element comes from."""
    count, group = 8 * unpack.result.dtype.itemsize // unpack["bits"], unpack["group"]
    return index // (count * group) * group + index % group, index // group % count


def mixed(matrix: Matrix, parts: Sequence[Any]) -> list[Any]:
    """A matrix times a list of arrays. Its zeros are left out, so that a NaN does not pass through them."""
    return [sum(part * weight for part, weight in zip(parts, row, strict=True) if weight) for row in matrix]


def _transform(x: Array, *, axes: Sequence[int], matrices: Sequence[Matrix]) -> Array:
    for axis in reversed(axes):
        for matrix in matrices:
            x = np.stack(mixed(matrix, list(np.moveaxis(x, axis, 0))), axis)
    return x


@primitive("kernel.transform", evaluate=_transform, traits=[Trait.WHOLE])
def transform(x: Value, *, axes: Sequence[int], matrices: Sequence[Matrix]) -> Type:
    """Multiply by some small, fixed matrices in turn, along each of `axes`. Sparse factors save work."""
    check(axes and matrices, "a transform needs an axis and a matrix")
    lengths = {x.shape[axis] for axis in axes}
    for matrix in matrices:
        check(all({len(row)} == lengths and any(row) for row in matrix), "a matrix does not fit")
        lengths = {len(matrix)}
    shape = tuple(len(matrices[-1]) if axis in axes else size for axis, size in enumerate(x.shape))
    return TensorType(x.dtype, shape)


@primitive("kernel.band", evaluate=lambda x, **band: x, traits=[Trait.MOVES], binds=_positions_in_operand)
def band(x: Value, *, axis: int, stop: Dim) -> Type:
    """x, for a sum or a maximum along an axis, which may leave out the positions from `stop` on.

    `stop` may name the positions on the other axes, as a causal mask's does.
    """
    check(0 <= axis < x.rank and dims.coefficient(stop, dims.index(axis)) == 0, "the band does not fit")
    return x.type


@primitive("kernel.only_where", evaluate=lambda x, needed: x, traits=[Trait.WHOLE])
def only_where(x: Value, needed: Value) -> Type:
    """x wherever `needed` holds, and anything at all elsewhere. A tile that needs none of x skips it."""
    check(needed.dtype == BOOL and needed.shape == x.shape, "each element needs a bool")
    return x.type

"""Stores large float weights in the type that the option `weights=` names.

This is the one pass that changes what a model computes by more than rounding. It writes weights as a model
that was saved narrow has them, as a cast of the stored numbers times scales, and `pack` keeps those narrow.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from stepwell.dialects import arith, tensor
from stepwell.dialects.define import replaced
from stepwell.dialects.signature import weight_type_of
from stepwell.ir import Array, Module, Op, Shape, Trait, Value, builder, dims
from stepwell.ir.attributes import Blob
from stepwell.ir.rewriter import Replacement, rewrite, rule
from stepwell.ir.types import F16, F32, I8, I32, U8, is_float
from stepwell.lowering.tensor.folding import fixed_array, is_fixed

# Folding would widen a constant of this many elements again.
_MOST_LEFT_WIDE = 1 << 16
_BLOCK = 32
# Along a shorter axis, such as an image's three channels, the scales would outweigh the numbers.
_SHORTEST_BLOCK = 16
# `pack` puts this many 4-bit neighbours in a word. If they do not fill words, each takes a byte anyway.
_FIELDS_IN_A_WORD = 8
# Past this, a number times its rounded scale might overflow.
_LARGEST_SCALED = 2.0**127
_SAMPLED_ROWS = 1024


class _Narrow(NamedTuple):
    """Weights as they are stored. Blobs, so that all readers of the same weights share them."""

    numbers: Blob
    scales: Blob | None = None
    scale_index: Shape = ()
    """Where the scale of the number at each position is."""
    bits: int = 16


def narrow_weights(module: Module) -> None:
    """Store the large weights of products and tables in the type that the module asks for, if any."""
    kind = weight_type_of(module)
    if kind is None:
        return

    @functools.cache
    def stored_matrix(weights: Value, summed: tuple[int, ...]) -> _Narrow | None:
        return _narrowed(fixed_array(weights), summed, kind)

    @functools.cache
    def stored_table(table: Value) -> _Narrow | None:
        array = fixed_array(table)
        narrow = None if _samples_functions(array) else _narrowed(array, (1,), kind)
        return _in_pairs(narrow) if narrow and narrow.bits == 4 else narrow

    @rule("tensor.contract")
    def narrow_product(op: Op) -> Replacement:
        *labels, out = tensor.contraction_labels(op["spec"])
        for side in 1, 0:
            weights, own, other = op.operands[side], labels[side], labels[1 - side]
            moving = [label for label, size in zip(own, weights.shape, strict=True) if size != 1]
            summed = tuple(own.index(label) for label in other if label in moving and label not in out)
            # Without columns, as in a depthwise convolution, `pack` would widen them again.
            has_columns = any(label not in other for label in moving)
            is_suited = summed and has_columns and _is_large_and_wide(weights, kind)
            if is_suited and (narrow := stored_matrix(weights, summed)):
                operands = list(op.operands)
                operands[side] = _widened(narrow)
                return builder.emit_like(op, operands)
        return None

    @rule("tensor.gather")
    def narrow_table(op: Op) -> Replacement:
        table, axes = op.operands[0], op["axes"]
        takes_rows = table.rank == 2 and axes[0] is None and axes[1] is not None
        is_suited = takes_rows and _is_large_and_wide(table, kind)
        narrow = stored_table(table) if is_suited else None
        return narrow and _widened_rows(op, narrow)

    rewrite(module, [narrow_product, narrow_table], merge=True)


def _is_large_and_wide(weights: Value, kind: str) -> bool:
    """Whether these are stored floats, perhaps cast or moved, that would take less room as `kind`."""
    if weights.dtype != F32 or not is_fixed(weights):
        return False
    source = weights
    while source.constant is None:
        assert source.op is not None
        if not (source.op.has(Trait.MOVES) or source.op.name == "arith.cast"):
            return False
        source = source.op.operands[0]
    is_wider = is_float(source.dtype) and (kind != "float16" or source.dtype.itemsize > F16.itemsize)
    return is_wider and _MOST_LEFT_WIDE < dims.estimate(weights.size) <= source.constant.size


def _samples_functions(table: Array) -> bool:
    """Whether many columns change smoothly from row to row, as the sines and cosines of positions do.

    Rounding would lose the small steps that tell such rows apart. An embedding's rows are unrelated.
    """
    if len(table) < 2:
        return False
    rows = np.arange(0, len(table) - 1, len(table) // _SAMPLED_ROWS + 1)
    with np.errstate(all="ignore"):
        steps = np.abs(table[rows + 1] - table[rows]).mean(axis=0)
        is_smooth = steps < table[rows].std(axis=0) / 4
    return bool(is_smooth.mean() >= 1 / 4)


def _narrowed(array: Array, summed: tuple[int, ...], kind: str) -> _Narrow | None:
    """None if the type cannot hold the weights. Blocks run along the last of the `summed` axes."""
    peaks = np.abs(array).max(axis=summed)
    if kind == "float16":
        limits = np.finfo(F16)
        is_held = (peaks <= limits.max) & ((peaks >= limits.smallest_normal) | (peaks == 0))
        return _Narrow(Blob.of(array.astype(F16))) if is_held.all() else None
    if not (peaks < _LARGEST_SCALED).all():
        return None
    axis, position = summed[-1], dims.indices(array.ndim)
    depth = array.shape[axis]
    bits = 4 if kind == "int4" and depth % _FIELDS_IN_A_WORD == 0 else 8
    if depth < _SHORTEST_BLOCK:
        numbers, scales = _rounded(array, summed, bits)
        index = tuple(0 if k in summed else i for k, i in enumerate(position))
    else:
        numbers, scales = _rounded_by_block(array, axis, bits)
        index = replaced(position, axis, position[axis] // _BLOCK)
    return _Narrow(Blob.of(numbers), Blob.of(scales), index, bits)


def _rounded_by_block(array: Array, axis: int, bits: int) -> tuple[Array, Array]:
    """The last block is shorter if it must be."""
    depth = array.shape[axis]
    padded = np.pad(array, [(0, -depth % _BLOCK if k == axis else 0) for k in range(array.ndim)])
    blocks = padded.reshape(*array.shape[:axis], -1, _BLOCK, *array.shape[axis + 1 :])
    numbers, scales = _rounded(blocks, (axis + 1,), bits)
    return numbers.reshape(padded.shape).take(range(depth), axis), scales.squeeze(axis + 1)


def _rounded(array: Array, shared: tuple[int, ...], bits: int) -> tuple[Array, Array]:
    """Signed integers, and the scales that they share along some axes.

    There is one more negative integer than positive, so the weight of largest magnitude becomes the most
    negative one, whatever its sign.
    """
    least, most = array.min(axis=shared, keepdims=True), array.max(axis=shared, keepdims=True)
    limit = 2 ** (bits - 1)
    scales = np.where(most > -least, most, least) / np.float32(-limit)
    steps = array / np.where(scales == 0, np.float32(1), scales)
    return np.rint(steps, out=steps).clip(-limit, limit - 1, out=steps).astype(I8), scales


def _in_pairs(narrow: _Narrow) -> _Narrow:
    """A table with two numbers, each plus 8, in a byte. Only the weights of products are packed later."""
    fields = (narrow.numbers.array + 8).astype(U8)
    return narrow._replace(numbers=Blob.of(fields[:, 0::2] | fields[:, 1::2] << 4))


def _constant(blob: Blob) -> Value:
    return builder.emit("tensor.constant", (), {"value": blob})[0]


def _widened(narrow: _Narrow) -> Value:
    wide = arith.cast(_constant(narrow.numbers), F32)
    if narrow.scales is None:
        return wide
    return wide * tensor.view(_constant(narrow.scales), shape=wide.shape, index=narrow.scale_index)


def _widened_rows(gather: Op, narrow: _Narrow) -> Value:
    """Looks up the stored numbers and their scales, so that only those rows are widened."""
    table, rows = gather.operands
    axes = gather["axes"]
    columns = np.arange(dims.estimate(table.shape[1]), dtype=I32)

    def by_column(array: Array) -> Value:
        return tensor.view(tensor.constant(array), shape=rows.shape, index=[dims.index(axes[1])])

    def looked_up(stored: Blob, columns_served: int) -> Value:
        return tensor.gather(_constant(stored), rows, by_column(columns // columns_served), axes=[None, None])

    if narrow.bits == 4:
        pairs = arith.cast(looked_up(narrow.numbers, 2), I32)
        numbers = (arith.shift_right(pairs, by_column(columns % 2 * 4)) & 15) - 8
    else:
        numbers = tensor.gather(_constant(narrow.numbers), rows, axes=axes)
    wide = arith.cast(numbers, F32)
    return wide if narrow.scales is None else wide * looked_up(narrow.scales, _BLOCK)

"""Prepares the operands of 8- and 16-bit integer products for the target's dot instructions.

Sums are always exact. Pairs of int16 serve everywhere. Groups of four bytes are faster, and serve where the
weights suit the target's instruction for them, or all but a few `outliers` do.
"""

from __future__ import annotations

from typing import NamedTuple

from stepwell.dialects import arith, tensor
from stepwell.dialects.define import replaced
from stepwell.ir import DType, Value, dims
from stepwell.ir.types import I16, I32, U16, dtype_named, sum_dtype, value_range
from stepwell.lowering.products.outliers import split_outliers
from stepwell.lowering.tensor import views
from stepwell.lowering.tensor.folding import widened_now
from stepwell.lowering.tensor.ranges import element_range, fits
from stepwell.lowering.tensor.views import producer
from stepwell.target import Dot, Target


class Operands(NamedTuple):
    """Rows [..., *summed] and weights [..., *summed, columns]."""

    rows: Value
    weights: Value
    group: int = 1
    """How many neighbours on the last summed axis one instruction takes."""
    correction: Value | None = None
    """What must be added to each column of the product."""


def for_dot_instructions(a: Value, b: Value, depth: int, target: Target) -> Operands:
    """`depth` is the number of summed axes."""
    if sum_dtype(a.dtype) == a.dtype:
        return Operands(a, b)
    if a.dtype == U16:
        return Operands(arith.cast(a, I32), widened_now(b, I32))
    *faster, pairs = target.dots
    for dot in faster:
        if (operands := _in_bytes(a, b, depth, dot)) is not None:
            return operands
    a, b = _shifted(a, 0, dtype_named(pairs.rows)), widened_now(b, dtype_named(pairs.weights))
    return Operands(*_in_whole_groups(a, b, depth, pairs.group), pairs.group)


def _in_bytes(a: Value, b: Value, depth: int, dot: Dot) -> Operands | None:
    if b.constant is None or b.rank != depth + 1:
        return None
    found = _as_bytes(a, dtype_named(dot.rows))
    if found is None or (split := split_outliers(b.constant, dot)) is None:
        return None
    stored, offset = found
    totals = tensor.constant(b.constant.sum(tuple(range(depth)), I32))
    weights = tensor.constant(split.weights, dtype_named(dot.weights))
    rows, weights = _in_whole_groups(split.lengthened(stored), weights, depth, dot.group)
    return Operands(rows, weights, dot.group, correction=totals * offset)


def _as_bytes(x: Value, dtype: DType) -> tuple[Value, Value] | None:
    """x as bytes of this dtype plus one int32 offset, if its values span no more than a byte."""
    least, most = value_range(dtype)
    low, high = element_range(x)
    if high - low <= most - least:
        offset = int(low - least)
        return _shifted(x, -offset, dtype), arith.scalar(offset, I32)
    if view := producer(x, "tensor.view"):
        found = _as_bytes(view.operands[0], dtype)
        return found and (tensor.view(found[0], **view.attributes), found[1])
    # A zero point that is computed at run time widens the range, but moves all the values alike.
    if (centring := producer(x, "arith.sub")) and centring.operands[1].rank == 0 and x.rank:
        stored, zero_point = centring.operands
        found = _as_bytes(stored, dtype) if max(map(abs, (low, high))) < 2**14 else None
        return found and (found[0], found[1] - arith.cast(zero_point, I32))
    return None


def _shifted(x: Value, shift: int, dtype: DType) -> Value:
    """x + shift, in a dtype that holds it."""

    def convert(source: Value) -> Value:
        cast = producer(source, "arith.cast")
        is_widened = cast and cast.operands[0].dtype == dtype and fits(cast.operands[0], source.dtype)
        if shift == 0 and cast and is_widened:
            return cast.operands[0]
        return arith.cast(arith.cast(source, I16) + shift if shift else source, dtype)

    return views.before_padding(x, convert, lambda fill: fill + shift)


def padded_to(x: Value, axis: int, multiple: int) -> Value:
    zeros = [0] * x.rank
    spare = dims.round_up(x.shape[axis], multiple) - x.shape[axis]
    return x if spare == 0 else tensor.pad(x, low=zeros, high=replaced(zeros, axis, spare))


def _in_whole_groups(a: Value, b: Value, depth: int, group: int) -> tuple[Value, Value]:
    """Lengthen the last summed axis to a multiple of `group`, with zeros in b."""
    if a.shape[-1] % group == 0:
        return a, b
    view = producer(a, "tensor.view")
    if view is None or not views.is_affine(view) or not views.runs_along_memory(a):
        return padded_to(a, a.rank - 1, group), padded_to(b, b.rank - 2, group)
    # Under a window, a reads on into whatever comes next. Taps that follow one another are joined first.
    *outer, inner = dims.indices(a.rank)
    offset = views.flat_index(view)
    shape = a.shape
    if depth > 1 and dims.coefficient(offset, outer[-1]) == shape[-1]:
        offset = dims.substitute(offset, dims.bind([outer[-1], inner], [0, outer[-1]]))
        shape = (*shape[:-2], shape[-2] * shape[-1])
        b = tensor.reshape(b, shape=(*b.shape[:-3], shape[-1], b.shape[-1]))
    (image,) = view.operands
    flat = tensor.pad(tensor.reshape(image, shape=[image.size]), low=[0], high=[group])
    a = tensor.view(flat, shape=(*shape[:-1], dims.round_up(shape[-1], group)), index=[offset])
    return a, padded_to(b, b.rank - 2, group)

"""Moves an op ahead of a reshape that joins axes, so that it sees them apart."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from stepwell.dialects import tensor
from stepwell.ir import Dim, Module, Op, Shape, Value, builder, dims
from stepwell.lowering.tensor import views

Parts = Sequence[Sequence[Dim]]
"""For each axis of a tensor, the sizes of the axes that were joined into it."""


def ops_before_splits(module: Module) -> set[Op]:
    """The ops whose results go on only through their like, to reshapes that split axes.

    A join that they read is soon undone. Anywhere else, it is the form that later layers want.
    """
    found: set[Op] = set()
    is_only_split: dict[Value, bool] = {}
    for op in reversed(list(module.walk())):
        is_followed = op.dialect == "arith" or op.name in ("tensor.reduce", "tensor.view")
        if is_followed and is_only_split.get(op.result):
            found.add(op)
        splits = op.name == "tensor.reshape" and _rank(op.result) > _rank(op.operands[0])
        for value in op.operands:
            is_only_split[value] = is_only_split.get(value, True) and (splits or op in found)
    return found


def _rank(value: Value) -> int:
    return len(views.moving_axes(value.shape))


def before_join(op: Op, joined: Value) -> Value | None:
    """An element op, a reduction or a view, on what one of its operands is a reshape of."""
    assert joined.op is not None
    (source,) = joined.op.operands
    if op.name == "tensor.view":
        return tensor.reshape(source, shape=op.result.shape) if views.keeps_order(op) else None
    parts = _parts(source.shape, joined.shape)
    if parts is None or all(len(sizes) <= 1 for sizes in parts):
        return None
    operands = [_apart(value, parts) if value.rank else value for value in op.operands]
    if op.name == "tensor.reduce":
        owners = [axis for axis, sizes in enumerate(parts) for _ in sizes]
        axes = tuple(k for k, owner in enumerate(owners) if owner in op["axes"])
        result = builder.emit_like(op, operands, axes=axes) if axes else operands[0]
    else:
        result = builder.emit_like(op, operands)
    return tensor.reshape(result, shape=op.result.shape)


def _parts(old: Shape, new: Shape) -> Parts | None:
    """None unless the reshape only splits axes and joins whole parts."""
    pending = [size for size in reversed(old) if size != 1]
    parts: list[list[Dim]] = []
    for size in new:
        parts.append([])
        while size != 1 and pending:
            part = pending.pop()
            if (rest := _exact_quotient(part, size)) is not None:
                part = size
                pending += [rest] * (rest != 1)
            if (quotient := _exact_quotient(size, part)) is None:
                return None
            parts[-1].append(part)
            size = quotient
        if size != 1:
            return None
    return None if pending else parts


def _exact_quotient(a: Dim, b: Dim) -> Dim | None:
    quotient = dims.floordiv(a, b)
    return quotient if a != 0 and quotient * b == a else None


def _apart(value: Value, parts: Parts) -> Value:
    """A broadcast stays a view, which then repeats along each part."""
    shape = list(itertools.chain(*parts))
    if views.producer(value, "tensor.view") is None:
        return tensor.reshape(value, shape=shape)
    position = iter(dims.indices(len(shape)))
    index = [
        dims.linearize(list(itertools.islice(position, len(sizes))), dims.row_major_strides(sizes))
        for sizes in parts
    ]
    return tensor.view(value, shape=shape, index=index)

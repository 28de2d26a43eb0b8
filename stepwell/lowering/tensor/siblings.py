"""Makes one product of those that read the same rows, as queries, keys and values do, or a gate and its up.

Their weights are joined along the columns, and so are their biases and any other ops that follow each of them
alike. Threads then meet once and not several times, and each reader takes its own columns of the result.
Layers whose element ops would each have been an epilogue stay apart, unless those ops meet or rows are few.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from stepwell.dialects import tensor
from stepwell.dialects.define import replaced
from stepwell.ir import Array, Dim, Module, Op, Region, Trait, Value, attributes, builder, dims
from stepwell.ir.dims.polynomial import symbols_of
from stepwell.ir.rewriter import Replacement, rewrite, rule
from stepwell.lowering.costs import FEW_ROWS
from stepwell.lowering.tensor import views
from stepwell.lowering.tensor.folding import fixed_array, is_fixed
from stepwell.lowering.tensor.simplify import STRUCTURAL


class _Step(NamedTuple):
    """An op of a layer, with its fixed operand as that was before this pass."""

    op: Op
    fixed: _Fixed


class _Fixed(NamedTuple):
    """How a fixed tensor is computed. Only the sizes of one `axis` are left out of its `form`."""

    form: Hashable
    op: Op
    axis: int | None
    operands: Sequence[_Fixed]
    constant: Array | None = None


def merge_products(module: Module) -> None:
    """Join the weights of products that read the same rows."""
    readers: dict[Value, list[Op]] = defaultdict(list)
    for op in module.body.walk():
        for value in op.operands:
            readers[value].append(op)
    regions = [region for op in module.body.walk() for region in op.regions]
    families = [family for region in regions for family in _families(region, readers)]
    places = {layer[-1].op: (family, k) for family in families for k, layer in enumerate(family)}
    families.clear()  # so that weights are freed as they are joined
    results: dict[Op, Value] = {}

    @rule("tensor.contract", "arith.")
    def take_columns(op: Op) -> Replacement:
        if op not in places:
            return None
        family, number = places.pop(op)
        first = family[0][0].op
        if first not in results:
            results[first] = _merged(family, family[number][0].op.operands[0])
        start = dims.total(layer[0].op.result.shape[-1] for layer in family[:number])
        *rows, column = dims.indices(op.result.rank)
        return tensor.view(results[first], shape=op.result.shape, index=[*rows, start + column])

    if places:
        rewrite(module, [*STRUCTURAL, take_columns], merge=True)


def _families(region: Region, readers: dict[Value, list[Op]]) -> list[list[list[_Step]]]:
    """The layers that read the same rows, and differ only in their columns."""
    own, meetings = set(region.ops), _meetings(region)
    alike: dict[Hashable, list[list[_Step]]] = defaultdict(list)
    for op in region.ops:
        if (layer := _layer_from(op, readers)) and layer[-1].op in own:
            forms = tuple((step.op.name, step.fixed.form) for step in layer)
            has_few_rows = dims.proven(dims.product(op.result.shape[:-1]) <= FEW_ROWS)
            if has_few_rows or _only_products_read(layer[-1].op.result, readers):
                alike[op.operands[0], op["spec"], forms].append(layer)
            elif op.result in meetings:
                alike[op.operands[0], op["spec"], forms, meetings[op.result]].append(layer)
    return [family for family in alike.values() if len(family) > 1]


def _meetings(region: Region) -> dict[Value, Op]:
    """For a value: the first element op in which what follows from it alone meets another, as a gate does."""
    sources: dict[Value, Value] = {}
    meetings: dict[Value, Op] = {}
    for op in region.ops:
        if op.dialect == "arith" or op.name == "tensor.reshape":
            found = {sources.get(value, value) for value in op.operands if not _is_of_constants(value)}
            if len(found) == 1:
                sources[op.result] = found.pop()
            else:
                meetings |= {source: op for source in found if source not in meetings}
    return meetings


def _layer_from(op: Op, readers: dict[Value, list[Op]]) -> list[_Step] | None:
    """A product with fixed weights, and the element ops with fixed operands that only follow it."""
    if op.name != "tensor.contract" or len(readers[op.operands[1]]) > 1 or not is_fixed(op.operands[1]):
        return None
    left, right, out = tensor.contraction_labels(op["spec"])
    if not out or out[-1] in left or not (weights := _fixed(op.operands[1], right.index(out[-1]))):
        return None
    layer = [_Step(op, weights)]
    while step := _step_after(layer[-1].op.result, readers):
        layer.append(step)
    return layer


def _step_after(value: Value, readers: dict[Value, list[Op]]) -> _Step | None:
    if len(readers[value]) != 1 or (op := readers[value][0]).dialect != "arith" or len(op.operands) != 2:
        return None
    x, other = op.operands[::-1] if op.has(Trait.COMMUTES) and op.operands[1] is value else op.operands
    if x is not value or not _is_of_constants(other):
        return None
    fixed = _fixed(other, value.rank - 1 if other.rank else None)
    return fixed and _Step(op, fixed)


def _is_of_constants(value: Value) -> bool:
    """Unlike weights, a bias may be repeated over rows whose number is open."""
    view = views.producer(value, "tensor.view")
    return is_fixed(view.operands[0] if view and value.rank else value)


def _only_products_read(value: Value, readers: dict[Value, list[Op]]) -> bool:
    """They read columns where they lie. Others would have been an epilogue, or had them written in place."""
    return all(
        _only_products_read(op.result, readers) if op.has(Trait.MOVES) else op.name == "tensor.contract"
        for op in readers[value]
    )


def _fixed(value: Value, axis: int | None) -> _Fixed | None:
    """None if the axis cannot be traced back to the constants. Without an axis, the value is to be shared."""
    op = value.op
    assert op is not None
    if axis is None:
        return _Fixed(value, op, None, ())
    shape = replaced(value.shape, axis)
    if value.constant is not None:
        return _Fixed((value.dtype, shape, axis), op, axis, (), value.constant)
    if op.dialect == "arith":
        axes = [axis if operand.rank else None for operand in op.operands]
    elif op.name == "tensor.view" and axis not in views.used_axes(op):
        axes = [None]
    elif (source_axis := _axis_before(op, axis)) is not None:
        axes = [source_axis]
    else:
        return None
    operands = [found for x, k in zip(op.operands, axes, strict=True) if (found := _fixed(x, k))]
    stated = attributes.fingerprint({key: item for key, item in op.attributes.items() if key != "shape"})
    form = (op.name, stated, shape, axis, *(operand.form for operand in operands))
    return _Fixed(form, op, axis, operands) if len(operands) == len(axes) else None


def _axis_before(move: Op, axis: int) -> int | None:
    """The axis of a view's or a reshape's operand that is, whole, this axis of its result."""
    position = dims.indices(move.result.rank)
    source = views.source_position(move, position)
    found = [k for k, index in enumerate(source) if position[axis].atom in symbols_of(index)]
    if len(found) != 1 or source[found[0]] != position[axis]:
        return None
    return found[0] if move.operands[0].shape[found[0]] == move.result.shape[axis] else None


def _merged(family: Sequence[Sequence[_Step]], rows: Value) -> Value:
    location = builder.current().location.merge(*(step.op.location for step in itertools.chain(*family)))
    with builder.located(location):
        for steps in zip(*family, strict=True):
            rows = builder.emit_like(steps[0].op, [rows, _joined([step.fixed for step in steps])])
    return rows


def _joined(parts: Sequence[_Fixed]) -> Value:
    first = parts[0]
    if first.axis is None:
        return tensor.constant(fixed_array(first.op.result))
    if arrays := [part.constant for part in parts if part.constant is not None]:
        return tensor.constant(np.concatenate(arrays, first.axis))
    operands = [_joined(alike) for alike in zip(*(part.operands for part in parts), strict=True)]
    size: Dim = dims.total(part.op.result.shape[first.axis] for part in parts)
    changes = (
        {"shape": replaced(first.op["shape"], first.axis, size)} if "shape" in first.op.attributes else {}
    )
    return builder.emit_like(first.op, operands, **changes)

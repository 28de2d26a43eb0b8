"""Which elements of its operands an op needs for one element of its result."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from stepwell.dialects.define import replaced
from stepwell.dialects.kernel import word_and_field
from stepwell.ir import Dim, Op, Region, Shape, Trait, Value, dims
from stepwell.ir.dims.polynomial import Symbol, symbols_of
from stepwell.lowering.tensor import views


def operand_positions(op: Op, position: Shape, over: Callable[[Dim], Dim]) -> list[Shape]:
    """Where each operand is read. `over(size)` gives a new index, for an axis along which all may be read."""
    if op.has(Trait.MOVES):
        return [views.source_position(op, position)]
    match op.name:
        case "tensor.reduce":
            kept = iter(position)
            shape = op.operands[0].shape
            return [
                tuple(over(size) if axis in op["axes"] else next(kept) for axis, size in enumerate(shape))
            ]
        case "tensor.pad":
            return [tuple(index - low for index, low in zip(position, op["low"], strict=True))]
        case "tensor.gather":
            return [indexed_position(op, position, over), *[position] * (len(op.operands) - 1)]
        case "kernel.matmul":
            *outer, step, member = map(over, summed_sizes(op))
            return factor_positions(op, position, outer, step * op["group"] + member)
        case "kernel.unpack":
            word, _ = word_and_field(op, position[op["axis"]])
            return [replaced(position, op["axis"], word)]
        case "kernel.transform":
            shape = op.operands[0].shape
            return [tuple(over(shape[axis]) if axis in op["axes"] else i for axis, i in enumerate(position))]
    return [position if operand.rank else () for operand in op.operands]


def summed_sizes(product: Op) -> Shape:
    """The loops of a product's sum. Its last axis goes in steps, each over the members of a group."""
    *outer, last = product.operands[0].shape[product.result.rank - 1 :]
    return *outer, last // product["group"], product["group"]


def factor_positions(product: Op, position: Shape, outer: Sequence[Dim], term: Dim) -> list[Shape]:
    """Where a product reads its rows, its panels and any scales of theirs, for one term of one sum."""
    *kept, column = position
    shared = [position[axis] for axis in product["batch"]]
    factors = [(*kept, *outer, term), (*shared, *outer, term, column)]
    scales = [(*kept, *outer), (*shared, *outer, column)]
    return [*factors, *scales][: len(product.operands)]


def band_limit(band: Op, position: Shape) -> tuple[Symbol, Dim] | None:
    """The index that runs along a band, and the dim that it need not reach, if that rises steadily."""
    index = dims.as_symbol(position[band["axis"]])
    stop = dims.substitute(band["stop"], dims.bind(dims.indices(len(position)), position))
    slopes = [dims.coefficient(stop, row.dim) for row in symbols_of(stop) if row.limit is not None]
    is_rising = all(isinstance(slope, int) and slope > 0 for slope in slopes)
    return (index, stop) if index is not None and is_rising else None


def indexed_position(op: Op, position: Shape, over: Callable[[Dim], Dim]) -> Shape:
    """Where a gather or a scatter touches its first operand."""
    sizes = op.operands[0].shape
    return tuple(
        over(size) if axis is None else position[axis] for axis, size in zip(op["axes"], sizes, strict=True)
    )


def destination_of(body: Region, source: Value, position: Shape) -> Shape:
    """Where in a group's result an element of `source` ends up. Fusion has made sure of one place."""
    readers = {value: op for op in body.ops for value in op.operands}
    while source is not body.yielded[0]:
        op = readers[source]
        if op.name == "tensor.reshape":
            position = views.reshaped_position(position, source.shape, op.result.shape)
        elif op.name == "tensor.view":
            moved = {new: position[old] for old, new in (views.permutation(op) or {}).items()}
            position = tuple(moved.get(axis, 0) for axis in range(op.result.rank))
        source = op.result
    return position

"""Reductions, by a primitive where the region is one, and otherwise by halving."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from stepwell.dialects import arith, flow, nn, tensor
from stepwell.dialects.tensor_numpy import identity
from stepwell.frontends.stablehlo.node import Node, converts
from stepwell.frontends.stablehlo.ops.elementwise import alike
from stepwell.frontends.stablehlo.ops.regions import combiner_of
from stepwell.frontends.stablehlo.program import Block
from stepwell.ir import Value, dims


def is_neutral(initial: Value, combine: str) -> bool:
    return initial.constant is not None and initial.constant.item() == identity(combine, initial.dtype)


def reduced(
    node: Node, body: Block, values: Sequence[Value], initial: Sequence[Value], axes: Sequence[int]
) -> Sequence[Value]:
    dtypes = [slot.dtype for slot in body.results]
    values, initial = (list(map(arith.cast, group, dtypes)) for group in (alike(values), initial))
    if (combine := combiner_of(body)) is None:
        return by_halving(node.on_elements(body), values, initial, axes)
    result = nn.reduce(values[0], combine=combine, axes=axes)
    return [result if is_neutral(initial[0], combine) else arith.COMBINE[combine](initial[0], result)]


def by_halving(
    combine: Callable[..., Sequence[Value]],
    values: Sequence[Value],
    initial: Sequence[Value],
    axes: Sequence[int],
) -> list[Value]:
    """Combine neighbours until one is left. The order of the elements is kept, with `initial` first."""
    shape = values[0].shape
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    outer, count = [shape[axis] for axis in kept], dims.product(shape[axis] for axis in axes)
    rows = [nn.reshape(tensor.permute(x, [*kept, *sorted(axes)]), shape=[*outer, count]) for x in values]
    pairs = zip(initial, rows, strict=True)
    rows = [nn.concat(tensor.broadcast_to(first, [*outer, 1]), row, axis=-1) for first, row in pairs]

    def halve(*rows: Value) -> list[Value]:
        length = rows[0].shape[-1]
        half, (*around, pair) = dims.ceildiv(length, 2), dims.indices(len(outer) + 1)
        sides = [
            [tensor.view(x, shape=[*outer, half], index=[*around, position]) for x in alike(rows)]
            for position in (2 * pair, dims.minimum(2 * pair + 1, length - 1))
        ]
        has_partner = nn.positions([*outer, half], -1) * 2 + 1 < length
        combined = zip(combine(*sides[0], *sides[1]), sides[0], strict=True)
        goes_on = tensor.from_dims(values=[half], shape=()) > 1
        return [goes_on, *(arith.where(has_partner, both, alone) for both, alone in combined)]

    results = flow.while_(tensor.constant(True), rows, halve)
    return [tensor.view(x, shape=outer, index=[*dims.indices(len(outer)), 0]) for x in results]


@converts("stablehlo.reduce")
def reduce(node: Node) -> Sequence[Value]:
    count = len(node.op.results)
    return reduced(node, node.op.regions[0], node.operands[:count], node.operands[count:], node["dimensions"])

"""What a group reads and what it costs, for one element of what it loops over."""

from __future__ import annotations

import itertools
from collections import defaultdict
from dataclasses import dataclass

from stepwell.ir import Dim, Op, Region, Shape, Trait, Value, dims
from stepwell.ir.dims.polynomial import Symbol, symbols_of
from stepwell.lowering.costs import LOAD_CYCLES, MULTIPLY_ADD_CYCLES, STORE_CYCLES, cycles_of
from stepwell.lowering.kernels.groups import domain_of, product_in
from stepwell.lowering.kernels.positions import band_limit, destination_of, operand_positions


@dataclass(frozen=True, eq=False)
class Footprint:
    shape: Shape
    """What the group loops over."""
    position: Shape
    """An index for each of those axes. Each index knows its limit."""
    destination: Shape
    """Where in the result the element at that position goes."""
    reads: list[tuple[int, Shape]]
    """Each operand, by its number, with a position at which it is read."""
    stops: dict[Symbol, Dim]
    """For the indices that run along a band: where it ends."""
    panel_reads: list[int]
    """Which of those reads make up a product's second operand."""
    is_packed: bool
    """Whether that operand lies in panels, and need not be copied into them."""
    work: dict[frozenset[Symbol], float]
    """The cycles for one vector that are spent at each point of a set of indices."""
    panel_width: int | None
    """If the last axis is the columns of a product: how many are computed at once."""
    row_axes: list[int]
    """The axes that are a product's rows."""
    is_rare: bool
    """Whether the group is skipped for most tiles."""


def footprint_of(body: Region) -> Footprint:
    names = itertools.count()
    arguments = {argument: k for k, argument in enumerate(body.arguments)}
    reads: list[tuple[int, Shape]] = []
    stops: dict[Symbol, Dim] = {}
    panel_reads: list[int] = []
    work: dict[frozenset[Symbol], float] = defaultdict(float)
    visited: set[tuple[Value, Shape]] = set()

    def over(size: Dim) -> Dim:
        return 0 if size == 1 else dims.index(f"r{next(names)}", size)

    def spend(cycles: float, *positions: Shape) -> None:
        indices = symbols_of(*itertools.chain(*positions))
        work[frozenset(index for index in indices if index.kind.is_position)] += cycles

    def visit(value: Value, at: Shape, *, is_streamed: bool = False) -> None:
        """`is_streamed` is for a product's operands, whose loads run beside its arithmetic."""
        if (value, at) in visited:
            return
        visited.add((value, at))
        op = value.op
        if op is None:
            reads.append((arguments[value], at))
            spend(0 if is_streamed else LOAD_CYCLES, at)
            return
        sources = operand_positions(op, position if op is product else at, over)
        if op is product:
            spend(MULTIPLY_ADD_CYCLES / _products_at_once(op), *sources)
        elif op.name == "kernel.transform":
            spend(MULTIPLY_ADD_CYCLES * len(op["axes"]) * len(op["matrices"][0][0]) / 2, at)
        elif op.name == "tensor.reduce":
            spend(MULTIPLY_ADD_CYCLES, *sources)
        elif op.name == "kernel.band" and (limit := band_limit(op, at)):
            stops.update([limit])
        elif op.dialect == "arith":
            spend(cycles_of(op), at)
        for k, (operand, source) in enumerate(zip(op.operands, sources, strict=True)):
            earlier = len(reads)
            visit(operand, source, is_streamed=is_streamed or op is product)
            if op is product and k % 2:  # the second operand, or its scales
                panel_reads.extend(range(earlier, len(reads)))

    product, domain, (root,) = product_in(body), domain_of(body), body.yielded
    position = tuple(map(over, domain.shape))
    destination = destination_of(body, domain, position)
    visit(root, destination)
    spend(STORE_CYCLES, position)
    if root.op is not None and root.op.has(Trait.ASSEMBLES):  # its operands are written in place
        work.clear()
    is_rare = root.op is not None and root.op.name == "kernel.only_where"
    is_packed = product is not None and product["padded"]
    width = product["width"] if product else None
    rows = [axis for axis in range(domain.rank - 1) if axis not in product["batch"]] if product else []
    return Footprint(
        domain.shape,
        position,
        destination,
        reads,
        stops,
        panel_reads,
        is_packed,
        dict(work),
        width,
        rows,
        is_rare,
    )


def _products_at_once(product: Op) -> int:
    """Dot instructions take several narrow integers where others take one float."""
    return 1 if product.operands[0].dtype == product.result.dtype else 2

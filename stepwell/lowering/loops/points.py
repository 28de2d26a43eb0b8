"""A point gives each loop variable a dim. A vector is a point at which a dim holds a `lane` symbol."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from stepwell.ir import Dim, Expr, dims
from stepwell.ir.dims.polynomial import Symbol
from stepwell.lowering.kernels.formula import Axis

Point = Mapping[Symbol, Dim]


def lane(width: int) -> Dim:
    return dims.index("lane", width) if width > 1 else 0


def at(point: Point, axis: Axis, position: Dim) -> Point:
    """The point moved to a position on one more axis."""
    return {**point, **dims.bind([axis.variable, *axis.absorbed], [position, *[0] * len(axis.absorbed)])}


def at_all(point: Point, axes: Sequence[Axis], positions: Sequence[Dim]) -> Point:
    for axis, position in zip(axes, positions, strict=True):
        point = at(point, axis, position)
    return point


def lane_in(*positions: Dim) -> tuple[Symbol | None, int]:
    """The lane symbol that these mention, if any, and the width of their vector."""
    for position in positions:
        for symbol in position.symbols if isinstance(position, Expr) else ():
            if symbol.name == "lane" and isinstance(symbol.limit, int):
                return symbol, symbol.limit
    return None, 1

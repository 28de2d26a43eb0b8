"""A point gives each of a stage's positions a dim. A vector is a point at which a dim holds a `dims.lane`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from stepwell.dialects.tile import Axis
from stepwell.ir import Dim, dims
from stepwell.ir.dims.polynomial import Kind, Symbol, symbols_of

Point = Mapping[Symbol, Dim]


def at(point: Point, axis: Axis, position: Dim) -> Point:
    """The point moved to a position on one more axis."""
    return {**point, **dims.bind([axis.variable], [position])}


def at_all(point: Point, axes: Sequence[Axis], positions: Sequence[Dim]) -> Point:
    return {**point, **dims.bind([axis.variable for axis in axes], positions)}


def lane_in(*positions: Dim) -> tuple[Symbol | None, int]:
    """The lane that these mention, if any, and the width of their vector."""
    for symbol in symbols_of(*positions):
        if symbol.kind is Kind.LANE:
            assert isinstance(symbol.limit, int)
            return symbol, symbol.limit
    return None, 1

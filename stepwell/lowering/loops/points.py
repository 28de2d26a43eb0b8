"""A point gives each of a stage's positions a dim. A vector is a point at which a dim holds a `dims.lane`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from stepwell.dialects.tile import Axis
from stepwell.ir import Dim, dims
from stepwell.ir.dims.polynomial import Call, Kind, Symbol, symbols_of, terms_of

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


def runs_straight(address: Dim, lane: Symbol) -> dims.Truth:
    """Whether a vector's lanes have neighbouring addresses, where those are straight only piece by piece."""
    assert isinstance(lane.limit, int)
    last_lane = lane.limit - 1

    def ends(dim: Dim) -> tuple[Dim, Dim]:
        return dims.substitute(dim, {lane: 0}), dims.substitute(dim, {lane: last_lane})

    def is_one_piece(dim: Dim) -> dims.Truth:
        truths = []
        for term in terms_of(dim):
            moving = [atom for atom in term if lane in atom.symbols]
            if moving and len(term) > 1:
                return False
            truths += [stays_on_one_piece(atom) for atom in moving if isinstance(atom, Call)]
        return dims.all_of(*truths)

    def stays_on_one_piece(call: Call) -> dims.Truth:
        if len(call.arguments) != 2:
            return False
        a, b = call.arguments
        if call.function == "mod" and lane not in symbols_of(b):
            is_unbroken = dims.equal(*ends(dims.floordiv(a, b)))
        elif call.function in ("min", "max"):
            first, last = ends(a - b)
            is_unbroken = dims.any_of(dims.minimum(first, last) >= 0, dims.maximum(first, last) <= 0)
        else:
            return False
        return dims.all_of(is_one_piece(a), is_one_piece(b), is_unbroken)

    first, last = ends(address)
    return dims.all_of(is_one_piece(address), dims.equal(last - first, last_lane))

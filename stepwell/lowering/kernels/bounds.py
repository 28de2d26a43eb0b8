"""Which box of each stage of a chain one tile of its last stage needs.

The positions at which a stage reads its operands come from its views. Where such a position moves in step
with one axis of the tile, so does the operand's box. Along any other axis, the box is the whole operand.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from stepwell.ir import Dim, Op, Shape, Value, dims
from stepwell.ir.dims.polynomial import Atom, Call, Symbol, from_terms, terms_of
from stepwell.lowering.kernels.footprints import Footprint


class Reach(NamedTuple):
    """For a tile from `start` to `stop` on `axis`: the positions from `start * scale + low` on, short of
    `stop * scale + low + halo`. They may lie outside the tensor, and are then not computed.

    Windows of 3 with a stride of 2, padded by 1, have `scale=2, low=-1, halo=1`.
    """

    axis: int
    scale: Fraction = Fraction(1)
    low: Dim = 0
    halo: int = 0
    is_prefix: bool = False
    """Whether it also holds all the positions before those."""

    def joined(self, other: Reach | None) -> Reach | None:
        """The least reach that holds both."""
        if other is None or (self.axis, self.scale, self.is_prefix) != (
            other.axis,
            other.scale,
            other.is_prefix,
        ):
            return None
        gap = other.low - self.low
        if not isinstance(gap, int):
            return None
        first, last = min(gap, 0), max(self.halo, gap + other.halo)
        return Reach(self.axis, self.scale, self.low + first, last - first, self.is_prefix)


Box = tuple[Reach | None, ...]
"""None stands for a whole axis."""


class StageBounds(NamedTuple):
    domain: Box
    """The part of its loops that a stage runs."""
    result: Box
    """The part of its result that this writes."""
    reads: list[tuple[Value, Box]]


class Bounds:
    """Stages are added from the last to the first, each after all those that read it."""

    def __init__(self, tiled: Sequence[bool]) -> None:
        """`tiled` says which axes of the last stage's loops are cut into tiles."""
        self.tiled = tiled
        self.units = [1] * len(tiled)
        """A tile's size on each axis must be a multiple of this."""
        self.stages: dict[Op, StageBounds] = {}
        self._needed: dict[Value, Box] = {}

    def add(self, group: Op, footprint: Footprint, *, interior: Footprint | None = None) -> StageBounds:
        """A pad's `interior` is the stage that writes it in place, and so must fill the same box."""
        if self.stages:
            result = _computable(self._needed[group.result], footprint)
            if interior is not None:
                result = tuple(None if reach and reach.is_prefix else reach for reach in result)
                ((_, inside),) = footprint.reads
                filled = _computable(_box_of(inside, _reaches(footprint, result)), interior)
                result = tuple(reach if kept else None for reach, kept in zip(result, filled, strict=True))
            moved = dict(zip(footprint.destination, result, strict=True))
            domain = tuple(moved.get(index) for index in footprint.position)
        else:
            domain = tuple(Reach(axis) if is_tiled else None for axis, is_tiled in enumerate(self.tiled))
            result = ()
        self._align(domain, footprint)
        reaches = _reaches(footprint, domain)
        reads = [(group.operands[k], _box_of(position, reaches)) for k, position in footprint.reads]
        for value, box in reads:
            self._need(value, box)
        self.stages[group] = StageBounds(domain, result, reads)
        return self.stages[group]

    def _need(self, value: Value, box: Box) -> None:
        pairs = zip(box, self._needed.get(value, box), strict=True)
        self._needed[value] = tuple(reach and reach.joined(other) for reach, other in pairs)

    def _align(self, domain: Box, footprint: Footprint) -> None:
        """Each box must start at a whole position, and a product's at a whole panel."""
        for axis, reach in enumerate(domain):
            if reach is not None:
                is_columns = (
                    footprint.panel_width is not None and axis == len(domain) - 1 and not reach.is_prefix
                )
                step = reach.scale / (footprint.panel_width or 1) if is_columns else reach.scale
                self.units[reach.axis] = math.lcm(self.units[reach.axis], step.denominator)


def _reaches(footprint: Footprint, domain: Box) -> dict[Atom, Reach]:
    pairs = zip(map(dims.as_symbol, footprint.position), domain, strict=True)
    reaches: dict[Atom, Reach] = {index: reach for index, reach in pairs if index and reach}
    for index, stop in footprint.stops.items():
        # A row needs the positions short of its stop, and at least the first.
        if (last := _reach_of(stop - 1, reaches)) is not None:
            reaches[index] = last._replace(is_prefix=True)
    return reaches


def _computable(needed: Box, footprint: Footprint) -> Box:
    """The least box of a result that is also a box of the loops that compute it."""

    def along(index: Dim, reach: Reach | None) -> Reach | None:
        if reach is None or index == 0 or index not in footprint.position:
            return None
        is_columns = footprint.panel_width is not None and index == footprint.position[-1]
        starts_at_a_panel = reach.is_prefix or (reach.low, reach.halo) == (0, 0)
        return None if is_columns and not starts_at_a_panel else reach

    return tuple(map(along, footprint.destination, needed))


def _box_of(position: Shape, reaches: Mapping[Atom, Reach]) -> Box:
    return tuple(_reach_of(index, reaches) for index in position)


def _reach_of(index: Dim, reaches: Mapping[Atom, Reach]) -> Reach | None:
    """How an index moves with the tile, if its largest term does so, steadily, and the others stay near."""
    moving = {term: factor for term, factor in terms_of(index).items() if _moves(term, reaches)}
    if not moving:
        return None
    term, factor = max(moving.items(), key=lambda item: item[1])
    inner = _reach_of_atom(term[0], reaches) if len(term) == 1 and factor > 0 else None
    rest = _range_of(index - from_terms({term: factor}))
    if inner is None or rest is None:
        return None
    if inner.is_prefix:
        return inner if index == term[0].dim else None
    # Tiles are aligned by the scale's denominator, so a factor must not cancel that of a division.
    if isinstance(term[0], Call) and math.gcd(factor, inner.scale.denominator) > 1:
        return None
    low, span = rest
    # The last position lies `halo - 1` past the tile's end, and it is positions that the factor multiplies.
    halo = (inner.halo - 1) * factor + span + 1
    return Reach(inner.axis, inner.scale * factor, inner.low * factor + low, halo)


def _moves(term: Sequence[Atom], reaches: Mapping[Atom, Reach]) -> bool:
    return any(symbol in reaches for atom in term for symbol in atom.symbols)


def _reach_of_atom(atom: Atom, reaches: Mapping[Atom, Reach]) -> Reach | None:
    match atom:
        case Call(function="floordiv", arguments=(numerator, int(divisor))):
            inner = _reach_of(numerator, reaches)
            if inner is None or inner.is_prefix or not isinstance(inner.low, int):
                return None
            low, high = inner.low // divisor, dims.ceildiv(inner.low + inner.halo, divisor)
            return Reach(inner.axis, inner.scale / divisor, low, high - low)
    return reaches.get(atom)


def _range_of(dim: Dim) -> tuple[Dim, int] | None:
    """The least value of a dim over all its indices, and by how much it can be more, if that is fixed."""
    low: Dim = 0
    span = 0
    for term, factor in terms_of(dim).items():
        if not any(symbol.kind.is_position for atom in term for symbol in atom.symbols):
            low += from_terms({term: factor})
        elif len(term) == 1 and isinstance(term[0], Symbol) and isinstance(term[0].limit, int):
            reach = factor * max(term[0].limit - 1, 0)
            low += min(reach, 0)
            span += abs(reach)
        else:
            return None
    return low, span

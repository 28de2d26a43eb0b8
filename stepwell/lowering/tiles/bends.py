"""Cuts a map where its addresses bend, as they do at a reflected, wrapped or clamped border.

Between the bends, each `min`, `max` and `mod` stays on one side, and the address is a plain stride. A stage
of its own for that part then reads whole vectors, with no test for each.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from stepwell.dialects import tile
from stepwell.dialects.tile import Axis
from stepwell.ir import Dim, Region, attributes, dims
from stepwell.ir.core import clone_region
from stepwell.ir.dims.polynomial import Atom, Call, symbols_of, terms_of

# A shorter run has too few vectors to pay for the stages at its ends.
_LEAST_RUN = 32
# An open size is taken to be far longer than its borders.
_TYPICAL_SIZE = 4096


class Map(NamedTuple):
    formula: Region
    axes: list[Axis]
    address: Dim


def cut_at_bends(whole: Map) -> list[Map]:
    """Up to three maps that do the work of this one."""
    ops = list(whole.formula.walk())
    # Each part would repeat a reduction that a whole row shares.
    if not whole.axes or any(op.name == "tile.reduce" for op in ops):
        return [whole]
    axis = whole.axes[-1]
    run = _Run(axis)
    addresses = {address: run.straighten(address) for op in ops for address in tile.dims_in(op)}
    first = dims.minimum(dims.maximum(*run.starts), axis.size)
    end = dims.maximum(dims.minimum(*run.ends), first)
    is_long = _typical(end - first) >= max(_LEAST_RUN, _typical(axis.size) // 2)
    if not is_long or all(bent == straight for bent, straight in addresses.items()):
        return [whole]
    parts = [
        _part(whole, 0, first, {}),
        _part(whole, first, end, addresses),
        _part(whole, end, axis.size, {}),
    ]
    return [part for part in parts if part.axes[-1].size != 0]


def _typical(dim: Dim) -> int:
    return dims.evaluate(dim, lambda symbol: 0 if symbol.kind.is_position else _TYPICAL_SIZE)


def _part(whole: Map, first: Dim, end: Dim, straight: Mapping[Dim, Dim]) -> Map:
    *outer, (variable, _) = whole.axes
    moved = dims.bind([variable], [variable + first])
    formula = clone_region(whole.formula, {})
    for op in formula.walk():
        if tile.dims_in(op):
            op.attributes = {key: straight.get(given, given) for key, given in op.attributes.items()}
        op.attributes = attributes.substitute(op.attributes, moved)
    return Map(formula, [*outer, Axis(variable, end - first)], dims.substitute(whole.address, moved))


class _Run:
    """The positions around the middle of an axis at which none of the addresses so far bends."""

    def __init__(self, axis: Axis) -> None:
        self.variable = axis.variable
        self.middle = dims.bind([axis.variable], [axis.size // 2])
        self.starts: list[Dim] = [0]
        self.ends = [axis.size]

    def at_middle(self, dim: Dim) -> int:
        return _typical(dims.substitute(dim, self.middle))

    def straighten(self, dim: Dim) -> Dim:
        """Narrow the run to where a dim is straight, and give what the dim equals there."""
        if dims.coefficient(dim, self.variable) is not None:
            return dim
        terms = terms_of(dim).items()
        return dims.total(dims.product(map(self.straighten_atom, term)) * factor for term, factor in terms)

    def straighten_atom(self, atom: Atom) -> Dim:
        if not isinstance(atom, Call) or self.variable.atom not in atom.symbols:
            return atom.dim
        arguments = list(map(self.straighten, atom.arguments))
        match atom.function, arguments:
            case "min", _:
                side = min(arguments, key=self.at_middle)
                margins = [other - side for other in arguments if other is not side]
            case "max", _:
                side = max(arguments, key=self.at_middle)
                margins = [side - other for other in arguments if other is not side]
            case "mod", [position, period]:
                side = position - self.at_middle(position // period) * period
                margins = [side, period - 1 - side]
            case _:
                return atom.dim
        return side if self.narrow_to(margins) else atom.dim

    def narrow_to(self, margins: list[Dim]) -> bool:
        """Keep the positions at which none of these is negative. Says whether they are a run."""
        lines = []
        for margin in margins:
            slope = dims.coefficient(margin, self.variable)
            if not isinstance(slope, int) or slope == 0:
                return False
            lines.append((slope, margin - slope * self.variable))
        # The stage's other positions know their limits, and cannot be part of an axis's size.
        if any(symbol.limit is not None for _, rest in lines for symbol in symbols_of(rest)):
            return False
        self.starts += [dims.ceildiv(-rest, slope) for slope, rest in lines if slope > 0]
        self.ends += [rest // -slope + 1 for slope, rest in lines if slope < 0]
        return True

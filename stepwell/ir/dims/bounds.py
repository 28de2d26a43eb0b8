"""Sound lower and upper bounds of dims."""

from __future__ import annotations

import functools
import math

from stepwell.ir.dims.polynomial import Atom, Call, Dim, Expr, Monomial, Symbol, from_terms

# Each step of `_lower` may branch in two, so this caps the work on one dim.
_ELIMINATIONS = 4


def lower_bound(dim: Dim) -> float:
    """An integer that the dim is never below, or minus infinity."""
    return _lower(dim, _ELIMINATIONS) if isinstance(dim, Expr) else dim


def upper_bound(dim: Dim) -> float:
    """An integer that the dim is never above, or infinity."""
    return -lower_bound(-dim)


@functools.lru_cache(maxsize=1 << 14)
def _lower(dim: Dim, steps: int) -> float:
    """Interval arithmetic, sharpened by replacing one atom with what bounds it so that terms cancel."""
    if not isinstance(dim, Expr):
        return dim
    best = sum(_lower_of_term(term, factor) for term, factor in dim.terms.items())
    if steps == 0 or len(dim.terms) - (() in dim.terms) < 2:
        return best
    for term, factor in sorted(dim.ordered_terms(), key=_most_derived_first):
        for position, atom in enumerate(term):
            others = term[:position] + term[position + 1 :]
            if _is_replaceable(atom, factor) and all(other.low >= 0 for other in others):
                scale = from_terms({others: factor})
                return max(best, _eliminate(dim - scale * atom.dim, scale, factor > 0, atom, steps - 1))
    return best


def _most_derived_first(item: tuple[Monomial, int]) -> tuple[int, int]:
    """Positions go first, since their limits are sizes that the other terms may cancel."""
    term, _ = item
    positions = sum(atom.depth for atom in term if isinstance(atom, Symbol))
    return -positions, -sum(1 + atom.depth for atom in term)


def _is_replaceable(atom: Atom, factor: int) -> bool:
    if isinstance(atom, Symbol):
        return factor < 0 and atom.limit is not None
    assert isinstance(atom, Call)
    if atom.function == "floordiv":
        return isinstance(atom.arguments[1], int)
    return atom.function in ("min", "max")


def _eliminate(rest: Dim, scale: Dim, is_rising: bool, atom: Atom, steps: int) -> float:
    """A lower bound of `rest + scale * atom`."""
    if isinstance(atom, Symbol):
        assert atom.limit is not None
        return _lower(rest + scale * (atom.limit - 1), steps)
    assert isinstance(atom, Call)
    if atom.function == "floordiv":
        numerator, divisor = atom.arguments
        assert isinstance(divisor, int)
        scaled = _lower(rest * divisor + scale * (numerator - (divisor - 1) * is_rising), steps)
        return scaled if scaled == -math.inf else -(-scaled // divisor)
    cases = [_lower(rest + scale * argument, steps) for argument in atom.arguments]
    return min(cases) if (atom.function == "min") == is_rising else max(cases)


def _lower_of_term(term: Monomial, factor: int) -> float:
    low: float = factor
    high: float = factor
    for atom in term:
        corners = [a * b if a and b else 0 for a in (low, high) for b in (atom.low, atom.high)]
        low, high = min(corners), max(corners)
    return low

"""Symbolic sizes and indices.

A dim is an `int` or an `Expr`. Both support `+ - * // %` and the ordering operators; this module has
the rest. Division by zero gives 0 and leaves the numerator as the remainder, so that sizes may be 0.
The exception is a division that cancels: `n*m // n` is `m` whatever `n` is, as a reshape to [n, -1] needs.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias, overload

from stepwell.errors import UnsupportedError
from stepwell.ir.dims.bounds import lower_bound, upper_bound
from stepwell.ir.dims.polynomial import (
    Atom,
    Call,
    Dim,
    Expr,
    Kind,
    Monomial,
    Symbol,
    add_terms,
    atoms_in,
    content,
    depth_of,
    divide_terms,
    from_terms,
    intern_call,
    intern_symbol,
    symbols_of,
    terms_of,
)

MAX_SIZE = 2**31 - 1
"""The longest axis. Frameworks write this, or more, for the open end of a slice."""

MAX_SIGNED = 2**40
"""Integers read from data saturate here, which leaves room for arithmetic on them."""

Shape: TypeAlias = "tuple[Dim, ...]"


def symbol(name: str, kind: Kind = Kind.NAMED) -> Expr:
    low, high = (-MAX_SIGNED, MAX_SIGNED) if kind is Kind.SIGNED else (0, MAX_SIZE)
    return index(name) if kind is Kind.INDEX else intern_symbol(kind, name, None, low, high).dim


@functools.lru_cache(maxsize=1 << 12, typed=True)
def index(name: int | str, limit: Dim | None = None) -> Expr:
    """A position that counts from 0 and stays below `limit`. Views call their result's axes #0, #1..."""
    high = math.inf if limit is None else max(upper_bound(limit) - 1, 0)
    return intern_symbol(Kind.INDEX, str(name), limit, 0, high).dim


@functools.cache
def lane(width: int) -> Dim:
    """The position within a vector of this many lanes."""
    return intern_symbol(Kind.LANE, "lane", width, 0, width - 1).dim if width > 1 else 0


@functools.cache
def indices(rank: int) -> tuple[Expr, ...]:
    return tuple(index(axis) for axis in range(rank))


def as_symbol(dim: Dim) -> Symbol | None:
    """The symbol that the dim consists of, if it is nothing more."""
    return dim.atom if type(dim) is Expr and type(dim.atom) is Symbol else None


@dataclass(frozen=True)
class Condition:
    """A comparison that only run time can decide. It holds when `margin >= 0`."""

    margin: Expr

    def __bool__(self) -> bool:
        raise UnsupportedError(f"whether {self.margin} >= 0 must be known when compiling; fix the shapes")


Truth: TypeAlias = bool | Condition


def not_negative(dim: Dim) -> Truth:
    if not isinstance(dim, Expr):
        return bool(dim >= 0)
    return True if lower_bound(dim) >= 0 else False if upper_bound(dim) < 0 else Condition(dim)


def margin(truth: Truth) -> Dim:
    """A dim that is negative exactly when the comparison fails."""
    return truth.margin if isinstance(truth, Condition) else int(truth) - 1


def proven(truth: Truth) -> bool:
    return not isinstance(truth, Condition) and bool(truth)


def refuted(truth: Truth) -> bool:
    return not isinstance(truth, Condition) and not truth


def equal(a: Dim, b: Dim) -> Truth:
    if a == b:
        return True
    gap = a - b
    if not isinstance(gap, Expr) or gap.terms.get((), 0) % content(gap - gap.terms.get((), 0)):
        return False
    return all_of(not_negative(gap), not_negative(-gap))


def all_of(*truths: Truth) -> Truth:
    open_ones = [margin(truth) for truth in truths if not proven(truth)]
    return not any(map(refuted, truths)) and (not open_ones or not_negative(minimum(*open_ones)))


def any_of(*truths: Truth) -> Truth:
    open_ones = [margin(truth) for truth in truths if not refuted(truth)]
    return any(map(proven, truths)) or (bool(open_ones) and not_negative(maximum(*open_ones)))


def select(truth: Truth, if_true: Dim, if_false: Dim) -> Dim:
    return if_false + (if_true - if_false) * clamp(margin(truth) + 1, 0, 1)


def product(dims: Iterable[Dim]) -> Dim:
    number = 1
    rest: Dim = 1
    for dim in dims:
        if type(dim) is int:
            number *= dim
        else:
            rest = rest * dim
    return rest * number


def total(dims: Iterable[Dim]) -> Dim:
    terms: dict[Monomial, int] = {}
    for dim in dims:
        add_terms(terms, dim, 1)
    return from_terms(terms)


def _arguments_of(function: str, dims: Iterable[Dim]) -> list[Dim]:
    """The arguments of an associative call, with nested calls opened and repeats dropped."""
    found: dict[Dim, None] = {}
    for dim in dims:
        atom = dim.atom if isinstance(dim, Expr) else None
        arguments = atom.arguments if isinstance(atom, Call) and atom.function == function else [dim]
        found.update(dict.fromkeys(arguments))
    return sorted(found, key=str)


@functools.lru_cache(maxsize=1 << 12)
def _extremum(function: str, dims: tuple[Dim, ...]) -> Dim:
    pick, sign = (min, 1) if function == "min" else (max, -1)
    for candidate in dims:
        if all(lower_bound((other - candidate) * sign) >= 0 for other in dims):
            return candidate
    kept = _arguments_of(function, dims)
    for dim in list(kept):
        if any(other is not dim and lower_bound((dim - other) * sign) >= 0 for other in kept):
            kept.remove(dim)
    if len(kept) == 1:
        return kept[0]
    return intern_call(function, tuple(kept), pick(map(lower_bound, kept)), pick(map(upper_bound, kept))).dim


def minimum(*dims: Dim) -> Dim:
    return _extremum("min", dims)


def maximum(*dims: Dim) -> Dim:
    return _extremum("max", dims)


def clamp(dim: Dim, low: Dim, high: Dim) -> Dim:
    return minimum(maximum(dim, low), high)


def absolute(dim: Dim) -> Dim:
    return maximum(dim, -dim)


@overload
def ceildiv(a: int, b: int) -> int: ...
@overload
def ceildiv(a: Dim, b: Dim) -> Dim: ...
def ceildiv(a: Dim, b: Dim) -> Dim:
    """`a / b` rounded up, for a positive `b`."""
    return floordiv(a + b - 1, b)


@overload
def round_up(a: int, multiple: int) -> int: ...
@overload
def round_up(a: Dim, multiple: Dim) -> Dim: ...
def round_up(a: Dim, multiple: Dim) -> Dim:
    return ceildiv(a, multiple) * multiple


def floordiv(a: Dim, b: Dim) -> Dim:
    if b == 0 or b == 1:
        return a * b
    if isinstance(a, Expr) or isinstance(b, Expr):
        return _floordiv(a, b)
    return a // b


@functools.lru_cache(maxsize=1 << 14)
def _floordiv(a: Dim, b: Dim) -> Dim:
    if isinstance(b, int) and b < 0:
        return floordiv(-a, -b)
    quotient, rest = _split_multiples(a, b)
    if rest == 0 or (lower_bound(rest) >= 0 and lower_bound(b - rest) >= 1):
        return quotient
    if isinstance(b, Expr):
        if not _is_index_by_size(a, b):
            quotient, rest = 0, a
        shared = math.gcd(content(rest), content(b))
        rest, b = floordiv(rest, shared), floordiv(b, shared)
        reach = max(abs(lower_bound(rest)), abs(upper_bound(rest)))
        low = 0 if min(lower_bound(rest), lower_bound(b)) >= 0 else -reach
        return quotient + intern_call("floordiv", (rest, b), low, reach).dim
    assert isinstance(rest, Expr)
    return quotient + _floordiv_by_constant(rest, b)


def _is_index_by_size(a: Dim, b: Dim) -> bool:
    """Such a quotient may be taken apart: where an index exists, no axis is empty, so `b` is not 0."""
    has_index = [any(symbol.kind.is_position for symbol in symbols_of(dim)) for dim in (a, b)]
    return has_index == [True, False]


def _floordiv_by_constant(a: Expr, b: int) -> Dim:
    low, high = (bound if math.isinf(bound) else bound // b for bound in (lower_bound(a), upper_bound(a)))
    if low == high:
        return int(low)
    # (g*x + r) // (g*y) is x // y when 0 <= r < g.
    if split := _shared_factor(a, b):
        shared, multiples, _ = split
        return floordiv(multiples, b // shared)
    # (x // c + r) // b is (x + r*c) // (b*c).
    for term, factor in a.ordered_terms():
        match term:
            case (Call(function="floordiv", arguments=(inner, int(c))) as atom,) if factor == 1:
                return floordiv(inner + (a - atom.dim) * c, b * c)
    return intern_call("floordiv", (a, b), low, high).dim


def _shared_factor(a: Expr, b: int) -> tuple[int, Dim, Dim] | None:
    """The largest factor g of b for which a is g*x + r with 0 <= r < g, and then x and r."""
    candidates = {math.gcd(factor, b) for term, factor in a.terms.items() if term} - {1}
    for shared in sorted(candidates, reverse=True):
        multiples, rest = _split_multiples(a, shared)
        if lower_bound(rest) >= 0 and upper_bound(rest) < shared:
            return shared, multiples, rest
    return None


def _split_multiples(a: Dim, b: Dim) -> tuple[Dim, Dim]:
    if isinstance(b, Expr):
        return divide_terms(a, b)
    terms = terms_of(a).items()
    quotient = from_terms({term: n // b for term, n in terms if (n % b == 0 or not term) and n // b})
    return quotient, a - quotient * b


def mod(a: Dim, b: Dim) -> Dim:
    if b == 0:
        return a
    if not isinstance(a, Expr) and not isinstance(b, Expr):
        return a % b
    if lower_bound(b) >= 1 or _is_index_by_size(a, b):
        _, a = _split_multiples(a, b)
    quotient = floordiv(a, b)
    if not isinstance(quotient, Expr) or a == quotient * b or upper_bound(b) < 0:
        return a - quotient * b
    # (g*x + r) % (g*y) is g * (x % y) + r when 0 <= r < g, which keeps r linear.
    if isinstance(a, Expr) and isinstance(b, int) and (split := _shared_factor(a, b)):
        shared, multiples, rest = split
        return mod(multiples, b // shared) * shared + rest
    if lower_bound(b) >= 1:
        return intern_call("mod", (a, b), 0, upper_bound(b) - 1).dim
    low, high = min(lower_bound(a), lower_bound(b), 0), max(upper_bound(a), upper_bound(b), 0)
    return intern_call("mod", (a, b), low, high).dim


def broadcast(*dims: Dim) -> Dim:
    """The size that axes of these sizes broadcast to, given that they can."""
    sizes = [dim for dim in _arguments_of("broadcast", dims) if dim != 1]
    if never_one := [dim for dim in sizes if refuted(equal(dim, 1))]:
        return min(never_one, key=lambda dim: (depth_of(dim), len(atoms_in(dim))))
    sizes = [dim for dim in sizes if not any(is_one_only_with(dim, other) for other in sizes)]
    if len(sizes) <= 1:
        return sizes[0] if sizes else 1
    low, high = min(map(lower_bound, sizes)), max(map(upper_bound, sizes))
    return intern_call("broadcast", tuple(sizes), low, high).dim


def is_one_only_with(dim: Dim, other: Dim) -> bool:
    """Whether `dim` is `other` capped above 1 or kept from going below 0, as the sizes of slices are."""
    match dim.atom if isinstance(dim, Expr) else None:
        case Call(function="min", arguments=arguments):
            return other in arguments and all(a == other or lower_bound(a) > 1 for a in arguments)
        case Call(function="max", arguments=arguments):
            return set(arguments) == {0, other}
    return False


FUNCTIONS: dict[str, Callable[..., Dim]] = {
    "floordiv": floordiv,
    "mod": mod,
    "min": minimum,
    "max": maximum,
    "broadcast": broadcast,
}


def substitute(dim: Dim, values: Mapping[Symbol, Dim]) -> Dim:
    """Replace symbols, all at once, and simplify."""
    if type(dim) is not Expr:
        return dim
    if dim.atom is not None:
        return _substitute_atom(dim.atom, values)
    if values.keys().isdisjoint(dim.symbols):
        return dim
    terms: dict[Monomial, int] = {}
    for term, factor in dim.terms.items():
        value = _substitute_atom(term[0], values) if term else 1
        for atom in term[1:]:
            value = value * _substitute_atom(atom, values)
        add_terms(terms, value, factor)
    return from_terms(terms)


def _substitute_atom(atom: Atom, values: Mapping[Symbol, Dim]) -> Dim:
    if type(atom) is Symbol:
        return values.get(atom, atom.dim)
    assert isinstance(atom, Call)
    if atom.symbols.isdisjoint(values):
        return atom.dim
    return FUNCTIONS[atom.function](*[substitute(argument, values) for argument in atom.arguments])


def bound_symbols(shape: Sequence[Dim]) -> dict[Symbol, int]:
    """The symbols that a value of this shape gives a value to, each with the first axis that has it.

    This is the one rule of binding: a size that is a bare symbol binds it, unless something earlier has.
    """
    found: dict[Symbol, int] = {}
    for axis, size in enumerate(shape):
        if type(size) is Expr and type(size.atom) is Symbol:
            found.setdefault(size.atom, axis)
    return found


def bind(symbols: Iterable[Dim], values: Iterable[Dim]) -> dict[Symbol, Dim]:
    """Pair bare symbols with values, for `substitute`."""
    return {s: value for dim, value in zip(symbols, values, strict=True) if (s := as_symbol(dim))}


def coefficient(dim: Dim, variable: Dim) -> Dim | None:
    """How much the dim grows when the symbol grows by one, or None if that is not always the same."""
    atom = as_symbol(variable)
    if type(dim) is not Expr or atom not in dim.symbols:
        return 0
    slope = {}
    for term, factor in dim.terms.items():
        for k, other in enumerate(term):
            if atom in other.symbols:
                if other is not atom or atom in term[:k]:
                    return None
                slope[term[:k] + term[k + 1 :]] = factor
    return from_terms(slope)


def evaluate(dim: Dim, value_of: Callable[[Symbol], int]) -> int:
    """The dim's value, given that of each symbol. It is far quicker than `substitute`."""
    if not isinstance(dim, Expr):
        return dim
    total = 0
    for term, part in dim.terms.items():
        for atom in term:
            part *= value_of(atom) if isinstance(atom, Symbol) else _evaluate_call(atom, value_of)
        total += part
    return total


def _evaluate_call(call: Atom, value_of: Callable[[Symbol], int]) -> int:
    assert isinstance(call, Call)
    arguments = [evaluate(argument, value_of) for argument in call.arguments]
    if call.function in ("min", "max"):
        return min(arguments) if call.function == "min" else max(arguments)
    value = FUNCTIONS[call.function](*arguments)
    assert isinstance(value, int)
    return value


def estimate(dim: Dim, typical: int = 64) -> int:
    """The dim's value if every symbol were `typical`. Only for cost models."""
    return evaluate(dim, lambda symbol: typical)


def row_major_strides(shape: Sequence[Dim]) -> Shape:
    strides: list[Dim] = [1] * len(shape)
    for axis in reversed(range(len(shape) - 1)):
        strides[axis] = strides[axis + 1] * shape[axis + 1]
    return tuple(strides)


def linearize(position: Sequence[Dim], strides: Sequence[Dim], *, is_final: bool = True) -> Dim:
    """The offset of a position. Quotients and remainders that `delinearize` made are put back together.

    A final offset also trades a remainder for a second use of its quotient. That makes its terms larger than
    their sum, which would overflow if the offset were divided and scaled again and again.
    """
    offset = total([i * stride for i, stride in zip(position, strides, strict=True)])
    while isinstance(offset, Expr) and (joined := _join_remainder(offset, is_final)) is not None:
        offset = joined
    return offset


def _join_remainder(dim: Expr, may_keep_quotient: bool) -> Dim | None:
    def calls(dim: Dim) -> set[Call]:
        return {atom for atom in atoms_in(dim) if isinstance(atom, Call)}

    for atom in sorted(calls(dim), key=lambda atom: atom.text):
        if atom.function == "mod":
            a, b = atom.arguments
            scale, rest = divide_terms(dim, atom.dim)
            joined = rest + scale * (a - floordiv(a, b) * b)
            quotients = calls(floordiv(a, b)) - calls(a) - calls(b)
            keeps_quotient = not quotients.isdisjoint(calls(joined))
            # Only the numerator's own calls are left then, which may be more but are less deep.
            if quotients and not keeps_quotient:
                return joined
            if len(calls(joined)) < len(calls(dim)) and (may_keep_quotient or not keeps_quotient):
                return joined
    return None


def delinearize(offset: Dim, shape: Sequence[Dim]) -> Shape:
    """The position that has this row-major offset."""
    position: list[Dim] = [0] * len(shape)
    moving = [axis for axis, size in enumerate(shape) if size != 1]
    for axis in reversed(moving[1:]):
        offset, position[axis] = floordiv(offset, shape[axis]), mod(offset, shape[axis])
    if moving:
        position[moving[0]] = offset
    return tuple(position)

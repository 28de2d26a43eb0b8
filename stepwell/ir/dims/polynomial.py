"""Integer polynomials over symbols and opaque calls: the representation behind `dims`."""

from __future__ import annotations

import enum
import math
import operator
import sys
from collections.abc import Iterable
from typing import Any, TypeAlias, TypeGuard
from weakref import WeakValueDictionary

from stepwell.errors import quoted

Dim: TypeAlias = "int | Expr"
Monomial: TypeAlias = "tuple[Atom, ...]"


class Kind(enum.Enum):
    """What a symbol stands for. The value is the mark that it prints with."""

    NAMED = ""  # a size of an input, by the model's name for it
    SIZE = "?"  # a size found at run time
    SIGNED = "$"  # any integer found at run time
    INDEX = "#"  # a position along an axis
    LANE = "~"  # a position within a vector, while loops are being written

    @property
    def is_position(self) -> bool:
        return self in (Kind.INDEX, Kind.LANE)


class Atom:
    """A factor that is not itself a polynomial. Atoms are interned, so `is` compares them."""

    __slots__ = ("__weakref__", "depth", "dim", "extent", "high", "low", "mentions", "symbols", "text")
    low: float
    high: float
    depth: int
    """How many other atoms it is derived from in turn, through arguments and limits."""
    mentions: int
    """How many times its spelling names a position."""
    extent: int
    """How many symbols, calls and numbers its spelling has."""
    symbols: frozenset[Symbol]
    text: str

    def __init__(self) -> None:
        self.dim = Expr({(self,): 1})

    def __repr__(self) -> str:
        return self.text


class Symbol(Atom):
    """An unknown integer. An index may know the `limit` that it stays below."""

    __slots__ = ("kind", "limit", "name")
    kind: Kind
    limit: Dim | None
    name: str


class Call(Atom):
    """floordiv, mod, min, max or broadcast of dims that could not be simplified."""

    __slots__ = ("arguments", "function")
    arguments: tuple[Dim, ...]
    function: str


_symbols: WeakValueDictionary[object, Symbol] = WeakValueDictionary()
_calls: WeakValueDictionary[object, Call] = WeakValueDictionary()


def intern_symbol(kind: Kind, name: str, limit: Dim | None, low: float, high: float) -> Symbol:
    key = (kind, name, limit)
    if (atom := _symbols.get(key)) is None:
        atom = Symbol()
        atom.kind, atom.name, atom.limit = kind, name, limit
        atom.low, atom.high = low, high
        atom.depth = 0 if limit is None else 1 + depth_of(limit)
        atom.extent = 1
        atom.mentions = int(kind.is_position)
        is_word = name.isascii() and name.isidentifier() and name not in _RESERVED
        atom.text = kind.value + name if is_word or kind is not Kind.NAMED else "@" + quoted(name)
        atom.symbols = frozenset([atom])
        atom = _symbols.setdefault(key, atom)
    return atom


def intern_call(function: str, arguments: tuple[Dim, ...], low: float, high: float) -> Call:
    key = (function, arguments)
    if (atom := _calls.get(key)) is None:
        atom = Call()
        atom.function, atom.arguments = function, arguments
        atom.low, atom.high = low, high
        atom.depth = 1 + max(map(depth_of, arguments))
        atom.extent = 1 + sum(max(extent_of(argument), 1) for argument in arguments)
        atom.mentions = sum(map(mentions_in, arguments))
        atom.text = f"{function}({', '.join(map(str, arguments))})"
        atom.symbols = symbols_of(*arguments)
        atom = _calls.setdefault(key, atom)
    return atom


# Words that the IR's syntax gives another meaning.
_RESERVED = frozenset(
    {"true", "false", "none", "inf", "nan", "dense", "blob", "bool", "bf16", "f16", "f32", "f64"}
    | {f"{sign}{bits}" for sign in "iu" for bits in (8, 16, 32, 64)}
)


class Expr:
    """A polynomial that is not a constant. Arithmetic gives an `int` whenever the result is one.

    `==` compares structure; `equality` says what it gives in users' code. The ordering operators give a
    `dims.Condition`.
    """

    __slots__ = ("_hash", "_symbols", "_text", "atom", "terms")
    __array_priority__ = -1.0

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._hash: int | None = None
        self._symbols: frozenset[Symbol] | None = None
        self._text: str | None = None
        self.atom: Atom | None = None
        """The atom that this polynomial consists of, if it is nothing more."""
        if len(terms) == 1:
            ((term, factor),) = terms.items()
            if factor == 1 and len(term) == 1:
                self.atom = term[0]

    @property
    def symbols(self) -> frozenset[Symbol]:
        if self._symbols is None:
            self._symbols = frozenset().union(*[atom.symbols for term in self.terms for atom in term])
        return self._symbols

    def ordered_terms(self) -> list[tuple[Monomial, int]]:
        """The terms in an order that is the same in every process, with the constant last."""
        if len(self.terms) == 1:
            return list(self.terms.items())
        return sorted(self.terms.items(), key=lambda item: (not item[0], list(map(_text_of, item[0]))))

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(frozenset(self.terms.items()))
        return self._hash

    def __eq__(self, other: object) -> Any:
        if self is other or (type(other) is Expr and self.terms == other.terms):
            return True
        return _is_users_comparison(other) and equality.compared(self, other, wants_equal=True)

    def __ne__(self, other: object) -> Any:
        if self is other or (type(other) is Expr and self.terms == other.terms):
            return False
        return equality.compared(self, other, wants_equal=False) if _is_users_comparison(other) else True

    def __repr__(self) -> str:
        if self._text is None:
            self._text = self._spelled()
        return self._text

    def _spelled(self) -> str:
        text = ""
        for term, factor in self.ordered_terms():
            factors = [str(abs(factor))] * (abs(factor) != 1 or not term) + [atom.text for atom in term]
            sign = (" - " if factor < 0 else " + ") if text else "-" * (factor < 0)
            text += sign + "*".join(factors)
        return text

    def __add__(self, other: Dim) -> Dim:
        if type(other) is not Expr:
            if not hasattr(other, "__index__"):
                return NotImplemented
            if not other:
                return self
        terms = self.terms.copy()
        add_terms(terms, other, 1)
        return from_terms(terms)

    def __sub__(self, other: Dim) -> Dim:
        if type(other) is not Expr:
            return self + -other
        terms = self.terms.copy()
        add_terms(terms, other, -1)
        return from_terms(terms)

    def __mul__(self, other: Dim) -> Dim:
        if type(other) is not Expr:
            if not hasattr(other, "__index__"):
                return NotImplemented
            if other in (0, 1):
                return self if other else 0
            return Expr({term: factor * int(other) for term, factor in self.terms.items()})
        terms: dict[Monomial, int] = {}
        for left, a in self.terms.items():
            for right, b in other.terms.items():
                term = tuple(sorted(left + right, key=_text_of)) if left and right else left or right
                terms[term] = terms.get(term, 0) + a * b
        return from_terms({term: factor for term, factor in terms.items() if factor})

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return dims.floordiv(self, other) if _is_dim(other) else NotImplemented

    def __rfloordiv__(self, other: Dim) -> Dim:
        return dims.floordiv(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return dims.mod(self, other) if _is_dim(other) else NotImplemented

    def __rmod__(self, other: Dim) -> Dim:
        return dims.mod(other, self)

    def __ge__(self, other: Dim) -> dims.Truth:
        return dims.not_negative(self - other)

    def __gt__(self, other: Dim) -> dims.Truth:
        return dims.not_negative(self - other - 1)

    def __le__(self, other: Dim) -> dims.Truth:
        return dims.not_negative(other - self)

    def __lt__(self, other: Dim) -> dims.Truth:
        return dims.not_negative(other - self - 1)


def _is_dim(other: object) -> bool:
    return isinstance(other, Expr) or hasattr(other, "__index__")


def _is_users_comparison(other: object) -> TypeGuard[Dim]:
    package = sys._getframe(2).f_globals.get("__name__", "").partition(".")[0]
    return package != "stepwell" and package not in sys.stdlib_module_names and isinstance(other, int | Expr)


_text_of = operator.attrgetter("text")


def add_terms(terms: dict[Monomial, int], dim: Dim, scale: int) -> None:
    """Add `scale * dim` to some terms, in place."""
    for term, factor in dim.terms.items() if isinstance(dim, Expr) else [((), int(dim))]:
        if total := terms.get(term, 0) + factor * scale:
            terms[term] = total
        else:
            terms.pop(term, None)


def terms_of(dim: Dim) -> dict[Monomial, int]:
    return dim.terms if isinstance(dim, Expr) else {(): int(dim)} if dim else {}


def from_terms(terms: dict[Monomial, int]) -> Dim:
    """The dim with these terms, none of whose factors may be zero."""
    if len(terms) != 1:
        return Expr(terms) if terms else 0
    ((term, factor),) = terms.items()
    if not term:
        return factor
    return term[0].dim if factor == 1 and len(term) == 1 else Expr(terms)


def symbols_of(*dims: Dim) -> frozenset[Symbol]:
    return frozenset().union(*[dim.symbols for dim in dims if type(dim) is Expr])


def atoms_in(dim: Dim) -> list[Atom]:
    """The factors of a dim's terms, repeats included."""
    return [atom for term in terms_of(dim) for atom in term]


def depth_of(dim: Dim) -> int:
    return max((atom.depth for atom in atoms_in(dim)), default=0)


def mentions_in(dim: Dim) -> int:
    return sum(atom.mentions for atom in atoms_in(dim))


def extent_of(dim: Dim) -> int:
    """How intricate a dim is, whatever its symbols are called. A number counts as nothing."""
    return 0 if isinstance(dim, int) else sum(max(sum(atom.extent for atom in term), 1) for term in dim.terms)


def content(dim: Dim) -> int:
    """The largest integer that divides every term."""
    return math.gcd(*terms_of(dim).values())


def divide_terms(dim: Dim, divisor: Dim) -> tuple[Dim, Dim]:
    """Long division: a quotient and a remainder with `dim == quotient * divisor + remainder`."""
    lead, lead_factor = max(terms_of(divisor).items(), key=_graded)
    quotient: Dim = 0
    remainder: dict[Monomial, int] = {}
    while terms := terms_of(dim):
        term, factor = max(terms.items(), key=_graded)
        rest = _without(term, lead)
        if rest is None or factor % lead_factor:
            remainder[term] = factor
            dim -= from_terms({term: factor})
        else:
            step = from_terms({rest: factor // lead_factor})
            quotient += step
            dim -= step * divisor
    return quotient, from_terms(remainder)


def _graded(item: tuple[Monomial, int]) -> tuple[int, list[str]]:
    return len(item[0]), [atom.text for atom in reversed(item[0])]


def _without(term: Monomial, factors: Iterable[Atom]) -> Monomial | None:
    rest = list(term)
    for atom in factors:
        if atom not in rest:
            return None
        rest.remove(atom)
    return tuple(rest)


from stepwell.ir import dims  # noqa: E402 (the operators above simplify through it)
from stepwell.ir.dims import equality  # noqa: E402

"""A builder for loop nests, in which positions are dims.

Each pure op leaves all the loops that its operands allow, and is emitted only once. Emitters can
therefore ask for an address or a value wherever they need it.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from stepwell.dialects import arith, flow, loop
from stepwell.ir import Dim, DType, Expr, Location, Op, Region, Value, attributes, builder, dims
from stepwell.ir.builder import Builder
from stepwell.ir.dims.bounds import lower_bound
from stepwell.ir.dims.polynomial import Atom, Call, Monomial, Symbol, from_terms, symbols_of, terms_of
from stepwell.ir.types import I64, U64, RegisterType
from stepwell.lowering.tensor import dim_values
from stepwell.target import CACHE_LINE

Carried = Sequence[Value]

# The smallest stack that a thread is given by default is 128 KB, and a chain has a dozen buffers.
_MOST_STACK_BYTES = 6 << 10


@dataclass(eq=False)
class _Frame:
    region: Region
    depth: int
    guard_depth: int
    """How far out a load may move: not past a branch, which may be what makes it safe."""

    @property
    def is_branch(self) -> bool:
        return not self.region.arguments


class Scope(Builder):
    """Builds one function."""

    def __init__(self, region: Region, location: Location, *, saturates: bool = False) -> None:
        """If `saturates`, products of dims cannot wrap around."""
        super().__init__(None, region, location)
        self.saturates = saturates
        self._frames = [_Frame(region, 0, 0)]
        self._homes = dict.fromkeys(region.arguments, self._frames[0])
        self._emitted: dict[Hashable, Value] = {}
        self._symbols: dict[Atom, Value] = {}
        self._names = itertools.count()
        self._is_plain_loop = False
        self._thread: Dim = 0
        self._scratch_memory: tuple[Value, Value] | None = None
        self._scratch_in_use: Dim = 0
        self.most_scratch: Dim = 0
        """The bytes of scratch memory that one thread needs."""

    def insert(self, op: Op) -> Sequence[Value]:
        frame = self._frames[-1]
        is_fixed_load = op.name == "loop.load" and op.attributes["invariant"]
        if is_fixed_load or (op.definition.is_pure and not op.regions):
            key = (op.name, op.operands, attributes.fingerprint(op.attributes) if op.attributes else None)
            if key in self._emitted and (twin := self.recall(key)) is not None:
                return (twin,)
            if not _is_odd_vector(op.results[0]):
                frame = self._outermost_for(op.operands, frame.guard_depth if is_fixed_load else 0)
            self._emitted[key] = op.results[0]
        frame.region.ops.append(op)
        for result in op.results:
            self._homes[result] = frame
        return op.results

    def _outermost_for(self, operands: Sequence[Value], depth: int) -> _Frame:
        """Nothing is gained by leaving a branch that is in no further loop, and it may not be taken."""
        frames, homes = self._frames, self._homes
        for value in operands:
            if homes[value].depth > depth:
                depth = homes[value].depth
        while operands and depth + 1 < len(frames) and frames[depth + 1].is_branch:
            depth += 1
        return frames[depth]

    def _on_indices(self, name: str, a: Value, b: Value) -> Value:
        """Addresses take a third of all ops, and need no inference of their types."""
        return self.insert(Op(name, (a, b), {}, self.location, (a.type,)))[0]

    def recall(self, key: Hashable) -> Value | None:
        """What was remembered under a key, if it is still in scope."""
        value = self._emitted.get(key)
        if value is None:
            return None
        home = self._homes[value]
        return value if home.depth < len(self._frames) and self._frames[home.depth] is home else None

    def remember(self, key: Hashable, value: Value) -> Value:
        self._emitted[key] = value
        return value

    @contextlib.contextmanager
    def inside(self, region: Region) -> Iterator[None]:
        depth = len(self._frames)
        frame = _Frame(region, depth, self._frames[-1].guard_depth if self._is_plain_loop else depth)
        self._is_plain_loop = False
        self._homes.update(dict.fromkeys(region.arguments, frame))
        self._frames.append(frame)
        yield
        self._frames.pop()

    @contextlib.contextmanager
    def apart(self) -> Iterator[None]:
        """Share no loads with what comes before or after, and give scratch memory back at the end."""
        in_use = self._scratch_in_use
        with self.inside(Region([], self._frames[-1].region.ops)):
            yield
        self._scratch_in_use = in_use

    @contextlib.contextmanager
    def outside_loops(self, positions: Iterable[Dim]) -> Iterator[None]:
        """Emit outside all the loops that these positions do not depend on."""
        frames = self._frames
        depth = max(frames[-1].guard_depth, self._depth_of(symbols_of(*positions)))
        self._frames = frames[: depth + 1]
        yield
        self._frames = frames

    def _depth_of(self, symbols: Iterable[Symbol]) -> int:
        return max([0, *[self._homes[self._symbols[s]].depth for s in symbols if s in self._symbols]])

    def _depth_of_term(self, term: tuple[Monomial, int]) -> int:
        return self._depth_of([symbol for atom in term[0] for symbol in atom.symbols])

    # Dims

    def define(self, symbol: Symbol, value: Value) -> None:
        self._symbols[symbol] = value

    def is_defined(self, symbol: Symbol) -> bool:
        return symbol in self._symbols

    def bind(self, value: Value, limit: Dim | None = None) -> Expr:
        """A new index that stands for an i64 value, which is not negative."""
        index = dims.index(f"i{next(self._names)}", limit)
        assert isinstance(index.atom, Symbol)
        self.define(index.atom, value)
        return index

    def simplified(self, dim: Dim) -> Dim:
        """A dim that is not negative, as one symbol, so that what is built from it stays small."""
        return dim if isinstance(dim, int) or dims.as_symbol(dim) else self.bind(self.index(dim))

    def literal(self, number: float, dtype: DType = I64) -> Value:
        number = float(number) if dtype.kind == "f" else number
        key = (dtype.char, repr(number))
        if key not in self._emitted:
            stated = {"value": attributes.normalize(number), "dtype": dtype}
            op = Op("loop.constant", (), stated, self.location, (loop.register_type(dtype, 1),))
            (self._emitted[key],) = self.insert(op)
        return self._emitted[key]

    def index(self, dim: Dim) -> Value:
        """The i64 value of a dim."""
        if not isinstance(dim, Expr):
            return self.literal(dim)
        if dim.atom is not None:
            return self._atom(dim.atom)
        if (known := self.recall(dim)) is not None:
            return known
        # Terms that share their innermost atom share its product, and their cofactor leaves its loop.
        cofactors: dict[Atom | None, dict[Monomial, int]] = defaultdict(dict)
        for term, factor in dim.ordered_terms():
            k = max(range(len(term)), key=lambda k: self._depth_of(term[k].symbols), default=0)
            cofactors[term[k] if term else None][term[:k] + term[k + 1 :]] = factor
        products = [self._times(from_terms(terms), atom) for atom, terms in cofactors.items()]
        total, *others = sorted(products, key=lambda value: self._homes[value].depth)
        for product in others:
            total = self._on_indices("arith.add", total, product)
        return self.remember(dim, total)

    def _times(self, cofactor: Dim, atom: Atom | None) -> Value:
        if atom is None:
            return self.index(cofactor)
        if cofactor == 1:
            return self._atom(atom)
        multiply = "loop.saturating_mul" if self.saturates else "arith.mul"
        return self._on_indices(multiply, self.index(cofactor), self._atom(atom))

    def _atom(self, atom: Atom) -> Value:
        if not isinstance(atom, Call):
            return self._symbols[atom]
        if (known := self.recall(atom)) is not None:
            return known
        values = [self.index(argument) for argument in atom.arguments]
        if atom.function in ("floordiv", "mod"):
            quotient = _floor_quotient(atom.arguments, values[0], values[1])
            result = quotient if atom.function == "floordiv" else values[0] - quotient * values[1]
        else:
            result = functools.reduce(dim_values.FUNCTIONS[atom.function], values)
        return self.remember(atom, result)

    def split(self, flat: Dim, sizes: Sequence[Dim]) -> list[Dim]:
        """The row-major position with this offset."""
        position: list[Dim] = [0] * len(sizes)
        moving = [axis for axis, size in enumerate(sizes) if size != 1]
        for axis in reversed(moving[1:]):
            value, size = self.index(flat), self.index(sizes[axis])
            quotient = _unsigned_quotient(value, size)
            position[axis], flat = self.bind(value - quotient * size), self.bind(quotient)
        if moving:
            position[moving[0]] = flat
        return position

    # Memory

    def take_scratch_from(self, memory: Value, thread_bytes: Value) -> None:
        self._scratch_memory = memory, thread_bytes

    def scratch(self, size: Dim, dtype: DType) -> Value:
        """Memory for this many elements that belongs to the present thread."""
        if isinstance(size, int) and size * dtype.itemsize <= _MOST_STACK_BYTES:
            return loop.stack(size=size, dtype=dtype)
        assert self._scratch_memory is not None
        memory, thread_bytes = self._scratch_memory
        start = (
            loop.address_of(memory)
            + self.index(self._thread) * thread_bytes
            + self.index(self._scratch_in_use)
        )
        self._scratch_in_use += dims.round_up(size * dtype.itemsize, CACHE_LINE)
        self.most_scratch = dims.maximum(self.most_scratch, self._scratch_in_use)
        return loop.buffer_at(start, dtype=dtype)

    def pointer(self, buffer: Value, address: Dim) -> tuple[Value, int]:
        """A buffer moved on by one step for each loop that the address depends on, and the constant rest."""
        terms = dict(terms_of(address))
        rest = terms.pop((), 0)
        key = (buffer, frozenset(terms.items()))
        if (known := self.recall(key)) is not None:
            return known, rest
        steps: dict[int, dict[Monomial, int]] = defaultdict(dict)
        for term in terms.items():
            steps[self._depth_of_term(term)].update([term])
        for depth in sorted(steps):
            buffer = self._on_indices("loop.offset", buffer, self.index(from_terms(steps[depth])))
        return self.remember(key, buffer), rest

    def moved(self, buffer: Value, address: Dim) -> Value:
        base, rest = self.pointer(buffer, address)
        return loop.offset(base, self.literal(rest)) if rest else base

    def prefetch(self, buffer: Value, address: Dim) -> None:
        base, at = self.pointer(buffer, address)
        loop.prefetch(base, at=at)

    def load(self, buffer: Value, address: Dim, lanes: int = 1, *, invariant: bool = False) -> Value:
        base, at = self.pointer(buffer, address)
        attributes = {"at": at, "lanes": lanes, "invariant": invariant}
        return builder.emit("loop.load", (base,), attributes, (loop.register_type(buffer.dtype, lanes),))[0]

    def store(self, buffer: Value, address: Dim, value: Value) -> None:
        base, at = self.pointer(buffer, address)
        builder.emit("loop.store", (base, value), {"at": at}, ())

    # Control flow

    def fold(self, count: Dim, body: Callable[[Dim, Carried], Carried], carried: Carried) -> Carried:
        """Call `body(position, carried)` in a loop. It returns the next carried values."""
        if isinstance(count, int) and count <= 1:
            return body(0, carried) if count == 1 else carried
        trips = self.index(count)
        self._is_plain_loop = True
        types = [loop.INDEX, *(value.type for value in carried)]
        region = builder.build_region(types, lambda i, *values: body(self.bind(i), values))
        return loop.for_(trips, carried, region)

    def repeat(self, count: Dim, body: Callable[[Dim], object]) -> None:
        """Call `body(position)` in a loop."""
        self.fold(count, lambda i, _: _yielding_nothing(body, i), ())

    def cover(self, start: Dim, length: Dim, widths: Sequence[int], body: Callable[[Dim, int], None]) -> None:
        """Call `body(first, width)` for each of the strips that cover a range."""

        def run(first: Dim, count: Dim, width: int) -> None:
            self.repeat(count, lambda i: body(first + i * width, width))

        for strips in self.strips(start, length, widths):
            run(*strips)

    def extent(self, size: Dim, first: Dim, most: int) -> Dim:
        """The length of a piece of an axis that is cut into pieces of `most`."""
        if most == 1 or (isinstance(size, int) and (size <= most or size % most == 0)):
            return min(size, most) if isinstance(size, int) else most
        return self.simplified(dims.minimum(size - first, most))

    def strips(self, start: Dim, length: Dim, widths: Sequence[int]) -> Iterator[tuple[Dim, Dim, int]]:
        """Cover a range with runs of ever narrower strips. Gives each run's start, count and width."""
        length = self.simplified(length)
        for width in widths:
            count = self.simplified(dims.floordiv(length, max(width, 1)))
            yield start, count, width
            start, length = start + count * width, length - count * width
            if width != widths[-1]:
                length = self.simplified(length)

    def when(
        self,
        condition: Value | dims.Truth,
        then: Callable[[], object],
        otherwise: Callable[[], object] = tuple,
    ) -> None:
        if isinstance(condition, bool):
            (then if condition else otherwise)()
            return
        holds = condition if isinstance(condition, Value) else self.holds(condition)
        flow.if_(holds, lambda: _yielding_nothing(then), lambda: _yielding_nothing(otherwise))

    def holds(self, truth: dims.Truth) -> Value:
        return self.index(dims.margin(truth)) >= 0

    def nest(
        self, sizes: Sequence[Dim], body: Callable[[list[Dim]], object], outer: Sequence[Dim] = ()
    ) -> None:
        """Call `body(position)` in one loop for each size."""
        if sizes:
            self.repeat(sizes[0], lambda i: self.nest(sizes[1:], body, [*outer, i]))
        else:
            body(list(outer))

    def grid(self, sizes: Sequence[Dim], cycles: Dim | None, body: Callable[[list[Dim]], None]) -> None:
        """Call `body(position)` for each of a grid of tasks. Given their `cycles`, threads share them."""
        sizes = [self.simplified(size) for size in sizes]
        if cycles is None or all(size == 1 for size in sizes):
            self.nest(sizes, body)
            return

        def task(flat: Value, thread: Value) -> Carried:
            self._thread = self.bind(thread)
            body(self.split(self.bind(flat), sizes))
            self._thread = 0
            return ()

        count, cost = self.index(dims.product(sizes)), self.index(cycles)
        loop.parallel(count, cost, builder.build_region([loop.INDEX] * 2, task))


def _is_odd_vector(value: Value) -> bool:
    """LLVM hands such a vector from one block to another lane by lane, so it has to stay in its loop."""
    lanes = loop.lanes_of(value)
    return lanes > 4 and lanes & (lanes - 1) != 0


def _yielding_nothing(body: Callable[..., object], *arguments: Dim) -> Carried:
    body(*arguments)
    return ()


def _unsigned_quotient(a: Value, b: Value) -> Value:
    return arith.cast(arith.cast(a, U64) / arith.cast(b, U64), I64)


def _floor_quotient(spelled: Sequence[Dim], a: Value, b: Value) -> Value:
    numerator, divisor = spelled
    if isinstance(divisor, int) and divisor > 0 and divisor & (divisor - 1) == 0:
        return a >> divisor.bit_length() - 1
    if lower_bound(numerator) >= 0 and lower_bound(divisor) >= 0:
        return _unsigned_quotient(a, b)
    return dim_values.floor_quotient(a, b)


def widened_to(value: Value, lanes: int) -> Value:
    assert isinstance(value.type, RegisterType)
    return value if lanes == 1 or value.type.shape else loop.splat(value, lanes=lanes)

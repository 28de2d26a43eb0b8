"""Values, ops, regions and modules: the one structure that every level shares."""

from __future__ import annotations

import enum
import functools
import inspect
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from stepwell.ir import attributes, dims
from stepwell.ir.dims import Shape
from stepwell.ir.dims.polynomial import Dim, Expr, Kind, Symbol, symbols_of
from stepwell.ir.forms import Form
from stepwell.ir.location import Location
from stepwell.ir.types import Array, DType, Type

Operand: TypeAlias = "Value | float | Expr"
"""What an element op accepts: numbers and dims become scalars of the other operand's dtype."""


class Trait(enum.Enum):
    """What passes need to know of an op, so that none of them keeps a list of names."""

    MOVES = (
        "each element of its result is an element of its one operand, at a position that follows from sizes"
    )
    GENERATES = "its elements follow from their positions and from sizes"
    WHOLE = "it is computed as a whole, into memory, and never one element at a time"
    ASSEMBLES = "each operand lies unchanged in a box of its result"
    EXACT = "it rounds nothing"
    CHEAP = "it is one quick instruction"
    COMMUTES = "its two operands may change places"
    STEPS = "the last bit of an operand can change its result by a whole step"
    CONTROLS = "it decides what runs, or a size, and so runs between kernels"


def is_users(function: Callable[..., Any]) -> bool:
    """Whether it was written outside stepwell."""
    return str(function.__module__).partition(".")[0] != "stepwell"


@dataclass(eq=False)
class OpDef:
    """What all ops of one name have in common."""

    name: str
    build: Callable[..., Any]
    """Emits the op. Its signature is the op's schema, and its docstring the op's documentation."""
    infer: Callable[[Op], Sequence[Type]] | None = None
    """The result types. None where the op's author states them."""
    evaluate: Callable[..., Any] | None = None
    """The result in NumPy, from the operands' arrays and the attributes."""
    propagate: Callable[[Op], None] | None = None
    """Sets `known` on the results, as far as the operands allow."""
    expand: Callable[[Op], Sequence[Value]] | None = None
    """Emits a composite's body."""
    is_pure: bool = True
    traits: Collection[Trait] = ()
    binds: Callable[[Op], Iterable[Dim]] | None = None
    """The positions, such as #0, that the op's attributes and regions may name."""

    def __post_init__(self) -> None:
        self.dialect = self.name.partition(".")[0]

    @property
    def is_users(self) -> bool:
        return is_users(self.build)

    @functools.cached_property
    def form(self) -> Form:
        return Form(self.name, self.build)

    @functools.cached_property
    def defaults(self) -> dict[str, Any]:
        """The attributes that text may leave out."""
        given = getattr(inspect.unwrap(self.build), "__kwdefaults__", None) or {}
        return {name: attributes.normalize(value) for name, value in given.items()}


DEFINITIONS: dict[str, OpDef] = {}

OPERATORS: dict[str, Callable[[Operand, Operand], Value]] = {}
"""What Python's operators call for an op whose own function takes only values."""


def beside_built_in(name: str) -> str:
    """What a user's op is called if stepwell has one of its name, as a later release may."""
    return name.replace("nn.", "nn.user.", 1)


def users_name(name: str) -> str:
    """The op that a user means by a name: their own, if they have defined one."""
    return beside_built_in(name) if beside_built_in(name) in DEFINITIONS else name


def _operator(name: str, *, swapped: bool = False) -> Callable[[Value, Operand], Value]:
    def apply(self: Value, other: Operand) -> Value:
        build = OPERATORS.get(name) or DEFINITIONS[name].build
        result: Value = build(other, self) if swapped else build(self, other)
        return result

    return apply


class Value:
    """The result of an op or an argument of a region. Operators other than `==` emit ops."""

    __slots__ = ("known", "op", "type")
    __array_ufunc__ = None

    def __init__(self, type: Type, op: Op | None = None, known: Array | None = None) -> None:
        self.type = type
        self.op = op
        self.known = known
        """The contents, where compile time knows them. An object array holds dims, and None for gaps."""

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    @property
    def size(self) -> Dim:
        return dims.product(self.type.shape)

    @property
    def constant(self) -> Array | None:
        """The contents, if all of them are known numbers."""
        return None if self.known is None or self.known.dtype == object else self.known

    def __repr__(self) -> str:
        return f"<{self.op.name if self.op else 'argument'}: {self.type}>"

    def __bool__(self) -> bool:
        raise TypeError("a Value has no truth at compile time; test `is None`, or use `where`")

    __add__, __radd__ = _operator("arith.add"), _operator("arith.add", swapped=True)
    __sub__, __rsub__ = _operator("arith.sub"), _operator("arith.sub", swapped=True)
    __mul__, __rmul__ = _operator("arith.mul"), _operator("arith.mul", swapped=True)
    __truediv__, __rtruediv__ = _operator("arith.div"), _operator("arith.div", swapped=True)
    __floordiv__, __rfloordiv__ = _operator("nn.floor_divide"), _operator("nn.floor_divide", swapped=True)
    __mod__, __rmod__ = _operator("nn.floor_mod"), _operator("nn.floor_mod", swapped=True)
    __pow__, __rpow__ = _operator("arith.pow"), _operator("arith.pow", swapped=True)
    __matmul__, __rmatmul__ = _operator("nn.matmul"), _operator("nn.matmul", swapped=True)
    __lt__, __gt__ = _operator("arith.less"), _operator("arith.less", swapped=True)
    __le__, __ge__ = _operator("arith.less_equal"), _operator("arith.less_equal", swapped=True)
    __and__, __or__, __xor__ = _operator("arith.and"), _operator("arith.or"), _operator("arith.xor")
    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__
    __lshift__, __rlshift__ = _operator("arith.shift_left"), _operator("arith.shift_left", swapped=True)
    __rshift__, __rrshift__ = _operator("arith.shift_right"), _operator("arith.shift_right", swapped=True)

    def __pos__(self) -> Value:
        return self

    def __neg__(self) -> Value:
        result: Value = DEFINITIONS["arith.neg"].build(self)
        return result

    def __abs__(self) -> Value:
        result: Value = DEFINITIONS["arith.abs"].build(self)
        return result

    def __invert__(self) -> Value:
        result: Value = DEFINITIONS["arith.not"].build(self)
        return result


class Op:
    __slots__ = ("attributes", "definition", "dialect", "location", "name", "operands", "regions", "results")
    __match_args__ = ("name", "operands", "attributes")

    def __init__(
        self,
        name: str,
        operands: Sequence[Value],
        attributes: dict[str, Any],
        location: Location,
        types: Sequence[Type] = (),
        regions: Sequence[Region] = (),
    ) -> None:
        self.name = name
        self.definition = DEFINITIONS[name]
        self.dialect = self.definition.dialect
        self.operands = tuple(operands)
        self.attributes = attributes
        self.location = location
        self.regions = tuple(regions)
        self.results = self.new_results(types) if types else ()

    def new_results(self, types: Sequence[Type]) -> tuple[Value, ...]:
        return (Value(types[0], self),) if len(types) == 1 else tuple([Value(type, self) for type in types])

    @property
    def result(self) -> Value:
        (result,) = self.results
        return result

    @property
    def nodes(self) -> list[str]:
        """The names of the model's nodes that it came from."""
        return [source.name for source in self.location.sources]

    def has(self, trait: Trait) -> bool:
        return trait in self.definition.traits

    def __getitem__(self, attribute: str) -> Any:
        return self.attributes[attribute]

    def __repr__(self) -> str:
        return f"<{self.name} from {self.location}>"

    def walk(self) -> Iterator[Op]:
        """This op and all those inside it, in program order."""
        yield self
        for region in self.regions:
            yield from region.walk()

    def inputs(self) -> list[Value]:
        """The operands, and the outer values that the op's regions use."""
        if not self.regions:
            return list(self.operands)
        ops = list(self.walk())
        inner = {value for op in ops for value in defined_values(op)}
        return list(dict.fromkeys(value for op in ops for value in op.operands if value not in inner))

    def symbols(self) -> set[Symbol]:
        """The symbols in the op's attributes and result types."""
        found = attributes.free_symbols(self.attributes)
        for result in self.results:
            found |= symbols_of(*result.shape)
        return found


@dataclass(eq=False, slots=True)
class Region:
    """A list of ops that ends in `flow.yield`. It may use the values around it."""

    arguments: list[Value] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)

    @property
    def yielded(self) -> tuple[Value, ...]:
        return self.ops[-1].operands

    def walk(self) -> Iterator[Op]:
        pending = [iter(self.ops)]
        while pending:
            for op in pending[-1]:
                yield op
                if op.regions:
                    pending += [iter(region.ops) for region in reversed(op.regions)]
                    break
            else:
                pending.pop()


@dataclass(eq=False)
class Module:
    """A model at some level of lowering: `flow.func` ops, of which "main" is the model itself."""

    body: Region = field(default_factory=Region)
    target: str | None = None
    """The CPU that the module has been specialised for, once a pass has needed one."""
    last_pass: str = "import"
    symbol_count: int = 0
    reached: str | None = None
    """The standard pass to go on from, if not `last_pass`, which may be a user's or have run out of turn."""

    @property
    def main(self) -> Op:
        return next(op for op in self.body.ops if op["name"] == "main")

    def new_symbol(self, kind: Kind) -> Expr:
        self.symbol_count += 1
        return dims.symbol(str(self.symbol_count - 1), kind)

    def copy(self) -> Module:
        """A module that passes can change without touching this one. Weights are shared."""
        return replace(self, body=clone_region(self.body, {}))

    def walk(self) -> Iterator[Op]:
        """Every op, each before those inside it, in program order."""
        return self.body.walk()

    def save(self, path: str | os.PathLike[str], *, locations: bool = True) -> None:
        """Write the module as text, with its weights in a file beside it."""
        from stepwell.ir.text.files import save_module

        save_module(self, path, locations=locations)

    def __str__(self) -> str:
        from stepwell.ir.text.printer import print_module

        return print_module(self)


def defined_values(op: Op) -> list[Value]:
    """An op's results, and the arguments of its regions."""
    return [*op.results, *(argument for region in op.regions for argument in region.arguments)]


def clone_op(op: Op, mapping: dict[Value, Value]) -> Op:
    """Copy an op, reading operands through `mapping` and adding the new results to it."""
    operands = [mapping.get(value, value) for value in op.operands]
    regions = [clone_region(region, mapping) for region in op.regions]
    copy = Op(op.name, operands, dict(op.attributes), op.location, [r.type for r in op.results], regions)
    for old, new in zip(op.results, copy.results, strict=True):
        new.known, mapping[old] = old.known, new
    return copy


def clone_region(region: Region, mapping: dict[Value, Value]) -> Region:
    arguments = [Value(argument.type) for argument in region.arguments]
    mapping.update(zip(region.arguments, arguments, strict=True))
    return Region(arguments, [clone_op(op, mapping) for op in region.ops])

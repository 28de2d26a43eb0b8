"""Running the converters over a program, and what a converter sees of its op."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

from stepwell.dialects import shapes, tensor
from stepwell.dialects.define import check
from stepwell.errors import UnsupportedError, quoted
from stepwell.frontends.converters import ConverterTable, dependency_order
from stepwell.frontends.stablehlo.program import Block, Operation, Program, Slot
from stepwell.frontends.stated import Stated
from stepwell.ir import Dim, DType, Value

MOST_INLINED_OPS = 10**6
MOST_NESTED_CALLS = 64

Item: TypeAlias = Any
"""What a slot holds: a Value, a `Complex`, or a tuple of items. A token is an empty tuple."""


class Complex(NamedTuple):
    real: Value
    imaginary: Value


@dataclass(frozen=True)
class Node:
    op: Operation
    items: Sequence[Item]
    attributes: Stated[str, Any]
    scope: Scope

    @property
    def stated(self) -> Sequence[Stated[Any, Any]]:
        return [self.attributes]

    @property
    def kind(self) -> str:
        return self.op.kind

    @property
    def operands(self) -> list[Value]:
        if not all(isinstance(item, Value) for item in self.items):
            raise UnsupportedError("this op is supported only for tensors of real numbers")
        return list(self.items)

    @property
    def x(self) -> Value:
        return self.operands[0]

    @property
    def dtype(self) -> DType:
        """That of the first result. Of a complex one, that of its parts."""
        dtype = self.op.results[0].dtype
        return dtype.type().real.dtype if dtype.kind == "c" else dtype

    @property
    def shape(self) -> list[int]:
        """That of the first result, for the ops that must declare it in full."""
        declared = self.op.results[0].shape
        check(declared is not None and None not in declared, "its result must have a fixed shape")
        return [size or 0 for size in declared or ()]

    def __getitem__(self, name: str) -> Any:
        check(name in self.attributes, f"its attribute {quoted(name)} is missing")
        return self.attributes[name]

    def get(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)

    def dims(self, position: int) -> list[Dim]:
        return shapes.dims_of(self.operands[position])

    def sizes(self, position: int) -> list[Dim]:
        """An operand that gives the first result's shape. What is declared of that shape needs no reading."""
        declared = self.op.results[0].shape or [None] * len(self.dims(position))
        pairs = zip(self.dims(position), declared, strict=True)
        return [shapes.as_size(size) if fixed is None else fixed for size, fixed in pairs]

    def on_elements(self, body: Block) -> Callable[..., list[Item]]:
        """A region on scalars, as a function of whole tensors."""
        return lambda *arguments: replace(self.scope, is_lifted=True).nested().run(body, arguments)

    def call(self, callee: str) -> list[Item]:
        prefix = "" if callee.startswith("_wrapped_jax_export") else f"{self.scope.prefix}{self.op.name}/"
        inner = replace(self.scope, prefix=prefix or self.scope.prefix, items=ChainMap())
        return inner.run(self.scope.program.functions[callee], self.items)


CONVERTERS: ConverterTable[Node] = ConverterTable("stablehlo")
converts = CONVERTERS.converts

COMPLEX_CONVERTERS: ConverterTable[Node] = ConverterTable("stablehlo")
"""Second converters of some ops, for where an operand or a result is complex."""


@dataclass(frozen=True)
class Scope:
    """What the slots hold in one conversion of a block. A loop's body may be converted more than once."""

    program: Program
    prefix: str = ""
    """Goes before the names of ops, to say which call they belong to."""
    items: ChainMap[Slot, Item] = field(default_factory=ChainMap)
    is_lifted: bool = False
    """Whether slots that are declared as scalars hold whole tensors."""

    def nested(self) -> Scope:
        return replace(self, items=self.items.new_child())

    def run(self, block: Block, arguments: Sequence[Item]) -> list[Item]:
        self.items.update(zip(block.arguments, arguments, strict=True))
        for op in block.ops:
            if op.kind not in CONVERTERS.converters:
                raise _MetUnsupported
            with CONVERTERS.at_node(self.prefix + op.name, op.kind.removeprefix("stablehlo.")):
                self.items.update(zip(op.results, self._convert(op), strict=True))
        return [self.items[slot] for slot in block.results]

    def _convert(self, op: Operation) -> Sequence[Item]:
        node = Node(op, [self.items[slot] for slot in op.operands], Stated("attribute", op.attributes), self)
        slots = [*op.operands, *op.results]
        if self.is_lifted and op.kind in ("stablehlo.broadcast_in_dim", "stablehlo.reshape"):
            if all(slot.shape == () for slot in slots):
                return node.items
        if self.is_lifted and (op.regions or any(slot.shape != () for slot in slots)):
            raise UnsupportedError("a region that combines or compares elements may hold only ops on scalars")
        is_complex = any(slot.element.startswith("complex") for slot in slots)
        table = COMPLEX_CONVERTERS if is_complex and op.kind in COMPLEX_CONVERTERS.converters else CONVERTERS
        returned: Any = table.converters[op.kind](node)
        CONVERTERS.require_read(op.kind, node.stated)
        results = [returned] if isinstance(returned, Value | Complex) else returned or ()
        return results if self.is_lifted else list(map(as_declared, results, op.results))


def as_declared(item: Item, slot: Slot) -> Item:
    """A tensor with the fixed sizes that its slot declares, after a check that it has them."""
    if not isinstance(item, Value) or slot.shape is None:
        return item
    check(item.dtype == slot.dtype, f"{item.type} is declared to hold {slot.element}")
    check(item.rank == len(slot.shape), f"{item.type} is declared to have rank {len(slot.shape)}")
    shape = [size if fixed is None else fixed for size, fixed in zip(item.shape, slot.shape, strict=True)]
    return tensor.conform(item, shape, "a size is {}, but is declared as {}")


def _callees(op: Operation) -> list[str]:
    if op.kind == "stablehlo.composite":
        return [] if op.attributes["name"] in CONVERTERS.converters else [op.attributes["decomposition"]]
    return (
        [op.attributes["callee"]] if op.kind == "func.call" else op.attributes.get("called_computations", [])
    )


def _reached(program: Program) -> dict[str, list[str]]:
    """The calls that each function makes, for those that the entry leads to."""
    calls: dict[str, list[str]] = {}
    pending = [program.entry]
    while pending:
        if (name := pending.pop()) not in calls:
            check(name in program.functions, f"the function {quoted(name)} has no body")
            calls[name] = [callee for op in program.functions[name].walk() for callee in _callees(op)]
            pending += calls[name]
    return calls


class _MetUnsupported(Exception):
    pass


def run_main(program: Program, arguments: Sequence[Item], prefix: str) -> list[Item]:
    """Unsupported ops are refused only once one is met, since a branch for another platform may hold any."""
    try:
        return Scope(program, prefix).run(program.main, arguments)
    except _MetUnsupported:
        ops = (op for name in _reached(program) for op in program.functions[name].walk())
        CONVERTERS.require_support((op.name, op.kind) for op in ops)
        raise


def check_calls(program: Program) -> None:
    """Refuse functions that cannot be inlined: recursive ones, and those that multiply without bound."""
    calls = _reached(program)
    edges = [(callee, caller) for caller, callees in calls.items() for callee in callees]
    counts: dict[str, int] = {}
    depths: dict[str, int] = {}
    for name in dependency_order(list(calls), edges, str):
        counts[name] = len(list(program.functions[name].walk())) + sum(counts[f] for f in calls[name])
        depths[name] = max((depths[callee] + 1 for callee in calls[name]), default=0)
        check(counts[name] <= MOST_INLINED_OPS, f"the functions come to over {MOST_INLINED_OPS} ops")
        check(depths[name] <= MOST_NESTED_CALLS, f"the functions nest over {MOST_NESTED_CALLS} deep")


def leaves(items: Sequence[Item]) -> list[Value]:
    """The tensors in these items, in order."""
    return [leaf for item in items for leaf in ([item] if isinstance(item, Value) else leaves(item))]


def rebuilt(like: Sequence[Item], values: Sequence[Value]) -> list[Item]:
    """The inverse of `leaves`."""
    remaining = iter(values)

    def build(item: Item) -> Item:
        if isinstance(item, Value):
            return next(remaining)
        return Complex(*map(build, item)) if isinstance(item, Complex) else tuple(map(build, item))

    return list(map(build, like))

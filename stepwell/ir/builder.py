"""Emitting ops. Op functions write to the current builder, so that a model reads like array code."""

from __future__ import annotations

import contextlib
import itertools
from collections import ChainMap
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

from stepwell.errors import ModelError, StepwellError
from stepwell.ir import dims
from stepwell.ir.core import Module, Op, Region, Value
from stepwell.ir.dims.polynomial import Expr, Kind
from stepwell.ir.location import Location
from stepwell.ir.types import Array, Type

MAX_NESTING = 48
"""How deep regions may nest."""

_current: ContextVar[Builder] = ContextVar("builder")
_scratch_symbols = itertools.count()


class Builder:
    """Appends ops to a region. Without a module, what it builds is scratch work."""

    expands: Container[str] = ()
    """The composites that are written as their bodies rather than as ops."""

    def __init__(self, module: Module | None, region: Region, location: Location) -> None:
        self.module = module
        self.region = region
        self.location = location
        self.memo: ChainMap[Hashable, Any] = ChainMap()
        """Facts about the ops emitted so far. An entry is forgotten when its region ends."""

    def insert(self, op: Op) -> Sequence[Value]:
        """Place a finished op, and give the values that stand for its results."""
        self.region.ops.append(op)
        return op.results

    def outcome(self, value: Value, what: str) -> Array | None:
        """The contents to assume, under a run-time check, for a value that decides a rank or an axis."""
        return None

    def new_symbol(self, kind: Kind = Kind.SIZE) -> Expr:
        if self.module is None:
            return dims.symbol(f"t{next(_scratch_symbols)}", kind)
        return self.module.new_symbol(kind)

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    @contextlib.contextmanager
    def inside(self, region: Region) -> Iterator[None]:
        if len(self.memo.maps) > MAX_NESTING + 1:  # the module and the function do not count
            raise ModelError(f"control flow nests more than {MAX_NESTING} deep")
        outer = self.region, self.memo
        self.region, self.memo = region, self.memo.new_child()
        try:
            yield
        finally:
            self.region, self.memo = outer


def current() -> Builder:
    try:
        return _current.get()
    except LookupError:
        raise ModelError("ops can only be built inside `with Graph()`, a converter or a rewrite") from None


def emit(
    name: str,
    operands: Sequence[Value],
    attributes: dict[str, Any],
    types: Sequence[Type] | None = None,
    regions: Sequence[Region] = (),
) -> Sequence[Value]:
    """Emit one op at the current location. Its result types are inferred unless given."""
    builder = current()
    op = Op(name, operands, attributes, builder.location, types or (), regions)
    definition = op.definition
    if types is None:
        assert definition.infer is not None
        op.results = op.new_results(definition.infer(op))
    if definition.propagate is not None:
        definition.propagate(op)
    return builder.insert(op)


def emit_like(op: Op, operands: Sequence[Value], **changes: Any) -> Value:
    """Emit an op with one result again, on other operands and with these attributes changed."""
    return emit(op.name, operands, {**op.attributes, **changes})[0]


def build_region(types: Sequence[Type], body: Callable[..., Sequence[Value]]) -> Region:
    """Call `body` on new arguments of these types, and yield what it returns."""
    region = Region([Value(type) for type in types])
    with current().inside(region):
        emit("flow.yield", body(*region.arguments), {}, ())
    return region


@contextlib.contextmanager
def located(location: Location) -> Iterator[None]:
    """Give this location to the ops emitted inside, and to the errors raised inside."""
    builder = current()
    outer, builder.location = builder.location, location
    try:
        yield
    except StepwellError as error:
        blame(error, location)
        raise
    finally:
        builder.location = outer


def blame(error: StepwellError, location: Location) -> None:
    """Make an error's message open with the source node, unless it already names one."""
    if not hasattr(error, "location"):
        vars(error)["location"] = location
        error.args = (f"{location}: {error}",)

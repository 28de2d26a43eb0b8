"""Checks that a module is well formed: scopes, locations, symbols and each op's own type rule."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

from stepwell.errors import ModelError, StepwellError
from stepwell.ir import attributes, builder, dims
from stepwell.ir.builder import Builder
from stepwell.ir.core import Module, Op, Region, Value
from stepwell.ir.dims.polynomial import Kind, Symbol, symbols_of
from stepwell.ir.text.printer import print_attribute
from stepwell.ir.types import UNTYPED, Type, may_be_same

_STRAY_INDEX = "only a view's index can name a position such as #0"


def verify(module: Module) -> None:
    """Raise a `ModelError` that names the first op at fault. Untyped results are left for `infer-types`."""
    names = [op.attributes.get("name") if op.name == "flow.func" else None for op in module.body.ops]
    if "main" not in names or not all(isinstance(name, str) for name in names) or len({*names}) < len(names):
        raise ModelError('a module holds only flow.func ops with different names, one of them "main"')
    with Builder(None, Region(), module.main.location).active():
        for function in module.body.ops:
            _verify_op(function, set(), set())


def _verify_op(op: Op, values: set[Value], symbols: set[Symbol]) -> None:
    if not op.location.sources:
        raise ModelError(f"{op.name} has no source location")
    with builder.located(op.location):
        if not values.issuperset(op.operands):
            raise ModelError(f"{op.name} uses a value that is not defined before it")
        visible = symbols.union(_positions_of(op)) if op.definition.binds else symbols
        _require_bound(attributes.symbols_in(op.attributes), visible, op)
        for region in op.regions:
            _verify_region(op, region, values, visible)
        yielded = [value for region in op.regions for value in region.yielded]
        if all(value.type is not UNTYPED for value in (*op.inputs(), *yielded, *op.results)):
            _verify_types(op, symbols)
        _define(op.results, values, symbols, op)


def _positions_of(op: Op) -> frozenset[Symbol]:
    assert op.definition.binds is not None
    with _any_operands(op):
        return symbols_of(*op.definition.binds(op))


def _verify_region(op: Op, region: Region, values: set[Value], symbols: set[Symbol]) -> None:
    if [inner for inner in region.ops if inner.name == "flow.yield"] != region.ops[-1:] or not region.ops:
        raise ModelError(f"each region of {op.name} must end in its only flow.yield")
    symbols = set(symbols)
    _define(region.arguments, values, symbols, op)
    for inner in region.ops:
        if inner.name == "flow.func":
            raise ModelError("functions do not nest")
        _verify_op(inner, values, symbols)
    values.difference_update(region.arguments, *(inner.results for inner in region.ops))


def _define(new: Iterable[Value], values: set[Value], symbols: set[Symbol], op: Op) -> None:
    sizes = [size for value in new for size in value.shape]
    if any(symbol.kind is Kind.INDEX for symbol in symbols_of(*sizes)):
        raise ModelError(_STRAY_INDEX)
    symbols.update(dims.bound_symbols(sizes))
    _require_bound(symbols_of(*sizes), symbols, op)
    values.update(new)


def _require_bound(used: Iterable[Symbol], bound: set[Symbol], op: Op) -> None:
    if unbound := [symbol for symbol in used if symbol not in bound]:
        first = min(unbound, key=str)
        if first.kind is Kind.INDEX and op.dialect != "tile":
            raise ModelError(_STRAY_INDEX)
        raise ModelError(f"{op.name} uses the dim {first} before anything gives it a value")


def _verify_types(op: Op, symbols: set[Symbol]) -> None:
    definition = op.definition
    if definition.infer is None:
        return
    with _any_operands(op):
        inferred = definition.infer(op)
        stated = [result.type for result in op.results]
        if len(inferred) != len(stated) or not all(map(may_be_same, inferred, stated)):
            raise ModelError(f"{op.name} gives {_listed(inferred)}, but is said to give {_listed(stated)}")
        for rule_type, stated_type in zip(inferred, stated, strict=True):
            for rule_size, size in zip(rule_type.shape, stated_type.shape, strict=True):
                if symbols_of(rule_size) <= symbols and definition.expand is None and not op.regions:
                    _require_bound(symbols_of(size), symbols, op)
        if definition.propagate is not None:
            definition.propagate(op)


@contextlib.contextmanager
def _any_operands(op: Op) -> Iterator[None]:
    """Text may give an op any operands and attributes at all."""
    try:
        yield
    except StepwellError:
        raise
    except Exception as error:
        raise ModelError(misfit(op)) from error


def misfit(op: Op) -> str:
    """What to say of an op on which its type rule crashed."""
    if fault := op.definition.form.fault_in_values(op.attributes):
        return fault
    operands = ", ".join(str(value.type) for value in op.operands)
    attributes = print_attribute(op.attributes)
    return f"{op.name} cannot take these operands and attributes: ({operands}) {attributes[:400]}"


def _listed(types: Iterable[Type]) -> str:
    return ", ".join(map(str, types)) or "nothing"

"""What lies behind a value of a graph that is being built, and what it comes to on some arguments."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from stepwell.dialects.evaluator import Evaluator
from stepwell.ir import attributes, dims
from stepwell.ir.core import Op, Value, defined_values
from stepwell.ir.dims.polynomial import Kind, Symbol, symbols_of
from stepwell.ir.types import Array


@dataclass
class Causes:
    """All that a value is computed from."""

    ops: set[Op] = field(default_factory=set)
    arguments: set[Value] = field(default_factory=set)
    """Those of the model, and of the loops around the value."""
    sizes: set[Symbol] = field(default_factory=set)
    """Those that no op finds: the model's named dims, and the sizes of a loop's arguments."""
    spelled: set[Value] = field(default_factory=set)
    """Those whose elements are known as dims."""


class History:
    """The ops of a graph that is being built."""

    def __init__(self) -> None:
        self.positions: dict[Op, int] = {}
        self.definers: dict[Symbol, Op] = {}
        self.evaluator = Evaluator()

    def add(self, op: Op) -> None:
        self.positions[op] = len(self.positions)
        for size in (size for result in op.results for size in result.shape):
            if (symbol := dims.as_symbol(size)) and symbol.kind is not Kind.NAMED:
                self.definers.setdefault(symbol, op)

    def causes(self, value: Value) -> Causes:
        found = Causes()
        seen: set[Value | Symbol] = set()
        pending: list[Value | Symbol] = [value]
        while pending:
            item = pending.pop()
            if item in seen:
                continue
            seen.add(item)
            op = self.definers.get(item) if isinstance(item, Symbol) else item.op
            if isinstance(item, Value) and _is_spelled(item):
                found.spelled.add(item)
                pending += (
                    () if item.known is None or item.constant is not None else symbols_of(*item.known.flat)
                )
            elif op is None and isinstance(item, Symbol):
                found.sizes.add(item)
            elif op is None and isinstance(item, Value):
                found.arguments.add(item)
            elif op is not None and op not in found.ops:
                found.ops.add(op)
                pending += [*op.inputs(), *self._outer_symbols(op)]
        return found

    def _outer_symbols(self, op: Op) -> set[Symbol]:
        inside = set(op.walk())
        used = {symbol for inner in inside for symbol in inner.symbols()}
        carried = (value for inner in inside for value in defined_values(inner) if value.op is None)
        own = {s for value in carried for s in symbols_of(*value.shape) if s.kind is not Kind.NAMED}
        return {
            s for s in used if self.definers.get(s) not in inside and (s in self.definers or s not in own)
        }

    def evaluated(self, value: Value, causes: Causes, arguments: Mapping[Value, Array]) -> Array:
        """Runs only what the value needs, and none of it twice."""
        evaluator = self.evaluator
        evaluator.bind(arguments, arguments.values())
        for op in sorted(causes.ops, key=self.positions.__getitem__):
            if not all(result in evaluator.arrays for result in op.results):
                self._spell(causes.spelled.intersection(op.inputs()))
                evaluator.bind(op.results, evaluator.run_op(op))
        self._spell(causes.spelled & {value})
        return evaluator.arrays[value]

    def _spell(self, values: Iterable[Value]) -> None:
        for value in values:
            array = value.constant
            if array is None and value.known is not None:
                elements = attributes.substitute(tuple(value.known.flat), self.evaluator.sizes)
                array = np.array(elements).astype(value.dtype).reshape(value.known.shape)
            assert array is not None
            self.evaluator.arrays[value] = array


def _is_spelled(value: Value) -> bool:
    if value.known is None:
        return False
    return value.constant is not None or all(dim is not None for dim in value.known.flat)

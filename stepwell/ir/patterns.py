"""Classes with which Python's `match` takes ops apart: `case ops.mul(x, ops.number(2))`.

A `match` statement never backtracks. So a rule whose patterns met ops that commute is run again, until it
applies or has seen their operands in every order.
"""

from __future__ import annotations

import functools
import keyword
import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from stepwell.errors import did_you_mean, quoted
from stepwell.ir import builder, dims
from stepwell.ir.core import DEFINITIONS, Op, Trait, Value, users_name
from stepwell.ir.dims.polynomial import Dim
from stepwell.ir.forms import ABSENT
from stepwell.ir.rewriter import Replacement
from stepwell.ir.types import DType, TensorType, float_info, is_float

_DIALECTS = ("nn", "arith", "tensor", "flow", "kernel")

# Exporters write constants such as the square root of 2 with seven digits or more.
_LEAST_TOLERANCE = 2.5e-7


class _Attempt:
    """One run of a rule, with the operands of the ops that commute in one order."""

    def __init__(self, swaps: Sequence[bool]) -> None:
        self.planned = swaps
        self.swaps: dict[Op, bool] = {}

    def is_swapped(self, op: Op) -> bool:
        number = len(self.swaps)
        return self.swaps.setdefault(op, number < len(self.planned) and self.planned[number])

    def following(self) -> _Attempt | None:
        """Depth first: the last op that still has its own order is swapped."""
        swaps = list(self.swaps.values())
        while swaps and swaps[-1]:
            swaps.pop()
        return _Attempt([*swaps[:-1], True]) if swaps else None


_attempt: ContextVar[_Attempt | None] = ContextVar("attempt", default=None)


def in_every_order(apply: Callable[[Op], Replacement]) -> Callable[[Op], Replacement]:
    @functools.wraps(apply)
    def search(op: Op) -> Replacement:
        writer = builder.current()
        location = writer.location
        attempt: _Attempt | None = _Attempt(())
        while attempt is not None:
            token = _attempt.set(attempt)
            try:
                replacement = apply(op)
            finally:
                _attempt.reset(token)
                writer.location = location
            if replacement is not None:
                return replacement
            attempt = attempt.following()
        return None

    return search


def _op_of(subject: object) -> Op | None:
    if isinstance(subject, Value):
        return subject.op
    return subject if isinstance(subject, Op) else None


def _before_broadcast(value: Value) -> Value:
    """The operand of a view that only repeats it as NumPy would, or else the value itself."""
    view = value.op
    if view is None or view.name != "tensor.view" or view.operands[0].rank > value.rank:
        return value
    (x,) = view.operands
    first = value.rank - x.rank
    pairs = enumerate(zip(x.shape, view["index"], strict=True), first)
    is_broadcast = all(
        _repeats(size, value.shape[axis], dims.index(axis), index) for axis, (size, index) in pairs
    )
    return x if is_broadcast else value


def _repeats(size: Dim, wanted: Dim, position: Dim, index: Dim) -> bool:
    """Whether an index reads all of an axis, and repeats it only where it has size 1."""
    if index == position:
        return size == wanted or dims.is_one_only_with(size, wanted)
    if isinstance(size, int):
        return size == 1 and index == 0
    return index == position * dims.minimum(size - 1, 1)


def _unbroadcast_operands(op: Op) -> list[Value]:
    """An element op's operands as they were given, if broadcasting them again gives its shape."""
    operands = list(map(_before_broadcast, op.operands))
    for axis in range(-op.result.rank, 0):
        sizes = [value.shape[axis] for value in operands if value.rank >= -axis]
        wanted = op.result.shape[axis]
        if not sizes or (wanted not in sizes and wanted != dims.broadcast(*sizes)):
            return list(op.operands)
    return operands


def _parts(op: Op) -> list[Any]:
    """What an op's pattern takes in turn: each operand of its form, and then its attributes."""
    is_on_tensors = op.dialect == "arith" and isinstance(op.result.type, TensorType)
    given: list[Any] = _unbroadcast_operands(op) if is_on_tensors else list(op.operands)
    if (attempt := _attempt.get()) is not None:
        if op.has(Trait.COMMUTES) and given[0] is not given[1] and attempt.is_swapped(op):
            given.reverse()
        writer = builder.current()
        writer.location = writer.location.merge(op.location)  # what the rule builds stands for this op too
    for position in op.attributes.get(ABSENT, ()):
        given.insert(position, None)
    parts: list[Any] = []
    for operand in op.definition.form.operands:
        if operand.kind is operand.VAR_POSITIONAL:
            parts.append(given)
        else:
            parts.append(given.pop(0) if given else None)
    return [*parts, op.attributes]


def _readable(name: str, read: Callable[[Op], object]) -> str:
    """`match` reads what a pattern takes from attributes of its subject, so ops and values get this one."""

    def get(subject: Op | Value) -> object:
        op = _op_of(subject)
        assert op is not None
        return read(op)

    for subject_class in (Op, Value):
        setattr(subject_class, name, property(get))
    return name


@functools.cache
def _part(number: int) -> str:
    return _readable(f"_part{number}", lambda op: _parts(op)[number])


class _Pattern(type):
    matches: Callable[[Op], bool]

    def __instancecheck__(cls, subject: object) -> bool:
        op = _op_of(subject)
        return op is not None and cls.matches(op)


class _Rounded(float):
    """A constant's number. It equals any that would be stored as it."""

    tolerance: float

    def __eq__(self, other: object) -> bool:
        return isinstance(other, int | float) and math.isclose(self, other, rel_tol=self.tolerance)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = float.__hash__


def _is_one_number(op: Op) -> bool:
    array = op.result.constant if len(op.results) == 1 else None
    return array is not None and array.size > 0 and bool((array == array.flat[0]).all())


def _number_of(op: Op) -> object:
    array = op.result.constant
    assert array is not None
    if not is_float(array.dtype):
        return array.flat[0].item()
    number = _Rounded(array.flat[0])
    number.tolerance = _tolerance(array.dtype)
    return number


def _tolerance(dtype: DType) -> float:
    return max(float(float_info(dtype).eps) / 2, _LEAST_TOLERANCE)


def _pattern(name: str, matches: Callable[[Op], bool], parts: Sequence[str]) -> Any:
    return _Pattern(name, (), {"matches": staticmethod(matches), "__match_args__": tuple(parts)})


class Patterns:
    """A pattern for each op, by its name without the dialect. It matches the op, or a value that it gives."""

    number = _pattern("number", _is_one_number, [_readable("_number", _number_of)])
    constant = _pattern(
        "constant",
        lambda op: len(op.results) == 1 and op.result.constant is not None,
        [_readable("_array", lambda op: op.result.constant)],
    )

    def __getattr__(self, name: str) -> Any:
        names = [users_name(f"{dialect}.{name.rstrip('_')}") for dialect in _DIALECTS]
        forms = [DEFINITIONS[full].form for full in names if full in DEFINITIONS]
        if not forms:
            raise AttributeError(f"there is no op {quoted(name)}{did_you_mean(name, self._names())}")
        # Ops of one name in two dialects share a pattern only if they have as many operands.
        count = len(forms[0].operands)
        matched = {form.name for form in forms if len(form.operands) == count}
        return _op_pattern(name, frozenset(matched), count)

    def _names(self) -> list[str]:
        names = [full.rpartition(".")[2] for full in DEFINITIONS if full.partition(".")[0] in _DIALECTS]
        return ["number", *(name + "_" * keyword.iskeyword(name) for name in names)]


@functools.cache
def _op_pattern(name: str, matched: frozenset[str], operands: int) -> Any:
    return _pattern(name, lambda op: op.name in matched, list(map(_part, range(operands + 1))))

"""IR to text. `parser` reads it back."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from stepwell.errors import quoted
from stepwell.ir.attributes import Blob, fingerprint
from stepwell.ir.core import Module, Op, Region, Value
from stepwell.ir.dims.polynomial import Expr
from stepwell.ir.levels import has_kernels
from stepwell.ir.location import Location, Source
from stepwell.ir.records import Record
from stepwell.ir.types import F64, UNTYPED, is_float, name_of

FORMAT_VERSION = 2

LONGEST_RUN = 256
"""How many values one name or one `N x` may stand for."""
_SHORTEST_RUN = 4

T = TypeVar("T")


def print_module(module: Module, *, weights: str | None = None, locations: bool = True) -> str:
    """The module's text. `weights` names the file that holds its blobs."""
    return "\n".join(line for line, _ in module_lines(module, weights=weights, locations=locations)) + "\n"


def module_lines(
    module: Module, *, weights: str | None = None, locations: bool = True
) -> list[tuple[str, Op | None]]:
    """Each line of the module's text, with the op that it shows."""
    header: dict[str, Any] = {"version": FORMAT_VERSION, "target": module.target, "after": module.last_pass}
    if module.reached is not None:
        header["reached"] = module.reached
    if own_ops := {op.name for op in module.walk() if op.definition.is_users}:
        header["own_ops"] = tuple(sorted(own_ops))
    if has_kernels(module):
        header["for_debugging"] = True
    if weights is not None:
        header["weights"] = weights
    lines: list[tuple[str, Op | None]] = [(f"stepwell {print_attribute(header)}", None)]
    aliases = Aliases() if locations else None
    for function in module.body.ops:
        printer = Printer(aliases)
        printer.op(function, "")
        lines += printer.lines
    return lines + [(line, None) for line in (aliases.definitions() if aliases else ())]


def spelled_out(location: Location) -> str:
    """A location in full, so that a line means the same in any text."""
    return f" loc({', '.join(map(_print_source, location.sources))})"


class Aliases:
    """Writes a location only where it changes, and then as a name that the end of the text defines."""

    def __init__(self) -> None:
        self.names: dict[Location, str] = {}
        self.last: Location | None = None

    def __call__(self, location: Location) -> str:
        if location == self.last:
            return ""
        self.last = location
        return f" loc({self.name(location)})"

    def name(self, location: Location) -> str:
        return self.names.setdefault(location, f"#loc{len(self.names)}")

    def definitions(self) -> list[str]:
        """A node that is part of several locations has a name of its own, so that it is written once."""
        counts = Counter(source for location in self.names for source in location.sources)
        shared = {source: self.name(Location((source,))) for source, count in counts.items() if count > 1}

        def parts(sources: Sequence[Source]) -> Iterator[str]:
            for source in sources:
                yield shared[source] if len(sources) > 1 and source in shared else _print_source(source)

        return [
            f"{name} = loc({', '.join(parts(location.sources))})" for location, name in self.names.items()
        ]


class Printer:
    def __init__(self, print_location: Callable[[Location], str] | None = None) -> None:
        self.print_location = print_location
        self.lines: list[tuple[str, Op | None]] = []
        self.names: dict[Value, str] = {}

    def name(self, value: Value) -> str:
        return self.names.setdefault(value, f"%{len(self.names)}")

    def group_name(self, values: Sequence[Value]) -> str:
        """One name for a run of values, which are then used as %7#0, %7#1 and so on."""
        name = self.name(values[0]).partition("#")[0]
        if len(values) > 1:
            self.names.update((value, f"{name}#{k}") for k, value in enumerate(values))
        return name

    def op(self, op: Op, indent: str) -> None:
        results = _runs(op.results, key=lambda value: value.type)
        names = [self.group_name(run) + (f":{len(run)}" if len(run) > 1 else "") for run in results]
        text = indent + (f"{', '.join(names)} = " if names else "") + op.name
        if op.operands:
            operands = [_times(run) + self.name(run[0]) for run in _runs(op.operands, key=id)]
            text += f"({', '.join(operands)})"
        if stated := _stated_attributes(op):
            text += " " + print_attribute(stated)
        if op.results and op.results[0].type is not UNTYPED:
            text += " : " + ", ".join(f"{_times(run)}{run[0].type}" for run in results)
        if self.print_location is not None:
            text += self.print_location(op.location)
        for region in op.regions:
            opening = self.region_opening(region, is_function=op.name == "flow.func")
            self.lines.append((f"{text} {opening}", op))
            for inner in region.ops:
                self.op(inner, indent + "  ")
            text = indent + "}"
        self.lines.append((text, op))

    def region_opening(self, region: Region, *, is_function: bool) -> str:
        # A function's arguments are different things, however alike their types.
        runs = _runs(region.arguments, key=id if is_function else lambda value: value.type)
        return "^(" + ", ".join(f"{self.group_name(run)}: {_times(run)}{run[0].type}" for run in runs) + ") {"


def _runs(items: Sequence[T], key: Callable[[T], object]) -> list[Sequence[T]]:
    """The items one by one, but for long runs of like ones."""
    if len(items) < _SHORTEST_RUN:
        return [[item] for item in items]
    runs: list[Sequence[T]] = []
    for _, group in itertools.groupby(items, key):
        alike = list(group)
        step = 1 if len(alike) < _SHORTEST_RUN else LONGEST_RUN
        runs += [alike[first : first + step] for first in range(0, len(alike), step)]
    return runs


def _times(run: Sequence[object]) -> str:
    return f"{len(run)} x " if len(run) > 1 else ""


def _stated_attributes(op: Op) -> dict[str, Any]:
    """Those that differ from their defaults."""
    defaults = op.definition.defaults
    return {
        key: value
        for key, value in op.attributes.items()
        if key not in defaults
        or type(value) is not type(defaults[key])
        or fingerprint(value) != fingerprint(defaults[key])
    }


def _print_source(source: Source) -> str:
    return f"{quoted(source.name)} {quoted(source.kind)}"


def print_attribute(value: Any) -> str:
    match value:
        case None | bool():
            return str(value).lower()
        case int() | float() | Expr():
            return repr(value)
        case str():
            return quoted(value)
        case tuple():
            return "[" + ", ".join(map(print_attribute, value)) + "]"
        case dict():
            return "{" + ", ".join(f"{key} = {print_attribute(item)}" for key, item in value.items()) + "}"
        case Record():
            return value.kind() + print_attribute(value.stated_fields())
        case np.dtype():
            return name_of(value)
        case Blob() if value.is_inline:
            return f"dense<{value.type}>[{', '.join(_print_elements(value))}]"
        case Blob():
            return f"blob<{value.type}>{quoted(value.name)}"
    raise TypeError(f"{value!r} cannot be an attribute")


def _print_elements(blob: Blob) -> Sequence[str]:
    flat = blob.array.reshape(-1)
    if is_float(flat.dtype) and flat.dtype != F64:
        # The shortest decimal that reads back as the same float32.
        return [repr(float(str(element))) for element in flat.astype(np.float32)]
    return [print_attribute(element) for element in flat.tolist()]

"""IR to text. `parser` reads it back."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from stepwell.errors import quoted
from stepwell.ir.attributes import Blob, fingerprint
from stepwell.ir.core import Module, Op, Region, Value
from stepwell.ir.dims.polynomial import Expr
from stepwell.ir.levels import has_kernels
from stepwell.ir.location import Location
from stepwell.ir.records import Record
from stepwell.ir.types import F64, UNTYPED, is_float, name_of

FORMAT_VERSION = 1


def print_module(module: Module, *, weights: str | None = None, locations: bool = True) -> str:
    """The module's text. `weights` names the file that holds its blobs."""
    return "\n".join(line for line, _ in module_lines(module, weights=weights, locations=locations)) + "\n"


def module_lines(
    module: Module, *, weights: str | None = None, locations: bool = True
) -> list[tuple[str, Op | None]]:
    """Each line of the module's text, with the op that it shows."""
    header: dict[str, Any] = {"version": FORMAT_VERSION, "target": module.target, "after": module.last_pass}
    if has_kernels(module):
        header["for_debugging"] = True
    if weights is not None:
        header["weights"] = weights
    lines: list[tuple[str, Op | None]] = [(f"stepwell {print_attribute(header)}", None)]
    for function in module.body.ops:
        printer = Printer(locations=locations)
        printer.op(function, "")
        lines += printer.lines
    return lines


class Printer:
    def __init__(self, *, locations: bool) -> None:
        self.locations = locations
        self.lines: list[tuple[str, Op | None]] = []
        self.names: dict[Value, str] = {}

    def name(self, value: Value) -> str:
        return self.names.setdefault(value, f"%{len(self.names)}")

    def values(self, values: Iterable[Value]) -> str:
        return ", ".join(map(self.name, values))

    def op(self, op: Op, indent: str) -> None:
        text = indent + (f"{self.values(op.results)} = " if op.results else "") + op.name
        if op.operands:
            text += f"({self.values(op.operands)})"
        if stated := _stated_attributes(op):
            text += " " + print_attribute(stated)
        if op.results and op.results[0].type is not UNTYPED:
            text += " : " + ", ".join(str(result.type) for result in op.results)
        if self.locations:
            text += " " + _print_location(op.location)
        for region in op.regions:
            self.lines.append((f"{text} {self.region_opening(region)}", op))
            for inner in region.ops:
                self.op(inner, indent + "  ")
            text = indent + "}"
        self.lines.append((text, op))

    def region_opening(self, region: Region) -> str:
        return "^(" + ", ".join(f"{self.name(value)}: {value.type}" for value in region.arguments) + ") {"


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


def _print_location(location: Location) -> str:
    return "loc(" + ", ".join(f"{quoted(name)} {quoted(kind)}" for name, kind in location.sources) + ")"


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

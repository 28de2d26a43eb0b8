"""Writes `docs/dialects.md` from the op definitions: `python -m tools.dialects_page`."""

import ast
import dataclasses
import inspect
import itertools
from pathlib import Path

import numpy as np

from stepwell import dialects, nn
from stepwell.dialects.define import BUILDING_BLOCKS
from stepwell.ir.core import DEFINITIONS
from stepwell.ir.records import RECORDS
from stepwell.ir.text.printer import print_attribute

PAGE = Path(__file__).parents[1] / "docs" / "dialects.md"
ORDER = ("nn", "tensor", "arith", "flow", "kernel", "memory", "tile", "loop")

INTRODUCTION = """\
# Dialects

Every op of the IR, from the highest level to the lowest. [tour.md](tour.md) shows them at work, and
`make docs` writes this page from their definitions.

In a signature, the names before `*` are operands and those after it are attributes. `stepwell.nn` has a
function for each `nn` op and each `arith` op but `bitcast`; where its name differs from the op's, the table
gives it. The `nn` ops marked † are building blocks, which the `decompose` pass leaves for `to-primitives`.
"""


def signature(function):
    def bare(parameter):
        default = parameter.default
        shown = Literal(print_attribute(default)) if isinstance(default, np.dtype) else default
        return parameter.replace(annotation=parameter.empty, default=shown)

    return str(inspect.Signature(map(bare, inspect.signature(function).parameters.values())))


class Literal(str):
    __repr__ = str.__str__


def cell(text):
    return " ".join(text.split()).replace("|", r"\|").replace("<", r"\<")


def row(definition):
    build, own = definition.build, definition.name.partition(".")[2]
    public = [name for name in nn.__all__ if getattr(nn, name) is build and name != own]
    notes = "".join(f" (`nn.{name}`)" for name in public)
    # An element op's operands are told by its description.
    parameters = (
        signature(build).replace("(*operands)", "")
        if definition.name.startswith("arith.")
        else signature(build)
    )
    mark = " †" * (definition.name in BUILDING_BLOCKS)
    return f"| `{definition.name}{parameters}`{mark} | {cell(inspect.getdoc(build))}{notes} |\n"


def section(dialect):
    definitions = [
        definition
        for name, definition in sorted(DEFINITIONS.items())
        if name.startswith(f"{dialect}.") and definition.build.__module__.startswith("stepwell.")
    ]
    about = inspect.getdoc(getattr(dialects, dialect))
    return f"\n## {dialect}\n\n{about}\n\n| Op | Meaning |\n|---|---|\n" + "".join(map(row, definitions))


def field_rows(record):
    """A field's description is the string that follows it in its class."""
    (declaration,) = ast.parse(inspect.getsource(record)).body
    for field, about in itertools.pairwise(declaration.body):
        if isinstance(field, ast.AnnAssign):
            default = getattr(record, field.target.id, dataclasses.MISSING)
            shown = "" if default is dataclasses.MISSING else f" = {print_attribute(default)}"
            yield f"| `{field.target.id}{shown}` | {cell(about.value.value)} |\n"


def schedules():
    def part(record):
        title = "Every strategy" if record is dialects.schedules.Strategy else f"`{record.kind()}`"
        about = "" if record is dialects.schedules.Strategy else f"{cell(record.__doc__)}\n\n"
        return f"\n### {title}\n\n{about}| Field | Meaning |\n|---|---|\n" + "".join(field_rows(record))

    return f"\n## Schedules\n\n{inspect.getdoc(dialects.schedules)}\n" + "".join(map(part, RECORDS.values()))


def page():
    return INTRODUCTION + "".join(map(section, ORDER)) + schedules()


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")

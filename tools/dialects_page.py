"""Writes `docs/dialects.md` from the op definitions: `python -m tools.dialects_page`."""

import ast
import dataclasses
import inspect
import itertools
from pathlib import Path

from stepwell import dialects, nn
from stepwell.dialects.define import BUILDING_BLOCKS
from stepwell.ir.attributes import normalize
from stepwell.ir.core import DEFINITIONS
from stepwell.ir.records import RECORDS
from stepwell.ir.text.printer import print_attribute

PAGE = Path(__file__).parents[1] / "docs" / "dialects.md"
ORDER = ("nn", "tensor", "arith", "flow", "kernel", "memory", "tile", "loop")

INTRODUCTION = """\
# Dialects

Every op of the IR, from the highest level to the lowest. [tour.md](tour.md) shows them at work, and
`make docs` writes this page from their definitions.

Each op is shown as it is [written in text](ir-text.md): operands, attributes with their defaults, and
regions after `^`. `?` marks an operand that may be left out, `...` any number of them, and `_` an attribute
that must be given.

`stepwell.nn` has a function for each `nn` op and each `arith` op but `bitcast`, which takes the operands by
position and the attributes as keywords. Where its name differs from the op's, the table gives it. The `nn`
ops marked † are building blocks, which the `decompose` pass leaves for `to-primitives`.
"""


def written(form):
    def operand(parameter):
        if parameter.kind is parameter.VAR_POSITIONAL:
            return f"%{parameter.name}..."
        return f"%{parameter.name}" + "?" * (parameter.default is not parameter.empty)

    def attribute(parameter):
        is_needed = parameter.default is parameter.empty
        return f"{parameter.name} = {'_' if is_needed else print_attribute(normalize(parameter.default))}"

    operands = ", ".join(map(operand, form.operands))
    attributes = ", ".join([*map(attribute, form.attributes.values()), *["..."] * form.has_other_attributes])
    parts = [form.name + (operands and f"({operands})"), attributes and f"{{{attributes}}}"]
    return " ".join(filter(None, [*parts, *(f"^{region}" for region in form.regions)]))


def cell(text):
    return " ".join(text.split()).replace("|", r"\|").replace("<", r"\<")


def row(definition):
    build, own = definition.build, definition.name.partition(".")[2]
    public = [name for name in nn.__all__ if getattr(nn, name) is build and name != own]
    notes = "".join(f" (`nn.{name}`)" for name in public)
    mark = " †" * (definition.name in BUILDING_BLOCKS)
    return f"| `{written(definition.form)}`{mark} | {cell(inspect.getdoc(build))}{notes} |\n"


def section(dialect):
    definitions = [
        definition
        for name, definition in sorted(DEFINITIONS.items())
        if name.startswith(f"{dialect}.") and not definition.is_users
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

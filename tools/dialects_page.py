"""Writes `docs/dialects.md` from the op definitions: `python -m tools.dialects_page`."""

import inspect
from pathlib import Path

import numpy as np

from stepwell import dialects, nn
from stepwell.dialects.define import BUILDING_BLOCKS
from stepwell.ir.core import DEFINITIONS
from stepwell.ir.text.printer import print_attribute

PAGE = Path(__file__).parents[1] / "docs" / "dialects.md"
ORDER = ("nn", "tensor", "arith", "flow", "kernel", "loop")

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


def page():
    return INTRODUCTION + "".join(map(section, ORDER))


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")

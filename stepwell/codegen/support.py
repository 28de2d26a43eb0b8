"""Fills in `support.ll` for one model and target."""

from __future__ import annotations

import itertools
import re
from importlib import resources

from stepwell.codegen.instructions import instructions_for
from stepwell.ir.types import MAX_BYTES
from stepwell.target import Target

ERROR_VALUES, PROFILE, THREADS = 0, 2, 3
"""The fields of the context that generated code uses."""

MOST_ERROR_VALUES = 40


def context_field(field: int) -> str:
    return f"getelementptr %context, ptr %c, i64 0, i32 {field}"


def support_code(target: Target, prefix: str, slots: int) -> str:
    values = {
        "$PREFIX": prefix,
        "$SLOTS": str(max(slots, 1)),
        "$MAX_BYTES": str(MAX_BYTES),
        "$PAUSE": instructions_for(target).pause,
        "$HAS_HUGE_PAGES": str("linux" in target.triple).lower(),
    }
    text = resources.files(__package__).joinpath("support.ll").read_text(encoding="utf-8")
    for placeholder, value in values.items():
        text = text.replace(placeholder, value)
    # `$FIELD(n)` is the address of a field of the context %c, which LLVM wants as an instruction of its own.
    lines, numbers = [], itertools.count()

    def hoist(match: re.Match[str]) -> str:
        name = f"%field{next(numbers)}"
        lines.append(f"  {name} = {context_field(int(match[1]))}")
        return name

    for line in text.splitlines():
        lines.append(re.sub(r"\$FIELD\((\d+)\)", hoist, line))
    return "\n".join(lines)

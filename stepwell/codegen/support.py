"""Fills in the LLVM code that every model links with, for one model and target.

In `context.ll` and `threads.ll`, `$c.NAME` is the address of a field of the context `%c`.
"""

from __future__ import annotations

import functools
import itertools
import re
from importlib import resources

from stepwell.codegen.instructions import instructions_for
from stepwell.ir.types import MAX_BYTES
from stepwell.runtime.program import MOST_ERROR_VALUES
from stepwell.target import Target

# The first three fields are the owner's to use, and part of the .swell format.
_CONTEXT = {
    "error_values": f"[{MOST_ERROR_VALUES} x i64]",  # those that the last error's message shows
    "cancel_hook": "ptr",  # a function that says whether to cancel, or null
    "profile": "ptr",  # nanoseconds by kernel call, when profiling
    "threads": "i64",
    "started": "i64",  # workers, or -1 before the first parallel loop
    "last_poll": "i64",  # when the hook was last asked
    "workers": "ptr",  # the first stands for the calling thread
    "gap_before_job": "[2 x i64]",  # the job has a pair of cache lines to itself
    "job_state": "i64",  # number << 32 | open << 31 | workers inside
    "job_body": "ptr",
    "job_closure": "ptr",
    "job_tasks": "i64",
    "job_grain": "i64",  # how many tasks are taken at once
    "sleepers": "i64",
    "is_ending": "i64",
    "gap_after_job": "[9 x i64]",
    "mutex": "[16 x i64]",
    "condition": "[16 x i64]",
    "slots": "[0 x %slot]",  # as many as @slot_count, each with its memory and its capacity in bytes
}

TYPES = f"%slot = type {{ ptr, i64 }}\n%context = type {{ {', '.join(_CONTEXT.values())} }}"


def context_field(name: str) -> str:
    """The instruction that gives a field's address."""
    return f"getelementptr %context, ptr %c, i64 0, i32 {list(_CONTEXT).index(name)}"


@functools.cache
def _source() -> str:
    files = resources.files(__package__)
    return "\n".join((files / name).read_text(encoding="utf-8") for name in ("context.ll", "threads.ll"))


@functools.cache
def declarations() -> str:
    """What a model's own code calls, for a module that has it elsewhere."""
    signatures = re.findall(r"^define \$LINKAGE (.*) \{$", _source(), re.MULTILINE)
    return "\n".join(f"declare hidden {signature}" for signature in signatures)


def support_code(target: Target, prefix: str, linkage: str) -> str:
    values = {
        "$PREFIX": prefix,
        "$LINKAGE": linkage,
        "$MAX_BYTES": str(MAX_BYTES),
        "$PAUSE": instructions_for(target).pause,
        "$HAS_HUGE_PAGES": str("linux" in target.triple).lower(),
    }
    text = _source()
    for placeholder, value in values.items():
        text = text.replace(placeholder, value)
    lines, numbers = [], itertools.count()

    def hoist(field: re.Match[str]) -> str:
        """LLVM wants an address as an instruction of its own."""
        name = f"%c.{field[1]}{next(numbers)}"
        lines.append(f"  {name} = {context_field(field[1])}")
        return name

    for line in text.splitlines():
        lines.append(re.sub(r"\$c\.(\w+)", hoist, line))
    return "\n".join(lines)

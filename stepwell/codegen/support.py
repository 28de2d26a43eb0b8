"""Fills in the LLVM code that every model links with, for one model and target.

In `context.ll` and `threads.ll`, `$c.NAME` is the address of a field of the context `%c`.
"""

from __future__ import annotations

import itertools
import re
from importlib import resources

from stepwell.codegen.instructions import instructions_for
from stepwell.ir.types import MAX_BYTES
from stepwell.runtime.program import MOST_ERROR_VALUES
from stepwell.target import Target

DECLARED_FOR_KERNELS = "declare hidden void @parallel(ptr, ptr, ptr, i64, i64)"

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
    "slots": "[$SLOTS x %slot]",
}


def context_field(name: str) -> str:
    """The instruction that gives a field's address."""
    return f"getelementptr %context, ptr %c, i64 0, i32 {list(_CONTEXT).index(name)}"


def support_code(target: Target, prefix: str, slots: int, linkage: str) -> str:
    values = {
        "$CONTEXT": ", ".join(_CONTEXT.values()),
        "$PREFIX": prefix,
        "$LINKAGE": linkage,
        "$SLOTS": str(max(slots, 1)),
        "$MAX_BYTES": str(MAX_BYTES),
        "$PAUSE": instructions_for(target).pause,
        "$HAS_HUGE_PAGES": str("linux" in target.triple).lower(),
    }
    files = resources.files(__package__)
    text = "\n".join((files / name).read_text(encoding="utf-8") for name in ("context.ll", "threads.ll"))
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

"""`stepwell explain`"""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Annotated

from typer import Option

from stepwell.cli.loading import remaining_inputs, settled, showing_progress
from stepwell.cli.options import Compiling
from stepwell.cli.samples import completed
from stepwell.debug import page, profiling
from stepwell.dialects.signature import aliases_of, inputs_of
from stepwell.runtime.saving import write_text
from stepwell.runtime.threads import thread_count

_PROFILE_SECONDS = 1.0


def explain(
    options: Compiling,
    out: Annotated[Path, Option("--out", "-o", metavar="PAGE.html", help="The page to write.")],
    profile: Annotated[bool, Option("--profile", help="Also run the model, and time each kernel.")] = False,
) -> None:
    """Write a page that follows each of a model's ops down through the levels, to assembly."""
    options.check_output(out)
    job, given = options.job(), options.arrays()
    times: list[profiling.KernelTime] = []
    with showing_progress(job):
        job, module = settled(job, given)
        if profile:
            arrays = completed(inputs_of(module), remaining_inputs(job, aliases_of(module), given))
            unobserved = dataclasses.replace(job, observers=())
            times = profiling.profile(unobserved, arrays, thread_count(options.threads), _PROFILE_SECONDS)
        text = page.explain(job, module, options.model.resolve().name, times)
    write_text(out, text)

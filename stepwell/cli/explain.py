"""`stepwell explain`"""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from stepwell import profiling
from stepwell.cli import options
from stepwell.cli.loading import showing_progress
from stepwell.cli.samples import completed
from stepwell.debug import page
from stepwell.dialects.graph import signature as signature_of
from stepwell.errors import OptionError, quoted
from stepwell.runtime.threads import thread_count

_PROFILE_SECONDS = 1.0


def explain(
    model: options.ModelPath,
    out: Annotated[Path, typer.Option("--out", "-o", metavar="PAGE.html", help="The page to write.")],
    profile: Annotated[
        bool, typer.Option("--profile", help="Also run the model, and time each kernel.")
    ] = False,
    inputs: options.Inputs = None,
    shape: options.Shapes = None,
    outputs: options.Outputs = None,
    signature: options.Signature = None,
    threads: options.Threads = None,
    target: options.TargetName = None,
    without: options.Without = None,
    dump: options.Dump = None,
) -> None:
    """Write a page that follows each of a model's ops down through the levels, to assembly."""
    job, given = (
        options.make_job(model, shape, outputs, signature, target, without, dump),
        options.read_inputs(inputs),
    )
    times: list[profiling.KernelTime] = []
    with showing_progress(job):
        job, module = options.settled(job, given)
        if profile:
            arrays = completed(signature_of(module)[0], options.remaining_inputs(job, module, given))
            unobserved = dataclasses.replace(job, observers=())
            times = profiling.profile(unobserved, arrays, thread_count(threads), _PROFILE_SECONDS)
        text = page.explain(job, module, model.resolve().name, times)
    try:
        out.write_text(text, encoding="utf-8", newline="")
    except OSError as error:
        raise OptionError(f"cannot write {quoted(str(out))}: {error.strerror}") from None

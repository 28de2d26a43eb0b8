"""`stepwell opt`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from stepwell.cli.loading import settled, showing_progress
from stepwell.cli.options import Tracing, listed
from stepwell.ir.passes import run_passes
from stepwell.lowering.pipeline import lower, remaining_passes


def opt(
    options: Tracing,
    passes: Annotated[list[str] | None, Option(metavar="A,B", help="Run just these passes.")] = None,
    until: Annotated[str | None, Option(metavar="PASS", help="Run the pipeline up to this pass.")] = None,
    out: Annotated[Path | None, Option("--out", "-o", metavar="OUT.ir", help="Save with weights.")] = None,
) -> None:
    """Print a model's IR: as imported or parsed, or after some passes."""
    if passes and until:
        raise typer.BadParameter("give --passes or --until, not both")
    options.check_output(out)
    job = options.job()
    chosen = job.pipeline.until(until) if until else job.pipeline.only(*listed(passes))
    with showing_progress(job):
        _, module = settled(job, options.arrays())
        if len(chosen):
            steps = remaining_passes(chosen, module) if until else chosen.passes
            lower(module, steps, job.target, job.observers)
        else:  # the module keeps its own target, but is still dumped
            run_passes((), module, job.observers)
    if out is None:
        typer.echo(str(module), nl=False)
    else:
        module.save(out)

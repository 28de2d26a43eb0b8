"""`stepwell opt`"""

from __future__ import annotations

import inspect
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from stepwell.cli.loading import settled, showing_progress
from stepwell.cli.options import Tracing, listed
from stepwell.cli.reports import print_table
from stepwell.ir.passes import run_passes
from stepwell.ir.text.printer import print_module
from stepwell.lowering.pipeline import Pipeline, lower, remaining_passes


def _list_passes(is_wanted: bool) -> None:
    if not is_wanted:
        return
    rows = []
    for step in Pipeline.default().passes:
        summary = (inspect.getdoc(step.run) or "").partition("\n")[0]
        rows.append((step.name, "optional" if step.is_optional else "", summary))
    print_table(["pass", "", "what it does"], rows)
    raise typer.Exit


def opt(
    options: Tracing,
    passes: Annotated[list[str] | None, Option(metavar="A,B", help="Run just these, in order.")] = None,
    until: Annotated[str | None, Option(metavar="PASS", help="Run the pipeline up to this pass.")] = None,
    out: Annotated[Path | None, Option("--out", "-o", metavar="OUT.ir", help="Save with weights.")] = None,
    list_passes: Annotated[
        bool, Option("--list-passes", callback=_list_passes, is_eager=True, help="Describe the passes.")
    ] = False,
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
        typer.echo(print_module(module, locations=not options.no_locations), nl=False)
    else:
        module.save(out, locations=not options.no_locations)

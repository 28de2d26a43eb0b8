"""`stepwell opt`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from stepwell.cli import options
from stepwell.cli.loading import showing_progress
from stepwell.ir.passes import run_passes
from stepwell.lowering.pipeline import set_target


def opt(
    model: options.ModelPath,
    passes: Annotated[list[str] | None, typer.Option(metavar="A,B", help="Run just these passes.")] = None,
    until: Annotated[
        str | None, typer.Option(metavar="PASS", help="Run the pipeline up to this pass.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", metavar="OUT.ir", help="Save with weights.")
    ] = None,
    inputs: options.Inputs = None,
    shape: options.Shapes = None,
    outputs: options.Outputs = None,
    signature: options.Signature = None,
    target: options.TargetName = None,
    without: options.Without = None,
    dump: options.Dump = None,
    print_before: options.PrintBefore = None,
    print_after: options.PrintAfter = None,
    print_changed: options.PrintChanged = False,
    print_diff: options.PrintDiff = False,
) -> None:
    """Print a model's IR: as imported or parsed, or after some passes."""
    if passes and until:
        raise typer.BadParameter("give --passes or --until, not both")
    job = options.make_job(model, shape, outputs, signature, target, without, dump)
    job = options.traced(job, print_before, print_after, print_changed, print_diff)
    chosen = job.pipeline.until(until) if until else job.pipeline.only(*options.listed(passes))
    with showing_progress(job):
        _, module = options.settled(job, options.read_inputs(inputs))
        if len(chosen):
            set_target(module, target)
        run_passes(chosen.remaining(module) if until else chosen.passes, module, job.observers)
    if out is None:
        typer.echo(str(module), nl=False)
    else:
        module.save(out)

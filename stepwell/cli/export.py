"""`stepwell export`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from stepwell import export as library
from stepwell.cli import options
from stepwell.cli.loading import showing_progress
from stepwell.errors import quoted


def export(
    model: options.ModelPath,
    out: Annotated[Path, typer.Option("--out", "-o", metavar="DIR", help="The folder to write to.")],
    name: Annotated[
        str | None, typer.Option(help="What its files and functions start with; by default the model's name.")
    ] = None,
    inputs: options.Inputs = None,
    shape: options.Shapes = None,
    outputs: options.Outputs = None,
    signature: options.Signature = None,
    threads: options.Threads = None,
    target: options.TargetName = None,
    without: options.Without = None,
    dump: options.Dump = None,
) -> None:
    """Write a model as a C library with no Python in it.

    The library serves any number of threads, whatever --threads says.
    """
    name = library.library_name(model) if name is None else name
    prefix = library.symbol_prefix(name)
    job = options.make_job(model, shape, outputs, signature, target, without, dump)
    with showing_progress(job):
        job, module = options.settled(job, options.read_inputs(inputs))
        program = job.program(module, prefix=prefix)
    library.export(program, name, out)
    typer.echo(
        f"wrote {quoted(str(out))} for {program.target}; make there builds lib{name}.so and an example"
    )

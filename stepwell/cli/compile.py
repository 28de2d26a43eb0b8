"""`stepwell compile`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from stepwell.cli import options
from stepwell.cli.loading import is_saved, settled_program
from stepwell.errors import quoted
from stepwell.runtime.files import SUFFIX, save_program


def compile(
    model: options.ModelPath,
    out: Annotated[Path, typer.Option("--out", "-o", metavar="FILE.swell", help="Where to save it.")],
    inputs: options.Inputs = None,
    shape: options.Shapes = None,
    outputs: options.Outputs = None,
    signature: options.Signature = None,
    threads: options.Threads = None,
    target: options.TargetName = None,
    without: options.Without = None,
    dump: options.Dump = None,
) -> None:
    """Save a compiled model, for stepwell.load and for the run, bench and inspect commands.

    The file serves any number of threads, whatever --threads says.
    """
    if not is_saved(out):
        raise typer.BadParameter(f"the file's name must end in {SUFFIX}", param_hint="-o")
    job = options.make_job(model, shape, outputs, signature, target, without, dump)
    _, program = settled_program(job, options.read_inputs(inputs))
    save_program(program, out)
    typer.echo(f"wrote {quoted(str(out))} for {program.target} ({out.stat().st_size / 1e6:.1f} MB)")

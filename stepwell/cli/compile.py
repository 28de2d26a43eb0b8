"""`stepwell compile`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from stepwell.cli.loading import is_saved, settled_program
from stepwell.cli.options import Compiling
from stepwell.errors import quoted
from stepwell.runtime.files import SUFFIX, save_program


def compile(
    options: Compiling,
    out: Annotated[Path, Option("--out", "-o", metavar="FILE.swell", help="Where to save it.")],
) -> None:
    """Save a compiled model, for stepwell.load and for the run, bench and inspect commands.

    The file serves any number of threads, whatever --threads says.
    """
    if not is_saved(out):
        raise typer.BadParameter(f"the file's name must end in {SUFFIX}", param_hint="-o")
    options.check_output(out)
    job = options.job()
    _, program = settled_program(job, options.arrays())
    save_program(program, out)
    typer.echo(f"wrote {quoted(str(out))} for {program.target} ({out.stat().st_size / 1e6:.1f} MB)")

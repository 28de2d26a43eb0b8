"""`stepwell export`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from stepwell import export as library
from stepwell.cli.loading import settled, showing_progress
from stepwell.cli.options import Compiling
from stepwell.errors import quoted


def export(
    options: Compiling,
    out: Annotated[Path, Option("--out", "-o", metavar="DIR", help="The folder to write to.")],
    name: Annotated[str | None, Option(help="The library's name; by default the model's.")] = None,
) -> None:
    """Write a model as a C library with no Python in it.

    The library serves any number of threads, whatever --threads says.
    """
    name = library.library_name(options.model) if name is None else name
    prefix = library.symbol_prefix(name)
    job = options.job()
    library.check_folder(out, name)
    with showing_progress(job):
        job, module = settled(job, options.arrays())
        program = job.whole_program(module, prefix=prefix)
    library.export(program, name, out)
    folder = quoted(str(out))
    typer.echo(f"wrote {folder} for {program.target}; make there builds lib{name}.so and an example")

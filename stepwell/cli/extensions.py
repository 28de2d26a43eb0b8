"""The options that come before a command: `--load FILE.py` and `--version`."""

from __future__ import annotations

import runpy
from pathlib import Path
from typing import Annotated

import typer

from stepwell.runtime.saving import protect

_HELP = "Run a file that adds ops, converters or passes, before the command."


def _show_version(is_wanted: bool) -> None:
    if is_wanted:
        from importlib import metadata  # slow to import

        typer.echo(f"stepwell {metadata.version('stepwell')}")
        raise typer.Exit


def load(
    load: Annotated[
        list[Path] | None, typer.Option(metavar="FILE.py", exists=True, dir_okay=False, help=_HELP)
    ] = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    for path in load or ():
        runpy.run_path(str(protect(path)), run_name=path.stem)

"""`stepwell --load FILE.py COMMAND`"""

from __future__ import annotations

import runpy
from pathlib import Path
from typing import Annotated

import typer

from stepwell.runtime.saving import protect

_HELP = "Run a file that adds ops or converters, before the command."


def load(
    load: Annotated[
        list[Path] | None, typer.Option(metavar="FILE.py", exists=True, dir_okay=False, help=_HELP)
    ] = None,
) -> None:
    for path in load or ():
        runpy.run_path(str(protect(path)), run_name=path.stem)

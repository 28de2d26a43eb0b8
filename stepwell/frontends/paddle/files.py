"""Finding a model's files, in any letter case."""

from __future__ import annotations

from pathlib import Path

from stepwell.errors import ModelError, quoted
from stepwell.frontends.provenance import consulted

_PROGRAM_SUFFIXES = (".json", ".pdmodel")


def find_program(path: Path) -> Path:
    """The program file that a path stands for. Of one model in both formats, that is the newer."""
    if path.is_file():
        return path
    if not path.is_dir():
        found = sibling(path, *(path.name + suffix for suffix in _PROGRAM_SUFFIXES))
        if found is None:
            raise ModelError(f"there is no file or folder {quoted(str(path))}")
        return found
    programs = {file.stem: file for file in sorted(path.iterdir(), reverse=True) if _is_program(file)}
    if not programs:
        raise ModelError(f"the folder {quoted(str(path))} holds neither a SavedModel nor a Paddle model")
    if len(programs) > 1:
        names = ", ".join(sorted(quoted(file.name) for file in programs.values()))
        raise ModelError(f"the folder {quoted(str(path))} holds several models; name one of {names}")
    return programs.popitem()[1]


def _is_program(file: Path) -> bool:
    if not file.is_file() or file.name.startswith("."):
        return False
    if file.suffix.lower() == ".json":
        # Models are published beside configuration and vocabulary files that are JSON too.
        return sibling(file, f"{file.stem}.pdiparams") is not None or b'"base_code"' in file.read_bytes()
    return file.suffix.lower() == ".pdmodel" or file.name.lower() == "__model__"


def sibling(path: Path, *names: str) -> Path | None:
    """The first of these files that lies beside a path."""
    present = {file.name.lower(): file for file in path.parent.iterdir()}
    for name in names:
        for file in (path.parent / name, present.get(name.lower())):
            if file is not None and consulted(file).is_file():
                return file
    return None

"""Writing files, so that a failure loses nothing that was there before."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from io import BufferedIOBase
from pathlib import Path

from stepwell.errors import OptionError, quoted, reason


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise OptionError(f"expected a path, not {type(path).__name__}")
    return Path(path)


@contextlib.contextmanager
def reporting(path: Path) -> Iterator[None]:
    """Turn a failure to write at this path into an error for the user."""
    try:
        yield
    except (OSError, ValueError) as error:
        raise OptionError(f"cannot write {quoted(str(path))}: {reason(error)}") from None


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError) as error:
        raise OptionError(f"cannot make the folder {quoted(str(path))}: {reason(error)}") from None


@contextlib.contextmanager
def replacing(path: Path, *, is_durable: bool = True) -> Iterator[BufferedIOBase]:
    """A file that takes this path once it is whole. Whoever has the old one open or mapped keeps that."""
    with reporting(path):
        if path.exists() and not path.is_file():  # a pipe or a device has nothing to lose
            with path.open("wb") as file:
                yield file
            return
        path = Path(os.path.realpath(path))
        partial = path.with_name(f"{path.name[:50]}.{os.urandom(8).hex()}.part")
        try:
            with partial.open("xb") as file:
                if path.exists():
                    partial.chmod(path.stat().st_mode)
                yield file
                if is_durable:
                    file.flush()
                    os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())

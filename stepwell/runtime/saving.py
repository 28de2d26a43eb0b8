"""Writing files, so that a failure loses nothing that was there before."""

from __future__ import annotations

import contextlib
import os
import re
import stat
from collections.abc import Callable, Iterator
from io import BufferedIOBase
from pathlib import Path

from stepwell.errors import OptionError, quoted, reason

inputs: set[tuple[int, ...]] = set()
"""The files that this process has read a model or its inputs from. A file that changes is a new one."""


def _identity(path: Path) -> tuple[int, ...] | None:
    """What a file has in common under all its names and links."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    is_file = stat.S_ISREG(status.st_mode)
    return (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns) if is_file else None


def protect(path: Path) -> Path:
    """Note an input, so that nothing is written over it."""
    if identity := _identity(path):
        inputs.add(identity)
    return path


def check_no_input(path: Path, *others: Path) -> None:
    """Refuse to write over a file that is protected, or that is one of the others."""
    if (identity := _identity(path)) and (identity in inputs or identity in map(_identity, others)):
        raise OptionError(f"cannot write {quoted(str(path))}: it is an input, and would be lost")


def check_replaceable(path: Path, is_ours: Callable[[Path], object]) -> None:
    """Refuse to write under a name that the user did not choose, over a file that we did not write."""
    check_no_input(path)
    with reporting(path):
        if os.path.lexists(path) and not (path.is_file() and is_ours(path)):
            raise OptionError(
                f"cannot write {quoted(str(path))}: a different file of that name is there, and would be "
                "lost; move it, or write elsewhere"
            )


def holds(pattern: str) -> Callable[[Path], object]:
    """A test of whether a file begins as a pattern says."""
    return lambda path: re.match(pattern.encode(), path.read_bytes(), re.DOTALL)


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
    check_no_input(path)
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

"""What a compile rests on besides its request. Frontends report it here, and the cache listens."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from stepwell.errors import quoted
from stepwell.runtime.saving import protect

Stamp = tuple[int, ...] | None

extenders: set[str] = set()
"""Whatever has registered converters or passes from outside stepwell."""


@dataclass
class Provenance:
    files: dict[Path, Stamp] = field(default_factory=dict)
    """Each file that was read or looked for, as it stood just before."""
    warnings: list[str] = field(default_factory=list)
    outcomes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """What was assumed of values that are computed as the model runs."""

    @property
    def size(self) -> int:
        """That of the files, in bytes."""
        return sum(stamp[1] for stamp in self.files.values() if stamp)

    def is_current(self) -> bool:
        return all(_stamp(path) == stamp for path, stamp in self.files.items())


_listener: ContextVar[Provenance | None] = ContextVar("provenance", default=None)


@contextlib.contextmanager
def recording() -> Iterator[Provenance]:
    provenance = Provenance()
    token = _listener.set(provenance)
    try:
        yield provenance
    finally:
        _listener.reset(token)
        if (outer := _listener.get()) is not None:
            outer.files = provenance.files | outer.files


def consulted(path: Path) -> Path:
    """Note that the model depends on what is at this path, or on nothing being there. Call it first."""
    if (provenance := _listener.get()) is not None and path not in provenance.files:
        provenance.files[path] = _stamp(path)
    return protect(path)


def assumed(question: str, outcome: tuple[int, ...]) -> None:
    if (provenance := _listener.get()) is not None:
        provenance.outcomes[question] = outcome


def contents(source: Path | bytes) -> bytes:
    """The bytes of a model's file, which the user may have given in its place."""
    return source if isinstance(source, bytes) else consulted(source).read_bytes()


def named(source: object) -> str:
    """What messages call a model."""
    return quoted(os.fsdecode(source)) if isinstance(source, str | os.PathLike) else "the model in memory"


def warn(message: str) -> None:
    """Warn about a model, now and whenever it is taken from the cache."""
    if (provenance := _listener.get()) is not None:
        provenance.warnings.append(message)
    warnings.warn(message, stacklevel=2)


def _stamp(path: Path) -> Stamp:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns

"""Variables that several signatures of a file use. A compiled model has one signature and its own state."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from stepwell.errors import UnsupportedError, quoted


class Uses(NamedTuple):
    """What a signature does with the file's variables."""

    reads: set[str]
    writes: set[str]
    steps: list[object]
    """Its ops and constants. Signatures with equal steps are two names for one function."""


def check_unshared(chosen: str, signatures: Iterable[str], uses_of: Callable[[str], Uses]) -> None:
    """Refuse a signature that writes what another reads, since the other's model would never see it.

    One that only reads is right as it is, because no model can be made that writes.
    """
    others = [name for name in signatures if name != chosen]
    if not others or not (own := uses_of(chosen)).writes:
        return
    for name in others:
        other = uses_of(name)
        if (shared := own.writes & other.reads) and other.steps != own.steps:
            raise UnsupportedError(
                f"the signature {quoted(chosen)} writes the variable {quoted(min(shared))}, which "
                f"{quoted(name)} reads, and compiled models share no state; export it as the only signature"
            )

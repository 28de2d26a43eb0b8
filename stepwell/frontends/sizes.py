"""The sizes of inputs: those that a file declares, and those that a user gives in their place."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from stepwell.errors import quoted
from stepwell.frontends.options import Size


def is_open(size: Size) -> bool:
    # Some exporters write Python's None as the name of every size that they leave open.
    return size is None or size in ("", "?", "None") or (not isinstance(size, str) and size < 0)


def is_name(size: Size) -> bool:
    return isinstance(size, str) and not is_open(size)


def check_sizes(
    name: str,
    given: Any,
    declared: Sequence[Size] | None,
    error: type[Exception],
    *,
    is_resizable: bool = False,
) -> None:
    """Refuse a shape that is no list of sizes, or that contradicts what the model declares."""
    if not isinstance(given, tuple | list) or not all(isinstance(s, Size | np.integer) for s in given):
        raise error(f"the shape of {quoted(name)} must be a tuple of ints and names, not {given!r}")
    if declared is None:
        return
    if len(declared) != len(given) or (not is_resizable and any(map(contradict, declared, given))):
        raise error(misfit(name, given, declared))


def misfit(name: str, given: Sequence[Size], declared: Sequence[Size]) -> str:
    shown = ["?" if is_open(size) else size for size in declared]
    return f"input {quoted(name)} has the shape {shown}, which {list(given)} does not fit"


def contradict(a: Size, b: Size) -> bool:
    return a != b and not any(is_open(size) or is_name(size) for size in (a, b))


def merged_sizes(
    name: str, declared: Sequence[Size] | None, given: Sequence[Size] | None, renamed: Mapping[Size, Size]
) -> tuple[int | str, ...] | None:
    known = declared if declared is not None else given
    if known is None:
        return None
    unknown = [None] * len(known)
    sizes: list[int | str] = []
    for axis, (old, new) in enumerate(zip(declared or unknown, given or unknown, strict=True)):
        size = renamed.get(old, old) if is_open(new) else new
        if size is None or is_open(size):
            size = f"{name}_dim{axis}"
        sizes.append(size if isinstance(size, str) else int(size))
    return tuple(sizes)

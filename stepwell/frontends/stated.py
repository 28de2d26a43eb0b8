"""What a file states about a node, with a record of what its converter has looked at.

An attribute, input or version that nobody reads may change what an op computes. So after each converter has
run, whatever is still unread refuses the model, unless a waiver says that it makes no difference.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, overload

from stepwell.errors import UnsupportedError, quoted

Key = TypeVar("Key", bound=Hashable)
T = TypeVar("T")


class Stated(Mapping[Key, T]):
    """A node's entries of one sort. Fetching one reads it; listing the keys or testing for one does not."""

    def __init__(
        self,
        what: str,
        entries: Mapping[Key, T],
        unread: set[Key] | None = None,
        plain: Callable[[T], object] = lambda value: value,
    ) -> None:
        """`unread` may leave out entries that only repeat a default. `plain` gives one as waivers do."""
        self.what = what
        self.entries = entries
        self.unread = set(entries) if unread is None else unread
        self.plain = plain

    def __getitem__(self, key: Key) -> T:
        self.unread.discard(key)
        return self.entries[key]

    def __contains__(self, key: object) -> bool:
        return key in self.entries

    def __iter__(self) -> Iterator[Key]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)

    def waive(self, *keys: Key) -> None:
        """Declare that these entries make no difference to this node."""
        self.unread.difference_update(keys)

    def over(self, defaults: Mapping[Key, T]) -> Stated[Key, T]:
        """The same entries and the same record, with defaults for those that are missing."""
        return Stated(self.what, {**defaults, **self.entries}, self.unread, self.plain)


class Operands(Sequence[T]):
    """A node's inputs by position. None stands for one that is left out."""

    def __init__(self, items: Sequence[T]) -> None:
        self._items = items
        self.stated = Stated("input", {k: item for k, item in enumerate(items) if item is not None})

    @overload
    def __getitem__(self, position: int) -> T: ...
    @overload
    def __getitem__(self, position: slice) -> Sequence[T]: ...
    def __getitem__(self, position: int | slice) -> T | Sequence[T]:
        chosen = range(len(self))[position]
        self.stated.waive(*([chosen] if isinstance(chosen, int) else chosen))
        return self._items[position]

    def __len__(self) -> int:
        return len(self._items)


def version(stated: int, newest_known: int) -> Stated[int, int]:
    """An op's version. Its converter answers for those up to the newest known."""
    return Stated("version", {stated: stated} if stated > newest_known else {})


@dataclass(frozen=True)
class Waiver:
    """Entries that make no difference to a result: some whatever they hold, and some at one value."""

    names: re.Pattern[str]
    idle_values: Mapping[str, object]

    def covers(self, stated: Stated[Any, Any], key: Hashable) -> bool:
        if key in self.idle_values:
            return bool(stated.plain(stated.entries[key]) == self.idle_values[str(key)])
        return bool(self.names.fullmatch(f"{stated.what} {key}" if isinstance(key, int) else str(key)))


def require_read(parts: Iterable[Stated[Any, Any]], waivers: Sequence[Waiver]) -> None:
    ignored = [
        f"{stated.what} {key if isinstance(key, int) else quoted(str(key))}"
        for stated in parts
        for key in sorted(stated.unread, key=str)
        if not any(waiver.covers(stated, key) for waiver in waivers)
    ]
    if ignored:
        verb = "is" if len(ignored) == 1 else "are"
        raise UnsupportedError(f"its {' and its '.join(ignored[:8])} {verb} not supported")

"""Where in the user's model an op came from."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from stepwell.errors import quoted

# An op that stands for more nodes than this keeps the first ones, so that merging stays linear.
_MOST_SOURCES = 32


class Source(NamedTuple):
    """One node of the model: its name, and its kind such as "onnx Conv"."""

    name: str
    kind: str

    def __str__(self) -> str:
        return f"node {quoted(self.name)} ({quoted(self.kind)[1:-1]})"


@dataclass(frozen=True, slots=True)
class Location:
    sources: tuple[Source, ...]

    @staticmethod
    def of(name: str, kind: str) -> Location:
        return Location((Source(name, kind),))

    def merge(self, *others: Location) -> Location:
        sources = dict.fromkeys(source for location in (self, *others) for source in location.sources)
        return self if len(sources) == len(self.sources) else Location(tuple(sources)[:_MOST_SOURCES])

    def for_reader(self, reader: Location) -> Location:
        """What a copy of a shared op stands for: the reader's own nodes, if the op was made for them too."""
        own = tuple(source for source in self.sources if source in reader.sources)
        if own:
            return Location(own)
        return reader if len(self.sources) == _MOST_SOURCES else self

    def __str__(self) -> str:
        return ", ".join(map(str, self.sources))

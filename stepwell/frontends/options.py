"""What a user says about a model's inputs and outputs, and what a frontend may still need to know."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from stepwell.errors import OptionError, quoted
from stepwell.runtime.spec import TensorSpec

Size = int | str | None
"""A size as users and files give it. Equal names are one dim; None, "", "?" and -1 are each their own."""


@dataclass(frozen=True)
class ImportOptions:
    shapes: Mapping[str, Sequence[Size]] = field(default_factory=dict)
    constants: Mapping[str, Any] = field(default_factory=dict)
    outputs: Sequence[str] | None = None
    signature: str | None = None
    overridden: frozenset[str] = frozenset()
    """Inputs with a default value that the caller is going to replace."""
    example: tuple[Any, ...] | Mapping[str, Any] | None = None
    """The arguments or keywords to trace a model with, if it is Python code."""


def checked_options(shapes: Any, constants: Any, outputs: Any, signature: Any, example: Any) -> ImportOptions:
    for name, option in (("shapes", shapes), ("constants", constants)):
        if option is not None and not _are_names(option, Mapping):
            raise OptionError(f"{name} must be a dict with the names of inputs as its keys")
    if outputs is not None and not (_are_names(outputs, list, tuple) and outputs):
        raise OptionError("outputs must be a list of one or more names")
    if not isinstance(signature, str | None):
        raise OptionError(f"signature must be a name, not {type(signature).__name__}")
    if not isinstance(example, tuple | None) and not _are_names(example, Mapping):
        raise OptionError("example must be a tuple of arguments or a dict of keywords")
    return ImportOptions(
        dict(shapes or {}), dict(constants or {}), outputs and list(outputs), signature, example=example
    )


def _are_names(given: Any, *kinds: type) -> bool:
    names: Iterable[object] = given
    return isinstance(given, kinds) and all(isinstance(name, str) for name in names)


@dataclass(frozen=True)
class Needs:
    """The inputs whose rank, shape or value a model's structure depends on, and what is known until then."""

    ranks: Sequence[str]
    shapes: Sequence[str]
    values: Sequence[str]
    inputs: Sequence[TensorSpec]
    outputs: Sequence[TensorSpec]
    defaults: Sequence[str]
    aliases: Mapping[str, str]

    def __str__(self) -> str:
        asks = [f"the rank of {quoted(name)} (give shapes= or --shape)" for name in self.ranks]
        asks += [f"the shape of {quoted(name)} (give shapes= or --shape)" for name in self.shapes]
        asks += [f"the value of {quoted(name)} (give constants= or -i)" for name in self.values]
        return "the model's structure depends on " + " and ".join(asks)

    def met_by(self, arrays: Mapping[str, Any]) -> ImportOptions:
        """As much of what is needed as these arrays tell, and no more."""
        known = {name: arrays[alias] for alias, name in self.aliases.items() if alias in arrays}
        known |= arrays
        shapes = {name: (None,) * known[name].ndim for name in self.ranks if name in known}
        shapes |= {name: known[name].shape for name in self.shapes if name in known}
        return ImportOptions(shapes, {name: known[name] for name in self.values if name in known})


class NeedsInputs(OptionError):
    """The model cannot be built until more is known of its inputs."""

    def __init__(self, needs: Needs) -> None:
        super().__init__(needs)
        self.needs = needs

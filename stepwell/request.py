"""What a user asks to have compiled. It imports none of the compiler, so the cache can answer without it."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from stepwell.errors import OptionError, quoted

if TYPE_CHECKING:
    from stepwell.driver import CompileObserver
    from stepwell.ir import Module
    from stepwell.lowering.pipeline import Pipeline
    from stepwell.runtime.spec import TensorSpec

Source: TypeAlias = "str | os.PathLike[str] | Module"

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


def checked_options(shapes: Any, constants: Any, outputs: Any, signature: Any) -> ImportOptions:
    for name, option in (("shapes", shapes), ("constants", constants)):
        if option is not None and not _are_names(option, Mapping):
            raise OptionError(f"{name} must be a dict with the names of inputs as its keys")
    if outputs is not None and not (_are_names(outputs, list, tuple) and outputs):
        raise OptionError("outputs must be a list of one or more names")
    if not isinstance(signature, str | None):
        raise OptionError(f"signature must be a name, not {type(signature).__name__}")
    return ImportOptions(dict(shapes or {}), dict(constants or {}), outputs and list(outputs), signature)


def _are_names(given: Any, *kinds: type) -> bool:
    names: Iterable[object] = given
    return isinstance(given, kinds) and all(isinstance(name, str) for name in names)


@dataclass(frozen=True)
class Request:
    """A model and all that decides its machine code."""

    source: Source
    options: ImportOptions = field(default_factory=ImportOptions)
    target: str | None = None
    pipeline: Pipeline | None = None
    """None for the standard one."""
    observers: Sequence[CompileObserver] = ()

    def with_options(self, **changes: Any) -> Self:
        return dataclasses.replace(self, options=dataclasses.replace(self.options, **changes))

    def knowing(self, more: ImportOptions) -> Self:
        """The request with more of its inputs' shapes and values fixed."""
        shapes = {**self.options.shapes, **more.shapes}
        return self.with_options(shapes=shapes, constants={**self.options.constants, **more.constants})

    def overriding(self, names: Iterable[str]) -> Self:
        return self.with_options(overridden=self.options.overridden.union(names))

    @property
    def framework_path(self) -> str | None:
        """Where the model is, if a framework saved it. None for IR, in a file or in memory."""
        path = os.fspath(self.source) if isinstance(self.source, str | os.PathLike) else None
        return path if isinstance(path, str) and not path.lower().endswith(".ir") else None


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

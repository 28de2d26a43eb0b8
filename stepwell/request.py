"""What a user asks to have compiled. It imports none of the compiler, so the cache can answer without it."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from stepwell.errors import OptionError, quoted

if TYPE_CHECKING:
    from stepwell.dialects.graph import Graph
    from stepwell.driver import CompileObserver
    from stepwell.ir import Module
    from stepwell.lowering.pipeline import Pipeline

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
        if option is not None and not (
            isinstance(option, Mapping) and all(isinstance(k, str) for k in option)
        ):
            raise OptionError(f"{name} must be a dict with the names of inputs as its keys")
    if outputs is not None and not (
        isinstance(outputs, list | tuple) and outputs and all(isinstance(n, str) for n in outputs)
    ):
        raise OptionError("outputs must be a list of one or more names")
    return ImportOptions(dict(shapes or {}), dict(constants or {}), outputs and list(outputs), signature)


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

    @property
    def framework_path(self) -> str | None:
        """Where the model is, if a framework saved it. None for IR, in a file or in memory."""
        path = os.fspath(self.source) if isinstance(self.source, str | os.PathLike) else None
        return path if isinstance(path, str) and not path.lower().endswith(".ir") else None


class NeedsInputs(OptionError):
    """The model cannot be built until more is known of its inputs."""

    def __init__(
        self, graph: Graph, ranks: Sequence[str], shapes: Sequence[str], values: Sequence[str]
    ) -> None:
        asks = [f"the rank of {quoted(name)} (give shapes= or --shape)" for name in ranks]
        asks += [f"the shape of {quoted(name)} (give shapes= or --shape)" for name in shapes]
        asks += [f"the value of {quoted(name)} (give constants= or -i)" for name in values]
        super().__init__("the model's structure depends on " + " and ".join(asks))
        self.ranks, self.shapes, self.values = tuple(ranks), tuple(shapes), tuple(values)
        self.inputs, self.output_names = tuple(graph.specs), tuple(graph.output_names)
        self.defaults, self.aliases = tuple(graph.defaults), dict(graph.aliases)

    def __reduce__(self) -> tuple[object, ...]:
        return NeedsInputs.__new__, (NeedsInputs, *self.args), vars(self)

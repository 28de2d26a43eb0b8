"""What a user asks to have compiled. It imports none of the compiler, so the cache can answer without it."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from stepwell.frontends.options import ImportOptions

if TYPE_CHECKING:
    from stepwell.driver.job import CompileObserver
    from stepwell.ir import Module
    from stepwell.lowering.pipeline import Pipeline

Source: TypeAlias = "str | os.PathLike[str] | Module"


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

"""What a user asks to have compiled. It imports none of the compiler, so the cache can answer without it."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from stepwell.frontends.options import ImportOptions

if TYPE_CHECKING:
    from stepwell.driver.job import CompileObserver
    from stepwell.ir import Module
    from stepwell.lowering.pipeline import Pipeline

Source: TypeAlias = "str | os.PathLike[str] | bytes | Module | object"
"""An object is a framework's own, of a class that `frontends.formats` lists."""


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
    def path(self) -> Path | None:
        """Where the model is, unless it is in memory."""
        return Path(os.fsdecode(self.source)) if isinstance(self.source, str | os.PathLike) else None

    @property
    def is_ir(self) -> bool:
        if self.path is not None:
            return self.path.suffix.lower() == ".ir"
        from stepwell.ir import Module  # the cache never answers for a model in memory

        return isinstance(self.source, Module)

    @property
    def framework_path(self) -> Path | None:
        """Where the model is, if a framework saved it."""
        return None if self.is_ir else self.path

"""Takes a model from its source through the passes to a program."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from stepwell.codegen.machine import build_program
from stepwell.codegen.translate import Translation, translate
from stepwell.dialects.graph import ImportOptions
from stepwell.errors import OptionError, quoted
from stepwell.frontends import import_file
from stepwell.frontends.ir import apply_options
from stepwell.ir import Module
from stepwell.ir.files import load_module
from stepwell.ir.passes import Observer
from stepwell.ir.verifier import verify
from stepwell.lowering.pipeline import Pipeline
from stepwell.runtime.program import Program
from stepwell.target import target_named

Source = str | os.PathLike[str] | Module


class CompileObserver(Observer):
    """Also sees the LLVM module."""

    def translated(self, module: Module, translation: Translation) -> None:
        """The loops have been translated, and are about to become machine code."""


@dataclass(frozen=True)
class Job:
    """A model and all that decides its machine code."""

    source: Source
    options: ImportOptions = field(default_factory=ImportOptions)
    target: str | None = None
    pipeline: Pipeline = field(default_factory=Pipeline.default)
    observers: Sequence[CompileObserver] = ()

    def with_options(self, **changes: object) -> Job:
        return dataclasses.replace(self, options=dataclasses.replace(self.options, **changes))  # type: ignore[arg-type]

    def imported(self) -> Module:
        """A module that the caller may change. Raises `NeedsInputs` if the options say too little."""
        if isinstance(self.source, Module):
            module = self.source.copy()
        elif not isinstance(self.source, str | os.PathLike):
            raise OptionError(f"a model is a path or a Module, not {type(self.source).__name__}")
        elif Path(self.source).suffix.lower() == ".ir":
            module = load_module(Path(self.source))
        else:
            return import_file(Path(self.source), self.options)
        verify(module)
        return apply_options(module, self.options)

    def translated(self, module: Module, *, prefix: str = "stepwell", profile: bool = False) -> Translation:
        """Lower a module in place, and translate it to LLVM."""
        self.pipeline.run_in_place(module, self.target, self.observers)
        if "input_types" not in module.main.attributes:
            raise OptionError(
                f"the pipeline ends at {quoted(module.last_pass)}, before the model has become loops"
            )
        translation = translate(module, target_named(module.target), prefix=prefix, profile=profile)
        for observer in self.observers:
            observer.translated(module, translation)
        return translation

    def program(self, module: Module) -> Program:
        return build_program(module, self.translated(module))

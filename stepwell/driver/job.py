"""Takes a model from its source through the passes to a program."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from stepwell.codegen.machine import build_program
from stepwell.codegen.pieces import Pieces
from stepwell.codegen.translate import translate
from stepwell.codegen.translation import Translation
from stepwell.dialects.signature import weight_type_of
from stepwell.driver.request import Request
from stepwell.errors import OptionError, quoted
from stepwell.frontends.formats import import_source
from stepwell.frontends.ir import apply_options
from stepwell.frontends.options import ImportOptions
from stepwell.frontends.state import imported_with_state
from stepwell.ir import Module
from stepwell.ir.levels import has_kernels, is_loops
from stepwell.ir.passes import Observer
from stepwell.ir.text.files import load_module
from stepwell.ir.verifier import verify
from stepwell.lowering.loops.program import listener
from stepwell.lowering.pipeline import PASSES, Pipeline, lower, remaining_passes
from stepwell.runtime import garbage
from stepwell.runtime.files import SUFFIX
from stepwell.runtime.program import Program
from stepwell.target import target_named

# Holding less than this twice is not worth the time of a collection.
_LARGE_WEIGHT_BYTES = 64 << 20


class CompileObserver(Observer):
    """Also sees the LLVM module."""

    is_dispensable = False
    """Whether a program may come from the cache, leaving this observer with nothing to see."""

    def translated(self, module: Module, translation: Translation) -> None:
        """The loops have been translated, and are about to become machine code."""


@dataclass(frozen=True)
class Job(Request):
    """A request, with the means to carry it out."""

    pipeline: Pipeline = field(default_factory=Pipeline.default)

    reading: Callable[[Path], Path] = Path
    """Is told of each file that IR is read from."""

    @classmethod
    def of(cls, request: Request) -> Job:
        if isinstance(request, Job):
            return request
        pipeline = Pipeline.default() if request.pipeline is None else request.pipeline
        if not isinstance(pipeline, Pipeline):
            raise OptionError(f"pipeline must be a Pipeline, not {type(pipeline).__name__}")
        return cls(request.source, request.options, request.target, pipeline, request.observers)

    def imported(self) -> Module:
        """A module that the caller may change. Raises `NeedsInputs` if the options say too little."""
        options = self.options
        module = imported_with_state(self._read, options) if options.state else self._read(options)
        if options.weights not in (None, weight_type_of(module)):
            if has_kernels(module) or "narrow-weights" in (module.last_pass, module.reached):
                raise OptionError('weights cannot be changed once a module has had the pass "narrow-weights"')
            module.main.attributes = {**module.main.attributes, "weights": options.weights}
        return module

    def _read(self, options: ImportOptions) -> Module:
        if self.path is not None and self.path.suffix.lower() == SUFFIX:
            raise OptionError(
                f"{quoted(str(self.path))} is compiled already: stepwell.load and the run, bench and "
                "inspect commands take it, and all else needs the model that it came from"
            )
        if isinstance(self.source, Module):
            module = self.source.copy()
        elif self.path is not None and self.is_ir:
            module = load_module(self.path, self.reading)
        else:
            return import_source(self.path or self.source, options)
        verify(module)
        return apply_options(module, options)

    def translated(self, module: Module, *, prefix: str = "stepwell", profile: bool = False) -> Translation:
        """Lower a module in place, and translate it to LLVM."""
        self._lower(module)
        translation = translate(module, target_named(module.target), prefix=prefix, profile=profile)
        for observer in self.observers:
            observer.translated(module, translation)
        return translation

    def _lower(self, module: Module) -> None:
        passes = remaining_passes(self.pipeline, module)
        lower(module, passes, self.target, self.observers, is_trusted=not self.is_ir)
        if not is_loops(module):
            last = quoted(module.last_pass)
            raise OptionError(f"the pipeline ends at {last}, before the model has become loops")

    def whole_program(self, module: Module, *, prefix: str = "stepwell") -> Program:
        """A program of one object file."""
        return build_program(module, self.translated(module, prefix=prefix))

    def program(self, module: Module) -> Program:
        """It uses the module up. Unless something must see all the loops first, code is made as they come."""
        passes = remaining_passes(self.pipeline, module)
        is_watched = not all(observer.is_dispensable for observer in self.observers)
        # A user's pass may change the loops, or write them twice.
        is_standard = all(step in PASSES for step in passes) and tuple(passes[-1:]) == PASSES[-1:]
        if is_watched or not is_standard:
            return self.whole_program(module)
        target = target_named(module.target if has_kernels(module) else self.target)
        translation = Translation(target, "stepwell", is_profiled=False, linkage="hidden")
        with contextlib.closing(Pieces(translation, module)) as pieces:
            token = listener.set(pieces.add)
            try:
                self._lower(module)
            finally:
                listener.reset(token)
            for observer in self.observers:
                observer.translated(module, translation)
            _let_go_of_weights(module, translation)
            return build_program(module, translation, pieces.object_files)


def _let_go_of_weights(module: Module, translation: Translation) -> None:
    """Leave them to the translation alone. The ops that passes have replaced hold them too."""
    for op in module.main.walk():
        if op.name == "loop.weights":
            op.attributes = {}
    if translation.weight_bytes >= _LARGE_WEIGHT_BYTES:
        garbage.collect(translation.weight_bytes)

"""Writes a module to a folder after every pass."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from stepwell.codegen.machine import assembly
from stepwell.codegen.translate import Translation
from stepwell.driver import CompileObserver
from stepwell.errors import OptionError, quoted
from stepwell.ir import Module
from stepwell.ir.files import save_module
from stepwell.ir.passes import Pass


class Dumper(CompileObserver):
    verifies = True

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder, self.count = Path(folder), 0

    def begin(self, module: Module, passes: Sequence[Pass]) -> None:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise OptionError(
                f"cannot make the folder {quoted(str(self.folder))}: {error.strerror}"
            ) from None
        self.count = 0
        save_module(module, self.next_path("import.ir"), "weights.npz")

    def after(self, step: Pass, module: Module, seconds: float) -> None:
        save_module(module, self.next_path(f"{step.name}.ir"), "weights.npz")

    def translated(self, module: Module, translation: Translation) -> None:
        self.next_path("llvm.ll").write_text(translation.text, encoding="utf-8")
        self.next_path("assembly.s").write_text(assembly(translation), encoding="utf-8")

    def next_path(self, name: str) -> Path:
        self.count += 1
        return self.folder / f"{self.count - 1:02}-{name}"

"""Shows a module as it goes through the passes: in a folder, or on the terminal."""

from __future__ import annotations

import difflib
import os
import re
import sys
from collections.abc import Collection, Sequence

from stepwell.codegen.machine import assembly
from stepwell.codegen.translation import Translation
from stepwell.driver.job import CompileObserver
from stepwell.ir import Module, Value
from stepwell.ir.passes import Pass
from stepwell.ir.text.files import save_module
from stepwell.ir.text.printer import Printer
from stepwell.runtime.saving import as_path, make_folder, write_text


class Dumper(CompileObserver):
    """Writes the IR after every pass, then LLVM IR and assembly. `passes.txt` lists what it has written."""

    verifies = True

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = as_path(folder)
        self.rows: list[str] = []

    def begin(self, module: Module, passes: Sequence[Pass]) -> None:
        make_folder(self.folder)
        self.rows = []
        self.save("import", module, "")

    def after(self, step: Pass, module: Module, seconds: float) -> None:
        self.save(step.name, module, f"{1e3 * seconds:.1f}")

    def translated(self, module: Module, translation: Translation) -> None:
        # One at a time, so that text which LLVM refuses is there to be read.
        self.write(self.listed("llvm.ll"), translation.text)
        text = assembly(translation)
        self.write(self.listed("assembly.s"), text)

    def save(self, name: str, module: Module, milliseconds: str) -> None:
        ops = sum(1 for _ in module.body.walk())
        name = self.listed(re.sub(r"[^\w-]", "_", name) + ".ir", milliseconds, str(ops))
        save_module(module, self.folder / name, "weights.npz")

    def listed(self, name: str, milliseconds: str = "", ops: str = "") -> str:
        """Number a file and add it to the table, which is rewritten each time so as to outlive a crash."""
        name = f"{len(self.rows):02}-{name}"
        self.rows.append(_row(name, milliseconds, ops))
        self.write("passes.txt", "".join([_row("file", "ms", "ops"), *self.rows]))
        return name

    def write(self, name: str, text: str) -> None:
        write_text(self.folder / name, text)


def _row(name: str, milliseconds: str, ops: str) -> str:
    return f"{name:<28} {milliseconds:>9} {ops:>8}".rstrip() + "\n"


class Tracer(CompileObserver):
    """Prints the IR around chosen passes to standard error.

    A value keeps its name from one printing to the next, so that a diff shows only what a pass did.
    """

    verifies = True

    def __init__(
        self, before: Collection[str], after: Collection[str], *, if_changed: bool, as_diff: bool
    ) -> None:
        self.shown_before, self.shown_after = before, after
        self.if_changed, self.as_diff = if_changed or as_diff, as_diff
        self.names: dict[Value, str] = {}
        self.earlier: list[str] = []

    def before(self, step: Pass, module: Module) -> None:
        if step.name in self.shown_before or (self.if_changed and step.name in self.shown_after):
            self.earlier = self.lines(module)
        # Whether a pass changes anything is known only after it, but a pass that crashes has no after.
        if step.name in self.shown_before:
            self.show(f"before {step.name}", self.earlier)

    def after(self, step: Pass, module: Module, seconds: float) -> None:
        if step.name not in self.shown_after:
            return
        lines = self.lines(module)
        if self.if_changed and lines == self.earlier:
            return
        if self.as_diff:
            lines = list(difflib.unified_diff(self.earlier, lines, lineterm="", n=1))[2:]
        self.show(f"after {step.name}", lines)

    def lines(self, module: Module) -> list[str]:
        printer = Printer(locations=True)
        printer.names = self.names
        for function in module.body.ops:
            printer.op(function, "")
        return [line for line, _ in printer.lines]

    def show(self, title: str, lines: Sequence[str]) -> None:
        print(f"// {title}", *lines, "", sep="\n", file=sys.stderr)

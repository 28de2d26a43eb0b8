"""Shows a module as it goes through the passes: in a folder, or on the terminal."""

from __future__ import annotations

import difflib
import os
import re
import sys
from collections.abc import Collection, Sequence
from pathlib import Path

from stepwell.codegen.machine import assembly
from stepwell.codegen.translation import Translation
from stepwell.driver.job import CompileObserver
from stepwell.ir import Module, Value
from stepwell.ir.passes import Pass
from stepwell.ir.text.files import is_weights_file, save_module
from stepwell.ir.text.printer import Aliases, Printer, spelled_out
from stepwell.runtime.saving import as_path, check_no_input, check_replaceable, holds, make_folder, write_text


class Dumper(CompileObserver):
    """Writes the IR after every pass, then LLVM IR and assembly. `passes.txt` lists what it has written."""

    verifies = True

    def __init__(
        self, folder: str | os.PathLike[str], source: Path | None = None, *, locations: bool = True
    ) -> None:
        self.folder = as_path(folder)
        self.source = source
        self.locations = locations
        self.rows: list[str] = []

    def begin(self, module: Module, passes: Sequence[Pass]) -> None:
        self.check_folder(passes)
        make_folder(self.folder)
        self.rows = []
        self.save("import", module, "")

    def check_folder(self, passes: Sequence[Pass]) -> None:
        """Refuse before anything is written, if a file would be lost."""
        steps = ["import", *(step.name for step in passes)]
        files = [(_ir_name(step), holds(r"stepwell \{[^\n]*after = ")) for step in steps]
        files += [
            ("llvm.ll", holds(r"target triple.*@stepwell\w*_run\(")),
            ("assembly.s", holds(r".*stepwell\w*_run:")),
        ]
        for number, (name, is_ours) in enumerate(files):
            path = self.folder / _numbered(number, name)
            check_no_input(path, *filter(None, [self.source]))
            check_replaceable(path, is_ours)
        check_replaceable(self.folder / "passes.txt", holds(re.escape(_HEADING)))
        # It is only ever added to, so it may be an input too.
        if not is_weights_file(self.folder / "weights.npz"):
            check_replaceable(self.folder / "weights.npz", is_weights_file)

    def after(self, step: Pass, module: Module, seconds: float) -> None:
        self.save(step.name, module, f"{1e3 * seconds:.1f}")

    def translated(self, module: Module, translation: Translation) -> None:
        # One at a time, so that text which LLVM refuses is there to be read.
        self.write(self.listed("llvm.ll"), translation.text)
        text = assembly(translation)
        self.write(self.listed("assembly.s"), text)

    def save(self, name: str, module: Module, milliseconds: str) -> None:
        ops = sum(1 for _ in module.body.walk())
        name = self.listed(_ir_name(name), milliseconds, str(ops))
        save_module(module, self.folder / name, "weights.npz", locations=self.locations)

    def listed(self, name: str, milliseconds: str = "", ops: str = "") -> str:
        """Number a file and add it to the table, which is rewritten each time so as to outlive a crash."""
        name = _numbered(len(self.rows), name)
        self.rows.append(_row(name, milliseconds, ops))
        self.write("passes.txt", "".join([_HEADING, *self.rows]))
        return name

    def write(self, name: str, text: str) -> None:
        write_text(self.folder / name, text)


def _ir_name(step: str) -> str:
    return re.sub(r"[^\w-]", "_", step) + ".ir"


def _numbered(number: int, name: str) -> str:
    return f"{number:02}-{name}"


def _row(name: str, milliseconds: str, ops: str) -> str:
    return f"{name:<28} {milliseconds:>9} {ops:>8}".rstrip() + "\n"


_HEADING = _row("file", "ms", "ops")


class Tracer(CompileObserver):
    """Prints the IR around chosen passes to standard error.

    A value keeps its name from one printing to the next, so that a diff shows only what a pass did.
    """

    verifies = True

    def __init__(
        self,
        before: Collection[str],
        after: Collection[str],
        *,
        if_changed: bool,
        as_diff: bool,
        locations: bool,
    ) -> None:
        self.locations = locations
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
        # Aliases are numbered anew each time, so a diff spells its locations out.
        aliases = Aliases()
        print_location = spelled_out if self.as_diff else aliases
        printer = Printer(print_location if self.locations else None)
        printer.names = self.names
        for function in module.body.ops:
            printer.op(function, "")
        return [line for line, _ in printer.lines] + aliases.definitions()

    def show(self, title: str, lines: Sequence[str]) -> None:
        print(f"// {title}", *lines, "", sep="\n", file=sys.stderr)

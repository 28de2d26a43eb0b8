"""Shows on a terminal how far a compile has come."""

from __future__ import annotations

from collections.abc import Sequence

import rich.console
import rich.progress

from stepwell.codegen.translation import Translation
from stepwell.driver.job import CompileObserver
from stepwell.ir import Module
from stepwell.ir.passes import Pass


class Progress(CompileObserver):
    is_dispensable = True

    def __init__(self) -> None:
        console = rich.console.Console(stderr=True)
        self.bar = rich.progress.Progress(
            rich.progress.SpinnerColumn(),
            rich.progress.TextColumn("{task.description:<18}", markup=False),
            rich.progress.BarColumn(),
            rich.progress.TimeElapsedColumn(),
            console=console,
            transient=True,
            disable=not console.is_terminal,
        )
        self.task = self.bar.add_task("import", total=None)

    def start(self) -> None:
        self.bar.start()

    def begin(self, module: Module, passes: Sequence[Pass]) -> None:
        self.bar.update(self.task, total=len(passes) + 1, completed=0)

    def before(self, step: Pass, module: Module) -> None:
        self.bar.update(self.task, description=step.name)

    def after(self, step: Pass, module: Module, seconds: float) -> None:
        self.bar.advance(self.task)

    def translated(self, module: Module, translation: Translation) -> None:
        self.bar.update(self.task, description="machine code")

    def stop(self) -> None:
        if not self.bar.disable:
            self.bar.stop()

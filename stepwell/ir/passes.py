"""The pass manager."""

from __future__ import annotations

import gc
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from stepwell.errors import CompilerError, ModelError, OptionError, StepwellError, quoted
from stepwell.ir.core import Module
from stepwell.ir.verifier import verify


@dataclass(frozen=True)
class Pass:
    """A named function that changes a module in place."""

    name: str
    run: Callable[[Module], object]
    is_optional: bool = True
    leaves: tuple[str, ...] | None = None
    """The dialects that may remain after it, or None for any."""


class Observer:
    """Is told of each pass as a pipeline runs. Dumps, progress bars and checkers derive from this."""

    verifies = False
    """Whether the module should be verified after each pass."""

    def begin(self, module: Module, passes: Sequence[Pass]) -> None:
        """The pipeline is about to run these passes."""

    def before(self, step: Pass, module: Module) -> None:
        """A pass is about to run."""

    def after(self, step: Pass, module: Module, seconds: float) -> None:
        """A pass has run."""


class PassList:
    """An immutable sequence of passes. Iterating gives their names."""

    def __init__(self, passes: Iterable[Pass]) -> None:
        self.passes = tuple(passes)
        if len(set(self)) < len(self.passes):
            raise OptionError("two passes have the same name")

    def __iter__(self) -> Iterator[str]:
        return (step.name for step in self.passes)

    def __len__(self) -> int:
        return len(self.passes)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self)})"

    def _position(self, name: str) -> int:
        if name not in self:
            raise OptionError(f"there is no pass {quoted(str(name))}; the passes are {', '.join(self)}")
        return list(self).index(name)

    def without(self, *names: str) -> Self:
        """The pipeline less these optional passes."""
        for name in names:
            if not self.passes[self._position(name)].is_optional:
                optional = ", ".join(step.name for step in self.passes if step.is_optional)
                raise OptionError(f"the pass {quoted(name)} is required; the optional ones are {optional}")
        return type(self)(step for step in self.passes if step.name not in names)

    def until(self, name: str) -> Self:
        """The pipeline up to and including a pass."""
        return type(self)(self.passes[: self._position(name) + 1])

    def only(self, *names: str) -> Self:
        """Just these passes, in this order."""
        return type(self)(self.passes[self._position(name)] for name in names)

    def with_pass(self, step: Pass, *, after: str) -> Self:
        """The pipeline with one more pass."""
        if not isinstance(step, Pass):
            raise OptionError(f"a pass is given as Pass(name, function), not as {type(step).__name__}")
        position = self._position(after) + 1
        return type(self)([*self.passes[:position], step, *self.passes[position:]])


def run_passes(passes: Sequence[Pass], module: Module, observers: Sequence[Observer] = ()) -> None:
    """Run passes on a module in place."""
    for observer in observers:
        observer.begin(module, passes)
    # Passes allocate many small objects that stay alive; collecting among them took a third of the time.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        for step in passes:
            for observer in observers:
                observer.before(step, module)
            start = time.perf_counter()
            _run_pass(step, module, verifies=any(observer.verifies for observer in observers))
            seconds = time.perf_counter() - start
            for observer in observers:
                observer.after(step, module, seconds)
    finally:
        if was_collecting:
            gc.enable()


def _run_pass(step: Pass, module: Module, *, verifies: bool) -> None:
    crashed = f"the pass {quoted(step.name)} crashed"
    try:
        step.run(module)
    except CompilerError as error:
        raise CompilerError(f"{crashed}: {error}") from error.__cause__
    except StepwellError:
        raise
    except Exception as error:
        raise CompilerError(f"{crashed}: {error!r}") from error
    module.last_pass = step.name
    for op in module.body.walk() if step.leaves else ():
        if op.dialect not in (step.leaves or ()):
            raise CompilerError(f"the pass {quoted(step.name)} left {op.name} from {op.location}")
    # A user's pass, which names no dialects, is always checked.
    if verifies or step.leaves is None:
        try:
            verify(module)
        except ModelError as error:
            raise CompilerError(f"the pass {quoted(step.name)} left invalid IR: {error}") from error

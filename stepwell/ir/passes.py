"""The pass manager."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from stepwell.errors import CompilerError, ModelError, OptionError, StepwellError, quoted
from stepwell.ir.core import Module
from stepwell.ir.verifier import verify
from stepwell.runtime import garbage


@dataclass(frozen=True)
class Pass:
    """A named function that changes a module in place."""

    name: str
    run: Callable[[Module], object]
    is_optional: bool = True
    leaves: tuple[str, ...] | None = None
    """The dialects that may remain after it, or None for any."""


@dataclass(frozen=True, kw_only=True)
class Substitute(Pass):
    """A pass that has taken the place of another, and so must do its work."""

    original: Pass


@dataclass(frozen=True, kw_only=True)
class Planned(Pass):
    """A pass at its place in one run."""

    reached: str
    """The standard pass that the module will then have come to."""
    accepted: frozenset[str]
    """The dialects that the passes after it can take."""
    is_aside: bool = False
    """Whether nobody asked for it, so that it is no place to resume from."""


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
        named = {step.name: step for step in self.passes}
        for step in self.passes:
            if step != named[step.name]:
                raise OptionError(f"two different passes are named {quoted(step.name)}")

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
        """Just these passes, in this order. One may be named several times."""
        return type(self)(self.passes[self._position(name)] for name in names)

    def with_pass(
        self, step: Pass, *, after: str | None = None, before: str | None = None, replacing: str | None = None
    ) -> Self:
        """The pipeline with one more pass, after or before the first of a name, or in place of it."""
        if not isinstance(step, Pass):
            raise OptionError(f"a pass is given as Pass(name, function), not as {type(step).__name__}")
        neighbours = [name for name in (after, before, replacing) if name is not None]
        if len(neighbours) != 1:
            raise OptionError("a pass needs just one of after=, before= and replacing=")
        position = self._position(neighbours[0])
        if replacing is not None:
            substitute = _standing_for(self.passes[position], step)
            return type(self)(substitute if other.name == replacing else other for other in self.passes)
        if after is not None:
            position += 1
        return type(self)([*self.passes[:position], step, *self.passes[position:]])


def _standing_for(old: Pass, new: Pass) -> Substitute:
    original = old.original if isinstance(old, Substitute) else old
    return Substitute(new.name, new.run, old.is_optional and new.is_optional, new.leaves, original=original)


def run_passes(passes: Sequence[Pass], module: Module, observers: Sequence[Observer] = ()) -> None:
    """Run passes on a module in place."""
    for observer in observers:
        observer.begin(module, passes)
    with garbage.paused():
        for step in passes:
            for observer in observers:
                observer.before(step, module)
            start = time.perf_counter()
            _run_pass(step, module, verifies=any(observer.verifies for observer in observers))
            seconds = time.perf_counter() - start
            for observer in observers:
                observer.after(step, module, seconds)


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
    _note_progress(step, module)
    _check_dialects(step, module)
    # A user's pass, which names no dialects, is always checked.
    if verifies or step.leaves is None:
        try:
            verify(module)
        except ModelError as error:
            raise CompilerError(f"the pass {quoted(step.name)} left invalid IR: {error}") from error


def _note_progress(step: Pass, module: Module) -> None:
    if not isinstance(step, Planned):
        module.last_pass = step.name
        module.reached = None
        return
    if not step.is_aside:
        module.last_pass = step.name
    module.reached = None if step.reached == module.last_pass else step.reached


def _check_dialects(step: Pass, module: Module) -> None:
    accepted = step.accepted if isinstance(step, Planned) else None
    for op in module.walk():
        dialect = op.dialect
        is_declared = not step.leaves or dialect in step.leaves
        if is_declared and (accepted is None or dialect in accepted):
            continue
        message = f"the pass {quoted(step.name)} left {op.name} from {op.location}"
        if is_declared:
            message += f", where only {', '.join(sorted(accepted or ()))} ops can be"
        raise CompilerError(message)

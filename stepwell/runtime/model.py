"""The object that users call."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from stepwell.errors import InputError, quoted
from stepwell.runtime.executable import Array, Executable
from stepwell.runtime.files import save_program
from stepwell.runtime.program import Program
from stepwell.runtime.spec import TensorSpec, described
from stepwell.runtime.threads import thread_count


class Model:
    """A compiled model. It may be called from many threads at once, used after a fork, and pickled."""

    # Loaded at the first call, so that a model for another CPU can still be saved or sent there.
    _executable: Executable | None = None

    def __init__(self, program: Program, threads: int | None) -> None:
        self._program, self._threads = program, threads

    def _loaded(self) -> Executable:
        # Threads that make the first call together must end up with one executable, since it has the state.
        made = Executable(self._program, thread_count(self._threads))
        kept: Executable = vars(self).setdefault("_executable", made)
        return kept

    @property
    def inputs(self) -> list[TensorSpec]:
        return list(self._program.inputs)

    @property
    def outputs(self) -> list[TensorSpec]:
        return list(self._program.outputs)

    def run(self, inputs: Mapping[str, Any]) -> list[Array]:
        """New arrays for the outputs, in the model's own order."""
        return (self._executable or self._loaded()).run(inputs)

    def __call__(self, /, *positional: Any, **named: Any) -> Array | tuple[Array, ...]:
        """Run on positional or keyword inputs. Gives one array, or a tuple of several."""
        specs = self.inputs
        if len(positional) > len(specs):
            raise InputError(f"the model has {len(specs)} inputs, but was given {len(positional)}")
        inputs = {spec.name: value for spec, value in zip(specs, positional, strict=False)}
        if twice := inputs.keys() & named.keys():
            raise InputError(f"input {quoted(min(twice))} is given twice")
        outputs = self.run(inputs | named)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def reset(self) -> None:
        """Put the model's state, if it has any, back to how it started."""
        if self._executable is not None:
            self._executable.reset()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.swell` file for `stepwell.load`. A model with state is saved as it started."""
        save_program(self._program, path)

    def __getstate__(self) -> tuple[dict[str, Any], tuple[Array, ...]]:
        fields = dict(vars(self))
        executable = fields.pop("_executable", None)
        return fields, () if executable is None else executable.state

    def __setstate__(self, pickled: tuple[dict[str, Any], tuple[Array, ...]]) -> None:
        fields, state = pickled
        vars(self).update(fields)
        if state:
            self._loaded().state = state

    def __repr__(self) -> str:
        def listed(specs: list[TensorSpec]) -> str:
            return ", ".join(f"{quoted(spec.name)}: {described(spec)}" for spec in specs)

        return f"<stepwell model ({listed(self.inputs)}) -> ({listed(self.outputs)})>"

"""The object that users call."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping
from typing import Any, Self

from stepwell.errors import InputError, quoted
from stepwell.runtime.blocks import Array
from stepwell.runtime.executable import Executable
from stepwell.runtime.files import save_program
from stepwell.runtime.program import Program
from stepwell.runtime.spec import TensorSpec, described
from stepwell.runtime.state import State
from stepwell.runtime.threads import thread_count


class Model:
    """A compiled model. It may be called from many threads at once, used after a fork, and pickled."""

    # Loaded at the first call, so that a model for another CPU can still be saved or sent there.
    _executable: Executable | None = None

    def __init__(self, program: Program, threads: int | None, state: State | None = None) -> None:
        self._program = program
        self._threads = threads
        self._state = State() if state is None else state

    def _loaded(self) -> Executable:
        self._executable = Executable(self._program, thread_count(self._threads), self._state)
        return self._executable

    @property
    def inputs(self) -> list[TensorSpec]:
        return list(self._program.inputs)

    @property
    def outputs(self) -> list[TensorSpec]:
        return list(self._program.outputs)

    @property
    def metadata(self) -> dict[str, str]:
        """The keys and values that the model's file holds about itself."""
        return dict(self._program.metadata)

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
        self._state.reset()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.swell` file for `stepwell.load`. A model with state is saved as it started."""
        save_program(self._program, path)

    def __getstate__(self) -> dict[str, Any]:
        return {name: field for name, field in vars(self).items() if name != "_executable"}

    def __copy__(self) -> Self:
        """A copy goes on from the present state, and keeps its own from then on."""
        twin = object.__new__(type(self))
        vars(twin).update(self.__getstate__(), _state=copy.copy(self._state))
        return twin

    def __repr__(self) -> str:
        def listed(specs: list[TensorSpec]) -> str:
            return ", ".join(f"{quoted(spec.name)}: {described(spec)}" for spec in specs)

        return f"<stepwell model ({listed(self.inputs)}) -> ({listed(self.outputs)})>"

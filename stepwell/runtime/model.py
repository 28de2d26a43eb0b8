"""The object that users call."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from stepwell.errors import InputError, quoted
from stepwell.runtime.executable import Array, Executable
from stepwell.runtime.program import Program
from stepwell.runtime.spec import TensorSpec


class Model:
    """A compiled model. It may be called from many threads at once."""

    def __init__(self, program: Program, threads: int) -> None:
        self._program, self._threads = program, threads
        # Loaded at the first call, so that a model for another CPU can still be saved.
        self._executable: Executable | None = None

    @property
    def inputs(self) -> list[TensorSpec]:
        return list(self._program.inputs)

    @property
    def outputs(self) -> list[TensorSpec]:
        return list(self._program.outputs)

    def run(self, inputs: Mapping[str, Any]) -> list[Array]:
        """New arrays for the outputs, in the model's own order."""
        if self._executable is None:
            self._executable = Executable(self._program, self._threads)
        return self._executable.run(inputs)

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

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{quoted(s.name)}: {s.describe()}" for s in specs)
            for specs in (self.inputs, self.outputs)
        )
        return f"<stepwell model ({inputs}) -> ({outputs})>"

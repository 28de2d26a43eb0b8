"""The programs of a model that one program cannot serve, each compiled for the first call that needs it.

A variant is specialised on only what it must be: the ranks of inputs, the defaults that a call replaces, the
dims whose names mislead, and the values that decide a rank or an axis. Where the model computes such a value,
the variant assumes its outcome and checks that as it runs. A check that fails tells the real outcome, and the
call goes on to the variant for that. All of them have one set of weights and one state.
"""

from __future__ import annotations

import dataclasses
import itertools
import os
import threading
import weakref
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stepwell.driver.cache import program_for
from stepwell.driver.request import Request, Source
from stepwell.driver.settling import clashing_names, settled
from stepwell.driver.snapshot import Snapshot
from stepwell.errors import InputError, StepwellError, UnsupportedError, quoted
from stepwell.frontends.options import ImportOptions, Outcomes, Size, outcome_message
from stepwell.runtime.arrays import as_dtype, ordered_inputs
from stepwell.runtime.blocks import Array
from stepwell.runtime.executable import Executable
from stepwell.runtime.program import Program
from stepwell.runtime.spec import TensorSpec
from stepwell.runtime.state import State
from stepwell.runtime.threads import thread_count

MOST_VARIANTS = 32

_clock = itertools.count()
_all_variants: weakref.WeakSet[Variants] = weakref.WeakSet()


@dataclass(frozen=True)
class Interface:
    """How a model is called, whichever variant answers."""

    inputs: Sequence[TensorSpec]
    aliases: Mapping[str, str]
    defaults: Collection[str]
    loose_names: frozenset[str]


@dataclass(eq=False)
class _Variant:
    options: ImportOptions
    program: Program
    shapes: Mapping[str, Sequence[Size]]
    """What it was specialised on of the inputs' shapes."""
    constants: Mapping[str, Array]
    """What it was specialised on of their values."""
    last_use: int = 0
    executable: Executable | None = None

    def suits(self, kind: ImportOptions, arrays: Mapping[str, Any]) -> bool:
        """Whether it is for this call, as far as can be told without running it."""
        return (
            (self.options.overridden, self.options.unshared) == (kind.overridden, kind.unshared)
            and all(_fits(np.shape(arrays[name]), shape) for name, shape in self.shapes.items())
            and all(_is_same(arrays[name], array, name) for name, array in self.constants.items())
        )

    def assumes(self, outcomes: Outcomes) -> bool:
        return all(
            self.options.outcomes.get(question, found) == found for question, found in outcomes.items()
        )

    def mistaken_outcome(self, error: InputError) -> Outcomes:
        """The real outcome, if the error came from the check of one."""
        outcomes, message = self.options.outcomes, getattr(error, "message", None)
        return {q: vars(error)["values"] for q in outcomes if outcome_message(q, outcomes[q]) == message}

    @property
    def has_unchecked_outcome(self) -> bool:
        """A branch that does not fit an outcome becomes a failure, and its checks go with the rest of it."""
        messages = {failure.message for failure in self.program.failures}
        return any(outcome_message(*outcome) not in messages for outcome in self.options.outcomes.items())

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"executable": None, "last_use": 0}


class Variants:
    def __init__(
        self, request: Request, snapshot: Snapshot, interface: Interface, threads: int | None
    ) -> None:
        self.request = dataclasses.replace(request, source=snapshot.source)
        self.snapshot = snapshot
        self.interface = interface
        self.threads = threads
        self.compiled: tuple[_Variant, ...] = ()
        self.lock = threading.Lock()
        _all_variants.add(self)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"lock": None}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields, lock=threading.Lock())
        _all_variants.add(self)

    def run(self, inputs: Mapping[str, Any], state: State) -> list[Array]:
        interface = self.interface
        replaced = {}
        if isinstance(inputs, Mapping):
            replaced = {name: value for name, value in inputs.items() if name in interface.defaults}
            inputs = {name: value for name, value in inputs.items() if name not in replaced}
        ordered = ordered_inputs(interface.inputs, inputs, interface.aliases, interface.loose_names)
        arrays = {spec.name: array for spec, array in zip(interface.inputs, ordered, strict=True)}
        unshared = clashing_names(interface.inputs, arrays)
        kind = dataclasses.replace(self.request.options, overridden=frozenset(replaced), unshared=unshared)
        try:
            return self._run_suited(kind, arrays | replaced, state)
        except StepwellError as error:
            try:
                ordered_inputs(interface.inputs, arrays, {})
            except InputError as clash:  # the sizes had to be equal after all, and this names the inputs
                raise InputError(f"{clash}, and the model cannot run with both: {error}") from None
            raise

    def _run_suited(self, kind: ImportOptions, arrays: Mapping[str, Any], state: State) -> list[Array]:
        known: dict[str, tuple[int, ...]] = {}
        tried: list[_Variant] = []
        variant = self._found(kind, arrays, known, tried) or self._made(kind, arrays, known, state)
        while True:
            try:
                return self._call(variant, arrays, state)
            except InputError as error:
                tried.append(variant)
                if mistaken := variant.mistaken_outcome(error):
                    known |= mistaken
                    other = self._found(kind, arrays, known, tried)
                elif variant.has_unchecked_outcome:
                    other = None
                else:
                    raise
                variant = other or self._made(variant.options, arrays, known, state)
                if variant in tried:
                    raise

    def _call(self, variant: _Variant, arrays: Mapping[str, Any], state: State) -> list[Array]:
        variant.last_use = next(_clock)
        if variant.executable is None:
            variant.executable = Executable(variant.program, thread_count(self.threads))
        remaining = {name: array for name, array in arrays.items() if name not in variant.constants}
        return variant.executable.run(remaining, state=state)

    def _found(
        self, kind: ImportOptions, arrays: Mapping[str, Any], known: Outcomes, tried: Sequence[_Variant]
    ) -> _Variant | None:
        """Of those that may be right, the one that was used last."""
        suited = (v for v in self.compiled if v not in tried and v.suits(kind, arrays) and v.assumes(known))
        return max(suited, key=lambda variant: variant.last_use, default=None)

    def _made(
        self, kind: ImportOptions, arrays: Mapping[str, Any], known: Outcomes, state: State
    ) -> _Variant:
        sample = state.values() | dict(arrays)

        def found_or_compiled(request: Request) -> _Variant:
            for variant in self.compiled:  # another thread may have got here first
                if variant.suits(kind, arrays) and variant.options.outcomes == request.options.outcomes:
                    return variant
            given, options = self.request.options, request.options
            shapes = {
                name: shape for name, shape in options.shapes.items() if shape is not given.shapes.get(name)
            }
            constants = {name: x for name, x in options.constants.items() if name not in given.constants}
            return _Variant(options, program_for(request), shapes, constants, next(_clock))

        def read(source: Source) -> _Variant:
            options = dataclasses.replace(kind, outcomes=dict(known))
            request = dataclasses.replace(self.request, source=source, options=options)
            return settled(request, sample, found_or_compiled)[1]

        with self.lock:
            variant = self.snapshot.use(read)
            _check_state_is_alike([variant, *self.compiled])
            others = sorted(set(self.compiled) - {variant}, key=lambda other: -other.last_use)
            self.compiled = (variant, *others[: MOST_VARIANTS - 1])
        return variant


def _check_state_is_alike(variants: Sequence[_Variant]) -> None:
    """The name of a capacity also says which other state keeps the length."""
    capacities: dict[str, str | None] = {}
    for spec in (spec for variant in variants for spec in variant.program.state):
        if capacities.setdefault(spec.name, spec.capacity) != spec.capacity:
            raise UnsupportedError(
                f"the model's variants do not all append to the state {quoted(spec.name)} alike; "
                'compile the model without the pass "append-state"'
            )


def _fits(shape: Sequence[int], sizes: Sequence[Size]) -> bool:
    return len(shape) == len(sizes) and all(
        size in (None, found) for found, size in zip(shape, sizes, strict=True)
    )


def _is_same(given: Any, constant: Array, name: str) -> bool:
    array = as_dtype(given, constant.dtype, name)
    return array.shape == constant.shape and array.tobytes() == constant.tobytes()


def _drop_locks_of_parent() -> None:
    for variants in _all_variants:
        variants.lock = threading.Lock()


os.register_at_fork(after_in_child=_drop_locks_of_parent)

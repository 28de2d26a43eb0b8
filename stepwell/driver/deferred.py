"""Models that are compiled when they are called, once for each kind of call.

That is needed where a rank, an axis or a rank-changing branch is known only from the inputs, and where a
caller replaces an input's default value. Each variant is specialised on only what it must be.
"""

from __future__ import annotations

import dataclasses
import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from stepwell.driver.cache import program_for
from stepwell.driver.request import Request
from stepwell.errors import OptionError, UnsupportedError
from stepwell.frontends.options import Needs, NeedsInputs
from stepwell.runtime.arrays import ordered_inputs
from stepwell.runtime.executable import Array
from stepwell.runtime.model import Model
from stepwell.runtime.program import Program
from stepwell.runtime.spec import TensorSpec

_MOST_VARIANTS = 32
_all_variants: weakref.WeakSet[_Variants] = weakref.WeakSet()


def compiled(request: Request, threads: int | None) -> Model:
    try:
        program = program_for(request)
    except NeedsInputs as error:
        return _Deferred(_anchored(request), threads, error.needs)
    # In IR, a default is a constant like any other, and can no longer be replaced.
    if program.defaults and not request.is_ir:
        return _WithDefaults(program, threads, _anchored(request))
    return Model(program, threads)


def _anchored(request: Request) -> Request:
    """The request in a form that holds in any working directory."""
    path = request.framework_path
    return request if path is None else dataclasses.replace(request, source=path.absolute())


class _Variants:
    """The models compiled most recently."""

    def __init__(self, threads: int | None, models: Mapping[Hashable, Model] | None = None) -> None:
        self.threads = threads
        self.models = OrderedDict(models or {})
        self.lock = threading.Lock()
        _all_variants.add(self)

    def __reduce__(self) -> tuple[object, ...]:
        with self.lock:
            return _Variants, (self.threads, dict(self.models))

    def get(self, key: Hashable, request: Request) -> Model:
        with self.lock:
            if key not in self.models:
                self.models[key] = compiled(request, self.threads)
                if len(self.models) > _MOST_VARIANTS:
                    self.models.popitem(last=False)
            self.models.move_to_end(key)
            return self.models[key]

    def reset(self) -> None:
        for model in list(self.models.values()):
            model.reset()


def _drop_locks_of_parent() -> None:
    for variants in _all_variants:
        variants.lock = threading.Lock()


os.register_at_fork(after_in_child=_drop_locks_of_parent)


class _WithDefaults(Model):
    """Its defaults are constants. A call that replaces some gets a variant that has them as inputs."""

    def __init__(self, program: Program, threads: int | None, request: Request) -> None:
        super().__init__(program, threads)
        self._request, self._variants = request, _Variants(threads)
        self._defaults = frozenset(program.defaults)

    def run(self, inputs: Mapping[str, Any]) -> list[Array]:
        if not isinstance(inputs, Mapping) or self._defaults.isdisjoint(inputs):
            return super().run(inputs)
        replaced = self._defaults.intersection(inputs)
        return self._variants.get(replaced, self._request.overriding(replaced)).run(inputs)

    def reset(self) -> None:
        super().reset()
        self._variants.reset()


class _Deferred(Model):
    def __init__(self, request: Request, threads: int | None, needs: Needs) -> None:
        has_open_shape = not all(_is_fixed(request.options.shapes.get(name)) for name in needs.shapes)
        if not (needs.ranks or needs.values or has_open_shape):
            raise UnsupportedError(str(needs))
        self._request, self._needs, self._variants = request, needs, _Variants(threads)

    def save(self, path: str | os.PathLike[str]) -> None:
        raise OptionError(f"a model that is compiled at its first call cannot be saved: {self._needs}")

    @property
    def inputs(self) -> list[TensorSpec]:
        return list(self._needs.inputs)

    @property
    def outputs(self) -> list[TensorSpec]:
        return list(self._needs.outputs)

    def run(self, inputs: Mapping[str, Any]) -> list[Array]:
        needs, replaced = self._needs, {}
        if isinstance(inputs, Mapping):
            replaced = {name: value for name, value in inputs.items() if name in needs.defaults}
            inputs = {name: value for name, value in inputs.items() if name not in replaced}
        ordered = ordered_inputs(needs.inputs, inputs, needs.aliases)
        arrays = {spec.name: array for spec, array in zip(needs.inputs, ordered, strict=True)}
        found = needs.met_by(arrays)
        values = [(array.shape, array.tobytes()) for array in found.constants.values()]
        key: tuple[object, ...] = (*found.shapes.values(), *values, frozenset(replaced))
        variant = self._variants.get(key, self._request.knowing(found).overriding(replaced))
        return variant.run({name: x for name, x in arrays.items() if name not in found.constants} | replaced)

    def reset(self) -> None:
        self._variants.reset()


def _is_fixed(shape: Any) -> bool:
    return shape is not None and all(isinstance(size, int | np.integer) and size >= 0 for size in shape)

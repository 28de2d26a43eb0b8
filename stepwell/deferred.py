"""Models that are compiled when they are called, once for each kind of call.

That is needed where a rank, an axis or a rank-changing branch is known only from the inputs, and where a
caller replaces an input's default value. Each variant is specialised on only what it must be.
"""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from stepwell.dialects.graph import NeedsInputs
from stepwell.driver import Job
from stepwell.errors import UnsupportedError
from stepwell.ir import Array
from stepwell.runtime.arrays import ordered_inputs
from stepwell.runtime.model import Model
from stepwell.runtime.program import Program
from stepwell.runtime.spec import TensorSpec

_MOST_VARIANTS = 32


def compiled(job: Job, threads: int) -> Model:
    try:
        module = job.imported()
    except NeedsInputs as needs:
        return _Deferred(job, threads, needs)
    defaults = frozenset(module.main.attributes.get("defaults", ()))
    program = job.program(module)
    return _WithDefaults(program, threads, job, defaults) if defaults else Model(program, threads)


class _Variants:
    """The models compiled most recently."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.models: OrderedDict[Hashable, Model] = OrderedDict()
        self.lock = threading.Lock()

    def get(self, key: Hashable, job: Job) -> Model:
        with self.lock:
            if key not in self.models:
                self.models[key] = compiled(job, self.threads)
                if len(self.models) > _MOST_VARIANTS:
                    self.models.popitem(last=False)
            self.models.move_to_end(key)
            return self.models[key]

    def reset(self) -> None:
        for model in list(self.models.values()):
            model.reset()


class _WithDefaults(Model):
    """Its defaults are constants. A call that replaces some gets a variant that has them as inputs."""

    def __init__(self, program: Program, threads: int, job: Job, defaults: frozenset[str]) -> None:
        super().__init__(program, threads)
        self._job, self._defaults, self._variants = job, defaults, _Variants(threads)

    def run(self, inputs: Mapping[str, Any]) -> list[Array]:
        if not isinstance(inputs, Mapping) or self._defaults.isdisjoint(inputs):
            return super().run(inputs)
        overridden = self._job.options.overridden | self._defaults.intersection(inputs)
        return self._variants.get(overridden, self._job.with_options(overridden=overridden)).run(inputs)


class _Deferred(Model):
    def __init__(self, job: Job, threads: int, needs: NeedsInputs) -> None:
        options = job.options
        if not {*needs.ranks, *needs.values} and all(
            _is_fixed(options.shapes.get(name)) for name in needs.shapes
        ):
            raise UnsupportedError(str(needs))
        self._job, self._needs, self._variants = job, needs, _Variants(threads)

    @property
    def _program(self) -> Program:  # type: ignore[override]
        raise self._needs

    @property
    def inputs(self) -> list[TensorSpec]:
        return list(self._needs.inputs)

    @property
    def outputs(self) -> list[TensorSpec]:
        return [TensorSpec(name, None, None) for name in self._needs.output_names]

    def run(self, inputs: Mapping[str, Any]) -> list[Array]:
        needs, options = self._needs, self._job.options
        replaced = {
            name: inputs[name] for name in needs.defaults if isinstance(inputs, Mapping) and name in inputs
        }
        given = (
            {name: value for name, value in inputs.items() if name not in replaced} if replaced else inputs
        )
        arrays = dict(
            zip(
                [spec.name for spec in needs.inputs],
                ordered_inputs(needs.inputs, given, needs.aliases),
                strict=True,
            )
        )
        shapes: dict[str, tuple[int | None, ...]] = {
            name: (None,) * arrays[name].ndim for name in needs.ranks
        }
        shapes |= {name: arrays[name].shape for name in needs.shapes}
        values = {name: arrays.pop(name) for name in needs.values}
        key: Hashable = (
            *shapes.values(),
            *((x.shape, x.tobytes()) for x in values.values()),
            frozenset(replaced),
        )
        job = self._job.with_options(
            shapes={**options.shapes, **shapes},
            constants={**options.constants, **values},
            overridden=options.overridden.union(replaced),
        )
        return self._variants.get(key, job).run(arrays | replaced)

    def reset(self) -> None:
        self._variants.reset()


def _is_fixed(shape: Any) -> bool:
    return shape is not None and all(isinstance(size, int | np.integer) and size >= 0 for size in shape)

"""Chooses the kind of model that answers a request: one program, variants, or one with variants behind it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from stepwell.driver.cache import program_for
from stepwell.driver.request import Request
from stepwell.driver.settling import loose_names
from stepwell.driver.snapshot import Snapshot
from stepwell.driver.variants import Interface, Variants
from stepwell.errors import OptionError, UnsupportedError
from stepwell.frontends import provenance
from stepwell.frontends.options import Needs, NeedsInputs
from stepwell.runtime import garbage
from stepwell.runtime.arrays import UnequalSizes
from stepwell.runtime.blocks import Array
from stepwell.runtime.model import Model
from stepwell.runtime.program import Program
from stepwell.runtime.spec import TensorSpec
from stepwell.runtime.state import State


def compiled(request: Request, threads: int | None) -> Model:
    found: Program | Needs
    with provenance.recording() as record:
        try:
            found = program_for(request)
        except NeedsInputs as error:
            found = error.needs
    # In IR, a default is a constant like any other, and can no longer be replaced.
    defaults = frozenset(() if request.is_ir else found.defaults)
    interface = Interface(found.inputs, found.aliases, defaults, loose_names(request, found.inputs))
    if isinstance(found, Program) and not (interface.defaults or interface.loose_names):
        return Model(found, threads)
    # Most files share names between dims, and hardly any is wrong to, so that is not worth a copy.
    snapshot = Snapshot.of(request, record, keeps_contents=isinstance(found, Needs) or bool(defaults))
    variants = Variants(request, snapshot, interface, threads)
    if isinstance(found, Program):
        return _WithVariants(found, threads, variants)
    garbage.collect(record.size)
    return _Deferred(found, variants)


class _WithVariants(Model):
    """Its program takes defaults for constants, and dims of one name for equal. Other calls get a variant."""

    def __init__(self, program: Program, threads: int | None, variants: Variants) -> None:
        super().__init__(program, threads)
        self._variants = variants
        self._defaults = frozenset(variants.interface.defaults)

    def run(self, inputs: Mapping[str, Any]) -> list[Array]:
        if not (self._defaults and isinstance(inputs, Mapping)) or self._defaults.isdisjoint(inputs):
            try:
                return (self._executable or self._loaded()).run(inputs)
            except UnequalSizes:
                pass
        return self._variants.run(inputs, self._state)


class _Deferred(Model):
    """It has no program until it is called."""

    def __init__(self, needs: Needs, variants: Variants) -> None:
        shapes = variants.request.options.shapes
        has_open_shape = not all(_is_fixed(shapes.get(name)) for name in needs.shapes)
        if not (needs.ranks or needs.values or needs.is_outcome or has_open_shape):
            raise UnsupportedError(str(needs))
        self._needs = needs
        self._variants = variants
        self._state = State()

    def save(self, path: str | os.PathLike[str]) -> None:
        raise OptionError(f"a model that is compiled at its first call cannot be saved: {self._needs}")

    @property
    def inputs(self) -> list[TensorSpec]:
        return list(self._needs.inputs)

    @property
    def outputs(self) -> list[TensorSpec]:
        return list(self._needs.outputs)

    @property
    def metadata(self) -> dict[str, str]:
        return dict(self._needs.metadata)

    def run(self, inputs: Mapping[str, Any]) -> list[Array]:
        return self._variants.run(inputs, self._state)


def _is_fixed(shape: Any) -> bool:
    return shape is not None and all(isinstance(size, int | np.integer) and size >= 0 for size in shape)

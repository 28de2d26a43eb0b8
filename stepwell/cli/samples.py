"""Made-up inputs, for those that the user leaves out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import typer

from stepwell.errors import quoted
from stepwell.ir import Array
from stepwell.ir.types import is_float, value_range
from stepwell.runtime.spec import TensorSpec

# Most image models take any multiple of 32.
_OPEN_SIZE = 64


def completed(specs: Sequence[TensorSpec], given: Mapping[str, Array]) -> dict[str, Array]:
    """The given inputs and seeded random ones for the rest, of which the user is told."""
    sizes: dict[int | str, int] = {}
    for spec in specs:
        if spec.name in given:
            sizes.update(zip(spec.shape or (), given[spec.name].shape, strict=False))
    inputs, random = dict(given), np.random.default_rng(0)
    for spec in specs:
        if spec.name not in given:
            shape = [
                size if isinstance(size, int) else sizes.setdefault(size, 1 if axis == 0 else _OPEN_SIZE)
                for axis, size in enumerate(spec.shape or ())
            ]
            inputs[spec.name] = _random_array(random, spec, shape)
            typer.echo(f"input {quoted(spec.name)} is seeded random data of shape {shape}", err=True)
    return inputs


def _random_array(random: np.random.Generator, spec: TensorSpec, shape: list[int]) -> Array:
    dtype = np.dtype(spec.dtype)
    if is_float(dtype):
        return np.asarray(random.random(shape), dtype)
    # Wide integers are mostly ids or masks, for which 0 and 1 are always valid.
    low, high = value_range(dtype) if dtype.itemsize == 1 else (0, 1)
    return np.asarray(random.integers(int(low), int(high), shape, endpoint=True), dtype)

"""Made-up inputs, for those that the user leaves out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import typer

from stepwell.errors import quoted
from stepwell.ir import Array
from stepwell.ir.types import is_float, value_range
from stepwell.runtime.arrays import sizes_by_name
from stepwell.runtime.spec import TensorSpec

# Most image models take any multiple of 32.
_OPEN_SIZE = 64


def sample_sizes(specs: Sequence[TensorSpec], given: Mapping[str, Array]) -> dict[str, int]:
    """A size for each named dim: that of the given inputs, or else a likely one."""
    present = [spec for spec in specs if spec.name in given]
    sizes = sizes_by_name(present, [given[spec.name] for spec in present])
    for spec in specs:
        for axis, size in enumerate(spec.shape or ()):
            if isinstance(size, str):
                sizes.setdefault(size, 1 if axis == 0 else _OPEN_SIZE)
    return sizes


def completed(specs: Sequence[TensorSpec], given: Mapping[str, Array]) -> dict[str, Array]:
    """The given inputs and seeded random ones for the rest, of which the user is told."""
    sizes = sample_sizes(specs, given)
    inputs, random = dict(given), np.random.default_rng(0)
    for spec in specs:
        if spec.name not in given:
            shape = [size if isinstance(size, int) else sizes[size] for size in spec.shape or ()]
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

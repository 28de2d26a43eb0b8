"""How a model describes its inputs and outputs."""

from __future__ import annotations

import importlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwell.errors import InputError, quoted

CAPACITY = "capacity of "
"""How the name of a size starts if it counts a state's spare rows too."""
WEIGHT_TYPES = ("float16", "int8", "int4")
"""What the option `weights` may be."""


@dataclass(frozen=True)
class TensorSpec:
    """An input or output. A size is an int or a name; `shape` is None while the rank is unknown."""

    name: str
    dtype: np.dtype[Any] | None
    """None for an output of a model that is compiled at its first call."""
    shape: tuple[int | str, ...] | None
    scale: float | None = None
    """For a quantised tensor: real value = scale * (stored value - zero_point)."""
    zero_point: int | None = None


@dataclass(frozen=True, eq=False)
class StateSpec:
    """A tensor that is kept between calls. To compiled code it is one more input and one more output."""

    name: str
    initial: NDArray[Any]
    """Its first value. That is empty if a size is open, and then stands for zeros."""
    shape: tuple[int | str, ...]
    """A size that is named as an input's is that size. Any other name starts as 0, and may change."""

    @property
    def capacity(self) -> str | None:
        """If calls append to it where it lies, the name of that axis. Another state then keeps its length."""
        return next((size for size in map(str, self.shape) if size.startswith(CAPACITY)), None)

    def first_value(self, sizes: Mapping[str, int]) -> NDArray[Any]:
        if self.shape == self.initial.shape:
            return self.initial
        shape = [sizes.get(size, 0) if isinstance(size, str) else size for size in self.shape]
        try:
            return np.zeros(shape, self.initial.dtype)
        except (MemoryError, ValueError):
            raise InputError(f"the state {quoted(self.name)} is too large to allocate: {shape}") from None

    def check(self, shape: Sequence[int], sizes: Mapping[str, int]) -> None:
        """Refuse a call whose inputs do not fit the state that earlier calls left."""
        for size, actual in zip(self.shape, shape, strict=True):
            if isinstance(size, str) and sizes.get(size, actual) != actual:
                raise InputError(
                    f"the dim {quoted(size)} is {sizes[size]} in the inputs, but {actual} in the state "
                    f"{quoted(self.name)}; call reset() to start again"
                )


def default_state_names(arrays: Sequence[NDArray[Any]]) -> list[str]:
    """Each is numbered among those of its type, so its name holds in a variant that lacks the others."""
    counts: Counter[str] = Counter()
    names = []
    for array in arrays:
        type = f"{array.dtype.name}{list(array.shape)}"
        names.append(f"{type} {counts[type]}")
        counts[type] += 1
    return names


def dtype_called(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        importlib.import_module("ml_dtypes")  # it teaches NumPy the name, and is slow to import
    return np.dtype(name)


def as_json(spec: TensorSpec) -> dict[str, Any]:
    return {**vars(spec), "dtype": None if spec.dtype is None else spec.dtype.name}


def described(spec: TensorSpec) -> str:
    """Its type, for messages and reports."""
    sizes = "..." if spec.shape is None else ", ".join(map(str, spec.shape))
    text = f"{'unknown' if spec.dtype is None else spec.dtype.name}[{sizes}]"
    return text if spec.scale is None else f"{text} (scale {spec.scale:g}, zero point {spec.zero_point})"

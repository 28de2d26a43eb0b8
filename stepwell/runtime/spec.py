"""How a model describes its inputs and outputs."""

from __future__ import annotations

import importlib
from dataclasses import dataclass
from typing import Any

import numpy as np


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

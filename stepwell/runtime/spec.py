"""How a model describes its inputs and outputs."""

from __future__ import annotations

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

    @property
    def quantization(self) -> tuple[float, int] | None:
        return None if self.scale is None else (self.scale, self.zero_point or 0)

    def as_json(self) -> dict[str, Any]:
        return {**vars(self), "dtype": None if self.dtype is None else self.dtype.name}

    def describe(self) -> str:
        sizes = "..." if self.shape is None else ", ".join(map(str, self.shape))
        text = f"{'unknown' if self.dtype is None else self.dtype.name}[{sizes}]"
        return text if self.scale is None else f"{text} (scale {self.scale:g}, zero point {self.zero_point})"

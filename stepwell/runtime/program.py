"""Everything that compiling produces, as plain data."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepwell.runtime.spec import StateSpec, TensorSpec

VERSION = 2
"""That of the `.swell` format, of which the calling convention is a part."""

ALIGNMENT = 64
"""The weights start on a cache line."""

MOST_ERROR_VALUES = 40
"""How many values a failed check can leave in its context."""

CANCELLED = -1
"""The status of a call that was asked to stop. 0 is success, and n is `failures[n - 1]`."""


class Failure(NamedTuple):
    """A check that can fail. Each `{}` in the message shows a value that the call left in its context."""

    location: str
    message: str


@dataclass(frozen=True, eq=False)
class Program:
    objects: tuple[bytes, ...]
    """Object files that link together, with PREFIX_create, PREFIX_run, PREFIX_take and PREFIX_destroy."""
    weights: NDArray[np.uint8]
    target: str
    prefix: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    aliases: Mapping[str, str]
    """Other names for inputs."""
    state: tuple[StateSpec, ...]
    """The hidden inputs and outputs that follow the others."""
    failures: tuple[Failure, ...]
    defaults: tuple[str, ...] = ()
    """Inputs of the original model that are fixed here at their default values."""
    warnings: tuple[str, ...] = ()
    """What the frontend had to say about the model."""
    metadata: Mapping[str, str] = field(default_factory=dict)
    """What the model's file says about itself."""
    system: str = sys.platform
    version: int = VERSION
    """That of the calling convention which the code follows."""
    check_weights: Callable[[], None] | None = None
    """If the weights are mapped from a file, it raises once that has been written over."""

    @property
    def code_bytes(self) -> int:
        return sum(map(len, self.objects))

    def __getstate__(self) -> dict[str, Any]:
        if self.check_weights is not None:
            self.check_weights()
        return vars(self) | {"check_weights": None}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields)
        if self.weights.ctypes.data % ALIGNMENT:
            vars(self)["weights"] = aligned_bytes(self.weights.size)
            self.weights[:] = fields["weights"]


def aligned_bytes(count: int) -> NDArray[np.uint8]:
    """Memory that starts on a cache line, and takes up no page until that is written."""
    block = np.empty(count + ALIGNMENT, np.uint8)
    start = -block.ctypes.data % ALIGNMENT
    return block[start : start + count]

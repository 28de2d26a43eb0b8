"""The values at which the cost model of chains tries the sizes that only run time knows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from stepwell.ir import Dim, Module, Value, dims
from stepwell.ir.dims.polynomial import Symbol, symbols_of

# The small, usual and large values of an image's side, and of any other size.
_SIDES, _LENGTHS = (96, 320, 800), (1, 256, 2048)
# A state is long even when a call is short, as when a language model decodes.
_STATE_LENGTHS = (256, 256, 2048)
# Small samples come in batches of about this many elements.
_LARGE_BATCH_ELEMENTS = 1 << 16

SMALL, USUAL, LARGE = 0, 1, 2


class Scenarios:
    """The small, usual and large values of each dim. A batch is one sample, unless samples are small."""

    def __init__(self, module: Module) -> None:
        self._sizes: dict[Symbol, tuple[int, int, int]] = {}
        self._known: dict[Dim, Any] = {}
        inputs = module.main.regions[0].arguments
        for k, value in enumerate(inputs):
            lengths = _LENGTHS if k < len(module.main["inputs"]) else _STATE_LENGTHS
            symbols = dims.bound_symbols(value.shape)
            places_of_channels = (*value.shape[1:2], *value.shape[-1:])
            has_few_channels = any(isinstance(size, int) and size <= 4 for size in places_of_channels)
            is_image = value.rank >= 4 and (has_few_channels or len(set(symbols.values()) - {0}) > 1)
            for symbol, axis in symbols.items():
                if symbol in self._sizes:
                    continue
                if axis == 0 and value.rank > 1 and value.size != 0:  # else it only keeps a length
                    self._sizes[symbol] = 1, 1, _large_batch(symbol, inputs)
                else:
                    self._sizes[symbol] = _SIDES if is_image else lengths
        # Where a state grows, the sizes that are found at run time tend to be its capacities.
        self._others = _STATE_LENGTHS if _STATE_LENGTHS in self._sizes.values() else _LENGTHS
        sizes = np.array([self.values(value.size) for value in inputs] or [self.values(1)])
        growths = sizes / sizes[:, [USUAL]]
        self.scales = np.array([growths[:, SMALL].min(), 1, growths[:, LARGE].max()])
        """How many times larger than usual the model's inputs are."""

    def values(self, dim: Dim) -> Any:
        if dim not in self._known:
            self._known[dim] = np.array([max(self._value(dim, k), 1) for k in range(3)], float)
        return self._known[dim]

    def _value(self, dim: Dim, scenario: int) -> int:
        return dims.evaluate(dim, lambda symbol: self._sizes.get(symbol, self._others)[scenario])


def _large_batch(batch: Symbol, inputs: Sequence[Value]) -> int:
    """Samples of an open size grow by that instead."""
    sizes = [value.size for value in inputs if batch in symbols_of(value.size)]
    sample = dims.substitute(dims.total(sizes), {batch: 1})
    if not isinstance(sample, int):
        return 1
    return min(max(_LARGE_BATCH_ELEMENTS // max(sample, 1), 1), _LENGTHS[USUAL])

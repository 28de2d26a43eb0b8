"""Outcomes: values that decide a rank or an axis, but are computed as the model runs.

A module assumes one outcome for each, and checks it. The options give the outcomes, or a sample of the
arguments to work them out from.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stepwell.dialects import flow, shapes
from stepwell.errors import InputError
from stepwell.frontends import provenance
from stepwell.frontends.history import History
from stepwell.frontends.options import ImportOptions, outcome_message
from stepwell.ir import builder, dims
from stepwell.ir.core import Value
from stepwell.ir.dims.polynomial import Dim, Kind, symbols_of
from stepwell.ir.types import BOOL, MAX_RANK, Array, is_float
from stepwell.runtime.arrays import as_dtype

_RESPELLINGS = ("arith.cast", "nn.reshape", "nn.squeeze", "nn.unsqueeze", "tensor.reshape")


class Argument(NamedTuple):
    """How to find an input or a state in a sample."""

    names: Sequence[str]
    is_state: bool
    initial: Array | None = None


class Oracle:
    """Answers a graph's questions about outcomes, which it numbers in the order that they come."""

    def __init__(self, options: ImportOptions) -> None:
        self.options = options
        self.history = History()
        self.arguments: dict[Value, Argument] = {}
        self.count = 0

    def has_outcome(self, value: Value) -> bool:
        """Whether a value is computed from the model's arguments, and is the same throughout a call.

        An input that is itself an axis is better made a constant.
        """
        source = self.arguments.get(_origin(value))
        if not _is_checkable(value) or (source is not None and not source.is_state):
            return False
        causes = self.history.causes(value)
        is_steady = causes.arguments <= self.arguments.keys()
        is_steady = is_steady and all(symbol.kind is Kind.NAMED for symbol in causes.sizes)
        return is_steady and bool(causes.arguments or causes.sizes)

    def outcome(self, value: Value, what: str) -> Array | None:
        if (self.options.sample is None and not self.options.outcomes) or not self.has_outcome(value):
            return None
        memo, key = builder.current().memo, (Oracle, value)
        if key not in memo:
            question = f"{what} (outcome {self.count})"
            found = self.options.outcomes.get(question)
            if found is None or len(found) != value.size:
                found = self._sampled(value)
            if found is None:
                return None
            self.count += 1
            provenance.assumed(question, found)
            memo[key] = _assume(value, question, found)
        array: Array = memo[key]
        return array

    def _sampled(self, value: Value) -> tuple[int, ...] | None:
        causes, arrays = self.history.causes(value), self._sample()
        sizes = symbols_of(*(size for argument in arrays for size in argument.shape))
        if not (causes.arguments <= arrays.keys() and causes.sizes <= sizes):
            return None
        try:
            return tuple(map(int, self.history.evaluated(value, causes, arrays).flat))
        except (InputError, IndexError, ValueError):
            # The sample is bad, or it does not take this branch. The compiled model's checks tell which.
            return tuple(size if isinstance(size, int) else 0 for size in shapes.dims_of(value))

    def _sample(self) -> dict[Value, Array]:
        """The arguments that the sample has. State that no call has left yet is as it starts, or a guess."""
        if (sample := self.options.sample) is None:
            return {}
        arrays: dict[Value, Array] = {}
        sizes: dict[Dim, int] = {}
        for value, argument in self.arguments.items():
            for name in sample.keys() & argument.names:
                arrays[value] = as_dtype(sample[name], value.dtype, name)
                sizes.update(zip(value.shape, arrays[value].shape, strict=False))
        for value, argument in self.arguments.items():
            if argument.is_state and value not in arrays:
                shape = [size if isinstance(size, int) else sizes.get(size, 1) for size in value.shape]
                arrays[value] = np.zeros(shape, value.dtype) if argument.initial is None else argument.initial
        return {value: array for value, array in arrays.items() if array.ndim == value.rank}


def _is_checkable(value: Value) -> bool:
    """Whether a check can hold a value to one outcome, and report any other."""
    return not is_float(value.dtype) and isinstance(value.size, int) and value.size <= MAX_RANK


def _origin(value: Value) -> Value:
    """The value that this one is just another spelling of."""
    while value.op is not None and value.op.name in _RESPELLINGS:
        source = value.op.operands[0]
        if is_float(source.dtype) or (value.dtype == BOOL and source.dtype != BOOL):
            break
        value = source
    return value


def _assume(value: Value, question: str, outcome: Sequence[int]) -> Array:
    """Check at run time that a value has this outcome, and give it."""
    found = shapes.dims_of(value)
    for dim, expected in zip(found, outcome, strict=True):
        holds = dims.equal(dim, dims.clamp(expected, -dims.MAX_SIGNED, dims.MAX_SIGNED))
        flow.require(holds, outcome_message(question, outcome), *found)
    return np.array(outcome, value.dtype).reshape(shapes.static_dims(value.shape, question))

"""What a user says about a model's inputs and outputs, and what a frontend may still need to know."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stepwell.errors import OptionError, quoted
from stepwell.runtime.arrays import as_dtype
from stepwell.runtime.spec import WEIGHT_TYPES, TensorSpec

Size = int | str | None
"""A size as users and files give it. Equal names are one dim; None, "", "?" and -1 are each their own."""

Outcomes = Mapping[str, tuple[int, ...]]
"""What to assume of each value that decides a rank or an axis, but is computed as the model runs."""


@dataclass(frozen=True)
class ImportOptions:
    shapes: Mapping[str, Sequence[Size]] = field(default_factory=dict)
    constants: Mapping[str, Any] = field(default_factory=dict)
    outputs: Sequence[str] | None = None
    signature: str | None = None
    overridden: frozenset[str] = frozenset()
    """Inputs with a default value that the caller is going to replace."""
    example: tuple[Any, ...] | Mapping[str, Any] | None = None
    """The arguments or keywords to trace a model with, if it is Python code."""
    state: Mapping[str, str] = field(default_factory=dict)
    """Patterns for inputs, each with one for the outputs that feed them."""
    weights: str | None = None
    """The type in which to store large float weights."""
    unshared: frozenset[str] = frozenset()
    """Names that the file gives to dims which are not all equal."""
    is_resizable: bool = False
    """Whether `shapes` may contradict the sizes that the model declares."""
    outcomes: Outcomes = field(default_factory=dict)
    sample: Mapping[str, Any] | None = None
    """Arrays for the inputs and state, from which to work out the outcomes that are not given."""


def checked_options(
    shapes: Any, constants: Any, outputs: Any, signature: Any, example: Any, state: Any, weights: Any
) -> ImportOptions:
    for name, option in (("shapes", shapes), ("constants", constants)):
        if option is not None and not _are_names(option, Mapping):
            raise OptionError(f"{name} must be a dict with the names of inputs as its keys")
    if outputs is not None and not (_are_names(outputs, list, tuple) and outputs):
        raise OptionError("outputs must be a list of one or more names")
    if not isinstance(signature, str | None):
        raise OptionError(f"signature must be a name, not {type(signature).__name__}")
    if not isinstance(example, tuple | None) and not _are_names(example, Mapping):
        raise OptionError("example must be a tuple of arguments or a dict of keywords")
    if state is not None and not (_are_names(state, Mapping) and _are_names(list(state.values()), list)):
        raise OptionError(
            "state must be a dict from the names of inputs to those of the outputs that feed them"
        )
    if weights is not None and not (isinstance(weights, str) and weights in WEIGHT_TYPES):
        raise OptionError(f"weights must be one of {', '.join(map(quoted, WEIGHT_TYPES))}, or None")
    return ImportOptions(
        dict(shapes or {}),
        dict(constants or {}),
        outputs and list(outputs),
        signature,
        example=example,
        state=dict(state or {}),
        weights=weights,
    )


def feeding_outputs(state: Mapping[str, str], inputs: Iterable[str]) -> list[str]:
    """The outputs that feed these inputs. Each `*` in an output stands for what the input's matched."""
    found = []
    for pattern, output in state.items():
        if output.count("*") > pattern.count("*"):
            raise OptionError(f"in state=, {quoted(output)} has a * that {quoted(pattern)} lacks")
        expression = "(.*)".join(map(re.escape, pattern.split("*")))
        first, *rest = output.split("*")
        for match in filter(None, (re.fullmatch(expression, name, re.DOTALL) for name in inputs)):
            found.append(first + "".join(map(operator.add, match.groups(), rest)))
    return list(dict.fromkeys(found))


def outcome_message(question: str, outcome: Sequence[int]) -> str:
    """That of the check that an outcome is as assumed. It shows the real one."""
    gaps = ", ".join(["{}"] * len(outcome))
    return f"{question} is [{gaps}] for these inputs, but the model was compiled for {list(outcome)}"


def _are_names(given: Any, *kinds: type) -> bool:
    names: Iterable[object] = given
    return isinstance(given, kinds) and all(isinstance(name, str) for name in names)


@dataclass(frozen=True)
class Needs:
    """The inputs whose rank, shape or value a model's structure depends on, and what is known until then."""

    ranks: Sequence[str]
    shapes: Sequence[str]
    values: Sequence[str]
    inputs: Sequence[TensorSpec]
    outputs: Sequence[TensorSpec]
    defaults: Sequence[str]
    aliases: Mapping[str, str]
    metadata: Mapping[str, str]
    is_outcome: bool = False
    """Whether it is enough to know the outcome of one value that is computed from those inputs."""

    def __str__(self) -> str:
        asks = [f"the rank of {quoted(name)} (give shapes= or --shape)" for name in self.ranks]
        asks += [f"the shape of {quoted(name)} (give shapes= or --shape)" for name in self.shapes]
        asks += [f"the value of {quoted(name)} (give constants= or -i)" for name in self.values]
        return "the model's structure depends on " + (" and ".join(asks) or "its state")

    def met_by(self, arrays: Mapping[str, Any]) -> ImportOptions:
        """As much of what is needed as these arrays tell, and no more."""
        known = {name: arrays[alias] for alias, name in self.aliases.items() if alias in arrays}
        known |= arrays
        shapes = {name: (None,) * np.ndim(known[name]) for name in self.ranks if name in known}
        shapes |= {name: np.shape(known[name]) for name in self.shapes if name in known}
        dtypes = {spec.name: np.dtype(spec.dtype) for spec in self.inputs if spec.name in known}
        values = {
            name: as_dtype(known[name], dtypes[name], name).copy() for name in self.values if name in dtypes
        }
        return ImportOptions(shapes, values)


class NeedsInputs(OptionError):
    """The model cannot be built until more is known of its inputs."""

    def __init__(self, needs: Needs) -> None:
        super().__init__(needs)
        self.needs = needs

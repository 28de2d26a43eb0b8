"""Takes from a call's inputs what a model's structure turns out to depend on, and no more."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from stepwell.driver.request import Request
from stepwell.frontends import provenance
from stepwell.frontends.formats import declares_loosely
from stepwell.frontends.options import NeedsInputs
from stepwell.runtime import garbage
from stepwell.runtime.spec import TensorSpec

R = TypeVar("R", bound=Request)
T = TypeVar("T")


def settled(request: R, sample: Mapping[str, Any], attempt: Callable[[R], T]) -> tuple[R, T]:
    """Repeat an attempt, each time with the request specialised on what the last one lacked.

    The sample has arrays for inputs and state. Outcomes that the request has already are kept.
    """
    is_traced = False
    has_outcomes = bool(request.options.outcomes)
    while True:
        try:
            if has_outcomes and not is_traced:
                request, is_traced = _traced(request, sample), True
            return request, attempt(request)
        except NeedsInputs as error:
            if error.needs.is_outcome and not has_outcomes:
                has_outcomes = True
                continue
            found = error.needs.met_by(sample)
            is_news = found.constants or not found.shapes.items() <= request.options.shapes.items()
            if not is_news:
                raise
            request, is_traced = request.knowing(found), False


def _traced(request: R, sample: Mapping[str, Any]) -> R:
    """The request with every outcome that importing the model asks for, as the sample gives it."""
    from stepwell.driver.job import Job

    with provenance.recording() as record:
        Job.of(dataclasses.replace(request.with_options(sample=sample), observers=())).imported()
    garbage.collect(record.size)
    return request.with_options(outcomes=record.outcomes)


def loose_names(request: Request, inputs: Sequence[TensorSpec]) -> frozenset[str]:
    """The dims that several axes share only because a file names them alike, which promises nothing."""
    names = [size for spec in inputs for size in spec.shape or () if isinstance(size, str)]
    given = {size for shape in request.options.shapes.values() for size in shape}
    shared = frozenset(name for name in names if names.count(name) > 1 and name not in given)
    is_loose = shared and not request.is_ir and declares_loosely(request.path or request.source)
    return shared if is_loose else frozenset()


def clashing_names(inputs: Sequence[TensorSpec], arrays: Mapping[str, Any]) -> frozenset[str]:
    """The dims that have unequal sizes in these arrays."""
    sizes: dict[str, set[int]] = {}
    for spec in inputs:
        for size, actual in zip(spec.shape or (), getattr(arrays.get(spec.name), "shape", ()), strict=False):
            if isinstance(size, str):
                sizes.setdefault(size, set()).add(actual)
    return frozenset(name for name, found in sizes.items() if len(found) > 1)

"""An import that goes on until it meets an unsupported op, so that `inspect` can show what comes before."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field

from stepwell.errors import StepwellError
from stepwell.ir import Region
from stepwell.runtime.spec import TensorSpec


@dataclass
class Survey:
    """The graph that is being built fills it in."""

    inputs: Sequence[TensorSpec] = ()
    outputs: Sequence[TensorSpec] = ()
    body: Region = field(default_factory=Region)


current: ContextVar[Survey | None] = ContextVar("survey", default=None)


@contextlib.contextmanager
def surveying() -> Iterator[Survey]:
    survey = Survey()
    token = current.set(survey)
    try:
        with contextlib.suppress(StepwellError):
            yield survey
    finally:
        current.reset(token)

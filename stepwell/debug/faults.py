"""Narrows a wrong result down to a few ops, and to the rewrite that broke them."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from stepwell.debug.cases import Case, shrunk, working_ops
from stepwell.debug.rounding import NOISY_RUNS, Difference, first_difference
from stepwell.errors import StepwellError
from stepwell.ir import Array, Location, Op, rewriter
from stepwell.ir.verifier import verify

Trial = Callable[[Case], Sequence[Array]]
"""Gives a case's outputs by way of the thing under suspicion."""

# While searching, a tie that is taken for the fault costs only time: what is found is judged again in full.
_RUNS_IN_A_SEARCH = 2


@dataclass(frozen=True)
class Fault:
    stage: str
    """One of "import", "pass", "kernel" and "model"."""
    name: str
    """That of the tensor, the pass or the kernel."""
    location: Location
    difference: Difference
    reproducer: Case
    rewrite: str | None = None
    op: str | None = None
    """What the rewrite was applied to."""


def disagreement(case: Case, trial: Trial, noisy_runs: int = NOISY_RUNS) -> Difference | None:
    try:
        got = trial(case)
    except Exception as error:  # a broken module can fail in any way at all
        return Difference(str(error) if isinstance(error, StepwellError) else repr(error))
    return first_difference(case, got, noisy_runs=noisy_runs)


def _is_like(found: Difference | None, known: Difference) -> bool:
    return found is not None and (found.position is None) == (known.position is None)


def narrowed(stage: str, name: str, case: Case, trial: Trial, difference: Difference) -> Fault:
    """The fault, in as small a part of the case as shows it."""

    def fails(part: Case) -> bool:
        try:
            verify(part.module)
            _ = part.expected
        except StepwellError:  # an op needed to know contents that have become an input
            return False
        return _is_like(disagreement(part, trial, noisy_runs=_RUNS_IN_A_SEARCH), difference)

    part = shrunk(case, fails)
    if part is not case and (confirmed := disagreement(part, trial)):
        case, difference = part, confirmed
    if stage == "pass" and (culprit := first_bad_rewrite(case, trial, difference)):
        rule, op = culprit
        return Fault(stage, name, op.location, difference, case, rule.name, op.name)
    first, *others = (op.location for op in working_ops(case) or case.body.ops)
    return Fault(stage, name, first.merge(*others), difference, case)


def first_bad_rewrite(case: Case, trial: Trial, known: Difference) -> tuple[rewriter.Rule, Op] | None:
    """Bisect on how many times the pass may try a rule."""
    tried: list[tuple[rewriter.Rule, Op]] = []

    def fails_within(limit: float) -> bool:
        def allows(rule: rewriter.Rule, op: Op) -> bool:
            if is_allowed := len(tried) < limit:
                tried.append((rule, op))
            return is_allowed

        tried.clear()
        token = rewriter.observer.set(allows)
        try:
            return _is_like(disagreement(case, trial, noisy_runs=_RUNS_IN_A_SEARCH), known)
        finally:
            rewriter.observer.reset(token)

    fails_within(math.inf)
    attempts = list(tried)
    count = bisect.bisect_left(range(len(attempts) + 1), True, key=fails_within)
    return attempts[count - 1] if 0 < count <= len(attempts) else None

"""Compares an imported model with tensors that its own framework saved. Only that can fault a converter."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from stepwell.debug.cases import Case, window, with_body
from stepwell.debug.faults import Fault
from stepwell.debug.rounding import first_difference
from stepwell.driver.job import Job
from stepwell.ir import Array, Location, Op, Value


def compare_tensors(job: Job, inputs: Mapping[str, Any], saved: Mapping[str, Array]) -> Fault | None:
    """The first of these tensors, in the order in which the model computes them, that it gets wrong."""
    case = Case.of(job.with_options(outputs=list(saved)).imported(), inputs).settled
    position = {value: k for k, op in enumerate(case.body.ops) for value in op.results}
    values = dict(zip(saved, case.body.yielded, strict=False))
    names = sorted(saved, key=lambda name: position.get(values[name], -1))
    # The readers of each tensor get the framework's, so that no error is carried from one to the next.
    given = {
        value: np.asarray(saved[name], value.dtype)
        for (name, value), own in zip(values.items(), case.expected, strict=False)
        if value in position and value.known is None and saved[name].shape == own.shape
    }
    case = _reading(case, given, {name: values[name] for name in names})
    difference = first_difference(case, [saved[name] for name in names], is_foreign=True)
    if difference is None:
        return None
    name = names[difference.position or 0]
    if (op := values[name].op) is None:
        return Fault("import", name, Location.of(name, "input"), difference, case)
    first = next(other for other in case.body.ops if other.location == op.location)
    return Fault("import", name, op.location, difference, window(case, first, op) or case)


def _reading(case: Case, given: Mapping[Value, Array], outputs: Mapping[str, Value]) -> Case:
    """Change a case so that its ops read these arrays in place of these values."""
    body, arguments = case.body, {value: Value(value.type) for value in given}
    for op in body.walk():
        op.operands = tuple(arguments.get(value, value) for value in op.operands)
    body.arguments += arguments.values()
    body.ops[-1] = Op("flow.yield", list(outputs.values()), {}, body.ops[-1].location)
    return Case(with_body(case.module, body, list(outputs)), [*case.arrays, *given.values()])

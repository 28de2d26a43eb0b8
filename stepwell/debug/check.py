"""Runs a model at every level on the same inputs, and finds the first step that changes its results."""

from __future__ import annotations

import contextvars
import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stepwell.codegen.translation import Translation
from stepwell.debug.against import compare_tensors
from stepwell.debug.cases import Case, Cutter
from stepwell.debug.faults import Fault, Trial, disagreement, narrowed
from stepwell.debug.levels import kernel_calls
from stepwell.debug.narrowing import Narrowing
from stepwell.debug.rewrites import Changes
from stepwell.debug.rounding import Difference, largest_error
from stepwell.dialects.evaluator import Evaluator
from stepwell.dialects.signature import weight_type_of
from stepwell.driver.job import CompileObserver, Job
from stepwell.errors import CompilerError, quoted
from stepwell.ir import Array, Location, Module, Op, rewriter
from stepwell.ir.levels import has_memory, is_loops
from stepwell.ir.passes import Observer, Pass, run_passes
from stepwell.ir.types import is_float
from stepwell.lowering.kernels.groups import root_name
from stepwell.lowering.pipeline import PASSES
from stepwell.runtime.executable import Executable

_ADD_COPIES = next(step for step in PASSES if step.name == "add-copies")
"""An excerpt has other inputs and outputs than the whole, so it needs copies of its own."""


@dataclass
class Report:
    agreed: list[tuple[str, float | None]] = field(default_factory=list)
    """Each step that was found sound, with the largest change that it made to a result."""
    not_finite: dict[str, Location] = field(default_factory=dict)
    """Where "NaN" and "infinity" first appear."""
    narrowing: Narrowing | None = None
    """What `weights=` does to the model."""
    fault: Fault | None = None


def check_model(
    job: Job,
    module: Module,
    inputs: Mapping[str, Any],
    threads: int,
    saved: Mapping[str, Array] | None = None,
) -> Report:
    """Check the module that a job imported, and first, if there are `saved` tensors, the import itself."""
    case = Case.of(module, inputs)
    report = Report(not_finite=_first_not_finite(case.settled, module.main["inputs"]))
    try:
        if saved:
            if fault := compare_tensors(job, inputs, saved):
                raise _Found(fault)
            report.agreed.append((f"{len(saved)} saved tensor{'s' * (len(saved) != 1)}", None))
        _Checker(job, case, threads, report).check()
    except _Found as found:
        report.fault = found.fault
    return report


def describe(fault: Fault) -> str:
    name = quoted(fault.name)
    effect = "fails" if fault.difference.position is None else "changes the result"
    opening = {
        "import": f"the tensor {name} differs from the saved one",
        "pass": f"the pass {name} {effect}",
        "kernel": f"the kernel {name} disagrees with the evaluator",
        "model": "each kernel is right alone, but the compiled model disagrees with the evaluator",
    }[fault.stage]
    lines = [f"in the rewrite {fault.rewrite} of {fault.op}"] if fault.rewrite else []
    lines += [f"from {source}" for source in fault.location.sources]
    return "\n  ".join([opening, *lines, *fault.difference.text.splitlines()])


class _Found(Exception):
    def __init__(self, fault: Fault) -> None:
        self.fault = fault


class _Verifying(Observer):
    verifies = True


class _Checker(CompileObserver):
    """Follows one compile. `case` is the module after the last pass that left kernels with results."""

    verifies = True

    def __init__(self, job: Job, case: Case, threads: int, report: Report) -> None:
        self.job, self.case, self.threads, self.report = job, case, threads, report
        self.step: Pass | None = None
        self.steps: list[Pass] = []
        """Those since `case`."""
        self.calls: Sequence[Op] = ()
        self.changes: Changes | None = None

    def check(self) -> None:
        job = dataclasses.replace(self.job, observers=[*self.job.observers, self])
        try:
            # The journal that each pass is given is forgotten with this context.
            program = contextvars.copy_context().run(job.program, self.case.module.copy())
        except CompilerError as error:
            name, crash = self.step.name if self.step else "llvm", Difference(str(error))
            trial = _through(self.steps) if self.step else self.compiled
            raise _Found(narrowed("pass", name, self.case, trial, crash)) from error
        kernels = _Kernels(self.case, self.calls, self.compiled)
        self.case.run(kernels)
        self.report.agreed.append((f"{kernels.count} kernel{'s' * (kernels.count != 1)}", kernels.error))
        whole = _Measured(lambda case: Executable(program, self.threads).run(case.inputs))
        if difference := disagreement(self.case, whole):
            raise _Found(narrowed("model", "main", self.case, self.compiled, difference))
        self.report.agreed.append(("compiled model", whole.error))

    def begin(self, module: Module, passes: Sequence[Pass]) -> None:
        self.case.module.target = module.target

    def before(self, step: Pass, module: Module) -> None:
        self.step = step
        self.steps.append(step)
        self.changes = None if has_memory(module) else Changes(self.case, module)
        rewriter.journal.set(self.changes.journal if self.changes else None)

    def after(self, step: Pass, module: Module, seconds: float) -> None:
        rewriter.journal.set(None)
        if step.name == "narrow-weights" and weight_type_of(module):
            # It is meant to change the results, so it is measured, and later steps are held to its own.
            following = Case(module.copy(), self.case.arrays)
            self.report.narrowing = Narrowing.between(self.case, following)
            self.case, self.steps = following, []
        elif not is_loops(module):
            following = Case(module.copy(), self.case.arrays)
            trial = _Measured(lambda case: following.expected)
            if difference := disagreement(self.case, trial):
                raise _Found(narrowed("pass", step.name, self.case, _through(self.steps), difference))
            if not has_memory(module):
                assert self.changes is not None
                if fault := self.changes.first_fault(step.name, module, following, _through(self.steps)):
                    raise _Found(fault)
                self.case = following
                self.steps = []
            self.report.agreed.append((f"pass {step.name}", trial.error))
        self.step = None

    def translated(self, module: Module, translation: Translation) -> None:
        self.calls = translation.calls

    def compiled(self, case: Case) -> list[Array]:
        program = dataclasses.replace(self.job, observers=()).program(case.module.copy())
        return Executable(program, self.threads).run(case.inputs)


def _through(steps: Sequence[Pass]) -> Trial:
    def trial(case: Case) -> list[Array]:
        module = case.module.copy()
        # A search holds rewrites back, so the pass may leave ops that it would otherwise remove.
        is_searching = rewriter.observer.get() is not None
        needed = [_ADD_COPIES, *steps] if steps[0].name == "place" else steps
        run_passes(
            [Pass(step.name, step.run) if is_searching else step for step in needed], module, [_Verifying()]
        )
        return (case if is_loops(module) else dataclasses.replace(case, module=module)).expected

    return trial


class _Measured:
    """A trial that remembers its largest error."""

    def __init__(self, trial: Trial) -> None:
        self.trial, self.error = trial, 0.0

    def __call__(self, case: Case) -> Sequence[Array]:
        got = self.trial(case)
        self.error = max(self.error, largest_error(got, case.expected))
        return got


class _Kernels(Evaluator):
    """Compiles each kernel alone when it is first reached, and runs it on the evaluator's operands."""

    def __init__(self, case: Case, calls: Sequence[Op], compiled: Trial) -> None:
        super().__init__()
        self.cutter, self.trial = Cutter(case.module), _Measured(compiled)
        self.unchecked = {} if has_memory(case.module) else kernel_calls(case.module, calls)
        self.count = 0

    @property
    def error(self) -> float:
        return self.trial.error

    def run_op(self, op: Op) -> Sequence[Array]:
        if op not in self.unchecked:
            return super().run_op(op)
        call, case = self.unchecked.pop(op), self.cutter.excerpt([op], op.results, self)
        checked = _with_all_needed(case) if root_name(op) == "kernel.only_where" else case
        if difference := disagreement(checked, self.trial):
            raise _Found(Fault("kernel", call["callee"], op.location, difference, checked))
        self.count += 1
        return case.expected


def _with_all_needed(case: Case) -> Case:
    """A kernel that skips what is not needed leaves anything there, so it is asked for everything."""
    arrays = [np.ones_like(array) if array.dtype == bool else array for array in case.arrays]
    return dataclasses.replace(case, arrays=arrays)


def _first_not_finite(case: Case, input_names: Sequence[str]) -> dict[str, Location]:
    """Only what one node hands to another counts: inside a node, both sides of a `where` are computed."""
    found: dict[str, Location] = {}
    handed_on = set(case.body.yielded)
    for op in case.body.walk():
        handed_on.update(value for value in op.operands if value.op and value.op.location != op.location)

    def look(array: Array, location: Location, *, is_constant: bool = False) -> None:
        if is_float(array.dtype) and not np.isfinite(array).all():
            if np.isnan(array).any():
                found.setdefault("NaN", location)
            if not is_constant and np.isinf(array).any():  # as a constant it is mostly a bound or a mask
                found.setdefault("infinity", location)

    class Watching(Evaluator):
        def run_op(self, op: Op) -> Sequence[Array]:
            results = super().run_op(op)
            for value, array in zip(op.results, results, strict=True):
                if value in handed_on and op.dialect != "memory":
                    look(array, op.location, is_constant=not op.inputs())
            return results

    for name, array in zip(input_names, case.arrays, strict=False):
        look(array, Location.of(name, "input"))
    case.run(Watching())
    return found

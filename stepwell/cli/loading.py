"""Compiles or loads the model that a command is about to run, and finds its inputs."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TypeVar

from stepwell.cli.options import Compiling
from stepwell.cli.progress import Progress
from stepwell.cli.samples import completed
from stepwell.dialects.signature import inputs_of
from stepwell.driver import settling
from stepwell.driver.cache import program_for
from stepwell.driver.job import Job
from stepwell.errors import OptionError
from stepwell.frontends.options import ImportOptions
from stepwell.ir import Array, Module
from stepwell.lowering.pipeline import Pipeline
from stepwell.runtime.files import SUFFIX, read_program
from stepwell.runtime.model import Model
from stepwell.runtime.program import Program

T = TypeVar("T", Module, Program)


@contextlib.contextmanager
def showing_progress(job: Job) -> Iterator[None]:
    bars = [observer for observer in job.observers if isinstance(observer, Progress)]
    for bar in bars:
        bar.start()
    try:
        yield
    finally:
        for bar in bars:
            bar.stop()


def is_saved(path: Path) -> bool:
    return path.suffix.lower() == SUFFIX


def saved_program(job: Job) -> Program | None:
    """The program in the job's source, if that is a `.swell` file."""
    if not isinstance(job.source, Path) or not is_saved(job.source):
        return None
    is_watched = not all(observer.is_dispensable for observer in job.observers)
    has_own_passes = list(job.pipeline) != list(Pipeline.default())
    if job.options != ImportOptions() or has_own_passes or job.target or is_watched:
        raise OptionError(
            f"a {SUFFIX} file is compiled already, so --shape, --outputs, --signature, --state, --weights, "
            "--target, --without and --dump do not apply to it"
        )
    return read_program(job.source)


def _settling(job: Job, given: Mapping[str, Array], attempt: Callable[[Job], T]) -> tuple[Job, T]:
    """Repeat an attempt, taking from the given inputs whatever the model's structure turns out to need."""
    job, found = settling.settled(job.overriding(given), given, attempt)
    inputs = inputs_of(found) if isinstance(found, Module) else found.inputs
    if unshared := settling.clashing_names(inputs, given) & settling.loose_names(job, inputs):
        return settling.settled(job.with_options(unshared=unshared), given, attempt)
    return job, found


def settled(job: Job, given: Mapping[str, Array]) -> tuple[Job, Module]:
    """The job as specialised for the given inputs, and the module that it imports."""
    return _settling(job, given, Job.imported)


def settled_program(job: Job, given: Mapping[str, Array]) -> tuple[Job, Program]:
    """The job as specialised for the given inputs, and its program, from the cache if it is there."""
    with showing_progress(job):
        return _settling(job, given, program_for)


def remaining_inputs(job: Job, aliases: Mapping[str, str], given: Mapping[str, Array]) -> dict[str, Array]:
    """The given inputs under their own names, less those that have become constants."""
    named = {aliases.get(name, name): array for name, array in given.items()}
    return {name: array for name, array in named.items() if name not in job.options.constants}


def ready_to_run(options: Compiling) -> tuple[Job, Model, dict[str, Array]]:
    """The job as specialised for the inputs, its model, and a value for each input that it still has."""
    job, given = options.job(), options.arrays()
    if (program := saved_program(job)) is None:
        job, program = settled_program(job, given)
    arrays = completed(program.inputs, remaining_inputs(job, program.aliases, given))
    return job, Model(program, options.threads), arrays

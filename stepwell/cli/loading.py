"""Compiles or loads the model that a command is about to run, and finds its inputs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from stepwell.cache import program_for
from stepwell.cli.options import read_inputs, settled
from stepwell.cli.progress import Progress
from stepwell.cli.samples import completed
from stepwell.driver import Job
from stepwell.errors import OptionError
from stepwell.ir import Array
from stepwell.lowering.pipeline import PASSES
from stepwell.request import ImportOptions, NeedsInputs
from stepwell.runtime.files import SUFFIX, read_program
from stepwell.runtime.model import Model
from stepwell.runtime.program import Program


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
    if job.options != ImportOptions() or job.pipeline.passes != PASSES or job.target or is_watched:
        raise OptionError(
            f"a {SUFFIX} file is compiled already, so --shape, --outputs, --signature, --target, --without "
            "and --dump do not apply to it"
        )
    return read_program(job.source)


def settled_program(job: Job, given: Mapping[str, Array]) -> tuple[Job, Program]:
    """The job as specialised for the given inputs, and its program, from the cache if it is there."""
    job = job.with_options(overridden=frozenset(given))
    with showing_progress(job):
        try:
            return job, program_for(job)
        except NeedsInputs:
            job, _ = settled(job, given)
            return job, program_for(job)


def ready_to_run(
    job: Job, words: Sequence[str] | None, threads: int | None
) -> tuple[Job, Model, dict[str, Array]]:
    """The job as specialised for the inputs, its model, and a value for each input that it still has."""
    given = read_inputs(words)
    if (program := saved_program(job)) is None:
        job, program = settled_program(job, given)
    named = {program.aliases.get(name, name): array for name, array in given.items()}
    remaining = {name: array for name, array in named.items() if name not in job.options.constants}
    return job, Model(program, threads), completed(program.inputs, remaining)

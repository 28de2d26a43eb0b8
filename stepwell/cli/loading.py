"""Compiles the model that a command is about to run, and finds its inputs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from stepwell.cli.options import read_inputs, settled
from stepwell.cli.progress import Progress
from stepwell.cli.samples import completed
from stepwell.driver import Job
from stepwell.ir import Array
from stepwell.runtime.model import Model
from stepwell.runtime.threads import thread_count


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


def ready_to_run(
    job: Job, words: Sequence[str] | None, threads: int | None
) -> tuple[Job, Model, dict[str, Array]]:
    """The job as specialised for the inputs, its model, and a value for each input that it still has."""
    given = read_inputs(words)
    with showing_progress(job):
        job, module = settled(job, given)
        program = job.program(module)
    named = {program.aliases.get(name, name): array for name, array in given.items()}
    remaining = {name: array for name, array in named.items() if name not in job.options.constants}
    return job, Model(program, thread_count(threads)), completed(program.inputs, remaining)

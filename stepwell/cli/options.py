"""The options that commands share, and the compile job that they describe."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from stepwell.cli.progress import Progress
from stepwell.dialects.graph import ImportOptions, NeedsInputs, Size
from stepwell.driver import CompileObserver, Job
from stepwell.dumps import Dumper, Tracer
from stepwell.errors import InputError, quoted
from stepwell.ir import Array, Module
from stepwell.lowering.pipeline import Pipeline

ModelPath = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A model file or folder.", show_default=False)
]
Inputs = Annotated[
    list[str] | None, typer.Option("--input", "-i", metavar="NAME=FILE.npy", help="An input's value.")
]
Shapes = Annotated[
    list[str] | None, typer.Option("--shape", metavar="NAME=1x3x224x224", help="Fix or name an input's dims.")
]
Outputs = Annotated[list[str] | None, typer.Option(metavar="A,B", help="The tensors to return.")]
Signature = Annotated[str | None, typer.Option(help="A SavedModel's or TFLite file's entry point.")]
Threads = Annotated[int | None, typer.Option(min=1, help="By default, the CPUs that this process may use.")]
TargetName = Annotated[
    str | None, typer.Option("--target", help="The CPU to compile for; by default this one.")
]
Without = Annotated[list[str] | None, typer.Option(metavar="PASS", help="Leave out an optional pass.")]
Dump = Annotated[Path | None, typer.Option(metavar="DIR", help="Write the IR after every pass.")]
PrintBefore = Annotated[
    list[str] | None, typer.Option(metavar="PASS", help='Print the IR before a pass, or "all".')
]
PrintAfter = Annotated[
    list[str] | None, typer.Option(metavar="PASS", help='Print the IR after a pass, or "all".')
]
PrintChanged = Annotated[
    bool, typer.Option("--print-changed", help="Print after a pass only if it changed the IR.")
]
PrintDiff = Annotated[bool, typer.Option("--print-diff", help="Print what each pass changed, as a diff.")]
Json = Annotated[bool, typer.Option("--json", help="Print the report as JSON.")]


def listed(words: Sequence[str] | None) -> list[str]:
    """The items of an option that may be repeated, or hold several with commas."""
    return [item for word in words or () for item in word.split(",") if item]


def parse_shapes(words: Sequence[str] | None) -> dict[str, tuple[Size, ...]]:
    shapes: dict[str, tuple[Size, ...]] = {}
    for word in words or ():
        name, equals, text = word.rpartition("=")
        # Commas separate sizes too, for names that hold an x.
        sizes = text.split("," if "," in text else "x") if text else []
        if not equals or not all(sizes[:-1]):
            raise typer.BadParameter(f"{word!r} is not like NAME=1x3x224x224", param_hint="--shape")
        shapes[name] = tuple(
            int(size) if size.removeprefix("-").isdecimal() else size for size in sizes if size
        )
    return shapes


def read_inputs(words: Sequence[str] | None) -> dict[str, Array]:
    arrays = {}
    for word in words or ():
        name, equals, path = word.partition("=")
        if not equals:
            raise typer.BadParameter(f"{word!r} is not like NAME=FILE.npy", param_hint="-i")
        try:
            with open(path, "rb") as file:
                arrays[name] = np.lib.format.read_array(file)
        except (OSError, ValueError, EOFError, MemoryError) as error:
            raise InputError(f"cannot read input {quoted(name)} from {quoted(path)}: {error}") from None
    return arrays


def make_job(
    model: Path,
    shape: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    signature: str | None = None,
    target: str | None = None,
    without: Sequence[str] | None = None,
    dump: Path | None = None,
) -> Job:
    observers: list[CompileObserver] = [Progress(), *([Dumper(dump)] if dump else [])]
    options = ImportOptions(parse_shapes(shape), {}, listed(outputs) or None, signature)
    return Job(model, options, target, Pipeline.default().without(*listed(without)), observers)


def traced(
    job: Job, before: Sequence[str] | None, after: Sequence[str] | None, changed: bool, diff: bool
) -> Job:
    """The job with the --print options. Changes are shown for all passes, unless some are named."""
    if not (before or after or changed or diff):
        return job

    def passes(names: list[str]) -> list[str]:
        return list(job.pipeline if "all" in names else job.pipeline.only(*dict.fromkeys(names)))

    after_names = listed(after) or ["all"] * (changed or diff)
    tracer = Tracer(passes(listed(before)), passes(after_names), if_changed=changed, as_diff=diff)
    # A progress bar would be drawn over the text.
    others = [observer for observer in job.observers if not isinstance(observer, Progress)]
    return dataclasses.replace(job, observers=[*others, tracer])


def remaining_inputs(job: Job, module: Module, given: Mapping[str, Array]) -> dict[str, Array]:
    """The given inputs under their own names, less those that `settled` has made constants."""
    aliases = dict(module.main.attributes.get("aliases", ()))
    named = {aliases.get(name, name): array for name, array in given.items()}
    return {name: array for name, array in named.items() if name not in job.options.constants}


def settled(job: Job, given: Mapping[str, Array]) -> tuple[Job, Module]:
    """Import a model, taking from the given inputs whatever its structure turns out to depend on."""
    job = job.with_options(overridden=frozenset(given))
    while True:
        try:
            return job, job.imported()
        except NeedsInputs as needs:
            known = {needs.aliases.get(name, name): array for name, array in given.items()}
            shapes = {name: (None,) * known[name].ndim for name in needs.ranks if name in known}
            shapes |= {name: known[name].shape for name in needs.shapes if name in known}
            constants = {name: known[name] for name in needs.values if name in known}
            before = job.options
            job = job.with_options(
                shapes={**before.shapes, **shapes}, constants={**before.constants, **constants}
            )
            if not constants and job.options.shapes == before.shapes:
                raise

"""The options that commands share, in groups, and the compile job that they describe."""

from __future__ import annotations

import dataclasses
import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from typer import Option

from stepwell.cli.progress import Progress
from stepwell.debug.dumps import Dumper, Tracer
from stepwell.driver.job import Job
from stepwell.errors import InputError, quoted, reason
from stepwell.frontends.options import ImportOptions, Size
from stepwell.ir import Array
from stepwell.ir.text.files import FAULTS_OF_AN_ARCHIVE, read_module
from stepwell.lowering.pipeline import Pipeline
from stepwell.runtime.saving import check_no_input, protect
from stepwell.runtime.spec import WEIGHT_TYPES

Words = list[str] | None
Json = Annotated[bool, Option("--json", help="Print the report as JSON.")]


@dataclass(frozen=True)
class Importing:
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model, or - for IR on standard input.")]
    inputs: Annotated[
        Words, Option("--input", "-i", metavar="NAME=FILE.npy", help="An input, or an .npz of them.")
    ] = None
    shape: Annotated[Words, Option(metavar="NAME=1x3x224x224", help="Fix or name an input's dims.")] = None
    outputs: Annotated[Words, Option(metavar="A,B", help="The tensors to return.")] = None
    signature: Annotated[str | None, Option(help="A SavedModel's or TFLite file's entry point.")] = None
    state: Annotated[Words, Option(metavar="IN=OUT", help="Feed an input from the last call's output.")] = (
        None
    )
    weights: Annotated[
        str | None, Option(metavar="|".join(WEIGHT_TYPES), help="Store large float weights in this type.")
    ] = None

    def job(self) -> Job:
        shapes, outputs = _parse_shapes(self.shape), listed(self.outputs) or None
        if self.weights not in (None, *WEIGHT_TYPES):
            message = f"{self.weights!r} is not one of {', '.join(WEIGHT_TYPES)}"
            raise typer.BadParameter(message, param_hint="--weights")
        state = _parse_state(self.state)
        options = ImportOptions(shapes, {}, outputs, self.signature, state=state, weights=self.weights)
        is_piped = self.model == Path("-")
        source = (
            read_module(sys.stdin.buffer.read, "<stdin>", Path(), protect)
            if is_piped
            else protect(self.model)
        )
        return Job(source, options, observers=[Progress()], reading=protect)

    def arrays(self) -> dict[str, Array]:
        return _read_inputs(self.inputs)

    def check_output(self, out: Path | None) -> None:
        """Refuse before the work begins, if it is plain already that the result would replace an input."""
        if out is not None:
            check_no_input(out, self.model)


@dataclass(frozen=True)
class Compiling(Importing):
    threads: Annotated[int | None, Option(min=1, help="How many to run on; by default all CPUs.")] = None
    target: Annotated[str | None, Option(help="The CPU to compile for; by default this one.")] = None
    without: Annotated[Words, Option(metavar="PASS", help="Leave out an optional pass.")] = None
    dump: Annotated[Path | None, Option(metavar="DIR", help="Write the IR after every pass.")] = None
    no_locations: Annotated[bool, Option("--no-locations", help="Write IR without source nodes.")] = False

    def job(self) -> Job:
        job, pipeline = super().job(), Pipeline.default().without(*listed(self.without))
        dumpers = [Dumper(self.dump, locations=not self.no_locations)] if self.dump else []
        observers = [*job.observers, *dumpers]
        return dataclasses.replace(job, target=self.target, pipeline=pipeline, observers=observers)


@dataclass(frozen=True)
class Tracing(Compiling):
    print_before: Annotated[Words, Option(metavar="PASS", help='Print IR before a pass, or "all".')] = None
    print_after: Annotated[Words, Option(metavar="PASS", help='Print IR after a pass, or "all".')] = None
    print_changed: Annotated[bool, Option("--print-changed", help="Print only if a pass changed it.")] = False
    print_diff: Annotated[bool, Option("--print-diff", help="Print each pass's changes as a diff.")] = False

    def job(self) -> Job:
        """Changes are shown for all passes, unless some are named."""
        job, before, after = super().job(), listed(self.print_before), listed(self.print_after)
        if not after and (self.print_changed or self.print_diff):
            after = ["all"]
        if not before and not after:
            return job

        def passes(names: list[str]) -> list[str]:
            return list(job.pipeline if "all" in names else job.pipeline.only(*dict.fromkeys(names)))

        tracer = Tracer(
            passes(before),
            passes(after),
            if_changed=self.print_changed,
            as_diff=self.print_diff,
            locations=not self.no_locations,
        )
        # A progress bar would be drawn over the text.
        others = [observer for observer in job.observers if not isinstance(observer, Progress)]
        return dataclasses.replace(job, observers=[*others, tracer])


def with_group_spread(command: Callable[..., None]) -> Callable[..., None]:
    """A command whose first parameter is a group, as Typer needs it: with one parameter for each option."""
    first, *own = inspect.signature(command, eval_str=True).parameters.values()
    shared = inspect.signature(first.annotation, eval_str=True).parameters

    def spread(**given: Any) -> None:
        command(first.annotation(**{name: given.pop(name) for name in shared}), **given)

    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in (*own, *shared.values())]
    spread.__name__, spread.__doc__ = command.__name__, command.__doc__
    vars(spread)["__signature__"] = inspect.Signature(parameters)
    return spread


def listed(words: Sequence[str] | None) -> list[str]:
    """The items of an option that may be repeated, or hold several with commas."""
    return [item for word in words or () for item in word.split(",") if item]


def _parse_shapes(words: Sequence[str] | None) -> dict[str, tuple[Size, ...]]:
    shapes: dict[str, tuple[Size, ...]] = {}
    for word in words or ():
        name, equals, text = word.rpartition("=")
        # Commas separate sizes too, for names that hold an x.
        sizes = text.split("," if "," in text else "x") if text else []
        if not equals or not all(sizes[:-1]):
            raise typer.BadParameter(f"{word!r} is not like NAME=1x3x224x224", param_hint="--shape")
        shapes[name] = tuple(int(s) if s.removeprefix("-").isdecimal() else s for s in sizes if s)
    return shapes


def _parse_state(words: Sequence[str] | None) -> dict[str, str]:
    state = {}
    for word in words or ():
        name, _, output = word.partition("=")
        if not (name and output):
            raise typer.BadParameter(f"{word!r} is not like INPUT=OUTPUT", param_hint="--state")
        state[name] = output
    return state


def _read_inputs(words: Sequence[str] | None) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    for word in words or ():
        name, equals, path = word.partition("=")
        if word.lower().endswith(".npz") and (not equals or Path(word).exists()):
            arrays |= read_archive(Path(word))
            continue
        if not equals:
            raise typer.BadParameter(f"{word!r} is like neither NAME=FILE.npy nor FILE.npz", param_hint="-i")
        try:
            with protect(Path(path)).open("rb") as file:
                arrays[name] = np.lib.format.read_array(file)
        except (OSError, ValueError, EOFError, MemoryError) as error:
            place = f"{quoted(name)} from {quoted(path)}"
            raise InputError(f"cannot read input {place}: {reason(error)}") from None
    return arrays


def read_archive(path: Path) -> dict[str, Array]:
    try:
        with protect(path).open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            tensors = {name: np.asarray(array) for name, array in archive.items()}
    except FAULTS_OF_AN_ARCHIVE as error:
        raise InputError(f"cannot read tensors from {quoted(str(path))}: {error}") from None
    if others := [name for name, array in tensors.items() if array.dtype.kind not in "biuf"]:
        raise InputError(f"{quoted(others[0])} in {quoted(str(path))} is not an array of real numbers")
    return tensors

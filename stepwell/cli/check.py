"""`stepwell check`"""

from __future__ import annotations

import itertools
import math
import os
import re
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from stepwell.cli.loading import remaining_inputs, settled, showing_progress
from stepwell.cli.options import Compiling, Json, read_archive
from stepwell.cli.reports import print_json, print_table
from stepwell.cli.samples import completed
from stepwell.debug.cases import Case
from stepwell.debug.check import Report, check_model, describe
from stepwell.debug.narrowing import Narrowing
from stepwell.dialects.signature import aliases_of, inputs_of
from stepwell.errors import InputError, OptionError, quoted
from stepwell.ir import Location
from stepwell.ir.text.files import is_weights_file
from stepwell.runtime.saving import check_replaceable, holds, reporting
from stepwell.runtime.threads import thread_count

_FAULT_FOLDER = "stepwell-fault"
_REPRODUCER = r'stepwell \{[^\n]*\nflow.func \{name = "main", inputs = \[((?:"x\d+"(?:, )?)*)\]'
"""How the text of one begins. The group has the names of its inputs."""


def check(
    options: Compiling,
    context: typer.Context,
    against: Annotated[Path | None, Option(metavar="FILE.npz", help="The framework's tensors.")] = None,
    out: Annotated[
        Path | None, Option("--out", "-o", metavar="DIR", help="For a fault's reproducer.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Find the first pass, kernel or converter at which a model's results go wrong."""
    job = options.job()
    given, saved = options.arrays(), {} if against is None else read_archive(against)
    with showing_progress(job):
        job, module = settled(job, saved | given)
        specs, aliases = inputs_of(module), aliases_of(module)
        names = {*(spec.name for spec in specs), *aliases, *job.options.constants}
        given = {name: saved.pop(name) for name in saved.keys() & names} | given
        arrays = remaining_inputs(job, aliases, given)
        if against is not None and (missing := [spec.name for spec in specs if spec.name not in arrays]):
            raise InputError(f"--against needs input {quoted(missing[0])}: put it in the file, or give -i")
        if against is not None and not saved:
            raise InputError(f"{quoted(str(against))} holds no tensors other than inputs")
        report = check_model(job, module, completed(specs, arrays), thread_count(options.threads), saved)
    command = None
    if report.fault is not None:
        verb = "run" if report.fault.stage == "import" else "check"
        settings = ["--target", options.target] if options.target else []
        settings += [f"--without={name}" for name in options.without or ()]
        loading = [f"--load={path}" for path in context.find_root().params["load"] or ()]
        command = shlex.join(["stepwell", *loading, verb, *_save(report.fault.reproducer, out), *settings])
    if as_json:
        print_json(_as_json(report, command))
    else:
        _print(report, command)
    raise typer.Exit(report.fault is not None)


def _save(reproducer: Case, folder: Path | None) -> list[str]:
    """Write a fault's module and inputs, and give the arguments that hand them to a command."""
    if folder is None:
        # Checking a reproducer finds its fault again, and must not replace the files that it reads.
        numbered = (Path(f"{_FAULT_FOLDER}-{number}") for number in itertools.count(2))
        folder = Path(_FAULT_FOLDER)
        while os.path.lexists(folder) and not _is_free(folder, reproducer):
            folder = next(numbered)
    for stale in _replaced_files(folder, reproducer):
        with reporting(stale):
            stale.unlink()
    return reproducer.save(folder)


def _is_free(folder: Path, reproducer: Case) -> bool:
    try:
        _replaced_files(folder, reproducer)
    except OptionError:
        return False
    return folder.is_dir()


def _replaced_files(folder: Path, reproducer: Case) -> list[Path]:
    """Those of the reproducer that is in the folder. It refuses if saving would lose anything else."""
    text, weights = folder / "fault.ir", folder / "fault.weights.npz"
    check_replaceable(text, holds(_REPRODUCER))
    check_replaceable(weights, is_weights_file)
    earlier = re.match(_REPRODUCER, text.read_text("utf-8", "replace")) if text.exists() else None
    arrays = [folder / f"{name}.npy" for name in re.findall(r"\w+", earlier[1] if earlier else "")]
    for path in (*arrays, *(folder / f"{name}.npy" for name in reproducer.inputs)):
        check_replaceable(path, arrays.__contains__)
    return [path for path in arrays if path.exists()]


def _print(report: Report, command: str | None) -> None:
    if report.agreed:
        rows = [(name, "" if error is None else f"{error:.2g}") for name, error in report.agreed]
        print_table(["agrees", "largest change>"], rows)
        typer.echo()
    if report.narrowing is not None:
        _print_narrowing(report.narrowing)
    for kind, location in report.not_finite.items():
        typer.echo(f"note: {kind} first appears at {location}")
    if report.fault is None:
        typer.echo("ok: every step agrees, to within rounding")
    else:
        typer.echo(f"fault: {describe(report.fault)}\nto reproduce it: {command}")


def _print_narrowing(narrowing: Narrowing) -> None:
    before, after = narrowing.bytes_before / 1e6, narrowing.bytes_after / 1e6
    typer.echo(
        f"--weights takes the constants from {before:.2f} MB to {after:.2f} MB. Against the unchanged model:"
    )
    rows = [(change.output, f"{change.largest:.2g}", f"{change.rms:.2g}") for change in narrowing.changes]
    print_table(["output", "largest change>", "rms change>"], rows)
    typer.echo()


def _as_json(report: Report, command: str | None) -> dict[str, Any]:
    def nodes(location: Location) -> list[dict[str, str]]:
        return [{"name": node.name, "op": node.kind} for node in location.sources]

    def number(value: float | None) -> float | None:
        return value if value is not None and math.isfinite(value) else None

    fault = report.fault
    narrowing = report.narrowing
    return {
        "agreed": [{"step": name, "largest_change": number(error)} for name, error in report.agreed],
        "not_finite": {kind: nodes(location) for kind, location in report.not_finite.items()},
        "weights": narrowing
        and {
            "bytes_before": narrowing.bytes_before,
            "bytes_after": narrowing.bytes_after,
            "outputs": [
                {"name": name, "largest_change": number(largest), "rms_change": number(rms)}
                for name, largest, rms in narrowing.changes
            ],
        },
        "fault": fault
        and {
            "stage": fault.stage,
            "name": fault.name,
            "rewrite": fault.rewrite,
            "nodes": nodes(fault.location),
            "error": number(fault.difference.error),
            "allowed": fault.difference.allowed,
            "message": describe(fault),
            "reproduce": command,
        },
    }

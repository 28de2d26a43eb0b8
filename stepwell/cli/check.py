"""`stepwell check`"""

from __future__ import annotations

import math
import shlex
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from typer import Option

from stepwell.cli.loading import remaining_inputs, settled, showing_progress
from stepwell.cli.options import Compiling, Json
from stepwell.cli.reports import print_json, print_table
from stepwell.cli.samples import completed
from stepwell.debug.check import Report, check_model, describe
from stepwell.dialects.signature import aliases_of, inputs_of
from stepwell.errors import InputError, quoted
from stepwell.ir import Array, Location
from stepwell.ir.text.files import FAULTS_OF_AN_ARCHIVE
from stepwell.runtime.threads import thread_count

_FAULT_FOLDER = Path("stepwell-fault")


def check(
    options: Compiling,
    against: Annotated[Path | None, Option(metavar="FILE.npz", help="The framework's tensors.")] = None,
    out: Annotated[
        Path, Option("--out", "-o", metavar="DIR", help="For a fault's reproducer.")
    ] = _FAULT_FOLDER,
    as_json: Json = False,
) -> None:
    """Find the first pass, kernel or converter at which a model's results go wrong."""
    job = options.job()
    given, saved = options.arrays(), {} if against is None else _read_tensors(against)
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
        command = shlex.join(["stepwell", verb, *report.fault.reproducer.save(out), *settings])
    if as_json:
        print_json(_as_json(report, command))
    else:
        _print(report, command)
    raise typer.Exit(report.fault is not None)


def _read_tensors(path: Path) -> dict[str, Array]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            tensors = {name: np.asarray(array) for name, array in archive.items()}
    except FAULTS_OF_AN_ARCHIVE as error:
        raise InputError(f"cannot read tensors from {quoted(str(path))}: {error}") from None
    if others := [name for name, array in tensors.items() if array.dtype.kind not in "biuf"]:
        raise InputError(f"{quoted(others[0])} in {quoted(str(path))} is not an array of real numbers")
    return tensors


def _print(report: Report, command: str | None) -> None:
    if report.agreed:
        rows = [(name, "" if error is None else f"{error:.2g}") for name, error in report.agreed]
        print_table(["agrees", "largest change>"], rows)
        typer.echo()
    for kind, location in report.not_finite.items():
        typer.echo(f"note: {kind} first appears at {location}")
    if report.fault is None:
        typer.echo("ok: every step agrees, to within rounding")
    else:
        typer.echo(f"fault: {describe(report.fault)}\nto reproduce it: {command}")


def _as_json(report: Report, command: str | None) -> dict[str, Any]:
    def nodes(location: Location) -> list[dict[str, str]]:
        return [{"name": node.name, "op": node.kind} for node in location.sources]

    def number(value: float | None) -> float | None:
        return value if value is not None and math.isfinite(value) else None

    fault = report.fault
    return {
        "agreed": [{"step": name, "largest_change": number(error)} for name, error in report.agreed],
        "not_finite": {kind: nodes(location) for kind, location in report.not_finite.items()},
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

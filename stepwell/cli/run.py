"""`stepwell run`"""

from __future__ import annotations

import math
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from stepwell.cli import options
from stepwell.cli.loading import ready_to_run
from stepwell.cli.reports import print_json, print_table
from stepwell.errors import OptionError, quoted
from stepwell.ir import Array
from stepwell.ir.types import F32, F64, is_bfloat


def run(
    model: options.ModelPath,
    inputs: options.Inputs = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", metavar="OUT.npz", help="Save the outputs.")
    ] = None,
    shape: options.Shapes = None,
    outputs: options.Outputs = None,
    signature: options.Signature = None,
    threads: options.Threads = None,
    target: options.TargetName = None,
    without: options.Without = None,
    dump: options.Dump = None,
    print_before: options.PrintBefore = None,
    print_after: options.PrintAfter = None,
    print_changed: options.PrintChanged = False,
    print_diff: options.PrintDiff = False,
    as_json: options.Json = False,
) -> None:
    """Compile a model, run it, and summarise its outputs. Inputs left out are seeded random data."""
    job = options.make_job(model, shape, outputs, signature, target, without, dump)
    job = options.traced(job, print_before, print_after, print_changed, print_diff)
    _, compiled, arrays = ready_to_run(job, inputs, threads)
    named = list(zip((spec.name for spec in compiled.outputs), compiled.run(arrays), strict=True))
    if out is not None:
        _save(named, out)
    summaries = [_summary(name, array) for name, array in named]
    if as_json:
        print_json({"outputs": summaries})
        return
    rows = [
        [
            s["name"],
            f"{s['dtype']}{s['shape']}",
            *("-" if s[k] is None else f"{s[k]:.6g}" for k in ("min", "mean", "max")),
            s["not_finite"],
        ]
        for s in summaries
    ]
    print_table(["output", "type", "min>", "mean>", "max>", "not finite>"], rows)


def _summary(name: str, array: Array) -> dict[str, Any]:
    values = array.astype(F64).reshape(-1)
    finite = values[np.isfinite(values)]
    figures = {"min": finite.min, "mean": finite.mean, "max": finite.max}
    return {
        "name": name,
        "dtype": array.dtype.name,
        "shape": list(array.shape),
        **{key: float(f()) if finite.size and math.isfinite(f()) else None for key, f in figures.items()},
        "not_finite": values.size - finite.size,
    }


def _save(named: Sequence[tuple[str, Array]], path: Path) -> None:
    """`np.savez` would take an output called "file" for its own argument."""
    try:
        with zipfile.ZipFile(path, "w") as archive:
            for name, array in dict(named).items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                    np.save(entry, array.astype(F32) if is_bfloat(array.dtype) else array)
    except OSError as error:
        raise OptionError(f"cannot write {quoted(str(path))}: {error.strerror}") from None

"""`stepwell run`"""

from __future__ import annotations

import math
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Option

from stepwell.cli.loading import ready_to_run
from stepwell.cli.options import Json, Tracing
from stepwell.cli.reports import print_json, print_table
from stepwell.ir import Array
from stepwell.ir.text.files import add_arrays
from stepwell.ir.types import F32, F64, is_bfloat
from stepwell.runtime.saving import replacing


def run(
    options: Tracing,
    out: Annotated[Path | None, Option("--out", "-o", metavar="OUT.npz", help="Save the outputs.")] = None,
    as_json: Json = False,
) -> None:
    """Compile a model, run it, and summarise its outputs. Inputs left out are seeded random data."""
    options.check_output(out)
    _, compiled, arrays = ready_to_run(options)
    named = list(zip((spec.name for spec in compiled.outputs), compiled.run(arrays), strict=True))
    if out is not None:
        _save(named, out)
    summaries = [_summary(name, array) for name, array in named]
    if as_json:
        print_json({"outputs": summaries})
        return
    print_table(["output", "type", "min>", "mean>", "max>", "not finite>"], map(_row, summaries))


def _row(summary: dict[str, Any]) -> list[object]:
    figures = ("-" if summary[key] is None else f"{summary[key]:.6g}" for key in ("min", "mean", "max"))
    return [summary["name"], f"{summary['dtype']}{summary['shape']}", *figures, summary["not_finite"]]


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
    arrays = {name: array.astype(F32) if is_bfloat(array.dtype) else array for name, array in named}
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        add_arrays(archive, arrays)

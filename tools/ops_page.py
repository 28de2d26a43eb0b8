"""Writes `docs/ops.md` from the frontends' converter tables: `python -m tools.ops_page`."""

import importlib
import itertools
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "ops.md"
FORMATS = {
    "onnx": "ONNX",
    "paddle": "Paddle",
    "stablehlo": "StableHLO",
    "tensorflow": "TensorFlow",
    "tflite": "TFLite",
    "torch": "PyTorch",
}

INTRODUCTION = """\
# Supported ops

These are the formats' own op names; Paddle's include both the legacy and the PIR name of an op.
PyTorch's serve in place too, and its own decompositions reduce most of its other ops to them.
`stepwell inspect MODEL` lists the ops of a model that are not here, and [adding-an-op.md](adding-an-op.md)
says how to add one. `make docs` writes this page from the converter tables.
"""


def section(package, title):
    table = importlib.import_module(f"stepwell.frontends.{package}").CONVERTERS
    kinds = sorted(kind.removeprefix("aten.") for kind in table.converters)
    by_letter = itertools.groupby(sorted(kinds, key=str.lower), lambda kind: kind[0].upper())
    rows = [f"| {letter} | {', '.join(f'`{kind}`' for kind in group)} |\n" for letter, group in by_letter]
    return f"\n## {title}\n\n| | {len(kinds)} names |\n|---|---|\n" + "".join(rows)


def page():
    return INTRODUCTION + "".join(itertools.starmap(section, FORMATS.items()))


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")

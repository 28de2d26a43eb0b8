"""Writes `docs/ops.md` from the frontends' converter tables: `python -m tools.ops_page`."""

import importlib
import itertools
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "ops.md"
FORMATS = {"onnx": "ONNX", "paddle": "Paddle", "tensorflow": "TensorFlow", "tflite": "TFLite"}

INTRODUCTION = """\
# Supported ops

Each format's own op names, grouped by the file that converts them. Paddle's include both the legacy and the PIR
name of an op. `stepwell inspect MODEL` lists the ops of a model that are not here, and
[adding-an-op.md](adding-an-op.md) says how to add one. `make docs` writes this page from the converter tables.
"""


def section(package, title):
    converters = importlib.import_module(f"stepwell.frontends.{package}").CONVERTERS.converters

    def family(kind):
        converter = converters[kind]
        return getattr(converter, "func", converter).__module__.rpartition(".")[2].replace("_", " ")

    kinds = sorted(converters, key=lambda kind: (family(kind), kind.lower()))
    rows = [
        f"| {name} | {', '.join(f'`{kind}`' for kind in group)} |\n"
        for name, group in itertools.groupby(kinds, family)
    ]
    return f"\n## {title}\n\n{len(kinds)} names.\n\n| Family | Ops |\n|---|---|\n" + "".join(rows)


def page():
    return INTRODUCTION + "".join(itertools.starmap(section, FORMATS.items()))


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")

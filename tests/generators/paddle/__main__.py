"""Writes the Paddle cases, with the answers that Paddle gives when it loads each saved file again.

    python -m tests.generators.paddle [NAME]...

Run it once with Paddle 2.6, which writes `cases/paddle2`, and once with Paddle 3, for `cases/paddle3`.
"""

import importlib
import pkgutil
import shutil
import sys
import warnings
import zlib  # noqa: F401  Paddle 2.6 crashes if it loads its own zlib first.
from pathlib import Path

from tests.generators.paddle.case import PIR
from tests.generators.paddle.writer import write_case

ROOT = Path(__file__).parents[2] / "cases" / ("paddle3" if PIR else "paddle2")


def all_cases():
    """The `CASES` of each module in this package."""
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        yield from getattr(importlib.import_module(f"{__package__}.{module.name}"), "CASES", ())


def main(names):
    warnings.simplefilter("ignore")
    failures = []
    for case in all_cases():
        if case.only == ("legacy" if PIR else "pir") or (names and case.name not in names):
            continue
        try:
            write_case(case, ROOT / case.name)
        except Exception as error:  # Report every broken case, not only the first.
            shutil.rmtree(ROOT / case.name, ignore_errors=True)
            failures.append(f"{case.name}: {repr(error)[-500:]}")
    return "\n".join(failures) or None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

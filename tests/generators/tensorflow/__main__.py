"""Writes the TensorFlow cases, and the TFLite cases that come from TensorFlow, with their answers.

    python -m tests.generators.tensorflow [FAMILY]... [--into FOLDER]

A family is a module of this package. It needs tensorflow-cpu and ai-edge-litert.
"""

import argparse
import importlib
import zlib
from pathlib import Path

from tests.generators.tensorflow.writer import Writer

FAMILIES = sorted({path.stem for path in Path(__file__).parent.glob("[a-z]*.py")} - {"writer"})

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", metavar="FAMILY", default=FAMILIES)
    parser.add_argument("--into", type=Path, default=Path(__file__).parents[2] / "cases")
    arguments = parser.parse_args()
    for family in arguments.families:
        for group in importlib.import_module(f"{__package__}.{family}").GROUPS:
            group(Writer(arguments.into, seed=zlib.crc32(group.__name__.encode())))

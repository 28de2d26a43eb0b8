"""Writes the TensorFlow cases, and the TFLite cases that come from TensorFlow, with their answers.

    python -m tests.generators.make_tensorflow [FAMILY]... [--into FOLDER]

A family is a module of `tensorflow_cases`. It needs tensorflow-cpu and ai-edge-litert.
"""

import argparse
import importlib
import pkgutil
import zlib
from pathlib import Path

from tests.generators import tensorflow_cases
from tests.generators.tensorflow_cases.writer import Writer

FAMILIES = [
    module.name for module in pkgutil.iter_modules(tensorflow_cases.__path__) if module.name != "writer"
]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", metavar="FAMILY", default=FAMILIES)
    parser.add_argument("--into", type=Path, default=Path(__file__).parents[1] / "cases")
    arguments = parser.parse_args()
    for family in arguments.families:
        for group in importlib.import_module(f"{tensorflow_cases.__name__}.{family}").GROUPS:
            group(Writer(arguments.into, seed=zlib.crc32(group.__name__.encode())))

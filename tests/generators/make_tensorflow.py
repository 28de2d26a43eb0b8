"""Writes the TensorFlow cases, and the TFLite cases that come from TensorFlow, with their answers.

    python -m tests.generators.make_tensorflow [SET]... [--into FOLDER]

The sets are `common`, `ops` and `programs`. It needs tensorflow-cpu and ai-edge-litert.
"""

import argparse
from pathlib import Path

from tests.generators import tensorflow_cases, tensorflow_ops, tensorflow_programs
from tests.generators.tensorflow_writer import Writer

SETS = {"common": tensorflow_cases, "ops": tensorflow_ops, "programs": tensorflow_programs}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", metavar="SET", default=list(SETS))
    parser.add_argument("--into", type=Path, default=Path(__file__).parents[1] / "cases")
    arguments = parser.parse_args()
    for name in arguments.sets:
        writer = Writer(arguments.into, seed=1)
        for group in SETS[name].GROUPS:
            group(writer)

"""Reads bytecode in a child process, because MLIR's reader can crash on altered bytes."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
from collections.abc import Collection

from stepwell.errors import ModelError, StepwellError
from stepwell.frontends.stablehlo.program import Program
from stepwell.frontends.stablehlo.reader import read_program

_BYTECODE = b"ML\xefR"


def read_safely(contents: bytes, what: str, supported: Collection[str]) -> Program:
    if not contents.startswith(_BYTECODE):
        return read_program(contents, what, supported)
    child = subprocess.run(
        [sys.executable, "-P", "-m", __name__],
        input=pickle.dumps((contents, what, set(supported))),
        capture_output=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        check=False,
    )
    if child.returncode != 0:
        raise ModelError(f"{what} is not valid StableHLO: MLIR's reader crashed on it")
    answer: Program | StepwellError = pickle.loads(child.stdout)
    if isinstance(answer, StepwellError):
        raise answer
    return answer


def _answer() -> Program | StepwellError:
    try:
        return read_program(*pickle.load(sys.stdin.buffer))
    except StepwellError as error:
        return error


if __name__ == "__main__":
    pickle.dump(_answer(), sys.stdout.buffer)

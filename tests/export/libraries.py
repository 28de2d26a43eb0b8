"""Exporting a model, building it, and calling its example program."""

import json
import subprocess

import numpy as np
from typer.testing import CliRunner

from stepwell.cli import app
from tests.models import require_programs

STRICT = "-O1 -std=c99 -Wall -Wextra -Wpedantic -Werror"


def command(*words):
    """What `stepwell` prints. A StepwellError is raised as it is."""
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def succeeds(*words, folder):
    done = subprocess.run(list(map(str, words)), cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def build(model, folder, *options):
    require_programs("make", "cc")
    command("export", model, "-o", folder, *options)
    succeeds("make", f"CFLAGS={STRICT}", folder=folder)


def run_example(folder, model, inputs, emulator=()):
    """The outputs of the example program. `model` only says which inputs and outputs there are."""
    words = []
    for k, spec in enumerate(model.inputs):
        np.asarray(inputs[spec.name], spec.dtype).tofile(folder / f"in{k}.bin")
        words.append(f"{'x'.join(map(str, np.shape(inputs[spec.name])))}=in{k}.bin")
    lines = succeeds(*emulator, "./example", "-t", 2, "-o", "out", *words, folder=folder).splitlines()
    shapes = [json.loads(line[line.index("[") : line.index("]") + 1]) for line in lines]
    return [
        np.fromfile(folder / f"out{k}.bin", spec.dtype).reshape(shape)
        for k, (spec, shape) in enumerate(zip(model.outputs, shapes, strict=True))
    ]

"""Models and helpers that the tests of deploying share."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx
import pytest

from stepwell.dialects import flow, nn, tensor
from stepwell.frontends.graph import Graph
from stepwell.target import target_named
from tests.test_cases import ROOT, assert_matches, stored_runs

REPOSITORY = Path(__file__).parents[1]
WEIGHTS = (np.arange(32 * 24, dtype=np.float32).reshape(32, 24) % 7) - 3
TABLE = np.array([10, 20, 30], np.int32)


class Case:
    """A stored case, where it lies or as a copy that a test may change."""

    def __init__(self, name, copy_to=None):
        self.folder = ROOT / name if copy_to is None else shutil.copytree(ROOT / name, copy_to)
        self.spec = json.loads((self.folder / "case.json").read_text())
        self.path, self.outputs = self.folder / self.spec["model"], self.spec.get("outputs")
        self.runs = list(stored_runs(self.folder))

    def check(self, run, runs=None):
        for inputs, expected in self.runs if runs is None else runs:
            assert_matches(run(inputs), expected, self.spec)


def product():
    """x @ WEIGHTS for any number of rows. Small whole numbers make it exact, and many rows use the pool."""
    with Graph() as graph:
        graph.output("y", nn.matmul(graph.input("x", np.float32, ["rows", 32]), tensor.constant(WEIGHTS)))
    return graph.module


def rows(count, seed=0):
    return np.random.default_rng(seed).integers(-9, 9, (count, 32)).astype(np.float32)


def everything():
    """It uses each part of the calling convention: the pool, state, checks, and a loop that polls."""
    with Graph() as graph:
        x, place = graph.input("x", np.float32, ["rows", 32]), graph.input("place", np.int64, [1])
        limit, calls = graph.input("limit", np.int64, []), graph.state(np.array(100, np.int32))
        graph.update(calls, calls + 1)
        start = tensor.constant(np.array(1, np.int64))
        (power,) = flow.while_(start < limit, [start], lambda n: [n * 2 < limit, n * 2])
        graph.output("y", nn.matmul(x, tensor.constant(WEIGHTS)))
        graph.output("entry", nn.take(tensor.constant(TABLE), place, axis=0), (0.5, 3))
        graph.output("power", power)
        graph.output("calls", calls)
    return graph.module


def onnx_model(graph, path=None, **weights):
    """A model from ONNX's text form, saved if there is a path."""
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["" : 17]> g ' + graph)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in weights.items())
    if path is not None:
        onnx.save(model, path)
    return model if path is None else path


def python(code, *arguments, cache="off"):
    """What a script prints in a new process."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    environment = {**os.environ, "PYTHONPATH": str(REPOSITORY), "STEPWELL_CACHE": str(cache)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def compiler_modules(modules):
    parts = ("frontends.graph", "lowering", "codegen", "dialects", "ir", "driver.job")
    return [name for name in modules if name == "onnx" or name.removeprefix("stepwell.") in parts]


def require_programs(*names):
    if missing := [name for name in names if not shutil.which(name)]:
        pytest.skip(f"{' and '.join(missing)} must be installed")


def require_target(name):
    if target_named(name).missing_features:
        pytest.skip(f"this CPU does not run {name}")

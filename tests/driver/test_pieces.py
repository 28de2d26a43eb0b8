"""A model's kernels are compiled in pieces, by a helper process where there can be one."""

import itertools
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import stepwell
from stepwell.codegen import llvm, pieces
from stepwell.dialects import nn, tensor

WIDTHS = [16, 24, 40, 56, 72]
WEIGHTS = [
    np.random.default_rng(m).standard_normal((m, n), np.float32) / m for m, n in itertools.pairwise(WIDTHS)
]


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(pieces, "_PIECE_CHARACTERS", 1)
    monkeypatch.setattr(pieces, "_LEAST_OPS", 1)


def layers():
    with stepwell.Graph() as graph:
        x = graph.input("x", "float32", ["rows", WIDTHS[0]])
        for weights in WEIGHTS:
            x = nn.matmul(x, tensor.constant(weights))
        graph.output("y", x)
    return stepwell.compile(graph.module, pipeline=stepwell.Pipeline.default().without("chain"))


def test_a_model_in_pieces_is_saved_and_loaded_whole(tmp_path):
    model, x = layers(), np.ones((300, WIDTHS[0]), np.float32)
    assert len(model._program.objects) == 2 + len(WEIGHTS)
    model.save(tmp_path / "model.swell")
    expected = np.linalg.multi_dot([x.astype(float), *WEIGHTS])
    np.testing.assert_allclose(stepwell.load(tmp_path / "model.swell")(x), expected, atol=1e-7)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="one CPU has no use for a helper")
def test_the_helper_gives_the_bytes_that_this_process_would(monkeypatch):
    alone = []

    def once_the_helper_is_done(self, own=pieces.Pieces.object_files):
        deadline = time.monotonic() + 100
        while self.helper and len(self.objects) < len(self.texts) and time.monotonic() < deadline:
            time.sleep(0.01)
        return own(self)

    monkeypatch.setattr(pieces.Pieces, "object_files", once_the_helper_is_done)
    monkeypatch.setattr(
        llvm, "object_file", lambda *given, own=llvm.object_file: alone.append(1) or own(*given)
    )
    helped = layers()._program.objects
    assert len(alone) == 1
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    alone.clear()
    assert layers()._program.objects == helped
    assert len(alone) == len(helped)


@pytest.mark.parametrize("script", [None, "exit 1", "echo nonsense", "exec sleep 100"])
def test_a_helper_that_fails_costs_only_time(script, tmp_path, monkeypatch):
    expected = layers()._program.objects
    python = tmp_path / "python"
    if script:
        python.write_text(f"#!/bin/sh\n{script}\n")
        python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    assert layers()._program.objects == expected


def test_a_helper_that_has_gone_does_not_end_a_program_that_heeds_broken_pipes(tmp_path):
    python = tmp_path / "python"
    python.write_text("#!/bin/sh\n")
    python.chmod(0o755)
    script = (
        "import signal, sys; from tests.driver.test_pieces import layers, pieces;"
        "signal.signal(signal.SIGPIPE, signal.SIG_DFL); pieces._PIECE_CHARACTERS = pieces._LEAST_OPS = 1;"
        "sys.executable = sys.argv[1]; layers()"
    )
    subprocess.run([sys.executable, "-c", script, python], cwd=Path(__file__).parents[2], check=True)

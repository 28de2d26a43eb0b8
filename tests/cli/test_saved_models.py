import json

import numpy as np
import pytest

import stepwell
from stepwell.driver.job import Job
from tests.export.libraries import command
from tests.models import Case

CASE = "onnx/weights_in_external_file"


def test_a_saved_model_is_run_timed_and_inspected(tmp_path):
    case, saved = Case(CASE), tmp_path / "m.swell"
    command("compile", case.path, "-o", saved)

    def run(inputs):
        np.save(tmp_path / "x.npy", inputs["x"])
        command("run", saved, "-i", f"x={tmp_path / 'x.npy'}", "-o", tmp_path / "y.npz")
        return list(np.load(tmp_path / "y.npz").values())

    case.check(run)
    assert json.loads(command("bench", saved, "--seconds", 0, "--json"))["runs"] == 5
    assert json.loads(command("inspect", saved, "--json"))["inputs"][0]["shape"] == [2, 5]
    for words in (
        ["run", "--shape", "x=2x5"],
        ["run", "--without", "simplify"],
        ["bench", "--profile"],
        ["opt"],
    ):
        with pytest.raises(stepwell.OptionError, match=r"\.swell"):
            command(*words, saved)


def test_a_model_for_another_cpu_is_inspected(tmp_path):
    command("compile", Case(CASE).path, "-o", tmp_path / "m.swell", "--target", "aarch64-dotprod")
    assert 'compiled for "aarch64-dotprod"' in command("inspect", tmp_path / "m.swell")


def test_an_input_settles_a_deferred_model(tmp_path):
    case, saved = Case("onnx/branch_changes_rank"), tmp_path / "m.swell"
    with pytest.raises(stepwell.OptionError, match="--shape"):
        command("compile", case.path, "-o", saved)
    np.save(tmp_path / "x.npy", case.runs[0][0]["x"])
    command("compile", case.path, "-o", saved, "-i", f"x={tmp_path / 'x.npy'}")
    case.check(stepwell.load(saved).run, case.runs[:1])


def test_commands_share_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("STEPWELL_CACHE", str(tmp_path))
    case = Case(CASE)
    first = command("run", case.path)
    monkeypatch.delattr(Job, "program")
    assert command("run", case.path) == first
    case.check(stepwell.compile(case.path).run)

import importlib
import os
import sys
import warnings
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

# Tests must not read or fill the user's compile cache.
os.environ["STEPWELL_CACHE"] = "off"

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Runs the `stepwell` command in this process, in an empty folder."""
    from stepwell.cli import main

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["stepwell", *map(str, arguments)])
        monkeypatch.setattr("stepwell.runtime.saving.inputs", set())  # as in a new process
        capsys.readouterr()
        with pytest.raises(SystemExit) as caught:
            main()
        (out, err), status = capsys.readouterr(), caught.value.code or 0
        if isinstance(status, str):  # which Python would print
            err, status = err + status, 1
        return SimpleNamespace(status=status, out=out, err=err)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)
    return run


@pytest.fixture(autouse=True)
def unextended(monkeypatch):
    """What one test registers must not turn the cache off for the next."""
    monkeypatch.setattr("stepwell.frontends.provenance.extenders", set())


@pytest.fixture
def converters(monkeypatch):
    """Undoes the converters that a test registers."""
    for name in ("onnx", "paddle", "tensorflow", "tflite", "torch"):
        table = importlib.import_module(f"stepwell.frontends.{name}").CONVERTERS
        monkeypatch.setattr(table, "converters", dict(table.converters))

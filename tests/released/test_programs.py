"""Programs written against the manual of 0.1.0, and files that it stored. None of them is ever edited."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests import models

PROGRAMS = Path(__file__).with_name("programs")


def run(interpreter, name):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path, "PYTHONPATH": str(models.REPOSITORY)}
    done = subprocess.run([interpreter, PROGRAMS / name], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_documented_api():
    run(sys.executable, "documented_api.py")


def test_the_documented_commands():
    models.require_programs("bash")
    run("bash", "documented_cli.sh")


@pytest.mark.skipif(sys.platform != "linux", reason="the files hold code for Linux")
def test_stored_files():
    models.require_target("x86-64-v3")
    run(sys.executable, "stored.py")

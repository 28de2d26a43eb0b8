"""No command writes over an input, or over a file whose name it chose and which it did not write."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import stepwell
from tests.debug.models import X, layers, tensors
from tests.models import Case


@pytest.fixture
def refused(cli, tmp_path):
    """Runs a command that must name a file, and change none."""

    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    def refused(name, *arguments):
        before, result = contents(), cli(*arguments)
        assert result.status == 1 and name in result.err and "would be lost" in result.err, result.err
        assert contents() == before

    layers(tmp_path / "m.onnx")
    np.save("x.npy", X)
    return refused


@pytest.mark.parametrize("command", ["run", "opt", "explain"])
def test_the_output_is_no_input(command, refused):
    Path("link").symlink_to("m.onnx")
    Path("ops.py").write_text("pass")
    for name in ("m.onnx", "link", "x.npy", "ops.py"):
        refused(name, "--load", "ops.py", command, "m.onnx", "-i", "x=x.npy", "-o", name)


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("onnx/weights_in_external_file", "*.data"),
        ("paddle3/parameter_order", "*.pdiparams"),
        ("tensorflow/saved_model_v1", "variables.index"),
    ],
)
def test_the_files_beside_a_model_are_inputs_too(name, pattern, refused, tmp_path):
    case = Case(name, tmp_path / "case")
    (file,) = case.folder.rglob(pattern)
    refused(file.name, "opt", case.path, "-o", file)


def test_ir_and_saved_models_are_inputs(cli, refused):
    assert cli("opt", "m.onnx", "-o", "a.ir").status == cli("compile", "a.ir", "-o", "a.swell").status == 0
    shutil.copy("a.ir", "b.ir")
    refused("a.ir", "opt", "a.ir", "--until", "simplify", "-o", "a.ir")
    refused("a.weights.npz", "opt", "b.ir", "--until", "pack", "-o", "a.ir")
    refused("a.weights.npz", "run", "a.ir", "-o", "a.weights.npz")
    refused("a.swell", "run", "a.swell", "-o", "a.swell")
    assert cli("opt", "m.onnx", "--until", "pack", "-o", "a.ir").status == 0


def test_python_saves_nothing_over_a_model(tmp_path):
    path = layers(tmp_path / "m.onnx")
    before = Path(path).read_bytes()
    for saved in (stepwell.compile(path), stepwell.import_model(path)):
        with pytest.raises(stepwell.OptionError, match=r"m\.onnx.*input"):
            saved.save(path)
    assert Path(path).read_bytes() == before


def test_weights_beside_text(cli, refused):
    np.savez("own.weights.npz", w=X)
    refused("own.weights.npz", "opt", "m.onnx", "-o", "own.ir")
    assert cli("opt", "m.onnx", "-o", "a.ir").status == 0
    assert cli("opt", "m.onnx", "--until", "pack", "-o", "a.txt").status == 0
    np.testing.assert_allclose(stepwell.compile("a.ir")(X), tensors()["y"], 1e-4, 1e-5)


@pytest.mark.parametrize("name", ["main.c", "Makefile", "m.h", "m_api.c", "m.o", "m.weights"])
def test_export_keeps_the_users_files(name, refused):
    name = name.replace("m.", "net.").replace("m_", "net_")
    Path(name).write_text("mine")
    refused(name, "export", "m.onnx", "-o", ".", "--name", "net")


def test_export_replaces_only_its_own_library(cli, refused):
    for options in ([], ["--target", "aarch64"], ["--outputs", "hidden"]):
        assert cli("export", "m.onnx", "-o", "c", "--name", "first", *options).status == 0
    refused("c/", "export", "m.onnx", "-o", "c", "--name", "second")
    with Path("c/main.c").open("a") as file:
        file.write("/* mine */")
    refused("main.c", "export", "m.onnx", "-o", "c", "--name", "first")


@pytest.mark.parametrize("name", ["weights.npz", "passes.txt", "00-import.ir", "LAST-assembly.s"])
def test_a_dump_keeps_the_users_files(name, refused):
    name = name.replace("LAST", str(len(stepwell.Pipeline.default()) + 2))
    with Path(name).open("wb") as file:
        np.savez(file, w=X)
    refused(name, "run", "m.onnx", "--dump", ".")


def test_a_dump_replaces_a_dump_but_not_its_own_source(cli, refused):
    for _ in range(2):
        assert cli("run", "m.onnx", "--dump", "d").status == 0
    refused("00-import.ir", "run", "d/00-import.ir", "--dump", "d")
    with pytest.raises(stepwell.OptionError, match="input"):
        stepwell.compile(shutil.copy("d/00-import.ir", "d/01-infer-types.ir"), dump="d")
    assert cli("run", shutil.copy("d/00-import.ir", "d/edited.ir"), "--dump", "d").status == 0


def test_a_reproducer_keeps_the_users_files(cli, refused):
    np.savez("wrong.npz", x=X, hidden=tensors()["hidden"] + 1)
    command = ["check", "m.onnx", "--against", "wrong.npz"]
    for _ in range(2):
        assert "ours/fault.ir" in cli(*command, "-o", "ours").out
    np.save("x0.npy", X + 1)
    refused("x0.npy", *command, "-o", ".")
    Path("stepwell-fault").mkdir()
    Path("stepwell-fault/fault.ir").write_text("mine")
    assert "stepwell-fault-2/fault.ir" in cli(*command).out
    assert Path("stepwell-fault/fault.ir").read_text() == "mine"

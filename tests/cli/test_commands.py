"""The run, inspect, opt and bench commands, and the exit statuses that all commands share."""

import importlib.metadata
import io
import json
import subprocess
import sys

import numpy as np
import pytest

from tests.debug.models import X, layers, tensors
from tests.generators.onnx.builder import OnnxGraph
from tests.models import onnx_model


@pytest.fixture
def model(tmp_path):
    np.save(tmp_path / "x.npy", X)
    return layers(tmp_path / "layers.onnx")


def test_run_saves_and_summarises_the_outputs(cli, model):
    result = cli("run", model, "-i", "x=x.npy", "--outputs", "hidden,y", "-o", "out.npz", "--json")
    assert (result.status, result.err) == (0, "")
    for summary, name in zip(json.loads(result.out)["outputs"], ["hidden", "y"], strict=True):
        expected = tensors()[name]
        np.testing.assert_allclose(np.load("out.npz")[name], expected, atol=1e-5)
        assert (summary["name"], summary["shape"]) == (name, [3, 6])
        assert summary["max"] == pytest.approx(expected.max(), abs=1e-5)


def test_run_says_when_inputs_are_random(cli, model):
    result = cli("run", model, "--shape", "x=5x8")
    assert 'input "x" is seeded random' in result.err and "float32[5, 6]" in result.out
    assert cli("run", model, "--shape", "x=5x8").out == result.out


def test_inspect(cli, model):
    report = json.loads(cli("inspect", model, "--json").out)
    assert [(spec["name"], spec["shape"]) for spec in report["inputs"]] == [("x", ["batch", 8])]
    assert report["ops"]["onnx MatMul"] == 2 and report["parameters"] == 8 * 6 + 6 * 6
    assert "84 parameters" in cli("inspect", model).out


def test_inspect_lists_every_unsupported_op(cli, tmp_path):
    g = OnnxGraph()
    g.output(g.Brew(g.Grind(g.input("x", [2]), domain="acme"), domain="acme"))
    result = cli("inspect", g.save(tmp_path / "m.onnx", domains=["acme"]), "--json")
    assert result.status == 1
    assert {node["op"] for node in json.loads(result.out)["unsupported"]} == {
        "onnx acme.Grind",
        "onnx acme.Brew",
    }


def test_inspect_counts_arithmetic_up_to_an_unsupported_op(cli, model, tmp_path):
    assert json.loads(cli("inspect", model, "-i", "x=x.npy", "--json").out)["multiply_adds"] == 3 * (48 + 36)
    graph = "(float[n, 3, 8, 8] x) => (int64[n, 5] y) { c = Conv(x, w)  y = acme.Brew(c) }"
    result = cli("inspect", onnx_model(graph, tmp_path / "m.onnx", w=np.ones((4, 3, 3, 3), np.float32)))
    assert result.status == 1 and "Brew" in result.err
    for words in (
        "float32[n, 3, 8, 8]",
        "int64[n, 5]",
        f'{4 * 27 * 36:,} multiply-adds in products, at "n" = 1',
    ):
        assert words in result.out


def test_version_and_short_help(cli):
    assert cli("--version").out == f"stepwell {importlib.metadata.version('stepwell')}\n"
    assert "explain" in cli("-h").out and "--threads" in cli("run", "-h").out


def test_inputs_from_an_archive(cli, model):
    np.savez("a=b.npz", x=X)
    assert cli("run", model, "-i", "a=b.npz", "-o", "out.npz").err == ""
    np.testing.assert_allclose(np.load("out.npz")["y"], tensors()["y"], atol=1e-5)
    assert "cannot read" in cli("run", model, "-i", "absent.npz").err


def test_ir_on_standard_input(cli, model, monkeypatch, tmp_path):
    def piped(text, *arguments):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        return cli(*arguments)

    primitives = piped(cli("opt", model).out, "opt", "-", "--passes", "decompose,to-primitives").out
    assert "tensor.contract" in primitives and "nn." not in primitives
    cli("opt", model, "-o", "m.ir")
    text = "\ufeff" + (tmp_path / "m.ir").read_text().replace("\n", "\r\n")
    assert piped(text, "run", "-", "-i", "x=x.npy", "-o", "out.npz").status == 0
    np.testing.assert_allclose(np.load("out.npz")["y"], tensors()["y"], atol=1e-5)
    assert piped("nonsense", "opt", "-").err.startswith("error: <stdin>:1:")


def test_a_profile_groups_equal_kernels_and_fits_the_terminal(cli, tmp_path, monkeypatch):
    nodes = " ".join(f"[{'layer' * 30}{k}] x{k + 1} = CumSum(x{k}, axis)" for k in range(3))
    onnx_model(
        f"(float[4, 999] x0) => (float[4, 999] x3) {{ {nodes} }}", tmp_path / "m.onnx", axis=np.array(1)
    )
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    _, row, blank, *_ = cli("bench", "m.onnx", "--profile", "--seconds", "0").out.splitlines()
    assert row.split()[1] == "3" and "CumSum" in row and len(row) <= 80 and not blank


def test_opt_prints_the_level_asked_for(cli, model):
    assert "nn.matmul" in cli("opt", model).out
    primitives = cli("opt", model, "--passes", "decompose,to-primitives").out
    assert "nn." not in primitives and "arith.div" in primitives
    assert "loop.store" in cli("opt", model, "--until", "loops").out


def test_what_opt_saves_can_be_run(cli, model):
    assert cli("opt", model, "--until", "simplify", "-o", "saved.ir").status == 0
    assert cli("run", "saved.ir", "-i", "x=x.npy", "-o", "out.npz").status == 0
    np.testing.assert_allclose(np.load("out.npz")["y"], tensors()["y"], atol=1e-5)


def test_bench_with_a_profile(cli, model):
    report = json.loads(cli("bench", model, "--seconds", "0", "--threads", "1", "--profile", "--json").out)
    assert report["runs"] >= 5 and 0 < report["min_ms"] <= report["median_ms"] <= report["p90_ms"]
    assert {"dense", "mix"} <= {node["name"] for kernel in report["kernels"] for node in kernel["nodes"]}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["-i", "z=x.npy"], 'no input "z"'),
        (["-i", "x=absent.npy"], 'cannot read input "x"'),
        (["--shape", "x=2x9"], "does not fit"),
        (["--outputs", "absent"], 'no tensor "absent"'),
        (["--target", "z80"], 'no target "z80"'),
        (["--without", "fuse"], "is required"),
        (["--dump", "x.npy"], "cannot make the folder"),
    ],
)
@pytest.mark.parametrize(
    "command", [["run"], ["check"], ["explain", "--profile", "-o", "page.html"]], ids=lambda c: c[0]
)
def test_a_fault_in_the_options_is_status_1(cli, model, command, options, words):
    result = cli(*command, model, *options)
    assert result.status == 1 and words in result.err


@pytest.mark.parametrize(
    "arguments",
    [
        ["run"],
        ["transmute", "layers.onnx"],
        ["run", "layers.onnx", "--shape", "x"],
        ["run", "layers.onnx", "-i", "x.npy"],
        ["run", "layers.onnx", "--threads", "0"],
        ["opt", "layers.onnx", "--passes", "fuse", "--until", "fuse"],
        ["explain", "layers.onnx"],
        ["--load", "absent.py", "run", "layers.onnx"],
    ],
)
def test_a_wrong_call_is_status_2(cli, model, arguments):
    assert cli(*arguments).status == 2


def test_a_bad_model_gives_a_message_and_no_traceback(tmp_path):
    (tmp_path / "bad.onnx").write_text("not a model")
    command = [sys.executable, "-m", "stepwell", "run", tmp_path / "bad.onnx"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 1
    assert result.stderr.startswith("error: ") and "Traceback" not in result.stderr

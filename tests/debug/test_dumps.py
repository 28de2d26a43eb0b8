import json

import pytest

import stepwell
from stepwell.ir.text.files import load_module
from stepwell.ir.text.printer import print_module
from stepwell.ir.verifier import verify
from tests.debug.models import layers
from tests.test_cases import ROOT, assert_matches, stored_runs

ONE_OF_EACH_FORMAT = [
    "onnx/loop_value_grows",
    "paddle2/conv_bn_activation",
    "paddle3/group_norm_dynamic",
    "tensorflow/segment_sum_size_from_values",
    "tflite/int8_layers",
]


@pytest.mark.parametrize("name", ONE_OF_EACH_FORMAT)
def test_dumps_read_back_and_resume(name, tmp_path):
    spec = json.loads((ROOT / name / "case.json").read_text())
    inputs, expected = next(stored_runs(ROOT / name))
    results = stepwell.compile(ROOT / name / spec["model"], outputs=spec.get("outputs"), dump=tmp_path).run(
        inputs
    )
    assert_matches(results, expected, spec)
    dumps = sorted(tmp_path.glob("*.ir"))
    assert [path.stem[3:] for path in dumps] == ["import", *stepwell.Pipeline.default()]
    for path in dumps:
        module, text = load_module(path), path.read_text()
        verify(module)
        assert print_module(module, weights="weights.npz" if "weights.npz" in text else None) == text
    for path in (dumps[0], dumps[len(dumps) // 2], dumps[-2], dumps[-1]):
        assert_matches(stepwell.compile(path).run(inputs), results, {"rtol": 0, "atol": 0})


def test_the_table_lists_every_file_with_its_time_and_ops(cli, tmp_path):
    assert cli("run", layers(tmp_path / "m.onnx"), "--dump", "dump").status == 0
    header, *rows = map(str.split, (tmp_path / "dump" / "passes.txt").read_text().splitlines())
    assert header == ["file", "ms", "ops"]
    files = sorted(path.name for path in (tmp_path / "dump").iterdir())
    assert [*(row[0] for row in rows), "passes.txt", "weights.npz"] == files
    assert rows[-2][0].endswith("llvm.ll") and rows[-1][0].endswith("assembly.s")
    for name, milliseconds, ops in rows[1:-2]:
        assert float(milliseconds) >= 0
        assert int(ops) == len(list(load_module(tmp_path / "dump" / name).body.walk()))


def test_opt_resumes_from_a_dump(cli, tmp_path):
    whole = cli("opt", layers(tmp_path / "m.onnx"), "--until", "fuse", "--dump", "dump")
    (middle,) = (tmp_path / "dump").glob("*-simplify.ir")
    assert "kernel.group" in whole.out
    assert cli("opt", middle, "--until", "fuse").out == whole.out


def test_a_pass_name_cannot_leave_the_folder(tmp_path):
    pipeline = stepwell.Pipeline.default().with_pass(
        stepwell.Pass("a/../b", lambda module: None), after="infer-types"
    )
    stepwell.compile(layers(tmp_path / "m.onnx"), pipeline=pipeline, dump=tmp_path / "dump")
    assert (tmp_path / "dump" / "02-a____b.ir").exists()


def titles(result):
    return [line[3:] for line in result.err.splitlines() if line.startswith("// ")]


def test_printing_around_passes(cli, tmp_path):
    command = ["opt", layers(tmp_path / "m.onnx"), "--until", "simplify"]
    assert titles(cli(*command, "--print-before", "simplify", "--print-after", "decompose")) == [
        "after decompose",
        "before simplify",
    ]
    assert "after integer-ops" in titles(cli(*command, "--print-after", "all"))
    changed = titles(cli(*command, "--print-changed"))
    assert "after simplify" in changed and "after integer-ops" not in changed
    wrong = cli(*command, "--print-after", "simplyfi")
    assert wrong.status == 1 and 'no pass "simplyfi"' in wrong.err


def test_a_diff_shows_only_what_changed(cli, tmp_path):
    result = cli("run", layers(tmp_path / "m.onnx"), "--print-diff", "--print-after", "simplify")
    removed, added = (
        "\n".join(line for line in result.err.splitlines() if line[:1] == mark) for mark in "-+"
    )
    assert "arith.div" in removed and "arith.mul" in added
    assert '"mix"' not in removed + added


def test_a_parse_error_points_at_its_place(cli, tmp_path):
    (tmp_path / "bad.ir").write_text('stepwell {version = 1}\nflow.func {name = = "main"}\n')
    result = cli("opt", "bad.ir")
    assert result.status == 1
    assert result.err.startswith("error: bad.ir:2:19: ") and result.err.endswith("\n" + " " * 20 + "^")

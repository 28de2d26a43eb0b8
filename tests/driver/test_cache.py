import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import stepwell
from stepwell.driver import cache
from stepwell.driver.job import Job
from stepwell.frontends.onnx import CONVERTERS
from tests import models
from tests.models import Case

SMALL = "onnx/weights_in_external_file"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("STEPWELL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiles(monkeypatch):
    """A function that compiles a model, and says whether that took the compiler."""
    jobs, program = [], Job.program
    monkeypatch.setattr(Job, "program", lambda job, module: jobs.append(job) or program(job, module))

    def compiles(path, **options):
        jobs.clear()
        compiles.model = stepwell.compile(path, **options)
        return bool(jobs)

    return compiles


def flip_last_bytes(path):
    """Change the last number in a file, keeping its size and its time."""
    before, content = path.stat(), path.read_bytes()
    path.write_bytes(content[:-2] + bytes([content[-2] ^ 0x40]) + content[-1:])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_hit_imports_no_compiler(folder):
    case = Case(SMALL)
    script = """
        import sys, numpy, stepwell
        print(stepwell.compile(sys.argv[1])(numpy.ones((2, 5), "f")).tobytes().hex(), *sys.modules)
    """
    miss, hit = (models.python(script, case.path, cache=folder).split() for _ in range(2))
    assert miss[0] == hit[0]
    assert models.compiler_modules(miss) and not models.compiler_modules(hit)


@pytest.mark.parametrize(
    ("name", "weights"),
    [
        (SMALL, "*.data"),
        ("paddle2/parameter_order", "*.pdiparams"),
        ("paddle3/parameter_order", "*.pdiparams"),
        ("paddle2/one_file_per_parameter", "*.w_0"),
    ],
)
def test_the_key_is_the_contents_of_every_file(name, weights, tmp_path, compiles):
    first, copy = Case(name), Case(name, tmp_path / "copy")
    assert compiles(first.path)
    assert not compiles(copy.path)
    copy.check(compiles.model.run)
    flip_last_bytes(min(copy.folder.rglob(weights)))
    assert compiles(copy.path)
    assert not compiles(copy.path)
    assert not compiles(first.path)
    first.check(compiles.model.run)


def test_the_key_covers_the_type_of_weights(compiles):
    path = Case(SMALL).path
    kinds = [None, "int8", "int4"]
    assert [compiles(path, weights=kind) for kind in kinds * 2] == [True] * 3 + [False] * 3


def test_the_key_covers_a_checkpoint(tmp_path, compiles):
    first, copy = Case("tensorflow/saved_model_v1"), Case("tensorflow/saved_model_v1", tmp_path / "copy")
    assert compiles(first.path) and not compiles(copy.path)
    flip_last_bytes(min(copy.folder.rglob("variables.data*")))
    with pytest.raises(stepwell.ModelError, match="checksum"):
        compiles(copy.path)


def test_a_paddle_folder_and_prefix_follow_their_program(tmp_path, compiles):
    case, other = Case("paddle3/parameter_order", tmp_path / "copy"), Case("paddle3/layer_norm")
    paths = [case.folder, case.path.with_suffix("")]
    assert [compiles(path) for path in paths * 2] == [True, True, False, False]
    for suffix in (".json", ".pdiparams"):
        case.path.with_suffix(suffix).write_bytes(other.path.with_suffix(suffix).read_bytes())
    for path in paths:
        assert compiles(path)
        other.check(compiles.model.run)


def test_missing_weights_are_still_an_error(tmp_path):
    case = Case(SMALL, tmp_path / "copy")
    stepwell.compile(case.path)
    (case.folder / "model.onnx.data").unlink()
    with pytest.raises(stepwell.ModelError, match="missing"):
        stepwell.compile(case.path)


def test_a_file_that_changes_during_a_compile_is_not_stored(tmp_path, folder, monkeypatch):
    case, program = Case(SMALL, tmp_path / "copy"), Job.program
    weights = case.folder / "model.onnx.data"
    monkeypatch.setattr(Job, "program", lambda *given: flip_last_bytes(weights) or program(*given))
    case.check(stepwell.compile(case.path).run)
    assert not folder.exists()


def test_each_option_has_its_own_entry(compiles):
    path, x = Case(SMALL).path, np.ones((2, 5), np.float32)
    choices = [
        {},
        {"shapes": {"x": ("n", 5)}},
        {"constants": {"x": x}},
        {"constants": {"x": 2 * x}},
        {"outputs": ["x"]},
        {"target": "aarch64" if stepwell.target.host_architecture() == "x86_64" else "x86-64-v2"},
        {"pipeline": stepwell.Pipeline.default().without("simplify")},
    ]
    assert all(compiles(path, **options) for options in choices)
    assert not any(compiles(path, **options) for options in choices)
    assert not compiles(path, threads=1, pipeline=stepwell.Pipeline.default())


def test_the_key_covers_the_compiler(tmp_path, compiles, monkeypatch):
    source = tmp_path / "package" / "passes" / "one.py"
    source.parent.mkdir(parents=True)
    monkeypatch.setattr(cache, "__file__", str(tmp_path / "package" / "driver" / "cache.py"))
    monkeypatch.setattr(cache, "_compiler_at_start", cache._compiler)
    for text, is_new in [("a = 1", True), ("a = 2", True), ("a = 1", False)]:
        source.write_text(text)
        assert compiles(Case(SMALL).path) == is_new


@pytest.mark.parametrize("library", ["onnx", "tflite", "tensorboard", "protobuf"])
def test_the_key_covers_the_versions_of_libraries_and_not_their_times(
    library, tmp_path, compiles, monkeypatch
):
    record = tmp_path / "site" / f"{library}-1.0.dist-info"
    record.mkdir(parents=True)
    monkeypatch.syspath_prepend(record.parent)
    monkeypatch.setattr(cache, "_compiler_at_start", cache._compiler)
    assert compiles(Case(SMALL).path)
    os.utime(record, (1, 1))
    assert not compiles(Case(SMALL).path)
    record.rename(record.with_name(f"{library}-1.1.dist-info"))
    assert compiles(Case(SMALL).path)


def test_what_users_add_always_runs(tmp_path, compiles, monkeypatch):
    path, seen = Case(SMALL).path, []
    assert compiles(path)
    passes = stepwell.Pipeline.default().passes
    own = [stepwell.Pass(step.name, seen.append) if step.name == "simplify" else step for step in passes]
    assert compiles(path, pipeline=stepwell.Pipeline(own)) and compiles(path, pipeline=stepwell.Pipeline(own))
    assert compiles(path, dump=tmp_path / "dump") and (tmp_path / "dump" / "00-import.ir").exists()
    module = stepwell.import_model(path)
    module.save(tmp_path / "m.ir")
    assert all(compiles(source) for source in [module, tmp_path / "m.ir"] * 2)
    assert not compiles(path)
    monkeypatch.setattr(CONVERTERS, "converters", dict(CONVERTERS.converters))
    CONVERTERS.converts("Relu")(CONVERTERS.converters["Sigmoid"])
    assert compiles(path) and compiles(path)


def test_a_hit_repeats_warnings(compiles):
    path = Case("tflite/matrix_set_diag_mismatched_scales").path
    for is_new in (True, False):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            assert compiles(path) == is_new
        assert ["differ in quantisation" in str(warning.message) for warning in caught] == [True]


@pytest.mark.parametrize("name", ["onnx/initializer_default_can_be_overridden", "onnx/branch_changes_rank"])
def test_variants_are_cached_too(name, monkeypatch):
    case = Case(name)
    case.check(stepwell.compile(case.path).run)
    monkeypatch.delattr(Job, "translated")
    case.check(stepwell.compile(case.path).run)


@pytest.mark.parametrize("pattern", ["*.swell", "*.files"])
def test_a_bad_entry_costs_one_compile(pattern, folder, compiles):
    case = Case(SMALL)
    compiles(case.path)
    (file,) = folder.glob(pattern)
    for content in (b"", b"[1]", file.read_bytes()[:-3] + b'x"]'):
        file.write_bytes(content)
        assert compiles(case.path)
        assert not compiles(case.path)
        case.check(compiles.model.run)


def test_without_a_folder_to_write_to(folder, tmp_path, compiles, monkeypatch):
    case = Case(SMALL)
    folder.write_text("not a folder")
    monkeypatch.chdir(tmp_path)
    for setting in (folder, folder / "inside", "off"):
        monkeypatch.setenv("STEPWELL_CACHE", str(setting))
        assert compiles(case.path) and compiles(case.path)
        case.check(compiles.model.run)
    assert list(tmp_path.iterdir()) == [folder]


def test_the_default_folder_is_the_users(tmp_path, monkeypatch):
    monkeypatch.delenv("STEPWELL_CACHE")
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / name)
    stepwell.compile(Case(SMALL).path)
    assert len(list(tmp_path.glob("stepwell/*.swell"))) == 1


def test_the_entries_used_longest_ago_go(folder, compiles, monkeypatch):
    path, (a, b, c) = Case(SMALL).path, ({"shapes": {"x": (name, 5)}} for name in "abc")
    compiles(path, **a)
    compiles(path, **b)
    Path(folder, "mine.swell").write_bytes(bytes(1 << 20))
    for file in folder.iterdir():
        os.utime(file, (1, 1))
    one = sum(max(file.stat().st_size, 4096) for file in folder.iterdir() if file.stem != "mine") // 2
    monkeypatch.setattr(cache, "MOST_BYTES", 2 * one + 1000)
    assert [compiles(path, **options) for options in (a, c, a, c, b)] == [False, True, False, False, True]
    assert Path(folder, "mine.swell").exists()


def test_writers_at_once(folder, compiles):
    case = Case(SMALL)
    with ThreadPoolExecutor(4) as pool:
        for model in pool.map(stepwell.compile, [case.path] * 4):
            case.check(model.run)
    assert sorted(file.suffix for file in folder.iterdir()) == [".files", ".swell"]
    assert not compiles(case.path)

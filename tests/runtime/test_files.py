import dataclasses
import pickle
import shutil

import ml_dtypes
import numpy as np
import pytest

import stepwell
from stepwell.frontends.graph import Graph
from stepwell.runtime.files import read_program, save_program
from stepwell.runtime.program import VERSION
from stepwell.target import TARGETS
from tests import models
from tests.models import WEIGHTS, Case, rows


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "product.swell"
    stepwell.compile(models.product()).save(path)
    return path


@pytest.mark.parametrize(
    "name",
    [
        "onnx/attention_with_a_growing_cache",
        "paddle3/no_parameters_file",
        "tflite/int8_lstm_keeps_state",
        "tensorflow/segment_sum_size_from_values",
    ],
)
def test_a_loaded_model_is_the_same_model(name, tmp_path):
    case = Case(name)
    model = stepwell.compile(case.path, outputs=case.outputs)
    answers = [model.run(inputs) for inputs, _ in case.runs]
    model.save(tmp_path / "m.swell")
    loaded = stepwell.load(tmp_path / "m.swell", threads=2)
    assert (loaded.inputs, loaded.outputs) == (model.inputs, model.outputs)
    for (inputs, _), expected in zip(case.runs, answers, strict=True):
        assert [x.tobytes() for x in loaded.run(inputs)] == [x.tobytes() for x in expected]
    loaded.reset()
    case.check(loaded.run)


def test_loading_imports_no_compiler(saved):
    script = """
        import sys, numpy, stepwell
        print(stepwell.load(sys.argv[1])(numpy.ones((1, 32), "f"))[0, 0], *sys.modules)
    """
    first, *modules = models.python(script, saved).split()
    assert float(first) == WEIGHTS[:, 0].sum()
    assert "stepwell.runtime" in modules and not models.compiler_modules(modules)


def test_bfloat16_loads_in_a_new_process(tmp_path):
    with Graph() as graph:
        graph.output("y", -graph.input("x", ml_dtypes.bfloat16, [2]))
    stepwell.compile(graph.module).save(tmp_path / "m.swell")
    script = "import sys, stepwell; y = stepwell.load(sys.argv[1])([1.5, 2.0]); print(y.dtype, *y)"
    assert models.python(script, tmp_path / "m.swell").split() == ["bfloat16", "-1.5", "-2"]


def test_any_damage_is_refused(saved, tmp_path):
    content, path = saved.read_bytes(), tmp_path / "damaged.swell"
    for at in [*range(48), *range(48, len(content), 97), len(content) - 1]:
        for damaged in (content[:at], content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(stepwell.ModelError, match=r"damaged or cut|not a \.swell|newer"):
                stepwell.load(path)


@pytest.mark.parametrize(
    "weights", [-np.arange(5000, dtype=np.float32), np.float32([3])], ids=["same size", "shorter"]
)
def test_a_file_that_is_copied_over_gives_no_wrong_answer(weights, tmp_path):
    graph, x = "(float[1] x) => (float[n] y) { y = Mul(x, w) }", np.float32([1])
    stepwell.compile(models.onnx_model(graph, w=np.arange(5000, dtype=np.float32))).save(
        tmp_path / "used.swell"
    )
    stepwell.compile(models.onnx_model(graph, w=weights)).save(tmp_path / "new.swell")
    model = stepwell.load(tmp_path / "used.swell")
    assert model(x)[-1] == 4999
    shutil.copyfile(tmp_path / "new.swell", tmp_path / "used.swell")
    for use in (lambda: model(x), lambda: model.save(tmp_path / "again.swell"), lambda: pickle.dumps(model)):
        with pytest.raises(stepwell.ModelError, match="written over"):
            use()


def test_a_newer_format_asks_for_an_upgrade(saved, tmp_path):
    content = saved.read_bytes()
    (tmp_path / "new.swell").write_bytes(content[:8] + bytes([VERSION + 1]) + content[9:])
    with pytest.raises(stepwell.ModelError, match=rf"version is {VERSION + 1}.*upgrade"):
        stepwell.load(tmp_path / "new.swell")


def test_other_files_are_refused(saved, tmp_path):
    for path, words in [
        (Case("onnx/long_chain").path, "not a .swell file"),
        (tmp_path / "absent.swell", "No such file"),
        (tmp_path, "directory"),
        (None, "path"),
    ]:
        with pytest.raises(stepwell.StepwellError, match=words):
            stepwell.load(path)
    with pytest.raises(stepwell.OptionError, match="threads"):
        stepwell.load(saved, threads=0)
    with pytest.raises(stepwell.OptionError, match=r"stepwell\.load"):
        stepwell.compile(saved)


def test_code_for_another_machine_is_saved_but_not_loaded(saved, tmp_path):
    foreign = next(target for target in TARGETS.values() if target.missing_features)
    stepwell.compile(models.product(), target=foreign.name).save(tmp_path / "m.swell")
    with pytest.raises(stepwell.OptionError, match=f"{foreign.name}.*lacks {foreign.missing_features[0]}"):
        stepwell.load(tmp_path / "m.swell")
    save_program(dataclasses.replace(read_program(saved), system="plan9"), tmp_path / "m.swell")
    with pytest.raises(stepwell.OptionError, match="plan9"):
        stepwell.load(tmp_path / "m.swell")


def test_saving_over_a_loaded_file_leaves_that_model_whole(saved, tmp_path):
    path = tmp_path / "m.swell"
    stepwell.load(saved).save(path)
    model = stepwell.load(path)
    model.save(path)
    stepwell.compile(models.everything()).save(path)
    np.testing.assert_array_equal(model(rows(5)), rows(5) @ WEIGHTS)
    assert len(stepwell.load(path).outputs) == 4


def test_a_save_that_fails_changes_nothing(saved, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    model, path = stepwell.load(saved), tmp_path / "m.swell"
    path.write_bytes(b"earlier")
    for place in (tmp_path, tmp_path / "absent" / "m.swell"):
        with pytest.raises(stepwell.OptionError, match="cannot write"):
            model.save(place)
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(stepwell.OptionError, match="No space"):
        model.save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"earlier"]


def test_a_deferred_model_asks_for_shapes(tmp_path):
    case = Case("onnx/branch_changes_rank")
    with pytest.raises(stepwell.OptionError, match=r'cannot be saved.*"x".*shapes='):
        stepwell.compile(case.path).save(tmp_path / "m.swell")
    stepwell.compile(case.path, shapes={"x": case.runs[0][0]["x"].shape}).save(tmp_path / "m.swell")
    case.check(stepwell.load(tmp_path / "m.swell").run, case.runs[:1])


def test_defaults_are_fixed_unless_named(tmp_path):
    case = Case("onnx/initializer_default_can_be_overridden")
    plain, replacing = ([run for run in case.runs if len(run[0]) == count] for count in (1, 2))
    (name,) = replacing[0][0].keys() - {"x"}
    stepwell.compile(case.path).save(tmp_path / "m.swell")
    for model in (stepwell.load(tmp_path / "m.swell"), stepwell.compile(stepwell.import_model(case.path))):
        case.check(model.run, plain)
        with pytest.raises(stepwell.InputError, match=r"default value.*shapes="):
            model.run(replacing[0][0])
    stepwell.compile(case.path, shapes={name: replacing[0][0][name].shape}).save(tmp_path / "m.swell")
    case.check(stepwell.load(tmp_path / "m.swell").run, replacing)

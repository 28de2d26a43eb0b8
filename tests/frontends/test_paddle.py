"""Paddle's files, options and faults. What each op computes is in the cases."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest

import stepwell
from stepwell.frontends.paddle.schema import ProgramMessage
from tests.test_cases import assert_matches, stored_runs

CASES = Path(__file__).parents[1] / "cases"
SUFFIXES = {"paddle2": ".pdmodel", "paddle3": ".json"}
both_formats = pytest.mark.parametrize("version", SUFFIXES)


def copied(version, name, tmp_path):
    """The program file of a copy of a case."""
    return Path(shutil.copytree(CASES / version / name, tmp_path / "copy")) / f"model{SUFFIXES[version]}"


def first_run(folder):
    return next(stored_runs(folder))


def evaluated(path, inputs, **options):
    return stepwell.evaluate(stepwell.import_model(path, **options), inputs)


def assert_answers(path, folder):
    inputs, expected = first_run(folder)
    assert_matches(evaluated(path, inputs), expected, json.loads((folder / "case.json").read_text()))


def edit_legacy(path, change):
    program = ProgramMessage.FromString(path.read_bytes())
    change(program)
    path.write_bytes(program.SerializeToString())


@both_formats
def test_a_model_is_found_by_its_file_prefix_or_folder(version, tmp_path):
    path = copied(version, "layer_norm", tmp_path)
    (path.parent / "config.json").write_text('{"program": "not one"}')
    for given in (path, path.with_suffix(""), path.parent):
        assert_answers(given, path.parent)


@both_formats
def test_names_may_have_spaces_accents_dots_and_extensions_in_any_case(version, tmp_path):
    folder = copied(version, "layer_norm", tmp_path / "mes modèles").parent
    stem = "détecteur v1.2 模型"
    for file in list(folder.glob("model.*")):
        file.rename(folder / (stem + file.suffix.upper()))
    for given in (folder / (stem + SUFFIXES[version].upper()), folder / stem, folder):
        assert_answers(given, folder)


@pytest.mark.parametrize("name", ["layer_norm", "no_parameters_file"])
def test_json_may_be_saved_by_a_windows_editor(name, tmp_path):
    path = copied("paddle3", name, tmp_path)
    text = json.dumps(json.loads(path.read_text()), indent=1).replace("\n", "\r\n")
    path.write_bytes(text.encode("utf-8-sig"))
    for given in (path, path.parent):
        assert_answers(given, path.parent)


def test_the_first_layout_with_combined_parameters(tmp_path):
    path = copied("paddle2", "layer_norm", tmp_path)
    path.with_suffix(".pdiparams").rename(path.parent / "__params__")
    path.rename(path.parent / "__model__")
    assert_answers(path.parent, path.parent)


def test_a_folder_of_several_models_is_ambiguous(tmp_path):
    path = copied("paddle2", "layer_norm", tmp_path)
    shutil.copy(path, path.with_stem("other"))
    with pytest.raises(stepwell.ModelError, match=r'"model\.pdmodel", "other\.pdmodel"'):
        stepwell.import_model(path.parent)


@both_formats
@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda data: b"", "truncated"),
        (lambda data: data[:-1], "truncated"),
        (lambda data: data + data, "bytes more"),
        (lambda data: b"<html>" + data, "no tensor starts"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (lambda data: (CASES / "paddle2/parameter_order/model.pdiparams").read_bytes(), r"must be f32\["),
    ],
)
def test_parameters_that_do_not_fit_are_refused_by_name(version, spoil, words, tmp_path):
    path = copied(version, "layer_norm", tmp_path)
    parameters = path.with_suffix(".pdiparams")
    parameters.write_bytes(spoil(parameters.read_bytes()))
    with pytest.raises(stepwell.ModelError, match=rf"model\.pdiparams.*{words}"):
        stepwell.import_model(path)


@both_formats
def test_a_missing_file_of_one_parameter_is_named(version, tmp_path):
    folder = copied(version, "one_file_per_parameter", tmp_path).parent
    (folder / "linear_1.w_0").unlink()
    with pytest.raises(stepwell.ModelError, match=r"linear_1\.w_0"):
        stepwell.import_model(folder)


def test_all_unsupported_ops_are_listed_even_inside_loops(tmp_path):
    path = copied("paddle3", "while_loop_runtime_count", tmp_path)
    path.write_text(path.read_text().replace('"1.tanh"', '"1.first"').replace('"1.scale"', '"3.second"'))
    with pytest.raises(stepwell.UnsupportedError, match=r"(?s)paddle 3\.second.*paddle first"):
        stepwell.import_model(path)


@pytest.mark.parametrize(("version", "name"), [("paddle2", "relu_0.tmp_0"), ("paddle3", "%8")])
def test_an_intermediate_tensor_can_be_an_output(version, name):
    folder = CASES / version / "one_file_per_parameter"
    inputs, _ = first_run(folder)
    hidden, weights, bias = evaluated(folder, inputs, outputs=[name, "linear_1.w_0", "linear_1.b_0"])
    np.testing.assert_allclose(hidden, np.maximum(inputs["x"] @ weights + bias, 0), 1e-6)
    with pytest.raises(stepwell.OptionError, match="nowhere"):
        stepwell.import_model(folder, outputs=["nowhere"])


@pytest.mark.parametrize(("stamp", "rounding"), [(2004002, np.trunc), (2005000, np.floor), (0, np.floor)])
def test_floor_divide_truncates_in_files_from_old_releases(stamp, rounding, tmp_path):
    path = copied("paddle2", "floor_divide_signs_int32", tmp_path)
    edit_legacy(path, lambda program: setattr(program.version, "version", stamp))
    inputs, _ = first_run(path.parent)
    np.testing.assert_array_equal(evaluated(path, inputs)[0], rounding(inputs["x"] / inputs["y"]))


def test_group_norm_has_defaults_for_absent_attributes(tmp_path):
    def strip(program):
        for op in program.blocks[0].ops:
            for attribute in [a for a in op.attributes if a.name in (b"epsilon", b"data_layout")]:
                op.attributes.remove(attribute)

    path = copied("paddle2", "group_norm_nchw_groups", tmp_path)
    edit_legacy(path, strip)
    assert_answers(path, path.parent)


def test_dequantize_linear_in_pir(tmp_path):
    path = copied("paddle3", "quantize_linear", tmp_path)
    path.write_text(path.read_text().replace('"1.quantize_linear"', '"1.dequantize_linear"'))
    x = np.arange(-6, 6, dtype=np.float32).reshape(4, 3)
    whole, by_channel, _, four_bits = evaluated(path, {"x": x})
    expected = [x * 2.5 / 127, x * [1, 2.5, 4] / 127, x * 2.5 / 7]
    np.testing.assert_allclose([whole, by_channel, four_bits], expected, 1e-6)


@both_formats
def test_each_call_draws_new_numbers_until_a_reset(version):
    model, inputs = stepwell.compile(CASES / version / "random_numbers"), {"n": [1]}
    first, second = model.run(inputs), model.run(inputs)
    model.reset()
    assert first[-1] != second[-1]
    np.testing.assert_array_equal(model.run(inputs), first)


def test_quantised_values_stay_integers_between_the_two_ops():
    module = stepwell.import_model(CASES / "paddle2/quantize_linear")
    sources = [op.operands[0].op.name for op in module.body.walk() if op.name == "nn.dequantize"]
    assert sources.count("nn.quantize") == 3


MUTATED = ["list_in_loop", "cond_both_branches", "conv_transpose", "assignments", "lstm", "pool_adaptive"]


def imports(path):
    try:
        stepwell.import_model(path)
    except stepwell.StepwellError:
        return False
    return True


@pytest.mark.parametrize("name", MUTATED)
def test_damaged_legacy_programs_give_only_stepwell_errors(name, tmp_path):
    path, rng, outcomes = copied("paddle2", name, tmp_path), random.Random(0), set()
    original = path.read_bytes()
    for _ in range(40):
        data = bytearray(original)
        data[rng.randrange(len(data))] = rng.choice([0, 1, 2, 7, 127, 255])
        path.write_bytes(data)
        outcomes.add(imports(path))
    assert False in outcomes


def places(node):
    """Each (container, key) in a JSON document."""
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


@pytest.mark.parametrize("name", MUTATED)
def test_damaged_pir_programs_give_only_stepwell_errors(name, tmp_path):
    path, rng, outcomes = copied("paddle3", name, tmp_path), random.Random(0), set()
    document = json.loads(path.read_text())
    for container, key in rng.sample(list(places(document)), 40):
        original, container[key] = container[key], rng.choice([None, -1, 0, 3, 2**70, 0.5, "x", [], {}, [[]]])
        path.write_text(json.dumps(document))
        container[key] = original
        outcomes.add(imports(path))
    assert False in outcomes


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (
            lambda op: op["I"][0].update({"%": 99}),
            'op "1.softshrink" reads the value %99, which no op before',
        ),
        (lambda op: op.pop("A"), r'op 1 \("1.softshrink"\) is damaged: it lacks the field "A"'),
        (lambda op: op.update(I=7), "op 1 .* the wrong kind of value"),
    ],
)
def test_damaged_json_names_the_op_and_the_fault(damage, message, tmp_path):
    path = copied("paddle3", "softshrink_nan", tmp_path)
    document = json.loads(path.read_text())
    damage(document["program"]["regions"][0]["blocks"][0]["ops"][1])
    path.write_text(json.dumps(document))
    with pytest.raises(stepwell.ModelError, match=message):
        stepwell.import_model(path)

"""Reading `.pt2` files, which needs no PyTorch and runs nothing from them."""

import io
import json
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import stepwell

CASES = Path(__file__).parents[1] / "cases" / "torch"
GRAPH, WEIGHTS = "model/models/model.json", "model/data/weights/model_weights_config.json"


def parts_of(case):
    with zipfile.ZipFile(CASES / case / "model.pt2") as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(parts):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, contents in parts.items():
            archive.writestr(name, contents)
    return file.getvalue()


def edited(case, part, change):
    parts = parts_of(case)
    tree = json.loads(parts[part])
    change(tree)
    return parts | {part: json.dumps(tree)}


def first_node(tree):
    return tree["graph_module"]["graph"]["nodes"][0]


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.mkdir, (self.path,)


def test_a_file_is_read_without_importing_torch():
    code = "import stepwell, sys; stepwell.import_model(sys.argv[1]); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, CASES / "transformer_layer" / "model.pt2"], check=True)


def test_inputs_and_outputs_have_the_names_of_parameters_and_keys():
    module = stepwell.import_model(CASES / "transformer_layer" / "model.pt2")
    assert (module.main["inputs"], module.main["outputs"]) == (("ids",), ("hidden",))


def test_an_intermediate_tensor_can_be_an_output():
    path = CASES / "transformer_layer" / "model.pt2"
    module = stepwell.import_model(path, outputs=["embedding"], shapes={"ids": (1, 3)})
    (rows,) = stepwell.evaluate(module, {"ids": [[4, 7, 4]]})
    assert rows.shape == (1, 3, 16)
    assert np.array_equal(rows[0, 0], rows[0, 2]) and not np.array_equal(rows[0, 0], rows[0, 1])


def test_commands_take_a_file(cli):
    result = cli("check", CASES / "type_promotion" / "model.pt2")
    assert result.status == 0, result.err


def test_a_second_compile_comes_from_the_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("STEPWELL_CACHE", str(tmp_path))
    path = CASES / "guard_on_a_size" / "model.pt2"
    stepwell.compile(path)
    monkeypatch.delattr("stepwell.frontends.torch.import_model")
    assert stepwell.compile(path)([1.0, 2.0]).tolist() == [2, 3]


def test_pickled_examples_are_not_opened(tmp_path):
    parts = parts_of("index_out_of_range")
    parts["model/data/sample_inputs/model.pt"] = pickle.dumps(MakesAFolder(tmp_path / "made"))
    stepwell.import_model(zipped(parts))
    assert not (tmp_path / "made").exists()


def test_a_pickled_weight_is_refused(tmp_path):
    parts = edited(
        "index_out_of_range", WEIGHTS, lambda tree: tree["config"]["table.weight"].update(use_pickle=True)
    )
    parts["model/data/weights/weight_0"] = pickle.dumps(MakesAFolder(tmp_path / "made"))
    with pytest.raises(stepwell.UnsupportedError, match=r'"table\.weight" is a pickle'):
        stepwell.import_model(zipped(parts))
    assert not (tmp_path / "made").exists()


def test_guards_and_formulas_are_not_run(tmp_path):
    code = f"__import__('os').mkdir({str(tmp_path / 'made')!r})"
    parts = edited("guard_on_a_size", GRAPH, lambda tree: tree["guards_code"].append(code))
    parts[GRAPH] = parts[GRAPH].replace("Symbol(", json.dumps(code)[1:-1] + " or Symbol(")
    with pytest.raises(stepwell.UnsupportedError, match=r"assumes __import__.*cannot be checked"):
        stepwell.import_model(zipped(parts))
    assert not (tmp_path / "made").exists()


def test_an_argument_that_no_converter_reads_is_refused_by_name():
    argument = {"name": "twice", "arg": {"as_bool": True}, "kind": 2}
    parts = edited("index_out_of_range", GRAPH, lambda tree: first_node(tree)["inputs"].append(argument))
    with pytest.raises(stepwell.UnsupportedError, match=r"aten\.embedding with the argument twice"):
        stepwell.import_model(zipped(parts))


def test_an_unknown_op_is_refused_with_its_module_and_line():
    parts = edited(
        "index_out_of_range", GRAPH, lambda tree: first_node(tree).update(target="torch.ops.my.op.default")
    )
    with pytest.raises(stepwell.UnsupportedError, match=r'my\.op: node "table/embedding at models\.py:\d+"'):
        stepwell.import_model(zipped(parts))


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda parts: zipped(parts)[:-40], "damaged or cut short"),
        (lambda parts: zipped(parts | {GRAPH: parts[GRAPH][:200]}), "damaged or cut short"),
        (
            lambda parts: zipped(parts | {"model/data/weights/weight_0": b"\0" * 159}),
            "does not hold the data",
        ),
        (lambda parts: zipped({k: v for k, v in parts.items() if k != WEIGHTS}), "lacks its part"),
        (lambda parts: zipped({"model/data.pkl": b""}), "holds pickles"),
        (lambda parts: zipped({"model/data/aotinductor/model/a.so": b""}), "AOTInductor"),
        (
            lambda parts: zipped(parts | {GRAPH: parts[GRAPH].replace(b'"major": 8', b'"major": 9')}),
            "version 9",
        ),
    ],
)
def test_a_bad_file_gets_a_message_that_names_the_cause(damage, words):
    with pytest.raises(stepwell.ModelError, match=words):
        stepwell.import_model(damage(parts_of("index_out_of_range")))

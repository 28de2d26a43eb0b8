"""In every format, what a file states and no converter reads refuses the model by name."""

import json

import numpy as np
import pytest

import stepwell
from stepwell import extend, nn
from stepwell.errors import UnsupportedError
from tests.frontends.test_paddle import copied, edit_legacy
from tests.frontends.test_tensorflow import node, placeholder
from tests.generators.onnx.builder import OnnxGraph
from tests.generators.tflite.builder import Graph, Tensor, model_table, packed


def onnx_model(folder, kind="Relu", operands=1, version=1, opset=17, **attributes):
    g = OnnxGraph(opset=opset)
    g.output(getattr(g, kind)(*[g.input("x", [2, 2])] * operands, **attributes))
    model = g.model()
    for entry in model.opset_import[1:]:
        entry.version = version
    return model.SerializeToString()


def tensorflow_model(folder, operands=1, needs=0, **attributes):
    path = folder / "model.pbtxt"
    nodes = placeholder("x") + node("y", "Relu", *["x"] * operands, **attributes)
    path.write_text(nodes + f"versions {{ producer: 1000 min_consumer: {needs} }}")
    return path


def tflite_model(folder, kind="FULLY_CONNECTED", operands=2, version=1, **options):
    graph = Graph(Tensor("float32", (2, 2)))
    graph.op(kind, graph.inputs * operands, **options)
    path = folder / "model.tflite"
    path.write_bytes(packed(model_table(graph, versions={kind: version})))
    return path


def legacy_model(folder, attribute=None, slot=None, version=None):
    def change(program):
        op = next(op for op in program.blocks[0].ops if op.type == b"softshrink")
        if attribute:
            op.attributes.add(name=attribute, type=6, bool=True)
        if slot:
            op.inputs.add(name=slot, variables=op.inputs[0].variables)
        if version:
            program.op_versions.entries.add(name=op.type).version.version = version

    path = copied("paddle2", "softshrink_nan", folder)
    edit_legacy(path, change)
    return path


def pir_model(folder, attribute=None, operands=1, version=4):
    path = copied("paddle3", "softshrink_nan", folder)
    document = json.loads(path.read_text())
    op = next(op for op in document["program"]["regions"][0]["blocks"][0]["ops"] if op["#"] == "1.softshrink")
    op["A"] += [{"N": attribute, "AT": {"#": "0.a_bool", "D": False}}] * bool(attribute)
    op["I"] *= operands
    document["base_code"]["version"] = version
    path.write_text(json.dumps(document))
    return path


MS = {"domain": "com.microsoft"}
UNREAD = [
    (onnx_model, {"slope": 2.0}, 'onnx Relu.*attribute "slope"'),
    (onnx_model, {"kind": "Swish", "opset": 24, "beta": 2.0}, 'attribute "beta"'),
    (onnx_model, {"kind": "Softmax", "operands": 2}, "input 1"),
    (onnx_model, {"kind": "FusedGemm", "operands": 2, "residual": 1, **MS}, 'attribute "residual"'),
    (onnx_model, {"kind": "Gelu", "version": 2, **MS}, "version 2"),
    (tensorflow_model, {"slope": "f: 2"}, 'tensorflow Relu.*attribute "slope"'),
    (tensorflow_model, {"operands": 2}, "input 1"),
    (tensorflow_model, {"needs": 9000}, "version 9000"),
    (tflite_model, {"options": "FullyConnected", "Field5": 4}, 'FULLY_CONNECTED.*option "quant_spec"'),
    (tflite_model, {"kind": "ADD", "options": "Add", "Field7": 1}, "field 7 of AddOptions"),
    (tflite_model, {"kind": "MAXIMUM", "options": "Add", "FusedActivationFunction": 1}, "FusedActivation"),
    (tflite_model, {"kind": "TANH"}, "input 1"),
    (tflite_model, {"version": 18}, "version 18"),
    (legacy_model, {"attribute": b"fuse_relu"}, 'paddle softshrink.*attribute "fuse_relu"'),
    (legacy_model, {"slot": b"ResidualData"}, 'input "ResidualData"'),
    (legacy_model, {"version": 2}, "version 2"),
    (pir_model, {"attribute": "symmetric"}, 'attribute "symmetric"'),
    (pir_model, {"operands": 2}, "input 1"),
    (pir_model, {"version": 5}, "version 5"),
]


@pytest.mark.parametrize(("model", "changes", "message"), UNREAD)
def test_what_nobody_reads_is_refused(model, changes, message, tmp_path):
    with pytest.raises(UnsupportedError, match=message):
        stepwell.import_model(model(tmp_path, **changes))


@pytest.mark.parametrize(
    ("model", "changes"),
    [
        (onnx_model, {"kind": "Gemm", "operands": 2, "beta": 3.0, "__note": 1}),
        (tensorflow_model, {"T": "type: DT_FLOAT", "_class": 's: "loc:@x"'}),
        (tflite_model, {"options": "FullyConnected", "AsymmetricQuantizeInputs": True, "version": 9}),
        (legacy_model, {"attribute": b"use_mkldnn"}),
    ],
)
def test_what_is_waived_changes_nothing(model, changes, tmp_path):
    def result(**changes):
        module = stepwell.import_model(model(tmp_path / str(len(changes)), **changes))
        (name,), (argument,) = module.main["inputs"], module.main.regions[0].arguments
        shape = [size if isinstance(size, int) else 2 for size in argument.shape]
        return stepwell.evaluate(module, {name: np.full(shape, 3, np.float32)})

    plain = {key: changes[key] for key in ("kind", "operands") if key in changes}
    for given in (plain, changes):
        (tmp_path / str(len(given))).mkdir()
    np.testing.assert_array_equal(result(**changes), result(**plain))


@pytest.mark.parametrize(
    ("format", "kind", "model", "changes"),
    [
        (
            "onnx",
            "com.microsoft.Gelu",
            onnx_model,
            {"kind": "Gelu", "operands": 2, "version": 2, "a": 1, **MS},
        ),
        ("tensorflow", "Relu", tensorflow_model, {"operands": 2, "slope": "f: 2"}),
        (
            "tflite",
            "FULLY_CONNECTED",
            tflite_model,
            {"options": "FullyConnected", "Field5": 4, "version": 18},
        ),
        ("paddle", "softshrink", legacy_model, {"attribute": b"fuse_relu", "slot": b"More", "version": 2}),
    ],
)
def test_a_users_converter_answers_for_its_whole_node(format, kind, model, changes, converters, tmp_path):
    extend.converts(format, kind)(lambda node: nn.softsign(node.inputs[0]))
    assert "nn.softsign" in str(stepwell.import_model(model(tmp_path, **changes)))

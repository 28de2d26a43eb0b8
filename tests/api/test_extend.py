"""The extension API, used as from outside the package."""

import runpy
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import stepwell
from stepwell import extend, nn
from stepwell.frontends.onnx import CONVERTERS
from stepwell.ir.core import DEFINITIONS
from tests.generators.onnx.builder import f32
from tests.test_cases import ROOT

EXAMPLES = Path(__file__).parents[2] / "examples"
X = np.linspace(-2, 2, 5, dtype=np.float32)


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")


def test_the_example_that_builds_a_graph():
    made = example("build_graph")
    images = np.random.default_rng(1).random((3, 3, 32, 32), np.float32)
    features = np.einsum("nchwij,ocij->nohw", sliding_window_view(images, (3, 3), (2, 3)), made["filters"])
    scores = np.exp(np.maximum(features, 0).mean((2, 3), np.float64) @ made["classes"])
    np.testing.assert_allclose(made["model"](images), scores / scores.sum(1, keepdims=True), atol=1e-5)


def test_the_example_that_adds_an_op(converters, cli, capsys):
    made = example("add_op")
    assert "nn.snake" in capsys.readouterr().out
    onnx.save(onnx.parser.parse_model(made["MODEL"]), "vocoder.onnx")
    np.testing.assert_allclose(stepwell.compile("vocoder.onnx")(X), X + np.sin(2 * X) ** 2 / 2, atol=1e-6)
    onnx.save(onnx.parser.parse_model(made["MODEL"].replace("2.0", "-2.0")), "negative.onnx")
    with pytest.raises(stepwell.ModelError, match=r'node "y" \(onnx com.example.Snake\): the frequency must'):
        stepwell.compile("negative.onnx")

    del DEFINITIONS["nn.snake"], CONVERTERS.converters["com.example.Snake"]
    assert "com.example.Snake" in cli("check", "vocoder.onnx").err
    assert cli("--load", EXAMPLES / "add_op.py", "check", "vocoder.onnx").status == 0
    del DEFINITIONS["nn.snake"]


def test_the_example_that_adds_a_pass(capsys):
    made = example("add_pass")
    printed = capsys.readouterr().out
    assert "nn.sigmoid" in printed and "nn.relu" not in printed
    model = stepwell.compile(made["graph"].module, pipeline=made["pipeline"])
    np.testing.assert_allclose(model(X), 1 / (1 + np.exp(-X)), atol=1e-6)


@pytest.mark.parametrize(
    ("format", "path"),
    [
        ("tensorflow", "tensorflow/refuse_unknown_op/model.pb"),
        ("tflite", "tflite/refuse_custom_op/model.tflite"),
    ],
)
def test_a_converter_for_a_custom_op(converters, format, path):
    extend.converts(format, "HouseBlend")(lambda node: node.inputs[0] * 3)
    model = stepwell.compile(ROOT / path)
    x = np.ones([size if isinstance(size, int) else 2 for size in model.inputs[0].shape], np.float32)
    np.testing.assert_array_equal(model(x), 3 * x)


@pytest.mark.parametrize(
    "path", ["paddle2/softshrink_nan/model.pdmodel", "paddle3/softshrink_nan/model.json"]
)
def test_one_converter_serves_both_paddle_formats(converters, path):
    @extend.converts("paddle", "softshrink")
    def shifted(node):
        return node.inputs[0] + node.attributes.get("lambda", node.attributes.get("threshold"))

    model = stepwell.compile(ROOT / path)
    assert (model(np.zeros(model.inputs[0].shape, np.float32)) == 0.5).all()


def test_a_changed_converter_is_not_hidden_by_the_cache(converters, monkeypatch, tmp_path):
    monkeypatch.setenv("STEPWELL_CACHE", str(tmp_path))
    for factor in (2, 3):
        extend.converts("tflite", "HouseBlend")(lambda node, factor=factor: node.inputs[0] * factor)
        model = stepwell.compile(ROOT / "tflite/refuse_custom_op/model.tflite")
        np.testing.assert_array_equal(model(X[:3]), factor * X[:3])


def test_an_unknown_format():
    with pytest.raises(stepwell.OptionError, match='no format "caffe"'):
        extend.converts("caffe", "Relu")


def test_a_built_in_op_cannot_be_redefined():
    with pytest.raises(stepwell.OptionError, match=r"nn\.relu is already defined"):

        @extend.composite
        def relu(x):
            return x


def test_a_crash_in_a_pass_names_the_pass_the_op_and_the_line_that_built_it():
    with stepwell.Graph() as graph:
        graph.output("y", nn.relu(graph.input("x", np.float32, [2])))
    careless = extend.rule("nn.relu")(lambda op: op["slope"])
    step = stepwell.Pass("mine", lambda module: extend.rewrite(module, [careless]))
    with pytest.raises(stepwell.CompilerError) as caught:
        stepwell.compile(
            graph.module, pipeline=stepwell.Pipeline.default().with_pass(step, after="infer-types")
        )
    assert caught.match(
        r'"mine" crashed: KeyError.* at nn.relu from node "test_extend.py:\d+" \(python relu\)'
    )
    assert isinstance(caught.value.__cause__, KeyError)


def test_dtypes_may_be_numpy_types_and_constants_are_copied():
    scale = f32(0.5)
    with stepwell.Graph() as graph:
        steps = nn.quantize(graph.input("x", "float32", [None]), nn.constant(scale), dtype=np.int8)
        graph.output("y", nn.cast(steps, np.int64))
    scale[0] = 100
    np.testing.assert_array_equal(stepwell.evaluate(graph.module, {"x": X})[0], [-4, -2, 0, 2, 4])


def test_misusing_a_graph():
    with pytest.raises(stepwell.ModelError, match="inside `with Graph"):
        nn.constant(1.0)
    with (
        pytest.raises(stepwell.OptionError, match="until its `with` block has ended"),
        stepwell.Graph() as graph,
    ):
        graph.module  # noqa: B018
    with pytest.raises(stepwell.OptionError, match="not ndarray"), stepwell.Graph() as graph:
        graph.output("y", X)
    with pytest.raises(stepwell.OptionError, match="tuple of ints and names"), stepwell.Graph() as graph:
        graph.input("x", np.float32, 3)


def test_only_ops_are_public():
    assert {"conv", "where", "maximum", "constant"} <= set(stepwell.nn.__all__)
    assert not hasattr(nn, "widened")

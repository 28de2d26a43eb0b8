"""The extension API, used as from outside the package."""

import runpy
from pathlib import Path
from unittest import mock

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


def test_a_users_op_outlives_a_later_built_in_of_its_name():
    def mish(x):
        return x + 1

    with mock.patch.dict(DEFINITIONS):
        del DEFINITIONS["nn.mish"]  # as in a release before it was added
        with stepwell.Graph() as graph:
            graph.output("y", extend.composite(mish)(graph.input("x", np.float32, [5])))
        stored = str(graph.module)
    with pytest.raises(stepwell.ModelError, match=r"nn\.mish is a user's op; import or --load"):
        stepwell.parse(stored)

    with mock.patch.dict(DEFINITIONS):
        own = extend.composite(mish)
        version_1 = stored.replace("version = 2", "version = 1").replace(', own_ops = ["nn.mish"]', "")
        for text in (stored, version_1):
            np.testing.assert_array_equal(stepwell.evaluate(stepwell.parse(text), {"x": X})[0], X + 1)
        with stepwell.Graph() as graph:
            x = graph.input("x", np.float32, [5])
            graph.output("y", own(x) + nn.mish(x))
        module = stepwell.parse(str(graph.module))
        built_in = X * np.tanh(np.log1p(np.exp(X)))
        np.testing.assert_allclose(stepwell.compile(module)(X), X + 1 + built_in, atol=1e-6)
        extend.rewrite(module, [extend.rule("nn.mish")(lambda op: op.operands[0])])
        np.testing.assert_allclose(stepwell.evaluate(module, {"x": X})[0], X + built_in, atol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_operators_mean_what_they_do_in_numpy(dtype):
    def results(x, count):
        return [x**2, 2 ** abs(x), x // 3, 7 // x, x % 3, -7 % x, x @ x, +x, count // x, count % x]

    x = np.array([[-7, 2], [5, -1]], dtype)
    with stepwell.Graph() as graph:
        value = graph.input("x", dtype, [2, 2])
        for k, result in enumerate(results(value, graph.input("w", dtype, ["n"]).shape[0])):
            graph.output(f"y{k}", result)
    for got, expected in zip(
        stepwell.evaluate(graph.module, {"x": x, "w": [0] * 9}), results(x, 9), strict=True
    ):
        np.testing.assert_array_equal(got, expected, strict=True)


def test_walking_a_module_and_reading_its_sizes():
    with stepwell.Graph() as graph:
        x = graph.input("x", np.float32, ["a batch", "n"])
        graph.output("y", nn.reshape(nn.concat(x, x, axis=1), shape=[-1]))
    (size,) = next(op for op in graph.module.walk() if op.name == "nn.reshape").results[0].shape
    assert (extend.size_names(size), extend.size_names(3)) == ({"a batch", "n"}, set())
    assert extend.evaluate_size(size, {"a batch": 3, "n": np.int64(5)}) == 30
    with pytest.raises(stepwell.OptionError, match='needs a value for "n"'):
        extend.evaluate_size(size, {"a batch": 3})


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

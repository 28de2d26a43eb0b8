"""What the TFLite cases cannot show: names, signatures, state, warnings, and ops that LiteRT lacks."""

import struct
import warnings
from pathlib import Path

import numpy as np
import pytest

import stepwell
from stepwell.errors import ModelError, OptionError, UnsupportedError
from tests.generators.tflite.builder import Graph, Tensor, constant, model_table, packed, variable

CASES = Path(__file__).parents[1] / "cases" / "tflite"


@pytest.fixture
def saved(tmp_path):
    def save(*graphs, **options):
        path = tmp_path / "model.tflite"
        path.write_bytes(packed(model_table(*graphs, **options)))
        return path

    return save


def unary(kind, name="x", result="y"):
    graph = Graph(Tensor("float32", (2,), name=name))
    graph.op(kind, graph.inputs, Tensor(name=result))
    return graph


def keyed(graph):
    return graph, {"features": graph.inputs[0]}, {"scores": graph.results()[0]}


def test_specs_show_scale_and_zero_point(saved):
    graph = Graph(Tensor("int8", (-1, 3), (0.5, -3), name="x"))
    graph.op("QUANTIZE", graph.inputs, Tensor("uint8", grid=(0.25, 100), name="y"))
    graph.op("DEQUANTIZE", graph.inputs, Tensor(name="real"))
    model = stepwell.compile(saved(graph))
    found = [(s.name, s.dtype, s.scale, s.zero_point) for s in (*model.inputs, *model.outputs)]
    assert found == [("x", "int8", 0.5, -3), ("y", "uint8", 0.25, 100), ("real", "float32", None, None)]
    stored, real = model.run({"x": np.int8([[-3, 0, 127], [-128, 1, 2]])})
    assert stored.tolist() == [[100, 106, 255], [0, 108, 110]]
    assert real.tolist() == [[0, 1.5, 65], [-62.5, 2, 2.5]]


def test_inputs_and_outputs_answer_to_signature_keys(saved):
    graph = unary("NEG", "serving_default_features:0", "call:0")
    path = saved(graph, signatures={"only": keyed(graph)})
    model = stepwell.compile(path)
    assert [spec.name for spec in (*model.inputs, *model.outputs)] == ["serving_default_features:0", "call:0"]
    for name in ("features", "serving_default_features:0"):
        assert model.run({name: [1, 2]})[0].tolist() == [-1, -2]
    fixed = stepwell.compile(path, outputs=["scores"], constants={"features": [3, 4]})
    assert fixed.run({})[0].tolist() == [-3, -4]


def test_a_path_may_have_spaces_accents_and_capitals(saved, tmp_path):
    path = saved(unary("NEG")).rename(tmp_path / "Modèle d'été.TFLite")
    assert stepwell.compile(path).run({"x": [1, 2]})[0].tolist() == [-1, -2]


def test_signature_chooses_the_subgraph(saved):
    first, second = unary("NEG"), unary("SQUARE")
    path = saved(first, second, signatures={"negate": keyed(first), "serving_default": keyed(second)})
    assert stepwell.compile(path).run({"x": [2, 3]})[0].tolist() == [4, 9]
    assert stepwell.compile(path, signature="negate").run({"x": [2, 3]})[0].tolist() == [-2, -3]
    path = saved(first, second, signatures={"negate": keyed(first), "square": keyed(second)})
    for signature in (None, "cube"):
        with pytest.raises(OptionError, match='"negate", "square"'):
            stepwell.import_model(path, signature=signature)


def test_unsupported_ops_are_listed_together_unless_outputs_stop_short_of_them(saved):
    graph = unary("ABS", result="magnitude")
    graph.op("SKIP_GRAM", [graph.op("HouseBlend", graph.results())], Tensor("string"))
    path = saved(graph)
    with pytest.raises(UnsupportedError, match=r"(?s)HouseBlend.*SKIP_GRAM"):
        stepwell.import_model(path)
    assert stepwell.compile(path, outputs=["magnitude"]).run({"x": [-1, 2]})[0].tolist() == [1, 2]
    with pytest.raises(OptionError, match='no tensor "size"'):
        stepwell.import_model(path, outputs=["size"])


def test_an_input_of_unknown_rank_takes_any(saved):
    graph = Graph(Tensor(name="x", states_rank=False))
    graph.op("ADD", [graph.inputs[0], 1.0])
    model = stepwell.compile(saved(graph))
    assert model.inputs[0].shape is None
    assert model.run({"x": [[1, 2]]})[0].tolist() == [[2, 3]]


def test_inputs_without_a_name_of_their_own_get_one(saved):
    graph = Graph(Tensor(name="x"), Tensor(name="x"), Tensor(name=""))
    graph.op("ADD_N", graph.inputs)
    assert [spec.name for spec in stepwell.compile(saved(graph)).inputs] == ["x_0", "x_1", "tensor_2"]


def test_an_opcode_may_stand_in_either_field(tmp_path):
    for missing in ("BuiltinCode", "DeprecatedBuiltinCode"):
        table = model_table(unary("NEG"))
        del table.fields["OperatorCodes"][0].fields[missing]
        (tmp_path / "model.tflite").write_bytes(packed(table))
        module = stepwell.import_model(tmp_path / "model.tflite")
        assert stepwell.evaluate(module, {"x": [1, 2]})[0].tolist() == [-1, -2]


def test_weights_may_follow_the_flatbuffer_unaligned(tmp_path):
    graph = Graph(Tensor("float32", (2,), name="x"))
    graph.op("ADD", [graph.inputs[0], [0.0, 0.0]])
    table = model_table(graph)
    table.fields["Buffers"][1].fields = {"Offset": 1001, "Size": 8}
    (tmp_path / "model.tflite").write_bytes(packed(table).ljust(1001) + struct.pack("<2f", 10, 20))
    assert stepwell.compile(tmp_path / "model.tflite").run({"x": [1, 2]})[0].tolist() == [11, 22]


def test_a_variable_tensor_lasts_until_reset(saved):
    graph = Graph(Tensor("float32", (1, 1), name="x"))
    graph.op("RNN", [graph.inputs[0], [[1.0]], [[2.0]], [0.0], variable((1, 1))], options="RNN")
    path = saved(graph)
    model, other = stepwell.compile(path), stepwell.compile(path)
    assert [model.run({"x": [[1]]})[0].item() for _ in range(3)] == [1, 3, 7]
    assert other.run({"x": [[1]]})[0].item() == 1
    model.reset()
    assert [model.run({"x": [[1]]})[0].item() for _ in range(2)] == [1, 3]


def test_reset_gives_a_resource_variable_its_first_value(saved):
    graph, start = Graph(Tensor(name="x")), Graph()
    graph.op("CALL_ONCE", [], [], "CallOnce", InitSubgraphIndex=1)
    total, first = (g.op("VAR_HANDLE", [], "resource", "VarHandle", SharedName="sum") for g in (graph, start))
    start.op("ASSIGN_VARIABLE", [first, 100.0], [])
    graph.outputs = [graph.op("ADD", [graph.inputs[0], graph.op("READ_VARIABLE", [total], "float32")])]
    graph.op("ASSIGN_VARIABLE", [total, *graph.outputs], [])
    model = stepwell.compile(saved(graph, start))
    assert [model.run({"x": 1})[0] for _ in range(2)] == [101, 102]
    model.reset()
    assert model.run({"x": 5})[0] == 105


def test_set_diag_warns_only_if_the_scales_differ():
    with pytest.warns(UserWarning, match=r'node "y" \(tflite MATRIX_SET_DIAG\).*without rescaling'):
        stepwell.import_model(CASES / "matrix_set_diag_mismatched_scales" / "model.tflite")
    with warnings.catch_warnings(action="error"):
        stepwell.import_model(CASES / "matrix_set_diag_int8" / "model.tflite")


@pytest.mark.parametrize(("diagonal", "words"), [([1.0, 2.0, 3.0], "length 3"), ([1, 2], "int32")])
def test_set_diag_refuses_a_wrong_diagonal(saved, diagonal, words):
    graph = Graph(Tensor("float32", (2, 3)))
    graph.op("MATRIX_SET_DIAG", [graph.inputs[0], diagonal], Tensor(name="y"))
    with pytest.raises(ModelError, match=f'node "y".*{words}'):
        stepwell.import_model(saved(graph))


@pytest.mark.parametrize(
    "name", ["int8_conv", "int8_depthwise", "int8_fully_connected", "uint8_conv_per_tensor"]
)
def test_quantised_layers_multiply_integers(name):
    module = stepwell.import_model(CASES / name / "model.tflite")
    layers = [op for op in module.body.walk() if op.name in ("nn.conv", "nn.matmul")]
    assert {(*(x.dtype.name for x in op.operands), op.result.dtype.name) for op in layers} == {
        ("int16", "int16", "int32")
    }


def test_early_dynamic_range_weights_are_signed_though_labelled_uint8(saved):
    graph = Graph(Tensor("float32", (1, 2), name="x"))
    weights = constant(np.int8([[-4, 2]]).view(np.uint8), (0.5, 0))
    graph.op("FULLY_CONNECTED", [*graph.inputs, weights, None])
    assert stepwell.compile(saved(graph)).run({"x": [[1, 10]]})[0].tolist() == [[8]]


@pytest.mark.parametrize("type", ["int32", "int8"])
@pytest.mark.parametrize("kind", ["FULLY_CONNECTED", "CONV_2D"])
def test_an_integer_layer_without_scales_has_its_bias_and_activation(saved, kind, type):
    """LiteRT runs no such layer. The sums are -11, 3 and 25, before the biases and the ReLU6."""
    weights = np.array([[-1, -2], [1, 0], [3, 4]], type)
    options = {"options": "FullyConnected"}
    if kind == "CONV_2D":
        weights, options = weights.reshape(3, 1, 1, 2), {"options": "Conv2D", "StrideH": 1, "StrideW": 1}
    graph = Graph(Tensor(type, (1, 1, 1, 2), name="x"))
    graph.op(kind, [*graph.inputs, weights, [9, 2, -10]], "int32", FusedActivationFunction=3, **options)
    assert stepwell.compile(saved(graph))([[[[3, 4]]]]).ravel().tolist() == [0, 5, 6]


@pytest.mark.parametrize(("padding", "kept"), [(1, np.s_[:, 1:-1, :-1]), (2, np.s_[:])])
def test_mediapipe_transposed_convolution(saved, padding, kept):
    rng = np.random.default_rng(0)
    x, weights, bias = (rng.normal(size=s).astype("float32") for s in ((1, 4, 6, 2), (3, 4, 4, 2), 3))
    graph = Graph(Tensor("float32", x.shape, name="x"))
    graph.op(
        "Convolution2DTransposeBias",
        [*graph.inputs, weights, bias],
        options=struct.pack("<3i", padding, 3, 2),
    )
    full = np.zeros((1, 10, 19, 3)) + bias
    for row, column in np.ndindex(4, 6):
        patch = (weights @ x[0, row, column]).transpose(1, 2, 0)
        full[0, 2 * row : 2 * row + 4, 3 * column : 3 * column + 4] += patch
    np.testing.assert_allclose(stepwell.compile(saved(graph)).run({"x": x})[0], full[kept], atol=1e-5)


def test_mediapipe_unpooling_puts_each_maximum_back(saved):
    graph = Graph(Tensor("float32", (1, 2, 4, 1), name="x"))
    options = struct.pack("<10i", 1, 2, 2, 2, 2, *[0] * 5)
    pooled = graph.op("MaxPoolingWithArgmax2D", graph.inputs, ["float32"] * 2, options)
    graph.outputs = [*pooled, graph.op("MaxUnpooling2D", pooled, options=options)]
    x = np.float32([[1, 2, -5, -3], [4, 3, -3, -7]]).reshape(1, 2, 4, 1)
    maxima, taps, restored = stepwell.compile(saved(graph)).run({"x": x})
    assert maxima.ravel().tolist() == [4, -3]
    np.testing.assert_allclose(taps.ravel(), [2.1, 1.1])
    assert restored.squeeze().tolist() == [[0, 0, 0, -3], [4, 0, 0, 0]]


def branching_to(number):
    graph = Graph(Tensor("bool"))
    graph.op("IF", graph.inputs * 2, "bool", "If", ThenSubgraphIndex=number, ElseSubgraphIndex=number)
    return graph


def test_subgraphs_that_recur_or_multiply_are_refused(saved):
    with pytest.raises(ModelError, match="cycle"):
        stepwell.import_model(saved(branching_to(1), branching_to(0)))
    last = Graph(Tensor("bool"))
    last.op("LOGICAL_NOT", last.inputs)
    with pytest.raises(ModelError, match="over 1000000 operators"):
        stepwell.import_model(saved(*map(branching_to, range(1, 30)), last))


def test_weights_that_are_cut_short_are_refused(saved):
    graph = Graph(Tensor())
    graph.op("ADD", [graph.inputs[0], Tensor("float32", (3,), data=np.float32([1, 2]), name="bias")])
    with pytest.raises(ModelError, match='"bias" needs 12 bytes, but has 8'):
        stepwell.import_model(saved(graph))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scale", [-1.0, np.inf, np.uint32(0x7F800001).view(np.float32)])
def test_an_impossible_scale_is_refused(saved, scale):
    graph = Graph(Tensor("int8", (2,), (scale, 0), name="x"))
    graph.op("DEQUANTIZE", graph.inputs, "float32")
    with pytest.raises(ModelError, match='"x" has an impossible scale'):
        stepwell.import_model(saved(graph))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "name",
    ["int8_layers", "sparse_weights", "variables_through_control_flow", "detection_post_process_uint8"],
)
def test_damage_gives_only_our_own_errors(tmp_path, name):
    content, path = (CASES / name / "model.tflite").read_bytes(), tmp_path / "model.tflite"
    rng, refused = np.random.default_rng(0), 0
    for trial in range(60):
        damaged = np.frombuffer(content, np.uint8).copy()
        damaged[rng.integers(0, damaged.size, 3)] = rng.choice([0, 1, 2, 3, 127, 128, 255], 3)
        path.write_bytes(damaged[: rng.integers(damaged.size) if trial % 10 == 0 else None].tobytes())
        try:
            stepwell.import_model(path)
        except stepwell.StepwellError:
            refused += 1
    assert 0 < refused < 60

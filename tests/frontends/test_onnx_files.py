"""What an ONNX file can hold beside plain nodes: functions, external data, odd orders, and faults."""

import gc
import random

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, TensorProto, helper, numpy_helper

import stepwell
from stepwell.errors import ModelError, OptionError, UnsupportedError
from stepwell.frontends.onnx import CONVERTERS
from tests.generators.onnx.builder import OnnxGraph, f32, i64

X = f32(-2, 0.5, 3)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "models").mkdir()
    return tmp_path / "models" / "model.onnx"


def evaluated(path, **options):
    return stepwell.evaluate(stepwell.import_model(path, **options), {"x": X})


def weighted(opset=17):
    g = OnnxGraph(opset=opset)
    g.output(g.Relu(g.Mul(g.given("x", X), g.const(f32(1, 2, 3), "w"), out="product")))
    return g


def function(name, inputs, nodes, **options):
    return helper.make_function("local", name, inputs, ["y"], nodes, [helper.make_opsetid("", 17)], **options)


def call(name, *inputs, out="y"):
    return helper.make_node(name, inputs, [out], domain="local")


def calling(path, name, functions):
    g = OnnxGraph()
    g.output(getattr(g, name)(g.given("x", X), domain="local"))
    return g.save(path, domains=["local"], functions=functions)


def test_functions_take_attributes_defaults_and_absent_inputs(path):
    leak = helper.make_node("LeakyRelu", ["x"], ["leaked"])
    leak.attribute.append(AttributeProto(name="alpha", ref_attr_name="slope", type=AttributeProto.FLOAT))
    nodes = [leak, helper.make_node("Clip", ["leaked", "", "most"], ["y"])]
    inner = function("Leak", ["x", "most"], nodes, attribute_protos=[helper.make_attribute("slope", 0.5)])
    outer = function("Twice", ["x"], [call("Leak", "x", out="once"), call("Leak", "once")])
    g = OnnxGraph()
    g.output(g.Leak(g.given("x", X), f32(1), slope=2.0, domain="local"), g.Twice("x", domain="local"))
    capped, twice = evaluated(g.save(path, domains=["local"], functions=[inner, outer]))
    np.testing.assert_array_equal(capped, [-4, 0.5, 1])
    np.testing.assert_array_equal(twice, [-0.5, 0.5, 3])


def test_a_recursive_function_is_refused(path):
    with pytest.raises(ModelError, match=r'cycle: "local\.F"'):
        stepwell.import_model(calling(path, "F", [function("F", ["x"], [call("F", "x")])]))


def test_functions_that_multiply_without_bound_are_refused(path):
    doubling = [
        function(f"F{k}", ["x"], [call(f"F{k + 1}", "x", out="t"), call(f"F{k + 1}", "t")]) for k in range(30)
    ]
    last = function("F30", ["x"], [helper.make_node("Neg", ["x"], ["y"])])
    with pytest.raises(ModelError, match="functions add over"):
        stepwell.import_model(calling(path, "F0", [*doubling, last]))


def test_all_unsupported_ops_are_listed_and_unneeded_ones_are_not(path):
    g = weighted()
    branch = g.subgraph(lambda b: [b.Warp("x", domain="acme")])
    g.output(g.If(np.array(True), then_branch=branch, else_branch=branch), g.Optional("x"))
    g.StringConcat("x", "x")
    with pytest.raises(UnsupportedError, match=r"(?s)Optional.*acme\.Warp") as caught:
        stepwell.import_model(g.save(path))
    assert "StringConcat" not in str(caught.value)
    np.testing.assert_array_equal(evaluated(path, outputs=["product", "w"]), [[-2, 1, 9], [1, 2, 3]])


def test_a_converter_can_be_added_for_another_domain(path, monkeypatch):
    monkeypatch.setitem(CONVERTERS.converters, "acme.Scale", lambda node: node.x * node["factor"])
    g = OnnxGraph()
    g.output(g.Scale(g.given("x", X), factor=2.0, domain="acme"))
    np.testing.assert_array_equal(evaluated(g.save(path, domains=["acme"]))[0], X * 2)


def test_an_unknown_output_gets_a_hint(path):
    with pytest.raises(OptionError, match='did you mean "product"'):
        stepwell.import_model(weighted().save(path), outputs=["prodcut"])


@pytest.mark.parametrize("element", ["STRING", "FLOAT8E4M3FN", "INT4", "COMPLEX64"])
def test_other_element_types_are_refused_by_name(path, element):
    g = OnnxGraph(opset=21)
    g.output(g.Identity(g.input("x", [2], getattr(TensorProto, element))))
    with pytest.raises(UnsupportedError, match=f'input "x" holds {element.lower()}'):
        stepwell.import_model(g.save(path))


@pytest.mark.parametrize("opset", [6, 1000])
def test_opsets_out_of_range_are_refused(path, opset):
    model = weighted().model()
    model.opset_import[0].version = opset
    onnx.save_model(model, path)
    with pytest.raises(UnsupportedError, match=f"opset {opset}"):
        stepwell.import_model(path)


def test_nodes_may_come_in_any_order_but_not_in_a_cycle(path):
    g = weighted()
    g.nodes.reverse()
    np.testing.assert_array_equal(evaluated(g.save(path))[0], [0, 1, 9])
    g.nodes[1].input[1] = g.outputs[0]
    with pytest.raises(ModelError, match="cycle"):
        stepwell.import_model(g.save(path))


def test_before_ir_version_4_initializers_are_no_inputs(path):
    g = weighted(opset=7)
    g.input("w", [3])
    model = g.model()
    model.ir_version = 3
    onnx.save_model(model, path)
    assert "defaults" not in stepwell.import_model(path).main.attributes


def test_a_sparse_initializer_is_filled_in(path):
    model = weighted().model()
    del model.graph.initializer[:]
    values, places = numpy_helper.from_array(f32(5), "w"), numpy_helper.from_array(i64(2))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [3]))
    onnx.save_model(model, path)
    np.testing.assert_array_equal(evaluated(path)[0], [0, 0, 15])


def save_with_weights_at(path, location):
    model = weighted().model()
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location)
    model.graph.initializer[0].ClearField("raw_data")
    path.write_bytes(model.SerializeToString())
    return path


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_weights_outside_the_folder_are_refused(path, way):
    outside = path.parent.parent / "other.bin"
    f32(1, 2, 3).tofile(outside)
    (path.parent / "link.bin").symlink_to(outside)
    location = {"relative": "../other.bin", "absolute": str(outside), "link": "link.bin"}[way]
    with pytest.raises(ModelError, match="outside the model's folder"):
        stepwell.import_model(save_with_weights_at(path, location))


def test_a_download_cache_may_link_the_model_and_its_weights(path, tmp_path):
    f32(1, 2, 3).tofile(tmp_path / "blob2")
    path.symlink_to(save_with_weights_at(tmp_path / "blob1", "model.onnx_data"))
    (path.parent / "model.onnx_data").symlink_to(tmp_path / "blob2")
    np.testing.assert_array_equal(evaluated(path)[0], [0, 1, 9])


def test_the_module_keeps_nothing_of_the_file_alive(path):
    def count_messages():
        return sum(type(item).__name__ in ("Scope", "Node", "ModelProto") for item in gc.get_objects())

    weighted().save(path)
    gc.collect()
    before = count_messages()
    module = stepwell.import_model(path)
    assert (count_messages(), module.main["inputs"]) == (before, ("x",))


def test_a_damaged_file_is_read_or_refused_but_never_crashes(path):
    g = OnnxGraph()
    image = g.Conv(g.input("x", ["n", 1, 4, 4]), g.rand(2, 1, 2, 2), pads=[1] * 4, name="conv")
    branch = g.subgraph(lambda b: [b.Reshape(b.Softmax(image, axis=1), i64(0, -1))])
    g.output(g.If(g.input("c", [], TensorProto.BOOL), then_branch=branch, else_branch=branch))
    data, rng, refusals = g.model().SerializeToString(), random.Random(0), 0
    for _ in range(1500):
        damaged = bytearray(data)
        damaged[rng.randrange(len(data))] = rng.randrange(256)
        path.write_bytes(damaged)
        try:
            str(stepwell.import_model(path))
        except stepwell.StepwellError:
            refusals += 1
    assert 0 < refusals < 1500

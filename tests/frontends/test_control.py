"""What the formats share of lists and branches. The cases check each format's ops against its framework."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stepwell
from stepwell.dialects import arith, nn, tensor
from stepwell.errors import InputError
from stepwell.frontends import control
from stepwell.frontends.lists import Unrolled
from tests.frontends.test_tensorflow import const, node, placeholder
from tests.generators.tflite.builder import Graph, Tensor, model_table, packed

EDITS = st.tuples(
    st.sampled_from(["insert", "set", "remove", "append"]), st.integers(0, 9), st.integers(0, 3)
)


@settings(max_examples=25)
@given(st.lists(EDITS, max_size=6), st.booleans())
def test_a_list_follows_pythons(edits, are_alike):
    """Positions and sizes come from an input, so that none is known when compiling."""
    expected = [np.full((2, 1), -1, np.float32)]
    with stepwell.Graph() as graph:
        zero = tensor.to_dim(graph.input("zero", np.int64, []))
        items = Unrolled([tensor.constant(expected[0])])
        for number, (edit, index, width) in enumerate(edits):
            width, index = 1 if are_alike else width, index % len(expected)
            array = np.arange(2 * width, dtype=np.float32).reshape(2, width) + 10 * number
            element = nn.slice_axis(tensor.constant(array), 1, 0, width if are_alike else width + zero)
            if edit == "remove" and len(expected) > 1:
                items = items.removed(index + zero)
                del expected[index]
            elif edit == "set":
                items = items.set(index + zero, element)
                expected[index] = array
            else:
                index = index if edit == "insert" else len(expected)
                items = items.inserted(index + zero, element) if edit == "insert" else items.appended(element)
                expected.insert(index, array)
        graph.output("joined", items.concatenated(1)[0])
        graph.output("last", items.get(items.size - 1))
    joined, last = stepwell.evaluate(graph.module, {"zero": np.int64(0)})
    np.testing.assert_array_equal(joined, np.concatenate(expected, 1))
    np.testing.assert_array_equal(last, expected[-1])


@pytest.mark.parametrize("are_alike", [True, False])
def test_a_loop_that_appends_copies_only_to_double_its_room(are_alike):
    with stepwell.Graph() as graph:
        x = graph.input("x", np.float32, ["n", 3])

        def step(carried):
            count, items = carried
            part = nn.slice_axis(x, 0, 0, 1 if are_alike else tensor.to_dim(count))
            return count + 1 < x.shape[0], [count + 1, items.appended(part)]

        _, items = control.loop(tensor.constant(True), [arith.scalar(0, np.dtype("i8")), Unrolled()], step)
        graph.output("y", items.concatenated(0)[0])
    (body,) = [op.regions[0] for op in graph.module.main.regions[0].ops if op.name == "flow.while"]
    assert not {"nn.pad", "nn.concat", "nn.stack", "flow.if"} & {op.name for op in body.ops}
    x = np.arange(120, dtype=np.float32).reshape(40, 3)
    expected = np.concatenate([x[: 1 if are_alike else k] for k in range(40)])
    np.testing.assert_array_equal(stepwell.compile(graph.module)(x), expected)


def tensorflow_branches(folder):
    nodes = [
        placeholder("x", shape="dim { size: 3 }"),
        placeholder("c", "BOOL", ""),
        node("switch", "Switch", "x", "c"),
        const("four", "int_val: 4", "INT32", "dim { size: 1 }"),
        node("negated", "Neg", "switch:0"),
        node("unfitting", "Reshape", "switch:1", "four"),
        node("y", "Merge", "negated", "unfitting"),
    ]
    (folder / "model.pbtxt").write_text("".join(nodes) + "versions { producer: 1000 }")
    return folder / "model.pbtxt"


def tflite_branches(folder):
    main = Graph(Tensor("float32", (3,), name="x"), Tensor("bool", (), name="c"))
    main.op("IF", main.inputs[::-1], "float32", "If", ThenSubgraphIndex=1, ElseSubgraphIndex=2)
    unfitting, negating = Graph(Tensor("float32", (3,))), Graph(Tensor("float32", (3,)))
    unfitting.op("RESHAPE", [*unfitting.inputs, [4]])
    negating.op("NEG", negating.inputs)
    (folder / "model.tflite").write_bytes(packed(model_table(main, unfitting, negating)))
    return folder / "model.tflite"


def pir_op(kind, inputs, result=None, element="0.t_f32", shape=(3,), regions=(), **attributes):
    return {
        "#": kind,
        "I": [{"%": id} for id in inputs],
        "O": [{"%": result, "TT": {"D": [{"#": element}, shape]}}] if result else [],
        "A": [{"N": name, "AT": {"#": "", "D": value}} for name, value in attributes.items()],
        "regions": [{"blocks": [{"args": [], "ops": ops}]} for ops in regions],
    }


def paddle_branches(folder):
    unfitting = [
        pir_op("1.full_int_array", [], 3, value=[4]),
        pir_op("1.reshape", [1, 3], 4),
        pir_op("2.yield", [4]),
    ]
    negating = [pir_op("1.scale", [1], 5, scale=-1.0), pir_op("2.yield", [5])]
    ops = [
        pir_op("1.data", [], 1, name="x"),
        pir_op("1.data", [], 2, "0.t_bool", (), name="c"),
        pir_op("1.if", [2], 6, regions=[unfitting, negating]),
        pir_op("1.fetch", [6], 7, name="y", col=0),
    ]
    (folder / "model.json").write_text(json.dumps({"program": pir_op("", [], regions=[ops])}))
    return folder / "model.json"


@pytest.mark.parametrize("model", [tensorflow_branches, tflite_branches, paddle_branches])
def test_only_taking_a_branch_that_does_not_fit_is_an_error(model, tmp_path):
    compiled, x = stepwell.compile(model(tmp_path)), np.float32([1, 2, 3])
    np.testing.assert_array_equal(compiled.run({"x": x, "c": False})[0], -x)
    with pytest.raises(InputError, match="3 elements do not fit"):
        compiled.run({"x": x, "c": True})

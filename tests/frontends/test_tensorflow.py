"""How TensorFlow files are read: names, options, structure and damage. The cases cover what ops compute."""

import random
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from tensorboard.compat.proto.graph_pb2 import GraphDef

import stepwell
from stepwell.errors import InputError, ModelError, OptionError, StepwellError, UnsupportedError
from stepwell.frontends.tensorflow.containers import MESSAGES

CASES = Path(__file__).parents[1] / "cases" / "tensorflow"
TWO_SIGNATURES = CASES / "saved_model_two_signatures" / "model"
X = np.array([1, -2], np.float32)


def node(name, op, *inputs, **attributes):
    fields = [f'input: "{reference}"' for reference in inputs]
    fields += [f'attr {{ key: "{key}" value {{ {value} }} }}' for key, value in attributes.items()]
    return f'node {{\n name: "{name}" op: "{op}"\n {" ".join(fields)} }}\n'


def placeholder(name, dtype="FLOAT", shape="dim { size: -1 }"):
    return node(name, "Placeholder", dtype=f"type: DT_{dtype}", shape=f"shape {{ {shape} }}")


def const(name, values, dtype="FLOAT", shape=""):
    return node(name, "Const", value=f"tensor {{ dtype: DT_{dtype} tensor_shape {{ {shape} }} {values} }}")


def function(name, *nodes):
    """A function from `a` to the result of its node `last`."""
    signature = f'signature {{ name: "{name}" input_arg {{ name: "a" }} output_arg {{ name: "b" }} }}'
    body = "".join(text.replace("node {", "node_def {", 1) for text in nodes)
    return f'function {{ {signature} {body} ret {{ key: "b" value: "last:output:0" }} }}\n'


@pytest.fixture
def graph(tmp_path):
    def write(*nodes, functions=(), version=1000):
        path = tmp_path / "model.pbtxt"
        path.write_text(
            "".join(nodes) + f"library {{ {''.join(functions)} }} versions {{ producer: {version} }}"
        )
        return path

    return write


def run(path, inputs, **options):
    return [y.tolist() for y in stepwell.evaluate(stepwell.import_model(path, **options), inputs)]


def names(path, **options):
    main = stepwell.import_model(path, **options).main
    return list(main["inputs"]), list(main["outputs"])


def test_outputs_default_to_final_nodes_and_inputs_to_what_they_reach(graph):
    path = graph(
        node("sum", "AddV2", "x", "negated"),
        *map(placeholder, ("y", "unused", "x")),
        node("negated", "Neg", "y"),
        node("size", "Abs", "x"),
        node("init", "NoOp"),
        const("spare", "float_val: 1"),
    )
    assert names(path) == (["y", "x"], ["sum", "size"])
    assert names(path, outputs=["negated:0"]) == (["y"], ["negated:0"])
    assert run(path, {"y:0": X}, outputs=["negated", "y"]) == [[-1, 2], [1, -2]]


def test_a_wrong_output_name_suggests_the_right_one(graph):
    path = graph(placeholder("x"), node("logits", "Neg", "x"))
    with pytest.raises(OptionError, match='no tensor "logit"; it has "logits"'):
        run(path, {}, outputs=["logit"])
    with pytest.raises(ModelError, match='result 1 of node "logits"'):
        run(path, {}, outputs=["logits:1"])


def test_unsupported_ops_are_listed_together_unless_cut_off(graph):
    path = graph(placeholder("x"), node("a", "Neg", "x"), node("b", "Roast", "a"), node("c", "Grind", "b"))
    with pytest.raises(UnsupportedError, match=r'Grind: node "c"\n.*Roast: node "b"'):
        run(path, {"x": X})
    assert run(path, {"x": X}, outputs=["a"]) == [[-1, 2]]


def dropout(flag):
    return (
        placeholder("x"),
        flag,
        node("switch", "Switch", "x", "training"),
        node("dropped", "RandomGamma", "switch:1"),
        node("kept", "Neg", "switch"),
        node("unread", "Identity", "switch:1"),
        node("y", "Merge", "dropped", "kept"),
    )


def test_a_flag_rules_out_a_branch(graph):
    path = graph(*dropout(placeholder("training", "BOOL", "")))
    assert run(path, {"x": X}, constants={"training": False}) == [[-1, 2]]
    model = stepwell.compile(path)
    assert model(X, False).tolist() == [-1, 2]
    with pytest.raises(UnsupportedError, match="RandomGamma"):
        model(X, True)
    with pytest.raises(OptionError, match='"kept" lies inside a branch'):
        run(path, {"x": X}, outputs=["kept"])


def test_a_placeholder_with_a_default_needs_no_value(graph):
    flag = node("training", "PlaceholderWithDefault", "no", dtype="type: DT_BOOL", shape="shape {}")
    assert run(graph(*dropout(flag), const("no", "", "BOOL")), {"x": X}) == [[-1, 2]]


def test_an_empty_shape_is_unknown_only_in_old_graphs(graph):
    nodes = placeholder("x", shape=""), node("y", "Neg", "x")
    assert run(graph(*nodes, version=21), {"x": X}, shapes={"x": ["n"]}) == [[-1, 2]]
    with pytest.raises(OptionError, match="has the shape"):
        run(graph(*nodes, version=22), {"x": X}, shapes={"x": ["n"]})


def test_a_short_list_of_values_repeats_its_last(graph):
    path = graph(const("c", "int_val: 4 int_val: 7", "INT32", "dim { size: 4 }"))
    assert run(path, {}, outputs=["c"]) == [[4, 7, 7, 7]]


@pytest.mark.parametrize("encode", [lambda s: b"\xef\xbb\xbf" + s, lambda s: s.replace(b"\n", b"\r\n")])
def test_text_as_windows_saves_it(graph, encode):
    clean = graph(placeholder("x"), node("y", "Neg", "x"))
    saved = clean.with_name("Modèle d'été.PBTXT")
    saved.write_bytes(encode(clean.read_bytes()))
    assert run(saved, {"x": X}) == [[-1, 2]]


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([node("y", "Neg", "gone")], 'node "y" reads "gone", which does not exist'),
        ([node("y", "Neg", "z"), node("z", "Neg", "y")], "cycle"),
        ([node("y", "Neg", "x"), node("y", "Abs", "x")], 'two nodes are named "y"'),
        ([node("y", "Merge", "x", "x")], '"y" .* well-formed conditional or loop'),
        ([node("y", "VariableV2")], '"y".*freeze it'),
        ([node("y", "Cast", "x", DstT="type: DT_STRING")], '"y".*tensors of string'),
        ([node("y", "Complex", "x", "x")], 'output "y" is a complex tensor'),
        ([node("z", "Complex", "x", "x"), node("y", "Sqrt", "z")], '"y".*cannot be a complex tensor'),
        ([node("y", "MaxPool", "x")], '"y".*attribute ksize is missing'),
        ([node("y", "PartitionedCall", "x", f='func { name: "f" }')], 'function "f", which is missing'),
        ([const("y", 'tensor_content: "abcd"', shape="dim { size: 2 }")], r"1 stored values .* shape \[2\]"),
        (
            [
                const("d", "int_val: 1", "INT32", "dim { size: 1 }"),
                placeholder("m", shape="dim { size: 1 }" * 2),
                node("y", "MatrixSetDiag", "m", "d"),
            ],
            '"y".*the diagonal is int32, but the matrix is float32',
        ),
    ],
)
def test_faults_name_the_node(graph, nodes, message):
    with pytest.raises(ModelError, match=message):
        run(graph(placeholder("x"), *nodes), {"x": X}, outputs=["y"])


def test_a_run_time_fault_names_the_node(graph):
    path = graph(placeholder("x"), placeholder("ids", "INT32"), node("pool/sum", "SegmentSum", "x", "ids"))
    with pytest.raises(InputError, match=r'"pool/sum" \(tensorflow SegmentSum\): .*not sorted'):
        run(path, {"x": X, "ids": [1, 0]})


def test_a_long_chain_needs_no_recursion(graph):
    chain = [node(f"n{k + 1}", "Neg", f"n{k}") for k in range(1501)]
    assert run(graph(placeholder("n0"), *reversed(chain)), {"n0": X}) == [[-1, 2]]


def test_functions_are_inlined_within_limits(graph):
    def doubling(depth):
        twice = [
            function(f"f{k + 1}", node("first", f"f{k}", "a"), node("last", f"f{k}", "first:b:0"))
            for k in range(depth)
        ]
        functions = [function("f0", node("last", "AddV2", "a", "a")), *twice]
        return graph(placeholder("x"), node("y", f"f{depth}", "x"), functions=functions)

    assert run(doubling(2), {"x": X}) == [[16, -32]]
    with pytest.raises(UnsupportedError, match="more than 1,000,000 nodes"):
        run(doubling(40), {"x": X})
    recursive = function("f", node("last", "f", "a"))
    with pytest.raises(UnsupportedError, match="calls itself"):
        run(graph(placeholder("x"), node("y", "f", "x"), functions=[recursive]), {})


@pytest.mark.parametrize("form", ["v1", "lowered", "functional"])
def test_merges_that_share_work_are_one_conditional(form):
    text = str(stepwell.import_model(CASES / f"one_flag_two_conditionals_{form}" / "model.pb"))
    assert (text.count("flow.if"), text.count("arith.tanh")) == (2, 1)


@pytest.mark.parametrize("case", ["lstm_while", "lstm_while_lowered"])
def test_a_loop_carries_only_what_changes(case):
    module = stepwell.import_model(CASES / case / "model.pb", outputs=["Identity"], shapes={"x": (2, 5, 3)})
    (loop,) = (op for op in module.body.walk() if op.name == "flow.while")
    assert sorted(value.shape for value in loop.results) == [(), (), (2, 4), (2, 4), (5, 2, 4)]


def test_signatures():
    assert names(TWO_SIGNATURES) == (["features", "group"], ["each", "total"])
    assert names(TWO_SIGNATURES / "saved_model.pb", signature="embed") == (["features"], ["embedding"])
    with pytest.raises(OptionError, match='choose one of "embed", "serving_default"'):
        names(TWO_SIGNATURES, signature="predict")
    with pytest.raises(OptionError, match="no signatures"):
        names(CASES / "cond_branches" / "model.pb", signature="embed")


def test_outputs_inside_a_saved_models_functions():
    inputs = {"features": np.eye(3, dtype=np.float32), "group": [0, 1, 2]}
    product, total = run(TWO_SIGNATURES, inputs, outputs=["matmul", "total"])
    assert product == total == run(TWO_SIGNATURES, inputs)[1]


def test_paths_may_have_spaces_accents_and_capitals(tmp_path):
    folder = shutil.copytree(TWO_SIGNATURES, tmp_path / "Modèle d'été v1.2")
    (folder / "saved_model.pb").rename(folder / "SAVED_MODEL.PB")
    assert str(stepwell.import_model(folder)) == str(stepwell.import_model(TWO_SIGNATURES))
    frozen = CASES / "cond_branches" / "model.pb"
    copy = shutil.copy(frozen, folder / "gelé à -5.Pb")
    assert str(stepwell.import_model(copy)) == str(stepwell.import_model(frozen))


def test_a_saved_model_as_text(tmp_path):
    folder = shutil.copytree(TWO_SIGNATURES, tmp_path / "model")
    saved = MESSAGES["SavedModel"].FromString((folder / "saved_model.pb").read_bytes())
    (folder / "saved_model.pb").unlink()
    (folder / "saved_model.pbtxt").write_text(str(saved))
    assert str(stepwell.import_model(folder)) == str(stepwell.import_model(TWO_SIGNATURES))


@pytest.mark.parametrize("name", ["variables.index", "variables.data-00000-of-00001"])
def test_a_missing_or_short_checkpoint_is_named(tmp_path, name):
    folder = shutil.copytree(TWO_SIGNATURES, tmp_path / "model")
    part = folder / "variables" / name
    for damage in (lambda: part.write_bytes(part.read_bytes()[:9]), part.unlink):
        damage()
        with pytest.raises(ModelError, match=name):
            stepwell.import_model(folder)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard.compat.proto.graph_pb2", None)
    with pytest.raises(UnsupportedError, match=r"stepwell\[tensorflow\]"):
        stepwell.import_model(CASES / "cond_branches" / "model.pb")


def count_refusals(path, file, mutants):
    """Import the model with each of these contents in one of its files. Any other exception escapes."""
    refused = 0
    for content in mutants:
        file.write_bytes(content)
        try:
            stepwell.import_model(path)
        except StepwellError:
            refused += 1
    return refused


@pytest.mark.parametrize("name", ["saved_model.pb", "variables/variables.index"])
def test_changed_bytes_raise_only_stepwell_errors(tmp_path, name):
    folder, rng = shutil.copytree(TWO_SIGNATURES, tmp_path / "model"), random.Random(0)
    content = (folder / name).read_bytes()
    places = [rng.randrange(len(content)) for _ in range(100)]
    mutants = (content[:k] + rng.randbytes(1) + content[k + 1 :] for k in places)
    assert count_refusals(folder, folder / name, mutants)


def rewired(content, rng):
    """The graph with one node's op, inputs or attributes taken from another's, or dropped."""
    graph = GraphDef.FromString(content)
    nodes = rng.choice([graph.node, *(function.node_def for function in graph.library.function)])
    victim, other = rng.choice(nodes), rng.choice(nodes)
    match rng.randrange(5):
        case 0:
            victim.op = other.op
        case 1 if victim.input:
            victim.input[rng.randrange(len(victim.input))] = other.name + rng.choice(["", ":1"])
        case 2 if victim.input:
            del victim.input[rng.randrange(len(victim.input))]
        case 3 if victim.attr and other.attr:
            victim.attr[rng.choice(sorted(victim.attr))].CopyFrom(other.attr[rng.choice(sorted(other.attr))])
        case _:
            victim.attr.clear()
    return graph.SerializeToString()


@pytest.mark.parametrize(
    "case", ["nested_control_flow_v1", "list_grows_in_a_branch_functional", "map_and_scan_lowered", "blocks"]
)
def test_rewired_graphs_raise_only_stepwell_errors(tmp_path, case):
    content, rng, path = (CASES / case / "model.pb").read_bytes(), random.Random(0), tmp_path / "model.pb"
    assert count_refusals(path, path, (rewired(content, rng) for _ in range(40)))


@pytest.mark.parametrize(("sigma", "scores"), [(0, [0.9]), (0.5, [0.9, 0.54516053, 0.28435832])])
def test_soft_suppression_ignores_the_overlap_threshold(graph, sigma, scores):
    """The scores are TensorFlow 2.22's."""
    path = graph(
        const(
            "boxes",
            "float_val: [0, 0, 1, 1, 0, 0, 1, 0.9, 0, 0, 0.5, 1]",
            shape="dim { size: 3 } dim { size: 4 }",
        ),
        placeholder("scores"),
        const("most", "int_val: 3", "INT32"),
        *(const(name, f"float_val: {n}") for name, n in {"overlap": 0.3, "least": 0, "sigma": sigma}.items()),
        node("picks", "NonMaxSuppressionV5", "boxes", "scores", "most", "overlap", "least", "sigma"),
    )
    model = stepwell.compile(path, outputs=["picks:1"])
    np.testing.assert_allclose(model(np.array([0.9, 0.8, 0.7], np.float32)), scores, rtol=1e-6)


def test_an_adjoint_inverse_is_that_of_the_transpose(graph):
    matrices = np.array([[[0, 2], [1, 3]], [[4, 1], [-1, 2]]], np.float32)
    path = graph(
        placeholder("x", shape="dim { size: -1 } " * 3), node("y", "MatrixInverse", "x", adjoint="b: true")
    )
    np.testing.assert_allclose(stepwell.compile(path)(matrices), np.linalg.inv(matrices.mT), atol=1e-6)


def test_unseeded_random_ops_have_their_distributions_and_streams_of_their_own(graph):
    count = 20_000
    path = graph(
        const("shape", f"int_val: {count}", "INT32", "dim { size: 1 }"),
        const("count", f"int_val: {count}", "INT32"),
        const("logits", "float_val: [0, -inf, 1.0986]", shape="dim { size: 1 } dim { size: 3 }"),
        node("first", "RandomUniform", "shape"),
        node("second", "RandomUniform", "shape"),
        node("shuffled", "RandomShuffle", "first"),
        node("truncated", "TruncatedNormal", "shape"),
        node("picks", "Multinomial", "logits", "count"),
    )
    model = stepwell.compile(path, outputs=["first", "second", "shuffled", "truncated", "picks"])
    first, second, shuffled, truncated, picks = model.run({})
    assert sorted(shuffled) == sorted(first)
    assert np.abs(np.corrcoef([first, second, shuffled, model.run({})[0]]) - np.eye(4)).max() < 0.03
    assert np.abs(truncated).max() < 2
    assert truncated.std() == pytest.approx(0.8796, abs=0.015)
    np.testing.assert_allclose(np.bincount(picks[0]) / count, [0.25, 0, 0.75], atol=0.015)
    model.reset()
    np.testing.assert_array_equal(model.run({})[0], first)


def test_a_saved_model_without_a_graph_for_serving_is_refused(tmp_path):
    source = CASES.parent / "reported" / "tensorflow_training_graph_comes_first" / "saved"
    path = Path(shutil.copytree(source, tmp_path / "saved")) / "saved_model.pb"
    saved = MESSAGES["SavedModel"].FromString(path.read_bytes())
    saved.meta_graphs[1].meta_info_def.tags[:] = ["eval"]
    path.write_bytes(saved.SerializeToString())
    with pytest.raises(ModelError, match='no graph with the tag "serve", but only "train" and "eval"'):
        stepwell.import_model(path)


def test_bicubic_positions_are_rounded_as_in_tensorflows_table(graph):
    image = placeholder("x", shape="dim { size: 1 } dim { size: 1 } dim { size: 2 } dim { size: 1 }")
    path = graph(
        image,
        const("size", "int_val: [1, 6]", "INT32", "dim { size: 2 }"),
        node("y", "ResizeBicubic", "x", "size"),
    )
    ((((_, (third,), *_),),),) = run(path, {"x": np.float32([0, 1000]).reshape(1, 1, 2, 1)})
    near, far = 1 - 341 / 1024, 2 - 341 / 1024
    weights = (1.25 * near - 2.25) * near**2 + 1, ((-0.75 * far + 3.75) * far - 6) * far + 3
    assert third == pytest.approx(1000 * sum(weights), abs=1e-3)

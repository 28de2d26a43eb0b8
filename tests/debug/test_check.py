"""`stepwell check` names the place of a planted fault, and raises no alarm over rounding."""

import copy
import dataclasses
import json
import shlex

import numpy as np
import pytest

import stepwell
from stepwell import extend, nn
from stepwell.debug.cases import Case
from stepwell.debug.rounding import first_difference
from stepwell.dialects import arith
from stepwell.lowering.loops import kernels, maps
from stepwell.lowering.memory import slots
from stepwell.lowering.tensor import simplify
from stepwell.lowering.tiles.formulas import Storage
from tests.debug.models import X, layers, tensors
from tests.generators.onnx.builder import OnnxGraph, f32
from tests.test_cases import ROOT, stored_runs


@pytest.fixture
def model(tmp_path):
    return layers(tmp_path / "layers.onnx")


def found_fault(cli, *arguments):
    result = cli("check", *arguments, "--json")
    assert result.status == 1, result.err
    fault = json.loads(result.out)["fault"]
    return {**fault, "nodes": [node["name"] for node in fault["nodes"]]}


def reproduced(cli, fault):
    return found_fault(cli, *shlex.split(fault["reproduce"])[2:], "-o", "again")


def with_rule(rule, after="infer-types"):
    step = stepwell.Pass("mine", lambda module: extend.rewrite(module, [rule]))
    return stepwell.Pipeline.default().with_pass(step, after=after)


def test_a_sound_model_passes_every_step(cli, model, tmp_path):
    result = cli("check", model)
    assert result.status == 0
    assert all(
        step in result.out for step in ("pass simplify", "pass fuse", "kernels", "compiled model", "ok:")
    )
    assert not (tmp_path / "stepwell-fault").exists()


def test_a_fault_in_a_rewrite(cli, model, monkeypatch, tmp_path):
    wrong = dataclasses.replace(simplify.divide_by_power_of_two, apply=lambda op: op.operands[0] * 0.251)
    monkeypatch.setattr(simplify, "RULES", [wrong if r.name == wrong.name else r for r in simplify.RULES])
    fault = found_fault(cli, model)
    place = ["pass", "simplify", "divide_by_power_of_two", ["quarter"]]
    assert [fault[key] for key in ("stage", "name", "rewrite", "nodes")] == place
    assert fault["error"] == pytest.approx(0.004, rel=1e-3)
    assert "contract" not in (tmp_path / "stepwell-fault" / "fault.ir").read_text()
    assert reproduced(cli, fault)["rewrite"] == "divide_by_power_of_two"


def test_a_rewrite_of_what_another_rewrite_emitted_is_blamed_itself(model):
    @extend.rule("arith.tanh")
    def by_sigmoid(op):
        return nn.sigmoid(op.operands[0] * 2) * 2 - 1

    @extend.rule("nn.sigmoid")
    def roughly(op):
        return nn.hard_sigmoid(op.operands[0])

    step = stepwell.Pass("mine", lambda module: extend.rewrite(module, [by_sigmoid, roughly]))
    pipeline = stepwell.Pipeline.default().with_pass(step, after="infer-types")
    with pytest.raises(
        stepwell.CompilerError, match=r'"mine" changes.*\n.*roughly of nn.sigmoid\n.*"squash"'
    ):
        extend.check(stepwell.import_model(model), {"x": X}, pipeline=pipeline)


def test_a_pass_that_uses_no_rules_is_narrowed_to_a_node(model):
    def swap(module):
        for op in module.body.walk():
            if op.name == "arith.div":
                op.operands = op.operands[::-1]

    pipeline = stepwell.Pipeline.default().with_pass(stepwell.Pass("swap", swap), after="decompose")
    with pytest.raises(
        stepwell.CompilerError, match=r'"swap" changes the result\n  from node "quarter".*\n  \d+ of'
    ):
        extend.check(stepwell.import_model(model), {"x": X}, pipeline=pipeline)


def test_a_crash_in_a_rewrite(model):
    @extend.rule("arith.tanh")
    def careless(op):
        return op.operands[1]

    with pytest.raises(stepwell.CompilerError, match=r'"mine" fails\n.*careless of arith.tanh\n.*"squash"'):
        extend.check(stepwell.import_model(model), {"x": X}, pipeline=with_rule(careless))


def test_a_fault_in_a_loop_emitter(cli, model, monkeypatch):
    def emit_maxima(stage, elements):
        wrong = copy.copy(stage)
        wrong.attributes = {**stage.attributes, "combine": "max"}
        maps.emit_scan(wrong, elements)

    monkeypatch.setitem(kernels._EMITTERS, "tile.scan", emit_maxima)
    fault = found_fault(cli, model)
    assert fault["stage"] == "kernel" and fault["name"].startswith("scan")
    assert "running" in fault["nodes"] and "mix" not in fault["nodes"]
    assert reproduced(cli, fault)["error"] == fault["error"]


def test_a_fault_in_the_tile_level(cli, model, monkeypatch):
    address = Storage.address
    monkeypatch.setattr(Storage, "address", lambda storage, position: address(storage, position) // 2 * 2)
    fault = found_fault(cli, model)
    assert (fault["stage"], fault["name"]) == ("pass", "tile")


def test_a_fault_in_the_memory_plan(cli, tmp_path, monkeypatch):
    g = OnnxGraph()
    x = g.input("x", [4, 4])
    a, b = (g.CumSum(x, np.int64(axis), name=f"sums{axis}") for axis in (0, 1))
    g.output(g.Sub(a, b))
    monkeypatch.setattr(slots._Arena, "take", lambda arena, value: 1 + (value in arena.outputs))
    fault = found_fault(cli, g.save(tmp_path / "two.onnx"))
    assert fault["stage"] == "model" and {"sums0", "sums1"} <= set(fault["nodes"])


def test_a_fault_in_a_converter_is_found_against_saved_tensors(cli, model, converters):
    np.savez("saved.npz", **dict(reversed(tensors().items())), x=X)
    assert cli("check", model, "--against", "saved.npz").status == 0
    extend.converts("onnx", "Tanh")(lambda node: nn.softsign(node.inputs[0]))
    assert cli("check", model).status == 0
    fault = found_fault(cli, model, "--against", "saved.npz")
    assert [fault[key] for key in ("stage", "name", "nodes")] == ["import", "squashed", ["squash"]]
    assert cli(*shlex.split(fault["reproduce"])[1:], "-o", "out.npz").status == 0
    small = tensors()["small"]
    np.testing.assert_allclose(np.load("out.npz")["y0"], small / (1 + abs(small)), rtol=1e-5)


@pytest.mark.parametrize(
    ("saved", "words"),
    [
        ({"y": tensors()["y"]}, 'needs input "x"'),
        ({"x": X}, "no tensors other than inputs"),
        ({"x": X, "hiden": X}, 'did you mean "hidden"'),
        ({"x": X, "y": np.array(["text"])}, "not an array of real numbers"),
        ({"x": X, "hidden": X}, "its shape is [3, 6], not [3, 8]"),
    ],
)
def test_saved_tensors_that_do_not_fit(cli, model, saved, words):
    np.savez("saved.npz", **saved)
    result = cli("check", model, "--against", "saved.npz")
    assert result.status == 1 and words in result.out + result.err


def test_a_file_that_holds_no_tensors(cli, model):
    result = cli("check", model, "--against", model)
    assert result.status == 1 and "cannot read tensors" in result.err


def test_where_nan_and_infinity_first_appear(cli, tmp_path):
    g = OnnxGraph()
    logarithm = g.Log(g.Softplus(g.input("x", [2]), name="safe"), name="log")
    g.output(g.Relu(g.Sub(logarithm, logarithm, name="cancel")))
    np.save("x.npy", f32(-500, 500))
    result = cli("check", g.save(tmp_path / "nan.onnx"), "-i", "x=x.npy")
    assert result.status == 0
    assert 'infinity first appears at node "log"' in result.out
    assert 'NaN first appears at node "cancel"' in result.out


def quantizing(inputs):
    with stepwell.Graph() as graph:
        steps = nn.round_(graph.input("x", np.float32, ["n"]) / 0.3)
        graph.output("y", nn.cast(steps, np.int32))
    return graph.module, {"x": inputs}


@extend.rule("arith.div")
def by_reciprocal(op):
    return op.operands[0] * (1 / op.operands[1].constant.item())


def test_ties_that_round_the_other_way_are_no_fault():
    module, inputs = quantizing(((np.arange(200) + 0.5) * 0.3).astype(np.float32))
    pipeline = with_rule(by_reciprocal)
    changed = stepwell.evaluate(pipeline.until("mine").run(module), inputs)
    assert (changed[0] != stepwell.evaluate(module, inputs)[0]).any()
    extend.check(module, inputs, pipeline=pipeline)


def test_a_common_error_of_one_step_is_a_fault_even_among_ties():
    module, inputs = quantizing(np.append(np.linspace(0, 60, 999), 0.45).astype(np.float32))
    truncating = extend.rule("arith.round")(lambda op: nn.floor(op.operands[0]))
    with pytest.raises(stepwell.CompilerError, match='"mine" changes'):
        extend.check(module, inputs, pipeline=with_rule(truncating))


def test_float64_tells_cancellation_from_a_fault():
    with stepwell.Graph() as graph:
        x = graph.input("x", np.float32, [50])
        graph.output("y", (x + 1e4) - 1e4)
    x = np.linspace(0, 1, 50, dtype=np.float32)
    case = Case.of(graph.module, {"x": x})
    assert abs(case.expected[0] - x).max() > 1e-4
    assert first_difference(case, [x]) is None
    assert first_difference(case, [x * 1.5]).position == 0
    assert first_difference(case, [np.where(x > 0.5, np.nan, x)]).error == np.inf


def test_a_framework_may_move_a_few_quantised_values_by_a_step():
    with stepwell.Graph() as graph:
        steps = nn.quantize(graph.input("x", np.float32, [500]), nn.constant(f32(1)), dtype=np.int8)
        graph.output("y", nn.cast(steps, np.int32) * 10)
    case = Case.of(graph.module, {"x": np.arange(500, dtype=np.float32) % 100})
    (y,) = case.expected
    few = y + 10 * (np.arange(500) % 50 == 0)
    assert first_difference(case, [few], is_foreign=True) is None
    assert first_difference(case, [few]) is not None
    assert first_difference(case, [y + 10], is_foreign=True) is not None


def test_a_mask_does_not_hide_an_error():
    with stepwell.Graph() as graph:
        x = graph.input("x", np.float32, [4])
        graph.output("y", arith.where(x > 0, x, -3e38))
    case = Case.of(graph.module, {"x": f32(-1, 1, 2, 3)})
    assert first_difference(case, [f32(-3e38, 1, 2, 3.1)]) is not None


@pytest.mark.parametrize(
    "name",
    [
        "onnx/layer_norm_large_offset",
        "onnx/loop_value_grows",
        "onnx/halves_and_ties",
        "onnx/quantized_layers_between_dequantize_and_quantize",
        "paddle3/group_norm_dynamic",
        "tensorflow/segment_sum_size_from_values",
        "tflite/int8_layers",
        "tflite/variable_tensor_as_a_result",
    ],
)
def test_no_false_alarm(name):
    spec = json.loads((ROOT / name / "case.json").read_text())
    inputs, _ = next(stored_runs(ROOT / name))
    extend.check(stepwell.import_model(ROOT / name / spec["model"], outputs=spec.get("outputs")), inputs)


def encoder(layers=4):
    """Its sums leave room at the outputs for far more than an element op's rounding."""
    random = np.random.default_rng(0)
    with stepwell.Graph() as graph:
        x = graph.input("x", np.float32, ["n", 32])
        for _ in range(layers):
            up, down = (nn.constant(random.normal(0, 0.2, (32, 32)), np.float32) for _ in range(2))
            x = x + nn.softmax(x @ nn.transpose(x, order=[1, 0]) * 0.2) @ x
            x = nn.rms_norm(x + nn.gelu(x @ up) @ down)
        graph.output("y", x)
    return graph.module, {"x": random.standard_normal((6, 32), np.float32)}


@extend.rule("nn.gelu")
def by_tanh(op):
    return None if op["approximate"] else nn.gelu(op.operands[0], approximate=True)


def rounding_exp():
    seen = []

    @extend.rule("arith.exp")
    def in_half_precision(op):
        if op.operands[0] in seen:
            return None
        seen.append(op.operands[0])
        return nn.cast(nn.cast(nn.exp(op.operands[0]), np.float16), np.float32)

    return in_half_precision


@pytest.mark.parametrize(("rule", "after"), [(by_tanh, "infer-types"), (rounding_exp(), "simplify")])
def test_a_small_fault_is_found_where_it_happens(rule, after):
    module, inputs = encoder()
    pipeline = with_rule(rule, after)
    changed = stepwell.evaluate(pipeline.until("mine").run(module), inputs)
    assert first_difference(Case.of(module, inputs), changed) is None
    with pytest.raises(
        stepwell.CompilerError, match=rf'"mine" changes.*\n.*{rule.name} of {rule.patterns[0]}'
    ):
        extend.check(module, inputs, pipeline=pipeline)


def test_a_small_fault_of_a_pass_that_edits_in_place():
    def approximate(module):
        for op in module.walk():
            if op.name == "nn.gelu":
                op.attributes["approximate"] = True

    pipeline = stepwell.Pipeline.default().with_pass(stepwell.Pass("mine", approximate), before="decompose")
    with pytest.raises(stepwell.CompilerError, match=r'"mine" changes the result\n.*python gelu'):
        extend.check(*encoder(), pipeline=pipeline)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_fault_that_the_outputs_hide(dtype):
    with stepwell.Graph() as graph:
        graph.output("y", nn.sigmoid(graph.input("x", dtype, [9])) > -2)
    mistake = extend.rule("nn.sigmoid")(lambda op: nn.tanh(op.operands[0]))
    with pytest.raises(stepwell.CompilerError, match='"mine" changes'):
        extend.check(graph.module, {"x": np.linspace(-2, 2, 9, dtype=dtype)}, pipeline=with_rule(mistake))


def test_a_rewrite_that_reaches_past_a_value_which_stays_is_no_fault():
    with stepwell.Graph() as graph:
        shifted = graph.input("x", np.float32, [50]) + 1e4
        graph.output("y", shifted - 1e4)
        graph.output("z", shifted)
    cancelling = extend.rule("arith.sub")(lambda op: op.operands[0].op.operands[0])
    extend.check(graph.module, {"x": np.linspace(0, 1, 50, dtype=np.float32)}, pipeline=with_rule(cancelling))


def test_a_pass_may_change_a_value_in_place_and_make_up_for_it():
    def swap(module):
        (difference,) = (op for op in module.walk() if op.name == "arith.sub")
        difference.operands = difference.operands[::-1]

    with stepwell.Graph() as graph:
        graph.output("y", abs(graph.input("x", np.float32, [3, 8]) - 1))
    pipeline = stepwell.Pipeline.default().with_pass(stepwell.Pass("swap", swap), after="infer-types")
    extend.check(graph.module, {"x": X}, pipeline=pipeline)


def test_a_kernel_that_may_skip_its_work_is_no_false_alarm(cli, tmp_path):
    weights = np.random.default_rng(0).standard_normal((64, 64, 3, 3), np.float32)
    with stepwell.Graph() as graph:
        graph.output("y", nn.conv(graph.input("x", "float32", [1, 64, 18, 18]), nn.constant(weights)))
    pipeline = stepwell.Pipeline.default().without("chain")
    assert "tile.when" in str(pipeline.until("tile").run(graph.module))
    graph.module.save(tmp_path / "layer.ir")
    assert cli("check", tmp_path / "layer.ir", "--without", "chain").status == 0

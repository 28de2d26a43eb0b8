"""ONNX ops in situations that the standard's node tests leave out, against independent formulas."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import stepwell
from stepwell.errors import InputError, ModelError, UnsupportedError
from stepwell.frontends.onnx import backend
from tests.generators.onnx.builder import OnnxGraph, f32, i64, scalar

COUNT, CONDITION = (TensorProto.INT64, []), (TensorProto.BOOL, [])


@pytest.fixture
def compiled(tmp_path):
    return lambda g: stepwell.compile(g.save(tmp_path / "model.onnx"))


def run_node(op, *inputs, opset=21, outputs=1, **attributes):
    node = helper.make_node(
        op, [f"x{k}" for k in range(len(inputs))], [f"y{k}" for k in range(outputs)], **attributes
    )
    return backend.run_node(node, inputs, opset_version=opset)


def test_a_transform_of_any_length_needs_one_compile(compiled):
    g = OnnxGraph()
    spectrum = g.DFT(g.input("x", [2, "n", 2]))
    g.output(spectrum, g.DFT(spectrum, inverse=1))
    model = compiled(g)
    for length in (1, 2, 97, 5003):
        x = g.rand(2, length, 2)
        forward, back = model.run({"x": x})
        np.testing.assert_allclose(forward @ [1, 1j], np.fft.fft(x @ [1, 1j]), rtol=1e-6, atol=1e-6)
        np.testing.assert_allclose(back, x, atol=1e-5)


def test_determinants_need_pivots_and_may_be_zero():
    x = np.random.default_rng(0).standard_normal((3, 6, 6))
    x[0, 0, 0], x[1, :, 2] = 0, 0
    np.testing.assert_allclose(run_node("Det", x)[0], np.linalg.det(x))


def test_an_empty_tensor_has_no_distinct_elements():
    assert [y.shape for y in run_node("Unique", f32(), outputs=4)] == [(0,)] * 4


def test_a_backward_slice_that_starts_before_the_axis_gives_the_first_element():
    np.testing.assert_array_equal(run_node("Slice", f32(1, 2, 3), i64(-9), i64(-99), i64(0), i64(-1))[0], [1])


def test_group_normalization_scales_groups_before_opset_21():
    (y,) = run_node("GroupNormalization", f32([1, 3, 0, 4]), f32(2, 5), f32(0, 1), num_groups=2, opset=18)
    np.testing.assert_allclose(y, [[-2, 2, -4, 6]], rtol=1e-4)


def test_group_normalization_refuses_a_scale_for_each_channel_before_opset_21():
    with pytest.raises(ModelError, match="4 factors for 2 groups"):
        run_node("GroupNormalization", f32([1, 3, 0, 4]), *[f32(1, 2, 3, 4)] * 2, num_groups=2, opset=18)


def test_a_signal_may_turn_out_to_be_real_or_complex(compiled):
    g = OnnxGraph()
    g.output(g.DFT(g.input("x", [1, 4, "parts"])))
    model = compiled(g)
    for units in ([1], [1, 1j]):
        x = g.rand(1, 4, len(units))
        np.testing.assert_allclose(model.run({"x": x})[0] @ [1, 1j], np.fft.fft(x @ units), atol=1e-6)


def test_a_sequence_cannot_be_an_output(compiled):
    g = OnnxGraph()
    g.output(g.SequenceConstruct(g.input("x", [3]), out="items"))
    with pytest.raises(UnsupportedError, match='"items" is a sequence'):
        compiled(g)


def test_a_long_sequence_is_not_unrolled():
    g = OnnxGraph()
    g.output(g.SequenceAt(g.SplitToSequence(g.input("x", [10**6])), scalar(-2, np.int64)))
    module = stepwell.import_model(g.model())
    assert len(module.main.regions[0].ops) < 20
    assert stepwell.evaluate(module, {"x": np.arange(10**6, dtype="f4")})[0].tolist() == [999_998]


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def run_microsoft(op, *inputs, **attributes):
    g = OnnxGraph()
    g.output(getattr(g, op)(g.input("x", inputs[0].shape), *inputs[1:], domain="com.microsoft", **attributes))
    return stepwell.evaluate(stepwell.import_model(g.model()), {"x": inputs[0]})[0]


def test_attention_owes_nothing_to_the_installed_function_body(monkeypatch):
    """onnx 1.19.0's body shares key heads in the wrong order."""
    monkeypatch.setattr("stepwell.frontends.onnx.scope.Scope.inline", None)
    g = OnnxGraph()
    query, key, value = g.rand(1, 4, 3, 2), g.rand(1, 2, 3, 2), g.rand(1, 2, 3, 2)
    (y,) = run_node("Attention", query, key, value, is_causal=1, opset=23)
    scores = query @ key.repeat(2, 1).swapaxes(2, 3) / 2**0.5 + np.triu(np.full((3, 3), -np.inf), 1)
    np.testing.assert_allclose(y, softmax(scores) @ value.repeat(2, 1), atol=1e-6)


def test_attention_rotates_by_step_and_takes_a_mask_for_the_longest_sequence():
    g = OnnxGraph()
    x, weights, mask = g.rand(1, 3, 4), g.rand(4, 12), np.tri(5, dtype=np.int32)[None, None]
    y = run_microsoft("Attention", x, weights, np.zeros(12, np.float32), mask, num_heads=1, do_rotary=1)
    query, key, value = np.split(x[0] @ weights, 3, axis=1)
    query, key = (
        (v[:, :2] + 1j * v[:, 2:]) * np.exp(1j * np.outer(range(3), [1, 0.01])) for v in (query, key)
    )
    scores = (query @ key.conj().T).real / 2 - 1e4 * (1 - np.tri(3))
    np.testing.assert_allclose(y[0], softmax(scores) @ value, atol=1e-5)


def test_attention_takes_packed_operands():
    packed = OnnxGraph().rand(1, 3, 2, 3, 4)
    query, key, value = packed[0].transpose(2, 1, 0, 3)
    expected = (softmax(query @ key.swapaxes(1, 2) / 2) @ value).swapaxes(0, 1).reshape(1, 3, 8)
    for operands in ([packed], [packed[..., 0, :].reshape(1, 3, 8), packed[..., 1:, :]]):
        np.testing.assert_allclose(
            run_microsoft("MultiHeadAttention", *operands, num_heads=2), expected, atol=1e-6
        )


def test_grouped_queries_and_keys_may_be_normalised():
    g = OnnxGraph()
    (query, key, value), factors = g.rand(3, 1, 2, 4), g.rand(2, 4)
    lengths = np.int32([1]), np.int32(2)
    y = run_microsoft(
        "GroupQueryAttention",
        query,
        key,
        value,
        "",
        "",
        *lengths,
        *[""] * 7,
        *factors,
        num_heads=1,
        kv_num_heads=1,
    )
    query, key = (
        v[0] / np.sqrt((v[0] ** 2).mean(1, keepdims=True) + 1e-6) * f
        for v, f in zip((query, key), factors, strict=True)
    )
    np.testing.assert_allclose(y[0], softmax(query @ key.T / 2 - 1e4 * (1 - np.tri(2))) @ value[0], atol=1e-5)


def test_groups_choose_among_packed_zero_points():
    """ONNX Runtime 1.32 passes over these zero points, against its own definition of the op."""
    stored, zeros, groups = np.zeros((1, 2, 8), np.uint8), np.uint8([0x53]), np.int32([1, 0] * 16)
    y = run_microsoft(
        "MatMulNBits", np.eye(2, 32, dtype="f4"), stored, f32(1, 10), zeros, groups, K=32, N=1, block_size=16
    )
    assert y.tolist() == [[-50], [-3]]


def test_only_taking_a_branch_that_does_not_fit_is_an_error(compiled):
    g = OnnxGraph()
    x = g.input("x", [3])
    fitting, unfitting = g.subgraph(lambda b: [b.Neg(x)]), g.subgraph(lambda b: [b.Reshape(x, i64(4))])
    g.output(g.If(g.input("c", [], TensorProto.BOOL), then_branch=unfitting, else_branch=fitting))
    model = compiled(g)
    np.testing.assert_array_equal(model.run({"x": f32(1, 2, 3), "c": False})[0], [-1, -2, -3])
    with pytest.raises(InputError, match="3 elements do not fit"):
        model.run({"x": f32(1, 2, 3), "c": True})


def test_a_loop_that_never_runs_gives_its_first_values_and_no_rows(compiled):
    g = OnnxGraph()
    body = g.subgraph(lambda b, _, going, x: [going, b.Neg(x), x], COUNT, CONDITION, (TensorProto.FLOAT, [2]))
    g.output(
        *g.Loop(g.input("limit", *COUNT[::-1]), g.input("going", *CONDITION[::-1]), f32(1, 2), body=body, n=2)
    )
    model = compiled(g)
    for limit, going in ((0, True), (-3, True), (2**62, False)):
        last, rows = model.run({"limit": limit, "going": going})
        assert (last.tolist(), rows.shape) == ([1, 2], (0, 2))


def test_random_numbers_have_their_distributions(compiled):
    g, count = OnnxGraph(), 40_000
    x = g.input("x", ["n"])
    g.output(g.RandomNormalLike(x, mean=3.0, scale=2.0), g.RandomUniform(shape=[count], low=-1.0, high=5.0))
    g.output(g.Bernoulli(x), g.Multinomial(np.log(f32([1, 6, 3])), sample_size=count))
    g.output(g.Dropout(x, scalar(0.75), scalar(True, bool)))
    normal, uniform, coins, picks, dropped = compiled(g).run({"x": np.full(count, 0.25, np.float32)})
    np.testing.assert_allclose(np.quantile(normal, [0.1587, 0.5, 0.8413]), [1, 3, 5], atol=0.06)
    np.testing.assert_allclose(np.quantile(uniform, [0, 0.25, 1]), [-1, 0.5, 5], atol=0.06)
    np.testing.assert_allclose(np.bincount(picks[0]) / count, [0.1, 0.6, 0.3], atol=0.01)
    np.testing.assert_allclose([coins.mean(), dropped.mean()], 0.25, atol=0.01)
    assert set(dropped) == {0, 1}
    assert abs(np.corrcoef(normal, uniform)[0, 1]) < 0.02


def test_random_numbers_differ_by_call_and_iteration_and_repeat_after_a_reset(compiled):
    g = OnnxGraph()
    body = g.subgraph(lambda b, _, going: [going, b.RandomUniform(shape=[4], seed=7.0)], COUNT, CONDITION)
    g.output(g.Loop(scalar(3, np.int64), "", body=body))
    model = compiled(g)
    (first,), (second,) = model.run({}), model.run({})
    assert len({*first.flat, *second.flat}) == 24
    model.reset()
    np.testing.assert_array_equal(model.run({})[0], first)


def test_attention_in_a_cache_with_room_equals_that_in_one_that_grows():
    g = OnnxGraph()
    x, weights, bias, past = g.input("x", [1, 2, 4]), g.rand(4, 12), g.rand(12), g.rand(2, 1, 2, 6, 2)
    causal = {"num_heads": 2, "unidirectional": 1, "n": 2, "domain": "com.microsoft"}
    g.output(*g.Attention(x, weights, bias, "", past[:, :, :, :3], **causal))
    g.output(
        *g.Attention(x, weights, bias, "", past, "", np.int32([3]), past_present_share_buffer=1, **causal)
    )
    y, grown, shared_y, shared = stepwell.evaluate(stepwell.import_model(g.model()), {"x": g.rand(1, 2, 4)})
    np.testing.assert_allclose(shared_y, y, atol=1e-6)
    np.testing.assert_array_equal(shared, np.concatenate([grown, past[:, :, :, 5:]], axis=3))


def test_attention_shows_its_scores():
    g = OnnxGraph()
    x = g.input("x", [1, 2, 4])
    g.output(g.MultiHeadAttention(x, x, x, num_heads=1, unidirectional=1, n=4, domain="com.microsoft")[3])
    (scores,) = stepwell.evaluate(stepwell.import_model(g.model()), {"x": np.ones((1, 2, 4), np.float32)})
    assert scores.tolist() == [[[[2, np.finfo(np.float32).min], [2, 2]]]]


@pytest.mark.parametrize("is_worked_out", [False, True])
def test_reshapes_keep_the_length_that_convolutions_leave(tmp_path, is_worked_out):
    g = OnnxGraph()
    x = g.input("x", ["batch", 8, "samples"])
    length = g.Shape(x, start=2)
    for width, stride in ((10, 5), (3, 2), (3, 2), (2, 2)):
        x = g.Conv(x, g.rand(8, 8, width), strides=[stride])
        length = g.Add(g.Div(g.Sub(length, i64(width)), i64(stride)), i64(1))
    mixed = g.Slice(g.Conv(x, g.rand(8, 8, 2), pads=[1, 1]), i64(0), i64(-1), i64(2))
    features = g.Transpose(x, perm=[0, 2, 1])
    x = g.Transpose(g.Add(x, mixed), perm=[0, 2, 1])
    batch = g.Shape(x, end=1)
    frames = length if is_worked_out else g.Shape(x, start=1, end=2)
    for _ in range(3):
        heads = g.Reshape(x, g.Concat(batch, frames, i64(-1, 4), axis=0), allowzero=1)
        stacked = g.Reshape(heads, g.Concat(i64(-1), frames, i64(4), axis=0))
        heads = g.Reshape(stacked, g.Concat(batch, frames, i64(2, 4), axis=0))
        x = g.Reshape(heads, g.Concat(batch, frames, i64(-1), axis=0), allowzero=1)
    g.output(features, x, g.Range(scalar(0, np.int64), g.Squeeze(frames), scalar(1, np.int64)))
    before, after, places = stepwell.import_model(g.save(tmp_path / "model.onnx")).main.regions[0].yielded
    assert after.type == before.type
    assert places.shape == before.shape[1:2]


def test_a_worked_out_length_is_checked_and_other_divisions_round_towards_zero(compiled):
    g = OnnxGraph()
    x = g.input("x", [1, 1, "n"])
    half = g.Div(g.Sub(g.Shape(x, start=2), i64(3)), i64(2))
    unrelated = g.ConstantOfShape(g.Add(half, i64(5)))
    features = g.Conv(x, g.rand(1, 1, 3), strides=[2])
    g.output(g.Reshape(features, g.Concat(g.Add(half, i64(1)), i64(-1), axis=0)), unrelated)
    model = compiled(g)
    assert [y.shape for y in model.run({"x": g.rand(1, 1, 8)})] == [(3, 1), (7,)]
    with pytest.raises(InputError, match="works out a size of 1 for an axis that has 0"):
        model.run({"x": g.rand(1, 1, 2)})
    g = OnnxGraph()
    half = g.Div(g.Sub(g.Shape(g.input("x", ["n"])), i64(3)), i64(2))
    g.output(g.ConstantOfShape(g.Add(half, i64(5))))
    assert compiled(g).run({"x": g.rand(2)})[0].shape == (5,)

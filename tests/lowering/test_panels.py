"""Products use whole vectors and keep their sums in registers, whatever their shape and layout."""

import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import stepwell
from stepwell.codegen.machine import assembly
from stepwell.codegen.translate import translate
from stepwell.dialects import arith, nn, tensor
from stepwell.ir.types import F32, I16
from stepwell.target import TARGETS
from tests.fuzz.emulation import emulated_model

RANDOM = np.random.default_rng(0)


def schedule_of(module, target="x86-64-v3"):
    scheduled = stepwell.Pipeline.default().until("schedule").run(module, target=target)
    (product,) = [op for op in scheduled.walk() if op.name == "tile.product"]
    return product["schedule"][-1]


def layer(weights):
    with stepwell.Graph() as graph:
        x = graph.input("x", weights.dtype, ["rows", len(weights)])
        graph.output("y", nn.matmul(x, tensor.constant(weights)))
    return graph.module


@pytest.mark.parametrize(
    ("target", "depth", "columns", "columns_in_a_vector"),
    [
        ("x86-64-v3", 108, 12, 4),
        ("x86-64-v3", 288, 2, 2),
        ("x86-64-v3", 108, 16, 8),
        ("x86-64-v3", 107, 12, 8),
        ("x86-64-v3", 4, 12, 8),
        ("x86-64-v4", 96, 24, 8),
        ("x86-64-v4", 288, 4, 2),
        ("x86-64-v4", 96, 48, 16),
    ],
)
def test_few_columns_take_several_terms_at_once(target, depth, columns, columns_in_a_vector):
    schedule = schedule_of(layer(np.ones((depth, columns), F32)), target)
    assert schedule.sum_lanes == columns_in_a_vector
    assert schedule.spreads_group == (columns_in_a_vector < TARGETS[target].lanes(4))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("depth", "columns", "dtype"), [(96, 2, F32), (40, 3, F32), (9000, 12, F32), (64, 2, float)]
)
def test_spread_terms_add_up(depth, columns, dtype, target):
    weights = RANDOM.integers(-9, 9, (depth, columns)).astype(dtype)
    x = RANDOM.integers(-9, 9, (17, depth)).astype(dtype)
    np.testing.assert_array_equal(emulated_model(layer(weights), target)(x), x @ weights)


@pytest.mark.parametrize("channels_last", [False, True])
def test_a_channels_first_result_is_stored_along_its_rows(channels_last):
    weights, bias = RANDOM.integers(-9, 9, (21, 3, 2, 2)).astype(F32), np.arange(21, dtype=F32)
    with stepwell.Graph() as graph:
        x = graph.input("x", F32, ["n", 3, "h", "w"])
        y = nn.relu(nn.conv(x, tensor.constant(weights), tensor.constant(bias)))
        graph.output("y", nn.transpose(y, order=[0, 2, 3, 1]) if channels_last else y)
    assert schedule_of(graph.module).turns_result != channels_last
    model = stepwell.compile(graph.module)
    for width in (2, 9, 310):
        x = RANDOM.integers(-9, 9, (2, 3, 4, width)).astype(F32)
        sums = np.einsum("ncyxij,ocij->nyxo", sliding_window_view(x, (2, 2), (2, 3)), weights)
        expected = np.maximum(sums + bias, 0)
        np.testing.assert_array_equal(model(x), expected if channels_last else expected.transpose(0, 3, 1, 2))


@pytest.mark.parametrize(("largest_weight", "summed_as"), [(127, "f"), (30_000, "i")])
def test_a_depthwise_sum_of_small_integers_is_made_of_floats_and_stays_exact(largest_weight, summed_as):
    weights = RANDOM.integers(largest_weight - 9, largest_weight, (16, 1, 3, 3)).astype(I16)
    with stepwell.Graph() as graph:
        x = nn.centered(graph.input("x", np.uint8, [1, 16, 9, 9]))
        graph.output("y", nn.conv(x, tensor.constant(weights), groups=16))
    packed = stepwell.Pipeline.default().until("pack").run(graph.module, target="x86-64-v3")
    assert [op.result.dtype.kind for op in packed.walk() if op.name == "tensor.reduce"] == [summed_as]
    x = RANDOM.integers(200, 256, (1, 16, 9, 9), np.uint8)
    expected = np.einsum(
        "ncyxij,cij->ncyx", sliding_window_view(x, (3, 3), (2, 3)), weights[:, 0].astype(int)
    )
    np.testing.assert_array_equal(stepwell.compile(graph.module)(x), expected)


def test_a_vector_of_an_odd_width_is_made_in_the_loop_that_uses_it():
    with stepwell.Graph() as graph:
        graph.output("y", graph.input("x", F32, [50, 12]) + tensor.constant(np.arange(12, dtype=F32)))
    loops = stepwell.Pipeline.default().run(graph.module, target="x86-64-v3")
    (body,) = [op.regions[0] for op in loops.walk() if op.name == "loop.for"]
    assert [op["lanes"] for op in body.ops if op.name == "loop.load"] == [12, 12]


def dilated(weights, rate, sides):
    with stepwell.Graph() as graph:
        x = graph.input("x", F32, ["n", *sides, weights.shape[1]])
        options = {"dilations": [rate] * 2, "padding": [(rate, rate)] * 2, "channels_last": True}
        graph.output("y", nn.conv(x, tensor.constant(weights), **options))
    return graph.module


@pytest.mark.parametrize("sides", [(11, 17), ("h", "w")])
@pytest.mark.parametrize("rate", [8, 12, 24])
def test_taps_in_the_padding_add_nothing(rate, sides):
    weights = RANDOM.integers(-9, 9, (20, 128, 3, 3)).astype(F32)
    x = RANDOM.integers(-9, 9, (2, 11, 17, 128)).astype(F32)
    padded = np.pad(x, [(0, 0), (rate, rate), (rate, rate), (0, 0)])
    windows = sliding_window_view(padded, [2 * rate + 1] * 2, (1, 2))[..., ::rate, ::rate]
    expected = np.einsum("nyxcij,ocij->nyxo", windows, weights)
    np.testing.assert_array_equal(stepwell.compile(dilated(weights, rate, sides))(x), expected)


@pytest.mark.parametrize(
    ("rate", "weight", "are_skipped"), [(12, 0.3, True), (2, 0.3, False), (12, np.inf, False)]
)
def test_taps_are_skipped_where_padding_is_wide_and_weights_are_finite(rate, weight, are_skipped):
    loops = stepwell.Pipeline.default().run(dilated(np.full((16, 128, 3, 3), weight, F32), rate, (24, 24)))
    in_loops = [inner for op in loops.walk() if op.name == "loop.for" for inner in op.walk()]
    in_their_branches = {inner.name for op in in_loops if op.name == "flow.if" for inner in op.walk()}
    assert ("loop.multiply_add" in in_their_branches) == are_skipped


def test_an_empty_sum_is_stored_along_rows_too():
    with stepwell.Graph() as graph:
        y = nn.matmul(graph.input("a", F32, [40, 0]), graph.input("b", F32, [0, 16]))
        graph.output("y", nn.transpose(y, order=[1, 0]) + 1)
    got = stepwell.compile(graph.module)(np.zeros((40, 0), F32), np.zeros((0, 16), F32))
    np.testing.assert_array_equal(got, np.ones((16, 40), F32), strict=True)


@pytest.mark.parametrize("target", ["x86-64-v3", "x86-64-v4"])
@pytest.mark.parametrize("columns", [4, 8, 12, 24, 32, 48, 64])
def test_the_microkernel_keeps_its_sums_in_registers(columns, target):
    module = stepwell.Pipeline.default().run(layer(np.ones((256, columns), F32)), target=target)
    listing = assembly(translate(module, TARGETS[target]))
    innermost_loops = re.findall(r"^(\.LBB\w+):\n((?:\t.*\n)*?)\tj\w+\t\1\n", listing, re.MULTILINE)
    tallest = max((body for _, body in innermost_loops), key=lambda body: body.count("vfmadd"))
    assert tallest.count("vfmadd") >= 12
    assert not re.search(r"mm\d.*\(%rsp\)|\(%rsp\).*mm\d", tallest)


def test_a_nan_that_is_quantised_spoils_only_the_sums_that_weigh_it():
    weights = np.zeros((16, 1, 3, 3), I16)
    weights[:, :, 1, 1] = 2
    with stepwell.Graph() as graph:
        whole = arith.round_(arith.minimum(arith.maximum(graph.input("x", F32, [1, 16, 7, 7]), -128), 127))
        graph.output("y", nn.conv(arith.cast(whole, I16), tensor.constant(weights), groups=16))
    x = np.full((1, 16, 7, 7), 2, F32)
    x[:, :, 3, 3] = np.nan
    y = stepwell.compile(graph.module)(x)
    assert (np.abs(y[:, :, 2, 2]) <= 256).all()
    y[:, :, 2, 2] = 4
    np.testing.assert_array_equal(y, np.full_like(y, 4))


def test_a_step_inside_a_window_sum_sees_rounded_products():
    x = np.arange(4 * 32 * 2 * 64, dtype=F32).reshape(4, 32, 2, 64) % 1000
    with stepwell.Graph() as graph:
        terms = arith.floor(graph.input("x", F32, x.shape) * 0.7 + 0.3)
        graph.output("y", arith.cast(tensor.reduce(terms, axes=[0, 2], combine="add"), I16))
    expected = np.floor(x * np.float32(0.7) + np.float32(0.3)).sum((0, 2))
    np.testing.assert_array_equal(stepwell.compile(graph.module)(x), expected)


def activated_layer(weights, activation):
    with stepwell.Graph() as graph:
        x = graph.input("x", F32, ["rows", len(weights)])
        graph.output("y", activation(nn.matmul(x, tensor.constant(weights)) + tensor.constant(weights[0])))
    return graph.module


@pytest.mark.parametrize(
    ("depth", "activation", "is_in_registers"),
    [(32, nn.relu, True), (512, nn.relu, False), (32, arith.tanh, False)],
)
def test_a_quick_epilogue_of_short_sums_runs_in_registers(depth, activation, is_in_registers):
    module = activated_layer(np.ones((depth, 64), F32), activation)
    assert schedule_of(module).finishes_tiles == is_in_registers


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("columns", [43, 64, 301])
def test_what_whole_tiles_leave_over_is_finished_too(columns, target):
    weights = RANDOM.integers(-9, 9, (7, columns)).astype(F32)
    model = emulated_model(activated_layer(weights, nn.relu), target)
    for rows in 1, 12, 29:
        x = RANDOM.integers(-9, 9, (rows, 7)).astype(F32)
        np.testing.assert_array_equal(model(x), np.maximum(x @ weights + weights[0], 0))


def test_a_relu_is_one_instruction():
    module = activated_layer(np.ones((512, 64), F32), nn.relu)
    lowered = stepwell.Pipeline.default().run(module, target="x86-64-v3")
    listing = assembly(translate(lowered, TARGETS["x86-64-v3"]))
    assert "vmaxps" in listing and "vandps" not in listing

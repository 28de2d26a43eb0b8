import numpy as np
import pytest

import stepwell
from stepwell import nn
from tests.fuzz.emulation import emulated_model


def convolution(weights, sides, **attributes):
    with stepwell.Graph() as graph:
        x = graph.input("x", np.float32, ["batch", weights.shape[1], *sides])
        graph.output("y", nn.conv(x, nn.constant(weights), padding=[(1, 1), (1, 1)], **attributes))
    return graph.module


def direct(x, weights):
    padded = np.pad(x.astype(float), [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    return np.einsum("nchwpq,ocpq->nohw", windows, weights.astype(float), optimize=True)


def uses_winograd(module, pipeline=None, target="x86-64-v3"):
    lowered = (pipeline or stepwell.Pipeline.default()).until("pack").run(module, target=target)
    return "kernel.transform" in str(lowered)


@pytest.mark.parametrize("target", ["x86-64-v3", "x86-64-v4", "aarch64"])
@pytest.mark.parametrize(("channels", "filters"), [(48, 48), (52, 59), (96, 130)])
def test_it_matches_a_direct_sum_at_every_size(channels, filters, target):
    random = np.random.default_rng(0)
    weights = random.standard_normal((filters, channels, 3, 3), np.float32)
    module = convolution(weights, ["h", "w"])
    assert uses_winograd(module, target=target)
    model = emulated_model(module, target)
    for batch, height, width in [(1, 1, 1), (2, 5, 7), (1, 16, 16), (3, 30, 21), (0, 4, 4)]:
        x = random.standard_normal((batch, channels, height, width), np.float32)
        expected = direct(x, weights)
        np.testing.assert_allclose(model(x), expected, rtol=0, atol=1e-5 * np.abs(expected).max(initial=0))


def test_it_is_left_out_where_it_does_not_apply_or_pay():
    weights = np.random.default_rng(0).standard_normal((32, 32, 3, 3), np.float32)
    assert uses_winograd(convolution(weights, [28, 28]))
    assert not uses_winograd(convolution(weights, [28, 28]), stepwell.Pipeline.default().without("winograd"))
    assert not uses_winograd(convolution(weights, [28, 28], strides=[2, 2]))
    assert not uses_winograd(convolution(weights, [28, 28], dilations=[2, 2]))
    assert not uses_winograd(convolution(weights, [7, 7]))
    assert not uses_winograd(convolution(weights * np.inf, [28, 28]))


@pytest.mark.parametrize("without", [[], ["chain"]], ids=["chained", "apart"])
@pytest.mark.parametrize("sides", [[37, 42], ["h", "w"]], ids=["fixed", "open"])
def test_each_result_is_bounded_by_its_own_window(sides, without):
    random = np.random.default_rng(0)
    weights = random.standard_normal((40, 32, 3, 3), np.float32)
    module = convolution(weights, sides)
    assert uses_winograd(module)
    model = stepwell.compile(module, pipeline=stepwell.Pipeline.default().without(*without))
    for odd in (40, 150, 1e3, 1e6, -1e20, 3e37, np.nan, np.inf, 1e-12):
        x = random.standard_normal((2, 32, 37, 42), np.float32)
        x[1, :, 9:20, 11:30] = 0 if odd > 1 else x[1, :, 9:20, 11:30] * 1e-12
        for row, column in [(0, 0), (5, 6), (22, 3), (36, 41), (31, 20)]:
            x[0, row % 16, row, column] = odd
        with np.errstate(all="ignore"):
            got, expected, terms = model(x), direct(x, weights), direct(abs(x), abs(weights))
            is_finite = np.isfinite(terms)
            assert (abs(got - expected) <= 1e-5 * terms)[is_finite].all(), odd
        assert not np.isfinite(got[~is_finite]).any()


def test_a_window_of_zeros_gives_zero_beside_values_whose_squares_vanish():
    random = np.random.default_rng(0)
    module = convolution(random.standard_normal((32, 32, 3, 3), np.float32), [28, 28])
    assert uses_winograd(module)
    x = random.standard_normal((1, 32, 28, 28), np.float32) * np.float32(1e-25)
    x[..., 10:, :] = 0
    assert not stepwell.compile(module)(x)[..., 11:, :].any()


@pytest.mark.parametrize("scale", [1, 1 / 16, 1001])
def test_whole_numbers_sum_exactly(scale):
    random = np.random.default_rng(0)
    weights = random.standard_normal((32, 32, 3, 3), np.float32)
    weights[5] = random.integers(-4, 5, (32, 3, 3)) * scale
    x = random.integers(0, 16, (1, 32, 32, 32)).astype(np.float32)
    got = stepwell.compile(convolution(weights, [32, 32]))(x)
    np.testing.assert_array_equal(got[:, 5], direct(x, weights)[:, 5])


def test_opposite_points_share_their_halves_of_the_transforms():
    weights = np.random.default_rng(0).standard_normal((64, 64, 3, 3), np.float32)
    loops = (
        stepwell.Pipeline.default().without("chain").run(convolution(weights, [28, 28]), target="x86-64-v3")
    )
    counts = [[op.name for op in loop.regions[0].ops] for loop in loops.walk() if loop.name == "loop.for"]
    (forward,) = [names for names in counts if names.count("loop.store") == 36]
    # Twelve lines of six, each in 12 steps where the rows of the whole matrix take 16.
    assert forward.count("arith.add") + forward.count("arith.sub") == 12 * 12


def test_a_fixed_batch_makes_up_for_small_images():
    weights = np.random.default_rng(0).standard_normal((32, 32, 3, 3), np.float32)
    with stepwell.Graph() as graph:
        x = graph.input("x", np.float32, [8, 32, 8, 8])
        graph.output("y", nn.conv(x, nn.constant(weights), padding=[(1, 1), (1, 1)]))
    assert uses_winograd(graph.module)
    assert not uses_winograd(convolution(weights, [8, 8]))


def byte_convolution(weights, dtype=np.uint8):
    with stepwell.Graph() as graph:
        x = graph.input("x", dtype, ["batch", weights.shape[1], "h", "w"])
        steps = nn.centered(x, graph.input("zero_point", dtype, []))
        graph.output("y", nn.conv(steps, nn.constant(weights.astype(np.int16)), padding=[(1, 1), (1, 1)]))
    return graph.module


@pytest.mark.parametrize("target", ["x86-64-v2", "x86-64-v3", "x86-64-v4", "aarch64"])
@pytest.mark.parametrize("channels", [65, 112])
def test_on_bytes_it_is_exact_up_to_the_largest_sums(channels, target):
    random = np.random.default_rng(0)
    weights = random.integers(-128, 128, (70, channels, 3, 3))
    weights[0], weights[1] = 127, -128
    module = byte_convolution(weights)
    assert uses_winograd(module, target=target)
    model = emulated_model(module, target)
    for height, width in (1, 1), (13, 18):
        x = random.integers(0, 256, (4, channels, height, width), np.uint8)
        x[1], x[2] = 255, 0
        x[3] = (np.indices((height, width)) // 2).sum(0) % 2 * 255  # what transforming enlarges most
        for zero_point in 0, 100, 255:
            expected = direct(x.astype(int) - zero_point, weights)
            np.testing.assert_array_equal(model(x, np.uint8(zero_point)), expected)


def test_on_bytes_it_is_left_out_where_it_could_overflow_or_gains_nothing():
    weights = np.random.default_rng(0).integers(-128, 128, (64, 128, 3, 3))
    assert uses_winograd(byte_convolution(weights))
    assert not uses_winograd(byte_convolution(weights), target="x86-64-v3-vnni")
    assert not uses_winograd(byte_convolution(np.full_like(weights, 127)))
    weights[0, 0] = 255
    assert not uses_winograd(byte_convolution(weights))

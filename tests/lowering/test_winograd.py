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


def uses_winograd(module, pipeline=None, target="x86-64-v3"):
    lowered = (pipeline or stepwell.Pipeline.default()).until("pack").run(module, target=target)
    return "kernel.winograd" in str(lowered)


@pytest.mark.parametrize("target", ["x86-64-v3", "x86-64-v4", "aarch64"])
@pytest.mark.parametrize(("channels", "filters"), [(16, 16), (20, 27), (96, 130)])
def test_it_matches_a_direct_sum_at_every_size(channels, filters, target):
    random = np.random.default_rng(0)
    weights = random.standard_normal((filters, channels, 3, 3), np.float32)
    module = convolution(weights, ["h", "w"])
    assert uses_winograd(module, target=target)
    model = emulated_model(module, target)
    for batch, height, width in [(1, 1, 1), (2, 5, 7), (1, 16, 16), (3, 30, 21), (0, 4, 4)]:
        x = random.standard_normal((batch, channels, height, width), np.float32)
        padded = np.pad(x.astype(float), [(0, 0), (0, 0), (1, 1), (1, 1)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
        expected = np.einsum("nchwpq,ocpq->nohw", windows, weights.astype(float), optimize=True)
        np.testing.assert_allclose(model(x), expected, rtol=0, atol=1e-5 * np.abs(expected).max(initial=0))


def test_it_is_left_out_where_it_does_not_apply_or_pay():
    weights = np.ones((32, 32, 3, 3), np.float32)
    assert uses_winograd(convolution(weights, [28, 28]))
    assert not uses_winograd(convolution(weights, [28, 28]), stepwell.Pipeline.default().without("winograd"))
    assert not uses_winograd(convolution(weights, [28, 28], strides=[2, 2]))
    assert not uses_winograd(convolution(weights, [28, 28], dilations=[2, 2]))
    assert not uses_winograd(convolution(weights, [7, 7]))
    assert not uses_winograd(convolution(weights * np.inf, [28, 28]))

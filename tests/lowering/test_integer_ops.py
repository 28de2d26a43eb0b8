import numpy as np
import pytest

import stepwell
from stepwell.dialects import nn, tensor
from stepwell.frontends.graph import Graph
from stepwell.ir.types import I8, I32
from stepwell.ir.verifier import verify
from stepwell.lowering.tensor.integer_ops import use_integer_ops


def weights(shape, scale_shape=()):
    rng = np.random.default_rng(0)
    scale = tensor.constant(rng.uniform(0.01, 0.02, scale_shape).astype(np.float32))
    return nn.dequantize(
        nn.quantize(tensor.constant(rng.normal(size=shape).astype(np.float32)), scale, dtype=I8), scale
    )


LAYERS = {
    "conv": (True, lambda x: nn.conv(x, weights((5, 4, 3), (5, 1, 1)), weights((5,)), padding="same_upper")),
    "conv, channels last": (True, lambda x: nn.conv(x, weights((5, 6, 2), (5, 1, 1)), channels_last=True)),
    "conv, a scale for each input channel": (False, lambda x: nn.conv(x, weights((5, 4, 3), (4, 1)))),
    "matmul": (True, lambda x: nn.matmul(x, weights((6, 6), (6,)))),
    "matmul, transposed": (True, lambda x: nn.matmul(x, nn.transpose(weights((6, 6), (6, 1)), order=[1, 0]))),
    "matmul, reshaped": (True, lambda x: nn.matmul(nn.reshape(x, shape=[-1, 24]), weights((24, 3)))),
    "matmul, a scale for each term": (False, lambda x: nn.matmul(x, weights((6, 6), (6, 1)))),
    "matmul, float input": (False, lambda x: nn.matmul(nn.relu(x), weights((6, 6)))),
}


def rewritten(layer, shape):
    with Graph() as graph:
        stored = graph.input("x", "uint8", shape)
        graph.output(
            "y", layer(nn.dequantize(stored, tensor.constant(np.float32(0.1)), tensor.constant(np.uint8(99))))
        )
    module = graph.module.copy()
    use_integer_ops(module)
    verify(module)
    (product,) = (op for op in module.body.walk() if op.name in ("nn.conv", "nn.matmul"))
    return graph.module, module, product.result.dtype == I32


@pytest.mark.parametrize("name", LAYERS)
def test_layers_become_integer_where_the_scales_allow_and_keep_their_values(name):
    is_possible, layer = LAYERS[name]
    before, after, is_integer = rewritten(layer, ["n", 4, 6])
    assert is_integer == is_possible
    inputs = {"x": np.random.default_rng(1).integers(0, 256, (3, 4, 6), np.uint8)}
    np.testing.assert_allclose(
        stepwell.evaluate(after, inputs), stepwell.evaluate(before, inputs), 1e-5, 1e-4
    )


@pytest.mark.parametrize(("terms", "is_safe"), [(33025, True), (33026, False)])
def test_a_sum_that_could_overflow_stays_float(terms, is_safe):
    assert rewritten(lambda x: nn.matmul(x, weights((terms, 1))), [1, terms])[2] == is_safe

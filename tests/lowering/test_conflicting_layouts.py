import numpy as np

import stepwell
from stepwell.dialects import nn, tensor
from stepwell.frontends.graph import Graph


def test_operands_that_ask_for_opposite_orders_can_be_added():
    x, w = np.random.default_rng(0).standard_normal((2, 5, 5), np.float32)
    with Graph() as graph:
        product = nn.matmul(graph.input("x", "float32", [5, 5]), tensor.constant(w))
        graph.output("y", product + nn.transpose(product, order=[1, 0]))
    np.testing.assert_allclose(stepwell.compile(graph.module)(x), x @ w + (x @ w).T, atol=1e-5)

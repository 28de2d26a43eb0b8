import math

import numpy as np

import stepwell
from stepwell.dialects import nn
from stepwell.frontends.graph import Graph


def test_a_near_certain_class_keeps_its_small_log_probability():
    with Graph() as graph:
        graph.output("y", nn.log_softmax(graph.input("x", "float32", [2, 2])))
    (y,) = stepwell.evaluate(graph.module, {"x": np.float32([[0, -20], [3, 3]])})
    np.testing.assert_allclose(y, [[-math.exp(-20), -20], [-math.log(2)] * 2], rtol=1e-6)

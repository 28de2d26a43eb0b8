"""16-bit floats stay in float32 between ops, and are rounded at a model's own casts and outputs."""

import numpy as np
import pytest

import stepwell
from stepwell import extend, nn
from stepwell.dialects import flow
from stepwell.ir.types import F16, dtype_named

X = np.array([[300, -2, 1], [0.5, 700, 9]], F16)


def results(build, x=X):
    with stepwell.Graph() as graph:
        graph.output("y", build(graph.input("x", x.dtype, x.shape)))
    extend.check(graph.module, {"x": x})
    return stepwell.compile(graph.module)(x), *stepwell.evaluate(graph.module, {"x": x})


def through_a_branch(x):
    is_positive = nn.reduce(x, combine="max") > 0
    return flow.if_(is_positive, lambda: [x * x], lambda: [x])[0] / 1024


def through_a_loop(x):
    def turn(value, count):
        return [count < 1, value * 32, count + 1]

    return flow.while_(nn.constant(True), [x, nn.constant(0)], turn)[0] / 4096


@pytest.mark.parametrize(
    ("build", "formula"),
    [
        (lambda x: x * x / 1024, lambda x: x * x / 1024),
        (
            lambda x: nn.transpose(nn.concat(x * x, x, axis=0), order=[1, 0]) / 64,
            lambda x: np.vstack([x * x, x]).T / 64,
        ),
        (lambda x: nn.matmul(x, nn.transpose(x, order=[1, 0])) / 512, lambda x: x @ x.T / 512),
        (lambda x: nn.softmax(x * x), lambda x: np.eye(2, 3)),
        (through_a_branch, lambda x: x * x / 1024),
        (through_a_loop, lambda x: x / 4),
    ],
    ids=["elements", "moves", "product", "composite", "branch", "loop"],
)
def test_a_value_between_ops_does_not_overflow(build, formula):
    for y in results(build):
        np.testing.assert_array_equal(y, formula(X.astype(float)).astype(F16), strict=True)


@pytest.mark.parametrize("dtype", [F16, dtype_named("bf16")])
def test_a_models_own_cast_rounds(dtype):
    x = np.array([1.0001, 70000, 1e-9], np.float32)
    with np.errstate(over="ignore"):
        expected = x.astype(dtype).astype(np.float32) * 2
    for y in results(lambda x: nn.cast(nn.cast(x, dtype) * 2, np.float32), x):
        np.testing.assert_array_equal(y, expected)

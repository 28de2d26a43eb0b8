"""What is just inside a stated limit works, and what is past it is refused by name."""

import numpy as np
import pytest

import stepwell
from stepwell import nn
from stepwell.dialects import flow
from stepwell.ir.builder import MAX_NESTING
from stepwell.ir.types import MAX_RANK


def built(function, shape=(5,)):
    with stepwell.Graph() as graph:
        graph.output("y", function(graph.input("x", np.float32, shape), graph.input("go", bool, [])))
    return graph.module


def branches(depth):
    def nest(x, go, depth=depth):
        return flow.if_(go, lambda: [nest(x + 1, go, depth - 1)], lambda: [x])[0] if depth else x

    return built(nest)


def growing_loops(depth):
    def nest(x, go, depth=depth):
        if depth == 0:
            return nn.pad(x, low=[0], high=[1])
        return flow.while_(go, [x], lambda y: [~go, nest(y, go, depth - 1)])[0]

    return built(nest)


def test_branches_nest_up_to_the_limit():
    model = stepwell.compile(stepwell.parse(str(branches(MAX_NESTING))))
    np.testing.assert_array_equal(model(np.zeros(5), True), np.full(5, MAX_NESTING))
    with pytest.raises(stepwell.ModelError, match=f"more than {MAX_NESTING} deep"):
        branches(MAX_NESTING + 1)


def test_growing_loops_nest_up_to_the_limit():
    model = stepwell.compile(growing_loops(flow.MAX_RESIZING_LOOPS))
    np.testing.assert_array_equal(model(np.ones(5), True), [1, 1, 1, 1, 1, 0])
    with pytest.raises(stepwell.ModelError, match="change size nest more than"):
        growing_loops(40)


def test_ranks_go_up_to_the_limit():
    shape = [2] * 10 + [1] * (MAX_RANK - 10)
    x = np.arange(1024, dtype=np.float32).reshape(shape)
    model = stepwell.compile(built(lambda x, go: nn.transpose(x, order=range(MAX_RANK)[::-1]), shape))
    np.testing.assert_array_equal(model(x, True), x.T)
    with pytest.raises(stepwell.ModelError, match=f"the limit is {MAX_RANK}"):
        built(lambda x, go: x, [*shape, 1])


def test_a_tensor_past_the_limit_is_refused_before_it_is_allocated():
    with pytest.raises(stepwell.ModelError, match="too large"):
        built(lambda x, go: nn.broadcast_to(x, shape=[2**20, 2**20, 5]))
    model = stepwell.compile(built(lambda x, go: x, ["n"]))
    with pytest.raises(stepwell.InputError, match="too large"):
        model(np.broadcast_to(np.float32(1), [2**50]), True)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: stepwell.Pipeline.default().without(3),
        lambda: stepwell.Pipeline.default().with_pass(len, after="fuse"),
        lambda: stepwell.Pipeline.default().run("model.onnx"),
        lambda: stepwell.evaluate("model.onnx", {}),
        lambda: stepwell.parse(b"stepwell"),
        lambda: stepwell.compile("a\0.ir"),
        lambda: stepwell.compile(branches(1), target=["x86-64-v3"]),
        lambda: stepwell.compile(branches(1), dump=3),
        lambda: stepwell.Graph().input("x", "real", [1]),
        lambda: built(lambda x, go: x + np.ones(5)),
        lambda: built(lambda x, go: nn.add(1, 2)),
    ],
)
def test_an_argument_of_the_wrong_kind_is_a_stepwell_error(mistake):
    with pytest.raises(stepwell.StepwellError):
        mistake()

"""A reshape that joins axes for a while, as an exported group norm does, leaves channels last."""

import numpy as np
import pytest

import stepwell
from stepwell.dialects import nn, tensor
from stepwell.ir import dims
from stepwell.ir.types import F32

RANDOM = np.random.default_rng(0)


def exported_group_norm(groups, weights, sides):
    with stepwell.Graph() as graph:
        y = nn.conv(graph.input("x", F32, ["n", 3, *sides]), tensor.constant(weights))
        joined = nn.reshape(y, shape=[y.shape[0], groups, len(weights) // groups * y.shape[2] * y.shape[3]])
        normed = nn.reshape(nn.group_norm(joined, groups=groups), shape=y.shape)
        graph.output("y", nn.transpose(normed, order=[0, 2, 3, 1]))
    return graph.module


@pytest.mark.parametrize("sides", [(9, 11), ("h", "w")])
@pytest.mark.parametrize(("groups", "channels"), [(1, 16), (8, 32), (4, 40), (6, 6)])
def test_nothing_is_read_across_channels(groups, channels, sides):
    weights = RANDOM.standard_normal((channels, 3, 1, 1), F32)
    module = exported_group_norm(groups, weights, sides)
    arranged = stepwell.Pipeline.default().until("layout").run(module)
    summed = [op.operands[0] for op in arranged.walk() if op.name == "tensor.reduce"]
    assert {value.shape[-1] for value in summed} == {channels // groups if channels > groups else channels}
    x = RANDOM.standard_normal((2, 3, 9, 11), F32)
    y = np.einsum("nchw,oc->nohw", x.astype(float), weights[..., 0, 0]).reshape(2, groups, -1)
    expected = (y - y.mean(-1, keepdims=True)) / np.sqrt(y.var(-1, keepdims=True) + 1e-5)
    expected = expected.reshape(2, channels, 9, 11).transpose(0, 2, 3, 1)
    np.testing.assert_allclose(stepwell.compile(module)(x), expected, atol=1e-5)


def test_pixels_share_the_statistics_of_groups_that_are_narrower_than_a_vector():
    module = exported_group_norm(4, np.ones((40, 3, 1, 1), F32), (64, 64))
    scheduled = stepwell.Pipeline.default().until("schedule").run(module, target="x86-64-v3")
    *_, last = (op for op in scheduled.walk() if op.name == "tile.map")
    assert (last["schedule"][0].lanes, last["schedule"][0].pixels) == ((8,), 8)


def test_a_join_that_a_later_layer_reads_stays_where_it_is():
    with stepwell.Graph() as graph:
        y = nn.conv(graph.input("x", F32, [1, 3, 4, 4]), tensor.constant(np.ones((8, 3, 1, 1), F32)))
        joined = nn.layer_norm(nn.reshape(y, shape=[4, 32]))
        graph.output("y", nn.matmul(joined, tensor.constant(np.ones((32, 8), F32))))
    arranged = stepwell.Pipeline.default().until("layout").run(graph.module)
    assert {op.operands[0].shape for op in arranged.walk() if op.name == "tensor.reduce"} == {(4, 32)}


def test_a_split_of_an_open_axis_is_read_with_plain_strides():
    with stepwell.Graph() as graph:
        graph.output("y", nn.space_to_depth(graph.input("x", "float32", [1, 3, "h", "w"]), block=2))
    (stage,) = [
        op
        for op in stepwell.Pipeline.default().until("tile").run(graph.module).walk()
        if op.name == "tile.map"
    ]
    (load,) = [op for op in stage.walk() if op.name == "tile.load"]
    assert dims.coefficient(load["address"], stage["axes"][-1][0]) == 2

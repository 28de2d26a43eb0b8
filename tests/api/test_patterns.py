"""`match` on ops."""

import itertools
import math

import numpy as np
import pytest

import stepwell
from stepwell import extend, nn
from stepwell.extend import ops


@extend.rule("arith.mul")
def fuse_gelu(op):
    match op:
        case ops.mul(
            ops.mul(x, ops.add(ops.erf(ops.div(y, ops.number(1.41421356))), ops.number(1))), ops.number(0.5)
        ):
            return nn.gelu(x) if x is y else None


def module_of(build, *shapes, dtype=np.float32):
    with stepwell.Graph() as graph:
        graph.output("y", build(*(graph.input(f"x{k}", dtype, shape) for k, shape in enumerate(shapes))))
    return graph.module


def names(module):
    return [op.name for op in module.walk() if not op.name.startswith("flow.")]


@pytest.mark.parametrize("orders", list(itertools.product((1, -1), repeat=3)), ids=str)
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_operands_match_in_any_order(orders, dtype):
    def exported(x):
        curve = nn.add(*[nn.erf(x / math.sqrt(2)), 1][:: orders[0]])
        product = nn.mul(*[x, curve][:: orders[1]])
        return nn.mul(*[product, nn.constant([0.5], dtype)][:: orders[2]])

    module = module_of(exported, ["n", 3], dtype=dtype)
    assert extend.rewrite(module, [fuse_gelu])
    assert names(module) == ["nn.gelu"]
    assert len(next(op for op in module.walk() if op.name == "nn.gelu").nodes) == 5


@pytest.mark.parametrize(
    "build",
    [
        lambda x, y: x * (nn.erf(x / 1.4143) + 1) * 0.5,
        lambda x, y: x * (nn.erf(math.sqrt(2) / x) + 1) * 0.5,
        lambda x, y: y * (nn.erf(x / math.sqrt(2)) + 1) * 0.5,
        lambda x, y: x * (nn.erf(x / math.sqrt(2)) + 1) * nn.constant([0.5, 0.6], np.float32),
    ],
)
def test_a_near_miss_is_left_alone(build):
    assert not extend.rewrite(module_of(build, [2], [2]), [fuse_gelu])


@pytest.mark.parametrize("shapes", [([3, 1], [4]), (["a", "b"], ["a", 1]), (["a", "b"], ["c"])])
def test_operands_are_seen_before_they_are_broadcast(shapes):
    module = module_of(nn.sub, *shapes)
    match next(op for op in module.walk() if op.name == "arith.sub"):
        case ops.sub(a, b):
            assert a.op is None and b.op is None
        case _:
            pytest.fail("no match")


def test_a_transpose_is_no_broadcast():
    module = module_of(lambda x: nn.transpose(x, order=[1, 0]) - x, [2, 2])
    module = stepwell.Pipeline.default().until("simplify").run(module)
    difference = next(op for op in module.walk() if op.name == "arith.sub")
    match difference:
        case ops.sub(ops.view(a), b):
            assert a is b
        case _:
            pytest.fail("no match")


def test_attributes_absent_operands_lists_and_constants():
    def build(x):
        return nn.softmax(nn.concat(nn.clip(x, None, nn.constant([1, 2], np.float32)), x, axis=0), axis=0)

    match next(op for op in module_of(build, [2]).walk() if op.name == "nn.softmax"):
        case ops.softmax(_, {"axis": 1}):
            pytest.fail("the axis is 0")
        case ops.softmax(ops.concat([ops.clip(x, None, ops.constant(high)), y]), {"axis": 0}):
            assert x is y and high.tolist() == [1, 2]
        case _:
            pytest.fail("no match")


def test_a_misspelt_name_is_an_error():
    with pytest.raises(AttributeError, match='no op "sofmax"; did you mean "softmax"'):
        ops.sofmax  # noqa: B018
    with pytest.raises(
        stepwell.OptionError, match=r'"arith\.mull", which is no op; did you mean "arith\.mul"'
    ):
        extend.rule("arith.mull")
    with pytest.raises(stepwell.OptionError, match=r'did you mean "nn\.relu"'):
        extend.rewrite(module_of(abs, [2]), [extend.rule("nn.reluu")(lambda op: None)])
    with pytest.raises(stepwell.OptionError, match="needs the names of its ops"):
        extend.rule(lambda op: None)

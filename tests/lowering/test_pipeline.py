"""No choice or order of passes, and no edit of a schedule, gives a program that is unsafe or wrong."""

import random
import re

import numpy as np
import pytest

import stepwell
from stepwell import extend, nn
from stepwell.dialects import tensor

DEFAULT = stepwell.Pipeline.default()
X = np.arange(40, dtype=np.float32).reshape(5, 8) / 8
W = np.linspace(-1, 1, 8 * 24, dtype=np.float32).reshape(8, 24)


def layer():
    with stepwell.Graph() as graph:
        product = nn.matmul(graph.input("x", np.float32, ["n", 8]), nn.constant(W))
        graph.output("y", nn.cumulate(nn.relu(product), axis=1, combine="add"))
    return graph.module


def assert_right(model):
    np.testing.assert_allclose(model(X), np.maximum(X @ W, 0).cumsum(1), 1e-5, 1e-5)


@pytest.mark.parametrize("seed", range(25))
def test_any_order_of_passes_is_right_or_refused(seed):
    names = random.Random(seed).sample(list(DEFAULT)[:-1], seed % 6 + 1)
    try:
        lowered = DEFAULT.only(*names).run(layer())
    except stepwell.StepwellError:
        return
    assert_right(stepwell.compile(lowered))


def test_passes_bring_the_required_ones_that_they_build_on():
    for names in (["loops"], ["pack", "fuse", "plan-memory", "schedule", "loops"]):
        assert_right(stepwell.compile(layer(), pipeline=DEFAULT.only(*names)))
    with pytest.raises(stepwell.OptionError, match='"simplify" cannot run after "fuse"'):
        DEFAULT.only("fuse", "simplify").run(layer())


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (r"sum_lanes = 8", "sum_lanes = 12", "power of two"),
        (r"(panels = \d+), chunk = \d+", r"\1, chunk = 0", "chunk must be"),
        (r"finishes_tiles = true", "finishes_tiles = true, depth_steps = 4", "finishes_tiles needs"),
        (r", schedule = \[panels.*\}\]", "", "no schedule"),
        (r"schedule = \[panels.*\}\]", "schedule = [vectors{lanes = [8]}]", "product cannot"),
        (r"schedule = \[panels.*\}\]", "schedule = []", "one or more"),
        (r"panels\{", "panels{when = n - 9, ", "every size"),
        (r"panels\{", "panels{tiles = 3, ", "no field tiles"),
        (r"heights = \[[^]]*\]", "heights = 4", "heights of panels cannot be 4"),
        (r"split = 0", "split = 5", "split no loop"),
        (r", slot = \d", "", "no slot"),
    ],
)
def test_a_plan_that_cannot_be_right_is_refused(old, new, words, tmp_path):
    path = tmp_path / "planned.ir"
    DEFAULT.until("plan-memory").run(layer(), target="x86-64-v3").save(path)
    text, count = re.subn(old, new, path.read_text())
    assert count
    path.write_text(text)
    with pytest.raises(stepwell.ModelError, match=words):
        stepwell.compile(path)


def reaching_outside():
    with stepwell.Graph() as graph:
        graph.output(
            "y",
            -tensor.view(graph.input("x", np.float32, ["n"]), shape=[8], index=stepwell.ir.dims.indices(1)),
        )
    return graph.module


@pytest.mark.parametrize(
    "pipeline",
    [DEFAULT, DEFAULT.until("fuse"), DEFAULT.only("pack", "fuse"), DEFAULT.only("simplify")],
    ids=repr,
)
def test_a_view_is_checked_however_the_module_is_lowered(pipeline):
    model = stepwell.compile(pipeline.run(reaching_outside()))
    with pytest.raises(stepwell.InputError, match="reads position 7 of an axis of size 3"):
        model(np.ones(3, np.float32))


def with_rule(replace):
    rule = extend.rule("nn.relu")(replace)
    return DEFAULT.with_pass(
        stepwell.Pass("mine", lambda module: extend.rewrite(module, [rule])), after="integer-ops"
    )


def test_what_a_users_pass_writes_is_checked_too():
    def shifted(op):
        row, column = stepwell.ir.dims.indices(2)
        return tensor.view(op.operands[0], shape=op.results[0].shape, index=[row + 1, column])

    with pytest.raises(stepwell.StepwellError, match="reads position"):
        stepwell.compile(layer(), pipeline=with_rule(shifted))(X)


def test_a_rule_cannot_change_a_shape():
    pipeline = with_rule(lambda op: nn.transpose(op.operands[0], order=[1, 0]))
    with pytest.raises(stepwell.CompilerError, match=r"replaced f32\[5, 24\] with f32\[24, 5\]"):
        stepwell.compile(layer(), shapes={"x": (5, 8)}, pipeline=pipeline)
    with pytest.raises(stepwell.InputError, match="24"):
        stepwell.compile(layer(), pipeline=pipeline)(X)

"""A user's passes, in pipelines, dumps and commands."""

import json
import shlex
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import stepwell
from stepwell import extend, nn
from stepwell.lowering import pipeline
from tests.debug.models import X, layers, tensors
from tests.generators.onnx.builder import OnnxGraph

EXAMPLE = Path(__file__).parents[2] / "examples" / "fuse_rms_norm.py"
DEFAULT = stepwell.Pipeline.default()


@pytest.fixture(autouse=True)
def forgetting_passes():
    with mock.patch.dict(pipeline.ADDITIONS):
        yield


@pytest.fixture
def model(tmp_path):
    return layers(tmp_path / "layers.onnx")


def counting(name, runs):
    return stepwell.Pass(name, lambda module: runs.append(name))


def assert_right(compiled):
    np.testing.assert_allclose(compiled(X), tensors()["y"], atol=1e-5)


def test_the_example_fuses_an_exported_rms_norm_in_every_tool(cli, tmp_path):
    assert len(EXAMPLE.read_text().splitlines()) < 15
    g = OnnxGraph()
    x = g.input("x", ["batch", "length", 8])
    mean = g.ReduceMean(g.Pow(x, np.float32(2), name="square"), np.array([-1]))
    scale = g.Div(np.float32(1), g.Sqrt(g.Add(mean, np.float32(1e-6))))
    g.output(g.Mul(X[0], g.Mul(x, scale)))
    path = g.save(tmp_path / "norm.onnx")

    printed = cli("--load", EXAMPLE, "opt", path, "--until", "fuse-rms-norm").out
    assert "nn.rms_norm" in printed and "arith.sqrt" not in printed and '"square"' in printed
    assert "fuse-rms-norm optional Write x *" in " ".join(
        cli("--load", EXAMPLE, "opt", "--list-passes").out.split()
    )
    checked = cli("--load", EXAMPLE, "check", path)
    assert checked.status == 0 and "pass fuse-rms-norm" in checked.out
    assert cli("--load", EXAMPLE, "explain", path, "-o", "page.html").status == 0
    page = Path("page.html").read_text()
    assert "nn.rms_norm" in page and "fuse-rms-norm" in page


def test_every_pass_is_described(cli):
    _, *rows = cli("opt", "--list-passes").out.splitlines()
    assert [row.split()[0] for row in rows] == list(DEFAULT)
    assert all(row.rstrip().endswith(".") for row in rows)


def test_a_fault_is_reproduced_with_the_file_that_was_loaded(cli, model):
    Path("mine.py").write_text(
        "from stepwell import extend\n"
        "@extend.adds_pass(after='simplify')\n"
        "@extend.rule('arith.tanh')\n"
        "def careless(op): return op.operands[0]\n"
    )
    command = json.loads(cli("--load", "mine.py", "check", model, "--json").out)["fault"]["reproduce"]
    pipeline.ADDITIONS.clear()
    assert "the rewrite careless" in cli(*shlex.split(command)[1:]).out


def test_an_added_pass_is_not_hidden_by_the_cache(model, monkeypatch, tmp_path):
    monkeypatch.setenv("STEPWELL_CACHE", str(tmp_path / "cache"))
    stepwell.compile(model)
    runs = []
    extend.adds_pass(before="fuse")(counting("mine", runs))
    stepwell.compile(model)
    assert runs == ["mine"]


def test_a_pass_that_has_no_place_is_not_added():
    for place in ({}, {"after": "fuze"}, {"after": "fuse", "before": "fuse"}):
        with pytest.raises(stepwell.OptionError):
            extend.adds_pass(**place)(counting("mine", []))
    with pytest.raises(stepwell.OptionError, match='two different passes are named "fuse"'):
        extend.adds_pass(after="simplify")(counting("fuse", []))
    assert list(stepwell.Pipeline.default()) == list(DEFAULT)


def test_inserting_before_and_replacing(model):
    names = list(DEFAULT.with_pass(counting("mine", []), before="layout"))
    assert names[names.index("mine") + 1] == "layout"
    idle = DEFAULT.with_pass(counting("mine", []), replacing="schedule")
    assert "schedule" not in idle
    with pytest.raises(stepwell.ModelError, match="no schedule"):
        stepwell.compile(model, pipeline=idle)
    with pytest.raises(stepwell.CompilerError, match=r'"mine" left nn\.'):
        stepwell.compile(model, pipeline=DEFAULT.with_pass(counting("mine", []), replacing="to-primitives"))
    (fuse,) = DEFAULT.only("fuse").passes
    assert_right(
        stepwell.compile(model, pipeline=DEFAULT.with_pass(stepwell.Pass("mine", fuse.run), replacing="fuse"))
    )


@pytest.mark.parametrize(
    "names",
    [
        "simplify,simplify",
        "layout,fold-weights,split-reductions,decompose,simplify,decompose",
        "widen-halves,integer-ops",
        "pack,simplify,layout,pack",
        "fuse,chain,chain,fuse",
    ],
)
def test_passes_run_in_any_sequence(cli, model, names):
    result = cli("opt", model, "--passes", names, "-o", "out.ir")
    assert result.status == 0, result.err
    assert_right(stepwell.compile("out.ir"))


def test_a_pass_out_of_turn_lets_no_required_one_be_skipped():
    with stepwell.Graph() as graph:
        graph.output("y", graph.input("x", np.float16, [1]) * 1000 / 1000)
    simplified = stepwell.parse(str(DEFAULT.only("simplify").run(graph.module)))
    assert stepwell.compile(simplified)([100]).tolist() == [100]


@pytest.mark.parametrize("after", ["infer-types", "simplify", "chain", "schedule"])
def test_a_dump_resumes_after_a_users_pass(model, after, tmp_path):
    runs = []
    own = DEFAULT.with_pass(counting("second", runs), after=after).with_pass(
        counting("first", runs), after=after
    )
    own.until("first").run(stepwell.import_model(model)).save(tmp_path / "first.ir")
    assert_right(stepwell.compile(tmp_path / "first.ir", pipeline=own))
    assert runs == ["first", "second"]
    # Without the user's passes, it goes on with the next standard one.
    stepwell.compile(tmp_path / "first.ir", dump=tmp_path / "dump")
    ran = [path.stem[3:] for path in sorted((tmp_path / "dump").glob("*.ir"))]
    following = list(DEFAULT)[list(DEFAULT).index(after) + 1 :]
    assert [name for name in ran[1:] if name != "preconditions"] == [
        n for n in following if n != "preconditions"
    ]


def test_a_pass_in_two_places_resumes_at_the_right_one(model):
    runs = []
    step = counting("mine", runs)
    twice = DEFAULT.with_pass(step, after="decompose").with_pass(step, after="layout")
    first = twice.until("mine").run(stepwell.import_model(model))
    second = stepwell.Pipeline(twice.until("fold-weights").passes[:-1]).run(first)
    twice.until("fuse").run(second)
    assert runs == ["mine", "mine"]


def test_the_pass_that_leaves_a_wrong_dialect_is_blamed(model):
    @extend.adds_pass(after="simplify")
    @extend.rule("arith.tanh")
    def by_sigmoid(op):
        return nn.sigmoid(op.operands[0] * 2) * 2 - 1

    with pytest.raises(stepwell.CompilerError, match=r'"by-sigmoid" left nn\.sigmoid from node "squash"'):
        stepwell.compile(model)
    lowered = DEFAULT.until("simplify").run(stepwell.import_model(model))
    again = stepwell.Pipeline.default().only("by-sigmoid", "to-primitives")
    pipeline.lower(lowered, again.passes, None)
    assert_right(stepwell.compile(lowered, pipeline=DEFAULT))


def test_setting_schedules(model, tmp_path):
    @extend.adds_pass(after="tile")
    def narrow(module):
        for op in module.walk():
            if op.name == "tile.scan":
                with pytest.raises(stepwell.OptionError, match="no schedule to change"):
                    extend.set_schedule(op, sum_terms=77)
                extend.set_schedule(op, "vectors{lanes = [1], sum_terms = 77}")

    @extend.adds_pass(after="schedule")
    def short(module):
        for op in module.walk():
            if op.name == "tile.product" and "mix" in op.nodes:
                extend.set_schedule(op, heights=[2], spans=[1])
                for wrong, words in [({"heights": [0]}, "from 1 to"), ({"hights": [1]}, "no field hights")]:
                    with pytest.raises(stepwell.OptionError, match=words):
                        extend.set_schedule(op, **wrong)

    assert_right(stepwell.compile(model, dump=tmp_path / "dump"))
    (planned,) = (tmp_path / "dump").glob("*-plan-memory.ir")
    assert "sum_terms = 77" in planned.read_text() and "heights = [2]" in planned.read_text()


def test_locations_can_be_hidden(cli, model):
    assert "loc(" in cli("opt", model).out
    command = ["opt", model, "--until", "simplify", "--no-locations"]
    printed = cli(*command, "--print-after", "all", "--dump", "dump")
    cli(*command, "-o", "bare.ir")
    saved = [path.read_text() for path in Path().rglob("*.ir")]
    assert len(saved) > 2 and all(
        "flow.func" in t and "loc(" not in t for t in (printed.out, printed.err, *saved)
    )

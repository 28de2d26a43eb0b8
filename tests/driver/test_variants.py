"""Models that no one program serves."""

import pickle
import shutil

import numpy as np
import onnx
import pytest

import stepwell
from stepwell.driver import variants
from stepwell.driver.job import Job
from tests.models import Case, onnx_model

F32 = np.float32
POSITIVES = """(float[n] x) => (int64[m] y) {
    zero = Constant <value = float {0}> ()  above = Greater(x, zero)
    found = NonZero(above)  y = Squeeze(found) }"""
SUM = (
    "(float[2, 3] x, int64[1] axes) => (float[n] y) { z = Mul(x, w)  y = ReduceSum <keepdims = 0> (z, axes) }"
)
X = np.arange(6, dtype=F32).reshape(2, 3)


@pytest.fixture
def compiles(monkeypatch):
    jobs, program = [], Job.program
    monkeypatch.setattr(
        Job, "program", lambda job, *given, **named: jobs.append(job) or program(job, *given, **named)
    )
    return jobs


def same(got, expected):
    np.testing.assert_array_equal(got, expected, strict=True)


def test_a_rank_from_data_compiles_once_for_each_rank(compiles):
    model, random = stepwell.compile(onnx_model(POSITIVES)), np.random.default_rng(0)
    for _ in range(1000):
        x = random.standard_normal(random.integers(0, 6), F32)
        same(model(x), np.array(np.nonzero(x > 0)).squeeze())
    assert len(compiles) == 2


def test_a_rank_from_sizes_compiles_once_for_each_rank(compiles):
    model = stepwell.compile(onnx_model("(float[n, 2] x) => (float[m] y) { y = Squeeze(x) }"))
    for count in [*range(40), 1]:
        same(model(np.ones((count, 2), F32)), np.ones((count, 2), F32).squeeze())
    assert len(compiles) == 2


def test_outcomes_that_follow_each_other(compiles):
    graph = """(float[n] x, int64 step) => (float[m] y) {
        five = Constant <value = int64 {5}> ()  zero = Constant <value = float {0}> ()
        late = Greater(step, five)
        y = If (late) <
            then_branch = a () => (float[m] t) {
                above = Greater(x, zero)  c = Compress(x, above)  t = Squeeze(c) },
            else_branch = b () => (float[1, m] e) {
                axes = Constant <value = int64[2] {0, 1}> ()  e = Unsqueeze(x, axes) }
        > }"""
    model, random = stepwell.compile(onnx_model(graph)), np.random.default_rng(0)
    for step in random.integers(0, 12, 200):
        x = random.standard_normal(3, F32)
        same(model(x, step), x[x > 0].squeeze() if step > 5 else x[None, None])
    assert len(compiles) <= 4


def test_a_branch_that_fits_one_outcome_only():
    graph = """(float[n] x, bool wanted) => (float[m] y) {
        zero = Constant <value = float {0}> ()  above = Greater(x, zero)  c = Compress(x, above)
        y = If (wanted) <
            then_branch = a () => (float[m] t) { s = Squeeze(c)  t = Concat <axis = 0> (s, x) },
            else_branch = b () => (float[m] e) { e = Neg(x) }
        > }"""
    model, one, two = stepwell.compile(onnx_model(graph)), F32([1, -2]), F32([1, 2])
    same(model(one, False), -one)
    same(model(two, True), F32([1, 2, 1, 2]))
    with pytest.raises(stepwell.InputError):
        model(one, True)


def test_a_list_of_sizes_whose_length_comes_from_data(compiles):
    graph = """(float[12] x, int64[3] sizes) => (float[m] y) {
        kept = Cast <to = 9> (sizes)  shape = Compress(sizes, kept)  y = Reshape(x, shape) }"""
    model, x = stepwell.compile(onnx_model(graph)), np.arange(12, dtype=F32)
    for sizes in ([3, 4, 0], [0, 12, 0], [2, 0, 6], [2, 3, 2], [12, 0, 0], [1, 1, 12]):
        same(model(x, sizes), x.reshape([size for size in sizes if size]))
    assert len(compiles) == 3


def test_a_saved_outcome_is_checked(cli, tmp_path):
    np.save("x.npy", F32([1, 2, -3]))
    assert (
        cli("compile", onnx_model(POSITIVES, tmp_path / "m.onnx"), "-i", "x=x.npy", "-o", "m.swell").status
        == 0
    )
    model = stepwell.load("m.swell")
    same(model(F32([-1, 1, 1, 1])), np.array([1, 2, 3]))
    with pytest.raises(stepwell.InputError, match=r"Squeeze.*which axes have size 1.*compiled for"):
        model(F32([-1, 1]))


@pytest.mark.parametrize("count", [0, 1, 2, 5])
def test_a_loop_value_that_changes_rank(count):
    graph = """(float x, int64 count) => (float[m] y, int64[k] ranks) {
        yes = Constant <value = bool {1}> ()  ones = Constant <value = float[2] {1, 2}> ()
        y, ranks = Loop (count, yes, x) <body = b (int64 i, bool go, float[] v)
        => (bool again, float[] w, int64 rank) {
            again = Identity(go)  w = Add(v, ones)  sizes = Shape(v)  rank = Size(sizes) }> }"""
    y, ranks = stepwell.compile(onnx_model(graph))(F32(3), count)
    same(y, F32(3) + count * F32([1, 2]) if count else np.array(3, F32))
    same(ranks, np.minimum(np.arange(count), 1))


@pytest.mark.parametrize("change", ["overwrite", "delete"])
@pytest.mark.parametrize("is_external", [False, True])
def test_every_variant_has_the_weights_that_compile_saw(change, is_external, tmp_path):
    def save(weight):
        (tmp_path / "m").mkdir(exist_ok=True)
        (tmp_path / "m/w.data").unlink(missing_ok=True)
        proto = onnx_model(SUM, w=np.full(3, weight, F32))
        onnx.save(
            proto,
            tmp_path / "m/m.onnx",
            save_as_external_data=is_external,
            location="w.data",
            size_threshold=0,
        )

    save(2)
    model = stepwell.compile(tmp_path / "m/m.onnx")
    same(model(X, [0]), 2 * X.sum(0))
    save(5) if change == "overwrite" else shutil.rmtree(tmp_path / "m")
    same(pickle.loads(pickle.dumps(model))(X, [1]), 2 * X.sum(1))
    same(model(X, [1]), 2 * X.sum(1))


def test_weights_that_only_a_later_variant_reads(tmp_path):
    proto = onnx_model("(float[3] x) => (float[3] y) { y = Mul(x, w) }", w=F32([1, 2, 3]))
    proto.graph.input[0].type.tensor_type.ClearField("shape")
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, location="w.data", size_threshold=0)
    model = stepwell.compile(tmp_path / "m.onnx")
    (tmp_path / "w.data").write_bytes(bytes(12))
    same(model(X), X * F32([1, 2, 3]))


def test_a_replaced_default_meets_the_same_weights(tmp_path):
    case = Case("onnx/initializer_default_can_be_overridden", tmp_path / "case")
    model = stepwell.compile(case.path)
    case.path.write_bytes(b"")
    case.check(model.run)


def test_a_model_proto_may_change_afterwards():
    proto = onnx_model(SUM, w=np.full(3, 2, F32))
    model = stepwell.compile(proto)
    proto.Clear()
    same(model(X, [1]), 2 * X.sum(1))


def test_variants_have_one_state_that_outlasts_them(monkeypatch):
    monkeypatch.setattr(variants, "MOST_VARIANTS", 1)
    graph = """(float[2, 3] x, int64[1] axes, float[2, 3] total) => (float[n] y, float[2, 3] more) {
        more = Add(total, x)  y = ReduceSum <keepdims = 0> (more, axes) }"""
    model = stepwell.compile(onnx_model(graph), state={"total": "more"})
    assert [spec.name for spec in (*model.inputs, *model.outputs)] == ["x", "axes", "y"]
    for count, axis in enumerate([0, 1, 0], 1):
        same(model(X, [axis]), count * X.sum(axis))
    same(pickle.loads(pickle.dumps(model))(X, [1]), 4 * X.sum(1))
    model.reset()
    same(model(X, [1]), X.sum(1))


def test_random_numbers_go_on_from_one_variant_to_the_next():
    graph = """(float[n] x) => (float[m] y) {
        noise = RandomUniform <shape = [4]> ()  s = Squeeze(x)  y = Add(s, noise) }"""
    model = stepwell.compile(onnx_model(graph))
    assert not np.array_equal(model(np.zeros(1, F32)), model(np.zeros(4, F32)))


def test_a_name_on_unequal_sizes(compiles, cli, tmp_path):
    graph = "(float[n, n] a, float[n] b) => (float[m] y) { y = MatMul(a, b) }"
    model = stepwell.compile(onnx_model(graph, tmp_path / "m.onnx"))
    for rows, columns in [(2, 2), (2, 3), (5, 4)]:
        same(model(np.ones((rows, columns), F32), np.ones(columns, F32)), np.full(rows, columns, F32))
    assert len(compiles) == 2
    with pytest.raises(stepwell.InputError, match=r'input "a".*input "b".*MatMul'):
        model(np.ones((2, 2), F32), np.ones(3, F32))
    np.save("a.npy", X), np.save("b.npy", X[0])
    assert "float32[2]" in cli("run", "m.onnx", "-i", "a=a.npy", "-i", "b=b.npy").out


def test_names_that_the_user_gives_hold():
    model = stepwell.compile(
        onnx_model("(float[a, b] x) => (float[m] y) { y = Neg(x) }"), shapes={"x": ("n", "n")}
    )
    with pytest.raises(stepwell.InputError, match='"n" is 2'):
        model(X)


def test_a_changed_file_is_never_mixed_in(tmp_path):
    graph = "(float[n, n] x) => (float[m] y) { y = Mul(x, w) }"
    model = stepwell.compile(onnx_model(graph, tmp_path / "m.onnx", w=F32([2])))
    onnx_model(graph, tmp_path / "m.onnx", w=F32([5, 5, 5]))
    with pytest.raises(stepwell.InputError, match="has changed"):
        model(X)


def test_shapes_overrides_a_fixed_size():
    proto = onnx_model("(float[1, 3] x) => (float[1] y) { y = MatMul(x, w) }", w=F32([1, 2, 3]))
    same(stepwell.compile(proto, shapes={"x": (2, 3)})(X), X @ F32([1, 2, 3]))
    with pytest.raises(stepwell.OptionError, match=r'"x".*does not fit.*MatMul'):
        stepwell.compile(proto, shapes={"x": (1, 4)})
    with pytest.raises(stepwell.OptionError, match="does not fit"):  # IR has its sizes in its ops
        stepwell.compile(stepwell.import_model(proto), shapes={"x": (2, 3)})


def test_metadata_lasts(tmp_path, monkeypatch, compiles):
    monkeypatch.setenv("STEPWELL_CACHE", str(tmp_path / "cache"))
    proto, metadata = onnx_model(SUM, w=X[0]), {"character": 'a\n"é{}', "": ""}
    onnx.helper.set_model_props(proto, metadata)
    onnx.save(proto, tmp_path / "m.onnx")
    assert stepwell.compile(proto).metadata == metadata
    for _ in range(2):
        model = stepwell.compile(tmp_path / "m.onnx", constants={"axes": [0]})
        assert model.metadata == metadata and len(compiles) == 1
    model.save(tmp_path / "m.swell")
    text = str(stepwell.import_model(proto, constants={"axes": [0]}))
    assert (
        stepwell.load(tmp_path / "m.swell").metadata
        == stepwell.compile(stepwell.parse(text)).metadata
        == metadata
    )

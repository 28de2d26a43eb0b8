"""`state=`: outputs that feed inputs."""

import copy
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import stepwell
from stepwell.runtime import executable
from tests.export.libraries import STRICT, build, succeeds
from tests.models import onnx_model

F32 = np.float32
TABLE = F32([[1, 2], [3, 4], [5, 6]])
DECODER = """(int64[batch, length] ids, float[batch, past, 2] "past.0.key",
    float[batch, past, 2] "past.1.key")
    => (float[batch, 2] y, float[batch, total, 2] "present.0.key", float[batch, total, 2] "present.1.key") {
    rows = Gather(table, ids)  negated = Neg(rows)
    "present.0.key" = Concat <axis = 1> ("past.0.key", rows)
    "present.1.key" = Concat <axis = 1> ("past.1.key", negated)
    both = Mul("present.0.key", "present.1.key")
    axes = Constant <value = int64[1] {1}> ()  y = ReduceSum <keepdims = 0> (both, axes) }"""
CACHE = {"past.*": "present.*"}


def decoder(path=None, graph=DECODER):
    return onnx_model(graph, path, table=TABLE)


def expected(*calls):
    return -(TABLE[np.concatenate(calls, axis=1)] ** 2).sum(1)


def check_decoding(model, earlier=(), batch=2):
    calls, random = list(earlier), np.random.default_rng(0)
    for length in [3, 1, 1, 0, 40, 1, 1, 1]:
        calls.append(random.integers(0, 3, (batch, length)))
        np.testing.assert_array_equal(model(calls[-1]), expected(*calls))
    return calls


@pytest.fixture(scope="module")
def compiled():
    return stepwell.compile(decoder(), state=CACHE)


@pytest.fixture
def model(compiled):
    return copy.copy(compiled)


def test_a_cache_starts_empty_and_grows(model):
    assert [spec.name for spec in (*model.inputs, *model.outputs)] == ["ids", "y"]
    check_decoding(model)
    model.reset()
    check_decoding(model, batch=3)


def test_a_failed_call_leaves_the_state(model):
    with pytest.raises(stepwell.InputError, match="Gather"):
        model([[7]])
    calls = check_decoding(model)
    with pytest.raises(stepwell.InputError, match="Gather"):
        model([[1], [7]])
    with pytest.raises(stepwell.InputError, match=r'"batch" is 1.*2 in the state "past.0.key".*reset'):
        model([[1]])
    check_decoding(model, calls)


def test_the_runtime_copies_no_state_and_seldom_allocates(model, monkeypatch):
    model([[0]])
    monkeypatch.setattr(executable.ctypes, "memmove", None)
    blocks = []
    for _ in range(1000):
        model([[0]])
        blocks.append(model._state.tensors["past.0.key"].block.memory)
    assert len(set(map(id, blocks))) < 30


def test_a_pickle_or_a_copy_goes_on_alone(model):
    calls = check_decoding(model)
    twins = [pickle.loads(pickle.dumps(model)), copy.copy(model), copy.deepcopy(model)]
    for each in (model, *twins):
        check_decoding(each, calls)


def test_saved_and_cached_models_start_again(tmp_path, monkeypatch):
    monkeypatch.setenv("STEPWELL_CACHE", str(tmp_path / "cache"))
    path = decoder(tmp_path / "m.onnx")
    assert len(stepwell.compile(path).inputs) == 3
    for _ in range(2):
        check_decoding(model := stepwell.compile(path, state=CACHE))
    assert len(list(tmp_path.glob("cache/*.swell"))) == 2
    model.save(tmp_path / "m.swell")
    check_decoding(stepwell.load(tmp_path / "m.swell"))


def test_ir_keeps_the_state(tmp_path):
    module = stepwell.import_model(decoder(), state=CACHE)
    np.testing.assert_array_equal(stepwell.evaluate(module, {"ids": [[1, 2]]}), [expected([[1, 2]])])
    check_decoding(stepwell.compile(stepwell.parse(str(module)), shapes={"ids": (2, "n")}, dump=tmp_path))
    check_decoding(stepwell.compile(max(tmp_path.glob("*.ir"))))
    check_decoding(stepwell.compile(stepwell.import_model(decoder()), state=CACHE))


def test_outputs_need_not_name_the_state():
    model = stepwell.compile(decoder(), state=CACHE, outputs=["both"])
    assert [model([[1]]).shape for _ in range(2)] == [(1, 1, 2), (1, 2, 2)]


@pytest.mark.parametrize(("old", "new"), [("batch, past", "None, None"), ("past,", "length,")])
def test_the_names_of_dims_need_not_tell_what_grows(old, new):
    check_decoding(stepwell.compile(decoder(graph=DECODER.replace(old, new)), state=CACHE))


def test_recurrent_state_takes_its_batch_from_the_first_call():
    graph = """(float[a, 2] x, float[b, 2] h) => (float[c, 2] y, float[c, 2] next) {
        next = Add(h, x)  y = Neg(next) }"""
    model = stepwell.compile(onnx_model(graph), state={"h": "next"})
    for count in (1, 2, 3):
        np.testing.assert_array_equal(model(TABLE), -count * TABLE)


@pytest.mark.parametrize(
    ("state", "words"),
    [
        ({"cache.*": "present.*"}, "matches no input"),
        ({"past.*": "presnet.*"}, 'no tensor "presnet.0.key"'),
        ({"past.0.key": "present.*"}, r"has a \*"),
        ({"past.0.key": "y"}, "cannot feed"),
        ({**CACHE, "*.0.key": "present.1.key"}, "feeds input"),
        (["past"], "must be a dict"),
    ],
)
def test_what_cannot_be_state(state, words):
    with pytest.raises(stepwell.OptionError, match=words):
        stepwell.compile(decoder(), state=state)


def test_a_size_that_nothing_tells_is_asked_for():
    proto = onnx_model("(float[n] h) => (float[n] y, float[n] next) { next = Exp(h)  y = Neg(next) }")
    with pytest.raises(stepwell.OptionError, match=r'axis 0 of the state "h".*shapes='):
        stepwell.compile(proto, state={"h": "next"})
    assert stepwell.compile(proto, state={"h": "next"}, shapes={"h": (2,)})().tolist() == [-1, -1]


def test_the_commands_take_state(cli, tmp_path):
    decoder(tmp_path / "m.onnx")
    for command in ("run", "check", "inspect"):
        result = cli(command, "m.onnx", "--state", "past.*=present.*")
        assert result.status == 0 and "present" not in result.out
    assert cli("run", "m.onnx", "--state", "past").status == 2


def test_c_decodes_as_python_does(model, tmp_path):
    build(decoder(tmp_path / "decoder.onnx"), tmp_path, "--state", "past.*=present.*")
    shutil.copy(Path(__file__).with_name("decode.c"), tmp_path)
    objects = ["decode.c", "decoder.o", "decoder_api.o", "-lm", "-pthread"]
    succeeds("cc", *STRICT.split(), *objects, "-o", "decode", folder=tmp_path)
    wanted = []
    for batch in (2, 1):
        model.reset()
        wanted += [model(np.full((batch, 1 + step % 3), step % 3))[-1, 1] for step in range(100)]
    assert list(map(float, succeeds("./decode", folder=tmp_path).split())) == wanted


CACHED = 'float[batch, 2, past, 16] "past.key", float[batch, 2, past, 16] "past.value"'
PRESENT = 'float[batch, 2, total, 16] "present.key", float[batch, 2, total, 16] "present.value"'
ATTENTIONS = {
    "GroupQueryAttention": f"""(float[batch, length, 32] x, int64[batch, total] mask, {CACHED})
        => (float[batch, length, 32] y, {PRESENT}) {{
        one = Constant <value = int64 {{1}}> ()  axes = Constant <value = int64[1] {{1}}> ()
        count = ReduceSum (mask, axes)  last = Sub(count, one)  lengths = Cast <to = 6> (last)
        sizes = Shape(mask)  size = Gather(sizes, one)  whole = Cast <to = 6> (size)
        y, "present.key", "present.value" = com.microsoft.GroupQueryAttention
            <num_heads = 2, kv_num_heads = 2> (x, x, x, "past.key", "past.value", lengths, whole) }}""",
    "Attention": f"""(float[batch, length, 32] x, int64[batch, total] mask, {CACHED})
        => (float[batch, length, 32] y, {PRESENT}) {{
        y, "present.key", "present.value" = Attention
            <q_num_heads = 2, kv_num_heads = 2, is_causal = 1> (x, x, x, "", "past.key", "past.value") }}""",
}


@pytest.mark.parametrize("op", ATTENTIONS)
def test_attention_ops_keep_their_caches(op):
    proto = onnx_model(ATTENTIONS[op])
    proto.opset_import[0].version = 23
    proto.opset_import.add(domain="com.microsoft", version=1)
    model, x = stepwell.compile(proto, state=CACHE), np.random.default_rng(0).standard_normal((1, 7, 32), F32)
    steps = [
        model(x[:, start:stop], np.ones((1, stop), int)) for start, stop in [(0, 4), (4, 5), (5, 6), (6, 7)]
    ]
    heads = x.reshape(7, 2, 16).transpose(1, 0, 2)
    weights = np.exp(heads @ heads.transpose(0, 2, 1) / 4) * np.tri(7)
    wanted = (weights / weights.sum(2, keepdims=True) @ heads).transpose(1, 0, 2).reshape(1, 7, 32)
    np.testing.assert_allclose(np.concatenate(steps, axis=1), wanted, 1e-4, 1e-5)

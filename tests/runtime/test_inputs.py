"""What callers give a model: the ordinary forms work, and the bad ones are named and do no harm."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import stepwell
from stepwell import InputError
from stepwell.dialects import arith, flow, nn, shapes
from stepwell.frontends.graph import Graph
from stepwell.ir import Location, located
from stepwell.ir.types import F32

X = np.arange(24, dtype=np.float32).reshape(4, 6)
CASES = Path(__file__).parents[1] / "cases"


def model_of(function, **inputs):
    with Graph() as graph:
        values = [graph.input(name, *type) for name, type in inputs.items()]
        with located(Location.of("the node", "test op")):
            graph.output("y", function(*values))
    return stepwell.compile(graph.module, threads=2)


@pytest.fixture(scope="module")
def add():
    return model_of(lambda x, k: x + arith.cast(k, F32), x=("float32", ["n", 6]), k=("int16", ["n", 1]))


def unaligned(array):
    copy = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


class ForeignTensor:
    """Like a framework's CPU tensor, it has a dtype of its own and converts through `__array__`."""

    dtype = "a foreign dtype"

    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


FORMS = {
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "fortran": np.asfortranarray,
    "read-only": lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    "unaligned": unaligned,
    "big-endian": lambda x: x.astype(x.dtype.newbyteorder(">")),
    "list": lambda x: x.tolist(),
    "list of ints": lambda x: x.astype(int).tolist(),
    "wider": lambda x: x.astype(x.dtype.kind + "8"),
    "subclass": lambda x: x.view(np.recarray),
    "foreign": ForeignTensor,
}


@pytest.mark.parametrize("form", FORMS)
def test_an_ordinary_form_gives_the_same_result(add, form):
    k = np.array([[1], [-2], [300], [4]], np.int16)
    for convert in (np.asarray, FORMS[form]):  # the first call teaches the fast path these shapes
        np.testing.assert_array_equal(add(convert(X), convert(k)), X + k, strict=True)


def test_torch_tensors(add):
    torch = pytest.importorskip("torch")
    x, k = torch.tensor(X), torch.arange(4)[:, None]
    for form in (x, x.double(), x.T.contiguous().T, torch.nn.Parameter(x), torch.nn.Parameter(x) * 1):
        np.testing.assert_array_equal(add(form, k), X + np.arange(4)[:, None])
    widen = model_of(lambda x: arith.cast(x, F32), x=(ml_dtypes.bfloat16, [6, 4]))
    np.testing.assert_array_equal(widen(x.bfloat16().T), X.T)
    with pytest.raises(InputError, match="must be float32, but is bfloat16"):
        add(x.bfloat16(), k)
    with pytest.raises(InputError, match="not an array"):
        add(x.to("meta"), k)


def test_results_are_new_arrays_and_inputs_are_left_alone():
    model, x = model_of(lambda x: x, x=("float32", ["n", 6])), X.copy()
    results = [model(x) for _ in range(3)]
    for result in results:
        np.testing.assert_array_equal(result, X)
        result += 1
    np.testing.assert_array_equal(x, X)


K = np.zeros((4, 1), np.int16)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"x": X}, 'missing input "k"'),
        ({"x": X, "k": K, "z": X}, 'no input "z"; its inputs are "x", "k"'),
        ([X, K], "must be a dict"),
        ({"x": X.astype(np.int32), "k": K}, '"x" must be float32, but is int32'),
        ({"x": X, "k": K + 0.5}, '"k" must be int16, but is float'),
        ({"x": X, "k": K + np.int64(40000)}, "must be int16, but is int64 with values that do not fit"),
        ({"x": X.astype(complex), "k": K}, "must be float32, but is complex128"),
        ({"x": None, "k": K}, '"x" must be float32, but is object'),
        ({"x": [[1.0], [1.0, 2.0]], "k": K}, '"x" is not an array'),
        ({"x": X.T, "k": K}, r"must be float32\[n, 6\], but has the shape \[6, 4\]"),
        ({"x": X[None], "k": K}, r"has the shape \[1, 4, 6\]"),
        ({"x": X, "k": K[:3]}, '"n" is 4 in input "x", but 3 in input "k"'),
    ],
)
def test_a_wrong_input_is_named(add, inputs, message):
    with pytest.raises(InputError, match=message):
        add.run(inputs)
    np.testing.assert_array_equal(add(X, K), X)


def sized_by(function):
    return lambda x, k: function(x, shapes.dims_of(k))


# What the model does with X and four integers; integers that suit it, with the result; and ones that do not.
CHECKED = {
    "index": (
        lambda x, k: nn.take(x, k),
        ([0, -4, 3, 1], X[[0, 0, 3, 1]]),
        {"index 4 is out of range": [0, 4, 0, 0], "index -5": [-5, 0, 0, 0], "out of range": [2**63 - 1] * 4},
    ),
    "scatter": (
        lambda x, k: nn.scatter_nd(x, nn.unsqueeze(k, axes=[1]), x),
        ([3, 2, 1, 0], X[::-1]),
        {"index 9 is out of range": [0, 1, 2, 9], "out of range": [-(2**63)] * 4},
    ),
    "division": (
        lambda x, k: nn.divide(k + k, k),
        ([1, -1, 2, 3], [2] * 4),
        {"integer division by zero": [1, 1, 0, 1]},
    ),
    "segments": (
        lambda x, k: nn.segment_reduce(x, k, combine="add"),
        ([0, 1, 2, 3], X),
        {"id -1 is negative": [-1, 0, 0, 0], "not sorted": [1, 0, 2, 3], "too large": [0, 0, 0, 2**40]},
    ),
    "reshape": (
        sized_by(lambda x, sizes: nn.reshape(x, shape=sizes)),
        ([2, -1, 1, 3], X.reshape(2, 4, 1, 3)),
        {
            "24 elements do not fit": [5, 1, 1, 1],
            "negative": [-2, -12, 1, 1],
            "only once": [-1, -1, 1, 1],
            "too large": [2**62, 4, 6, 1],
            "do not fit": [2**16, 2**16, 2**16, 2**16],
        },
    ),
    "fill": (
        sized_by(lambda x, sizes: nn.full(nn.reduce(x, combine="max"), shape=sizes)),
        ([1, 2, 1, 2], np.full((1, 2, 1, 2), 23)),
        {
            "a size is negative: -3": [1, -3, 1, 1],
            "too large to allocate": [2**16, 2**16, 2**16, 2**16],
            "too large": [2**31 - 1] * 4,
            "large": [2**31 - 1, 2**31 - 1, 2**31 - 1, 0],
        },
    ),
    "tile": (
        sized_by(lambda x, counts: nn.tile(x, repeats=counts[:2])),
        ([2, 1, 0, 0], np.tile(X, (2, 1))),
        {"repeat count is negative": [-1, 1, 0, 0], "too large": [2**30, 2**30, 0, 0]},
    ),
    "slice": (
        sized_by(lambda x, k: nn.slice_(x, axes=[1], starts=k[:1], stops=k[1:2], steps=k[2:3])),
        ([2**63 - 1, -(2**63), -2, 0], X[:, ::-2]),
        {"step is zero": [0, 3, 0, 0]},
    ),
}


@pytest.mark.parametrize("name", CHECKED)
def test_bad_data_is_reported_and_the_next_call_works(name):
    function, (good, expected), faults = CHECKED[name]
    model = model_of(function, x=("float32", ["n", 6]), k=("int64", [4]))
    for message, bad in faults.items():
        with pytest.raises(InputError, match=f'(node "the node" .test op.|an output).*{message}'):
            model(X, bad)
        np.testing.assert_array_equal(model(X, good), expected)


def count_down(n):
    """Never reaches 0 from an odd number."""
    return flow.while_(n > 0, [n], lambda n: [arith.not_equal(n, 2), n - 2])[0]


def test_ctrl_c_ends_an_endless_loop_and_the_next_call_works():
    script = """
import signal, threading
from tests.runtime.test_inputs import count_down, model_of
signal.signal(signal.SIGINT, signal.default_int_handler)
model = model_of(count_down, n=("int64", []))
model(2)
try:
    threading.Timer(0.3, lambda: print("looping", flush=True)).start()
    model(1)
except KeyboardInterrupt:
    print("interrupted, then", model(1000))
"""
    command = [sys.executable, "-c", script]
    with subprocess.Popen(
        command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            assert process.stdout.readline() == "looping\n"
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60)[0] == "interrupted, then 0\n"
        finally:
            process.kill()


@pytest.mark.parametrize(
    "pattern",
    ["onnx/*/model.onnx", "paddle2/*/*.pdmodel", "paddle3/*/model.json", "*/*/*.pbtxt", "*/*/*.tflite"],
)
def test_a_file_may_have_any_name_and_text_any_line_ends(pattern, tmp_path):
    original = min(CASES.glob(pattern))
    folder = shutil.copytree(original.parent, tmp_path / "mes modèles (v2)")
    renamed = (folder / original.name).rename(folder / (original.stem + original.suffix.upper()))
    if original.suffix in (".json", ".pbtxt"):
        renamed.write_text(original.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert str(stepwell.import_model(renamed)) == str(stepwell.import_model(original))

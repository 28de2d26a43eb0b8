"""The interface of ONNX Runtime. With SESSIONS_OF=onnxruntime, the tests of what both do run on it."""

import importlib
import os
import queue
from pathlib import Path

import numpy as np
import onnx
import pytest

import stepwell
from tests import models
from tests.models import Case, onnx_model

LIBRARY = os.environ.get("SESSIONS_OF", "stepwell.onnxruntime")
ort = importlib.import_module(LIBRARY)
errors = importlib.import_module(f"{LIBRARY}.capi.onnxruntime_pybind11_state")
ours_only = pytest.mark.skipif(LIBRARY == "onnxruntime", reason="ONNX Runtime does otherwise")

F32 = np.float32
X = np.arange(6, dtype=F32).reshape(1, 2, 3)
FEED = {"x": X, "k": np.array(2)}
GRAPH = """(float[n, ?, 3] x, float[3] b, int64 k) => (float[] y, float[?, q, ?] z, bool c) {
    y = Add(x, b)  z = Neg(x)  c = Cast <to = 9> (k) }"""


def model():
    proto = onnx_model(GRAPH, b=F32([1, 1, 1]))
    proto.producer_name, proto.doc_string, proto.graph.doc_string = "maker", "a model", "a graph"
    onnx.helper.set_model_props(proto, {"character": "a\nb"})
    return proto.SerializeToString()


@pytest.fixture(scope="module")
def session():
    return ort.InferenceSession(model(), providers=["CPUExecutionProvider"])


def same(got, expected):
    for a, b in zip(got, expected, strict=True):
        np.testing.assert_array_equal(a, b, strict=True)


def described(arguments):
    return [(argument.name, argument.type, argument.shape) for argument in arguments]


def test_what_a_session_tells(session):
    assert described(session.get_inputs()) == [
        ("x", "tensor(float)", ["n", None, 3]),
        ("k", "tensor(int64)", []),
    ]
    assert described(session.get_overridable_initializers()) == [("b", "tensor(float)", [3])]
    assert described(session.get_outputs()) == [
        ("y", "tensor(float)", ["n", None, 3]),
        ("z", "tensor(float)", ["n", "q", 3]),
        ("c", "tensor(bool)", []),
    ]
    meta = session.get_modelmeta()
    assert (meta.producer_name, meta.graph_name, meta.domain, meta.version) == ("maker", "g", "", 2**63 - 1)
    assert (meta.description, meta.graph_description) == ("a model", "a graph")
    assert meta.custom_metadata_map == {"character": "a\nb"}
    assert session.get_providers() == ["CPUExecutionProvider"] and ort.get_device() == "CPU"
    assert session.get_provider_options() == {"CPUExecutionProvider": {}}


def test_an_output_that_the_file_gives_no_type():
    session = ort.InferenceSession(Case("onnx/microsoft_encoder").path)
    assert described(session.get_outputs())[0][1:] == ("tensor(float)", ["b", "t", 8])


def test_chosen_outputs_and_other_forms_of_input(session):
    for names in (None, []):
        same(session.run(names, FEED), [X + 1, -X, np.array(True)])
    same(session.run(["z", "y", "z"], FEED | {"b": F32([0, 0, 0])}), [-X, X, -X])
    same(session.run(output_names=["z"], input_feed=FEED | {"x": X.tolist(), "b": None}), [-X])
    same(session.run(["z"], FEED | {"x": ort.OrtValue.ortvalue_from_numpy(X)}, ort.RunOptions()), [-X])


def test_errors(session):
    with pytest.raises(ValueError, match="k"):
        session.run(None, {"x": X})
    for names, changes in [
        (["w"], {}),
        (None, {"w": X}),
        (None, {"x": X[0]}),
        (None, {"x": X.astype(float)}),
    ]:
        with pytest.raises(errors.InvalidArgument):
            session.run(names, FEED | changes)
    options = ort.RunOptions()
    options.terminate = True
    with pytest.raises(errors.Fail):
        session.run(None, FEED, options)
    for source, kind in [
        ("absent.onnx", errors.NoSuchFile),
        (b"junk", errors.InvalidProtobuf),
        (3, TypeError),
    ]:
        with pytest.raises(kind):
            ort.InferenceSession(source)


def test_files_of_any_name_and_weights_beside_them(tmp_path):
    case, options = Case("onnx/weights_in_external_file", tmp_path / "case"), ort.SessionOptions()
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(case.folder))
    case.check(lambda feed: ort.InferenceSession(case.path.read_bytes(), options).run(None, feed))
    case.check(lambda feed: ort.InferenceSession(case.path).run(None, feed))
    renamed = case.path.rename(case.path.with_suffix(".bin"))
    case.check(lambda feed: ort.InferenceSession(str(renamed)).run(None, feed))


def test_options():
    options = ort.SessionOptions()
    assert (options.intra_op_num_threads, int(options.graph_optimization_level)) == (0, 99)
    options.intra_op_num_threads, options.enable_cpu_mem_arena = 1, False
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.execution_mode = ort.ExecutionMode.ORT_PARALLEL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_free_dimension_override_by_name("n", 1)
    with pytest.raises(AttributeError):
        options.threads = 1
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = ort.InferenceSession(
            model(), options, [("CUDAExecutionProvider", {}), "CPUExecutionProvider"]
        )
    assert session.get_session_options().get_session_config_entry("session.intra_op.allow_spinning") == "0"
    assert session.get_inputs()[0].shape == [1, None, 3]
    same(session.run(["z"], FEED), [-X])
    with pytest.raises(errors.InvalidArgument):
        session.run(None, FEED | {"x": X.reshape(2, 1, 3)})


def test_bound_inputs_and_outputs(session):
    binding, x, z = session.io_binding(), X.copy(), np.empty_like(X)
    binding.bind_input("x", "cpu", 0, F32, x.shape, x.ctypes.data)
    binding.bind_cpu_input("k", FEED["k"])
    binding.bind_output("z", "cpu", 0, F32, z.shape, z.ctypes.data)
    binding.bind_output("y")
    x += 1
    session.run_with_iobinding(binding)
    same([z, *binding.copy_outputs_to_cpu()], [-x, -x, x + 1])
    y = binding.get_outputs()[1]
    assert (y.shape(), y.data_type(), y.element_type(), y.device_name()) == (
        [1, 2, 3],
        "tensor(float)",
        1,
        "cpu",
    )
    values = {"x": y, "k": ort.OrtValue.ortvalue_from_numpy(FEED["k"])}
    same([session.run_with_ort_values(["z"], values)[0].numpy()], [-x - 1])


def test_a_run_that_calls_back():
    options, answers = ort.SessionOptions(), queue.Queue()
    options.intra_op_num_threads = 2
    session = ort.InferenceSession(model(), options)
    session.run_async(["z"], FEED, lambda *given: answers.put(given), "mine")
    outputs, data, error = answers.get(timeout=100)
    same(outputs, [-X])
    assert (data, error) == ("mine", "")


def test_a_zip_map_gives_dicts():
    graph = """(float[n, 2] x) => (seq(map(int64, float)) y) {
        y = ai.onnx.ml.ZipMap <classlabels_int64s = [7, 9]> (x) }"""
    proto = onnx_model(graph)
    proto.opset_import.add(domain="ai.onnx.ml", version=1)
    proto.graph.output[0].type.sequence_type.elem_type.map_type.value_type.tensor_type.ClearField("shape")
    session = ort.InferenceSession(proto.SerializeToString())
    assert described(session.get_outputs()) == [("y", "seq(map(int64,tensor(float)))", [])]
    assert session.run(None, {"x": F32([[1, 2], [3, 4]])}) == [[{7: 1, 9: 2}, {7: 3, 9: 4}]]


@ours_only
def test_what_cannot_be_honoured_is_refused():
    options = ort.SessionOptions()
    options.optimized_model_filepath = "optimised.onnx"
    for attempt in (
        lambda: ort.InferenceSession(model(), options),
        lambda: options.register_custom_ops_library("ops.so"),
        lambda: options.add_initializer("b", ort.OrtValue.ortvalue_from_numpy(X)),
        lambda: ort.OrtValue.ortvalue_from_numpy(X, "cuda"),
    ):
        with pytest.raises(stepwell.UnsupportedError, match="does not support"):
            attempt()
    assert not Path("optimised.onnx").exists()


@ours_only
def test_install():
    script = """
        import importlib.util, stepwell
        stepwell.onnxruntime.install()
        import onnxruntime.capi.onnxruntime_pybind11_state
        from onnxruntime import InferenceSession
        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
        assert importlib.util.find_spec("onnxruntime") and onnxruntime is stepwell.onnxruntime
        print(InferenceSession.__module__, issubclass(InvalidArgument, stepwell.InputError))
    """
    assert models.python(script).split() == ["stepwell.onnxruntime.session", "True"]

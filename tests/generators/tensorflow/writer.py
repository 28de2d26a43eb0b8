"""Saves TensorFlow and TFLite models as cases, with outputs from running the saved file."""

import json
import os
import shutil
from functools import partial
from importlib.metadata import version

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"  # TensorFlow's own kernels, the same on every CPU

import flatbuffers
import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from google.protobuf import message, text_format
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

EXACT, CLOSE, LAYERS = (0, 0), (1e-5, 1e-6), (1e-4, 1e-5)  # (rtol, atol)
KERNEL_SETS = {
    "reference": OpResolverType.BUILTIN_REF,
    "optimised": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    "xnnpack": OpResolverType.BUILTIN,
}
INTEGER_OPS = {
    "int8": tf.lite.OpsSet.TFLITE_BUILTINS_INT8,
    "int16": tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8,
}
OP_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
TYPE_NAMES = {code: name for name, code in vars(schema.TensorType).items() if name.isupper()}

layers, raw, v1 = keras.layers, tf.raw_ops, tf.compat.v1
i32, i64, f32 = (partial(np.array, dtype=dtype) for dtype in (np.int32, np.int64, np.float32))


def each(names, *keywords):
    """A function that gives its arguments to each of these raw ops."""
    return lambda *xs: [getattr(raw, name)(**dict(zip(keywords, xs, strict=True))) for name in names.split()]


def signature(runs):
    """Input specs for a list of runs: a dimension that varies between runs is dynamic."""
    specs = []
    for name, first in runs[0].items():
        sizes = zip(*(run[name].shape for run in runs), strict=False)
        shape = [size[0] if len(set(size)) == 1 else None for size in sizes]
        specs.append(tf.TensorSpec(shape, first.dtype, name))
    return specs


def trace(fn, runs):
    return tf.function(fn, autograph=False).get_concrete_function(*signature(runs))


def graph_def(fn, runs, freeze=None):
    """A GraphDef and its output names. `freeze` is None (a TF1 graph), "functional" or "lowered"."""
    if freeze:
        frozen = convert_variables_to_constants_v2(trace(fn, runs), lower_control_flow=freeze == "lowered")
        graph, outputs = frozen.graph, frozen.outputs
    else:
        with tf.Graph().as_default() as graph:
            inputs = [v1.placeholder(s.dtype, s.shape, s.name) for s in signature(runs)]
            outputs = [tf.identity(y, f"out{i}") for i, y in enumerate(tf.nest.flatten(fn(*inputs)))]
    proto = graph.as_graph_def()
    proto.ClearField("debug_info")
    return proto, [y.op.name for y in outputs]


def run_graph_file(path, outputs, run):
    proto = v1.GraphDef()
    if path.suffix == ".pbtxt":
        text_format.Parse(path.read_text(), proto)
    else:
        proto.ParseFromString(path.read_bytes())
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(proto, name="")
        return session.run([f"{name}:0" for name in outputs], {f"{k}:0": v for k, v in run.items()})


def run_lite(content, run, kernels="reference"):
    interpreter = Interpreter(model_content=content, experimental_op_resolver_type=KERNEL_SETS[kernels])
    inputs = interpreter.get_input_details()
    for tensor in inputs:
        if tuple(tensor["shape"]) != run[tensor["name"]].shape:
            interpreter.resize_tensor_input(tensor["index"], run[tensor["name"]].shape, strict=True)
    interpreter.allocate_tensors()
    for tensor in inputs:
        interpreter.set_tensor(tensor["index"], run[tensor["name"]])
    interpreter.invoke()
    return [interpreter.get_tensor(tensor["index"]) for tensor in interpreter.get_output_details()]


def pack(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def to_grid(value, scale, zero_point, dtype):
    limits = np.iinfo(dtype)
    return np.clip(np.round(value / scale) + zero_point, limits.min, limits.max).astype(dtype)


def in_float(content):
    """Runs a quantised model one operator at a time in float32, rounding each result to its grid.

    It is correct, and shares no integer arithmetic with LiteRT, so it helps to set tolerances.
    """
    model = schema.ModelT.InitFromPackedBuf(content)
    graph = model.subgraphs[0]
    names = [item.name.decode() for item in graph.tensors]
    inputs, outputs = list(graph.inputs), list(graph.outputs)
    model.signatureDefs = None
    grids, constants, steps = {}, set(), []
    for index, item in enumerate(graph.tensors):
        item.name = str(index)
        quant, buffer = item.quantization, model.buffers[item.buffer]
        if buffer.data is not None:
            constants.add(index)
        if quant is None or quant.scale is None:
            continue
        dtype = TYPE_NAMES[item.type].lower()
        if buffer.data is None:
            grids[index] = (quant.scale[0], int(quant.zeroPoint[0]), dtype)
        else:
            shape = [-1 if axis == quant.quantizedDimension else 1 for axis in range(len(item.shape))]
            stored = buffer.data.view(dtype).reshape(item.shape)
            real = (stored - quant.zeroPoint.reshape(shape)) * quant.scale.reshape(shape)
            item.buffer = len(model.buffers)
            model.buffers.append(schema.BufferT(data=real.astype(np.float32).ravel().view(np.uint8)))
        item.type, item.quantization = schema.TensorType.FLOAT32, None
    for node in list(graph.operators):
        graph.operators, graph.outputs = [node], node.outputs
        graph.inputs = [i for i in node.inputs if i >= 0 and i not in constants]
        copies = "QUANTIZE" in OP_NAMES[model.operatorCodes[node.opcodeIndex].builtinCode]
        steps.append((None if copies else pack(model), graph.inputs, node.outputs[0]))

    def as_real(index, stored):
        if index not in grids:
            return stored
        scale, zero_point, _ = grids[index]
        return (stored.astype(np.float32) - zero_point) * scale

    def execute(run):
        values = {i: run[names[i]] for i in inputs}
        for step, operands, result in steps:
            real = {str(i): as_real(i, values[i]) for i in operands}
            (value,) = run_lite(step, real) if step else real.values()
            values[result] = to_grid(value, *grids[result]) if result in grids else value
        return [values[i] for i in outputs]

    return execute


def largest_gap(first, second):
    assert [y.shape for y in first] == [y.shape for y in second]
    gaps = [np.abs(a[a != b].astype(np.float64) - b[a != b]) for a, b in zip(first, second, strict=False)]
    return max(float(gap.max(initial=0)) for gap in gaps)


class Writer:
    """Writes the cases of one group under `root`."""

    def __init__(self, root, seed):
        self.root = root
        self.rng = np.random.default_rng(seed)
        self.probe_rng = np.random.default_rng(seed + 1)
        keras.backend.clear_session()  # so that layers' names do not depend on the groups before
        keras.utils.set_random_seed(seed)

    def floats(self, *shape):
        return np.asarray(self.rng.uniform(-2, 2, shape), np.float32)

    def ints(self, *shape, low=-9, high=10, dtype="int32"):
        return np.asarray(self.rng.integers(low, high, shape), dtype)

    def values(self, dtype, *shape):
        if dtype == "float32":
            return self.floats(*shape)
        if dtype in ("int32", "int64"):
            return self.ints(*shape, dtype=dtype)
        return self.ints(*shape, low=np.iinfo(dtype).min, high=np.iinfo(dtype).max + 1, dtype=dtype)

    def randomise(self, model):
        """Gives every weight a value that would show if it were dropped, as 0 and 1 would not."""
        for weight in model.weights:
            if weight.name in ("gamma", "moving_variance"):
                weight.assign(self.rng.uniform(0.5, 2, weight.shape))
            elif weight.name in ("bias", "beta", "moving_mean"):
                weight.assign(self.rng.uniform(-0.5, 0.5, weight.shape))
        return model

    def stack(self, shape, *layers):
        model = self.randomise(keras.Sequential([keras.Input(shape), *layers]))
        return lambda x: model(x, training=False)

    def folder(self, kind, name):
        path = self.root / kind / name
        shutil.rmtree(path, ignore_errors=True)
        path.mkdir(parents=True)
        return path

    def finish(self, path, about, runs, reference, execute, tol, refuse=None, **extra):
        """Runs the saved model and writes the case. A refusal must also be an error in the reference."""
        case = {
            "model": path.name,
            "about": about,
            "reference": reference,
            "rtol": tol[0],
            "atol": tol[1],
            **extra,
        }
        if refuse:
            case["refuse"] = refuse
            for run in runs or [{}]:
                try:
                    execute(run)
                except (tf.errors.OpError, message.DecodeError, RuntimeError, ValueError):
                    continue
                raise AssertionError(f"{path.parent.name}: the reference accepts this")
        for index, run in enumerate(runs):
            arrays = {f"in:{name}": value for name, value in run.items()}
            if not refuse:
                arrays |= {f"out:{i}": np.asarray(y) for i, y in enumerate(execute(run))}
            np.savez_compressed(path.parent / f"run{index}.npz", **arrays)
        (path.parent / "case.json").write_text(json.dumps(case, indent=2) + "\n")

    def graph(self, name, about, fn, runs, tol=CLOSE, refuse=None, text=False, freeze=None, **extra):
        proto, outputs = graph_def(fn, runs, freeze)
        self.graph_file(name, about, proto, outputs, runs, tol, refuse, text, **extra)

    def graph_file(self, name, about, proto, outputs, runs, tol=EXACT, refuse=None, text=False, **extra):
        path = self.folder("tensorflow", name) / ("model.pbtxt" if text else "model.pb")
        content = text_format.MessageToBytes(proto) if text else proto.SerializeToString(deterministic=True)
        path.write_bytes(content)
        self.finish(
            path,
            about,
            runs,
            f"tensorflow {tf.__version__}",
            lambda run: run_graph_file(path, outputs, run),
            tol,
            refuse,
            outputs=outputs,
            **extra,
        )

    def saved_model(self, name, about, save, runs, tol=LAYERS):
        path = self.folder("tensorflow", name) / "model"
        save(str(path))
        if (path / "assets").exists() and not any((path / "assets").iterdir()):
            (path / "assets").rmdir()
        loaded = tf.saved_model.load(str(path))  # once, so that each run finds what the last one left

        def execute(run):
            results = loaded.signatures["serving_default"](**{k: tf.constant(v) for k, v in run.items()})
            return [results[key].numpy() for key in sorted(results)]

        self.finish(path, about, runs, f"tensorflow {tf.__version__}", execute, tol)

    def lite(self, name, about, fn, runs, tol=CLOSE, refuse=None, quantise=None, io=None, **extra):
        """`quantise` is "float16", "dynamic", "int8" or "int16"; `io` is the type at the model's edges."""
        frozen = convert_variables_to_constants_v2(trace(fn, runs), lower_control_flow=False)
        converter = tf.lite.TFLiteConverter.from_concrete_functions([frozen])
        if quantise:
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
        if quantise == "float16":
            converter.target_spec.supported_types = [tf.float16]
        if quantise in INTEGER_OPS:
            converter.target_spec.supported_ops = [INTEGER_OPS[quantise]]
            converter.representative_dataset = lambda: ([*run.values()] for run in runs)
            converter.inference_input_type = converter.inference_output_type = tf.as_dtype(io or quantise)
        content = converter.convert()
        if quantise in INTEGER_OPS and io != "float32":
            inputs = Interpreter(model_content=content).get_input_details()
            runs = [
                {t["name"]: to_grid(run[t["name"]], *t["quantization"], t["dtype"]) for t in inputs}
                for run in runs
            ]
        measured = quantise in ("dynamic", "int8", "int16") and tol != EXACT
        self.lite_file(name, about, content, runs, None if measured else tol, refuse, **extra)

    def lite_file(self, name, about, content, runs, tol=None, refuse=None, **extra):
        """With `tol` None, atol is the widest of the `kernel_gaps`, and at least one quantised step."""
        path = self.folder("tflite", name) / "model.tflite"
        path.write_bytes(content)
        gaps = {} if refuse else self.kernel_gaps(content, runs, quantised=tol is None)
        if tol is None:
            widest = max(gaps.values())
            output = Interpreter(model_content=content).get_output_details()[0]
            if np.issubdtype(output["dtype"], np.integer):
                tol = (0, max(1, int(widest)))
            else:
                tol = (0, float(f"{1.25 * max(widest, self.output_step(content)):.2g}"))
        self.finish(
            path,
            about,
            runs,
            f"ai-edge-litert {version('ai-edge-litert')}, reference kernels",
            lambda run: run_lite(path.read_bytes(), run),
            tol,
            refuse,
            **extra,
        )

    @staticmethod
    def output_step(content):
        """The size of one quantised step behind a float output; 0 where there is none."""
        graph = schema.ModelT.InitFromPackedBuf(content).subgraphs[0]
        quant = graph.tensors[graph.operators[-1].inputs[0]].quantization
        return float(quant.scale[0]) if quant and quant.scale is not None else 0

    def kernel_gaps(self, content, runs, quantised):
        """How far other kernels land from the reference ones; if `quantised`, on shuffled inputs too."""
        others = {name: partial(run_lite, content, kernels=name) for name in ("optimised", "xnnpack")}
        probes = list(runs)
        if quantised:
            others["float"] = in_float(content)
            probes += [
                {k: self.probe_rng.permutation(v.ravel()).reshape(v.shape) for k, v in run.items()}
                for run in runs
                for _ in range(50)
            ]
        expected = [run_lite(content, probe) for probe in probes]
        return {
            label: max(largest_gap(y, execute(probe)) for y, probe in zip(expected, probes, strict=False))
            for label, execute in others.items()
        }

    def both(self, name, about, fn, runs, tol=CLOSE, refuse=None, freeze=None, **extra):
        self.graph(name, about, fn, runs, tol, refuse, freeze=freeze, **extra)
        self.lite(name, about, fn, runs, tol, refuse, **extra)

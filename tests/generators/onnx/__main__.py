"""Write tests/cases/onnx and tests/cases/bad_input: python -m tests.generators.onnx [NAME]...

Each saved model is run by ONNX Runtime, with its graph optimisations off, and by onnx.reference. They must
agree, unless the case has a formula that sides with one of them. The stored arrays are then that one's.
"""

import inspect
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx.reference import ReferenceEvaluator

from tests.generators.onnx import (  # noqa: F401
    arithmetic,
    control,
    images,
    interface,
    layers,
    microsoft,
    microsoft_attention,
    movement,
    rare_forms,
    rewrites,
    sequences,
)
from tests.generators.onnx.bad_input import MISTAKES
from tests.generators.onnx.builder import OnnxGraph
from tests.generators.onnx.table import CASES

ROOT = Path(__file__).parents[2] / "cases"


def runtimes(path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    yield f"onnxruntime {onnxruntime.__version__}, graph optimisations off", session
    yield f"onnx.reference {onnx.__version__}", ReferenceEvaluator(onnx.load(path))


def agree(calls, other_calls, tolerance):
    return all(
        (a.dtype, a.shape) == (b.dtype, b.shape) and np.allclose(a, b, *tolerance, equal_nan=True)
        for outputs, others in zip(calls, other_calls, strict=True)
        for a, b in zip(outputs, others, strict=True)
    )


def trusted_answers(g, path, tolerance, is_in_reference):
    answers = {}
    for name, runtime in runtimes(path):
        answers[name] = [[np.array(output) for output in runtime.run(None, inputs)] for inputs in g.runs]
        if not is_in_reference:
            break
    judge = [g.formula(inputs) for inputs in g.runs] if g.formula else next(iter(answers.values()))
    agreeing = [name for name, calls in answers.items() if agree(calls, judge, tolerance)]
    if len(agreeing) < (1 if g.formula else len(answers)):
        raise SystemExit(f"the references disagree on {path}")
    return agreeing[0], answers[agreeing[0]]


def fresh_folder(kind, build):
    folder = ROOT / kind / build.__name__
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def write(folder, build, runs, answers, **spec):
    about = " ".join(inspect.getdoc(build).split())
    (folder / "case.json").write_text(json.dumps({"about": about, **spec}, indent=1) + "\n")
    for k, (inputs, outputs) in enumerate(zip(runs, answers, strict=True)):
        arrays = {f"in:{name}": x for name, x in inputs.items()}
        arrays |= {f"out:{i}": y for i, y in enumerate(outputs)}
        np.savez_compressed(folder / f"run{k}.npz", **arrays)


def main(names):
    np.seterr(all="ignore")
    for build, tolerance, opset, is_in_reference in CASES:
        if names and build.__name__ not in names:
            continue
        g, folder = OnnxGraph(build.__name__, opset), fresh_folder("onnx", build)
        build(g)
        reference, answers = trusted_answers(g, g.save(folder / "model.onnx"), tolerance, is_in_reference)
        rtol, atol = tolerance
        write(folder, build, g.runs, answers, model="model.onnx", reference=reference, rtol=rtol, atol=atol)
    for build, words, model in MISTAKES:
        if names and build.__name__ not in names:
            continue
        g, folder = OnnxGraph(build.__name__), fresh_folder("bad_input", build)
        build(g, folder / model)
        write(folder, build, g.runs, [()] * len(g.runs), model=model, refuse=words)


if __name__ == "__main__":
    main(sys.argv[1:])

"""Writes the TFLite cases that are built operator by operator, with LiteRT's answers.

    python -m tests.generators.tflite [NAME]...

One interpreter serves all the runs of a case, so later runs show the state that earlier ones left.
"""

import json
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from tests.generators.tflite import control_flow, detection, functions, layers, movement, recurrent  # noqa: F401
from tests.generators.tflite.builder import Graph, model_table, packed
from tests.generators.tflite.parts import CASES, seed, values

ROOT = Path(__file__).parents[2] / "cases" / "tflite"
KERNELS = {
    "reference": OpResolverType.BUILTIN_REF,
    "optimised": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
}


def write(name):
    seed(name)
    build, (rtol, atol), runs, kernels = CASES[name]
    graph = Graph()
    content = packed(model_table(graph, *(build(graph) or ())))
    interpreter = Interpreter(model_content=content, experimental_op_resolver_type=KERNELS[kernels])
    interpreter.allocate_tensors()
    folder = ROOT / name
    folder.mkdir(exist_ok=True)
    for run in range(runs):
        arrays = {}
        for details, tensor in zip(interpreter.get_input_details(), graph.inputs, strict=True):
            arrays[f"in:{details['name']}"] = array = values(tensor.type, *tensor.shape)
            interpreter.set_tensor(details["index"], array)
        interpreter.invoke()
        for position, details in enumerate(interpreter.get_output_details()):
            arrays[f"out:{position}"] = interpreter.get_tensor(details["index"])
        np.savez_compressed(folder / f"run{run}.npz", **arrays)
    (folder / "model.tflite").write_bytes(content)
    reference = f"ai-edge-litert {version('ai-edge-litert')}, {kernels} kernels"
    spec = {
        "model": "model.tflite",
        "about": build.__doc__,
        "reference": reference,
        "rtol": rtol,
        "atol": atol,
    }
    (folder / "case.json").write_text(json.dumps(spec, indent=2) + "\n")


if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        write(name)

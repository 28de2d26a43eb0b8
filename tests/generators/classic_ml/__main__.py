"""Write tests/cases/onnx_ml: python -m tests.generators.classic_ml"""

import numpy as np
import onnxruntime

from tests.generators.classic_ml.exports import EXPORTS
from tests.generators.onnx.__main__ import fresh_folder, write


def answers(model, inputs):
    """ONNX Runtime's outputs, with each list of maps as the matrix of its values."""
    outputs = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
    return [np.float32([list(row.values()) for row in y]) if isinstance(y, list) else y for y in outputs]


def main():
    spec = {"model": "model.onnx", "reference": f"onnxruntime {onnxruntime.__version__}"}
    for build in EXPORTS:
        model, x = build()
        folder = fresh_folder("onnx_ml", build)
        (folder / "model.onnx").write_bytes(model.SerializeToString())
        runs = [{"X": x[:1]}, {"X": x[1:60]}]
        write(folder, build, runs, [answers(model, inputs) for inputs in runs], **spec, rtol=1e-4, atol=1e-5)


if __name__ == "__main__":
    main()

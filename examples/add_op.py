"""Teach stepwell an op of your own: a composite says what it computes, and a converter where it is found.

python examples/add_op.py
stepwell --load examples/add_op.py run MODEL.onnx
"""

import tempfile
from pathlib import Path

import numpy as np
import onnx.parser

import stepwell
from stepwell import extend, nn


@extend.composite
def snake(x, *, frequency=1.0):
    """x + sin(frequency * x)^2 / frequency, an activation for periodic signals."""
    extend.require(frequency > 0, "the frequency must be positive")
    wave = nn.sin(x * frequency)
    return x + wave * wave / frequency


@extend.converts("onnx", "com.example.Snake")
def convert_snake(node):
    return snake(node.inputs[0], frequency=node.attributes.get("frequency", 1.0))


MODEL = """
<ir_version: 8, opset_import: ["" : 17, "com.example" : 1]>
vocoder (float[n] x) => (float[n] y) {
    y = com.example.Snake <frequency = 2.0> (x)
}
"""

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "vocoder.onnx"
        onnx.save(onnx.parser.parse_model(MODEL), path)
        print(stepwell.import_model(path))
        print(stepwell.compile(path)(np.linspace(-2, 2, 5, dtype=np.float32)))

"""The model that the tests of the commands share."""

import numpy as np

from tests.generators.onnx.builder import OnnxGraph

_random = np.random.default_rng(0)
X, WEIGHTS, MIXER = (_random.standard_normal(shape, np.float32) for shape in [(3, 8), (8, 6), (6, 6)])


def layers(path, squash="squash"):
    g = OnnxGraph()
    hidden = g.MatMul(g.input("x", ["batch", 8]), WEIGHTS, name="dense", out="hidden")
    squashed = g.Tanh(g.Div(hidden, np.float32(4), name="quarter", out="small"), name=squash, out="squashed")
    sums = g.CumSum(squashed, np.int64(1), name="running", out="sums")
    g.output(g.MatMul(sums, MIXER, name="mix", out="y"))
    return g.save(path)


def tensors():
    """What `layers` computes from X."""
    hidden = X @ WEIGHTS
    sums = np.tanh(hidden / 4).cumsum(1)
    return {
        "hidden": hidden,
        "small": hidden / 4,
        "squashed": np.tanh(hidden / 4),
        "sums": sums,
        "y": sums @ MIXER,
    }

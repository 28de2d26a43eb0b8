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


def encoder(path, depth=6):
    """Layers of attention that share a mask and a constant, after a sort, a convolution and a wide fan.

    The fan's and the layers' results are outputs, so that no kernel spans two of them.
    """
    g = OnnxGraph()
    x, _ = g.TopK(g.input("x", ["batch", 8, 16]), np.int64([12]), n=2, name="/stem/TopK")
    x = g.Conv(x, g.rand(8, 8, 3), pads=[1, 1], name="/stem/Conv")
    fan = [g.MatMul(x, g.rand(12, 12), name=f"/fan/MatMul_{k}") for k in range(5)]
    x = g.Sum(*fan, name="/fan/Sum")
    g.output(*fan, x)
    mask = g.Mul(g.input("mask", ["batch", 1, 8]), np.float32(-9), name="/mask/Mul")
    for k in range(depth):

        def node(kind, *operands, layer=k, **attributes):
            name = f"/model/encoder/layer.{layer}/attention/self/{kind}_{len(g.nodes)}"
            return getattr(g, kind)(*operands, name=name, **attributes)

        query, key = (node("Add", node("MatMul", x, g.rand(12, 12)), g.rand(12)) for _ in range(2))
        scores = node("Mul", node("MatMul", query, node("Transpose", key, perm=[0, 2, 1])), np.float32(0.37))
        x = node("Tanh", node("MatMul", node("Softmax", node("Add", scores, mask)), x))
        g.output(x)
    return g.save(path)

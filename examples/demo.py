"""Make a small convolutional network as an ONNX file, compile it, and time it at several sizes."""

import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import stepwell


def small_classifier():
    random = np.random.default_rng(0)
    nodes, weights = [], []

    def node(kind, *inputs, **attributes):
        nodes.append(helper.make_node(kind, inputs, [f"{kind.lower()}{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def weight(*shape):
        values = random.standard_normal(shape) * np.sqrt(2 / np.prod(shape[1:]))
        weights.append(numpy_helper.from_array(values.astype(np.float32), f"weight{len(weights)}"))
        return weights[-1].name

    x, channels = "image", 3
    for width in (32, 64, 128):
        x = node("Relu", node("Conv", x, weight(width, channels, 3, 3), pads=[1] * 4, strides=[2, 2]))
        x = node("Relu", node("Add", x, node("Conv", x, weight(width, width, 3, 3), pads=[1] * 4)))
        channels = width
    features = node("Flatten", node("GlobalAveragePool", x))
    scores = node("Softmax", node("Gemm", features, weight(10, channels), transB=1))
    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["batch", 3, "height", "width"])
    output = helper.make_tensor_value_info(scores, onnx.TensorProto.FLOAT, ["batch", 10])
    graph = helper.make_graph(nodes, "classifier", [image], [output], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def main():
    network = small_classifier()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "classifier.onnx"
        onnx.save(network, path)
        start = time.perf_counter()
        model = stepwell.compile(path)
        print(f"{model}\ncompiled once, in {time.perf_counter() - start:.1f} s")
    for shape in [(1, 3, 64, 64), (1, 3, 224, 224), (4, 3, 97, 160)]:
        image = np.random.default_rng(1).random(shape, np.float32)
        (expected,) = ReferenceEvaluator(network).run(None, {"image": image})
        np.testing.assert_allclose(model(image), expected, atol=1e-5)
        times = []
        for _ in range(50):
            start = time.perf_counter()
            model(image)
            times.append(time.perf_counter() - start)
        print(f"{shape}: {np.median(times) * 1e3:.2f} ms, and it matches ONNX's reference evaluator")


if __name__ == "__main__":
    main()

"""Time single matrix products and convolutions beside other engines, as shares of this machine's peak.

python benchmarks/kernels.py [--threads N]
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from contest import compete
from onnx import helper, numpy_helper

PRODUCTS = [(128, 384, 1536), (512, 768, 768), (2048, 2048, 2048), (512, 14336, 4096), (1, 2048, 2048)]
# channels in, channels out, image side, kernel side, stride, groups
CONVOLUTIONS = [
    (256, 64, 56, 1, 1, 1),
    (64, 64, 56, 3, 1, 1),
    (512, 512, 7, 3, 1, 1),
    (3, 64, 224, 7, 2, 1),
    (144, 144, 56, 3, 1, 144),
]


def layers():
    """Each layer's name, op, input shape, weight shape, attributes and multiply-adds."""
    for m, k, n in PRODUCTS:
        yield f"matmul {m}x{k}x{n}", "MatMul", (m, k), (k, n), {}, m * k * n
    for inputs, outputs, side, kernel, stride, groups in CONVOLUTIONS:
        kind = "depthwise" if groups > 1 else "conv"
        name = f"{kind} {kernel}x{kernel}/{stride}, {inputs} to {outputs}, {side}x{side}"
        weights = (outputs, inputs // groups, kernel, kernel)
        attributes = {"strides": [stride] * 2, "pads": [kernel // 2] * 4, "group": groups}
        yield (
            name,
            "Conv",
            (1, inputs, side, side),
            weights,
            attributes,
            np.prod(weights) * (side // stride) ** 2,
        )


def save_layer(path, kind, shape, weights, attributes):
    x, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, s)
        for name, s in (("x", shape), ("y", None))
    )
    node = helper.make_node(kind, ["x", "w"], ["y"], **attributes)
    graph = helper.make_graph([node], "layer", [x], [y], [numpy_helper.from_array(weights, "w")])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)


def main():
    from stepwell.debug.profiling import peak_flops

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    threads, random = parser.parse_args().threads, np.random.default_rng(0)
    engines, peaks = ["stepwell", "ONNX Runtime", "OpenVINO"], []

    def measure_peak():
        time.sleep(0.2)  # until the last engine's threads have stopped spinning
        peaks.append(peak_flops(threads))

    print("| Layer | Peak, GFLOP/s | " + " | ".join(engines) + " |\n|---|--:" + "|--:" * len(engines) + "|")
    with tempfile.TemporaryDirectory() as folder:
        for name, kind, shape, weight_shape, attributes, products in layers():
            path = Path(folder) / "layer.onnx"
            save_layer(path, kind, shape, random.standard_normal(weight_shape, np.float32), attributes)
            peaks.clear()
            results = compete(
                path, {"x": random.standard_normal(shape, np.float32)}, threads, between=measure_peak
            )
            peak = statistics.median(peaks)
            reference = results["ONNX Runtime"].outputs[0]
            np.testing.assert_allclose(
                results["stepwell"].outputs[0], reference, atol=1e-4 * np.abs(reference).max()
            )
            times = [results[engine].seconds for engine in engines]
            print(
                f"| {name} | {peak / 1e9:.0f} | "
                + " | ".join(f"{t * 1e3:.2f} ms, {2 * products / t / peak:.0%}" for t in times)
                + " |"
            )


if __name__ == "__main__":
    main()

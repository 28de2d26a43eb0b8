"""Time each family of ops at two sizes beside ONNX Runtime, and fail if one is over twice as slow.

The large job is timed again in a model that leaves open the sizes that grew.

python benchmarks/ops.py [NAME...] [--threads N]
"""

import argparse
import statistics
import sys
import time

import numpy as np
import onnx
from contest import onnxruntime, stepwell
from onnx import helper, numpy_helper

SLOWEST = 2
SCALES = (1, 16)
RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def below(limit, *shape):
    return RANDOM.integers(limit, size=shape)


def weights(*shape):
    return normal(*shape).tolist()


def detections(count, classes, most, least):
    corners = RANDOM.random((1, count, 2), np.float32)
    boxes = np.concatenate([corners, corners + 0.05 + 0.1 * RANDOM.random((1, count, 2), np.float32)], 2)
    return [boxes, RANDOM.random((1, classes, count), np.float32), [most], [0.5], [least]]


def case(op, operands, outputs=1, **attributes):
    """`operands` takes the scale. Arrays become the model's inputs, and numbers and lists its constants."""
    return op, operands, outputs, attributes


def matrix(n):
    return normal(128 * n, 512)


def image(n):
    return normal(n, 32, 48, 48)


CASES = {
    "add": case("Add", lambda n: [matrix(n), normal(512)]),
    "activation": case("Gelu", lambda n: [matrix(n)]),
    "sine": case("Sin", lambda n: [matrix(n)]),
    "arctangent": case("Atan", lambda n: [matrix(n)]),
    "where": case("Where", lambda n: [matrix(n) > 0, matrix(n), matrix(n)]),
    "cast": case("Cast", lambda n: [matrix(n)], to=onnx.TensorProto.FLOAT16),
    "sum of rows": case("ReduceSum", lambda n: [matrix(n), [1]]),
    "max of columns": case("ReduceMax", lambda n: [matrix(n), [0]]),
    "argmax": case("ArgMax", lambda n: [matrix(n)], axis=1),
    "running sum": case("CumSum", lambda n: [matrix(n), 1]),
    "softmax": case("Softmax", lambda n: [matrix(n)]),
    "softmax of columns": case("Softmax", lambda n: [matrix(n)], axis=0),
    "layer norm": case("LayerNormalization", lambda n: [matrix(n), weights(512)]),
    "instance norm": case("InstanceNormalization", lambda n: [image(n), weights(32), weights(32)]),
    "matmul": case("MatMul", lambda n: [matrix(n), weights(512, 512)]),
    "integer matmul": case(
        "MatMulInteger", lambda n: [np.uint8(below(256, *shape)) for shape in [(128 * n, 512), (512, 512)]]
    ),
    "einsum": case("Einsum", lambda n: [normal(4 * n, 64, 64)] * 2, equation="bik,bjk->bij"),
    "conv": case("Conv", lambda n: [image(n), weights(32, 32, 3, 3)]),
    "depthwise conv": case("Conv", lambda n: [image(n), weights(32, 1, 3, 3)], group=32),
    "transposed conv": case("ConvTranspose", lambda n: [image(n), weights(32, 16, 4, 4)], strides=[2, 2]),
    "pool": case("MaxPool", lambda n: [image(n)], kernel_shape=[3, 3], strides=[2, 2]),
    "resize": case("Resize", lambda n: [image(n), None, [1.0, 1.0, 2.0, 2.0]], mode="linear"),
    "grid sample": case("GridSample", lambda n: [image(n), normal(n, 48, 48, 2) / 2]),
    "roi align": case("RoiAlign", lambda n: [image(1), np.sort(abs(normal(8 * n, 4))) * 9, below(1, 8 * n)]),
    "lstm": case(
        "LSTM",
        lambda n: [normal(8 * n, 4, 64), *np.tile(normal(1, 256, 64) / 8, (2, 1, 1, 1)).tolist()],
        hidden_size=64,
    ),
    "quantize": case("DynamicQuantizeLinear", lambda n: [matrix(n)], outputs=3),
    "transpose": case("Transpose", lambda n: [matrix(n)]),
    "space to depth": case("SpaceToDepth", lambda n: [normal(1, 32, 48, 48 * n)], blocksize=2),
    "concat": case("Concat", lambda n: [matrix(n), matrix(n)], axis=1),
    "slice": case("Slice", lambda n: [matrix(n), [1], [500], [1], [2]]),
    "pad": case("Pad", lambda n: [matrix(n), [2, 2, 2, 2]], mode="reflect"),
    "gather": case("Gather", lambda n: [matrix(n), below(128 * n, 128 * n)]),
    "scatter": case(
        "ScatterElements", lambda n: [matrix(n), below(128, 128 * n, 512), matrix(n)], reduction="add"
    ),
    "nonzero": case("NonZero", lambda n: [matrix(n) > 0]),
    "top 1": case("TopK", lambda n: [matrix(n), [1]], outputs=2),
    "top 10": case("TopK", lambda n: [matrix(n), [10]], outputs=2),
    "top 50 of one row": case("TopK", lambda n: [normal(1, 65536 * n), [50]], outputs=2),
    "sort": case("TopK", lambda n: [normal(16384 * n), [16384 * n]], outputs=2),
    "unique, few": case("Unique", lambda n: [below(100, 16384 * n)], outputs=4),
    "unique, many": case("Unique", lambda n: [normal(16384 * n)], outputs=4),
    "nms, best": case("NonMaxSuppression", lambda n: detections(2000 * n, 4, 100, 0.0)),
    "nms, sparse": case("NonMaxSuppression", lambda n: detections(1000 * n, 80, 100, 0.999)),
    "nms, all": case("NonMaxSuppression", lambda n: detections(500 * n, 1, 10**6, 0.0)),
    "dft": case("DFT", lambda n: [normal(1, 65536 * n, 2)]),
    # In float32, ONNX Runtime is right to only three digits here.
    "dft, prime": case("DFT", lambda n: [np.float64(normal(n, 4099, 2))]),
    "stft": case("STFT", lambda n: [normal(1, 16000 * n, 1), 160, weights(512)]),
}


def model_of(op, operands, outputs, attributes, others=None):
    """A model of one node, and its inputs. Sizes are open where they differ from those of `others`."""
    names = ["" if x is None else f"x{k}" for k, x in enumerate(operands)]
    inputs, declared, constants = {}, [], []
    for name, x, other in zip(names, operands, others or operands, strict=True):
        if isinstance(x, np.ndarray):
            inputs[name] = x
            shape = [a if a == b else f"size{a}" for a, b in zip(x.shape, other.shape, strict=True)]
            declared.append(
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), shape)
            )
        elif x is not None:
            array = np.array(x)
            constants.append(
                numpy_helper.from_array(np.float32(array) if array.dtype == float else array, name)
            )
    node = helper.make_node(op, names, [f"y{k}" for k in range(outputs)], **attributes)
    results = list(map(helper.make_empty_tensor_value_info, node.output))
    graph = helper.make_graph([node], op, declared, results, constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
    return model.SerializeToString(), inputs


def median_seconds(run, inputs):
    time.sleep(0.05)  # until the other engine's threads have stopped spinning
    times, end = [], time.perf_counter() + 0.05
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        run(inputs)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def race(model, inputs, threads):
    """Our time and ONNX Runtime's, each the best of three turns, once the answers agree."""
    runs = [engine(model, threads, None) for engine in (stepwell, onnxruntime)]
    for ours, theirs in zip(*(run(inputs) for run in runs), strict=True):
        np.testing.assert_allclose(
            ours, theirs, atol=1e-3 * abs(theirs).max() if theirs.dtype.kind == "f" else 0
        )
    return np.min([[median_seconds(run, inputs) for run in runs] for _ in range(3)], axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the starts of the names of the cases to run")
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    chosen = [name for name in CASES if name.startswith(tuple(arguments.names or [""]))]
    if not chosen:
        parser.error(f"the cases are: {'; '.join(CASES)}")
    print(f"The large job is {SCALES[1]} times the small one. A ratio is our time over ONNX Runtime's.\n")
    columns = ["Small, ms", "Ratio", "Large, ms", "Ratio", "Open, ms", "Ratio", "Growth", "ONNX Runtime's"]
    print(f"| Op | {' | '.join(columns)} |\n|---{'|--:' * len(columns)}|")
    slow = []
    for name in chosen:
        op, operands, *rest = CASES[name]
        few, many = map(operands, SCALES)
        models = model_of(op, few, *rest), model_of(op, many, *rest), model_of(op, many, *rest, others=few)
        small, large, _ = times = [race(*model, arguments.threads) for model in models]
        cells = [f"{ours * 1e3:.3f} | {ours / theirs:.2f}" for ours, theirs in times]
        cells += [f"{growth:.1f}" for growth in large / small]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
        if any(ours > SLOWEST * theirs for ours, theirs in times):
            slow.append(name)
    if slow:
        sys.exit(f"Over {SLOWEST} times slower than ONNX Runtime: {'; '.join(slow)}")


if __name__ == "__main__":
    main()

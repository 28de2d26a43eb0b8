"""Times a message-passing layer and a sorted segment sum, in stepwell and in TensorFlow.

    python benchmarks/segments.py [--threads N] [--nodes N] [--edges N] [--repeats N]

Both run the same graph, with dynamic sizes, on the same number of threads, and must agree. TensorFlow is
given its own tensors, so that it copies nothing. Each is timed at a tenth of the nodes and edges, and at all
of them. It needs tensorflow-cpu.
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"

import numpy as np
import tensorflow as tf

import stepwell

FEATURES = 64
rng = np.random.default_rng(0)


def floats(*shape):
    return rng.standard_normal(shape, np.float32)


def message_passing(nodes, senders, receivers):
    messages = tf.nn.relu(tf.gather(nodes, senders) @ (floats(FEATURES, FEATURES) / 8) + floats(FEATURES))
    return tf.math.unsorted_segment_mean(messages, receivers, tf.shape(nodes)[0])


def random_graph(nodes, edges):
    senders, receivers = rng.integers(0, nodes, (2, edges), np.int32)
    return {"nodes": floats(nodes, FEATURES), "senders": senders, "receivers": receivers}


def sorted_rows(segments, rows):
    return {"data": floats(rows, FEATURES), "ids": np.sort(rng.integers(0, segments, rows, np.int32))}


WORKLOADS = {
    "message passing": (message_passing, random_graph),
    "sorted segment_sum": (tf.math.segment_sum, sorted_rows),
}


def compiled(function, example, threads):
    """The function as TensorFlow traces it, and stepwell's model of that graph."""
    specs = [tf.TensorSpec((None, *x.shape[1:]), x.dtype, name) for name, x in example.items()]
    traced = tf.function(function, autograph=False).get_concrete_function(*specs)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.pb"
        path.write_bytes(traced.graph.as_graph_def().SerializeToString())
        return traced, stepwell.compile(path, outputs=[traced.outputs[0].name], threads=threads)


def median_ms(repeats, run, inputs):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        run(*inputs)
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--nodes", type=int, default=100_000)
    parser.add_argument("--edges", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=9)
    options = parser.parse_args()
    tf.config.threading.set_intra_op_parallelism_threads(options.threads)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    print(f"{'':20}{'edges':>10}{'stepwell ms':>14}{'TensorFlow ms':>16}{'speed-up':>10}")
    for name, (function, make_inputs) in WORKLOADS.items():
        (traced, model), own_times = compiled(function, make_inputs(1, 1), options.threads), []
        for share in (10, 1):
            arrays = list(make_inputs(options.nodes // share, options.edges // share).values())
            tensors = [tf.constant(array) for array in arrays]
            np.testing.assert_allclose(model(*arrays), traced(*tensors), rtol=1e-4, atol=1e-4)
            ours = median_ms(options.repeats, model, arrays)
            theirs = median_ms(options.repeats, traced, tensors)
            own_times.append(ours)
            print(f"{name:20}{options.edges // share:10,}{ours:14.1f}{theirs:16.1f}{theirs / ours:9.2f}x")
        print(f"{'':20}ten times the edges take {own_times[1] / own_times[0]:.1f} times as long")


if __name__ == "__main__":
    main()

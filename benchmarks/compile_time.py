"""Time the compiler on graphs of 1,000 and 10,000 ops, and the call of a tiny model."""

import os
import time

import numpy as np

import stepwell
from stepwell import nn
from stepwell.debug.profiling import timings

OPS_PER_BLOCK = 5


def residual_stack(ops):
    """Blocks of matmul, activation, scale, sum and norm, each with weights and a scale of its own."""
    random = np.random.default_rng(0)
    with stepwell.Graph() as graph:
        x = graph.input("x", "float32", ("batch", 32))
        for block in range(ops // OPS_PER_BLOCK):
            product = nn.matmul(x, nn.constant(random.standard_normal((32, 32), np.float32)))
            x = nn.layer_norm(x + nn.relu(product) * (1 + (block + 1) / ops))
        graph.output("y", x)
    return graph.module


def main():
    os.environ["STEPWELL_CACHE"] = "off"
    tiny, x = stepwell.compile(residual_stack(OPS_PER_BLOCK)), {"x": np.ones((1, 32), np.float32)}
    print(f"one block: {np.median(timings(lambda: tiny.run(x), 1)) * 1e6:.1f} microseconds for each call")
    for ops in (1_000, 10_000):
        start = time.perf_counter()
        stepwell.compile(residual_stack(ops)).run(x)
        seconds = time.perf_counter() - start
        print(f"{ops:,} ops: {seconds:.1f} s, {seconds / ops * 1e3:.1f} ms for each")


if __name__ == "__main__":
    main()

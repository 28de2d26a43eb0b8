"""Measure a long attention's memory, and time a causal one beside PyTorch's.

python benchmarks/attention.py [--threads N]
"""

import argparse
import math
import multiprocessing
import resource
import statistics
import time

import numpy as np

import stepwell
from stepwell import nn

HEADS, DEPTH = 8, 64
LONG, CAUSAL = 8192, 4096
ROUNDS = 7


def spelled_out(q, k, v):
    return nn.softmax(q @ nn.transpose(k, order=[0, 1, 3, 2]) / math.sqrt(DEPTH)) @ v


def causal(q, k, v):
    return nn.attention(q, k, v, causal_past=0)


def compiled(function, threads):
    with stepwell.Graph() as graph:
        graph.output(
            "y", function(*(graph.input(name, "float32", ["batch", HEADS, "steps", DEPTH]) for name in "qkv"))
        )
    return stepwell.compile(graph.module, threads=threads)


def operands(steps):
    return np.random.default_rng(0).standard_normal((3, 1, HEADS, steps, DEPTH), np.float32)


def added_megabytes(function, threads):
    """By how much a call raises the peak of a new process. That includes its result."""
    model, inputs = compiled(function, threads), operands(LONG)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    model(*inputs)
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1e3


def causal_seconds(threads):
    import torch

    torch.set_num_threads(threads)
    model, inputs = compiled(causal, threads), operands(CAUSAL)
    theirs = torch.nn.functional.scaled_dot_product_attention
    engines = [lambda: model(*inputs), lambda: theirs(*torch.from_numpy(inputs), is_causal=True).numpy()]
    np.testing.assert_allclose(*(engine() for engine in engines), atol=1e-5)
    times = [[], []]
    for _ in range(ROUNDS):
        for engine, own in zip(engines, times, strict=True):
            time.sleep(0.25)  # until the other's threads have stopped spinning
            start = time.perf_counter()
            engine()
            own.append(time.perf_counter() - start)
    return map(statistics.median, times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    threads = parser.parse_args().threads
    for name, function in ("one op", nn.attention), ("separate ops", spelled_out):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(
                f"{LONG:,} tokens as {name}: {pool.apply(added_megabytes, (function, threads)):.0f} MB more"
            )
    ours, theirs = causal_seconds(threads)
    print(f"{CAUSAL:,} tokens, causal: {ours * 1e3:.0f} ms; PyTorch {theirs * 1e3:.0f} ms")


if __name__ == "__main__":
    main()

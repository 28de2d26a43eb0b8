"""Measures what a deployed model costs: starting it in a new process, and keeping it running.

    python benchmarks/startup.py MODEL.onnx INPUTS.npz [--threads N] [--rounds N]
    python benchmarks/startup.py MODEL.onnx INPUTS.npz... --endurance

The first form times each engine from before its import to its first answer, and gives the median of the
rounds and the peak resident memory. Files are in the page cache. It needs onnxruntime and openvino.
The second takes turns among the inputs, which should differ in shape, and watches memory and idle time.
An array in INPUTS.npz is named as its input is, with or without "in:" before that. Both forms need Linux.
"""

import argparse
import itertools
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np


def stepwell_load(model, saved, threads):
    import stepwell

    return stepwell.load(saved, threads=threads).run


def stepwell_cached(model, saved, threads):
    import stepwell

    return stepwell.compile(model, threads=threads).run


def onnxruntime(model, saved, threads):
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)


def openvino(model, saved, threads):
    import openvino as ov

    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    return ov.Core().compile_model(model, "CPU", settings)


ENGINES = {engine.__name__: engine for engine in (stepwell_load, stepwell_cached, onnxruntime, openvino)}


def read_inputs(path):
    arrays = np.load(path)
    return {name.removeprefix("in:"): arrays[name] for name in arrays if not name.startswith("out:")}


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3


def first_answer(arguments):
    inputs, start = read_inputs(arguments.inputs[0]), time.perf_counter()
    ENGINES[arguments.engine](arguments.model, arguments.saved, arguments.threads)(inputs)
    print(json.dumps([time.perf_counter() - start, megabytes("VmHWM")]))


def compare(arguments, saved):
    results = {name: [] for name in ENGINES}
    for _, name in itertools.product(range(arguments.rounds), ENGINES):
        command = [sys.executable, *sys.argv, "--engine", name, "--saved", saved]
        results[name].append(json.loads(subprocess.check_output(command).splitlines()[-1]))
    for name, rounds in results.items():
        seconds, peak = map(statistics.median, zip(*rounds, strict=True))
        print(f"{name:16} {seconds:6.3f} s to the first answer, {peak:4.0f} MB at its peak")


def endure(arguments, saved):
    import stepwell

    inputs = list(map(read_inputs, arguments.inputs))

    def watch(what, action, count):
        marks = []
        for k in range(count):
            action(inputs[k % len(inputs)])
            if k + 1 in (count // 10, count // 2, count):
                marks.append(f"{megabytes('VmRSS'):.1f} MB after {k + 1}")
        print(f"{what}: {', '.join(marks)}")

    watch("load, run and drop", lambda given: stepwell.load(saved, threads=arguments.threads).run(given), 200)
    model = stepwell.load(saved, threads=arguments.threads)
    watch("calls", model.run, 10_000)

    def is_right(k):
        return all(map(np.array_equal, model.run(inputs[k % len(inputs)]), expected[k % len(inputs)]))

    expected = list(map(model.run, inputs))
    with ThreadPoolExecutor(8) as pool:
        print(f"eight threads: {sum(pool.map(is_right, range(200)))} of 200 answers are the same bits")
    start = time.process_time()
    time.sleep(2)
    print(f"idle: {(time.process_time() - start) / 2:.2%} of a core")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("inputs", nargs="+")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--endurance", action="store_true")
    parser.add_argument("--engine", help=argparse.SUPPRESS)
    parser.add_argument("--saved", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.engine:
        return first_answer(arguments)
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(STEPWELL_CACHE=folder, ORT_DISABLE_TELEMETRY="1")
        saved = os.path.join(folder, "model.swell")
        subprocess.run(
            [sys.executable, "-m", "stepwell", "compile", arguments.model, "-o", saved], check=True
        )
        return (endure if arguments.endurance else compare)(arguments, saved)


if __name__ == "__main__":
    main()

"""Times engines against one another, each in a process of its own and taking turns."""

import multiprocessing
import os
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

os.environ.setdefault("STEPWELL_CACHE", "off")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def stepwell(path, threads, outputs):
    import stepwell

    return stepwell.compile(path, threads=threads, outputs=outputs).run


def onnxruntime(path, threads, outputs):
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = threads, 4
    session = onnxruntime.InferenceSession(path, settings)
    return lambda inputs: session.run(outputs, inputs)


def openvino(path, threads, outputs):
    import openvino

    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    model = openvino.Core().compile_model(path, "CPU", settings)
    request = model.create_infer_request()
    ports = {name.removesuffix(":0"): port for port in (*model.outputs, *model.inputs) for name in port.names}
    wanted = [ports[name] for name in outputs] if outputs else model.outputs

    def run(inputs):
        results = request.infer(
            {ports[k.removesuffix(":0")]: x for k, x in inputs.items()}, share_inputs=True
        )
        return [results[port] for port in wanted]

    return run


def litert(path, threads, outputs):
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(path, num_threads=threads)
    interpreter.allocate_tensors()
    sources = {detail["name"]: detail["index"] for detail in interpreter.get_input_details()}
    results = [detail["index"] for detail in interpreter.get_output_details()]

    def run(inputs):
        for name, array in inputs.items():
            interpreter.set_tensor(sources[name], array)
        interpreter.invoke()
        return list(map(interpreter.get_tensor, results))

    return run


ENGINES = {"stepwell": stepwell, "ONNX Runtime": onnxruntime, "OpenVINO": openvino, "LiteRT": litert}
_READS = {"ONNX Runtime": ".onnx", "LiteRT": ".tflite"}


@dataclass
class Result:
    seconds: float
    first_answer_seconds: float
    outputs: list


def _serve(pipe, engine, path, threads, inputs, outputs):
    start = time.perf_counter()
    try:
        run = ENGINES[engine](path, threads, outputs)
        answer = [np.array(array) for array in run(inputs)]
    except ImportError:
        raise
    except Exception:
        if engine == "stepwell":
            raise
        return pipe.send(None)  # this peer cannot run the model
    pipe.send((time.perf_counter() - start, answer))
    while duration := pipe.recv():
        times, end = [], time.perf_counter() + duration
        while len(times) < 5 or time.perf_counter() < end:
            start = time.perf_counter()
            run(inputs)
            times.append(time.perf_counter() - start)
        pipe.send(statistics.median(times[1:]))


def compete(path, inputs, threads, outputs=None, rounds=5, between=tuple):
    """Each engine that runs the model, with the median of its rounds' median times.

    `between` is called after each round, for a measurement that should meet the same noise.
    """
    context, entrants = multiprocessing.get_context("spawn"), {}
    for engine in ENGINES:
        if _READS.get(engine, Path(path).suffix) == Path(path).suffix:
            pipe, theirs = context.Pipe()
            process = context.Process(
                target=_serve, args=(theirs, engine, str(path), threads, inputs, outputs)
            )
            process.start()
            theirs.close()
            if first := pipe.recv():
                entrants[engine] = (pipe, first, [])
    for _ in range(rounds):
        for pipe, _, times in entrants.values():
            time.sleep(0.2)  # until the last engine's threads have stopped spinning
            pipe.send(0.3)
            times.append(pipe.recv())
        between()
    for pipe, _, _ in entrants.values():
        pipe.send(None)
    return {
        engine: Result(statistics.median(times), *first) for engine, (_, first, times) in entrants.items()
    }

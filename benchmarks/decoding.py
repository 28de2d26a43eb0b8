"""Time a language model's prompt and decoding beside ONNX Runtime GenAI.

    python benchmarks/decoding.py FOLDER [--threads N]

The folder is one that GenAI's model builder wrote. The engines take turns, on random tokens.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import onnxruntime_genai as genai

import stepwell

CONTEXTS, STEPS, ROUNDS = (128, 2048), 32, 3


def with_stepwell(folder, threads):
    """Gives a function that starts a conversation, and gives one that reads `tokens[first:stop]`."""
    model = stepwell.compile(folder / "model.onnx", state={"past_key_values.*": "present.*"}, threads=threads)

    def start(tokens):
        model.reset()
        return lambda first, stop: model(
            input_ids=tokens[None, first:stop], attention_mask=np.ones((1, stop), np.int64)
        )

    return start


def with_genai(folder, threads):
    genai.disable_telemetry_events()
    config = genai.Config(str(folder))
    config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": threads}}}}))
    model = genai.Model(config)
    options = genai.GeneratorParams(model)
    options.set_search_options(max_length=max(CONTEXTS) + STEPS + 1)

    def start(tokens):
        generator = genai.Generator(model, options)

        def read(first, stop):
            generator.append_tokens(tokens[first:stop].astype(np.int32))
            return generator.get_logits()

        return read

    return start


def speeds(start, context):
    """Tokens a second, for the prompt and after it."""
    read, times = start(np.random.default_rng(0).integers(0, 1000, context + STEPS)), []
    for first, stop in [(0, context), *((k, k + 1) for k in range(context, context + STEPS))]:
        began = time.perf_counter()
        read(first, stop)
        times.append(time.perf_counter() - began)
    return context / times[0], 1 / np.median(times[1:])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    engines = [make(arguments.folder, arguments.threads) for make in (with_stepwell, with_genai)]
    print("| Context | Prompt, stepwell | GenAI | Decoding, stepwell | GenAI |\n|--:|--:|--:|--:|--:|")
    for context in CONTEXTS:
        medians = np.median([[speeds(start, context) for start in engines] for _ in range(ROUNDS)], axis=0)
        print(f"| {context:,} | " + " | ".join(f"{speed:.0f}" for speed in medians.T.flat) + " |", flush=True)


if __name__ == "__main__":
    main()

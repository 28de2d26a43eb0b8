"""Generate text with GPT-2, compiled once while its key-value cache grows from empty.

pip install "optimum-onnx[onnxruntime]"
optimum-cli export onnx --model distilbert/distilgpt2 --task text-generation-with-past gpt2
python examples/gpt2.py gpt2 "The lighthouse keeper"
"""

import argparse
from pathlib import Path

import numpy as np
from transformers import AutoTokenizer

import stepwell


def greedy_tokens(model, prompt, count):
    """Yield the likeliest next token `count` times. After the prompt, each call reads only one token."""
    # Each cache input is [batch, heads, past tokens, head size].
    cache = {
        spec.name: np.zeros((1, spec.shape[1], 0, spec.shape[3]), spec.dtype)
        for spec in model.inputs
        if spec.name.startswith("past_key_values")
    }
    tokens, seen = prompt, 0
    for _ in range(count):
        start, seen = seen, seen + len(tokens)
        inputs = {
            "input_ids": [tokens],
            "attention_mask": [[1] * seen],
            "position_ids": [list(range(start, seen))],
        }
        logits, *present = model.run(inputs | cache)
        cache = dict(zip(cache, present, strict=True))
        tokens = [int(logits[0, -1].argmax())]
        yield tokens[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="holds model.onnx and the tokenizer's files")
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=40, help="how many to generate")
    arguments = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(arguments.folder)
    model = stepwell.compile(arguments.folder / "model.onnx")
    prompt = tokenizer.encode(arguments.prompt)
    print(tokenizer.decode([*prompt, *greedy_tokens(model, prompt, arguments.tokens)]))


if __name__ == "__main__":
    main()

"""Chat with SmolLM2-135M-Instruct. One compile serves prompts and tokens, and the model keeps its cache.

pip install torch transformers
python examples/chat.py "Why is the sky blue?" "And sunsets?"
python examples/chat.py --model my_export/model.onnx "Why is the sky blue?"
"""

import argparse
from pathlib import Path

import numpy as np
from transformers import AutoTokenizer, TextStreamer

import stepwell

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"
SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
START, END = "<|im_start|>", "<|im_end|>"


def sample(logits, temperature, top_p, rng):
    """Draw from the fewest likeliest tokens whose chances add up to `top_p`."""
    if temperature == 0:
        return int(logits.argmax())
    order = np.argsort(-logits)
    chances = np.exp((logits[order].astype(np.float64) - logits.max()) / temperature)
    totals = np.cumsum(chances)
    kept = chances[: np.searchsorted(totals, top_p * totals[-1]) + 1]
    return int(order[rng.choice(len(kept), p=kept / kept.sum())])


def exported_from_pytorch():
    """The checkpoint as a program whose cache passes in and out as plain tensors."""
    import torch
    from transformers import AutoModelForCausalLM, DynamicCache

    class Decoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = AutoModelForCausalLM.from_pretrained(REPO, dtype=torch.float32)

        def forward(self, input_ids, past):
            cache = DynamicCache(past, config=self.model.config)
            logits = self.model(input_ids, past_key_values=cache, logits_to_keep=1).logits
            return {"logits": logits, "present": [(layer.keys, layer.values) for layer in cache.layers]}

    decoder, any_length = Decoder().eval(), torch.export.Dim.DYNAMIC
    config = decoder.model.config
    shape = (1, config.num_key_value_heads, 3, config.head_dim)
    past = [(torch.zeros(shape), torch.zeros(shape)) for _ in range(config.num_hidden_layers)]
    lengths = {"input_ids": {1: any_length}, "past": [({2: any_length}, {2: any_length})] * len(past)}
    with torch.no_grad():
        return torch.export.export(decoder, (torch.zeros(1, 2, dtype=int), past), dynamic_shapes=lengths)


class Chat:
    def __init__(self, model, tokenizer, choose):
        self.model = model
        self.tokenizer = tokenizer
        self.choose = choose
        self.seen = 0
        """How many tokens the model's cache holds."""
        self.unread = tokenizer.encode(f"{START}system\n{SYSTEM}")

    def next_logits(self):
        """Give the model the tokens that it has not read."""
        total = self.seen + len(self.unread)
        inputs = {
            "input_ids": [self.unread],
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": [np.arange(self.seen, total)],  # some exports work these out from the mask
        }
        logits = self.model.run({spec.name: inputs[spec.name] for spec in self.model.inputs})[0]
        self.seen = total
        self.unread = []
        return logits[0, -1]

    def reply(self, message, most_tokens):
        """Yield the reply's tokens as they come."""
        self.unread += self.tokenizer.encode(f"{END}\n{START}user\n{message}{END}\n{START}assistant\n")
        for _ in range(most_tokens):
            token = self.choose(self.next_logits())
            if token == self.tokenizer.eos_token_id:
                return
            self.unread.append(token)
            yield token


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("messages", nargs="+", help="each is answered in turn")
    parser.add_argument(
        "--model", type=Path, help="an ONNX export, with its tokenizer beside it; needs no PyTorch"
    )
    parser.add_argument("--weights", choices=["float16", "int8", "int4"], help="narrows a float model")
    parser.add_argument("--tokens", type=int, default=200, help="the most in one reply")
    parser.add_argument("--temperature", type=float, default=0.2, help="0 takes the likeliest token")
    parser.add_argument("--top-p", type=float, default=0.9)
    parser.add_argument("--seed", type=int)
    arguments = parser.parse_args()

    if arguments.model:
        source, state = arguments.model, {"past_key_values.*": "present.*"}
    else:
        source, state = exported_from_pytorch(), {"past_*": "present_*"}
    model = stepwell.compile(source, state=state, weights=arguments.weights)
    tokenizer = AutoTokenizer.from_pretrained(arguments.model.parent if arguments.model else REPO)

    rng = np.random.default_rng(arguments.seed)
    chat = Chat(model, tokenizer, lambda logits: sample(logits, arguments.temperature, arguments.top_p, rng))
    streamer = TextStreamer(tokenizer, skip_special_tokens=True)
    for message in arguments.messages:
        for token in chat.reply(message, arguments.tokens):
            streamer.put(np.array([token]))
        streamer.end()


if __name__ == "__main__":
    main()

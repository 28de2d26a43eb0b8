"""Embed sentences with all-MiniLM-L6-v2. Needs `pip install huggingface_hub tokenizers`."""

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import stepwell

REPO = "Xenova/all-MiniLM-L6-v2"
model = stepwell.compile(hf_hub_download(REPO, "onnx/model.onnx"))
tokenizer = Tokenizer.from_file(hf_hub_download(REPO, "tokenizer.json"))


def embed(sentence):
    encoded = tokenizer.encode(sentence)
    ids = np.array([encoded.ids[: sum(encoded.attention_mask)]])  # any length runs, so drop the padding
    tokens = model(input_ids=ids, attention_mask=np.ones_like(ids), token_type_ids=np.zeros_like(ids))
    vector = tokens[0].mean(axis=0)
    return vector / np.linalg.norm(vector)


cat, kitten, prices = map(embed, ["A cat sleeps on the mat.", "The kitten is napping.", "Prices rose in May."])
print(f"{cat @ kitten:.2f} {cat @ prices:.2f}")

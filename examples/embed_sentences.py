"""Embed sentences with all-MiniLM-L6-v2. Needs `pip install huggingface_hub 'tokenizers>=1'`."""

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import stepwell

REPO = "Xenova/all-MiniLM-L6-v2"
model = stepwell.compile(hf_hub_download(REPO, "onnx/model.onnx"))
tokenizer = Tokenizer.from_pretrained(REPO)
tokenizer.padding = None  # one compile serves every length


def embed(sentence):
    ids = np.array([tokenizer.compile().encode(sentence).ids])
    tokens = model(input_ids=ids, attention_mask=np.ones_like(ids), token_type_ids=np.zeros_like(ids))
    vector = tokens[0].mean(axis=0)
    return vector / np.linalg.norm(vector)


cat, kitten, prices = map(
    embed, ["A cat sleeps on the mat.", "The kitten is napping.", "Prices rose in May."]
)
print(f"{cat @ kitten:.2f} {cat @ prices:.2f}")

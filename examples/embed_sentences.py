"""Embed sentences with all-MiniLM-L6-v2. Needs `pip install transformers`."""

import numpy as np
from huggingface_hub import hf_hub_download
from transformers import AutoTokenizer

import stepwell

REPO = "Xenova/all-MiniLM-L6-v2"
model = stepwell.compile(hf_hub_download(REPO, "onnx/model.onnx"))
tokenizer = AutoTokenizer.from_pretrained(REPO)


def embed(sentence):
    ids = np.array([tokenizer.encode(sentence)])  # with no padding: one compile serves every length
    tokens = model(input_ids=ids, attention_mask=np.ones_like(ids), token_type_ids=np.zeros_like(ids))
    vector = tokens[0].mean(axis=0)
    return vector / np.linalg.norm(vector)


cat, kitten, prices = map(
    embed, ["A cat sleeps on the mat.", "The kitten is napping.", "Prices rose in May."]
)
print(f"{cat @ kitten:.2f} {cat @ prices:.2f}")

"""Embed sentences with all-MiniLM-L6-v2. Needs `pip install huggingface_hub tokenizers`."""

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import stepwell

REPO = "Xenova/all-MiniLM-L6-v2"
model = stepwell.compile(hf_hub_download(REPO, "onnx/model.onnx"))
tokenizer = Tokenizer.from_file(hf_hub_download(REPO, "tokenizer.json"))
tokenizer.enable_padding()

batch = tokenizer.encode_batch(["A cat sleeps on the mat.", "The kitten is napping.", "Prices rose in May."])
ids, mask = np.array([e.ids for e in batch]), np.array([e.attention_mask for e in batch])
tokens = model(input_ids=ids, attention_mask=mask, token_type_ids=np.zeros_like(ids))
vectors = (tokens * mask[..., None]).sum(axis=1)
vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
print((vectors @ vectors.T).round(2))

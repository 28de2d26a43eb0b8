"""Counting n-grams of token ids."""

from __future__ import annotations

import numpy as np

from stepwell.dialects import arith, nn, tensor
from stepwell.dialects.define import check
from stepwell.errors import UnsupportedError
from stepwell.frontends.onnx.node import Node, converts
from stepwell.ir import Value
from stepwell.ir.types import F32, I64

_MODES = {"TF": (False, False), "IDF": (True, True), "TFIDF": (False, True)}
"""Whether a count stops at 1, and whether it is weighted."""


@converts("TfIdfVectorizer")
def tf_idf_vectorizer(node: Node) -> Value:
    if "pool_strings" in node.attributes:
        raise UnsupportedError("strings are not supported")
    check(node.x.rank in (1, 2), f"the tokens must have rank 1 or 2, but are {node.x.type}")
    tokens = arith.cast(node.x if node.x.rank == 2 else nn.unsqueeze(node.x, axes=[0]), I64)
    counts = []
    for n, listed in enumerate(np.split(np.array(node["pool_int64s"], I64), node["ngram_counts"][1:]), 1):
        grams = tensor.constant(listed.reshape(-1, n))
        is_counted = node["min_gram_length"] <= n <= node["max_gram_length"]
        steps = (1 if n == 1 else node["max_skip_count"] + 1) * is_counted
        counts.append(_occurrences(tokens, grams, steps))
    places = np.array(node["ngram_indexes"], I64)
    zeros = nn.full(arith.scalar(0, F32), shape=[tokens.shape[0], int(places.max()) + 1])
    found = nn.concat(*counts, axis=1)
    columns = tensor.broadcast_to(tensor.constant(places), found.shape)
    result = nn.put_along_axis(zeros, columns, found, axis=1, combine="add")
    is_capped, is_weighted = node.choice("mode", _MODES)
    result = arith.minimum(result, 1) if is_capped else result
    result = result * tensor.constant(node["weights"], F32) if is_weighted and node.get("weights") else result
    return result if node.x.rank == 2 else nn.squeeze(result, axes=[0])


def _occurrences(tokens: Value, grams: Value, steps: int) -> Value:
    """How often each row of tokens holds each gram, with its items from 1 to `steps` places apart."""
    (rows, length), (count, n) = tokens.shape, grams.shape
    grid = [rows, count, steps, length, n]
    places = nn.positions(grid, 3) + (nn.positions(grid, 2) + 1) * nn.positions(grid, 4)
    is_same = arith.equal(tensor.gather(tokens, places, axes=[0, None]), tensor.spread(grams, grid, [1, 4]))
    is_found = tensor.reduce(is_same & (places < length), axes=[4], combine="min")
    return tensor.reduce(arith.cast(is_found, F32), axes=[2, 3], combine="add")

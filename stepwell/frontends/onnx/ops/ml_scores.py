"""What the predictors of `ai.onnx.ml` share: rows in, and transformed scores and labels out."""

from __future__ import annotations

import math
from collections.abc import Callable

from stepwell.dialects import arith, nn, tensor
from stepwell.dialects.define import check
from stepwell.frontends.onnx.node import Node
from stepwell.ir import DType, Value
from stepwell.ir.types import F32, I64

Transform = Callable[[Value], Value]

_ZERO = 1e-7
"""A score this small counts as absent in SOFTMAX_ZERO, as in ONNX Runtime."""


def unchanged(scores: Value) -> Value:
    return scores


def _softmax_of_nonzeros(scores: Value) -> Value:
    is_zero = abs(scores) <= _ZERO
    return arith.where(is_zero, 0, nn.softmax(arith.where(is_zero, -math.inf, scores)))


def _probit(scores: Value) -> Value:
    return nn.erf_inv(scores * 2 - 1) * math.sqrt(2)


TRANSFORMS: dict[str, Transform] = {
    "NONE": unchanged,
    "SOFTMAX": nn.softmax,
    "LOGISTIC": nn.sigmoid,
    "SOFTMAX_ZERO": _softmax_of_nonzeros,
    "PROBIT": _probit,
}
"""In the order in which `TreeEnsemble` numbers them."""


def transform_of(node: Node) -> Transform:
    transform: Transform = node.choice("post_transform", TRANSFORMS, "NONE")
    return transform


def rows_of(node: Node, dtype: DType = F32) -> Value:
    """The input as a matrix. A vector is one row."""
    check(node.x.rank in (1, 2), f"the features must have rank 1 or 2, but are {node.x.type}")
    return arith.cast(node.x if node.x.rank == 2 else nn.unsqueeze(node.x, axes=[0]), dtype)


def both_classes(score: Value, *, is_probability: bool) -> Value:
    """The scores of two classes, from a column of those of the second."""
    return nn.concat(1 - score if is_probability else -score, score, axis=1)


def best_of(scores: Value) -> Value:
    return nn.arg_reduce(scores, combine="max", axis=1)


class Classes:
    """The labels of a classifier."""

    def __init__(self, node: Node, attribute: str) -> None:
        self.node = node
        self.numbers = node.get(attribute, [])
        self.count = len(self.numbers) + len(node.get("classlabels_strings", []))
        check(self.count, "it has no class labels")

    def labels(self, chosen: Value) -> Value | None:
        """The labels at these positions. Strings are refused only if something reads them."""
        if self.numbers:
            return tensor.gather(tensor.constant(self.numbers, I64), arith.cast(chosen, I64), axes=[None])
        reason = "holds class labels that are strings, which are not supported; choose the scores as outputs"
        self.node.scope.model.refused[self.node.proto.output[0]] = reason
        return None

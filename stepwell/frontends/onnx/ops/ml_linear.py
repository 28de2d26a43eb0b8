"""The linear models and support vector machines of `ai.onnx.ml`."""

from __future__ import annotations

import numpy as np

from stepwell.dialects import arith, nn, tensor
from stepwell.dialects.define import check
from stepwell.frontends.onnx.node import Node, converts
from stepwell.frontends.onnx.ops.ml_scores import (
    Classes,
    best_of,
    both_classes,
    rows_of,
    transform_of,
    unchanged,
)
from stepwell.ir import Array, Dim, Value
from stepwell.ir.types import F32, F64, I32

_KERNELS = {"LINEAR": "linear", "POLY": "polynomial", "RBF": "rbf", "SIGMOID": "sigmoid"}

_LEAST_PROBABILITY = 1e-7
"""LIBSVM keeps the probability of one class against another this far from 0 and 1."""


def _matrix(node: Node, name: str, rows: int) -> Array:
    listed = np.array(node[name], F32)
    check(rows > 0 and listed.size % rows == 0, f"its {listed.size} {name} do not fill {rows} rows")
    return listed.reshape(rows, -1)


def _vector(node: Node, name: str, size: Dim) -> Value:
    listed = np.array(node[name], F32)
    check(listed.size == size, f"its {name} has {listed.size} numbers, where {size} are needed")
    return tensor.constant(listed)


def _linear_scores(node: Node, count: int) -> Value:
    weights = tensor.constant(_matrix(node, "coefficients", count).T)
    scores = nn.matmul(rows_of(node), weights)
    return scores + _vector(node, "intercepts", count) if node.get("intercepts") else scores


@converts("ai.onnx.ml.LinearRegressor")
def linear_regressor(node: Node) -> Value:
    return transform_of(node)(_linear_scores(node, node.get("targets", 1)))


@converts("ai.onnx.ml.LinearClassifier")
def linear_classifier(node: Node) -> list[Value | None]:
    classes, transform = Classes(node, "classlabels_ints"), transform_of(node)
    count = len(node.get("intercepts", ())) or classes.count
    scores = _linear_scores(node, count)
    if (count, classes.count) == (1, 2):
        chosen = nn.squeeze(scores > 0, axes=[1])
        return [
            classes.labels(chosen),
            transform(both_classes(scores, is_probability=transform is unchanged)),
        ]
    check(count == classes.count, f"it has {count} intercepts for {classes.count} classes")
    return [classes.labels(best_of(scores)), transform(scores)]


def _kernel_values(node: Node, count: int, vectors: str = "support_vectors") -> Value:
    """The kernel between each row and each of the `count` support vectors, or else the coefficients.

    It is in float64, since the terms of a machine's sum mostly cancel.
    """
    kind = node.choice("kernel_type", _KERNELS, "LINEAR")
    gamma, offset, degree = node.get("kernel_params") or (0.0, 0.0, 0.0)
    matrix = tensor.constant(_matrix(node, vectors, count))
    kind = kind if vectors == "support_vectors" else "linear"
    values = nn.svm_kernel(rows_of(node), matrix, kind=kind, gamma=gamma, offset=offset, degree=degree)
    return arith.cast(values, F64)


def _with_rho(node: Node, sums: Value) -> Value:
    return arith.cast(sums + arith.cast(_vector(node, "rho", sums.shape[1]), F64), F32)


@converts("ai.onnx.ml.SVMRegressor")
def svm_regressor(node: Node) -> Value:
    if count := node.get("n_supports", 0):
        weights = nn.unsqueeze(_vector(node, "coefficients", count), axes=[1])
        scores = nn.matmul(_kernel_values(node, count), arith.cast(weights, F64))
    else:
        scores = _kernel_values(node, 1, "coefficients")
    scores = _with_rho(node, scores)
    signs = arith.where(scores > 0, arith.scalar(1, F32), -1)
    return transform_of(node)(signs if node.flag("one_class") else scores)


def _pair_scores(node: Node, counts: Array) -> Value:
    """The score of each class against each later one, [rows, pairs].

    A class's support vectors have a row of coefficients for each other class, and count in no other pair.
    """
    classes, total = len(counts), int(counts.sum())
    coefficients = _matrix(node, "coefficients", classes - 1)
    check(coefficients.shape[1] == total, f"its coefficients do not fit {total} support vectors")
    ranks = np.arange(counts.max())
    is_real = ranks < counts[:, None]
    own = np.where(is_real, (np.cumsum(counts) - counts)[:, None] + ranks, 0)
    by_class = nn.take(_kernel_values(node, total), tensor.constant(own), axis=1)
    weights = tensor.constant(coefficients[:, own] * is_real, F64)
    sums = nn.einsum(by_class, weights, equation="rcv,ocv->rco")
    sums = nn.reshape(sums, shape=[sums.shape[0], classes * (classes - 1)])
    first, second = np.triu_indices(classes, 1)
    halves = [first * (classes - 1) + second - 1, second * (classes - 1) + first]
    of_first, of_second = (nn.take(sums, tensor.constant(half), axis=1) for half in halves)
    return _with_rho(node, of_first + of_second)


def _as_table(upper: Value, lower: Value, classes: int) -> Value:
    """[rows, classes, classes], from what each pair has above and below the diagonal, which holds zeros."""
    first, second = np.triu_indices(classes, 1)
    places = np.zeros((classes, classes), I32)
    places[first, second] = 1 + np.arange(len(first))
    places[second, first] = 1 + len(first) + np.arange(len(first))
    listed = nn.pad(nn.concat(upper, lower, axis=1), low=[0, 1], high=[0, 0])
    return nn.take(listed, tensor.constant(places), axis=1)


@converts("ai.onnx.ml.SVMClassifier")
def svm_classifier(node: Node) -> list[Value | None]:
    classes, transform = Classes(node, "classlabels_ints"), transform_of(node)
    counts = np.array(node.get("vectors_per_class", []), int)
    if not counts.any():
        scores = arith.cast(_kernel_values(node, classes.count, "coefficients") + node["rho"][0], F32)
        return [classes.labels(best_of(scores)), transform(scores)]
    is_valid = len(counts) == classes.count > 1 and counts.min() >= 0
    check(is_valid, f"its vectors_per_class do not fit {classes.count} classes")
    scores = _pair_scores(node, counts)
    wins = arith.cast(scores > 0, I32)
    votes = nn.reduce(_as_table(wins, 1 - wins, classes.count), combine="add", axes=[2])
    if node.get("prob_a"):
        pairs = len(node["rho"])
        odds = scores * _vector(node, "prob_a", pairs) + _vector(node, "prob_b", pairs)
        chances = arith.minimum(arith.maximum(nn.sigmoid(-odds), _LEAST_PROBABILITY), 1 - _LEAST_PROBABILITY)
        scores = nn.couple_pairs(_as_table(chances, 1 - chances, classes.count))
    elif classes.count == 2:
        scores = both_classes(scores, is_probability=False)
    return [classes.labels(best_of(votes)), transform(scores)]

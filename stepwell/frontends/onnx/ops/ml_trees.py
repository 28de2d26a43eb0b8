"""The tree ensembles of `ai.onnx.ml`, in both of their encodings."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from stepwell.dialects import arith, nn, tensor
from stepwell.dialects.define import check
from stepwell.frontends.onnx.node import Node, converts
from stepwell.frontends.onnx.ops.ml_forest import Mode, Trees, scores_of
from stepwell.frontends.onnx.ops.ml_scores import (
    TRANSFORMS,
    Classes,
    best_of,
    both_classes,
    rows_of,
    transform_of,
)
from stepwell.ir import Array, Value
from stepwell.ir.types import F32, F64

_AGGREGATES = {"AVERAGE": "mean", "SUM": "add", "MIN": "min", "MAX": "max"}
"""In the order in which `TreeEnsemble` numbers them."""

_LEAF = -1
_MODES = {"LEAF": _LEAF} | {f"BRANCH_{mode.name}": mode for mode in Mode if mode != Mode.MEMBER}


def _numbers(node: Node, name: str, dtype: Any = int, count: int | None = None) -> Array:
    """A list of numbers, which version 3 may also give as a tensor, to keep them in float64."""
    listed = np.ravel(np.array(node.get(f"{name}_as_tensor", node.get(name, [])), dtype))
    check(count in (None, len(listed)), f"its {name} has {len(listed)} items, where {count} are needed")
    return listed


def _missing_is_true(node: Node, count: int) -> Array:
    name = "nodes_missing_value_tracks_true"
    return _numbers(node, name, bool, count) if node.get(name) else np.zeros(count, bool)


def _with_ids(node: Node, votes: str) -> Trees:
    """The older encoding, in which a node is named by a tree's id and its own, and leaves are nodes too."""
    names = node["nodes_modes"]
    check(set(names) <= set(_MODES), "a tree names a kind of test that does not exist")
    modes, count = np.array([_MODES[name] for name in names], int), len(names)
    tree_ids, own_ids = (
        _numbers(node, "nodes_treeids", int, count),
        _numbers(node, "nodes_nodeids", int, count),
    )
    is_branch = modes != _LEAF
    numbers = np.empty(count, int)
    numbers[np.argsort(is_branch, kind="stable")] = 1 + np.arange(count)
    leaf_count = 1 + count - int(is_branch.sum())
    by_id = dict(zip(zip(tree_ids.tolist(), own_ids.tolist(), strict=True), numbers.tolist(), strict=True))
    check(len(by_id) == count, "two nodes of a tree have one id")

    def numbered(trees: Array, nodes: Array) -> Array:
        found = np.array([by_id.get(ids, 0) for ids in zip(trees.tolist(), nodes.tolist(), strict=True)], int)
        check(found.all(), "a tree names a node that does not exist")
        return found

    def of_branches(name: str, dtype: Any = int) -> Any:
        return _numbers(node, name, dtype, count)[is_branch]

    weights = _numbers(node, f"{votes}_weights", F64)
    voters = numbered(
        *(_numbers(node, f"{votes}_{ids}", int, len(weights)) for ids in ("treeids", "nodeids"))
    )
    is_vote = voters < leaf_count  # old exporters give branches weights too, which never count
    return Trees(
        roots=numbers[np.unique(tree_ids, return_index=True)[1]],
        leaf_count=leaf_count,
        modes=modes[is_branch],
        features=of_branches("nodes_featureids"),
        thresholds=of_branches("nodes_values", F64),
        members={},
        missing_is_true=_missing_is_true(node, count)[is_branch],
        if_true=numbered(tree_ids[is_branch], of_branches("nodes_truenodeids")),
        if_false=numbered(tree_ids[is_branch], of_branches("nodes_falsenodeids")),
        vote_leaves=voters[is_vote],
        vote_targets=_numbers(node, f"{votes}_ids", int, len(weights))[is_vote],
        vote_weights=weights[is_vote],
    )


def _with_positions(node: Node) -> Trees:
    """The encoding of version 5, in which branches and leaves are positions in lists of their own."""
    modes, weights = _numbers(node, "nodes_modes"), _numbers(node, "leaf_weights", F64)
    count, leaves = len(modes), len(weights)

    def numbered(positions: Array, is_leaf: Array | bool) -> Array:
        exists = (positions >= 0) & (positions < np.where(is_leaf, leaves, count))
        check(exists.all(), "a tree names a node that does not exist")
        return positions + np.where(is_leaf, 1, 1 + leaves)

    def children(side: str) -> Array:
        is_leaf = _numbers(node, f"nodes_{side}leafs", bool, count)
        return numbered(_numbers(node, f"nodes_{side}nodeids", int, count), is_leaf)

    listed, with_sets = _numbers(node, "membership_values", F64), np.flatnonzero(modes == Mode.MEMBER)
    sets = np.split(listed, np.flatnonzero(np.isnan(listed)))
    check(len(sets) >= len(with_sets), f"it has {len(with_sets)} tests of membership, but fewer sets")
    return Trees(
        roots=numbered(_numbers(node, "tree_roots"), False),
        leaf_count=1 + leaves,
        modes=modes,
        features=_numbers(node, "nodes_featureids", int, count),
        thresholds=_numbers(node, "nodes_splits", F64, count),
        members=dict(zip(with_sets.tolist(), sets, strict=False)),
        missing_is_true=_missing_is_true(node, count),
        if_true=children("true"),
        if_false=children("false"),
        vote_leaves=1 + np.arange(leaves),
        vote_targets=_numbers(node, "leaf_targetids", int, leaves),
        vote_weights=weights,
    )


def _aggregated(node: Node, trees: Trees, targets: int, aggregate: str) -> Value:
    x = rows_of(node, F64 if node.x.dtype == F64 else F32)
    if aggregate == "mean":
        return scores_of(trees, x, targets, "add") / len(trees.roots)
    return scores_of(trees, x, targets, aggregate)


def _with_bases(scores: Value, bases: Array) -> Value:
    targets = scores.shape[1]
    check(len(bases) in (0, 1, targets), f"it has {len(bases)} base values for {targets} targets")
    return scores + tensor.constant(bases, scores.dtype) if len(bases) else scores


@converts("ai.onnx.ml.TreeEnsemble")
def tree_ensemble(node: Node) -> Value:
    aggregate = node.choice("aggregate_function", dict(enumerate(_AGGREGATES.values())), 1)
    transform = node.choice("post_transform", dict(enumerate(TRANSFORMS.values())), 0)
    scores = _aggregated(node, _with_positions(node), node["n_targets"], aggregate)
    return arith.cast(transform(scores), node.x.dtype)


@converts("ai.onnx.ml.TreeEnsembleRegressor")
def regressor(node: Node) -> Value:
    aggregate = node.choice("aggregate_function", _AGGREGATES, "SUM")
    scores = _aggregated(node, _with_ids(node, "target"), node["n_targets"], aggregate)
    return arith.cast(transform_of(node)(_with_bases(scores, _numbers(node, "base_values", F64))), F32)


@converts("ai.onnx.ml.TreeEnsembleClassifier")
def classifier(node: Node) -> list[Value | None]:
    classes, transform = Classes(node, "classlabels_int64s"), transform_of(node)
    trees, bases = _with_ids(node, "class"), _numbers(node, "base_values", F64)
    voted_for = np.unique(trees.vote_targets)
    if classes.count == 2 and len(voted_for) == 1:
        # Exporters give two classes one score, that of the second, under either id.
        trees = replace(trees, vote_targets=np.zeros_like(trees.vote_targets))
        score = _with_bases(_aggregated(node, trees, 1, "add"), bases[-1:])
        is_probability = node.get("post_transform", "NONE") in ("NONE", "PROBIT")
        is_probability &= bool(np.all(trees.vote_weights >= 0))
        chosen = nn.squeeze(score > (0.5 if is_probability else 0), axes=[1])
        scores = both_classes(score, is_probability=is_probability)
    else:
        scores = _with_bases(_aggregated(node, trees, classes.count, "add"), bases)
        chosen = best_of(scores)
    return [classes.labels(chosen), arith.cast(transform(scores), F32)]

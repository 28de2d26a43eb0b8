"""From trees with ONNX's seven kinds of test to the tables of `nn.decision_forest`, which has one.

That test is `column <= threshold`, which NaN fails. A column is a feature or its negation, so NaN can be
sent either way, and `<` is `<=` the next float down. A set of values is searched by halving.
"""

from __future__ import annotations

import enum
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stepwell.dialects import arith, nn, tensor
from stepwell.dialects.define import check, within_limits
from stepwell.dialects.tensor_numpy import identity
from stepwell.ir import Array, DType, TensorType, Value, dims
from stepwell.ir.types import I32

MOST_LEVELS = 10_000

_TREES_PER_BATCH = 32
_NODE = np.dtype(np.uint32)


class Mode(enum.IntEnum):
    """A branch's test, as `TreeEnsemble` numbers them."""

    LEQ, LT, GTE, GT, EQ, NEQ, MEMBER = range(7)


@dataclass(frozen=True)
class Trees:
    """An ensemble as a file gives it. Nodes are numbered with the leaves first, and then the branches.

    Node 0 is a leaf that has no votes.
    """

    roots: Array
    leaf_count: int

    modes: Array
    features: Array
    thresholds: Array
    members: Mapping[int, Array]
    """The set of each branch whose mode is MEMBER."""
    missing_is_true: Array
    if_true: Array
    if_false: Array

    # A leaf has any number of votes, each a weight for one target.
    vote_leaves: Array
    vote_targets: Array
    vote_weights: Array


class _Test(NamedTuple):
    """Go to `first` if `sign * x[feature] <= limit`, and to `second` otherwise. Each part may be an array."""

    feature: Any
    sign: Any
    limit: Any
    first: Any
    second: Any


def scores_of(trees: Trees, x: Value, targets: int, combine: str) -> Value:
    """The votes of the leaves that each row reaches, combined for each target. No vote gives 0."""
    _check_numbers(trees, targets)
    tests = _as_tests(trees, x.dtype)
    children = np.stack([tests.first, tests.second], axis=1).astype(I32)
    heights, sole_targets = _survey(trees, children, targets)
    # Boosted trees each vote for one target, and need not carry zeros for the others.
    groups = targets if np.all(sole_targets[trees.roots] >= 0) else 1
    # The forest's nodes are copies: of node 0, of each root, and of each branch's two children side by side.
    originals = np.concatenate([[0], trees.roots, children[trees.leaf_count :].ravel()])
    is_leaf = originals < trees.leaf_count
    second_children = 2 + len(trees.roots) + 2 * (originals - trees.leaf_count)
    roots = _in_batches(sole_targets[trees.roots] % groups, groups, heights[trees.roots])
    used, columns = np.unique(tests.feature * 2 + (tests.sign < 0), return_inverse=True)
    features = nn.take(x, tensor.constant(used // 2), axis=1, wrap=False)
    combined = nn.decision_forest(
        features * tensor.constant(1 - used % 2 * 2, x.dtype),
        tensor.constant(roots, _NODE),
        tensor.constant(heights[originals[roots]].max(axis=(1, 2))),
        tensor.constant(columns[originals], _NODE),
        tensor.constant(_rounded_down(tests.limit, x.dtype)[originals]),
        tensor.constant(np.where(is_leaf, np.arange(len(originals)), second_children), _NODE),
        tensor.constant(originals * is_leaf, _NODE),
        tensor.constant(_leaf_values(trees, targets // groups, combine, x.dtype)),
        combine=combine,
    )
    scores = nn.reshape(combined, shape=[x.shape[0], targets])
    return scores if combine == "add" else arith.where(nn.is_inf(scores), 0, scores)


def _check_numbers(trees: Trees, targets: int) -> None:
    check(len(trees.roots) and targets > 0, "it has no trees or no targets")
    within_limits(TensorType(I32, (len(trees.roots), targets)))
    for what, numbers, limit in [
        ("feature", trees.features, dims.MAX_SIZE),
        ("kind of test", trees.modes, len(Mode)),
        ("target", trees.vote_targets, targets),
    ]:
        check(np.all((numbers >= 0) & (numbers < limit)), f"a tree names a {what} that does not exist")


def _rounded_down(limits: Array, dtype: DType, *, strictly: bool = False) -> Array:
    """The largest numbers of a type that are at most, or strictly below, these. NaN where there is none."""
    with np.errstate(over="ignore"):
        nearest = limits.astype(dtype)
        below = np.where(nearest == -np.inf, np.nan, np.nextafter(nearest, dtype.type(-np.inf)))
    return np.where(nearest >= limits if strictly else nearest > limits, below, nearest)


def _as_tests(trees: Trees, dtype: DType) -> _Test:
    """The arrays of all nodes' tests: the leaves', the branches', and those that search sets."""
    # Where NaN is to count as true, the opposite is tested and the children change places.
    flips = trees.missing_is_true
    signs = np.where(np.isin(trees.modes, (Mode.GTE, Mode.GT)) ^ flips, -1, 1)
    is_strict = np.isin(trees.modes, (Mode.LT, Mode.GT)) ^ flips
    limits = trees.thresholds * signs
    limits = np.where(is_strict, _rounded_down(limits, dtype, strictly=True), limits)
    first, second = np.where(flips, [trees.if_false, trees.if_true], [trees.if_true, trees.if_false])
    branches = np.column_stack(_Test(trees.features, signs, limits, first, second))

    own = np.arange(trees.leaf_count)
    leaves = np.column_stack(np.broadcast_arrays(*_Test(0, 1, np.nan, own, own)))
    searches = _Searches(len(leaves) + len(branches))
    for branch in np.flatnonzero(trees.modes >= Mode.EQ):
        branches[branch] = searches.for_branch(trees, int(branch))
    table = np.concatenate([leaves, branches, np.reshape(searches.added, (-1, len(_Test._fields)))])
    found = _Test(*table.T)
    return _Test(found.feature.astype(int), found.sign, found.limit, found.first, found.second)


class _Searches:
    """Makes the extra nodes that find out whether a feature is in a set."""

    def __init__(self, first_number: int) -> None:
        self.first_number = first_number
        self.added: list[_Test] = []

    def add(self, test: _Test) -> int:
        self.added.append(test)
        return self.first_number + len(self.added) - 1

    def for_branch(self, trees: Trees, branch: int) -> _Test:
        feature, mode = trees.features[branch], trees.modes[branch]
        members = np.unique(trees.members[branch] if mode == Mode.MEMBER else trees.thresholds[branch])
        members = members[~np.isnan(members)]
        inside, outside = trees.if_true[branch], trees.if_false[branch]
        missing = inside if trees.missing_is_true[branch] or mode == Mode.NEQ else outside
        if mode == Mode.NEQ:
            inside, outside = outside, inside
        # What lies above one member and at most at the next is inside only if it is at least that next one.
        ends = [self.add(_Test(feature, -1, -member, inside, outside)) for member in members]
        beyond = _Test(feature, 1, np.inf, outside, missing)
        if not ends:
            return beyond
        ends.append(outside if missing == outside else self.add(beyond))
        return self._halving(feature, members, ends)

    def _halving(self, feature: int, limits: Array, ends: Sequence[int]) -> _Test:
        """A search that leads to the end of the first limit which is not passed, or else to the last end."""

        def node(limits: Array, ends: Sequence[int]) -> int:
            return self.add(self._halving(feature, limits, ends)) if len(limits) else ends[0]

        middle = len(limits) // 2
        lower = node(limits[:middle], ends[: middle + 1])
        upper = node(limits[middle + 1 :], ends[middle + 1 :])
        return _Test(feature, 1, limits[middle], lower, upper)


def _survey(trees: Trees, children: Array, targets: int) -> tuple[Array, Array]:
    """For each node, the levels below it, and the one target that its leaves vote for or else -1."""
    least, most = np.full(len(children), targets), np.zeros(len(children), int)
    np.minimum.at(least, trees.vote_leaves, trees.vote_targets)
    np.maximum.at(most, trees.vote_leaves, trees.vote_targets)
    heights = np.where(np.arange(len(children)) < trees.leaf_count, 0, -1)
    pending = np.flatnonzero(heights < 0)
    for height in itertools.count(1):
        if not len(pending):
            break
        is_ready = heights[children[pending]].min(axis=1) >= 0
        check(is_ready.any(), "a tree has a cycle")
        check(height <= MOST_LEVELS, f"a tree has more than {MOST_LEVELS} levels")
        ready, pending = pending[is_ready], pending[~is_ready]
        heights[ready] = height
        least[ready] = least[children[ready]].min(axis=1)
        most[ready] = most[children[ready]].max(axis=1)
    return heights, np.where(least >= most, most, -1)


def _in_batches(groups: Array, group_count: int, heights: Array) -> Array:
    """The trees' numbers from 1, as [batches, groups, trees] with like depths together. 0 fills the gaps."""
    order = np.lexsort((-heights, groups))
    sizes = np.bincount(groups, minlength=group_count)
    batches = math.ceil(sizes.max() / math.ceil(_TREES_PER_BATCH / group_count))
    table = np.zeros((group_count, batches * math.ceil(sizes.max() / batches)), int)
    table[np.arange(table.shape[1]) < sizes[:, None]] = 1 + order
    return table.reshape(group_count, batches, -1).swapaxes(0, 1).copy()


def _leaf_values(trees: Trees, width: int, combine: str, dtype: DType) -> Array:
    within_limits(TensorType(dtype, (trees.leaf_count, width)))
    values = np.full((trees.leaf_count, width), identity(combine, dtype), dtype)
    merge: np.ufunc = {"add": np.add, "min": np.minimum, "max": np.maximum}[combine]
    merge.at(values, (trees.vote_leaves, trees.vote_targets % width), trees.vote_weights.astype(dtype))
    return values

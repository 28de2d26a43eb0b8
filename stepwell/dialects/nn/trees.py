"""Ensembles of decision trees, walked by gathers, so that a tree costs its depth and not its size."""

from __future__ import annotations

from stepwell.dialects import arith, flow, tensor
from stepwell.dialects.define import check, composite
from stepwell.dialects.nn.indexing import row_of
from stepwell.dialects.tensor_numpy import identity
from stepwell.ir import Value
from stepwell.ir.types import I64

__all__ = ["decision_forest"]

LEVELS_PER_STEP = 2
"""How far a walk goes down before its positions are stored. A depth is rounded up to a multiple of this."""


def _at(table: Value, nodes: Value) -> Value:
    return tensor.gather(table, nodes, axes=[None])


@composite
def decision_forest(
    x: Value,
    roots: Value,
    depths: Value,
    columns: Value,
    thresholds: Value,
    successors: Value,
    leaves: Value,
    values: Value,
    *,
    combine: str = "add",
) -> Value:
    """For each row of x, the values of the leaves that it reaches, combined: [rows, groups, width].

    Node n leads to the one before `successors[n]` if `x[row, columns[n]] <= thresholds[n]`, and otherwise to
    `successors[n]`. A leaf has the threshold NaN and leads to itself. `leaves[n]` is its row of `values`.
    `roots` is [batches, groups, trees], and each batch is walked `depths[batch]` levels down.
    """
    ranks = [value.rank for value in (x, roots, depths, columns, thresholds, successors, leaves, values)]
    check(ranks == [2, 3, 1, 1, 1, 1, 1, 2], "the rows or a table of the trees has the wrong rank")
    batches, groups, trees = roots.shape
    rows, width = x.shape[0], values.shape[1]

    def descend(levels_left: Value, nodes: Value) -> list[Value]:
        for _ in range(LEVELS_PER_STEP):
            tested = tensor.gather(x, _at(columns, nodes), axes=[0, None])
            nodes = _at(successors, nodes) - arith.cast(tested <= _at(thresholds, nodes), nodes.dtype)
        return [levels_left > LEVELS_PER_STEP, levels_left - LEVELS_PER_STEP, nodes]

    # One batch at a time keeps its nodes in the cache, and the memory independent of the number of trees.
    def add_batch(batch: Value, total: Value) -> list[Value]:
        position = tensor.to_dim(batch)
        depth = row_of(depths, position)
        starts = tensor.reshape(row_of(roots, position), shape=[groups * trees])
        _, ends = flow.while_(depth > 0, [depth, tensor.broadcast_to(starts, [rows, starts.size])], descend)
        chosen = tensor.reshape(_at(leaves, ends), shape=[rows, groups, trees])
        reached = tensor.spread(chosen, [rows, groups, trees, width], range(3))
        found = tensor.reduce(tensor.gather(values, reached, axes=[None, 3]), axes=[2], combine=combine)
        return [batch + 1 < batches, batch + 1, arith.COMBINE[combine](total, found)]

    first = arith.scalar(0, I64)
    neutral = arith.scalar(identity(combine, values.dtype), values.dtype)
    nothing = tensor.broadcast_to(neutral, [rows, groups, width])
    return flow.while_(first < batches, [first, nothing], add_batch)[1]

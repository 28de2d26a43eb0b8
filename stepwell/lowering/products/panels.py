"""Stores a matrix in the order in which the microkernel reads it."""

from __future__ import annotations

from stepwell.dialects import kernel, tensor
from stepwell.ir import Value, dims
from stepwell.lowering.products.dots import padded_to


def in_panels(matrix: Value, batch_rank: int, width: int, group: int = 1) -> Value:
    """A matrix [*batch, *summed, columns] that lies in memory as [*batch, panels, *summed, width, group].

    The packing is an ordinary view, so that of a constant folds, and any other becomes a kernel.
    """
    *outer, step, column = dims.indices(matrix.rank)
    index = [
        *outer[:batch_rank],
        column // width,
        *outer[batch_rank:],
        step // group,
        column % width,
        step % group,
    ]
    return kernel.panels(_packed(matrix, batch_rank, width, group), shape=matrix.shape, index=index)


def _packed(matrix: Value, batch_rank: int, width: int, group: int) -> Value:
    *outer, depth, columns = matrix.shape
    shape = [
        *outer[:batch_rank],
        dims.ceildiv(columns, width),
        *outer[batch_rank:],
        depth // group,
        width,
        group,
    ]
    *index, step, lane, member = dims.indices(len(shape))
    column = index.pop(batch_rank) * width + lane
    if matrix.constant is not None:
        matrix = padded_to(matrix, matrix.rank - 1, width)
    elif not dims.proven(dims.equal(columns % width, 0)):
        # The spare columns are never used, so repeating the last one saves a padded copy.
        column = dims.minimum(column, columns - 1)
    return tensor.view(matrix, shape=shape, index=[*index, step * group + member, column])

"""The shape of the register tile that a matrix product is computed in."""

from __future__ import annotations

from typing import NamedTuple

from stepwell.ir import Dim, DType, dims
from stepwell.ir.types import is_float, name_of, sum_dtype
from stepwell.target import Target

# Two multiply-add units with a latency of four cycles need eight independent sums; more hide the loads.
_SUMS_TO_FILL_PIPES = 10
# Each row of a tile may need a general register for its address.
_MOST_ROWS = 12
_VECTORS = (1, 2, 3, 4)
# Adding up a vector's lanes in pairs takes two shuffles and a sum, which count as this many multiply-adds.
_FOLD_TERMS = 3
# Its vectors are narrower from then on, so spreading has to save this much.
_LEAST_GAIN = 1.08


def sum_lanes(target: Target, dtype: DType) -> int:
    """How many sums of products of this dtype one vector holds."""
    return target.lanes(sum_dtype(dtype).itemsize)


def tile_rows(target: Target, vectors: int, dtype: DType) -> int:
    """The most rows that fit the registers, beside one row of weights and one broadcast element."""
    if (dot := target.dot_for(name_of(dtype))) is not None:
        for_products = dot.spare_registers
    else:
        for_products = 0 if is_float(dtype) and target.has_fma else 1
    spare = vectors + 1 + for_products
    # A quarter of the registers is left for what the formulas compute.
    return min((target.registers - spare) // vectors, _MOST_ROWS, (target.registers * 3 // 4) // vectors)


class Panel(NamedTuple):
    width: int
    """The columns of a tile."""
    group: int = 1
    """How many lanes of a vector share a column, each for its own neighbour on the summed axis."""


def panel_width(target: Target, columns: Dim, dtype: DType) -> int:
    """The width that wastes least on padding, loads and idle units."""
    lanes = sum_lanes(target, dtype)
    return lanes * min(_VECTORS, key=lambda vectors: _cost(target, columns, dtype, vectors, lanes))


def spread_panel(target: Target, columns: int, dtype: DType, *, terms: int, run: int) -> Panel:
    """As `panel_width`, for floats, where few columns may fill their vectors with several terms each.

    A sum has so many `terms`, in runs of neighbours.
    """
    lanes = sum_lanes(target, dtype)

    def cost(panel: Panel) -> tuple[float, float]:
        vectors = panel.width * panel.group // lanes
        cycles, tie = _cost(target, columns, dtype, vectors, lanes // panel.group)
        folds = panel.group.bit_length() - 1
        return cycles * (terms + folds * panel.group * _FOLD_TERMS) * (_LEAST_GAIN if folds else 1), tie

    groups = [group for group in (1, 2, 4, 8) if run % group == 0 and (group == 1 or 2 * group <= lanes)]
    return min((Panel(vectors * lanes // group, group) for group in groups for vectors in _VECTORS), key=cost)


def _cost(
    target: Target, columns: Dim, dtype: DType, vectors: int, vector_columns: int
) -> tuple[float, float]:
    """How long one term of a row takes, and a figure that breaks ties."""
    rows = tile_rows(target, vectors, dtype)
    sums, loads = rows * vectors, rows + vectors
    padded = dims.round_up(dims.estimate(columns, 256), vectors * vector_columns)
    # Loads issue about as fast as multiply-adds, but seldom overlap them perfectly.
    cycles = max(sums, _SUMS_TO_FILL_PIPES, loads * 1.15)
    # On a tie, more rows mean fewer passes over the weights, until the loads of the rows dominate.
    return padded * cycles / sums, loads / sums + 0.5 / rows

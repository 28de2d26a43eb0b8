"""The shape of the register tile that a matrix product is computed in."""

from __future__ import annotations

from stepwell.ir import Dim, DType, dims
from stepwell.ir.types import is_float, name_of, sum_dtype
from stepwell.target import Target

# Two multiply-add units with a latency of four cycles need eight independent sums; more hide the loads.
_SUMS_TO_FILL_PIPES = 10
# Each row of a tile may need a general register for its address.
_MOST_ROWS = 12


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


def panel_width(target: Target, columns: Dim, dtype: DType) -> int:
    """The columns of a tile: the width that wastes least on padding, loads and idle units."""
    lanes = sum_lanes(target, dtype)

    def cost(vectors: int) -> tuple[float, float]:
        rows = tile_rows(target, vectors, dtype)
        sums, loads = rows * vectors, rows + vectors
        padded = dims.round_up(dims.estimate(columns, 256), vectors * lanes)
        # Loads issue about as fast as multiply-adds, but seldom overlap them perfectly.
        cycles = max(sums, _SUMS_TO_FILL_PIPES, loads * 1.15)
        # On a tie, more rows mean fewer passes over the weights, until the loads of the rows dominate.
        return dims.estimate(padded) * cycles / sums, loads / sums + 0.5 / rows

    return lanes * min(range(1, 5), key=cost)

"""The shape of the register tile that a matrix product is computed in."""

from __future__ import annotations

from stepwell.ir import Dim, DType, dims
from stepwell.target import Target

# Two multiply-add units with a latency of four cycles need eight independent sums; more hide the loads.
_SUMS_TO_FILL_PIPES = 10
# Each row of a tile may need a general register for its address.
_MOST_ROWS = 12


def sum_lanes(target: Target, dtype: DType) -> int:
    """How many sums of products of this dtype one vector holds."""
    return target.lanes(max(dtype.itemsize, 4))


def tile_rows(target: Target, vectors: int, dtype: DType) -> int:
    """The most rows that fit the registers, beside one row of weights and one broadcast element."""
    is_fused = target.has_fma if dtype.kind == "f" else dtype.itemsize == 1 and target.has_exact_byte_dot
    # A product that is not fused needs a register, and one of bytes also a vector of ones to widen it with.
    spare = vectors + 1 + (0 if is_fused else 2 if dtype.itemsize == 1 else 1)
    return min((target.registers - spare) // vectors, _MOST_ROWS, (target.registers * 3 // 4) // vectors)


def panel_width(target: Target, columns: Dim, dtype: DType) -> int:
    """The columns of a tile: the width that wastes least on padding, loads and idle units."""
    lanes = sum_lanes(target, dtype)

    def cost(vectors: int) -> tuple[float, float]:
        rows = tile_rows(target, vectors, dtype)
        sums, loads = rows * vectors, rows + vectors
        padded = dims.round_up(dims.estimate(columns, 192), vectors * lanes)
        cycles = max(sums, _SUMS_TO_FILL_PIPES, loads * 1.15)
        # On a tie, more rows mean fewer passes over the weights, until the loads of the rows dominate.
        return dims.estimate(padded) * cycles / sums, loads / sums + 0.5 / rows

    return lanes * min(range(1, 5), key=cost)

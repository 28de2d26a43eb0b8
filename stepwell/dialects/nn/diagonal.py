"""Diagonals of the matrices in a tensor's last two axes.

Diagonal d holds the elements whose column less their row is d. An op works on the one diagonal `low`, or,
given `high`, on a band. A band is packed from `high` down to `low`, each row as long as its longest
diagonal. `align` says where the shorter ones sit: its first word for those above the main diagonal, and its
second for those below.
"""

from __future__ import annotations

from dataclasses import dataclass

from stepwell.dialects import arith, flow, tensor
from stepwell.dialects.define import check, composite
from stepwell.dialects.nn.creation import positions
from stepwell.dialects.shapes import as_size
from stepwell.ir import Dim, DType, Value, dims
from stepwell.ir.types import I64

__all__ = ["band_part", "diag", "diag_part", "eye", "set_diag"]

_ALIGNMENTS = ("left_left", "left_right", "right_left", "right_right")


@dataclass(frozen=True)
class _Band:
    rows: Dim
    columns: Dim
    low: Dim
    high: Dim
    align: str

    @staticmethod
    def of(x: Value, low: Dim, high: Dim | None, align: str) -> _Band:
        check(x.rank >= 2, f"{x.type} holds no matrix")
        check(align in _ALIGNMENTS, f"there is no alignment {align!r}")
        rows, columns = x.shape[-2:]
        high = low if high is None else high
        flow.require(low <= high, "a band cannot run from diagonal {} up to {}", low, high)
        for d in dict.fromkeys((low, high)):
            exists = dims.any_of(dims.all_of(d > -rows, d < columns), dims.equal(d, 0))
            flow.require(exists, "a matrix of {} x {} has no diagonal {}", rows, columns, d)
        return _Band(rows, columns, low, high, align)

    @property
    def longest(self) -> Dim:
        return dims.minimum(self.rows + dims.minimum(self.high, 0), self.columns - dims.maximum(self.low, 0))

    def indent(self, d: Dim) -> Dim:
        """Where diagonal d starts in its packed row."""
        above, below = (int(side == "right") for side in self.align.split("_"))
        length = dims.minimum(self.rows + dims.minimum(d, 0), self.columns - dims.maximum(d, 0))
        return (self.longest - length) * dims.select(d >= 0, above, below)


def _within(rows: Dim, columns: Dim, low: Dim | None, high: Dim | None) -> Value:
    """A matrix of bools that is true on the diagonals from `low` to `high`."""
    d = positions((rows, columns), 1) - positions((rows, columns), 0)
    if low is not None and low == high:
        return arith.equal(d, low)
    return (d >= (-rows if low is None else low)) & (d <= (columns if high is None else high))


@composite
def set_diag(
    x: Value, diagonal: Value, *, low: Dim = 0, high: Dim | None = None, align: str = "right_left"
) -> Value:
    """x with a diagonal, or a packed band of them, replaced."""
    band = _Band.of(x, low, high, align)
    check(diagonal.dtype == x.dtype, f"the diagonal is {diagonal.dtype}, but the matrix is {x.dtype}")
    rank = x.rank - (high is None)
    check(diagonal.rank == rank, f"the diagonal must have rank {rank}, not {diagonal.rank}")
    length, needed = diagonal.shape[-1], band.longest
    flow.require(dims.equal(length, needed), "the diagonal has length {}, but must have {}", length, needed)
    *batch, row, column = dims.indices(x.rank)
    if high is None:
        counts, index = [], [dims.clamp(row + dims.minimum(low, 0), 0, length - 1)]
    else:
        position = dims.minimum(row, column) + band.indent(column - row)
        counts = [high - low + 1]
        index = [dims.clamp(high - column + row, 0, high - low), dims.clamp(position, 0, length - 1)]
    message = "the diagonal has an axis of size {} where {} is needed"
    diagonal = tensor.conform(diagonal, (*x.shape[:-2], *counts, length), message)
    placed = tensor.view(diagonal, shape=x.shape, index=[*batch, *index])
    return arith.where(_within(band.rows, band.columns, band.low, band.high), placed, x)


@composite
def diag(
    diagonal: Value,
    fill: Value | None = None,
    *,
    low: Dim = 0,
    high: Dim | None = None,
    rows: Dim = -1,
    columns: Dim = -1,
    align: str = "right_left",
) -> Value:
    """Matrices that hold a diagonal or a packed band, and elsewhere the scalar `fill` or 0.

    A negative size stands for the least that fits. If both are negative, the matrices are square.
    """
    own_axes = 1 if high is None else 2
    check(diagonal.rank >= own_axes, f"the diagonal needs at least {own_axes} axes")
    fewest_rows = diagonal.shape[-1] - dims.minimum(low if high is None else high, 0)
    fewest_columns = diagonal.shape[-1] + dims.maximum(low, 0)
    side = dims.maximum(fewest_rows, fewest_columns)
    shape = [
        *diagonal.shape[:-own_axes],
        as_size(dims.select(rows >= 0, rows, dims.select(columns >= 0, fewest_rows, side))),
        as_size(dims.select(columns >= 0, columns, dims.select(rows >= 0, fewest_columns, side))),
    ]
    background = tensor.broadcast_to(arith.scalar(0, diagonal.dtype) if fill is None else fill, shape)
    return set_diag(background, diagonal, low=low, high=high, align=align)


@composite
def diag_part(
    x: Value, fill: Value | None = None, *, low: Dim = 0, high: Dim | None = None, align: str = "right_left"
) -> Value:
    """A diagonal of x, or a band packed with the scalar `fill` or 0."""
    band = _Band.of(x, low, high, align)
    length = as_size(band.longest)
    if high is None:
        *batch, step = dims.indices(x.rank - 1)
        index = [*batch, step - dims.minimum(low, 0), step + dims.maximum(low, 0)]
        return tensor.view(x, shape=(*x.shape[:-2], length), index=index)
    packed = (as_size(high - low + 1), length)
    d = arith.sub(high, positions(packed, 0))
    first_row, first_column = arith.maximum(-d, 0), arith.maximum(d, 0)
    count = arith.minimum(arith.sub(band.rows, first_row), arith.sub(band.columns, first_column))
    above, below = (arith.scalar(side == "right", I64) for side in align.split("_"))
    steps = positions(packed, 1) + (count - length) * arith.where(d >= 0, above, below)
    shape = (*x.shape[:-2], *packed)
    coordinates = [tensor.broadcast_to(first + steps, shape) for first in (first_row, first_column)]
    picked = tensor.gather(x, *coordinates, axes=[*range(x.rank - 2), None, None])
    return arith.where((steps >= 0) & (steps < count), picked, 0 if fill is None else fill)


@composite
def band_part(x: Value, *, low: Dim | None = None, high: Dim | None = None) -> Value:
    """x with zeros below diagonal `low` and above diagonal `high`: `triu` is `low=k` and `tril` `high=k`."""
    check(x.rank >= 2, f"{x.type} holds no matrix")
    return arith.where(_within(x.shape[-2], x.shape[-1], low, high), x, 0)


@composite
def eye(*, rows: Dim, columns: Dim, offset: Dim = 0, dtype: DType) -> Value:
    """A matrix with ones on diagonal `offset` and zeros elsewhere."""
    return arith.cast(_within(as_size(rows), as_size(columns), offset, offset), dtype)

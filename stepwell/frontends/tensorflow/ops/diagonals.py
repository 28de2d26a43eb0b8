"""Matrix diagonals. Version 2 of each op adds bands, and version 3 their alignment."""

from __future__ import annotations

from typing import TypedDict

from stepwell.dialects import flow, nn, shapes, tensor
from stepwell.dialects.define import check
from stepwell.frontends.tensorflow.translation import TfOp, converts
from stepwell.ir import Dim, Value, dims


class _Band(TypedDict):
    low: Dim
    high: Dim | None
    align: str


def _band(op: TfOp, position: int, has_axis: bool | None = None) -> _Band:
    """The diagonals that the input `k` names. A band of one diagonal has no axis of its own."""
    k = op.dims(position)
    check(len(k) in (1, 2), f"k must name one diagonal or two, not {len(k)}")
    low, high = k[0], k[-1]
    if has_axis is None:
        has_axis = shapes.static_dims([dims.select(dims.equal(low, high), 0, 1)], "the band's width") == [1]
    elif not has_axis:
        message = "diagonals {} to {} need an axis in the diagonal input"
        flow.require(dims.equal(low, high), message, low, high)
    align = op.attr("align", "RIGHT_LEFT").lower() if op.kind.endswith("V3") else "left_left"
    return {"low": low, "high": high if has_axis else None, "align": align}


@converts("MatrixSetDiag", "BatchMatrixSetDiag")
def set_main_diagonal(op: TfOp) -> Value:
    return nn.set_diag(op.input(0), op.input(1))


@converts("MatrixSetDiagV2", "MatrixSetDiagV3")
def set_band(op: TfOp) -> Value:
    x, diagonal = op.input(0), op.input(1)
    return nn.set_diag(x, diagonal, **_band(op, 2, has_axis=diagonal.rank == x.rank))


@converts("MatrixDiag", "BatchMatrixDiag")
def from_main_diagonal(op: TfOp) -> Value:
    return nn.diag(op.input(0))


@converts("MatrixDiagV2", "MatrixDiagV3")
def from_band(op: TfOp) -> Value:
    return nn.diag(op.input(0), op.input(4), rows=op.dim(2), columns=op.dim(3), **_band(op, 1))


@converts("MatrixDiagPart", "BatchMatrixDiagPart")
def main_diagonal(op: TfOp) -> Value:
    return nn.diag_part(op.input(0))


@converts("MatrixDiagPartV2", "MatrixDiagPartV3")
def band(op: TfOp) -> Value:
    return nn.diag_part(op.input(0), op.input(2), **_band(op, 1))


@converts("MatrixBandPart")
def band_part(op: TfOp) -> Value:
    """A negative count keeps the whole triangle."""
    below, above = (dims.select(count < 0, dims.MAX_SIZE, count) for count in (op.dim(1), op.dim(2)))
    return nn.band_part(op.input(0), low=-below, high=above)


@converts("Diag")
def tensor_diag(op: TfOp) -> Value:
    x = op.input(0)
    return nn.reshape(nn.diag(nn.reshape(x, shape=[x.size])), shape=x.shape * 2)


@converts("DiagPart")
def tensor_diag_part(op: TfOp) -> Value:
    x = op.input(0)
    half = x.shape[: x.rank // 2]
    return tensor.view(tensor.conform(x, half * 2), shape=half, index=dims.indices(len(half)) * 2)

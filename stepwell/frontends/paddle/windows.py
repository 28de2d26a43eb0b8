"""How the windows of convolution and pooling ops move over their input."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from stepwell.dialects import flow
from stepwell.dialects.nn.windows import Padding, explicit_padding
from stepwell.frontends.paddle.op import PaddleOp
from stepwell.ir import Dim, dims


class Sweep(NamedTuple):
    """The windows along one spatial axis."""

    axis: int
    size: Dim
    extent: Dim
    stride: int
    before: Dim
    after: Dim

    @property
    def padded(self) -> Dim:
        return self.before + self.size + self.after

    def overhang(self) -> int:
        """How far a window that is too long reaches past the padded axis, if Paddle takes it all the same.

        Its count of windows rounds towards zero, which allows less than a stride. A dynamic axis gets none,
        because padding that depends on its size would slow every other input down.
        """
        excess = self.extent - self.padded
        if isinstance(excess, int):
            return excess if 0 < excess < self.stride else 0
        if self.stride > 1 and not dims.proven(self.extent <= self.before + 1 + self.after):
            message = "a window of {} does not fit an axis of {}; fix the input's shape"
            flow.require(excess <= 0, message, self.extent, self.padded)
        return 0


def padding(op: PaddleOp) -> Padding:
    """An op's padding. Its `paddings` has one amount for each spatial axis, or two."""
    algorithms = {"EXPLICIT": None, "SAME": "same_upper", "VALID": "valid"}
    if named := op.choice("padding_algorithm", algorithms, "EXPLICIT"):
        return str(named)
    rank = op.x.rank - 2
    amounts = op.integers("paddings", default=[0] * rank)
    if len(amounts) == rank:
        return [(amount, amount) for amount in amounts]
    return list(zip(amounts[0::2], amounts[1::2], strict=True))


def sweeps_of(op: PaddleOp, extents: Sequence[Dim], sides: Padding | None = None) -> list[Sweep]:
    """The sweep of each spatial axis. `sides` is for an op that spells its padding in another order."""
    strides = op.integers("strides", default=[1] * len(extents))
    amounts = explicit_padding(sides or padding(op), op.spatial_sizes, extents, strides)
    rows = zip(op.spatial_axes, op.spatial_sizes, extents, strides, amounts, strict=True)
    return [Sweep(axis, size, extent, stride, *amount) for axis, size, extent, stride, amount in rows]

"""Taking every nth element: slices written with masks, and moving blocks between space and the batch."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import flow, tensor
from stepwell.dialects.define import building_block, check
from stepwell.dialects.nn.movement import pad, slice_
from stepwell.ir import Dim, Value, dims

__all__ = ["batch_to_space", "space_to_batch", "strided_slice"]


@building_block
def strided_slice(
    x: Value,
    *,
    starts: Sequence[Dim],
    stops: Sequence[Dim],
    steps: Sequence[Dim],
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_mask: int = 0,
) -> Value:
    """NumPy's basic indexing. Bit k of a mask changes what entry k of the three lists means.

    The entry loses its start or its stop, or becomes `...`, or `None`, or the plain index `start`.
    """
    check(len(starts) == len(stops) == len(steps), "starts, stops and steps differ in length")
    entries = range(len(starts))
    ellipses = [k for k in entries if ellipsis_mask >> k & 1]
    check(len(ellipses) <= 1, "a slice may hold only one ellipsis")
    taking = [k for k in entries if not (ellipsis_mask | new_axis_mask) >> k & 1]
    unnamed = x.rank - len(taking)
    check(unnamed >= 0, f"{len(taking)} indices are too many for a tensor of rank {x.rank}")
    axis_of = {k: n + unnamed * any(e < k for e in ellipses) for n, k in enumerate(taking)}
    ranges = [k for k in taking if not shrink_mask >> k & 1]
    x = slice_(
        x,
        axes=[axis_of[k] for k in ranges],
        starts=[None if begin_mask >> k & 1 else starts[k] for k in ranges],
        stops=[None if end_mask >> k & 1 else stops[k] for k in ranges],
        steps=[steps[k] for k in ranges],
    )
    shape: list[Dim] = []
    index: list[Dim] = []

    def keep_axes(count: int) -> None:
        for size in x.shape[len(index) : len(index) + count]:
            index.append(dims.index(len(shape)))
            shape.append(size)

    for k in entries:
        if k in ellipses:
            keep_axes(unnamed)
        elif k in ranges:
            keep_axes(1)
        elif k in taking:
            index.append(_plain_index(starts[k], x.shape[axis_of[k]]))
        else:
            shape.append(1)
    keep_axes(x.rank - len(index))
    return tensor.view(x, shape=shape, index=index)


def _plain_index(index: Dim, size: Dim) -> Dim:
    is_inside = dims.all_of(index >= -size, index < size)
    flow.require(is_inside, "index {} is out of range for an axis of size {}", index, size)
    return dims.select(index < 0, index + size, index)


def _check_blocks(x: Value, block: Sequence[int], amounts: Sequence[tuple[Dim, Dim]]) -> None:
    check(len(block) < x.rank and min(block, default=1) >= 1, f"{list(block)} is not a block of {x.type}")
    check(len(amounts) == len(block), f"expected amounts for {len(block)} axes, found {len(amounts)}")
    for amount in (amount for pair in amounts for amount in pair):
        flow.require(amount >= 0, "an amount to pad or crop by is negative: {}", amount)


def _require_whole_blocks(what: str, size: Dim, block: Dim) -> None:
    flow.require(dims.equal(size % block, 0), f"{what} of {{}} does not divide into blocks of {block}", size)


def _padded_after_batch(x: Value, amounts: Sequence[tuple[Dim, Dim]]) -> Value:
    low, high = zip((0, 0), *amounts, *[(0, 0)] * (x.rank - 1 - len(amounts)), strict=True)
    return pad(x, low=low, high=high)


@building_block
def space_to_batch(x: Value, *, block: Sequence[int], padding: Sequence[tuple[Dim, Dim]]) -> Value:
    """Pad the axes after the batch, and make each position within a block a batch of its own."""
    _check_blocks(x, block, padding)
    x, rank = _padded_after_batch(x, padding), len(block)
    counts = []
    for size, side in zip(x.shape[1:], block, strict=False):
        _require_whole_blocks("an axis", size, side)
        counts.append(size // side)
    rest, axes = x.shape[1 + rank :], dims.indices(x.rank + rank)
    spatial = [axes[rank + 1 + k] * side + axes[k] for k, side in enumerate(block)]
    index = [axes[rank], *spatial, *axes[2 * rank + 1 :]]
    phases = tensor.view(x, shape=(*block, x.shape[0], *counts, *rest), index=index)
    return tensor.reshape(phases, shape=(dims.product(block) * x.shape[0], *counts, *rest))


@building_block
def batch_to_space(x: Value, *, block: Sequence[int], crop: Sequence[tuple[Dim, Dim]]) -> Value:
    """The inverse of `space_to_batch`."""
    _check_blocks(x, block, crop)
    rank, area = len(block), dims.product(block)
    _require_whole_blocks("a batch", x.shape[0], area)
    batch = x.shape[0] // area
    phases = tensor.reshape(x, shape=(*block, batch, *x.shape[1:]))
    interleaved = [axis for k in range(rank) for axis in (rank + 1 + k, k)]
    phases = tensor.permute(phases, (rank, *interleaved, *range(2 * rank + 1, phases.rank)))
    sizes = [count * side for count, side in zip(x.shape[1:], block, strict=False)]
    joined = tensor.reshape(phases, shape=(batch, *sizes, *x.shape[1 + rank :]))
    return _padded_after_batch(joined, [(-before, -after) for before, after in crop])

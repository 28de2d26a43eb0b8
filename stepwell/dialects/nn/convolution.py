"""Convolutions of any number of spatial axes. 8- and 16-bit integers sum to int32."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import flow, tensor
from stepwell.dialects.define import building_block, check, replaced
from stepwell.dialects.nn.linear import contracted
from stepwell.dialects.nn.movement import flip, move_axis, pad, slice_axis
from stepwell.dialects.nn.normalization import along_axis
from stepwell.dialects.nn.windows import Padding, explicit_padding, per_axis, sliding_windows, spans
from stepwell.ir import Dim, Value, dims

__all__ = ["conv", "conv_transpose"]

_POSITIONS, _TAPS = "defhwxyz", "pqrstuvk"


def _check_ranks(x: Value, weights: Value, groups: int) -> int:
    have_one_rank = 3 <= x.rank == weights.rank <= 2 + len(_TAPS)
    check(have_one_rank, "the input and the weights must have one rank, from 3 to 10")
    check(groups >= 1, f"there cannot be {groups} groups")
    return x.rank - 2


def _finished(result: Value, bias: Value | None, channels_last: bool) -> Value:
    result = result if bias is None else result + along_axis(bias, result, -1)
    return result if channels_last else move_axis(result, -1, 1)


@building_block
def conv(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    padding: Padding = "valid",
    groups: int = 1,
    channels_last: bool = False,
) -> Value:
    """Correlate x with weights of shape [output channels, input channels / groups, *kernel]."""
    rank = _check_ranks(x, weights, groups)
    strides, dilations = per_axis(strides, rank, "strides"), per_axis(dilations, rank, "dilations")
    outputs, inputs, *kernel = weights.shape
    flow.require(dims.equal(outputs % groups, 0), f"{{}} filters do not divide into {groups} groups", outputs)
    x = x if channels_last else move_axis(x, 1, -1)
    message = "the input has {} channels, but the weights need {}"
    x = tensor.conform(x, (*x.shape[:-1], inputs * groups), message)
    amounts = explicit_padding(padding, x.shape[1:-1], spans(kernel, dilations), strides)
    windows = sliding_windows(x, kernel, strides, dilations, amounts)
    at, taps = "n" + _POSITIONS[:rank], _TAPS[:rank]
    if groups == 1:
        result = contracted(windows, weights, f"{at}{taps}c,oc{taps}->{at}o")
    else:
        *outer, group, channel = dims.indices(windows.rank + 1)
        shape = (*windows.shape[:-1], groups, inputs)
        windows = tensor.view(windows, shape=shape, index=[*outer, group * inputs + channel])
        weights = tensor.reshape(weights, shape=(groups, outputs // groups, inputs, *kernel))
        result = contracted(windows, weights, f"{at}{taps}gc,goc{taps}->{at}go")
        result = tensor.reshape(result, shape=(*result.shape[:-2], outputs))
    return _finished(result, bias, channels_last)


@building_block
def conv_transpose(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    crop: Sequence[tuple[Dim, Dim]] | None = None,
    groups: int = 1,
    channels_last: bool = False,
) -> Value:
    """The transpose of `conv`, with weights of shape [input channels, output channels / groups, *kernel].

    Each axis grows to (size - 1) * stride + (kernel - 1) * dilation + 1, less what `crop` takes from its
    two ends. A negative crop extends it.
    """
    rank = _check_ranks(x, weights, groups)
    strides, dilations = per_axis(strides, rank, "strides"), per_axis(dilations, rank, "dilations")
    crop = [(0, 0)] * rank if crop is None else crop
    check(len(crop) == rank, f"expected padding for {rank} axes, found {len(crop)}")
    inputs, outputs = weights.shape[:2]
    flow.require(dims.equal(inputs % groups, 0), f"{{}} channels do not divide into {groups} groups", inputs)
    x = x if channels_last else move_axis(x, 1, -1)
    extents = spans(weights.shape[2:], dilations)

    # Each of the stride's phases is an ordinary convolution with its own share of the taps, so no zeros
    # are put between the input's pixels. The phases are computed as channels and then interleaved.
    for axis, dilation in enumerate(dilations, 2):
        weights = _dilated(weights, axis, dilation)
    taps = [dims.ceildiv(extent, stride) for extent, stride in zip(extents, strides, strict=True)]
    spare = [count * stride - extent for count, stride, extent in zip(taps, strides, extents, strict=True)]
    weights = pad(weights, low=[0] * weights.rank, high=[0, 0, *spare])
    pairs = [size for pair in zip(taps, strides, strict=True) for size in pair]
    weights = tensor.reshape(weights, shape=(groups, inputs // groups, outputs, *pairs))
    tap_axes, phase_axes = range(3, weights.rank, 2), range(4, weights.rank, 2)
    weights = tensor.permute(flip(weights, axes=tap_axes), (0, *phase_axes, 2, 1, *tap_axes))
    filters = dims.product(weights.shape[: rank + 2])
    weights = tensor.reshape(weights, shape=(filters, *weights.shape[rank + 2 :]))
    padding = [(count - 1, count - 1) for count in taps]
    phases = conv(x, weights, padding=padding, groups=groups, channels_last=True)

    batch, *positions, _ = phases.shape
    phases = tensor.reshape(phases, shape=(batch, *positions, groups, *strides, outputs))
    interleaved = [axis for k in range(rank) for axis in (1 + k, 2 + rank + k)]
    phases = tensor.permute(phases, (0, *interleaved, 1 + rank, phases.rank - 1))
    sizes = [count * stride for count, stride in zip(positions, strides, strict=True)]
    result = tensor.reshape(phases, shape=(batch, *sizes, groups * outputs))
    high = [-after - extra for (_, after), extra in zip(crop, spare, strict=True)]
    result = pad(result, low=[0, *(-before for before, _ in crop), 0], high=[0, *high, 0])
    return _finished(result, bias, channels_last)


def _dilated(x: Value, axis: int, dilation: int) -> Value:
    """x with `dilation - 1` zeros between neighbours along an axis."""
    if dilation == 1:
        return x
    size, zeros = x.shape[axis], [0] * (x.rank + 1)
    column = tensor.reshape(x, shape=replaced(x.shape, axis, size, 1))
    spaced = tensor.pad(column, low=zeros, high=replaced(zeros, axis + 1, dilation - 1))
    joined = tensor.reshape(spaced, shape=replaced(x.shape, axis, size * dilation))
    return slice_axis(joined, axis, 0, (size - 1) * dilation + 1)

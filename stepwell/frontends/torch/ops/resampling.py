"""Resizing images, and reading them at given coordinates."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from stepwell.dialects import arith, nn, shapes, tensor
from stepwell.frontends.torch.node import converts
from stepwell.frontends.torch.scalars import FUNCTIONS, as_int
from stepwell.ir import Dim, Value, dims
from stepwell.ir.types import F32, I64


def _nearest(x: Value, axis: int, size: Dim, scale: float | None, offset: float) -> Value:
    """Positions are rounded down, so they must come from the very float32 step that PyTorch takes."""
    old = x.shape[axis]
    factor = dims.estimate(size) // max(dims.estimate(old), 1)
    if size == old * factor and scale in (None, factor):
        return nn.resize(x, axes=[axis], sizes=[size], coordinates="asymmetric", rounding="floor")
    step = arith.scalar(old, F32) / size if scale is None else arith.scalar(1 / scale, F32)
    places = arith.cast((nn.positions([shapes.as_size(size)], 0, F32) + offset) * step, I64)
    return nn.take(x, arith.minimum(places, old - 1), axis=axis, wrap=False)


def _interpolated(x: Value, axis: int, size: Dim, scale: float | None, corners: bool, **how: Any) -> Value:
    old, is_antialiased = x.shape[axis], how.get("antialias", False)
    if size == old and (how["mode"] == "linear" or is_antialiased):
        return x
    scales = None if scale is None or corners else tensor.constant([scale], F32)
    if corners and is_antialiased:  # its filter takes the corners' scale, but still starts from the centres
        scales = nn.reshape(arith.scalar(size - 1, F32) / (old - 1), shape=[1])
    coordinates = "align_corners" if corners and not is_antialiased else "half_pixel"
    return nn.resize(x, scales, axes=[axis], sizes=[size], coordinates=coordinates, **how)


def _upsampling(*kinds: str, **how: Any) -> None:
    @converts(*kinds)
    def upsample(
        x: Value,
        output_size: Sequence[Dim] | None,
        align_corners: bool = False,
        scale_factors: Sequence[float] | None = None,
        scales: float | None = None,
        scales_d: float | None = None,
        scales_h: float | None = None,
        scales_w: float | None = None,
    ) -> Value:
        factors = scale_factors or [scales_d, scales_h, scales_w or scales][2 - x.rank :]
        sizes = output_size or list(map(_scaled_size, x.shape[2:], factors))
        for axis, size, factor in reversed(list(zip(range(2, x.rank), sizes, factors, strict=True))):
            if "mode" in how:
                x = _interpolated(nn.widened(x), axis, size, factor, align_corners, **how)
            else:
                x = _nearest(x, axis, size, factor, **how)
        return x


def _scaled_size(size: Dim, factor: Any) -> Dim:
    return size * int(factor) if factor == int(factor) else as_int(FUNCTIONS["mul"](size, factor))


_ANTIALIASED = {"antialias": True, "exclude_outside": True, "cubic_coefficient": -0.5}

_upsampling("upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d", offset=0.0)
_upsampling(*(f"_upsample_nearest_exact{n}d" for n in (1, 2, 3)), offset=0.5)
_upsampling("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", mode="linear")
_upsampling("upsample_bicubic2d", mode="cubic")
_upsampling("_upsample_bilinear2d_aa", mode="linear", **_ANTIALIASED)
_upsampling("_upsample_bicubic2d_aa", mode="cubic", **_ANTIALIASED)


@converts("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def grid_sampler(
    x: Value, grid: Value, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Value:
    mode = ("linear", "nearest", "cubic")[interpolation_mode]
    padding = ("zeros", "border", "reflection")[padding_mode]
    return nn.grid_sample(x, grid, mode=mode, padding=padding, align_corners=align_corners)


@converts("affine_grid_generator")
def affine_grid(theta: Value, size: Sequence[Dim], align_corners: bool) -> Value:
    # The one pixel of an axis lies in its middle, wherever the corners are.
    is_long = [dims.select(length > 1, 1, 0) for length in reversed(size[2:])]
    slopes = arith.cast(tensor.from_dims(values=[*is_long, 1], shape=[len(size) - 1]), theta.dtype)
    return nn.affine_grid(theta * slopes, size=size[2:], align_corners=align_corners)

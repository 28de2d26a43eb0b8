"""Resampling along any axes, one axis at a time."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from stepwell.dialects import arith, flow, tensor
from stepwell.dialects.arith import where
from stepwell.dialects.define import check, composite, normalize_axes, replaced
from stepwell.dialects.nn.creation import positions
from stepwell.dialects.nn.elementwise import widened
from stepwell.dialects.nn.indexing import row_of
from stepwell.dialects.shapes import as_size, dim_of
from stepwell.ir import Dim, Value, dims
from stepwell.ir.types import F32, F64, I64, is_float, value_range

__all__ = ["resize", "scaled_sizes"]

_CENTRED = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel")
_COORDINATES = (*_CENTRED, "align_corners", "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize")

_ROUNDINGS: dict[str, Callable[[Value, Value], Value]] = {
    "floor": lambda x, scale: arith.floor(x),
    "ceil": lambda x, scale: arith.ceil(x),
    "ceil_if_shrinking": lambda x, scale: where(scale < 1, arith.ceil(x), arith.floor(x)),
    "round_prefer_floor": lambda x, scale: arith.ceil(x - 0.5),
    "round_prefer_ceil": lambda x, scale: arith.floor(x + 0.5),
}

_REPEATING = {
    ("asymmetric", "floor"),
    ("asymmetric", "ceil_if_shrinking"),
    ("tf_half_pixel_for_nn", "floor"),
    *((name, rounding) for name in _CENTRED for rounding in ("round_prefer_floor", "round_prefer_ceil")),
}
"""The coordinates and roundings with which a whole scale just repeats each element."""


def _element(vector: Value, position: int) -> Value:
    return arith.cast(tensor.view(vector, shape=(), index=[position]), F32)


def scaled_sizes(sizes: Sequence[Dim], scales: Value) -> list[Dim]:
    """Each size times its scale in a float vector, rounded down."""
    scales = tensor.conform(scales, [len(sizes)], "there are {} scales for {} axes")
    scaled: list[Dim] = []
    for position, size in enumerate(sizes):
        scale = _element(scales, position)
        # The product with a short binary fraction is exact, so it can stay symbolic.
        if scale.constant is not None and (sixty_fourths := scale.constant.item() * 64).is_integer():
            scaled.append(size * int(sixty_fourths) // 64)
        else:
            scaled.append(dim_of(scale * size))
    return scaled


@composite
def resize(
    x: Value,
    scales: Value | None = None,
    region: Value | None = None,
    *,
    axes: Sequence[int],
    sizes: Sequence[Dim],
    mode: str = "nearest",
    coordinates: str = "half_pixel",
    rounding: str = "round_prefer_floor",
    divide_by_scale: bool = False,
    cubic_coefficient: float = -0.75,
    exclude_outside: bool = False,
    antialias: bool = False,
    fill: float = 0.0,
) -> Value:
    """Resample `axes` to `sizes`, by nearest, linear or cubic interpolation.

    `coordinates` and `rounding` have the names and meanings of ONNX. They find each output's place in the
    input from a scale, which is new size / old size unless `scales` has one for each axis. Places are
    float32, so it shows whether they are multiplied by the scale's inverse or `divide_by_scale`.
    "tf_crop_and_resize" reads `region` (all starts, then all ends, from 0 to 1) and gives `fill` outside x.

    Beyond an edge x repeats, unless `exclude_outside`. `antialias` widens the filter where an axis shrinks.
    Interpolated integers are rounded to the nearest. The rounding "ceil_if_shrinking", which is otherwise
    "floor", is that of ONNX before opset 11.
    """
    check(mode in ("nearest", "linear", "cubic"), f"there is no interpolation {mode!r}")
    check(coordinates in _COORDINATES, f"there are no coordinates {coordinates!r}")
    check(rounding in _ROUNDINGS, f"there is no rounding {rounding!r}")
    normalize_axes(axes, x.rank)
    check(len(axes) == len(sizes), f"there are {len(sizes)} sizes for {len(axes)} axes")
    check(scales is None or scales.shape == (len(axes),), "there must be one scale for each axis")
    region = region if coordinates == "tf_crop_and_resize" else None
    check(region is None or region.shape == (2 * len(axes),), "the region needs two ends for each axis")
    result = x
    if mode != "nearest":
        result = widened(x) if is_float(x.dtype) else arith.cast(x, F32)
    weigh = _triangle if mode == "linear" else functools.partial(cubic_weight, a=cubic_coefficient)

    for k, axis in enumerate(axis % x.rank for axis in axes):
        old, new = x.shape[axis], as_size(sizes[k])
        flow.require(dims.any_of(old >= 1, new <= 0), "an empty axis cannot be resized to {}", new)
        scale = None if scales is None else _element(scales, k)
        factor = _whole_factor(old, new, scale) if region is None else None
        if factor == 1:
            continue
        if factor and mode == "nearest" and (coordinates, rounding) in _REPEATING:
            index = replaced(dims.indices(x.rank), axis, dims.index(axis) // factor)
            result = tensor.view(result, shape=replaced(result.shape, axis, new), index=index)
            continue
        step = arith.scalar(old, F32) / new if scale is None else 1 / scale
        scale = arith.scalar(new, F32) / old if scale is None else scale
        if region is None:
            places = _places(old, new, scale, None if divide_by_scale else step, coordinates)
        else:
            places = _cropped_places(old, new, _element(region, k), _element(region, len(axes) + k))
        if mode == "nearest":
            result = _read(result, axis, arith.cast(_ROUNDINGS[rounding](places, scale), I64))
        else:
            reach = 1 if mode == "linear" else 2
            widening = scale if antialias else None
            result = _filtered(result, axis, places, weigh, reach, widening, exclude_outside)
        if region is not None:
            is_outside = (places < 0) | (places > old - 1)
            result = where(tensor.spread(is_outside, result.shape, [axis]), fill, result)

    if is_float(result.dtype) and not is_float(x.dtype):
        low, high = value_range(x.dtype)
        result = arith.cast(arith.round_(result), F32 if x.dtype.itemsize <= 2 else F64)
        result = arith.minimum(arith.maximum(result, low), high)
    return arith.cast(result, x.dtype)


def _whole_factor(old: Dim, new: Dim, scale: Value | None) -> int | None:
    """The scale, if it is known to be a whole number."""
    factor = dims.estimate(new) // max(dims.estimate(old), 1)
    agrees = scale is None or (scale.constant is not None and scale.constant.item() == factor)
    return factor if agrees and new == old * factor else None


def _places(old: Dim, new: Dim, scale: Value, step: Value | None, coordinates: str) -> Value:
    """Where in the input each output lies. Positions are multiplied by `step`, or else divided by `scale`."""
    position = positions([new], 0, F32)
    if coordinates in ("align_corners", "tf_crop_and_resize"):
        span, gaps = arith.scalar(old - 1, F32), dims.maximum(new - 1, 1)
        return position * span / gaps if step is None else position * (span / gaps)
    position = position if coordinates == "asymmetric" else position + 0.5
    places = position / scale if step is None else position * step
    places = places - 0.5 if coordinates in _CENTRED else places
    if coordinates == "half_pixel_symmetric":
        return places + (old - new / scale) * 0.5
    return places * dims.clamp(new - 1, 0, 1) if coordinates == "pytorch_half_pixel" else places


def _cropped_places(old: Dim, new: Dim, start: Value, end: Value) -> Value:
    # A single output lies in the middle of the region.
    position = where(arith.scalar(new, I64) > 1, positions([new], 0, F32), 0.5)
    return start * (old - 1) + position * (end - start) * (old - 1) / dims.maximum(new - 1, 1)


def _read(x: Value, axis: int, sources: Value) -> Value:
    """x with one axis replaced by the slices at `sources`, which are clamped to it."""
    shape, end = replaced(x.shape, axis, *sources.shape), axis + sources.rank
    everywhere = tensor.spread(sources, shape, range(axis, end))
    return tensor.gather(x, everywhere, axes=[*range(axis), None, *range(end, len(shape))])


def _triangle(distance: Value) -> Value:
    return arith.maximum(1 - distance, 0)


def cubic_weight(distance: Value, a: float) -> Value:
    """The cubic convolution kernel whose slope at distance 1 is `a`."""
    near = (distance * (a + 2) - (a + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return where(distance <= 1, near, where(distance < 2, far, 0))


def _filtered(
    x: Value,
    axis: int,
    places: Value,
    weigh: Callable[[Value], Value],
    reach: Dim,
    scale: Value | None,
    exclude_outside: bool,
) -> Value:
    """Weighted sums of the `reach` elements on each side of each place. A `scale` below 1 widens that."""
    narrowing = arith.scalar(1, F32) if scale is None else arith.minimum(scale, 1)
    reach = as_size(dim_of(arith.ceil(reach / narrowing)))
    grid = (2 * reach, places.shape[0])
    below = arith.floor(places)
    offsets = positions(grid, 0) + (1 - reach)
    sources = arith.cast(below, I64) + offsets
    distances = abs(arith.cast(arith.cast(offsets, F32) - (places - below), x.dtype))
    weights = weigh(distances * arith.cast(narrowing, x.dtype))
    if exclude_outside:
        weights = where((sources >= 0) & (sources < x.shape[axis]), weights, 0)
    if exclude_outside or scale is not None:
        weights = weights / tensor.reduce(weights, axes=[0], combine="add")
    if scale is not None:
        taps = _read(x, axis, sources)
        products = taps * tensor.spread(weights, taps.shape, [axis, axis + 1])
        return tensor.reduce(products, axes=[axis], combine="add")

    def term(tap: int) -> Value:
        read = _read(x, axis, row_of(sources, tap))
        return read * tensor.spread(row_of(weights, tap), read.shape, [axis])

    return functools.reduce(arith.add, map(term, range(dims.estimate(grid[0]))))

"""Resizing, cropping and warping images [n, h, w, c]."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from stepwell.dialects import arith, nn, tensor
from stepwell.dialects.arith import where
from stepwell.dialects.define import check
from stepwell.dialects.nn.resize import cubic_weight
from stepwell.dialects.shapes import as_size, dim_of
from stepwell.errors import quoted
from stepwell.frontends import idioms
from stepwell.frontends.tensorflow.translation import TfOp, converts
from stepwell.ir import Dim, Value, dims
from stepwell.ir.types import F32, I64

_MODES = {"ResizeNearestNeighbor": "nearest", "ResizeBilinear": "linear", "ResizeBicubic": "cubic"}


@converts(*_MODES)
def resize(op: TfOp) -> Value:
    mode = _MODES[op.kind]
    x = op.input(0) if mode == "nearest" else arith.cast(op.input(0), F32)
    corners, centres = op.attr("align_corners", False), op.attr("half_pixel_centers", False)
    if mode == "cubic":
        check(x.rank == 4, f"the input must have rank 4, but is {x.type}")
        for axis, size in enumerate(map(as_size, op.dims(1)), 1):
            x = _bicubic(x, axis, size, corners, centres)
        return x
    return idioms.resized_image(x, op.dims(1), mode, corners=corners, centres=centres)


@converts("CropAndResize")
def crop_and_resize(op: TfOp) -> Value:
    return nn.crop_and_resize(
        arith.cast(op.input(0), F32),
        op.input(1),
        op.input(2),
        size=op.dims(3),
        mode="nearest" if op.attr("method", "bilinear") == "nearest" else "linear",
        fill=op.attr("extrapolation_value", 0.0),
    )


def _within(position: Value, length: Dim) -> Value:
    return arith.minimum(arith.maximum(position, 0), length - 1)


def _pixels_around(centres: Value, reach: Value) -> Value:
    """For each place in a vector, a column of the pixels that may lie within reach of it."""
    count = as_size(dim_of(arith.ceil(reach * 2))) + 1
    return arith.floor(centres - reach) + nn.positions((count, centres.size), 0, F32)


def _averaged(x: Value, axis: int, pixels: Value, weights: Value) -> Value:
    """The weighted mean of each column of pixels, or 0 if it has no weight. Beyond its edges, x repeats."""
    total = nn.reduce(weights, combine="add", axes=[0])
    shares = where(arith.equal(total, 0), 0, weights / total)
    taps = nn.take(x, arith.cast(_within(pixels, x.shape[axis]), I64), axis=axis, wrap=False)
    return nn.reduce(taps * tensor.spread(shares, taps.shape, [axis, axis + 1]), combine="add", axes=[axis])


def _bicubic(x: Value, axis: int, size: Dim, corners: bool, centres: bool) -> Value:
    """TensorFlow takes its weights from a table, and so rounds each position to 1/1024 of a pixel."""
    length, trim = x.shape[axis], dims.select(size > 1, 1, 0) if corners else 0
    step, shift = arith.scalar(length - trim, F32) / (size - trim), 0.5 * centres
    places = (nn.positions([size], 0, F32) + shift) * step - shift
    below = arith.floor(places)
    taps = nn.positions((4, size), 0, F32) - 1
    distances = abs(taps - arith.round_((places - below) * 1024) / 1024)
    weights, pixels = cubic_weight(distances, a=-0.5 if centres else -0.75), below + taps
    return _averaged(
        x, axis, pixels, where((pixels >= 0) & (pixels < length), weights, 0) if centres else weights
    )


@converts("ResizeArea")
def resize_area(op: TfOp) -> Value:
    x = arith.cast(op.input(0), F32)
    for axis, size in enumerate(map(as_size, op.dims(1)), 1):
        trim = dims.select(size > 1, 1, 0) if op.attr("align_corners", False) else 0
        step = arith.scalar(x.shape[axis] - trim, F32) / (size - trim)
        starts = nn.positions([size], 0, F32) * step
        pixels = _pixels_around(starts + step / 2, step / 2)
        overlaps = arith.minimum(pixels + 1, starts + step) - arith.maximum(pixels, starts)
        x = _averaged(x, axis, pixels, arith.maximum(overlaps, 0))
    return x


def _lanczos(radius: int, distance: Value) -> Value:
    angle = distance * math.pi
    return where(distance <= 1e-3, 1, arith.sin(angle) * arith.sin(angle / radius) * radius / (angle * angle))


def _mitchell(distance: Value) -> Value:
    near = (distance * 21 - 36) * distance * distance + 16
    far = ((36 - distance * 7) * distance - 60) * distance + 32
    return where(distance < 1, near, far) / 18


_KERNELS: dict[str, tuple[float, Callable[[Value], Value]]] = {
    "box": (1, lambda distance: (nn.sign(0.5 - distance) + 1) / 2),
    "triangle": (1, lambda distance: 1 - distance),
    "gaussian": (1.5, lambda distance: arith.exp(distance * distance * -2)),
    "keyscubic": (2, functools.partial(cubic_weight, a=-0.5)),
    "mitchellcubic": (2, _mitchell),
    **{f"lanczos{radius}": (radius, functools.partial(_lanczos, radius)) for radius in (1, 3, 5)},
}
"""Each kernel's radius, and its weight at a distance less than that."""


@converts("ScaleAndTranslate")
def scale_and_translate(op: TfOp) -> Value:
    """What `tf.image.resize` saves for antialiasing and for the rarer methods."""
    x, name = arith.cast(op.input(0), F32), op.attr("kernel_type", "lanczos3").lower()
    check(name in _KERNELS, f"there is no kernel {quoted(name)}")
    nn.require_all(op.input(2) > 0, "a scale is not positive")
    radius, weigh = _KERNELS[name]
    steps, shifts = (nn.unstack(pair, axis=0, count=2) for pair in (1 / op.input(2), op.input(3)))
    for axis, size, step, shift in zip((1, 2), op.dims(1), steps, shifts, strict=True):
        stretch = arith.maximum(step, 1) if op.attr("antialias", True) else arith.scalar(1, F32)
        centres = (nn.positions([as_size(size)], 0, F32) + 0.5) * step - shift * step
        pixels = _pixels_around(centres, stretch * radius)
        distances = abs(pixels + 0.5 - centres) / stretch
        is_inside = (pixels >= 0) & (pixels < x.shape[axis]) & (centres >= 0) & (centres <= x.shape[axis])
        x = _averaged(x, axis, pixels, where(is_inside & (distances < radius), weigh(distances), 0))
    return x


def _folded(position: Value, length: Dim, mode: str) -> Value:
    """Where a fill mode reads for a position that may lie outside an axis."""
    if mode == "REFLECT":
        phase = position - arith.floor(position / (2 * length)) * (2 * length)
        position = where(phase < length, phase, -phase + (2 * length - 1))
    elif mode == "WRAP":
        # TensorFlow counts the laps with a length that is one short.
        laps = arith.trunc(position / dims.maximum(length - 1, 1))
        wrapped = position - where(position < 0, laps - 1, laps) * length
        position = where((position < 0) | (position > length - 1), wrapped, position)
    return position if mode == "CONSTANT" else _within(position, length)


@converts("ImageProjectiveTransformV2", "ImageProjectiveTransformV3")
def projective_transform(op: TfOp) -> Value:
    """Eight numbers, for each image or for all, say where in the input each output pixel lies."""
    x, mode = op.input(0), op.attr("fill_mode", "CONSTANT")
    check(x.rank == 4, f"the input must have rank 4, but is {x.type}")
    check(mode in ("CONSTANT", "NEAREST", "REFLECT", "WRAP"), f"there is no fill mode {quoted(mode)}")
    batch, height, width, channels = x.shape
    grid = (batch, *map(as_size, op.dims(2)))
    shape = (*grid, channels)
    fill = op.input(3) if op.kind.endswith("V3") else arith.scalar(0, F32)
    fill = arith.cast(fill, x.dtype)

    numbers = nn.unstack(tensor.broadcast_to(op.input(1), (batch, 8)), axis=1, count=8)
    a, b, c, d, e, f, g, h = (tensor.spread(number, grid, [0]) for number in numbers)
    down, across = nn.positions(grid, 1, F32), nn.positions(grid, 2, F32)
    depth = g * across + h * down + 1
    ys = _folded((d * across + e * down + f) / depth, height, mode)
    xs = _folded((a * across + b * down + c) / depth, width, mode)

    def per_channel(value: Value) -> Value:
        return tensor.spread(value, shape, range(3))

    def read(rows: Value, columns: Value) -> Value:
        is_inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        places = [per_channel(arith.cast(where(is_inside, at, 0), I64)) for at in (rows, columns)]
        return where(per_channel(is_inside), tensor.gather(x, *places, axes=[0, None, None, 3]), fill)

    def blend(at: Value, sample: Callable[[Value], Value]) -> Value:
        low = arith.floor(at)
        first, second = arith.cast(sample(low), F32), arith.cast(sample(low + 1), F32)
        return per_channel(low + 1 - at) * first + per_channel(at - low) * second

    if op.attr("interpolation") == "NEAREST":
        result = read(*(nn.sign(at) * arith.floor(abs(at) + 0.5) for at in (ys, xs)))
    else:
        result = blend(ys, lambda rows: blend(xs, functools.partial(read, rows)))
    return where(per_channel(arith.equal(depth, 0)), fill, arith.cast(result, x.dtype))

"""Colour spaces and adjustments. The last axis holds the channels, and a hue runs from 0 to 1."""

from __future__ import annotations

from stepwell.dialects import arith, nn
from stepwell.dialects.arith import equal, where
from stepwell.frontends.tensorflow.translation import TfOp, converts
from stepwell.ir import Value


def _channels(x: Value) -> tuple[Value, ...]:
    return nn.unstack(nn.widened(x), axis=-1, count=3)


def _to_hsv(x: Value) -> tuple[Value, Value, Value]:
    red, green, blue = _channels(x)
    value = arith.maximum(arith.maximum(red, green), blue)
    chroma = value - arith.minimum(arith.minimum(red, green), blue)
    unless_red = where(equal(green, value), (blue - red) / chroma + 2, (red - green) / chroma + 4)
    sixths = where(equal(red, value), (green - blue) / chroma, unless_red)
    hue = where(chroma > 0, where(sixths < 0, sixths / 6 + 1, sixths / 6), 0)
    return hue, where(value > 0, chroma / value, 0), value


def _to_rgb(hue: Value, chroma: Value, value: Value) -> Value:
    ramps = [abs(hue * 6 - 3) - 1, 2 - abs(hue * 6 - 2), 2 - abs(hue * 6 - 4)]
    return nn.stack(*(value - chroma * (1 - _in_unit_range(ramp)) for ramp in ramps), axis=-1)


def _in_unit_range(x: Value) -> Value:
    return arith.minimum(arith.maximum(x, 0), 1)


@converts("RGBToHSV")
def rgb_to_hsv(op: TfOp) -> Value:
    return arith.cast(nn.stack(*_to_hsv(op.input(0)), axis=-1), op.input(0).dtype)


@converts("HSVToRGB")
def hsv_to_rgb(op: TfOp) -> Value:
    hue, saturation, value = _channels(op.input(0))
    return arith.cast(_to_rgb(hue, saturation * value, value), op.input(0).dtype)


@converts("AdjustHue")
def adjust_hue(op: TfOp) -> Value:
    x, turn = op.inputs
    hue, _, value = _to_hsv(x)
    chroma = value - nn.reduce(nn.widened(x), combine="min", axes=[-1])
    turned = hue + turn
    return arith.cast(_to_rgb(turned - arith.floor(turned), chroma, value), x.dtype)


@converts("AdjustSaturation")
def adjust_saturation(op: TfOp) -> Value:
    x, factor = op.inputs
    hue, saturation, value = _to_hsv(x)
    return arith.cast(_to_rgb(hue, _in_unit_range(saturation * factor) * value, value), x.dtype)


@converts("AdjustContrastv2")
def adjust_contrast(op: TfOp) -> Value:
    x = nn.widened(op.input(0))
    mean = nn.mean(x, axes=(-3, -2), keep_dims=True)
    return arith.cast((x - mean) * op.input(1) + mean, op.input(0).dtype)

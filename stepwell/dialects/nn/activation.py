"""Activation functions."""

from __future__ import annotations

import math

from stepwell.dialects import arith
from stepwell.dialects.arith import exp, maximum, minimum, tanh, where
from stepwell.dialects.define import composite
from stepwell.dialects.nn.elementwise import widened
from stepwell.ir import Value

__all__ = [
    "celu",
    "elu",
    "gelu",
    "hard_sigmoid",
    "hard_swish",
    "leaky_relu",
    "mish",
    "prelu",
    "relu",
    "selu",
    "sigmoid",
    "silu",
    "softplus",
    "softshrink",
    "softsign",
    "thresholded_relu",
]


@composite
def relu(x: Value) -> Value:
    """max(x, 0)"""
    return maximum(x, 0)


@composite
def leaky_relu(x: Value, *, slope: float = 0.01) -> Value:
    """x, scaled by `slope` where it is negative."""
    return where(x < 0, x * slope, x)


@composite
def prelu(x: Value, slope: Value) -> Value:
    """`leaky_relu` with a tensor of slopes."""
    return where(x < 0, x * slope, x)


@composite
def thresholded_relu(x: Value, *, threshold: float = 1.0, otherwise: float = 0.0) -> Value:
    """x where it is above `threshold`, and `otherwise` elsewhere."""
    return where(x > threshold, x, otherwise)


@composite
def elu(x: Value, *, alpha: float = 1.0) -> Value:
    """x where it is positive, and alpha * (exp(x) - 1) elsewhere."""
    return where(x > 0, x, arith.expm1(x) * alpha)


@composite
def selu(x: Value, *, alpha: float = 1.6732632423543772, scale: float = 1.0507009873554805) -> Value:
    """A scaled `elu`."""
    return elu(x, alpha=alpha) * scale


@composite
def sigmoid(x: Value) -> Value:
    """1 / (1 + exp(-x))"""
    return arith.cast(1 / (exp(-widened(x)) + 1), x.dtype)


@composite
def silu(x: Value) -> Value:
    """x * sigmoid(x), also called swish."""
    wide = widened(x)
    return arith.cast(wide / (exp(-wide) + 1), x.dtype)


@composite
def hard_sigmoid(x: Value, *, slope: float = 0.2, offset: float = 0.5) -> Value:
    """slope * x + offset, limited to [0, 1]."""
    return minimum(maximum(x * slope + offset, 0), 1)


@composite
def hard_swish(x: Value) -> Value:
    """x * clip(x / 6 + 1/2, 0, 1)"""
    return x * hard_sigmoid(x, slope=1 / 6, offset=0.5)


@composite
def softplus(x: Value) -> Value:
    """log(1 + exp(x)), finite for every finite x."""
    wide = widened(x)
    return arith.cast(maximum(wide, 0) + arith.log1p(exp(-abs(wide))), x.dtype)


@composite
def softsign(x: Value) -> Value:
    """x / (1 + |x|)"""
    return x / (abs(x) + 1)


@composite
def mish(x: Value, *, threshold: float | None = None) -> Value:
    """x * tanh(softplus(x)). Above `threshold`, x stands for its own softplus."""
    wide = widened(x)
    soft = softplus(wide) if threshold is None else where(wide > threshold, wide, softplus(wide))
    return arith.cast(wide * tanh(soft), x.dtype)


@composite
def softshrink(x: Value, *, threshold: float = 0.5) -> Value:
    """Move x towards zero by `threshold`; values within it become zero."""
    shrunk = where(x > 0, x - threshold, x + threshold)
    return where(abs(x) <= threshold, 0, shrunk)


@composite
def gelu(x: Value, *, approximate: bool = False) -> Value:
    """x times the normal distribution function at x, or its approximation by tanh."""
    wide = widened(x)
    if approximate:
        curve = tanh(wide * (wide * wide * (0.044715 * math.sqrt(2 / math.pi)) + math.sqrt(2 / math.pi)))
    else:
        curve = arith.erf(wide * math.sqrt(0.5))
    return arith.cast(wide * (curve * 0.5 + 0.5), x.dtype)


@composite
def celu(x: Value, *, alpha: float = 1.0) -> Value:
    """x where it is positive, and alpha * (exp(x / alpha) - 1) elsewhere."""
    return where(x > 0, x, arith.cast(arith.expm1(widened(x) / alpha) * alpha, x.dtype))

"""Softmax and the normalisation layers."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import arith, flow, tensor
from stepwell.dialects.define import check, composite, normalize_axis, replaced
from stepwell.dialects.nn.elementwise import widened
from stepwell.dialects.nn.movement import reshape
from stepwell.dialects.nn.reduction import mean, reduce, var
from stepwell.ir import Dim, Value, dims

__all__ = [
    "along_axis",
    "batch_norm",
    "group_norm",
    "layer_norm",
    "local_response_norm",
    "log_softmax",
    "rms_norm",
    "softmax",
]


def along_axis(vector: Value, like: Value, axis: int) -> Value:
    """One value for each position on an axis of `like`, shaped to broadcast against it."""
    axis = normalize_axis(axis, like.rank)
    size = like.shape[axis]
    message = f"axis {axis} has size {{}}, but is given {{}} values"
    flow.require(dims.equal(vector.size, size), message, size, vector.size)
    return tensor.reshape(vector, shape=[size] + [1] * (like.rank - 1 - axis))


def _sum(x: Value, axis: int) -> Value:
    return reduce(x, combine="add", axes=[axis], keep_dims=True)


def _shifted(x: Value, axis: int) -> Value:
    """x less its largest value, so that exp cannot overflow."""
    return widened(x) - reduce(widened(x), combine="max", axes=[axis], keep_dims=True)


@composite
def softmax(x: Value, *, axis: int = -1) -> Value:
    """exp(x), scaled to add up to 1 along an axis."""
    weights = arith.exp(_shifted(x, axis))
    return arith.cast(weights * (1 / _sum(weights, axis)), x.dtype)


@composite
def log_softmax(x: Value, *, axis: int = -1) -> Value:
    """The logarithm of `softmax`."""
    shifted = _shifted(x, axis)
    # The largest element adds exactly 1 to the sum. Keeping it apart saves the digits of a result near 0.
    is_largest = arith.equal(shifted, 0)
    others = _sum(arith.where(is_largest, 0, arith.exp(shifted)), axis)
    largest = _sum(arith.cast(is_largest, shifted.dtype), axis)
    return arith.cast(shifted - arith.log1p(others + (largest - 1)), x.dtype)


def _standardized(x: Value, axes: Sequence[int], epsilon: float) -> Value:
    centred = x - mean(x, axes=axes, keep_dims=True)
    return centred * (1 / arith.sqrt(var(x, axes=axes, keep_dims=True) + epsilon))


def _scaled_and_shifted(x: Value, scale: Value | None, bias: Value | None) -> Value:
    x = x if scale is None else x * arith.cast(scale, x.dtype)
    return x if bias is None else x + arith.cast(bias, x.dtype)


@composite
def layer_norm(
    x: Value, scale: Value | None = None, bias: Value | None = None, *, axis: int = -1, epsilon: float = 1e-5
) -> Value:
    """Standardise over the axes from `axis` on. The scale and bias broadcast against x."""
    axes = range(normalize_axis(axis, x.rank), x.rank)
    return arith.cast(_scaled_and_shifted(_standardized(widened(x), axes, epsilon), scale, bias), x.dtype)


@composite
def group_norm(
    x: Value,
    scale: Value | None = None,
    bias: Value | None = None,
    *,
    groups: Dim,
    epsilon: float = 1e-5,
    channels_last: bool = False,
) -> Value:
    """Standardise each group of channels in each sample. The scale and bias are per channel."""
    check(x.rank >= 2, "group_norm needs a batch axis and a channel axis")
    axis = x.rank - 1 if channels_last else 1
    channels = x.shape[axis]
    divides = dims.all_of(groups >= 1, dims.equal(dims.mod(channels, groups), 0))
    flow.require(divides, "{} channels do not divide into {} groups", channels, groups)
    grouped = reshape(widened(x), shape=replaced(x.shape, axis, groups, dims.floordiv(channels, groups)))
    axes = [other for other in range(1, grouped.rank) if other != axis]
    result = tensor.reshape(_standardized(grouped, axes, epsilon), shape=x.shape)
    scale, bias = (None if vector is None else along_axis(vector, x, axis) for vector in (scale, bias))
    return arith.cast(_scaled_and_shifted(result, scale, bias), x.dtype)


@composite
def batch_norm(
    x: Value,
    mean: Value,
    variance: Value,
    scale: Value | None = None,
    bias: Value | None = None,
    *,
    axis: int = 1,
    epsilon: float = 1e-5,
) -> Value:
    """Standardise each channel with stored statistics."""
    wide = widened(x)

    def per_channel(vector: Value) -> Value:
        return along_axis(arith.cast(vector, wide.dtype), x, axis)

    factor = 1 / arith.sqrt(per_channel(variance) + epsilon)
    factor = factor if scale is None else factor * per_channel(scale)
    result = (wide - per_channel(mean)) * factor
    return arith.cast(result if bias is None else result + per_channel(bias), x.dtype)


@composite
def local_response_norm(
    x: Value, *, axis: int, before: int, after: int, bias: float, alpha: float, beta: float
) -> Value:
    """x / (bias + alpha * s) ^ beta, where s sums the squares from `before` places back to `after` on."""
    check(min(before, after) >= 0, "the window's reach is negative")
    axis, wide, zeros = normalize_axis(axis, x.rank), widened(x), [0] * x.rank
    squares = tensor.pad(wide * wide, low=replaced(zeros, axis, before), high=replaced(zeros, axis, after))
    tap, *position = dims.indices(x.rank + 1)
    index = replaced(position, axis, position[axis] + tap)
    windows = tensor.view(squares, shape=(before + 1 + after, *x.shape), index=index)
    total = tensor.reduce(windows, axes=[0], combine="add")
    return arith.cast(wide * arith.pow_(total * alpha + bias, -beta), x.dtype)


@composite
def rms_norm(x: Value, *, axis: int = -1, epsilon: float = 1e-5) -> Value:
    """x over its root mean square, taken on the axes from `axis` on."""
    wide, axes = widened(x), range(normalize_axis(axis, x.rank), x.rank)
    mean_square = mean(wide * wide, axes=axes, keep_dims=True)
    return arith.cast(wide * (1 / arith.sqrt(mean_square + epsilon)), x.dtype)

"""The normalisation layers. The `native` ones also give the statistics that they found."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell.dialects import arith, nn
from stepwell.frontends.torch.node import Node, axis_of, converts
from stepwell.ir import Dim, Value, dims
from stepwell.ir.types import float_info


def _statistics(x: Value, axes: Sequence[int], eps: float, keep_dims: bool = False) -> list[Value]:
    """The mean, and the inverse of the standard deviation."""
    mean, variance = (of(nn.widened(x), axes=axes, keep_dims=keep_dims) for of in (nn.mean, nn.var))
    return [mean, 1 / arith.sqrt(variance + eps)]


@converts("layer_norm", "native_layer_norm")
def layer_norm(
    node: Node,
    x: Value,
    normalized_shape: Sequence[Dim],
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
) -> list[Value]:
    axes = range(x.rank - len(normalized_shape), x.rank)
    result = nn.layer_norm(node.operand(x), weight, bias, axis=axes[0], epsilon=eps)
    return [result, *_statistics(x, axes, eps, keep_dims=True)] if len(node.call.results) > 1 else [result]


@converts("rms_norm")
def rms_norm(
    node: Node,
    x: Value,
    normalized_shape: Sequence[Dim],
    weight: Value | None = None,
    eps: float | None = None,
) -> Value:
    x = node.operand(x)
    epsilon = float(float_info(x.dtype).eps) if eps is None else eps
    result = nn.rms_norm(x, axis=-len(normalized_shape), epsilon=epsilon)
    return result if weight is None else result * node.operand(weight)


@converts("group_norm")
def group_norm(
    node: Node,
    x: Value,
    num_groups: Dim,
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
) -> Value:
    return nn.group_norm(node.operand(x), weight, bias, groups=num_groups, epsilon=eps)


@converts("native_group_norm")
def native_group_norm(
    node: Node,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    N: Dim,
    C: Dim,
    HxW: Dim,
    group: int,
    eps: float,
) -> list[Value]:
    groups = nn.reshape(x, shape=[N, group, C // group * HxW])
    return [group_norm(node, x, group, weight, bias, eps), *_statistics(groups, [2], eps)]


def _track(node: Node, x: Value, axes: Sequence[int], momentum: float) -> dict[str, Value]:
    """The running statistics, moved towards the averages of those over these axes."""
    count = arith.scalar(dims.product(x.shape[axis] for axis in axes), x.dtype)
    seen = {
        "running_mean": nn.mean(x, axes=axes, keep_dims=True),
        "running_var": nn.var(x, axes=axes, keep_dims=True) * (count / (count - 1)),
    }
    others = [axis for axis in range(x.rank) if axis != 1]
    return {
        name: arith.cast(old, x.dtype) * (1 - momentum) + nn.mean(statistic, axes=others) * momentum
        for name, statistic in seen.items()
        if (old := node.named.get(name)) is not None
    }


@converts("batch_norm", "native_batch_norm", "_native_batch_norm_legit")
@converts("_native_batch_norm_legit_no_training", "_native_batch_norm_legit_functional")
def batch_norm(
    node: Node,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    momentum: float,
    eps: float,
    running_mean: Value | None = None,
    running_var: Value | None = None,
    training: bool = False,
) -> list[Value | None]:
    x = node.operand(x)
    if x.size == 0 and len(node.call.results) == 1:
        return [x]
    if not training and running_mean is not None and running_var is not None:
        result = nn.batch_norm(x, running_mean, running_var, weight, bias, epsilon=eps)
        empty = nn.full(arith.scalar(0, x.dtype), shape=[0])
        return [result, empty, empty, running_mean, running_var]
    axes = [axis for axis in range(x.rank) if axis != 1]
    result = nn.batch_norm(x, nn.mean(x, axes=axes), nn.var(x, axes=axes), weight, bias, epsilon=eps)
    tracked = _track(node, x, axes, momentum)
    if not node.call.kind.endswith("functional"):
        node.writes |= tracked
    return [result, *_statistics(x, axes, eps), *tracked.values()]


@converts("instance_norm")
def instance_norm(
    node: Node,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value | None,
    running_var: Value | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
) -> Value | None:
    if not use_input_stats:
        return batch_norm(node, x, weight, bias, momentum, eps, running_mean, running_var)[0]
    node.writes |= _track(node, node.operand(x), range(2, x.rank), momentum)
    return group_norm(node, x, x.shape[1], weight, bias, eps)


@converts("_weight_norm")
def weight_norm(node: Node, v: Value, g: Value, dim: int = 0) -> Value:
    """A `dim` of -1 stands for no axis."""
    axes = [axis for axis in range(v.rank) if dim == -1 or axis != axis_of(v, dim)]
    return node.operand(v) * (node.operand(g) / nn.p_norm(node.operand(v), axes=axes, keep_dims=True))

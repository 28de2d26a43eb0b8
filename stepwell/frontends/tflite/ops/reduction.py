"""Reductions, running sums, sorting and normalisation."""

from __future__ import annotations

from stepwell.dialects import arith, nn
from stepwell.dialects.define import normalize_axis
from stepwell.frontends.tflite.node import Node, computes, converts
from stepwell.ir import Value

_SELECTING = {"REDUCE_MAX": "max", "REDUCE_MIN": "min", "REDUCE_ANY": "max", "REDUCE_ALL": "min"}
_COMPUTING = {"SUM": "add", "REDUCE_PROD": "mul"}


def _axes(node: Node) -> list[int]:
    """An axis may be named twice, and a scalar may be given any."""
    rank = node.input(0).rank
    return sorted({normalize_axis(axis, rank) for axis in node.axes(1) if rank})


@converts(*_SELECTING)
@computes(*_COMPUTING)
def reduce(node: Node) -> Value:
    combine = (_SELECTING | _COMPUTING)[node.kind]
    keep_dims = bool(node.option("KeepDims"))
    return nn.reduce(node.input(0), combine=combine, axes=_axes(node), keep_dims=keep_dims)


@computes("MEAN")
def mean(node: Node) -> Value:
    return nn.mean(node.input(0), axes=_axes(node), keep_dims=bool(node.option("KeepDims")))


@converts("ARG_MAX", "ARG_MIN")
def arg_reduce(node: Node) -> Value:
    combine = "max" if node.kind == "ARG_MAX" else "min"
    return arith.cast(nn.arg_reduce(node.input(0), combine=combine, axis=node.axis(1)), node.output.dtype)


@computes("CUMSUM")
def cumsum(node: Node) -> Value:
    exclusive, reverse = bool(node.option("Exclusive")), bool(node.option("Reverse"))
    return nn.cumulate(node.input(0), combine="add", axis=node.axis(1), exclusive=exclusive, reverse=reverse)


@converts("TOPK_V2")
def top_k(node: Node) -> tuple[Value, Value]:
    values, indices = nn.top_k(node.input(0), k=node.dim(1))
    return values, arith.cast(indices, node.operator.outputs[1].dtype)


@computes("SOFTMAX")
def softmax(node: Node) -> Value:
    x, beta = node.input(0), node.option("Beta")
    return nn.softmax(x if beta == 1 else x * beta)


@computes("LOG_SOFTMAX")
def log_softmax(node: Node) -> Value:
    return nn.log_softmax(node.input(0))


@computes("LOCAL_RESPONSE_NORMALIZATION")
def local_response_norm(node: Node) -> Value:
    radius, bias, alpha, beta = map(node.option, ("Radius", "Bias", "Alpha", "Beta"))
    return nn.local_response_norm(
        node.input(0), axis=-1, before=radius, after=radius, bias=bias, alpha=alpha, beta=beta
    )


@computes("L2_NORMALIZATION")
def l2_normalize(node: Node) -> Value:
    x = node.input(0)
    return x / arith.maximum(arith.sqrt(nn.reduce(x * x, combine="add", axes=[-1], keep_dims=True)), 1e-6)

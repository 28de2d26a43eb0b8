"""Experimental ops that the standard has dropped. Old files hold them, and ONNX Runtime still runs them."""

from __future__ import annotations

from stepwell.dialects import arith, nn, tensor
from stepwell.dialects.define import check
from stepwell.frontends import idioms
from stepwell.frontends.onnx.node import Node, converts
from stepwell.ir import Value


@converts("ImageScaler", "Scale")
def scale(node: Node) -> Value:
    scaled = node.x * float(node.get("scale", 1))
    if node.kind == "Scale" or not node.get("bias"):
        return scaled
    return scaled + nn.along_axis(tensor.constant(node["bias"], scaled.dtype), scaled, 1)


@converts("Affine")
def affine(node: Node) -> Value:
    return node.x * float(node.get("alpha", 1)) + float(node.get("beta", 0))


@converts("ScaledTanh", "ParametricSoftplus")
def scaled_activation(node: Node) -> Value:
    activate = arith.tanh if node.kind == "ScaledTanh" else nn.softplus
    return activate(node.x * float(node["beta"])) * float(node["alpha"])


@converts("Crop")
def crop(node: Node) -> Value:
    """Where `scale` gives the result's height and width, the right and bottom borders play no part."""
    check(node.x.rank == 4, f"the input must have rank 4, but is {node.x.type}")
    left, top, right, bottom = node["border"]
    batch, channels, height, width = node.x.shape
    sizes = node.get("scale") or [height - top - bottom, width - left - right]
    return idioms.box(node.x, [0, 0, top, left], [batch, channels, *sizes])

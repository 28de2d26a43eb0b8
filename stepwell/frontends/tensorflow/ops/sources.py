"""Constants, variables, and the tensors that are made from sizes."""

from __future__ import annotations

from stepwell.dialects import arith, nn, tensor
from stepwell.errors import ModelError
from stepwell.frontends import idioms
from stepwell.frontends.tensorflow import protos
from stepwell.frontends.tensorflow.translation import TfOp, converts
from stepwell.ir import Value
from stepwell.ir.types import I32


@converts("Const", "HostConst")
def const(op: TfOp) -> Value:
    array = protos.to_array(op.attr("value"))
    if array.size > 1 and not any(array.strides):
        return nn.full(tensor.constant(array.flat[0]), shape=array.shape)
    return tensor.constant(array.copy() if array.size == 1 else array)


@converts("Placeholder", "PlaceholderV2")
def placeholder(op: TfOp) -> None:
    raise ModelError("the outputs need this placeholder, but it is not an input of the signature")


@converts("Shape", "ShapeN")
def shape(op: TfOp) -> list[Value]:
    return [nn.shape_of(x, op.dtype("out_type", I32)) for x in op.inputs]


@converts("Size")
def size(op: TfOp) -> Value:
    return arith.scalar(op.input(0).size, op.dtype("out_type", I32))


@converts("Rank")
def rank(op: TfOp) -> Value:
    return arith.scalar(op.input(0).rank, I32)


@converts("BroadcastArgs")
def broadcast_args(op: TfOp) -> Value:
    return idioms.broadcast_shape(op.dims(0), op.dims(1), op.input(0).dtype)


@converts("Fill")
def fill(op: TfOp) -> Value:
    return nn.full(op.input(1), shape=op.dims(0))


@converts("Empty")
def empty(op: TfOp) -> Value:
    return nn.full(arith.scalar(0, op.dtype("dtype")), shape=op.dims(0))


@converts("ZerosLike", "OnesLike")
def full_like(op: TfOp) -> Value:
    return nn.full_like(op.input(0), op.kind == "OnesLike")


@converts("Range")
def range_(op: TfOp) -> Value:
    return nn.arange(op.input(0), op.input(1), op.input(2))


@converts("LinSpace")
def linspace(op: TfOp) -> Value:
    return nn.linspace(op.input(0), op.input(1), count=op.dim(2))

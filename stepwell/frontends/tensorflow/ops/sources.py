"""Constants, variables, and the tensors that are made from sizes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from stepwell.dialects import arith, nn, tensor
from stepwell.dialects.define import check
from stepwell.errors import ModelError, UnsupportedError
from stepwell.frontends import idioms
from stepwell.frontends.tensorflow import protos
from stepwell.frontends.tensorflow.translation import Item, TfOp, converts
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


@dataclass(eq=False)
class Variable:
    description: ClassVar[str] = "variable"

    value: Value
    state: Value | None = None
    """Its value at the start of a call, if the model writes it."""


@converts("Variable", "VariableV2")
def reference_variable(op: TfOp) -> Value:
    return tensor.constant(op.translation.program.read_variable(op.node.name))


@converts("VarHandleOp")
def variable_handle(op: TfOp) -> list[Item]:
    array = op.translation.program.read_variable(op.node.name)
    if op.node not in op.translation.assigned:
        return [Variable(tensor.constant(array))]
    state = op.translation.graph.state(array, op.node.name)
    return [Variable(state, state)]


@converts("ReadVariableOp")
def read_variable(op: TfOp) -> Value:
    return op.item(0, Variable).value


@converts("AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp")
def assign_variable(op: TfOp) -> None:
    variable, given = op.item(0, Variable), op.input(1)
    if variable.state is None or op.node.scope.depth:
        raise UnsupportedError("a variable cannot be written inside a branch or a loop")
    if op.kind != "AssignVariableOp":
        given = variable.value + given if op.kind == "AssignAddVariableOp" else variable.value - given
    dtype = variable.state.dtype
    check(given.dtype == dtype, f"a variable of {dtype} cannot hold {given.type}")
    variable.value = given
    op.translation.graph.update(variable.state, given)


@converts("VariableShape")
def variable_shape(op: TfOp) -> Value:
    return nn.shape_of(op.item(0, Variable).value, op.dtype("out_type", I32))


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

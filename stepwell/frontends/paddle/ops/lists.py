"""Ops on tensor arrays, which loops use for Python lists."""

from __future__ import annotations

from stepwell.dialects import arith, flow, nn, tensor
from stepwell.errors import ModelError
from stepwell.frontends.lists import TensorList, Unrolled
from stepwell.frontends.paddle.op import Item, PaddleOp, converts
from stepwell.ir import Dim, Value
from stepwell.ir.types import I32

converts("create_array")(lambda op: op.assign(Unrolled()))
converts("array_read", "read_from_array", "slice_array_dense")(lambda op: _element(op, op.size(1, "I")))
converts("array_length", "lod_array_length")(lambda op: tensor.from_dims(values=[_list(op).size], shape=[1]))


def _as_list(found: Item) -> TensorList:
    if not isinstance(found, TensorList):
        raise ModelError("it is given a tensor where a list is needed")
    return found


def _list(op: PaddleOp) -> TensorList:
    return _as_list(op.item(0, "X", "Input"))


def _element(op: PaddleOp, position: Dim) -> Value:
    return _list(op).get(_list(op).from_start(position))


@converts("array_write", "write_to_array")
def array_write(op: PaddleOp) -> None:
    held = _as_list(op.read(op.results[0] or "") if op.is_legacy else op.item(0))
    position = op.size(2, "I")
    flow.require(position <= held.size, "index {} is out of range for a list of {}", position, held.size)
    op.assign(held.set_or_extend(position, op.input(1, "X")))


@converts("array_pop")
def array_pop(op: PaddleOp) -> None:
    held, position = _list(op), op.integer("index", default=-1)
    op.assign(held.removed(held.from_start(position)), _element(op, position))


@converts("slice_array")
def slice_list(op: PaddleOp) -> Value | None:
    start = op.size(1, "StartsTensor", "StartsTensorList", "starts")
    if op.integers("decrease_axis", default=()):
        return _element(op, start)
    op.assign(_list(op).part(start, op.size(2, "EndsTensor", "EndsTensorList", "ends")))
    return None


@converts("array_to_tensor", "tensor_array_to_tensor", results=("Out", "OutIndex"))
def array_to_tensor(op: PaddleOp) -> list[Value]:
    held, axis = _list(op), op.integer("axis", default=0)
    if op.flag("use_stack") or held.form.element == ():
        return [nn.move_axis(held.stacked(), 0, axis)]
    joined, lengths = held.concatenated(axis)
    return [joined, arith.cast(lengths, I32)]

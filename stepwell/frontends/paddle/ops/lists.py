"""Ops on tensor arrays."""

from __future__ import annotations

from stepwell.dialects import arith, nn, tensor
from stepwell.dialects.define import normalize_axis
from stepwell.errors import ModelError
from stepwell.frontends.paddle.op import PaddleOp, converts
from stepwell.frontends.paddle.tensor_list import EmptyList, TensorList
from stepwell.ir import Value, dims
from stepwell.ir.types import I32

converts("create_array")(lambda op: op.assign(EmptyList()))
converts("array_read", "read_from_array")(lambda op: _list(op).read(op.size(1, "I")))
converts("slice_array_dense")(lambda op: _list(op).read(op.size(1)))


def _list(op: PaddleOp) -> TensorList:
    found = op.item(0, "X", "Input")
    if not isinstance(found, TensorList):
        raise ModelError("it needs a list that holds tensors")
    return found


@converts("array_length", "lod_array_length")
def array_length(op: PaddleOp) -> Value:
    length = 0 if isinstance(op.item(0, "X"), EmptyList) else _list(op).length
    return tensor.from_dims(values=[length], shape=[1])


@converts("array_write", "write_to_array")
def array_write(op: PaddleOp) -> None:
    x = op.input(1, "X")
    held = op.read(op.results[0] or "") if op.is_legacy else op.item(0)
    if isinstance(held, EmptyList):
        held = TensorList.empty(x.dtype, x.shape)
    if not isinstance(held, TensorList):
        raise ModelError("it needs a list to write to")
    op.assign(held.written(op.size(2, "I"), x))


@converts("array_pop")
def array_pop(op: PaddleOp) -> None:
    held, position = _list(op), op.integer("index", default=-1)
    popped = held.read(position)
    op.assign(held.without(position), popped)


@converts("slice_array")
def slice_list(op: PaddleOp) -> Value | None:
    start = op.size(1, "StartsTensor", "StartsTensorList", "starts")
    if op.integers("decrease_axis", default=()):
        return _list(op).read(start)
    op.assign(_list(op).part(start, op.size(2, "EndsTensor", "EndsTensorList", "ends")))
    return None


@converts("array_to_tensor", "tensor_array_to_tensor", results=("Out", "OutIndex"))
def array_to_tensor(op: PaddleOp) -> list[Value]:
    held, axis = _list(op), op.integer("axis", default=0)
    if op.flag("use_stack"):
        return [nn.move_axis(held.stacked(), 0, axis)]
    axis = normalize_axis(axis, held.rows.rank)
    if axis == 0:
        return [held.rows, arith.cast(held.sizes(), I32)]
    moved = nn.move_axis(held.stacked(), 0, axis)
    before, joined, after = moved.shape[:axis], moved.shape[axis : axis + 2], moved.shape[axis + 2 :]
    sizes = nn.full(arith.scalar(joined[1], I32), shape=[held.length])
    return [tensor.reshape(moved, shape=(*before, dims.product(joined), *after)), sizes]

"""Tensor lists and TensorArrays. An array's contents travel on its `flow` edge, so its handle is not read."""

from __future__ import annotations

from dataclasses import replace

from stepwell.dialects import arith, nn, tensor
from stepwell.dialects.shapes import as_size
from stepwell.frontends import idioms
from stepwell.frontends.tensorflow import protos
from stepwell.frontends.tensorflow.lists import TensorList
from stepwell.frontends.tensorflow.translation import Item, TfOp, converts
from stepwell.ir import Dim, Value, dims
from stepwell.ir.types import I32


def _declared(shape: Value) -> list[int] | None:
    """An `element_shape` input. A scalar stands for an unknown rank."""
    return None if shape.rank == 0 or shape.constant is None else [int(size) for size in shape.constant.flat]


def _list(op: TfOp, position: int = 0) -> TensorList:
    return op.item(position, TensorList)


def _shaped_list(op: TfOp, position: int) -> TensorList:
    """The first input, for an op that says what shape its unwritten elements have."""
    items, declared = _list(op), _declared(op.input(position))
    return items if declared is None or min(declared, default=0) < 0 else replace(items, declared=declared)


@converts("TensorListReserve", "EmptyTensorList")
def reserve(op: TfOp) -> list[Item]:
    size = as_size(op.dim(1), "the list's length") if op.kind == "TensorListReserve" else 0
    return [TensorList(op.dtype("element_dtype"), size, _declared(op.input(0)))]


@converts("TensorArrayV3")
def tensor_array(op: TfOp) -> list[Item]:
    shape = op.attr("element_shape", None)
    declared = None if shape is None else protos.to_shape(shape)
    size = as_size(op.dim(0), "the array's size")
    return [TensorList(op.dtype("dtype"), size, declared, op.attr("dynamic_size", False))] * 2


@converts("TensorListFromTensor")
def from_tensor(op: TfOp) -> list[Item]:
    return [TensorList.of_rows(op.input(0))]


@converts("TensorListLength", "TensorArraySizeV3")
def length(op: TfOp) -> Value:
    return arith.scalar(_list(op, -1).size, I32)


@converts("TensorListResize")
def resize(op: TfOp) -> list[Item]:
    items, size = _list(op), as_size(op.dim(1), "the list's length")
    if items.buffer is None:
        return [replace(items, capacity=size, length=None)]
    return [TensorList.of_rows(idioms.extended(items.stacked(), size))]


@converts("TensorListGetItem")
def get_item(op: TfOp) -> Value:
    return _shaped_list(op, 2).get(op.dim(1))


@converts("TensorArrayReadV3")
def read(op: TfOp) -> Value:
    return _list(op, 2).get(op.dim(1))


@converts("TensorListSetItem")
def set_item(op: TfOp) -> list[Item]:
    items = replace(_list(op), grows=op.attr("resize_if_index_out_of_bounds", False))
    return [items.set(op.dim(1), op.input(2))]


@converts("TensorArrayWriteV3")
def write(op: TfOp) -> list[Item]:
    return [_list(op, 3).set(op.dim(1), op.input(2))]


@converts("TensorListPushBack")
def push_back(op: TfOp) -> list[Item]:
    items = _list(op)
    return [items.resized(items.size + 1).set(items.size, op.input(1))]


@converts("TensorListPopBack")
def pop_back(op: TfOp) -> list[Item]:
    items = _shaped_list(op, 1)
    last = items.get(items.size - 1)
    return [items.resized(items.size - 1), last]


@converts("TensorListStack")
def stack(op: TfOp) -> Value:
    rows, count = _shaped_list(op, 1).stacked(), op.attr("num_elements", -1)
    if count < 0:
        return rows
    return tensor.conform(rows, (count, *rows.shape[1:]), "the list has {} elements, not {}")


@converts("TensorListGather")
def gather(op: TfOp) -> Value:
    return nn.take(_shaped_list(op, 2).stacked(), op.input(1), wrap=False)


@converts("TensorArrayGatherV3")
def gather_array(op: TfOp) -> Value:
    return nn.take(_list(op, 2).stacked(), op.input(1), wrap=False)


@converts("TensorListConcat", "TensorListConcatV2", "TensorArrayConcatV3")
def concat(op: TfOp) -> tuple[Value, Value]:
    return _list(op, 1 if op.kind == "TensorArrayConcatV3" else 0).concatenated()


def _reach(indices: Value) -> Dim:
    """The length of the shortest list that has all these positions."""
    return tensor.to_dim(nn.reduce(indices + 1, combine="max"))


def _scattered(items: TensorList, indices: Value, rows: Value) -> list[Item]:
    size = as_size(dims.maximum(items.size, _reach(indices))) if items.grows else items.size
    if items.buffer is None:
        before = nn.full(arith.scalar(0, rows.dtype), shape=(size, *rows.shape[1:]))
    else:
        before = idioms.extended(items.stacked(), size)
    after = nn.scatter_nd(before, nn.unsqueeze(indices, axes=[1]), rows, wrap=False)
    return [replace(TensorList.of_rows(after), grows=items.grows)]


@converts("TensorListScatter", "TensorListScatterV2")
def scatter(op: TfOp) -> list[Item]:
    size = as_size(dims.maximum(op.dim(3), 0)) if op.kind.endswith("V2") else 0
    return _scattered(TensorList(op.input(0).dtype, size, grows=True), op.input(1), op.input(0))


@converts("TensorListScatterIntoExistingList")
def scatter_into(op: TfOp) -> list[Item]:
    return _scattered(replace(_list(op), grows=True), op.input(2), op.input(1))


@converts("TensorArrayScatterV3")
def scatter_array(op: TfOp) -> list[Item]:
    return _scattered(_list(op, 3), op.input(1), op.input(2))

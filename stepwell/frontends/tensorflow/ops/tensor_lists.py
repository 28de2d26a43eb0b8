"""Tensor lists and TensorArrays. An array's contents travel on its `flow` edge, and not with its handle."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from stepwell.dialects import arith, nn, tensor
from stepwell.dialects.shapes import as_size, dims_of
from stepwell.errors import ModelError
from stepwell.frontends import idioms
from stepwell.frontends.lists import Ragged, TensorList, Uniform, Unwritten
from stepwell.frontends.tensorflow import protos
from stepwell.frontends.tensorflow.translation import Item, TfOp, converts
from stepwell.ir import Dim, Shape, Value, dims
from stepwell.ir.types import I32


@dataclass(frozen=True)
class ArrayHandle:
    description: ClassVar[str] = "TensorArray's handle"

    grows: bool


def _if_whole(shape: Sequence[Dim] | None) -> Shape | None:
    return tuple(shape) if shape is not None and all(dims.proven(size >= 0) for size in shape) else None


def _declared(shape: Value) -> Shape | None:
    """An `element_shape` input, if it gives every size. A scalar stands for an unknown rank."""
    return None if shape.rank == 0 or shape.known is None else _if_whole(dims_of(shape))


def _list(op: TfOp, position: int = 0) -> TensorList:
    if not isinstance(found := op.items[position], TensorList):
        raise ModelError(f"input {position} is not a list")
    return found


def _shaped_list(op: TfOp, position: int) -> TensorList:
    """The first input, for an op that says what shape its unwritten elements have."""
    items, declared = _list(op), _declared(op.input(position))
    return (
        replace(items, declared=declared) if isinstance(items, Unwritten) and declared is not None else items
    )


@converts("TensorListReserve", "EmptyTensorList")
def reserve(op: TfOp) -> list[Item]:
    size = as_size(op.dim(1), "the list's length") if op.kind == "TensorListReserve" else 0
    return [Unwritten(size, op.dtype("element_dtype"), _declared(op.input(0)))]


@converts("TensorArrayV3")
def tensor_array(op: TfOp) -> list[Item]:
    shape = op.attr("element_shape", None)
    declared = None if shape is None else _if_whole(protos.to_shape(shape))
    size = as_size(op.dim(0), "the array's size")
    return [ArrayHandle(op.attr("dynamic_size", False)), Unwritten(size, op.dtype("dtype"), declared)]


@converts("TensorListFromTensor")
def from_tensor(op: TfOp) -> list[Item]:
    return [Uniform.of_rows(op.input(0))]


@converts("TensorListLength", "TensorArraySizeV3")
def length(op: TfOp) -> Value:
    return arith.scalar(_list(op, -1).size, I32)


@converts("TensorListResize")
def resize(op: TfOp) -> list[Item]:
    items = _list(op)
    # Picking drops the spare room, in which elements that were popped may still lie.
    return [items.picked(tensor.iota(size=items.size)).resized(as_size(op.dim(1), "the list's length"))]


@converts("TensorListGetItem")
def get_item(op: TfOp) -> Value:
    return _shaped_list(op, 2).get(op.dim(1))


@converts("TensorArrayReadV3")
def read(op: TfOp) -> Value:
    return _list(op, 2).get(op.dim(1))


@converts("TensorListSetItem", "TensorArrayWriteV3")
def set_item(op: TfOp) -> list[Item]:
    if op.kind == "TensorListSetItem":
        items, grows = _list(op), op.attr("resize_if_index_out_of_bounds", False)
    else:
        items, grows = _list(op, 3), op.item(0, ArrayHandle).grows
    return [(items.set_or_extend if grows else items.set)(op.dim(1), op.input(2))]


@converts("TensorListPushBack")
def push_back(op: TfOp) -> list[Item]:
    return [_list(op).appended(op.input(1))]


@converts("TensorListPopBack")
def pop_back(op: TfOp) -> list[Item]:
    items = _shaped_list(op, 1)
    return [items.removed(items.size - 1), items.get(items.size - 1)]


@converts("TensorListStack")
def stack(op: TfOp) -> Value:
    rows, count = _shaped_list(op, 1).stacked(), op.attr("num_elements", -1)
    if count < 0:
        return rows
    return tensor.conform(rows, (count, *rows.shape[1:]), "the list has {} elements, not {}")


@converts("TensorListGather", "TensorArrayGatherV3")
def gather(op: TfOp) -> Value:
    items = _shaped_list(op, 2) if op.kind == "TensorListGather" else _list(op, 2)
    return items.picked(op.input(1)).stacked()


@converts("TensorListConcat", "TensorListConcatV2", "TensorArrayConcatV3")
def concat(op: TfOp) -> tuple[Value, Value]:
    return _list(op, 1 if op.kind == "TensorArrayConcatV3" else 0).concatenated(0)


@converts("TensorListSplit", "TensorArraySplitV3")
def split(op: TfOp) -> list[Item]:
    return [Ragged.of_parts(op.input(0 if op.kind == "TensorListSplit" else 1), 0, op.input(2))]


def _scattered(items: TensorList, indices: Value, rows: Value, *, grows: bool) -> list[Item]:
    reach = tensor.to_dim(nn.reduce(indices + 1, combine="max"))
    size = as_size(dims.maximum(items.size, reach)) if grows else items.size
    if isinstance(items, Unwritten):
        before = nn.full(arith.scalar(0, rows.dtype), shape=(size, *rows.shape[1:]))
    else:
        before = idioms.extended(items.stacked(), size)
    return [Uniform.of_rows(nn.scatter_nd(before, nn.unsqueeze(indices, axes=[1]), rows, wrap=False))]


@converts("TensorListScatter", "TensorListScatterV2")
def scatter(op: TfOp) -> list[Item]:
    size = as_size(dims.maximum(op.dim(3), 0)) if op.kind.endswith("V2") else 0
    return _scattered(Unwritten(size), op.input(1), op.input(0), grows=True)


@converts("TensorListScatterIntoExistingList")
def scatter_into(op: TfOp) -> list[Item]:
    return _scattered(_list(op), op.input(2), op.input(1), grows=True)


@converts("TensorArrayScatterV3")
def scatter_array(op: TfOp) -> list[Item]:
    return _scattered(_list(op, 3), op.input(1), op.input(2), grows=op.item(0, ArrayHandle).grows)

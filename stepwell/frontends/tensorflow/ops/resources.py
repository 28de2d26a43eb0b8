"""Variables and lookup tables."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from stepwell.dialects import arith, nn, shapes, tensor
from stepwell.dialects.define import check
from stepwell.errors import UnsupportedError
from stepwell.frontends import idioms
from stepwell.frontends.tensorflow import protos
from stepwell.frontends.tensorflow.nodes import REFERENCE_VARIABLES
from stepwell.frontends.tensorflow.schedule import resource_of
from stepwell.frontends.tensorflow.translation import Item, TfOp, Variable, converts
from stepwell.ir import Value
from stepwell.ir.types import I32, I64, is_integer


@converts("VarHandleOp", *REFERENCE_VARIABLES)
def variable(op: TfOp) -> list[Item]:
    found = op.translation.variable(op.node, lambda: op.translation.program.resources.variable(op.node))
    return [found if op.kind == "VarHandleOp" else found.value]


def written_variable(op: TfOp) -> Variable:
    op.items.stated.waive(0)
    source = resource_of(op.node)
    if source not in op.translation.variables or source.scope.depth:
        raise UnsupportedError("it writes a variable that a branch or a loop makes or chooses")
    return op.translation.variables[source]


@converts("ReadVariableOp")
def read_variable(op: TfOp) -> Value:
    return op.item(0, Variable).value


@converts(
    "AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp", "Assign", "AssignAdd", "AssignSub"
)
def assign(op: TfOp) -> Value:
    target, given = written_variable(op), op.input(1)
    check(given.dtype == target.value.dtype, f"a variable of {target.value.dtype} cannot hold {given.type}")
    change = op.kind.removeprefix("Assign").removesuffix("VariableOp")
    target.value = {"Add": arith.add, "Sub": arith.sub}[change](target.value, given) if change else given
    return target.value


@converts("VariableShape")
def variable_shape(op: TfOp) -> Value:
    return nn.shape_of(op.item(0, Variable).value, op.dtype("out_type", I32))


@dataclass(frozen=True)
class Table:
    description: ClassVar[str] = "lookup table"

    keys: Value
    """In rising order."""
    values: Value


@converts(
    "HashTable", "HashTableV2", "MutableHashTableV2", "MutableHashTableOfTensorsV2", "MutableDenseHashTableV2"
)
def table(op: TfOp) -> list[Item]:
    key_dtype, value_dtype = op.dtype("key_dtype"), op.dtype("value_dtype")
    check(is_integer(key_dtype), f"a table's keys cannot be {key_dtype}")
    keys, values = op.translation.program.resources.table(op.node)
    if op.kind == "MutableDenseHashTableV2":
        # It is stored bucket by bucket, and two keys mark the buckets that are free.
        is_taken = ~np.isin(
            keys, [shapes.static(mark, "a key that marks a bucket").item() for mark in op.inputs]
        )
        value_shape = protos.to_shape(op.attr("value_shape")) if "value_shape" in op.attributes else []
        keys, values = keys[is_taken], values[is_taken].reshape(is_taken.sum(), *value_shape or ())
    # Of equal keys, the last to be inserted counts.
    distinct, places = np.unique(keys[::-1], return_index=True)
    return [Table(tensor.constant(distinct, key_dtype), tensor.constant(values[::-1][places], value_dtype))]


@converts("LookupTableFind", "LookupTableFindV2")
def find(op: TfOp) -> Value:
    found, wanted, default = op.item(0, Table), op.input(1), op.input(2)
    shape = (*wanted.shape, *found.values.shape[1:])
    if found.keys.size == 0:
        return tensor.broadcast_to(default, shape)
    places = nn.reshape(nn.search_sorted(found.keys, idioms.flattened(wanted)), shape=wanted.shape)
    places = arith.minimum(places, found.keys.size - 1)
    is_there = tensor.spread(arith.equal(nn.take(found.keys, places), wanted), shape, range(wanted.rank))
    return arith.where(is_there, nn.take(found.values, places), default)


@converts("LookupTableSize", "LookupTableSizeV2")
def table_size(op: TfOp) -> Value:
    return arith.scalar(op.item(0, Table).keys.size, I64)

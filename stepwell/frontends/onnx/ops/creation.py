"""Constants, and tensors made from sizes."""

from __future__ import annotations

from stepwell.dialects import arith, nn, shapes, tensor
from stepwell.dialects.define import check
from stepwell.dialects.restated import is_earlier_size
from stepwell.errors import UnsupportedError
from stepwell.frontends.onnx.node import Node, converts
from stepwell.frontends.onnx.reader import PACKED_RANGES
from stepwell.ir import DType, Value
from stepwell.ir.types import F32, F64, I64

_CONSTANT_FORMS: dict[str, DType | None] = {
    "value": None,
    "sparse_value": None,
    "value_float": F32,
    "value_floats": F32,
    "value_int": I64,
    "value_ints": I64,
}


@converts("Constant")
def constant(node: Node) -> Value:
    check(len(node.attributes) == 1, "it must have exactly one value")
    (form,) = node.attributes
    if form not in _CONSTANT_FORMS:
        raise UnsupportedError("strings are not supported")
    if packed := PACKED_RANGES.get(node.attributes[form].t.data_type):
        node.scope.packed[node.proto.output[0]] = packed
    return tensor.constant(node[form], _CONSTANT_FORMS[form])


@converts("ConstantOfShape")
def constant_of_shape(node: Node) -> Value:
    fill = tensor.constant(node["value"]) if "value" in node.attributes else tensor.constant(0, F32)
    return nn.full(fill, shape=shapes.dims_of(node.x))


@converts("Shape")
def shape(node: Node) -> Value:
    sizes = node.x.shape[node.get("start") : node.get("end")]
    return tensor.from_dims(values=sizes, shape=[len(sizes)])


@converts("Size")
def size(node: Node) -> Value:
    return tensor.from_dims(values=[node.x.size], shape=())


@converts("Range")
def range_(node: Node) -> Value:
    start, stop, step = node.operands
    is_counting = start.size == stop.size == step.size == 1 and start.constant == 0 and step.constant == 1
    if stop.dtype == I64 and is_counting:
        # The positions along a tensor's axis keep its size, so that masks made from them match it.
        length = shapes.dim_of(stop)
        if is_earlier_size(length):
            return tensor.iota(size=length)
    # Where the stop is a whole number of steps away, float32 would often count one element fewer or more.
    bounds = [arith.cast(x, F64) if x.dtype == F32 else x for x in node.operands]
    return arith.cast(nn.arange(*bounds), node.x.dtype)


@converts("EyeLike")
def eye_like(node: Node) -> Value:
    check(node.x.rank == 2, f"{node.x.type} is not a matrix")
    rows, columns = node.x.shape
    return nn.eye(rows=rows, columns=columns, offset=node["k"], dtype=node.dtype("dtype", node.x.dtype))

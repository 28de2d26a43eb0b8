"""Tensors made from sizes and numbers, and sizes read from tensors."""

from __future__ import annotations

from decimal import Decimal

from stepwell.dialects import arith, nn, tensor
from stepwell.dialects.define import replaced
from stepwell.dialects.shapes import as_size
from stepwell.frontends.paddle.op import PaddleOp, as_array, converts
from stepwell.ir import DType, Value, dims
from stepwell.ir.types import BOOL, F32, F64, I32, I64, is_integer

_VALUE_LISTS = ("values", "fp32_values", "fp64_values", "int32_values", "int64_values", "bool_values")

converts("shape")(lambda op: nn.shape_of(op.x, I32))
converts("shape64")(lambda op: nn.shape_of(op.x))
converts("numel", "size")(lambda op: arith.scalar(op.x.size, I64))
converts("is_empty")(lambda op: arith.scalar(op.x.size, I64) <= 0)


def _fill(op: PaddleOp, dtype: DType, position: int) -> Value:
    """The value that an op fills its result with."""
    if op.kind.startswith(("ones", "zeros", "empty", "fill_zeros")):
        return arith.scalar(op.kind.startswith("ones"), dtype)
    # A legacy op's `value` is only a float32, so it has the exact number as text too.
    if not op.names("ValueTensor") and (text := op.text("str_value", default="")):
        exact = {"True": 1, "False": 0}.get(text, text)
        number = int(Decimal(exact)) if is_integer(dtype) else float(exact)
        return tensor.constant(as_array([number], dtype).reshape(()))
    return op.scalar(dtype, position, "ValueTensor", "value", default=0)


@converts("full", "fill_constant", "ones", "zeros", "empty")
def full(op: PaddleOp) -> Value:
    shape = op.sizes(0, "ShapeTensor", "ShapeTensorList", "shape")
    fill = _fill(op, op.dtype("dtype", default=F32), 1)
    return nn.full(fill, shape=shape) if shape else fill


@converts("full_with_tensor")
def full_with_tensor(op: PaddleOp) -> Value:
    return nn.full(_fill(op, op.dtype("dtype", default=F32), 0), shape=op.sizes(1, "shape"))


@converts("full_like", "fill_any_like", "fill", "ones_like", "zeros_like", "fill_zeros_like", "empty_like")
def full_like(op: PaddleOp) -> Value:
    return nn.full(_fill(op, op.dtype("dtype", default=op.x.dtype), 1), shape=op.x.shape)


@converts("full_batch_size_like", "fill_constant_batch_size_like")
def full_batch_size_like(op: PaddleOp) -> Value:
    batch = op.x.shape[op.integer("input_dim_idx", default=0)]
    shape = replaced(op.sizes("shape"), op.integer("output_dim_idx", default=0), batch)
    return nn.full(_fill(op, op.dtype("dtype", default=F32), 1), shape=shape)


@converts("full_int_array")
def full_int_array(op: PaddleOp) -> Value:
    return tensor.constant(as_array(op.attribute("value"), op.dtype("dtype", default=I64)))


def listed_values(op: PaddleOp, dtype: DType) -> Value:
    """The tensor that an op spells out in its attributes. Legacy ops have a list for each dtype."""
    values: list[float] = next(filter(None, (op.attribute(key, default=()) for key in _VALUE_LISTS)), [])
    return tensor.constant(as_array(values, dtype).reshape(op.integers("shape", default=[-1])))


@converts("assign_value")
def assign_value(op: PaddleOp) -> Value:
    return listed_values(op, op.dtype("dtype"))


@converts("arange", "range")
def arange(op: PaddleOp) -> Value:
    dtype = op.dtype("dtype", default=op.input(0, "Start").dtype)
    return nn.arange(*(op.scalar(dtype, k, slot) for k, slot in enumerate(("Start", "End", "Step"))))


@converts("linspace")
def linspace(op: PaddleOp) -> Value:
    dtype, count = op.dtype("dtype", default=F32), as_size(op.size(2, "Num"), "the count")
    start, stop = (arith.cast(op.scalar(dtype, k, slot), F64) for k, slot in enumerate(("Start", "Stop")))
    # The second half counts back from the end, which shows when the values are truncated to integers.
    rising, falling = nn.linspace(start, stop, count=count), nn.linspace(stop, start, count=count)
    is_early = tensor.iota(size=count) < dims.maximum(count // 2, 1)
    return arith.cast(arith.where(is_early, rising, nn.flip(falling, axes=[0])), dtype)


@converts("eye")
def eye(op: PaddleOp) -> Value:
    rows, columns = op.size(0, "num_rows"), op.size(1, "num_columns", default=-1)
    columns = dims.select(dims.equal(columns, -1), rows, columns)
    return nn.eye(rows=rows, columns=columns, dtype=op.dtype("dtype", default=F32))


@converts("one_hot", "one_hot_v2")
def one_hot(op: PaddleOp) -> Value:
    indices, depth = op.x, op.size(1, "depth_tensor", "depth")
    if op.is_first_version:
        indices = nn.squeeze(indices, axes=[-1])
    if not op.flag("allow_out_of_range"):
        indices = nn.checked_indices(indices, depth, wrap=False)
    return nn.one_hot(indices, arith.scalar(1, F32), arith.scalar(0, F32), depth=depth)


@converts("sequence_mask")
def sequence_mask(op: PaddleOp) -> Value:
    width = op.size(1, "MaxLenTensor", "maxlen", default=-1)
    mask = nn.sequence_mask(op.x, width=None if dims.proven(width < 0) else width)
    return arith.cast(mask, op.dtype("out_dtype", default=BOOL))


@converts("meshgrid")
def meshgrid(op: PaddleOp) -> list[Value]:
    vectors = [nn.reshape(x, shape=[x.size]) for x in op.inputs(0, "X")]
    shape = [vector.size for vector in vectors]
    return [tensor.spread(vector, shape, [axis]) for axis, vector in enumerate(vectors)]

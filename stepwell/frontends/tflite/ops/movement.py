"""Shapes, and ops that rearrange stored values."""

from __future__ import annotations

from stepwell.dialects import arith, flow, nn, shapes, tensor
from stepwell.dialects.define import check, normalize_axis
from stepwell.frontends.tflite.node import Node, activated, converts, stored
from stepwell.ir import Dim, Value, dims
from stepwell.ir.types import BOOL, I32


@converts("SHAPE")
def shape(node: Node) -> Value:
    return nn.shape_of(node.input(0), node.output.dtype)


@converts("RANK")
def rank(node: Node) -> Value:
    return arith.scalar(node.input(0).rank, I32)


@converts("BROADCAST_ARGS")
def broadcast_args(node: Node) -> Value:
    operands = [nn.full(arith.scalar(0, BOOL), shape=node.dims(position)) for position in range(2)]
    return nn.shape_of(operands[0] | operands[1], node.output.dtype)


@converts("FILL")
def fill(node: Node) -> Value:
    return nn.full(node.input(1), shape=node.dims(0))


@converts("ZEROS_LIKE")
def zeros_like(node: Node) -> Value:
    return nn.zeros_like(node.input(0))


@converts("RANGE")
def range_(node: Node) -> Value:
    return nn.arange(node.input(0), node.input(1), node.input(2))


@converts("DENSIFY")
def densify(node: Node) -> Value:
    """Sparse constants are made dense as they are read."""
    return node.input(0)


@converts("RESHAPE")
def reshape(node: Node) -> Value:
    if node.has(1) and node.input(1).rank == 1:
        return nn.reshape(node.input(0), shape=node.dims(1))
    sizes = [int(size) for size in node.operator.options.get("NewShape", ())]
    # Old files write a scalar's shape as [0].
    return nn.reshape(node.input(0), shape=[] if sizes == [0] else sizes)


@converts("SQUEEZE")
def squeeze(node: Node) -> Value:
    x = node.input(0)
    axes = {normalize_axis(int(axis), x.rank) for axis in node.operator.options.get("SqueezeDims", ())}
    if not axes:
        is_one = [dims.select(dims.equal(size, 1), 1, 0) for size in x.shape]
        axes = {
            axis for axis, drop in enumerate(shapes.static_dims(is_one, "which axes have size 1")) if drop
        }
    return nn.squeeze(x, axes=sorted(axes))


@converts("EXPAND_DIMS")
def expand_dims(node: Node) -> Value:
    return nn.unsqueeze(node.input(0), axes=[node.axis(1)])


@converts("TRANSPOSE")
def transpose(node: Node) -> Value:
    return nn.transpose(node.input(0), order=node.axes(1))


@converts("REVERSE_V2")
def reverse(node: Node) -> Value:
    return nn.flip(node.input(0), axes=node.axes(1))


@converts("BROADCAST_TO")
def broadcast_to(node: Node) -> Value:
    return nn.broadcast_to(node.input(0), shape=node.dims(1))


@converts("TILE")
def tile(node: Node) -> Value:
    x, repeats = node.input(0), node.dims(1)
    check(len(repeats) == x.rank, f"{x.type} needs {x.rank} repeat counts, not {len(repeats)}")
    return nn.tile(x, repeats=repeats)


@converts("SLICE")
def slice_(node: Node) -> Value:
    x, starts, sizes = node.input(0), node.dims(1), node.dims(2)
    check(len(starts) == len(sizes) == x.rank, f"a slice of {x.type} needs {x.rank} starts and sizes")
    kept = []
    for length, start, size in zip(x.shape, starts, sizes, strict=True):
        kept.append(shapes.as_size(dims.select(dims.equal(size, -1), length - start, size), "a slice's size"))
        is_inside = dims.all_of(start >= 0, start + kept[-1] <= length)
        flow.require(is_inside, "a slice of {} from {} leaves an axis of size {}", kept[-1], start, length)
    return tensor.view(
        x, shape=kept, index=[i + s for i, s in zip(dims.indices(x.rank), starts, strict=True)]
    )


@converts("STRIDED_SLICE")
def strided_slice(node: Node) -> Value:
    starts, stops = node.dims(1), node.dims(2)
    if node.option("Offset"):
        stops = [start + length for start, length in zip(starts, stops, strict=True)]
    return nn.strided_slice(
        node.input(0),
        starts=starts,
        stops=stops,
        steps=node.dims(3),
        begin_mask=node.option("BeginMask"),
        end_mask=node.option("EndMask"),
        ellipsis_mask=node.option("EllipsisMask"),
        new_axis_mask=node.option("NewAxisMask"),
        shrink_mask=node.option("ShrinkAxisMask"),
    )


@converts("CONCATENATION")
def concat(node: Node) -> Value:
    grid = node.output.scale_and_zero_point()
    parts = [
        part
        if grid is None or node.declared(position).scale_and_zero_point() in (grid, None)
        else stored(node.real(position), node.output)
        for position, part in enumerate(node.inputs)
    ]
    result = nn.concat(*parts, axis=node.option("Axis"))
    return result if grid else activated(result, node.activation)


@converts("PACK")
def pack(node: Node) -> Value:
    return nn.stack(*node.inputs, axis=node.option("Axis"))


@converts("UNPACK")
def unpack(node: Node) -> tuple[Value, ...]:
    return nn.unstack(node.input(0), axis=node.option("Axis"), count=len(node.operator.outputs))


@converts("SPLIT")
def split(node: Node) -> tuple[Value, ...]:
    x, count = node.input(1), len(node.operator.outputs)
    axis = normalize_axis(node.axis(0), x.rank)
    return nn.split(x, axis=axis, sizes=[x.shape[axis] // count] * count)


@converts("SPLIT_V")
def split_v(node: Node) -> tuple[Value, ...]:
    x, sizes = node.input(0), node.dims(1)
    axis = normalize_axis(node.axis(2), x.rank)
    rest = x.shape[axis] - dims.total(sizes) - 1
    return nn.split(x, axis=axis, sizes=[dims.select(dims.equal(size, -1), rest, size) for size in sizes])


def _pairs(node: Node, position: int) -> tuple[list[Dim], list[Dim]]:
    """The two columns of an input, such as the amounts before and after each axis."""
    amounts = [shapes.as_size(amount, "padding") for amount in node.dims(position)]
    return amounts[::2], amounts[1::2]


def _stored_zero(node: Node) -> int:
    grid = node.output.scale_and_zero_point()
    return grid[1] if grid else 0


@converts("PAD", "PADV2")
def pad(node: Node) -> Value:
    x, (low, high) = node.input(0), _pairs(node, 1)
    if not node.has(2):
        return nn.pad(x, low=low, high=high, fill=_stored_zero(node))
    fill = nn.reshape(node.input(2), shape=())
    if fill.constant is not None:
        return nn.pad(x, low=low, high=high, fill=fill.constant.item())
    is_inside = nn.pad(nn.full(arith.scalar(True, BOOL), shape=x.shape), low=low, high=high)
    return arith.where(is_inside, nn.pad(x, low=low, high=high), fill)


@converts("MIRROR_PAD")
def mirror_pad(node: Node) -> Value:
    low, high = _pairs(node, 1)
    return nn.pad(node.input(0), low=low, high=high, mode="symmetric" if node.option("Mode") else "reflect")


@converts("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def move_blocks(node: Node) -> Value:
    move = nn.depth_to_space if node.kind == "DEPTH_TO_SPACE" else nn.space_to_depth
    return move(node.input(0), block=node.option("BlockSize"), channels_last=True)


@converts("SPACE_TO_BATCH_ND")
def space_to_batch(node: Node) -> Value:
    x, block = node.input(0), shapes.static_ints(node.input(1), "the block's shape")
    rest = [0] * (x.rank - 1 - len(block))
    low, high = ([0, *amounts, *rest] for amounts in _pairs(node, 2))
    padded = nn.pad(x, low=low, high=high, fill=_stored_zero(node))
    return nn.space_to_batch(padded, block=block, padding=[(0, 0)] * len(block))


@converts("BATCH_TO_SPACE_ND")
def batch_to_space(node: Node) -> Value:
    block = shapes.static_ints(node.input(1), "the block's shape")
    return nn.batch_to_space(node.input(0), block=block, crop=list(zip(*_pairs(node, 2), strict=True)))

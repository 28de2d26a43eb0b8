"""Shapes, and ops that rearrange stored values."""

from __future__ import annotations

from stepwell.dialects import arith, nn, shapes
from stepwell.frontends import idioms
from stepwell.frontends.tflite.node import Node, activated, converts, stored
from stepwell.ir import Dim, Value
from stepwell.ir.types import I32


@converts("SHAPE")
def shape(node: Node) -> Value:
    return nn.shape_of(node.input(0), node.output.dtype)


@converts("RANK")
def rank(node: Node) -> Value:
    return arith.scalar(node.input(0).rank, I32)


@converts("BROADCAST_ARGS")
def broadcast_args(node: Node) -> Value:
    return idioms.broadcast_shape(node.dims(0), node.dims(1), node.output.dtype)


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
    sizes = [int(size) for size in node.options.get("NewShape", ())]
    # Old files write a scalar's shape as [0].
    return nn.reshape(node.input(0), shape=[] if sizes == [0] else sizes)


@converts("SQUEEZE")
def squeeze(node: Node) -> Value:
    axes = [int(axis) for axis in node.options.get("SqueezeDims", ())]
    return idioms.squeezed(node.input(0), axes)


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
    return idioms.tiled(node.input(0), node.dims(1))


@converts("SLICE")
def slice_(node: Node) -> Value:
    return idioms.box(node.input(0), node.dims(1), node.dims(2))


@converts("STRIDED_SLICE")
def strided_slice(node: Node) -> Value:
    starts, stops = node.dims(1), node.dims(2)
    if node.option("Offset"):
        stops = [start + length for start, length in zip(starts, stops, strict=True)]
    # Unlike TensorFlow, LiteRT heeds the begin mask of an axis that it drops.
    from_first = node.option("BeginMask") & node.option("ShrinkAxisMask")
    starts = [0 if from_first >> k & 1 else start for k, start in enumerate(starts)]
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

    def on_output_grid(position: int) -> Value:
        if grid is None or node.declared(position).scale_and_zero_point() in (grid, None):
            return node.input(position)
        return stored(node.real(position), node.output)

    result = nn.concat(*map(on_output_grid, range(len(node.operands))), axis=node.option("Axis"))
    return result if grid else activated(result, node.activation)


@converts("PACK")
def pack(node: Node) -> Value:
    return nn.stack(*node.inputs, axis=node.option("Axis"))


@converts("UNPACK")
def unpack(node: Node) -> tuple[Value, ...]:
    return nn.unstack(node.input(0), axis=node.option("Axis"), count=len(node.operator.outputs))


@converts("SPLIT")
def split(node: Node) -> tuple[Value, ...]:
    return idioms.split_evenly(node.input(1), node.axis(0), len(node.operator.outputs))


@converts("SPLIT_V")
def split_v(node: Node) -> tuple[Value, ...]:
    return idioms.split_with_rest(node.input(0), node.axis(2), node.dims(1))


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
    if node.has(2):
        return idioms.padded_with(x, low, high, node.input(2))
    return nn.pad(x, low=low, high=high, fill=_stored_zero(node))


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

"""Ops that rearrange elements."""

from __future__ import annotations

from stepwell.dialects import arith, flow, nn, shapes, tensor
from stepwell.dialects.define import check, normalize_axis, replaced
from stepwell.frontends.tensorflow.translation import TfOp, converts
from stepwell.ir import Value, dims


@converts("Reshape")
def reshape(op: TfOp) -> Value:
    return nn.reshape(op.input(0), shape=op.dims(1))


@converts("Transpose", "ConjugateTranspose")
def transpose(op: TfOp) -> Value:
    return nn.transpose(op.input(0), order=op.ints(1, "the order of the axes"))


@converts("ExpandDims")
def expand_dims(op: TfOp) -> Value:
    return nn.unsqueeze(op.input(0), axes=[op.axis(1)])


@converts("Squeeze")
def squeeze(op: TfOp) -> Value:
    x, axes = op.input(0), op.attr("squeeze_dims", [])
    if not axes:
        are_one = [dims.select(dims.equal(size, 1), 1, 0) for size in x.shape]
        axes = [k for k, is_one in enumerate(shapes.static_dims(are_one, "which axes have size 1")) if is_one]
    return nn.squeeze(x, axes=sorted({normalize_axis(axis, x.rank) for axis in axes}))


@converts("BroadcastTo")
def broadcast_to(op: TfOp) -> Value:
    return nn.broadcast_to(op.input(0), shape=op.dims(1))


@converts("Tile")
def tile(op: TfOp) -> Value:
    x, repeats = op.input(0), op.dims(1)
    check(len(repeats) == x.rank, f"there are {len(repeats)} repeat counts for {x.type}")
    return nn.tile(x, repeats=repeats)


@converts("Concat")
def concat(op: TfOp) -> Value:
    return nn.concat(*op.inputs[1:], axis=op.axis(0))


@converts("ConcatV2")
def concat_v2(op: TfOp) -> Value:
    return nn.concat(*op.inputs[:-1], axis=op.axis(-1))


@converts("Pack")
def pack(op: TfOp) -> Value:
    return nn.stack(*op.inputs, axis=op.attr("axis", 0))


@converts("Unpack")
def unpack(op: TfOp) -> tuple[Value, ...]:
    return nn.unstack(op.input(0), axis=op.attr("axis", 0), count=op.part_count("num"))


@converts("Split")
def split(op: TfOp) -> tuple[Value, ...]:
    x, axis, count = op.input(1), op.axis(0), op.part_count("num_split")
    length = x.shape[normalize_axis(axis, x.rank)]
    flow.require(dims.equal(length % count, 0), f"an axis of {{}} does not divide into {count} parts", length)
    return nn.split(x, axis=axis, sizes=[length // count] * count)


@converts("SplitV")
def split_v(op: TfOp) -> tuple[Value, ...]:
    """One size may be -1, and is then whatever is left over."""
    x, sizes, axis = op.input(0), op.dims(1), op.axis(2)
    left_over = x.shape[normalize_axis(axis, x.rank)] - dims.total(dims.maximum(size, 0) for size in sizes)
    return nn.split(x, axis=axis, sizes=[dims.select(dims.equal(n, -1), left_over, n) for n in sizes])


@converts("Slice")
def slice_(op: TfOp) -> Value:
    x, starts, sizes = op.input(0), op.dims(1), op.dims(2)
    check(len(starts) == len(sizes) == x.rank, f"slicing {x.type} needs {x.rank} starts and sizes")
    shape = []
    for start, size, length in zip(starts, sizes, x.shape, strict=True):
        size = dims.select(dims.equal(size, -1), length - start, size)
        fits = dims.all_of(start >= 0, size >= 0, start + size <= length)
        flow.require(fits, "{} elements from position {} do not lie in an axis of {}", size, start, length)
        shape.append(shapes.as_size(size))
    index = [start + i for start, i in zip(starts, dims.indices(x.rank), strict=True)]
    return tensor.view(x, shape=shape, index=index)


def _strided(op: TfOp, x: Value) -> Value:
    return nn.strided_slice(
        x,
        starts=op.dims(1),
        stops=op.dims(2),
        steps=op.dims(3),
        begin_mask=op.attr("begin_mask", 0),
        end_mask=op.attr("end_mask", 0),
        ellipsis_mask=op.attr("ellipsis_mask", 0),
        new_axis_mask=op.attr("new_axis_mask", 0),
        shrink_mask=op.attr("shrink_axis_mask", 0),
    )


@converts("StridedSlice")
def strided_slice(op: TfOp) -> Value:
    return _strided(op, op.input(0))


@converts("TensorStridedSliceUpdate")
def strided_slice_update(op: TfOp) -> Value:
    x = op.input(0)
    places = [_strided(op, nn.positions(x.shape, axis)) for axis in range(x.rank)]
    updates = tensor.broadcast_to(op.input(4), places[0].shape)
    return tensor.scatter(x, updates, *places, axes=[None] * x.rank)


@converts("Reverse")
def reverse(op: TfOp) -> Value:
    return nn.flip(op.input(0), axes=[k for k, is_flipped in enumerate(op.ints(1, "the axes")) if is_flipped])


@converts("ReverseV2")
def reverse_v2(op: TfOp) -> Value:
    return nn.flip(op.input(0), axes=op.ints(1, "the axes"))


@converts("ReverseSequence")
def reverse_sequence(op: TfOp) -> Value:
    axis, batch_axis = op.attr("seq_dim"), op.attr("batch_dim", 0)
    return nn.reverse_sequence(op.input(0), op.input(1), axis=axis, batch_axis=batch_axis)


@converts("Roll")
def roll(op: TfOp) -> Value:
    x = op.input(0)
    for shift, axis in zip(op.dims(1), op.ints(2, "the axes"), strict=True):
        axis = normalize_axis(axis, x.rank)
        source = dims.mod(dims.index(axis) - shift, x.shape[axis])
        x = tensor.view(x, shape=x.shape, index=replaced(dims.indices(x.rank), axis, source))
    return x


@converts("Pad", "PadV2", "MirrorPad")
def pad(op: TfOp) -> Value:
    x, amounts = op.input(0), op.pairs(1)
    low, high = [before for before, _ in amounts], [after for _, after in amounts]
    for amount in (*low, *high):
        flow.require(amount >= 0, "padding is negative: {}", amount)
    if op.kind != "PadV2":
        return nn.pad(x, low=low, high=high, mode=op.attr("mode", "constant").lower())
    if (fill := op.input(2)).constant is not None:
        return nn.pad(x, low=low, high=high, fill=fill.constant.item())
    is_inside = nn.pad(tensor.broadcast_to(tensor.constant(True), x.shape), low=low, high=high)
    return arith.where(is_inside, nn.pad(x, low=low, high=high), fill)


@converts("DepthToSpace", "SpaceToDepth")
def regroup_pixels(op: TfOp) -> Value:
    move = nn.depth_to_space if op.kind == "DepthToSpace" else nn.space_to_depth
    return move(op.input(0), block=op.attr("block_size"), channels_last=op.channels_last)


def _block(op: TfOp) -> list[int]:
    return op.ints(1, "the block's shape") if op.kind.endswith("ND") else [op.attr("block_size")] * 2


@converts("SpaceToBatch", "SpaceToBatchND")
def space_to_batch(op: TfOp) -> Value:
    return nn.space_to_batch(op.input(0), block=_block(op), padding=op.pairs(-1))


@converts("BatchToSpace", "BatchToSpaceND")
def batch_to_space(op: TfOp) -> Value:
    return nn.batch_to_space(op.input(0), block=_block(op), crop=op.pairs(-1))

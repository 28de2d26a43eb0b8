"""Ops that rearrange elements."""

from __future__ import annotations

from stepwell.dialects import flow, nn, tensor
from stepwell.dialects.define import normalize_axis, replaced
from stepwell.frontends import idioms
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
    return idioms.squeezed(op.input(0), op.attr("squeeze_dims", []))


@converts("BroadcastTo")
def broadcast_to(op: TfOp) -> Value:
    return nn.broadcast_to(op.input(0), shape=op.dims(1))


@converts("Tile")
def tile(op: TfOp) -> Value:
    return idioms.tiled(op.input(0), op.dims(1))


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
    return idioms.split_evenly(op.input(1), op.axis(0), op.part_count("num_split"))


@converts("SplitV")
def split_v(op: TfOp) -> tuple[Value, ...]:
    return idioms.split_with_rest(op.input(0), op.axis(2), op.dims(1))


@converts("Slice")
def slice_(op: TfOp) -> Value:
    return idioms.box(op.input(0), op.dims(1), op.dims(2))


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
    return idioms.padded_with(x, low, high, op.input(2))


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

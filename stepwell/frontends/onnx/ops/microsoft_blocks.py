"""The `com.microsoft` ops on weights of 2, 4 or 8 bits, which are packed into bytes and scaled by blocks."""

from __future__ import annotations

from stepwell.dialects import arith, nn, tensor
from stepwell.dialects.define import check, normalize_axis
from stepwell.frontends import idioms
from stepwell.frontends.onnx.node import Node, converts
from stepwell.frontends.onnx.ops.microsoft import plus
from stepwell.frontends.onnx.ops.quantization import fitted
from stepwell.ir import Dim, Value
from stepwell.ir.types import U8

_INT8_ACCURACY = 4
# Longer sums of 16 bits times 8 could overflow 32.
_LONGEST_ROUNDED_BLOCK = 256


def _unpacked(packed: Value, bits: int, count: Dim) -> Value:
    """The first `count` numbers in each row of bytes. The lowest bits of a byte come first."""
    check(packed.dtype == U8, f"packed numbers must be uint8, not {packed.dtype}")
    shifts = tensor.constant(range(0, 8, bits), U8)
    fields = (nn.unsqueeze(packed, axes=[-1]) >> shifts) & (2**bits - 1)
    rows = nn.reshape(fields, shape=[*packed.shape[:-1], packed.shape[-1] * shifts.size])
    return idioms.box(rows, [0] * rows.rank, [*rows.shape[:-1], count])


def _from_blocks(
    packed: Value,
    scales: Value,
    zeros: Value | None,
    bits: int,
    block: int,
    count: Dim,
    groups: Value | None = None,
) -> Value:
    """Rows of `count` real numbers, in blocks that each have a scale, and a zero point that may be packed.

    `groups` gives each number's block, where those of one block do not lie together.
    """
    check(bits in (2, 4, 8) and block >= 1, f"there are no blocks of {block} numbers of {bits} bits")
    scales = nn.widened(scales)
    stored = arith.cast(_unpacked(packed, bits, count), scales.dtype)
    if zeros is None:
        zeros = arith.scalar(2 ** (bits - 1), U8)
    elif zeros.dtype == U8:
        zeros = _unpacked(zeros, bits, scales.shape[-1])
    if groups is not None:
        groups = idioms.box(groups, [0], [count])
        zeros, scales = (nn.take(v, groups, axis=-1, wrap=False) if v.rank else v for v in (zeros, scales))
        return (stored - arith.cast(zeros, scales.dtype)) * scales
    centred = stored - fitted(arith.cast(zeros, scales.dtype), stored, -1, block)
    return centred * fitted(scales, stored, -1, block)


@converts("com.microsoft.MatMulNBits")
def matmul_n_bits(node: Node) -> Value:
    def by_column(x: Value) -> Value:
        return nn.reshape(x, shape=[node["N"], -1])

    packed, scales, zeros = by_column(node.input(1)), by_column(node.input(2)), node.optional(3)
    zeros = None if zeros is None else by_column(zeros)
    weights = _from_blocks(
        packed, scales, zeros, node.get("bits", 4), node["block_size"], node["K"], node.optional(4)
    )
    rows, block = nn.widened(node.x), min(node["block_size"], _LONGEST_ROUNDED_BLOCK)
    # The file may allow rows of 8 bits. Those of 16 are nearly as quick, and far more accurate.
    if node.get("accuracy_level") == _INT8_ACCURACY and rows.shape[-1] % block == 0:
        rows = nn.round_blocks(rows, block=block)
    product = nn.matmul(rows, nn.transpose(weights, order=[1, 0]))
    return plus(arith.cast(product, node.x.dtype), node.optional(5))


@converts("com.microsoft.GatherBlockQuantized")
def gather_block_quantized(node: Node) -> Value:
    table, indices, scales, zeros = node.x, node.input(1), node.input(2), node.optional(3)
    gathered = normalize_axis(node.get("gather_axis", 0), table.rank)
    blocked = normalize_axis(node.get("quantize_axis", 1), table.rank)
    bits, block = node.get("bits", 4), node.get("block_size", 128)
    if node.packed_range(0):
        rows = nn.take(table, indices, axis=gathered)

        def for_rows(parameter: Value) -> Value:
            if gathered == blocked:
                places = nn.checked_indices(indices, table.shape[gathered], wrap=True)
                return nn.take(parameter, places / block, axis=gathered)
            axis = blocked + (indices.rank - 1) * (blocked > gathered)
            return fitted(nn.take(parameter, indices, axis=gathered), rows, axis, block)

        return nn.dequantize(rows, for_rows(scales), None if zeros is None else for_rows(zeros))
    check((gathered, blocked) == (0, table.rank - 1), "it must gather the first axis and quantise the last")
    zeros = None if zeros is None else nn.take(zeros, indices)
    count = table.shape[-1] * 8 // bits
    rows = _from_blocks(nn.take(table, indices), nn.take(scales, indices), zeros, bits, block, count)
    return arith.cast(rows, scales.dtype)

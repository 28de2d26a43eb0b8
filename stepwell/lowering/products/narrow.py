"""Packs weights that a model stores narrow, so that they stay narrow as far as the registers.

Such weights are element ops on views of constants: a cast of the stored numbers, less zero points, times
scales. Each of those constants is packed in panels of its own, and the ops become the formula through which
the microkernel reads them. Integers that span two or four bits are packed into words.
"""

from __future__ import annotations

import numpy as np

from stepwell.dialects import arith, kernel, tensor, tensor_numpy
from stepwell.dialects.define import replaced
from stepwell.ir import Array, Dim, Shape, Trait, Value, builder, dims
from stepwell.ir.dims.polynomial import symbols_of
from stepwell.ir.types import is_integer
from stepwell.lowering.products.panels import in_panels
from stepwell.lowering.tensor import views
from stepwell.lowering.tensor.folding import fixed_array, scalar_of

_WORD_BITS = 32
# The lengths of block that one scale may serve, longest first.
_BLOCKS = (512, 256, 128, 64, 32, 16, 8)


class NarrowWeights:
    """A matrix [*batch, *summed, columns] of fixed sizes, for which `folding.is_fixed` holds."""

    def __init__(self, matrix: Value, batch_rank: int, width: int, dot_group: int = 1) -> None:
        """`dot_group` is how many neighbours a dot instruction takes, which must lie side by side."""
        self.dot_group = dot_group
        self.shape: list[int] = [dims.estimate(size) for size in matrix.shape]
        self.batch_rank = batch_rank
        self.width = width
        self.depth_axis = matrix.rank - 2
        self.group = dot_group
        """How many neighbours on the last summed axis one step takes: a dot's, or else those in one word."""
        position = tuple(dims.index(axis, size) for axis, size in enumerate(self.shape))
        self.position = position
        self.packed = self.rebuilt(matrix, position)

    def rebuilt(self, value: Value, position: Shape) -> Value:
        """The value at each position of the matrix, computed from packed constants."""
        op = value.op
        if value.constant is not None:
            return value if value.rank == 0 else self.stored(value.constant, position)
        assert op is not None
        if _takes_fields(value):
            return self.stored(fixed_array(value), position)
        if op.has(Trait.MOVES):
            return self.rebuilt(op.operands[0], views.source_position(op, position))
        operands = [self.rebuilt(operand, position if operand.rank else ()) for operand in op.operands]
        first, *others = operands
        unpacked = _before_cast(first)
        if unpacked is not None and op.name == "arith.cast":
            # Fields leave their words wide, and need not become narrow again on their way.
            return arith.cast(unpacked, op["dtype"])
        if op.name == "arith.sub" and first.dtype.itemsize > 1:
            centring = views.producer(first if unpacked is None else unpacked, "arith.add")
            is_of_fields = centring and views.producer(centring.operands[0], "kernel.unpack")
            if (
                centring
                and is_of_fields
                and scalar_of(centring.operands[1]) == scalar_of(others[0]) is not None
            ):
                return arith.cast(centring.operands[0], first.dtype)
        return builder.emit_like(op, operands)

    def stored(self, constant: Array, position: Shape) -> Value:
        """A constant in panels, with each of its repeats left out."""
        block = self.block_of(position)
        used = symbols_of(*position)
        shape = [
            size if index.atom in used else 1 for size, index in zip(self.shape, self.position, strict=True)
        ]
        shape[self.depth_axis] = dims.ceildiv(shape[self.depth_axis], block)
        shape[-1] = self.shape[-1]
        plain = dims.indices(len(shape))
        steps = dims.bind(self.position, replaced(plain, self.depth_axis, plain[self.depth_axis] * block))
        source = [dims.substitute(index, steps) for index in position]
        if constant.flags.c_contiguous:  # quotients and remainders may then add up to plain strides
            constant, source = (
                constant.ravel(),
                [dims.linearize(source, dims.row_major_strides(constant.shape))],
            )
        array = tensor_numpy.view(constant, shape=shape, index=source)
        if shape == self.shape:
            return self.in_words(array) if is_integer(array.dtype) else self.in_panels(array)
        index = [0 if size == 1 else i for size, i in zip(shape, plain, strict=True)]
        index[self.depth_axis] //= block
        if self.dot_group > 1:  # each member of a group has its own copy, so that they load as one vector
            array = array.repeat(self.dot_group, self.depth_axis)
            member = plain[self.depth_axis] % self.dot_group
            index[self.depth_axis] = index[self.depth_axis] * self.dot_group + member
        return self.in_panels(array, index=[*index[:-1], plain[-1]])

    def block_of(self, position: Shape) -> int:
        """How many neighbours on the last summed axis read the same element."""
        for block in _BLOCKS:
            within = dims.index("within", block)
            steps = dims.bind([self.position[self.depth_axis]], [dims.index("block") * block + within])
            if within.atom not in symbols_of(*(dims.substitute(index, steps) for index in position)):
                return block
        return 1

    def in_panels(self, array: Array, index: list[Dim] | None = None) -> Value:
        panels = in_panels(tensor.constant(array), self.batch_rank, self.width, self.dot_group)
        if index is None:
            return panels
        assert panels.op is not None
        return kernel.panels(
            *panels.op.operands, shape=self.shape, index=views.source_position(panels.op, index)
        )

    def in_words(self, array: Array) -> Value:
        least, most = int(array.min()), int(array.max())
        depth = self.shape[self.depth_axis]
        fitting = [bits for bits in (2, 4) if most - least < 2**bits and depth % (_WORD_BITS // bits) == 0]
        if not fitting:
            return self.in_panels(array)
        bits = fitting[0]
        if self.dot_group == 1:
            self.group = max(self.group, _WORD_BITS // bits)
        # The middle of the unsigned fields is the usual zero point, which then cancels.
        centre = (0 if 0 <= least <= most < 2**bits else least) + 2 ** (bits - 1)
        words = self.in_panels(_words(array, centre, bits, self.dot_group))
        fields = kernel.unpack(words, axis=self.depth_axis, bits=bits, group=self.dot_group)
        return arith.cast(fields + centre if centre else fields, array.dtype)


def _takes_fields(value: Value) -> bool:
    return value.op is not None and value.op.name in ("arith.and", "arith.shift_right")


def _before_cast(value: Value) -> Value | None:
    """The unpacked fields, centred or not, of which this is a cast."""
    cast = views.producer(value, "arith.cast")
    if cast is None:
        return None
    centring = views.producer(cast.operands[0], "arith.add")
    fields = (centring or cast).operands[0]
    return cast.operands[0] if views.producer(fields, "kernel.unpack") else None


def _words(array: Array, centre: int, bits: int, group: int) -> Array:
    """[..., depth, columns] less `centre`, as `kernel.unpack` reads it. A group of words has 32 bits."""
    *outer, depth, columns = array.shape
    in_byte, word_bytes = 8 // bits, _WORD_BITS // 8 // group
    along = np.swapaxes(array, -1, -2).astype(np.uint8, order="C")
    along -= centre % 256
    along &= 2**bits - 1
    fields = along.reshape(-1, word_bytes, in_byte, group)
    packed = np.zeros((len(fields), group, word_bytes), np.uint8)
    for member, byte, k in np.ndindex(group, word_bytes, in_byte):
        packed[:, member, byte] |= fields[:, byte, k, member] << k * bits
    words = packed.view(f"<i{word_bytes}").reshape(*outer, columns, depth // in_byte // word_bytes)
    return np.swapaxes(words, -1, -2)

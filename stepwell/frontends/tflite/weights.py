"""The contents of constant and variable tensors, from the forms in which they are stored."""

from __future__ import annotations

import math

import numpy as np

from stepwell.dialects.define import check
from stepwell.errors import ModelError, quoted
from stepwell.frontends.tflite.model import Sparsity, Tensor
from stepwell.ir import Array
from stepwell.ir.types import BOOL, I8, I64, U8

MOST_UNSTORED_ELEMENTS = 2**28
"""The largest sparse or variable tensor. Unlike other weights, these are not bounded by the file's size."""


def contents(tensor: Tensor) -> Array:
    """A constant's values. Plain ones are not copied unless the file misaligns them."""
    if tensor.sparsity is None:
        return _elements(tensor, _size(tensor)).reshape(tensor.shape)
    dense = _blank(tensor)
    offsets = _sparse_offsets(tensor, tensor.sparsity)
    dense.reshape(-1)[offsets] = _elements(tensor, offsets.size)
    return dense


def initial_state(tensor: Tensor) -> Array:
    """What LiteRT resets a variable tensor to: the zero point if it is int8, and otherwise zero."""
    state = _blank(tensor)
    if tensor.dtype == I8 and tensor.quantization:
        state[...] = tensor.grid()[1]
    return state


def _size(tensor: Tensor) -> int:
    check(min(tensor.shape, default=0) >= 0, f"tensor {quoted(tensor.name)} has a negative size")
    check(math.prod(size or 1 for size in tensor.shape) < 2**40, f"tensor {quoted(tensor.name)} is too large")
    return math.prod(tensor.shape)


def _blank(tensor: Tensor) -> Array:
    check(
        _size(tensor) <= MOST_UNSTORED_ELEMENTS,
        f"tensor {quoted(tensor.name)} is sparse or variable, and has over {MOST_UNSTORED_ELEMENTS} elements",
    )
    return np.zeros(tensor.shape, tensor.dtype)


def _elements(tensor: Tensor, count: int) -> Array:
    data = np.empty(0, U8) if tensor.data is None else tensor.data
    packed = tensor.packed_range
    bits = (packed[1] - packed[0]).bit_length() if packed else 8 * tensor.dtype.itemsize
    needed = (count * bits + 7) // 8
    check(data.size >= needed, f"tensor {quoted(tensor.name)} needs {needed} bytes, but has {data.size}")
    data = data[:needed]
    if packed:
        # A byte's first value is in its lowest bits. Shifting it to the top and back extends its sign.
        parts = [(data << shift).view(tensor.dtype) >> (8 - bits) for shift in range(8 - bits, -1, -bits)]
        return np.stack(parts, axis=-1).reshape(-1)[:count]
    return data.astype(BOOL) if tensor.dtype == BOOL else np.require(data.view(tensor.dtype), None, ["A"])


def _sparse_offsets(tensor: Tensor, sparsity: Sparsity) -> Array:
    """Where in the dense tensor each stored element belongs."""
    invalid = ModelError(f"the sparse layout of tensor {quoted(tensor.name)} is not valid")
    rank, blocked = len(tensor.shape), sparsity.blocked
    if (
        sorted(sparsity.order) != list(range(rank + len(blocked)))
        or len(sparsity.levels) != len(sparsity.order)
        or len(set(blocked) & set(range(rank))) != len(blocked)
    ):
        raise invalid
    levels = dict(zip(sparsity.order, sparsity.levels, strict=True))
    sizes, strides = list(tensor.shape), [math.prod(tensor.shape[axis + 1 :]) for axis in range(rank)]
    for inner, axis in enumerate(blocked, rank):
        block = levels[inner].size
        if block < 1 or sizes[axis] % block:
            raise invalid
        sizes.append(block)
        strides.append(strides[axis])
        sizes[axis], strides[axis] = sizes[axis] // block, strides[axis] * block

    offsets: Array = np.zeros(1, I64)
    for axis, level in levels.items():
        if level.segments is None or level.indices is None:
            if level.size != sizes[axis] or offsets.size * level.size > MOST_UNSTORED_ELEMENTS:
                raise invalid
            offsets = np.add.outer(offsets, np.arange(level.size) * strides[axis]).reshape(-1)
            continue
        counts, indices = np.diff(level.segments.astype(I64)), level.indices.astype(I64)
        is_inside = np.all((indices >= 0) & (indices < sizes[axis]))
        if counts.size != offsets.size or np.any(counts < 0) or counts.sum() != indices.size or not is_inside:
            raise invalid
        offsets = np.repeat(offsets, counts) + indices * strides[axis]
    return offsets

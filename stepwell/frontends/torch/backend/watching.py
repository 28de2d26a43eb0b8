"""Telling whether a weight has changed.

Only its contents can. A tensor's version count misses writes through `.data`, NumPy, DLPack or an address,
and inference mode keeps none. Marking the memory copy-on-write would catch more of those, but still not all,
and PyTorch 2.13 cannot write to a marked storage again once it has been resized.
"""

from __future__ import annotations

import ctypes
from collections.abc import Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from xxhash import xxh3_128_intdigest

# A smaller checksum is not worth handing to another thread.
_LEAST_SHARED_BYTES = 2 << 20
_SAMPLED_BYTES = 12


def checksums(weights: Sequence[torch.Tensor]) -> tuple[Hashable, ...]:
    """Equal for equal contents. Dynamo's guards see to the dtype, shape and strides."""
    memories = list(map(_memory, weights))
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        shared = {
            k: pool.submit(xxh3_128_intdigest, memory)
            for k, memory in enumerate(memories)
            if len(memory) >= _LEAST_SHARED_BYTES
        }
        own = {k: xxh3_128_intdigest(memory) for k, memory in enumerate(memories) if k not in shared}
        return tuple(own[k] if k in own else shared[k].result() for k in range(len(memories)))


class FrozenChecksums:
    """For weights that the user has promised not to change. They are read again only if they plainly have."""

    def __init__(self) -> None:
        self._stamps: list[Hashable] | None = None
        self._windows: list[memoryview] = []
        self._samples: list[bytes] = []
        self._checksums: tuple[Hashable, ...] = ()

    def __call__(self, weights: Sequence[torch.Tensor]) -> tuple[Hashable, ...]:
        stamps = list(map(_stamp, weights))
        # The windows lie inside the weights for as long as those have the same addresses.
        if stamps != self._stamps or self._sampled() != self._samples:
            self._stamps = stamps
            self._windows = [_window(_memory(weight)) for weight in weights]
            self._samples = self._sampled()
            self._checksums = checksums(weights)
        return self._checksums

    def _sampled(self) -> list[bytes]:
        return list(map(memoryview.tobytes, self._windows))


def _stamp(weight: torch.Tensor) -> Hashable:
    return weight.const_data_ptr(), weight.is_inference() or weight._version


def _window(memory: memoryview) -> memoryview:
    return memory[:: len(memory) // _SAMPLED_BYTES | 1]  # an odd step meets every byte of a number in turn


def _memory(weight: torch.Tensor) -> memoryview:
    """From its first element to its last. The view keeps the storage alive."""
    storage = weight.untyped_storage()
    start = weight.storage_offset() * weight.itemsize
    length = weight.nbytes
    if length and not weight.is_contiguous():
        reach = sum((size - 1) * stride for size, stride in zip(weight.shape, weight.stride(), strict=True))
        length = (reach + 1) * weight.itemsize
    contents = (ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr())
    vars(contents)["owner"] = storage
    return memoryview(contents).cast("B")[start : start + length]

"""Telling whether a weight has changed, without reading it at every call.

A tensor's version count misses writes through `.data` and NumPy, and inference mode keeps none. But memory
that is marked copy-on-write loses the mark as soon as anything asks for an address to write to, and with
no second owner that copies nothing. So a checksum holds for as long as the mark does.

That leaves addresses which were asked for earlier. Memory that anything else holds, as NumPy and DLPack do,
is not marked. An address that is only a number leaves no trace, so a few bytes are compared at each call.
"""

from __future__ import annotations

import ctypes
import itertools
import operator
import weakref
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
import xxhash

_MAPPINGS = Path("/proc/self/maps")
_SOLE_USERS = 2
"""The tensor, and the Python object of its storage."""
_SAMPLED_BYTES = 12
_READINGS_IN_PLACE = 2
"""Moving a file's contents takes as long as thirty checksums, which a graph that is called once is spared."""


@dataclass
class _Watch:
    is_mapped_file: bool
    readings: int = 0
    checksum: int = 0
    sample: bytes = b""
    is_marked: bool = False
    is_lent: bool = False
    """Whether it has changed under its mark, which is then never trusted again."""


_watches: weakref.WeakKeyDictionary[torch.UntypedStorage, _Watch] = weakref.WeakKeyDictionary()
_markings = itertools.count(1)
_latest_marking = 0


class Watcher:
    """Gives the fingerprints of the weights that a graph is called with."""

    def __init__(self) -> None:
        self._seen: object = None
        self._fingerprints: list[Hashable] = []
        self._marks: list[bool] = []
        self._samples: list[memoryview] = []
        self._sampled: list[bytes] = []

    def fingerprints(self, weights: Sequence[torch.Tensor]) -> tuple[Hashable, ...]:
        # If nothing has been marked since, then marked memory at the same addresses is as it was.
        if (
            self._seen == _situation(weights)
            and all(map(torch._C._is_cow_tensor, itertools.compress(weights, self._marks)))
            and self._sampled == list(map(memoryview.tobytes, self._samples))
        ):
            for k in itertools.compress(itertools.count(), map(operator.not_, self._marks)):
                self._fingerprints[k] = _fingerprint(weights[k])
        else:
            self._fingerprints = list(map(_fingerprint, weights))
            watches = [_watches[weight.untyped_storage()] for weight in weights]
            self._marks = [watch.is_marked for watch in watches]
            self._samples = list(map(_sample, itertools.compress(weights, self._marks)))
            self._sampled = [watch.sample for watch in watches if watch.is_marked]
            self._seen = _situation(weights)
        return tuple(self._fingerprints)


def _situation(weights: Sequence[torch.Tensor]) -> object:
    return _latest_marking, list(map(torch.Tensor.const_data_ptr, weights))


def _memory(weight: torch.Tensor) -> memoryview:
    """All of its storage, found in a way that leaves the mark alone."""
    start = torch._C._data_address(weight)
    return memoryview((ctypes.c_char * weight.untyped_storage().nbytes()).from_address(start)).cast("B")


def _sample(weight: torch.Tensor) -> memoryview:
    memory = _memory(weight)
    return memory[:: len(memory) // _SAMPLED_BYTES | 1]  # an odd step meets every byte of a number in turn


def _fingerprint(weight: torch.Tensor) -> Hashable:
    """Equal for equal contents. Dynamo's guards see to the dtype, shape and strides."""
    storage = weight.untyped_storage()
    watch = _watches.get(storage)
    if watch is None:
        is_mapped_file = not storage.resizable() and _is_private_mapping(torch._C._data_address(weight))
        watch = _watches[storage] = _Watch(is_mapped_file)
    has_mark = watch.is_marked and torch._C._is_cow_tensor(weight)
    sample = _sample(weight).tobytes()
    watch.is_lent |= has_mark and sample != watch.sample
    if watch.is_lent or not has_mark:
        watch.checksum = xxhash.xxh3_128_intdigest(_memory(weight))
        watch.sample = sample
        watch.readings += 1
        watch.is_marked = not watch.is_lent and _mark(weight, storage, watch)
    return watch.checksum, weight.storage_offset()


def _mark(weight: torch.Tensor, storage: torch.UntypedStorage, watch: _Watch) -> bool:
    """False where something may hold the address already. Such a weight is summed again at each call."""
    global _latest_marking
    if weight._use_count() > 1 or torch._C._storage_Use_Count(storage._cdata) > _SOLE_USERS:
        return False
    if watch.is_mapped_file:  # as checkpoints are loaded; only PyTorch's own memory can be marked
        if watch.readings <= _READINGS_IN_PLACE:
            return False
        storage._swap_data_ptr_(storage.clone())
        watch.is_mapped_file = False
    try:
        torch._lazy_clone(weight.detach())
    except RuntimeError:
        return False
    _latest_marking = next(_markings)
    return True


def _is_private_mapping(address: int) -> bool:
    """Whether memory holds a file's contents, and writes to it go nowhere else."""
    for line in _MAPPINGS.read_text(errors="replace").splitlines() if _MAPPINGS.exists() else ():
        span, access, _, _, inode, *_ = line.split()
        start, end = (int(edge, 16) for edge in span.split("-"))
        if start <= address < end:
            return access.endswith("p") and inode != "0"
    return False

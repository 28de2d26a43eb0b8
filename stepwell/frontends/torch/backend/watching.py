"""Telling whether a weight has changed, without reading it at every call.

A tensor's version count misses writes through `.data` and NumPy, and inference mode keeps none. But memory
that is marked copy-on-write loses the mark as soon as anything asks for an address to write to, and with
no second owner that copies nothing. So a checksum holds for as long as the mark does.
"""

from __future__ import annotations

import ctypes
import itertools
import weakref
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
import xxhash

_MAPPINGS = Path("/proc/self/maps")
_SOLE_USERS = 2
"""The tensor, and the Python object of its storage."""


@dataclass
class _Watch:
    is_mapped_file: bool
    checksum: int = 0
    is_marked: bool = False


_watches: weakref.WeakKeyDictionary[torch.UntypedStorage, _Watch] = weakref.WeakKeyDictionary()
_markings = itertools.count(1)
_latest_marking = 0


class Watcher:
    """Gives the fingerprints of the weights that a graph is called with."""

    def __init__(self) -> None:
        self._seen: object = None
        self._fingerprints: tuple[Hashable, ...] = ()

    def fingerprints(self, weights: Sequence[torch.Tensor]) -> tuple[Hashable, ...]:
        # If nothing has been marked since, then marked memory at the same addresses is as it was.
        addresses = list(map(torch.Tensor.const_data_ptr, weights))
        if self._seen != (_latest_marking, addresses) or not all(map(torch._C._is_cow_tensor, weights)):
            self._fingerprints = tuple(map(_fingerprint, weights))
            self._seen = (_latest_marking, list(map(torch.Tensor.const_data_ptr, weights)))
        return self._fingerprints


def _fingerprint(weight: torch.Tensor) -> Hashable:
    """Equal for equal contents. Dynamo's guards see to the dtype, shape and strides."""
    storage = weight.untyped_storage()
    watch = _watches.get(storage)
    if watch is None:
        watch = _watches[storage] = _Watch(
            not storage.resizable() and _is_private_mapping(storage.data_ptr())
        )
    if not (watch.is_marked and torch._C._is_cow_tensor(weight)):
        contents = (ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr())
        watch.checksum = xxhash.xxh3_128_intdigest(contents)
        watch.is_marked = _mark(weight, storage, watch)
    return watch.checksum, weight.storage_offset()


def _mark(weight: torch.Tensor, storage: torch.UntypedStorage, watch: _Watch) -> bool:
    """False where something may hold the address already. Such a weight is summed again at each call."""
    global _latest_marking
    # Lending memory to NumPy, or borrowing it from anywhere, leaves a storage unable to be resized.
    if not storage.resizable() and torch._C._storage_Use_Count(storage._cdata) > _SOLE_USERS:
        return False
    if watch.is_mapped_file:  # as checkpoints are loaded; only PyTorch's own memory can be marked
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

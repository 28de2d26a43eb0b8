"""The variables of a SavedModel: an index in LevelDB's table format, and shards of raw bytes."""

from __future__ import annotations

import functools
import io
from collections.abc import Iterator
from pathlib import Path

from google.protobuf.message import DecodeError

from stepwell.dialects.define import check
from stepwell.errors import ModelError, UnsupportedError, quoted
from stepwell.frontends.provenance import consulted
from stepwell.frontends.tensorflow import protos
from stepwell.frontends.tensorflow.containers import MESSAGES
from stepwell.frontends.tensorflow.protos import Proto
from stepwell.ir import Array

_FOOTER_BYTES = 48
_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")


class Checkpoint:
    """Reads each tensor when it is asked for, so that an optimiser's state costs nothing."""

    def __init__(self, folder: Path) -> None:
        self._index = folder / "variables.index"

    def read(self, key: bytes) -> Array:
        header, entry = self._message(b"", "BundleHeader"), self._message(key, "BundleEntry")
        if header.is_big_endian or entry.slices:
            raise UnsupportedError("partitioned and big-endian variables are not supported")
        shard = self._index.with_suffix(f".data-{entry.shard_id:05}-of-{header.num_shards:05}")
        check(entry.offset + entry.size <= shard.stat().st_size, f"{quoted(str(shard))} is cut short")
        with consulted(shard).open("rb") as file:
            file.seek(entry.offset)
            content = file.read(entry.size)
        return protos.shaped(protos.from_bytes(content, protos.to_dtype(entry.dtype)), entry.shape)

    def _message(self, key: bytes, kind: str) -> Proto:
        try:
            name = quoted(key.decode(errors="replace"))
            check(key in self._entries, f"{quoted(str(self._index))} has no entry {name}")
            return MESSAGES[kind].FromString(self._entries[key])
        except (DecodeError, ValueError, IndexError, OverflowError):
            raise ModelError(f"{quoted(str(self._index))} is damaged, or is no checkpoint index") from None

    @functools.cached_property
    def _entries(self) -> dict[bytes, bytes]:
        table = consulted(self._index).read_bytes()
        if not table.endswith(_MAGIC):
            raise ValueError
        footer = io.BytesIO(table[-_FOOTER_BYTES:])
        _, blocks = _block(table, footer), _block(table, footer)
        handles = [io.BytesIO(handle) for _, handle in _pairs(blocks)]
        return {key: value for handle in handles for key, value in _pairs(_block(table, handle))}


def _varint(stream: io.BytesIO) -> int:
    number = 0
    for shift in range(0, 64, 7):
        byte = stream.read(1)[0]
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return number
    raise ValueError


def _block(table: bytes, handle: io.BytesIO) -> bytes:
    """The block that an offset and a size point to, without the list of restart points that ends it."""
    start = _varint(handle)
    end = start + _varint(handle)
    if table[end] != 0:
        raise UnsupportedError("compressed checkpoint indexes are not supported")
    return table[start : end - 4 - 4 * int.from_bytes(table[end - 4 : end], "little")]


def _pairs(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The keys and values of a block. Each key begins with some of the one before it."""
    stream, key = io.BytesIO(block), b""
    while stream.tell() < len(block):
        shared, own, size = _varint(stream), _varint(stream), _varint(stream)
        key = key[:shared] + stream.read(own)
        yield key, stream.read(size)

"""The variables of a SavedModel: an index in LevelDB's table format, and shards of raw bytes."""

from __future__ import annotations

import functools
import io
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cramjam
import google_crc32c
import numpy as np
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


class Part(NamedTuple):
    """A box of a tensor: where it starts on each axis, and its length there, or -1 for the whole axis."""

    extents: Sequence[tuple[int, int]]

    @staticmethod
    def parse(text: bytes) -> Part:
        """From the whole's sizes and then the box, as in "8 3 4,2:-"."""
        axes = [axis.replace(b"-", b"0,-1").split(b",") for axis in text.split()[-1].split(b":")]
        return Part([(int(start), int(length)) for start, length in axes])

    def ranges(self, shape: Sequence[int]) -> list[range]:
        pairs = zip(self.extents, shape, strict=True)
        return [
            range(size) if length < 0 else range(start, start + length) for (start, length), size in pairs
        ]

    def key(self, whole: bytes) -> bytes:
        """The key that it is stored under, in a code that keeps the order of its pieces."""
        escaped = b"".join({0: b"\0\xff", 255: b"\xff\0"}.get(byte, bytes([byte])) for byte in whole)
        rank = bytes([1, len(self.extents)]) if self.extents else b"\0"
        return (
            b"\0"
            + escaped
            + b"\0\1"
            + rank
            + b"".join(_ordered(n) for extent in self.extents for n in extent)
        )


def _ordered(number: int) -> bytes:
    """A number in as many bytes as it has leading ones, or -1."""
    if number < 0:
        return b"\x7f"
    count = number.bit_length() // 7 + 1
    return (number | ((1 << count) - 1) << 7 * count).to_bytes(count, "big")


class Checkpoint:
    """Reads each tensor when it is asked for, so that an optimiser's state costs nothing."""

    def __init__(self, folder: Path) -> None:
        self._index = folder / "variables.index"

    def read(self, key: bytes, part: Part | None = None) -> Array:
        """A tensor, or a part of one. It may be stored in other parts than it is asked for."""
        entry = self._message(key, "BundleEntry")
        if part is None and not entry.slices:
            return self._contents(key, entry)
        shape = [dim.size for dim in entry.shape.dim]
        whole = Part([(0, -1)] * len(shape))
        wanted = (part or whole).ranges(shape)
        stored = [
            Part([(e.start, e.length if e.HasField("length") else -1) for e in piece.extents])
            for piece in entry.slices
        ]
        result, missing = (
            np.empty(list(map(len, wanted)), protos.to_dtype(entry.dtype)),
            math.prod(map(len, wanted)),
        )
        for piece in stored or [whole]:
            held = piece.ranges(shape)
            common = [
                range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(held, wanted, strict=True)
            ]
            if all(common):
                found = self._message(piece.key(key), "BundleEntry") if stored else entry
                result[_within(common, wanted)] = self._contents(key, found)[_within(common, held)]
                missing -= math.prod(map(len, common))
        check(not missing, f"{quoted(str(self._index))} lacks a part of {_shown(key)}")
        return result

    def _contents(self, key: bytes, entry: Proto) -> Array:
        header = self._message(b"", "BundleHeader")
        if header.is_big_endian:
            raise UnsupportedError("big-endian variables are not supported")
        dtype = protos.to_dtype(entry.dtype)
        shard = self._index.with_suffix(f".data-{entry.shard_id:05}-of-{header.num_shards:05}")
        check(entry.offset + entry.size <= shard.stat().st_size, f"{quoted(str(shard))} is cut short")
        with consulted(shard).open("rb") as file:
            file.seek(entry.offset)
            content = file.read(entry.size)
        message = f"{quoted(str(shard))} is damaged: {_shown(key)} does not match its checksum"
        check(_checksum(content) == entry.checksum, message)
        return protos.shaped(protos.from_bytes(content, dtype), entry.shape)

    def _message(self, key: bytes, kind: str) -> Proto:
        try:
            check(key in self._entries, f"{quoted(str(self._index))} has no entry {_shown(key)}")
            return MESSAGES[kind].FromString(self._entries[key])
        except (DecodeError, ValueError, IndexError, OverflowError, cramjam.DecompressionError):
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


def _shown(key: bytes) -> str:
    return quoted(key.decode(errors="replace"))


def _within(inner: Sequence[range], outer: Sequence[range]) -> tuple[slice, ...]:
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(inner, outer, strict=True))


def _checksum(content: bytes) -> int:
    """CRC-32C, rotated and offset as LevelDB stores it."""
    crc: int = google_crc32c.value(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32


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
    # A byte that says whether it is compressed follows it, and then a checksum of both.
    if _checksum(table[start : end + 1]) != int.from_bytes(table[end + 1 : end + 5], "little"):
        raise ValueError
    block = bytes(cramjam.snappy.decompress_raw(table[start:end])) if table[end] else table[start:end]
    return block[: -4 - 4 * int.from_bytes(block[-4:], "little")]


def _pairs(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The keys and values of a block. Each key begins with some of the one before it."""
    stream, key = io.BytesIO(block), b""
    while stream.tell() < len(block):
        shared, own, size = _varint(stream), _varint(stream), _varint(stream)
        key = key[:shared] + stream.read(own)
        yield key, stream.read(size)

"""Programs on disk, as `.swell` files. docs/swell-format.md defines them for good."""

from __future__ import annotations

import dataclasses
import itertools
import json
import math
import mmap
import os
import struct
from collections.abc import Callable
from io import BufferedIOBase
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from stepwell.errors import ModelError, quoted, reason
from stepwell.runtime.program import ALIGNMENT, VERSION, Failure, Program
from stepwell.runtime.saving import as_path, replacing
from stepwell.runtime.spec import StateSpec, TensorSpec, as_json, default_state_names, dtype_called

SUFFIX = ".swell"

_MAGIC = b"\x89SWELL\r\n"
_PREAMBLE = struct.Struct("<8sQ16s")  # the magic, the version, and a digest of all that follows
_HEADER_SIZE = struct.Struct("<Q")


def save_program(program: Program, path: str | os.PathLike[str]) -> None:
    with replacing(as_path(path)) as file:
        write_program(program, file)


def write_program(program: Program, file: BufferedIOBase) -> None:
    if program.check_weights is not None:
        program.check_weights()
    header = {
        "target": program.target,
        "system": program.system,
        "prefix": program.prefix,
        "inputs": [as_json(spec) for spec in program.inputs],
        "outputs": [as_json(spec) for spec in program.outputs],
        "aliases": dict(program.aliases),
        "defaults": program.defaults,
        "state": [_state_entry(spec) for spec in program.state],
        "metadata": dict(program.metadata),
        "failures": program.failures,
        "warnings": program.warnings,
        "code_bytes": program.code_bytes,
        "object_bytes": list(map(len, program.objects)),
        "weight_bytes": program.weights.nbytes,
    }
    text = json.dumps(header).encode()
    pieces: list[bytes | memoryview] = [_HEADER_SIZE.pack(len(text)), text]
    end = _PREAMBLE.size + _HEADER_SIZE.size + len(text)
    sections: list[bytes | memoryview] = [
        b"".join(program.objects),
        *(spec.initial.tobytes() for spec in program.state),
    ]
    sections.append(program.weights.data)
    for section in sections:
        pieces += (bytes(_aligned(end) - end), section)
        end = _aligned(end) + len(section)
    digest = xxhash.xxh3_128()
    for piece in pieces:
        digest.update(piece)
    file.writelines([_PREAMBLE.pack(_MAGIC, program.version, digest.digest()), *pieces])


def read_program(path: str | os.PathLike[str]) -> Program:
    """The program in a file, checked from end to end. Its weights stay in the file, mapped into memory."""
    path = as_path(path)
    try:
        with path.open("rb") as file:
            _check(file)
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            return dataclasses.replace(_parsed(content), check_weights=_watcher(content, path))
    except (OSError, ValueError, LookupError, TypeError, struct.error) as error:
        raise ModelError(f"cannot load {quoted(str(path))}: {reason(error)}") from None


def _watcher(content: mmap.mmap, path: Path) -> Callable[[], None]:
    """A mapping follows its file, so copying another over it would give this code other weights, or none."""
    preamble = content[: _PREAMBLE.size]

    def check() -> None:
        if content.size() != len(content) or content[: _PREAMBLE.size] != preamble:
            raise ModelError(f"{quoted(str(path))} has been written over since it was loaded; load it again")

    return check


def _check(file: BufferedIOBase) -> None:
    preamble = file.read(_PREAMBLE.size)
    if not preamble.startswith(_MAGIC):
        raise ValueError("it is not a .swell file; those come from Model.save and `stepwell compile`")
    _, version, digest = _PREAMBLE.unpack(preamble.ljust(_PREAMBLE.size, b"\0"))
    if version > VERSION:
        raise ValueError(
            f"its format version is {version}, which is newer than this release's {VERSION}; upgrade stepwell"
        )
    if version < 1 or digest != digest_of_rest(file):
        raise ValueError("it is damaged or cut short")


def _parsed(content: mmap.mmap) -> Program:
    (size,), start = _HEADER_SIZE.unpack_from(content, _PREAMBLE.size), _PREAMBLE.size + _HEADER_SIZE.size
    header = json.loads(content[start : start + size])
    types = [
        (np.dtype(np.uint8), [header["code_bytes"]]),
        *((dtype_called(entry["dtype"]), entry["shape"]) for entry in header["state"]),
        (np.dtype(np.uint8), [header["weight_bytes"]]),
    ]
    sizes = [_aligned(dtype.itemsize * math.prod(shape)) for dtype, shape in types]
    offsets = itertools.accumulate(sizes[:-1], initial=_aligned(start + size))
    code, *state, weights = (
        np.frombuffer(content, dtype, math.prod(shape), offset).reshape(shape)
        for (dtype, shape), offset in zip(types, offsets, strict=True)
    )
    object_starts = itertools.accumulate(header.get("object_bytes", [len(code)]), initial=0)
    return Program(
        objects=tuple(code[start:end].tobytes() for start, end in itertools.pairwise(object_starts)),
        weights=weights,
        target=header["target"],
        system=header["system"],
        prefix=header["prefix"],
        inputs=tuple(map(_spec, header["inputs"])),
        outputs=tuple(map(_spec, header["outputs"])),
        aliases=header["aliases"],
        defaults=tuple(header["defaults"]),
        state=tuple(map(_state_spec, header["state"], state, default_state_names(state))),
        metadata=header.get("metadata", {}),
        version=_PREAMBLE.unpack_from(content)[1],
        failures=tuple(Failure(*failure) for failure in header["failures"]),
        warnings=tuple(header["warnings"]),
    )


def digest_of_rest(file: BufferedIOBase) -> bytes:
    """It reads in small pieces, so that parts of a model that no call touches never become resident."""
    digest, piece = xxhash.xxh3_128(), memoryview(bytearray(1 << 18))
    while count := file.readinto(piece):
        digest.update(piece[:count])
    return digest.digest()


def _spec(entry: dict[str, Any]) -> TensorSpec:
    dtype, shape = dtype_called(entry["dtype"]), tuple(entry["shape"])
    return TensorSpec(entry["name"], dtype, shape, entry["scale"], entry["zero_point"])


def _state_entry(spec: StateSpec) -> dict[str, Any]:
    first = spec.initial
    return {"dtype": first.dtype.name, "shape": first.shape, "name": spec.name, "dims": spec.shape}


def _state_spec(entry: dict[str, Any], initial: NDArray[Any], default_name: str) -> StateSpec:
    """In version 1, state has no name and only fixed sizes."""
    return StateSpec(entry.get("name", default_name), initial, tuple(entry.get("dims", initial.shape)))


def _aligned(offset: int) -> int:
    return offset + -offset % ALIGNMENT

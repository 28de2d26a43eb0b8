"""Reads parameters, from one combined file or from a file each.

The files hold no names. A combined one has its tensors end to end, in the order of their names as text,
so each is checked against the type that the program declares for it.
"""

from __future__ import annotations

import io
import math
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError

from stepwell.dialects.define import check, within_limits
from stepwell.errors import ModelError, quoted
from stepwell.frontends.paddle.files import sibling
from stepwell.frontends.paddle.program import Declared, as_dtype
from stepwell.frontends.paddle.schema import TensorMessage
from stepwell.frontends.provenance import consulted
from stepwell.ir import Array, TensorType
from stepwell.ir.types import I8, U8, is_float


def read_parameters(program: Path, declared: Mapping[str, Declared]) -> dict[str, Array]:
    names, expected = sorted(declared), f"{program.stem}.pdiparams"
    if not names:
        return {}
    older = ("__params__", "params") if program.stem.lower() == "__model__" else ()
    if combined := sibling(program, expected, *older):
        return _read_file(combined, program, names, declared)
    files = {file.name: file for file in program.parent.iterdir()}
    if missing := [name for name in names if name not in files]:
        wanted = program.parent / (expected if len(missing) == len(names) else missing[0])
        raise ModelError(f"the parameters file {quoted(str(wanted))} is missing")
    return {name: _read_file(files[name], program, [name], declared)[name] for name in names}


def _read_file(
    path: Path, program: Path, names: Sequence[str], declared: Mapping[str, Declared]
) -> dict[str, Array]:
    with consulted(path).open("rb") as file:
        try:
            check(not file.peek().startswith(b"version https://git-lfs"), "it is a Git LFS pointer")
            stream = _Stream(file, path.stat().st_size)
            arrays = {name: stream.tensor(name, declared[name]) for name in names}
            check(not stream.left, f"it has {stream.left} bytes more than the model's parameters take")
        except ModelError as error:
            misfit = f"the parameters file {quoted(str(path))} does not fit {quoted(program.name)}"
            raise ModelError(f"{misfit}: {error}") from None
    return arrays


class _Stream:
    def __init__(self, file: io.BufferedReader, size: int) -> None:
        self.file, self.left = file, size

    def take(self, count: int, name: str) -> Array:
        check(0 <= count <= self.left, f"it is truncated, and ends before {quoted(name)} does")
        self.left -= count
        return np.fromfile(self.file, U8, count)

    def unpack(self, layout: str, name: str) -> tuple[int, ...]:
        return struct.unpack(layout, self.take(struct.calcsize(layout), name).tobytes())

    def tensor(self, name: str, declared: Declared) -> Array:
        damaged = f"no tensor starts where {quoted(name)} should"
        version, levels = self.unpack("<IQ", name)
        check(version == 0 and levels < 64, damaged)
        for _ in range(levels):
            self.take(self.unpack("<Q", name)[0], name)
        version, length = self.unpack("<Ii", name)
        check(version == 0, damaged)
        try:
            header = TensorMessage.FromString(self.take(length, name).tobytes())
        except DecodeError:
            raise ModelError(damaged) from None
        found = Declared(as_dtype(header.dtype), tuple(header.dims))
        type = within_limits(TensorType(*found))
        check(_fits(found, declared), f"{quoted(name)} must be {TensorType(*declared)}, but is {type}")
        data = self.take(math.prod(found.shape) * found.dtype.itemsize, name)
        return data.view(found.dtype).reshape(found.shape)


def _fits(found: Declared, declared: Declared) -> bool:
    # Quantisation tools store weights as int8 without declaring so, and add or drop axes of size 1.
    is_same_dtype = found.dtype == declared.dtype or (found.dtype == I8 and is_float(declared.dtype))
    if [size for size in found.shape if size != 1] == [size for size in declared.shape if size != 1]:
        return is_same_dtype
    sizes = zip(found.shape, declared.shape, strict=False)
    return is_same_dtype and len(found.shape) == len(declared.shape) and all(b in (a, -1) for a, b in sizes)

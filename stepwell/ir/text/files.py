"""Modules on disk: `.ir` text, and beside it an `.npz` archive with the bytes of its blobs."""

from __future__ import annotations

import contextlib
import functools
import io
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from stepwell.errors import ModelError, quoted, reason
from stepwell.ir.attributes import Blob
from stepwell.ir.core import Module
from stepwell.ir.text.parser import parse_module
from stepwell.ir.text.printer import print_module
from stepwell.ir.types import Array
from stepwell.runtime.saving import as_path, check_replaceable, replacing, reporting

FAULTS_OF_AN_ARCHIVE = (
    OSError,
    ValueError,
    EOFError,
    MemoryError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
)
"""What reading an `.npz` file may raise."""


def save_module(
    module: Module, path: str | os.PathLike[str], shared_weights: str | None = None, *, locations: bool = True
) -> None:
    """Write a module. Modules in one folder may add to one file of `shared_weights`."""
    path = as_path(path)
    blobs = {blob.name: blob for op in module.body.walk() for blob in _named_blobs(op.attributes)}
    arrays = {name: blobs[name].bytes for name in sorted(blobs)}  # fails before any file is touched
    # The text takes its place last, so that it never names weights which are not there.
    with replacing(path) as text:
        weights = path.with_name(shared_weights or path.stem + ".weights.npz")
        text.write(
            print_module(module, weights=weights.name if arrays else None, locations=locations).encode()
        )
        if arrays:
            # Weights that lie beside no text of this name belong to another.
            _save_weights(weights, arrays, is_shared=bool(shared_weights) or not path.exists())


def _save_weights(path: Path, arrays: Mapping[str, Array], *, is_shared: bool) -> None:
    if is_shared and path.is_file() and is_weights_file(path):  # adding to it loses nothing
        with reporting(path), zipfile.ZipFile(path, "a") as archive:
            add_arrays(archive, arrays)
        return
    check_replaceable(path, is_weights_file)
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        add_arrays(archive, arrays)


def is_weights_file(path: Path) -> bool:
    """Whether `save_module` wrote it. It names each array by a digest of its bytes."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except FAULTS_OF_AN_ARCHIVE:
        return False
    return bool(names) and all(re.fullmatch(r"[0-9a-f]{20}\.npy", name) for name in names)


def add_arrays(archive: zipfile.ZipFile, arrays: Mapping[str, Array]) -> None:
    """Add those that an `.npz` archive lacks. `np.savez` cannot, and takes "file" for its own argument."""
    present = set(archive.namelist())
    for name, array in arrays.items():
        if f"{name}.npy" not in present:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.save(entry, array)


def _named_blobs(attribute: Any) -> Iterator[Blob]:
    if isinstance(attribute, Blob) and not attribute.is_inline:
        yield attribute
    elif isinstance(attribute, tuple | dict):
        for item in attribute.values() if isinstance(attribute, dict) else attribute:
            yield from _named_blobs(item)


def load_module(path: Path, reading: Callable[[Path], Path] = Path) -> Module:
    """`reading` is told of each file first."""
    return read_module(lambda: reading(path).read_bytes(), str(path), path.parent, reading)


def read_module(
    read: Callable[[], bytes], source: str, folder: Path, reading: Callable[[Path], Path]
) -> Module:
    """Parse text from anywhere, with the weights that it names in a folder."""
    try:
        text = io.TextIOWrapper(io.BytesIO(read()), encoding="utf-8-sig").read()
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot read {quoted(source)} as UTF-8 text: {reason(error)}") from None

    archives = contextlib.ExitStack()
    opened = functools.cache(lambda name: archives.enter_context(zipfile.ZipFile(reading(folder / name))))

    @functools.cache
    def read_blob(file_name: str, name: str) -> Array:
        if Path(file_name).name != file_name:
            raise ModelError(f"{source}: the weights file {quoted(file_name)} must lie beside the text")
        try:
            with opened(file_name).open(f"{name}.npy") as entry:
                return np.lib.format.read_array(entry)
        except FAULTS_OF_AN_ARCHIVE as error:
            raise ModelError(f"{source}: cannot read the weights file {quoted(file_name)}: {error}") from None

    with archives:
        return parse_module(text, source=source, read_blob=read_blob)

"""Modules on disk: `.ir` text, and beside it an `.npz` archive with the bytes of its blobs."""

from __future__ import annotations

import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from stepwell.errors import ModelError, OptionError, quoted
from stepwell.ir.attributes import Blob
from stepwell.ir.core import Module
from stepwell.ir.parser import parse_module
from stepwell.ir.printer import print_module
from stepwell.ir.types import Array


def save_module(module: Module, path: str | os.PathLike[str], shared_weights: str | None = None) -> None:
    """Write a module. Modules in one folder may add to one file of `shared_weights`."""
    path = Path(path)
    blobs = {blob.name: blob for op in module.body.walk() for blob in _named_blobs(op.attributes)}
    weights = path.with_name(shared_weights or path.stem + ".weights.npz")
    arrays = {name: blob.array for name, blob in blobs.items()}  # fails before any file is touched
    try:
        if arrays:
            with zipfile.ZipFile(weights, "a" if shared_weights else "w") as archive:
                for name in sorted(blobs.keys() - {Path(entry).stem for entry in archive.namelist()}):
                    with archive.open(name + ".npy", "w", force_zip64=True) as entry:
                        np.save(entry, blobs[name].bytes)
        path.write_text(print_module(module, weights=weights.name if blobs else None), encoding="utf-8")
    except OSError as error:
        raise OptionError(f"cannot write {quoted(str(path))}: {error.strerror}") from None


def _named_blobs(attribute: Any) -> Iterator[Blob]:
    if isinstance(attribute, Blob) and not attribute.is_inline:
        yield attribute
    elif isinstance(attribute, tuple | dict):
        for item in attribute.values() if isinstance(attribute, dict) else attribute:
            yield from _named_blobs(item)


def load_module(path: Path) -> Module:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise ModelError(f"cannot read {quoted(str(path))} as UTF-8 text: {error}") from None

    def read_weights(name: str) -> Mapping[str, Array]:
        if Path(name).name != name:
            raise ModelError(f"{path}: the weights file {quoted(name)} must lie beside the text")
        try:
            with zipfile.ZipFile(path.parent / name) as archive:
                wanted = [entry for entry in archive.namelist() if Path(entry).stem in text]
                return {Path(entry).stem: np.load(archive.open(entry)) for entry in wanted}
        except (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            raise ModelError(f"{path}: cannot read the weights file {quoted(name)}: {error}") from None

    return parse_module(text, source=str(path), read_weights=read_weights)

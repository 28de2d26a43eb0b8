"""Tells which frontend reads a file, and calls it."""

from __future__ import annotations

import importlib
from pathlib import Path

from stepwell.errors import ModelError, OptionError, quoted
from stepwell.frontends.options import ImportOptions
from stepwell.ir import Module

_BY_SUFFIX = {
    ".onnx": "onnx",
    ".pdmodel": "paddle",
    ".json": "paddle",
    ".pb": "tensorflow",
    ".pbtxt": "tensorflow",
    ".tflite": "tflite",
}
_WITH_SIGNATURES = ("tensorflow", "tflite")


def format_of(path: Path) -> str:
    """The frontend for a model file, a model folder, or the common prefix of a Paddle model's files."""
    if path.is_dir():
        names = {entry.name.lower() for entry in path.iterdir()}
        if names & {"saved_model.pb", "saved_model.pbtxt"}:
            return "tensorflow"
        if any(name == "__model__" or name.endswith((".pdmodel", ".json")) for name in names):
            return "paddle"
        raise ModelError(f"the folder {quoted(str(path))} holds neither a SavedModel nor a Paddle model")
    if not path.exists():
        programs = {path.name.lower() + suffix for suffix in (".pdmodel", ".json")}
        if path.parent.is_dir() and any(entry.name.lower() in programs for entry in path.parent.iterdir()):
            return "paddle"
        raise ModelError(f"there is no file or folder {quoted(str(path))}")
    if path.name == "__model__":
        return "paddle"
    if path.suffix.lower() not in _BY_SUFFIX:
        raise ModelError(
            f"{quoted(str(path))} is not a model file: those end in {', '.join(_BY_SUFFIX)} or .ir"
        )
    return _BY_SUFFIX[path.suffix.lower()]


def import_file(path: Path, options: ImportOptions) -> Module:
    try:
        name = format_of(path)
        if options.signature is not None and name not in _WITH_SIGNATURES:
            raise OptionError(f"{quoted(str(path))} has no signatures to choose from")
        # A frontend is imported on demand, because the format libraries are slow to load.
        module: Module = importlib.import_module(f"{__package__}.{name}").import_model(path, options)
    except OSError as error:
        raise ModelError(f"cannot read {quoted(str(error.filename or path))}: {error.strerror}") from None
    return module
